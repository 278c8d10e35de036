/* One tcgen05 multiply, as kernels, the host and the simulator all see it. It includes nothing. */
#ifndef TW_ARCH_TENSOR_ATOM_H
#define TW_ARCH_TENSOR_ATOM_H

/* Those from TW_KIND_MXF8 on scale blocks of their inputs: of 32 terms by a power of two, or for NVF4 of 16 by an e4m3.
 */
enum { TW_KIND_F16 = 1, TW_KIND_TF32, TW_KIND_F8, TW_KIND_I8, TW_KIND_MXF8, TW_KIND_MXF4, TW_KIND_NVF4 };

/* The instruction of such a multiply of m x n. A format is 0 for e4m3, and 1 for e5m2 or e2m1. A word holds four scales
 * of a row, and this multiply's start at `byte`. */
#define TW_SCALED_INSTRUCTION(kind, a_format, b_format, m, n, byte) \
    ((byte) << 4 | (a_format) << 7 | (b_format) << 10 | (n) >> 3 << 17 | ((kind) != TW_KIND_NVF4) << 23 | \
     (m) >> 4 << 24 | (byte) << 29)

/* Where those words lie in the 512 bytes that tw_tensor_copy_scales takes for 128 rows. */
#define TW_SCALES_OF_ROW(row) ((row) % 32 * 16 + (row) / 32 * 4)

typedef struct tw_tensor_atom {
    int kind;
    unsigned instruction; /* the descriptor of its shape and types */
    unsigned d;           /* in tensor memory */
    unsigned a[2], b[2];  /* descriptors of shared memory, low word first */
    int holds_a;          /* a[0] is an address in tensor memory instead */
    unsigned scales[2];   /* of A and B, in tensor memory */
} tw_tensor_atom;

#endif
