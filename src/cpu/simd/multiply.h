/* The microkernels that work a register tile at a time. A part of typed.h. */

#define COUNT(vector) ((vector) == shape.vectors - 1 ? shape.last_count : LANES)

/* Where a strip's rows lie. Those past its end repeat the last, so they store the same sums again. */
typedef struct {
    const SCALAR *left[TW_TILE_ROWS];
    SCALAR *sums[TW_TILE_ROWS];
} TYPED(rows);

TW_INLINE TYPED(rows) TYPED(rows_of)(const tw_product *product, tw_strip strip) {
    TYPED(rows) rows;
    int64_t row = strip.first, last = strip.first + (strip.rows - 1) * strip.spacing;
    TW_UNROLL
    for (int i = 0; i < TW_TILE_ROWS; i++) {
        rows.left[i] = (const SCALAR *)product->left + product->row_offsets[row];
        rows.sums[i] = (SCALAR *)product->sums + product->sum_offsets[row];
        row = tw_min(row + strip.spacing, last);
    }
    return rows;
}

/* One position of depth. */
TW_INLINE void TYPED(step)(VECTOR sums[][TILE_VECTORS], const SCALAR *const *left, int64_t offset, const SCALAR *right,
                           const tile_shape shape) {
    VECTOR b[TILE_VECTORS];
    TW_UNROLL
    for (int j = 0; j < shape.vectors; j++)
        b[j] = shape.form == TW_FORM_PLANE ? *right - (VECTOR){0} : TYPED(load)(right + j * LANES, COUNT(j));
    TW_UNROLL
    for (int i = 0; i < shape.rows; i++) {
        const SCALAR *a = left[i] + offset;
        TW_UNROLL
        for (int j = 0; j < shape.vectors; j++) {
            VECTOR factor = tw_form_slides_left(shape.form) ? TYPED(load)(a + j * LANES, COUNT(j)) : *a - (VECTOR){0};
            sums[i][j] = MULTIPLY_ADD(factor, b[j], sums[i][j]);
        }
    }
}

/* A core that two threads share has no issue slots to spare, so a contiguous run is unrolled. The compiler keeps the
 * sums in their registers if it does that itself, and not if the steps are written out. */
TW_INLINE void TYPED(run)(VECTOR sums[][TILE_VECTORS], const SCALAR *const *left, const int64_t *offsets,
                          int64_t length, const SCALAR *right, int64_t stride, const tile_shape shape) {
    if (!shape.is_contiguous) {
        for (int64_t k = 0; k < length; k++, right += stride) TYPED(step)(sums, left, offsets[k], right, shape);
    } else if (__builtin_constant_p(stride)) {
#pragma GCC unroll 8
        for (int64_t k = *offsets, end = k + length; k < end; k++, right += stride)
            TYPED(step)(sums, left, k, right, shape);
    } else {
#pragma GCC unroll 4
        for (int64_t k = *offsets, end = k + length; k < end; k++, right += stride)
            TYPED(step)(sums, left, k, right, shape);
    }
}

/* A register tile, over the whole depth. */
TW_INLINE void TYPED(tile)(const tw_product *product, const TYPED(rows) * rows, const SCALAR *right, int64_t stride,
                           int64_t column, const tile_shape shape) {
    int64_t lines = product->lookahead && product->lookahead->lines_left ? tw_lookahead_take(product->lookahead) : 0;
    FORGET(rows);
    const int64_t line_end = column * (int64_t)sizeof(SCALAR) + TW_CACHE_LINE - 1; /* the tile before has its start */
    VECTOR sums[TW_TILE_ROWS][TILE_VECTORS];
    const SCALAR *left[TW_TILE_ROWS];
    TW_UNROLL
    for (int i = 0; i < shape.rows; i++) {
        left[i] = rows->left[i] + (tw_form_slides_left(shape.form) ? column : 0);
        TW_UNROLL
        for (int at = 0; at < shape.vectors * TW_VECTOR_BYTES; at += TW_CACHE_LINE) {
            __builtin_prefetch((const char *)rows->sums[i] + line_end + at, 1);
            if (shape.form == TW_FORM_LANES) tw_prefetch_line((uintptr_t)left[i] + (uintptr_t)(product->lead + at));
        }
        TW_UNROLL
        for (int j = 0; j < shape.vectors; j++) sums[i][j] = (VECTOR){0};
    }

    for (int64_t i = 0; i < product->run_count; i++) {
        for (int64_t later = tw_min((product->run_count - 1 - i) * TW_LINES_PER_RUN, lines); lines > later;)
            tw_prefetch_line(product->lookahead->lines[--lines]);
        const tw_run run = product->runs[i];
        TYPED(run)
        (sums, left, product->depth_offsets + run.first, run.length, right + run.first * stride, stride, shape);
    }

    FORGET(rows);
    SCALAR *to[TW_TILE_ROWS];
    TW_UNROLL
    for (int i = 0; i < shape.rows; i++) {
        to[i] = rows->sums[i] + column;
        FORGET(to[i]);
    }

    /* All loads go first: one that follows a store a multiple of 4 KiB away would wait for it. */
    if (product->accumulates) {
        TW_UNROLL
        for (int i = 0; i < shape.rows; i++) {
            TW_UNROLL
            for (int j = 0; j < shape.vectors; j++) sums[i][j] += TYPED(load)(to[i] + j * LANES, COUNT(j));
        }
    }
    TW_UNROLL
    for (int i = 0; i < shape.rows; i++) {
        TW_UNROLL
        for (int j = 0; j < shape.vectors; j++) TYPED(store)(to[i] + j * LANES, sums[i][j], COUNT(j));
    }
}

