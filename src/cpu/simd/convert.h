/* Changing the type of contiguous runs, through a vector of f32. */
#include "cpu/simd/lanes.h"

TW_INLINE void convert_vectors(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from, tw_dtype to_dtype,
                               tw_dtype from_dtype) {
    const tw_dtype_info to_type = *tw_dtype_get(to_dtype), from_type = *tw_dtype_get(from_dtype);
    const int64_t to_bytes = to_type.bits / 8, from_bytes = from_type.bits / 8;
    for (int64_t i = 0; i < rows; i++) {
        char *target = (char *)to.data + i * to.row_stride * to_bytes;
        const char *source = (const char *)from.data + i * from.row_stride * from_bytes;
        for (int64_t next = 0; next < columns; next += TW_LANES) {
            int64_t j = tw_min(next, columns - TW_LANES); /* the last vector overlaps the one before it */
            if (to_dtype == TW_I32 && from_dtype == TW_I8)
                tw_store(target + 4 * j, (tw_f32s)load_i8(source + j));
            else
                narrow(target + j * to_bytes, widen(source + j * from_bytes, from_dtype, from_type), to_dtype, to_type);
        }
    }
}

/* At least one vector of columns. The pairs that operators use most have loops of their own. */
static void convert_long_rows(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from) {
    if (to.dtype == TW_F32 && from.dtype == TW_BF16)
        convert_vectors(rows, columns, to, from, TW_F32, TW_BF16);
    else if (to.dtype == TW_F32 && from.dtype == TW_F16)
        convert_vectors(rows, columns, to, from, TW_F32, TW_F16);
    else if (to.dtype == TW_BF16 && from.dtype == TW_F32)
        convert_vectors(rows, columns, to, from, TW_BF16, TW_F32);
    else if (to.dtype == TW_I32 && from.dtype == TW_I8)
        convert_vectors(rows, columns, to, from, TW_I32, TW_I8);
    else
        convert_vectors(rows, columns, to, from, to.dtype, from.dtype);
}

static void convert_short_rows(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from) {
    int64_t to_bytes = (int64_t)tw_dtype_size(to.dtype), from_bytes = (int64_t)tw_dtype_size(from.dtype);
    tw_u32s source = {0}, target = {0};
    for (int64_t i = 0; i < rows; i++) {
        memcpy(&source, (char *)from.data + i * from.row_stride * from_bytes, (size_t)(columns * from_bytes));
        convert_long_rows(1, TW_LANES, (tw_matrix){&target, to.dtype, 0, 1}, (tw_matrix){&source, from.dtype, 0, 1});
        memcpy((char *)to.data + i * to.row_stride * to_bytes, &target, (size_t)(columns * to_bytes));
    }
}

static void convert(int64_t rows, int64_t columns, const tw_matrix *to, const tw_matrix *from) {
    (columns < TW_LANES ? convert_short_rows : convert_long_rows)(rows, columns, *to, *from);
}
