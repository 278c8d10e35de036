/* The microkernels of one type, for tw_product. Included once per type, with SCALAR, VECTOR, MULTIPLY_ADD and TYPED. */

#define LANES ((int)(sizeof(VECTOR) / sizeof(SCALAR)))

/* `count` elements, which is LANES wherever speed matters. */
TW_INLINE VECTOR TYPED(load)(const SCALAR *from, int count) {
    return (VECTOR)(__builtin_constant_p(count) && count == LANES ? tw_load(from)
                                                                  : tw_load_part(from, count * (TW_LANES / LANES)));
}

TW_INLINE void TYPED(store)(SCALAR *to, VECTOR sum, int count) {
    if (count == LANES)
        tw_store(to, (tw_f32s)sum);
    else
        tw_store_part(to, (tw_f32s)sum, count * (TW_LANES / LANES));
}

/* Up to six rows of a product. Rows past its end repeat the last, so they store the same sums again. */
typedef struct {
    const SCALAR *left[TW_TILE_ROWS];
    int64_t sum_offsets[TW_TILE_ROWS];
    int64_t rows;
} TYPED(strip);

TW_INLINE TYPED(strip) TYPED(strip_at)(const tw_product *product, int64_t first) {
    TYPED(strip) strip = {.rows = product->rows - first};
    TW_UNROLL
    for (int i = 0; i < TW_TILE_ROWS; i++) {
        int64_t row = tw_min(first + i, product->rows - 1);
        strip.left[i] = (const SCALAR *)product->left + product->row_offsets[row];
        strip.sum_offsets[i] = product->sum_offsets[row];
    }
    return strip;
}

/* One position of depth. */
TW_INLINE void TYPED(step)(VECTOR sums[][TILE_VECTORS], const SCALAR *const *left, int64_t offset, const SCALAR *right,
                           const tw_form form, const int rows, const int vectors, int count) {
    VECTOR b[TILE_VECTORS];
    TW_UNROLL
    for (int j = 0; j < vectors; j++) b[j] = TYPED(load)(right + j * LANES, count);
    TW_UNROLL
    for (int i = 0; i < rows; i++) {
        const SCALAR *a = left[i] + offset;
        TW_UNROLL
        for (int j = 0; j < vectors; j++) {
            VECTOR factor = form == TW_FORM_LANES ? TYPED(load)(a + j * LANES, count) : *a - (VECTOR){0};
            sums[i][j] = MULTIPLY_ADD(factor, b[j], sums[i][j]);
        }
    }
}

/* A register tile of `rows` x `vectors`, with `count` columns in each vector, over the whole depth. */
TW_INLINE void TYPED(tile)(const tw_product *product, const TYPED(strip) * strip, const SCALAR *right, int64_t column,
                           const tw_form form, const int rows, const int vectors, int count) {
    if (product->lookahead) tw_lookahead_advance(product->lookahead);
    SCALAR *to = (SCALAR *)product->sums + column;
    VECTOR sums[TW_TILE_ROWS][TILE_VECTORS];
    const SCALAR *left[TW_TILE_ROWS];
    TW_UNROLL
    for (int i = 0; i < rows; i++) {
        left[i] = strip->left[i] + (form == TW_FORM_LANES ? column : 0);
        TW_UNROLL
        for (int j = 0; j < vectors;
             j += TW_CACHE_LINE / TW_VECTOR_BYTES) /* a line's end: the tile before has its start */
            __builtin_prefetch((const char *)(to + strip->sum_offsets[i] + j * LANES) + TW_CACHE_LINE - 1, 1);
        TW_UNROLL
        for (int j = 0; j < vectors; j++) sums[i][j] = (VECTOR){0};
    }

    const int64_t *offset = product->depth_offsets, *end = offset + product->depth, stride = product->right_stride;
    for (; offset != end; offset++, right += stride)
        TYPED(step)(sums, left, *offset, right, form, rows, vectors, count);

    /* All loads go first: one that follows a store a multiple of 4 KiB away would wait for it. */
    if (product->accumulates) {
        TW_UNROLL
        for (int i = 0; i < rows; i++) {
            TW_UNROLL
            for (int j = 0; j < vectors; j++) sums[i][j] += TYPED(load)(to + strip->sum_offsets[i] + j * LANES, count);
        }
    }
    TW_UNROLL
    for (int i = 0; i < rows; i++) {
        TW_UNROLL
        for (int j = 0; j < vectors; j++) TYPED(store)(to + strip->sum_offsets[i] + j * LANES, sums[i][j], count);
    }
}

