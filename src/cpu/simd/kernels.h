/* Gathers one level's kernels into its table. */
#include "cpu/kernels.h"

#include "cpu/simd/convert.h"
#include "cpu/simd/functions.h"
#include "cpu/simd/move.h"

/* Six rows of these are the accumulators: three quarters of the registers. */
enum { TILE_VECTORS = TW_VECTOR_REGISTERS / 8 };

/* Hides a pointer's value from the compiler, which would otherwise work out each address of a tile ahead of the loops,
 * only to keep them all on the stack. */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

/* All is constant but `last_count`, the columns in the last vector. */
typedef struct tile_shape {
    tw_form form;
    bool is_contiguous;
    int rows, vectors, last_count;
} tile_shape;

#define TYPED(name) name##_f32
#define SCALAR float
#define VECTOR tw_f32s
#define MULTIPLY_ADD tw_fma
#include "cpu/simd/elementwise.h"
#include "cpu/simd/typed.h"

#define TYPED(name) name##_f64
#define SCALAR double
#define VECTOR tw_f64s
#define MULTIPLY_ADD tw_fma_f64
#include "cpu/simd/elementwise.h" // NOLINT(readability-duplicate-include)
#include "cpu/simd/typed.h"

/* Unsigned, so that a sum that overflows wraps, as it does on a GPU. */
#define TYPED(name) name##_i32
#define SCALAR uint32_t
#define VECTOR tw_u32s
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#include "cpu/simd/typed.h"

static void multiply_dot_f16(const tw_product *product) { dot_f32(product, TW_F16); }
static void multiply_dot_bf16(const tw_product *product) { dot_f32(product, TW_BF16); }

const tw_cpu_kernels TW_AT_LEVEL(tw_cpu_kernels) = {
    .vector_bytes = TW_VECTOR_BYTES,
    .panel_bytes = TW_VECTOR_BYTES * TILE_VECTORS,
    .multiply_f32 = {{multiply_outer_f32, multiply_lanes_f32, multiply_dot_f32, multiply_row_f32, multiply_plane_f32},
                     multiply_contiguous_f32},
    .multiply_f64 = {{multiply_outer_f64, multiply_lanes_f64, multiply_dot_f64, multiply_row_f64, multiply_plane_f64},
                     multiply_contiguous_f64},
    /* This type is bound by its multiplications, and gains nothing by unrolling. */
    .multiply_i32 = {{multiply_outer_i32, multiply_lanes_i32, multiply_dot_i32, multiply_row_i32, multiply_plane_i32},
                     multiply_outer_i32},
    .multiply_f16.by_form[TW_FORM_DOT] = multiply_dot_f16,
    .multiply_bf16.by_form[TW_FORM_DOT] = multiply_dot_bf16,
    .move = move,
    .transpose_runs = transpose_runs,
    .convert = convert,
    .apply_f32 = apply_f32,
    .apply_f64 = apply_f64,
};
