/* The vector code of one level. cpu/simd/ has the bodies. */
#ifndef TW_CPU_KERNELS_H
#define TW_CPU_KERNELS_H

#include "cpu/level.h"
#include "cpu/lookahead.h"
#include "cpu/matrix.h"
#include "epilogue/epilogue.h"

enum { TW_TILE_ROWS = 6, TW_MAX_VECTOR_BYTES = 64 };

typedef struct tw_run {
    int64_t first, length;
} tw_run;

/* sums[i, j] (+)= the sum over k of left[i, k] * right[k, j], all of one type. Offsets and strides are in elements.
 *
 * The left operand is reached through two tables, so the same kernel reads a matrix in either order or the windows of
 * an image. The right one comes in panels, each as many columns wide as the register tile. */
typedef struct tw_product {
    int64_t rows, columns;
    const tw_run *runs; /* the values of k; the dot and row forms take one run, from zero */
    int64_t run_count;
    const void *left; /* [i, k] is at row_offsets[i] + depth_offsets[k] */
    const int64_t *row_offsets, *depth_offsets;
    const void *right; /* [k, j] is at k * right_stride + j / width * panel_stride + j % width */
    int64_t right_stride, panel_stride;
    void *sums; /* [i, j] is at sum_offsets[i] + j */
    const int64_t *sum_offsets;
    bool accumulates;
    bool spreads_strips;
    int64_t lead;            /* the lanes form fetches what lies so many bytes past each row's first element */
    tw_lookahead *lookahead; /* may be NULL */
} tw_product;

/* The rows of one register tile: first, first + spacing and so on.
 *
 * They are neighbours, unless the product spreads its strips. Then each row follows the same row of the strip before,
 * since memory delivers six long streams up to twice as fast as many short ones. */
typedef struct tw_strip {
    int64_t rows, first, spacing;
    int64_t done; /* the rows of this strip and of all before it */
} tw_strip;

/* Two rows keep too few multiplications in flight, so seven or eight that remain become four and the rest. */
static inline tw_strip tw_next_strip(const tw_product *product, tw_strip before) {
    int64_t remaining = product->rows - before.done;
    int64_t rows = remaining > 8 ? TW_TILE_ROWS : remaining > TW_TILE_ROWS ? 4 : remaining;
    if (before.spacing > 1 && before.first + 1 < before.spacing)
        return (tw_strip){rows, before.first + 1, before.spacing, before.done + rows};
    return (tw_strip){rows, before.done, 1, before.done + rows};
}

static inline tw_strip tw_first_strip(const tw_product *product) {
    int64_t whole =
        product->rows / TW_TILE_ROWS - (product->rows % TW_TILE_ROWS == 1 || product->rows % TW_TILE_ROWS == 2);
    return tw_next_strip(product, (tw_strip){.first = -1, .spacing = product->spreads_strips ? whole : 1});
}

/* What a vector's lanes stand for. */
typedef enum tw_form {
    TW_FORM_OUTER, /* columns; each left element is broadcast */
    TW_FORM_LANES, /* columns that each have their own left operand, at +j: the channels of a depthwise filter */
    TW_FORM_DOT,   /* depth, which is contiguous on both sides; there is one column */
    TW_FORM_ROW,   /* columns, of a right operand whose panels lie side by side; there is one row */
    TW_FORM_PLANE, /* as with lanes, but the right operand has one column for all: the pixels of such a channel */
    TW_FORM_COUNT,
} tw_form;

static inline bool tw_form_slides_left(tw_form form) { return form == TW_FORM_LANES || form == TW_FORM_PLANE; }

typedef void (*tw_multiplier)(const tw_product *product);

typedef struct tw_multipliers {
    tw_multiplier by_form[TW_FORM_COUNT];
    tw_multiplier contiguous; /* the outer form, where the depth offsets within each run step by one */
} tw_multipliers;

/* An array, or with a step of zero one vector that stands for all of it. */
typedef struct tw_argument {
    const void *data;
    int64_t step;
} tw_argument;

/* One step of an expression. `count` is rounded up to whole vectors; `to` may be one of the three arguments. */
typedef void (*tw_applier)(tw_operation operation, int64_t count, void *to, const tw_argument *arguments);

typedef struct tw_cpu_kernels {
    int vector_bytes;
    int panel_bytes; /* the width of the register tile */
    tw_multipliers multiply_f32, multiply_f64, multiply_i32;
    tw_multipliers multiply_f16, multiply_bf16; /* the dot form alone, which widens its left operand to f32 */

    /* Copies elements of `bytes` bytes. `to` has a column stride of one if it has any such stride. */
    void (*move)(int64_t rows, int64_t columns, int bytes, const tw_matrix *to, const tw_matrix *from);

    /* Transposes a matrix whose elements are runs of `panel_bytes`. Steps are in bytes, between rows of `to` and
     * columns of `from`. */
    void (*transpose_runs)(int64_t rows, int64_t columns, char *to, int64_t to_step, const char *from,
                           int64_t from_step);

    /* Changes the type by way of f32; neither has eight bytes. Both column strides are one. */
    void (*convert)(int64_t rows, int64_t columns, const tw_matrix *to, const tw_matrix *from);

    tw_applier apply_f32, apply_f64;
} tw_cpu_kernels;

TW_DECLARE_LEVELS(tw_cpu_kernels, tw_cpu_kernels);

#endif
