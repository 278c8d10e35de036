/* One tcgen05 multiply, as kernels, the host and the simulator all see it. It includes nothing. */
#ifndef TW_ARCH_TENSOR_ATOM_H
#define TW_ARCH_TENSOR_ATOM_H

/* Those from TW_KIND_MXF8 on scale blocks of their inputs: of 32 terms by a power of two, or for NVF4 of 16 by an e4m3.
 */
enum { TW_KIND_F16 = 1, TW_KIND_TF32, TW_KIND_F8, TW_KIND_I8, TW_KIND_MXF8, TW_KIND_MXF4, TW_KIND_NVF4 };

typedef struct tw_tensor_atom {
    int kind;
    unsigned instruction; /* the descriptor of its shape and types */
    unsigned d;           /* in tensor memory */
    unsigned a[2], b[2];  /* descriptors of shared memory, low word first */
    int holds_a;          /* a[0] is an address in tensor memory instead */
    unsigned scales[2];   /* of A and B, in tensor memory */
} tw_tensor_atom;

#endif
