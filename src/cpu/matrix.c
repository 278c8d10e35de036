#include "cpu/matrix.h"

#include "core/dtype.h"
#include "core/integer.h"
#include "cpu/kernels.h"

static tw_matrix transposed(tw_matrix matrix) {
    return (tw_matrix){matrix.data, matrix.dtype, matrix.column_stride, matrix.row_stride};
}

static tw_matrix corner(tw_matrix matrix, int64_t row, int64_t column) {
    int64_t offset = row * matrix.row_stride + column * matrix.column_stride;
    matrix.data = (char *)matrix.data + offset * (int64_t)tw_dtype_size(matrix.dtype);
    return matrix;
}

#define PAIR(to, from) ((int)(to)*TW_DTYPE_COUNT + (int)(from))
#define CAST_EACH(to_type, from_type) \
    for (int64_t j = 0; j < count; j++) ((to_type *)to.data)[j] = (to_type)((const from_type *)from.data)[j]; \
    break

/* For the pairs that f32 cannot carry. Where C has a cast that neither rounds twice nor overflows, that does it. */
static void convert_run_widely(int64_t count, tw_matrix to, tw_matrix from) {
    switch (PAIR(to.dtype, from.dtype)) {
    case PAIR(TW_F32, TW_F64): CAST_EACH(float, double);
    case PAIR(TW_F64, TW_F32): CAST_EACH(double, float);
    case PAIR(TW_F64, TW_I8): CAST_EACH(double, int8_t);
    case PAIR(TW_F64, TW_I32): CAST_EACH(double, int32_t);
    case PAIR(TW_F64, TW_I64): CAST_EACH(double, int64_t);
    case PAIR(TW_I64, TW_I8): CAST_EACH(int64_t, int8_t);
    case PAIR(TW_I64, TW_I32): CAST_EACH(int64_t, int32_t);
    default:
        for (int64_t j = 0; j < count; j++)
            tw_dtype_store(to.dtype, to.data, j, tw_dtype_load_for(to.dtype, from.dtype, from.data, j));
    }
}

static void convert_runs(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from) {
    bool would_round_twice = from.dtype == TW_I32 && to.dtype != TW_F32;
    if (tw_dtype_size(to.dtype) == 8 || tw_dtype_size(from.dtype) == 8 || would_round_twice)
        for (int64_t i = 0; i < rows; i++) convert_run_widely(columns, corner(to, i, 0), corner(from, i, 0));
    else
        TW_FOR_LEVEL(tw_cpu_kernels)->convert(rows, columns, &to, &from);
}

/* Conversion wants contiguous runs, so a side that has none goes through a tile on the stack. */
static void convert_strided(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from) {
    enum { TILE_ROWS = 16, TILE_COLUMNS = 64 };
    _Alignas(TW_CACHE_LINE) char tiles[2][sizeof(double) * TILE_ROWS * TILE_COLUMNS];
    const tw_matrix gathered = {tiles[0], from.dtype, TILE_COLUMNS, 1},
                    converted = {tiles[1], to.dtype, TILE_COLUMNS, 1};
    for (int64_t i = 0; i < rows; i += TILE_ROWS) {
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
            int64_t height = tw_min(TILE_ROWS, rows - i), width = tw_min(TILE_COLUMNS, columns - j);
            tw_matrix source = corner(from, i, j), target = corner(to, i, j);
            if (from.column_stride != 1) tw_matrix_copy(height, width, gathered, source);
            tw_matrix_copy(height, width, to.column_stride == 1 ? target : converted,
                           from.column_stride == 1 ? source : gathered);
            if (to.column_stride != 1) tw_matrix_copy(height, width, target, converted);
        }
    }
}

void tw_matrix_copy(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from) {
    if (rows == 0 || columns == 0) return;
    bool is_column_major = to.column_stride != 1 && to.row_stride == 1;
    if (rows > 1 && (columns == 1 || is_column_major))
        tw_matrix_copy(columns, rows, transposed(to), transposed(from)); // NOLINT(readability-suspicious-call-argument)
    else if (to.dtype == from.dtype)
        TW_FOR_LEVEL(tw_cpu_kernels)->move(rows, columns, (int)tw_dtype_size(to.dtype), &to, &from);
    else if (columns == 1 || (to.column_stride == 1 && from.column_stride == 1))
        convert_runs(rows, columns, to, from);
    else if (rows > 1 && from.column_stride != 1 && from.row_stride == 1)
        convert_strided(columns, rows, transposed(to),
                        transposed(from)); // NOLINT(readability-suspicious-call-argument)
    else
        convert_strided(rows, columns, to, from);
}

void tw_matrix_multiply(int64_t rows, int64_t columns, int64_t depth, tw_matrix a, tw_matrix b, tw_matrix c,
                        bool accumulates) {
    enum { MAX_ROWS = 16 * TW_TILE_ROWS, MAX_DEPTH = 256 };
    int64_t row_offsets[MAX_ROWS], sum_offsets[MAX_ROWS], depth_offsets[MAX_DEPTH];
    for (int64_t i = 0; i < tw_min(rows, MAX_ROWS); i++)
        row_offsets[i] = i * a.row_stride, sum_offsets[i] = i * c.row_stride;
    for (int64_t k = 0; k < tw_min(depth, MAX_DEPTH); k++) depth_offsets[k] = k * a.column_stride;

    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);
    const tw_multiplier multiply =
        a.column_stride == 1 ? kernels->multiply_f32.contiguous : kernels->multiply_f32.by_form[TW_FORM_OUTER];
    for (int64_t i = 0; i < rows; i += MAX_ROWS) {
        for (int64_t k = 0; k == 0 || k < depth; k += MAX_DEPTH) {
            tw_product product = {
                .rows = tw_min(MAX_ROWS, rows - i),
                .columns = columns,
                .runs = &(tw_run){0, tw_min(MAX_DEPTH, depth - k)},
                .run_count = depth > 0,
                .left = corner(a, i, k).data,
                .row_offsets = row_offsets,
                .depth_offsets = depth_offsets,
                .right = corner(b, k, 0).data,
                .right_stride = b.row_stride,
                .panel_stride = kernels->panel_bytes / (int64_t)sizeof(float),
                .sums = corner(c, i, 0).data,
                .sum_offsets = sum_offsets,
                .accumulates = accumulates || k > 0,
            };
            multiply(&product);
        }
    }
}
