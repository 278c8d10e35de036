/* The microkernels for one column or one row, which memory bounds. A part of typed.h. */

/* The left operand is of `dtype`, which may be a float of two bytes; TW_DTYPE_NONE stands for SCALAR. */
TW_INLINE void TYPED(dot_step)(VECTOR *sums, const char *const *left, const tw_dtype dtype, const SCALAR *right,
                               int64_t k, int count) {
    VECTOR b = TYPED(load)(right + k, count);
    TW_UNROLL
    for (int i = 0; i < TW_TILE_ROWS; i++) {
        VECTOR a = dtype ? (VECTOR)widen_halves(left[i] + 2 * k, dtype, count)
                         : TYPED(load)((const SCALAR *)left[i] + k, count);
        sums[i] = MULTIPLY_ADD(a, b, sums[i]);
    }
}

TW_INLINE void TYPED(dot)(const tw_product *product, const tw_dtype dtype) {
    const int64_t bytes = dtype ? 2 : (int64_t)sizeof(SCALAR), depth = product->runs->length;
    for (tw_strip strip = tw_first_strip(product); strip.rows; strip = tw_next_strip(product, strip)) {
        const char *left[TW_TILE_ROWS];
        TW_UNROLL
        for (int i = 0; i < TW_TILE_ROWS; i++)
            left[i] = (const char *)product->left +
                      product->row_offsets[strip.first + tw_min(i, strip.rows - 1) * strip.spacing] * bytes;
        VECTOR sums[TW_TILE_ROWS] = {{0}};
        int64_t k = 0;
        for (; k + LANES <= depth; k += LANES) TYPED(dot_step)(sums, left, dtype, product->right, k, LANES);
        if (k < depth) TYPED(dot_step)(sums, left, dtype, product->right, k, (int)(depth - k));

        TW_UNROLL
        for (int i = 0; i < TW_TILE_ROWS; i++) {
            if (i >= strip.rows) break;
            SCALAR total = 0, *to = (SCALAR *)product->sums + product->sum_offsets[strip.first + i * strip.spacing];
            VECTOR sum = sums[i];
            TW_UNROLL
            for (int lane = 0; lane < LANES; lane++) total += sum[lane];
            *to = product->accumulates ? *to + total : total;
        }
    }
}

static void TYPED(multiply_dot)(const tw_product *product) { TYPED(dot)(product, TW_DTYPE_NONE); }

/* Adds `streams` rows of the right operand, each times its left element, to one vector of sums. */
TW_INLINE void TYPED(row_step)(SCALAR *to, const VECTOR *factors, const SCALAR *right, int64_t spacing,
                               const int streams, bool accumulates, int count) {
    VECTOR sum = {0};
    TW_UNROLL
    for (int i = 0; i < streams; i++) sum = MULTIPLY_ADD(factors[i], TYPED(load)(right + i * spacing, count), sum);
    TYPED(store)(to, accumulates ? sum + TYPED(load)(to, count) : sum, count);
}

/* Positions k, k + spacing and so on. */
TW_INLINE void TYPED(row_pass)(const tw_product *product, int64_t k, int64_t spacing, const int streams,
                               bool accumulates) {
    const SCALAR *left = (const SCALAR *)product->left + product->row_offsets[0];
    const SCALAR *right = (const SCALAR *)product->right + k * product->right_stride;
    SCALAR *to = (SCALAR *)product->sums + product->sum_offsets[0];
    VECTOR factors[TW_TILE_ROWS];
    TW_UNROLL
    for (int i = 0; i < streams; i++) factors[i] = left[product->depth_offsets[k + i * spacing]] - (VECTOR){0};
    int64_t j = 0, columns = product->columns, distance = spacing * product->right_stride;
    for (; j + LANES <= columns; j += LANES)
        TYPED(row_step)(to + j, factors, right + j, distance, streams, accumulates, LANES);
    if (j < columns) TYPED(row_step)(to + j, factors, right + j, distance, streams, accumulates, (int)(columns - j));
}

/* The six rows of a pass lie far apart, so that each continues a stream of the pass before. */
static void TYPED(multiply_row)(const tw_product *product) {
    const int64_t depth = product->runs->length, passes = depth / TW_TILE_ROWS;
    for (int64_t k = 0; k < passes; k++)
        TYPED(row_pass)(product, k, passes, TW_TILE_ROWS, product->accumulates || k > 0);
    for (int64_t k = passes * TW_TILE_ROWS; k < depth; k++)
        TYPED(row_pass)(product, k, 0, 1, product->accumulates || k > 0);
}