/* Each strip of the left operand stays in the first-level cache while the panels of the right one stream past it. */
TW_INLINE void TYPED(sweep)(const tw_product *product, const tw_form form) {
    const int width = TILE_VECTORS * LANES;
    for (int64_t row = 0; row < product->rows; row += TW_TILE_ROWS) {
        TYPED(strip) strip = TYPED(strip_at)(product, row);
        const SCALAR *right = product->right;
        int64_t column = 0, columns = product->columns;
        for (; column + width <= columns; column += width, right += product->panel_stride) {
            if (strip.rows > 4 || form == TW_FORM_LANES)
                TYPED(tile)(product, &strip, right, column, form, TW_TILE_ROWS, TILE_VECTORS, LANES);
            else if (strip.rows > 2)
                TYPED(tile)(product, &strip, right, column, form, 4, TILE_VECTORS, LANES);
            else
                TYPED(tile)(product, &strip, right, column, form, 2, TILE_VECTORS, LANES);
        }
        if (TILE_VECTORS > 2 && column + 2 * LANES <= columns) {
            TYPED(tile)(product, &strip, right, column, form, TW_TILE_ROWS, 2, LANES);
            column += 2 * LANES, right += 2 * LANES;
        }
        if (column + LANES <= columns) {
            TYPED(tile)(product, &strip, right, column, form, TW_TILE_ROWS, 1, LANES);
            column += LANES, right += LANES;
        }
        if (column < columns)
            TYPED(tile)(product, &strip, right, column, form, TW_TILE_ROWS, 1, (int)(columns - column));
    }
}

static void TYPED(multiply_outer)(const tw_product *product) { TYPED(sweep)(product, TW_FORM_OUTER); }
static void TYPED(multiply_lanes)(const tw_product *product) { TYPED(sweep)(product, TW_FORM_LANES); }

TW_INLINE void TYPED(dot_step)(VECTOR *sums, const TYPED(strip) * strip, const SCALAR *right, int64_t k, int count) {
    VECTOR b = TYPED(load)(right + k, count);
    TW_UNROLL
    for (int i = 0; i < TW_TILE_ROWS; i++) sums[i] = MULTIPLY_ADD(TYPED(load)(strip->left[i] + k, count), b, sums[i]);
}

static void TYPED(multiply_dot)(const tw_product *product) {
    for (int64_t row = 0; row < product->rows; row += TW_TILE_ROWS) {
        TYPED(strip) strip = TYPED(strip_at)(product, row);
        VECTOR sums[TW_TILE_ROWS] = {{0}};
        int64_t k = 0, depth = product->depth;
        for (; k + LANES <= depth; k += LANES) TYPED(dot_step)(sums, &strip, product->right, k, LANES);
        if (k < depth) TYPED(dot_step)(sums, &strip, product->right, k, (int)(depth - k));

        TW_UNROLL
        for (int i = 0; i < TW_TILE_ROWS; i++) {
            if (i >= strip.rows) break;
            SCALAR total = 0, *to = (SCALAR *)product->sums + strip.sum_offsets[i];
            VECTOR sum = sums[i];
            for (int lane = 0; lane < LANES; lane++) total += sum[lane];
            *to = product->accumulates ? *to + total : total;
        }
    }
}

#undef LANES
#undef TYPED
#undef SCALAR
#undef VECTOR
#undef MULTIPLY_ADD
