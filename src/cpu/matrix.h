/* Small matrices that sit in the cache, on the calling thread, with the kernels of the level in use. */
#ifndef TW_CPU_MATRIX_H
#define TW_CPU_MATRIX_H

#include <tilewave.h>

/* Element (i, j) lies i * row_stride + j * column_stride elements from `data`. */
typedef struct tw_matrix {
    void *data;
    tw_dtype dtype;
    int64_t row_stride, column_stride;
} tw_matrix;

/* to = from, rounded to nearest even, for any two types and any strides; fastest when each side has a stride of one.
 * Equal types keep their bits. */
void tw_matrix_copy(int64_t rows, int64_t columns, tw_matrix to, tw_matrix from);

/* c = a b, or c += a b, where a is rows x depth and b is depth x columns. All are TW_F32, and b and c have a column
 * stride of one. Nothing is packed, and nothing outside the matrices is read. Rows go in sixes. */
void tw_matrix_multiply(int64_t rows, int64_t columns, int64_t depth, tw_matrix a, tw_matrix b, tw_matrix c,
                        bool accumulates);

#endif
