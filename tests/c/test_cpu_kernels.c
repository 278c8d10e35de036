/* Each level's copies, conversions, small products and epilogue steps, against scalar definitions. */
#include "core/dtype.h"
#include "cpu/kernels.h"
#include "support/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool same_value(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }
static double rounded(tw_dtype dtype, double value) { return tw_dtype_decode(dtype, tw_dtype_encode(dtype, value)); }

static void check_conversion(tw_dtype to_dtype, tw_dtype from_dtype, void *from, int64_t count) {
    void *to = malloc((size_t)count * tw_dtype_size(to_dtype));
    tw_matrix_copy(1, count, (tw_matrix){to, to_dtype, 0, 1}, (tw_matrix){from, from_dtype, 0, 1});
    for (int64_t i = 0; i < count; i++) {
        double value = tw_dtype_load(from_dtype, from, i), got = tw_dtype_load(to_dtype, to, i);
        if (!CHECK_THAT(same_value(got, rounded(to_dtype, value)), "%s %a became %s %a", tw_dtype_name(from_dtype),
                        value, tw_dtype_name(to_dtype), got))
            break;
    }
    free(to);
}

/* Every bit pattern widens, and narrowing is tried on each value, each tie and the floats on either side of it. */
static void test_narrow_type(tw_dtype dtype) {
    size_t bytes = tw_dtype_size(dtype);
    int64_t count = (int64_t)1 << (8 * bytes);
    char *patterns = malloc((size_t)count * bytes);
    float *probes = malloc(4 * (size_t)count * sizeof *probes);
    for (int64_t i = 0; i < count; i++) {
        memcpy(patterns + i * bytes, &i, bytes);
        double value = tw_dtype_decode(dtype, (uint64_t)i);
        float tie = (float)(value + copysign(tw_dtype_rounding(dtype, fabs(value)), value));
        memcpy(probes + 4 * i, (float[]){(float)value, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie)},
               4 * sizeof tie);
    }
    check_conversion(TW_F32, dtype, patterns, count);
    check_conversion(dtype, TW_F32, probes, 4 * count);
    free(patterns);
    free(probes);
}

static void test_extremes(void) {
    float values[] = {0,       -0.0F,   0.5F,     -0.5F,        1.5F,    2.5F,     -2.5F,    127.5F,    -128.5F, 1e-40F,
                      8388607, 0x1p31F, -0x1p31F, 2147483520.F, 3.4e38F, -3.4e38F, INFINITY, -INFINITY, NAN,     -NAN};
    int32_t integers[] = {0, -1, 127, 128, -129, 16777217, 0x1010001, INT32_MAX, INT32_MIN};
    for (tw_dtype dtype = TW_F16; dtype <= TW_I64; dtype++) {
        check_conversion(dtype, TW_F32, values, TW_COUNT(values));
        check_conversion(dtype, TW_I32, integers, TW_COUNT(integers));
    }
}

typedef struct array {
    char *memory;
    int64_t elements;
    tw_matrix matrix;
} array;

/* Small integers in a block of exactly the size that the strides need. */
static array random_array(tw_dtype dtype, int64_t rows, int64_t columns, bool is_row_major, int64_t step) {
    int64_t inner = is_row_major ? columns : rows, outer = is_row_major ? rows : columns;
    int64_t pitch = inner * llabs(step) + random_between(0, 3);
    array made = {.elements = (outer - 1) * pitch + (inner - 1) * llabs(step) + 1};
    made.memory = malloc((size_t)made.elements * tw_dtype_size(dtype));
    for (int64_t i = 0; i < made.elements; i++) tw_dtype_store(dtype, made.memory, i, (double)random_between(-4, 4));
    char *first = made.memory + (step < 0 ? (inner - 1) * -step * (int64_t)tw_dtype_size(dtype) : 0);
    made.matrix = (tw_matrix){first, dtype, is_row_major ? pitch : step, is_row_major ? step : pitch};
    return made;
}

static int64_t offset_of(tw_matrix matrix, int64_t i, int64_t j) {
    return i * matrix.row_stride + j * matrix.column_stride;
}
static double element(tw_matrix matrix, int64_t i, int64_t j) {
    return tw_dtype_load(matrix.dtype, matrix.data, offset_of(matrix, i, j));
}

static array duplicate(array original) {
    size_t bytes = (size_t)original.elements * tw_dtype_size(original.matrix.dtype);
    array copy = original;
    copy.memory = memcpy(malloc(bytes), original.memory, bytes);
    copy.matrix.data = copy.memory + ((char *)original.matrix.data - original.memory);
    return copy;
}

/* The gaps between rows count too. */
static bool same_contents(array a, array b) {
    for (int64_t i = 0; i < a.elements; i++)
        if (tw_dtype_load(a.matrix.dtype, a.memory, i) != tw_dtype_load(b.matrix.dtype, b.memory, i)) return false;
    return true;
}

