/* What Tilewave's kernels and host work out for tcgen05, in plain terms. Types are numbered as in tilewave.h. */
#ifndef TESTS_CUTE_OURS_H
#define TESTS_CUTE_OURS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct our_tile {
    int rows, depth, bytes, swizzle;
    bool is_transposed;
} our_tile;

/* ---- kernel_side.c ---- */

int our_offset(our_tile tile, int row, int k);
uint64_t our_descriptor(our_tile tile, int row, int k);

/* For the block's wave `wave`, of a team of atoms of m rows that starts at `first_wave`: its place in the order of
 * rows, and the first lane that it names. */
int our_wave(int m, int first_wave, int wave);
int our_lane(int m, int first_wave, int wave);

/* ---- host_side.c ---- */

uint32_t our_instruction(int a, int b, int m, int n, bool a_is_transposed, bool b_is_transposed);

/* The row and column of a thread's element, in the sums or in an A that is in tensor memory. */
void our_cell(int dtype, int m, int n, bool of_a, int thread, int element, int *cell);

#endif
