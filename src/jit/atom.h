/* Matrix atoms: one row of data for each matrix instruction. Kernels, the simulator and `tilewave layout` all read it.
 *
 * An atom computes D (m x n) += A (m x k) * B (k x n). The waves that issue it together are a *team*. */
#ifndef TW_JIT_ATOM_H
#define TW_JIT_ATOM_H

#include "core/text.h"
#include "jit/target.h"

typedef enum tw_home { TW_IN_REGISTERS, TW_IN_AGPRS, TW_IN_SHARED, TW_IN_TENSOR_MEMORY } tw_home;
typedef enum tw_atom_operand { TW_ATOM_A, TW_ATOM_B, TW_ATOM_D } tw_atom_operand;

/* One digit of a thread's or an element's number, and how far each step of it moves through the matrix. */
typedef struct tw_digit {
    int extent, row, column;
} tw_digit;

enum { TW_MAX_DIGITS = 5 };

/* Digits run from the least significant, and an extent of zero ends them. Rows and columns are (m, k) for A,
 * (n, k) for B and (m, n) for D. An operand in shared memory has no digits. */
typedef struct tw_distribution {
    tw_dtype dtype; /* TW_F32 in A and B of a tf32 instruction */
    tw_home home;
    tw_digit thread[TW_MAX_DIGITS];
    tw_digit element[TW_MAX_DIGITS];
} tw_distribution;

/* The ways to use one of AMD's instructions, and how many neighbours in a row of a 32x32 atom's sums a lane gets. */
typedef enum tw_form {
    TW_FORM_STANDARD = 1, /* 1: a lane holds a column */
    TW_FORM_AGPR,         /* 1: the same, with A and B in accumulator registers */
    TW_FORM_SWAPPED,      /* 4: A and B change places, which transposes the sums */
    TW_FORM_PERMUTED,     /* 8: swapped, and bits 2 and 3 of B's row change places as it is read */
} tw_form;

typedef struct tw_atom tw_atom;

/* Whether an operand in shared memory is contiguous along m or n, rather than k. */
typedef struct tw_atom_use {
    bool a_is_transposed, b_is_transposed;
} tw_atom_use;

struct tw_atom {
    char name[48];
    char instruction[80];
    int m, n, k;
    int waves;
    bool is_async;
    int kind;               /* of tcgen05, as in kernels/arch/tensor_atom.h; or 0 */
    bool is_paired;         /* two blocks issue it as one. Each has m rows, and half of B */
    bool is_plain_c;        /* multiply-adds within each lane, which the simulator runs as they are */
    bool multiplies_in_f32; /* a matrix instruction that takes f32 whole, where others take it as tf32 */
    tw_distribution operands[3];
    tw_form form; /* of AMD's */
    int row;      /* of the table that `emit` reads, if any */

    /* Writes the statements of tw_mma(tw_sum *d, const tw_u32 *a, const tw_u32 *b, bool accumulate) for hardware.
     * `a` and `b` are an operand's registers, or the low and high words of its shared-memory descriptor. Without
     * `accumulate`, an asynchronous atom overwrites `d`; the others always add. */
    void (*emit)(tw_text *text, const tw_atom *atom, tw_atom_use use);
};

/* Hopper's m64nNk(32 bytes). False if there is none for these types and this width. */
bool tw_wgmma_atom(tw_dtype a, tw_dtype b, int n, tw_home a_home, tw_atom *atom);

typedef struct tw_tcgen05_shape {
    int m, n; /* of one block's sums. m is 128, or 64 at half the speed */
    bool is_paired;
} tw_tcgen05_shape;

/* Blackwell's, whose A is in shared or in tensor memory. False if there is none for these types and this shape. */
bool tw_tcgen05_atom(tw_dtype a, tw_dtype b, tw_tcgen05_shape shape, tw_home a_home, tw_atom *atom);
bool tw_tcgen05_serves(const tw_target *target, tw_dtype dtype, tw_precision precision);
uint32_t tw_instruction_descriptor(const tw_atom *atom, tw_atom_use use);

/* wgmma adds fp8 products coarsely, so their sums are promoted to f32 every so often. */
bool tw_atom_promotes(const tw_atom *atom);

/* The best atom that one wave of the target issues from registers: a 16-row matrix instruction, else multiply-adds.
 * False if none. */
bool tw_wave_atom(const tw_target *target, tw_dtype a, tw_dtype b, tw_precision precision, tw_atom *atom);

/* Faster multiply-adds in f32, for tiles whose lines run along m and n. */
extern const tw_atom tw_outer_product_atom;

/* AMD's MFMA or WMMA of that side. Where `depth` allows, the atom issues it as often as gives each lane 16 bytes of
 * each operand. False if the target has none whose k divides `depth`. */
bool tw_amd_atom(const tw_target *target, tw_dtype a, tw_dtype b, int side, tw_form form, int depth, tw_atom *atom);

/* These list mma.sync and multiply-adds, and AMD's. False past the last. */
bool tw_wave_atom_at(int index, tw_atom *atom);
bool tw_amd_atom_at(int index, tw_atom *atom);

/* By name, such as "wgmma_64x256x16_bf16", or with "_rs" after it for A in registers; or
 * "tcgen05_128x256x16_bf16", with "_ts" for A in tensor memory, and "_pair". */
tw_status tw_atom_find(const char *name, tw_atom *atom);

int tw_digits_extent(const tw_digit *digits); /* threads in the team, or elements in a thread */
void tw_distribution_cell(const tw_distribution *distribution, int thread, int element, int *row, int *column);

/* In place of `emit`: the statements of tw_mma in a simulated kernel. */
void tw_sim_emit_atom(tw_text *text, const tw_atom *atom, tw_atom_use use);

#endif