#define TILE(stride, ...) \
    TYPED(tile)(product, rows, right, stride, column, (tile_shape){form, is_contiguous, __VA_ARGS__})

/* The columns from `column` on, which fill only part of a panel. */
TW_INLINE void TYPED(edge)(const tw_product *product, const TYPED(rows) * rows, const SCALAR *right, int64_t column,
                           const tw_form form, const bool is_contiguous) {
    const int count = (int)(product->columns - column);
    if (count == LANES)
        TILE(product->right_stride, TW_TILE_ROWS, 1, LANES);
    else if (count < LANES)
        TILE(product->right_stride, TW_TILE_ROWS, 1, count);
    else if (TILE_VECTORS == 2 || count <= 2 * LANES)
        TILE(product->right_stride, TW_TILE_ROWS, 2, count - LANES);
    else if (count <= 3 * LANES)
        TILE(product->right_stride, TW_TILE_ROWS, TILE_VECTORS - 1, count - 2 * LANES);
    else
        TILE(product->right_stride, TW_TILE_ROWS, TILE_VECTORS, count - 3 * LANES);
}

/* Each strip of the left operand stays in the first-level cache while the panels of the right one stream past it. */
TW_INLINE void TYPED(sweep)(const tw_product *product, const tw_form form, const bool is_contiguous,
                            void (*edge)(const tw_product *, const TYPED(rows) *, const SCALAR *, int64_t)) {
    const int width = TILE_VECTORS * LANES;
    const int64_t stride = product->right_stride;
    for (tw_strip strip = tw_first_strip(product); strip.rows; strip = tw_next_strip(product, strip)) {
        const TYPED(rows) rows[] = {TYPED(rows_of)(product, strip)};
        const SCALAR *right = product->right;
        int64_t column = 0;
        for (; column + width <= product->columns; column += width, right += product->panel_stride) {
            if (strip.rows > 4 && is_contiguous && stride == width)
                TILE(width, TW_TILE_ROWS, TILE_VECTORS, LANES);
            else if (strip.rows > 4)
                TILE(stride, TW_TILE_ROWS, TILE_VECTORS, LANES);
            else if (strip.rows > 2 || !(is_contiguous || form == TW_FORM_PLANE))
                TILE(stride, 4, TILE_VECTORS, LANES);
            else
                TILE(stride, 2, TILE_VECTORS, LANES);
        }
        if (column < product->columns) edge(product, rows, right, column);
    }
}

/* The edge is a function of its own: within the sweep, the compiler takes it for rare and denies it registers. */
#define MULTIPLIER(name, form, is_contiguous) \
    __attribute__((noinline)) static void TYPED(name##_edge)(const tw_product *product, const TYPED(rows) * rows, \
                                                             const SCALAR *right, int64_t column) { \
        TYPED(edge)(product, rows, right, column, form, is_contiguous); \
    } \
    __attribute__((unused)) static void TYPED(name)(const tw_product *product) { \
        TYPED(sweep)(product, form, is_contiguous, TYPED(name##_edge)); \
    }

MULTIPLIER(multiply_outer, TW_FORM_OUTER, false)
MULTIPLIER(multiply_contiguous, TW_FORM_OUTER, true)
MULTIPLIER(multiply_lanes, TW_FORM_LANES, false)
MULTIPLIER(multiply_plane, TW_FORM_PLANE, false)

#undef COUNT
#undef TILE
#undef MULTIPLIER