static void test_random_copy(void) {
    static const int64_t steps[] = {1, 1, 1, 1, 2, -1, 0};
    tw_dtype from_dtype = (tw_dtype)random_between(TW_F16, TW_I64);
    tw_dtype to_dtype = random_bits() % 2 ? from_dtype : (tw_dtype)random_between(TW_F16, TW_I64);
    int64_t rows = random_between(1, random_bits() % 2 ? 3 : 70),
            columns = random_between(1, random_bits() % 4 ? 70 : 3);
    array from = random_array(from_dtype, rows, columns, random_bits() % 2, steps[random_between(0, 6)]);
    array to = random_array(to_dtype, rows, columns, random_bits() % 2, steps[random_between(0, 5)]),
          expected = duplicate(to);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            tw_dtype_store(to_dtype, expected.matrix.data, offset_of(to.matrix, i, j), element(from.matrix, i, j));
    tw_matrix_copy(rows, columns, to.matrix, from.matrix);
    CHECK_THAT(same_contents(to, expected), "copying %ldx%ld from %s to %s", (long)rows, (long)columns,
               tw_dtype_name(from_dtype), tw_dtype_name(to_dtype));
    free(from.memory), free(to.memory), free(expected.memory);
}

static void test_product(int64_t rows, int64_t columns, int64_t depth) {
    bool accumulates = random_bits() % 2;
    array a = random_array(TW_F32, rows, depth, random_bits() % 2, 1),
          b = random_array(TW_F32, depth, columns, true, 1);
    array c = random_array(TW_F32, rows, columns, true, 1), expected = duplicate(c);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            double sum = accumulates ? element(c.matrix, i, j) : 0;
            for (int64_t k = 0; k < depth; k++) sum += element(a.matrix, i, k) * element(b.matrix, k, j);
            tw_dtype_store(TW_F32, expected.matrix.data, offset_of(c.matrix, i, j), sum);
        }
    }
    tw_matrix_multiply(rows, columns, depth, a.matrix, b.matrix, c.matrix, accumulates);
    CHECK_THAT(same_contents(c, expected), "multiplying %ldx%ldx%ld", (long)rows, (long)columns, (long)depth);
    free(a.memory), free(b.memory), free(c.memory), free(expected.memory);
}

/* Within the bound that the references allow, from far below where the functions bend to far above. */
static void test_operation(tw_operation operation, tw_dtype real) {
    enum { COUNT = 4096 };
    static const double edges[] = {NAN,    0,     0,      -0.0, 1e-30, 88.7, -88.7, 707.9,
                                   -707.9, 709.7, -709.7, 745,  -745,  1e15, -1e15};
    static double inputs[3][COUNT], results[COUNT]; /* f32 uses half of each */
    for (int i = 0; i < 3 * COUNT; i++)
        tw_dtype_store(real, inputs[i % 3], i / 3,
                       ldexp((double)random_between(-(1LL << 52), 1LL << 52), (int)random_between(-63, -44)));
    for (int i = 0; i < TW_COUNT(edges); i++) tw_dtype_store(real, inputs[0], i, edges[i]);
    tw_dtype_store(real, inputs[1], 1, NAN);
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    tw_applier apply = real == TW_F64 ? kernels->apply_f64 : kernels->apply_f32;
    apply(operation, COUNT, results, (tw_argument[]){{inputs[0], 1}, {inputs[1], 1}, {inputs[2], 1}});

    int arity = tw_operation_arity(operation);
    tw_step steps[4] = {{TW_OP_OPERAND, 0, "a", 0}, {TW_OP_OPERAND, 1, "b", 0}, {TW_OP_OPERAND, 2, "c", 0}};
    steps[arity] = (tw_step){.operation = operation};
    for (int i = 0; i < COUNT; i++) {
        double arguments[3], got = tw_dtype_load(real, results, i);
        for (int j = 0; j < 3; j++) arguments[j] = tw_dtype_load(real, inputs[j], i);
        tw_estimate exact =
            tw_expression_estimate(&(tw_expression){steps, arity + 1, arity}, real, (tw_estimate){0, 0}, arguments);
        if (!CHECK_THAT(isnan(exact.value) ? isnan(got) : got == exact.value || fabs(got - exact.value) <= exact.error,
                        "operation %d of %s %.17g, %.17g gave %.17g, not %.17g", operation, tw_dtype_name(real),
                        arguments[0], arguments[1], got, exact.value))
            break;
    }
}

int main(void) {
    for (int level = 0; tw_cpu_level_name(level); level++) {
        printf("level %s\n", tw_cpu_level_name(level));
        CHECK_OK(tw_cpu_choose_level(tw_cpu_level_name(level)));
        random_seed(1);
        for (tw_dtype dtype = TW_F16; dtype <= TW_I64; dtype++)
            if (tw_dtype_size(dtype) <= 2) test_narrow_type(dtype);
        test_extremes();
        for (int i = 0; i < 600; i++) test_random_copy();
        for (int64_t columns = 1; columns <= 130; columns++)
            test_product(1 + columns % 13, columns, random_between(1, 9));
        test_product(100, 17, 300);
        for (tw_operation operation = TW_OP_NEGATE; operation <= TW_OP_SCALED; operation++)
            test_operation(operation, TW_F32), test_operation(operation, TW_F64);
    }
    CHECK_FAILS(tw_cpu_choose_level("sse9"), TW_INVALID_ARGUMENT, "sse9");
    return check_finish();
}
