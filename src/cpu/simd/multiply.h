/* The microkernels of one type, for tw_product. Included once per type, with SCALAR, VECTOR, MULTIPLY_ADD and TYPED. */

#define LANES ((int)(sizeof(VECTOR) / sizeof(SCALAR)))
#define COUNT(vector) ((vector) == shape.vectors - 1 ? shape.last_count : LANES)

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
    for (int j = 0; j < shape.vectors; j++) b[j] = TYPED(load)(right + j * LANES, COUNT(j));
    TW_UNROLL
    for (int i = 0; i < shape.rows; i++) {
        const SCALAR *a = left[i] + offset;
        TW_UNROLL
        for (int j = 0; j < shape.vectors; j++) {
            VECTOR factor = shape.form == TW_FORM_LANES ? TYPED(load)(a + j * LANES, COUNT(j)) : *a - (VECTOR){0};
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
        left[i] = rows->left[i] + (shape.form == TW_FORM_LANES ? column : 0);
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
            else if (strip.rows > 2)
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

TW_INLINE void TYPED(dot_step)(VECTOR *sums, const TYPED(rows) * rows, const SCALAR *right, int64_t k, int count) {
    VECTOR b = TYPED(load)(right + k, count);
    TW_UNROLL
    for (int i = 0; i < TW_TILE_ROWS; i++) sums[i] = MULTIPLY_ADD(TYPED(load)(rows->left[i] + k, count), b, sums[i]);
}

static void TYPED(multiply_dot)(const tw_product *product) {
    for (tw_strip strip = tw_first_strip(product); strip.rows; strip = tw_next_strip(product, strip)) {
        const TYPED(rows) rows = TYPED(rows_of)(product, strip);
        VECTOR sums[TW_TILE_ROWS] = {{0}};
        int64_t k = 0, depth = product->runs->length;
        for (; k + LANES <= depth; k += LANES) TYPED(dot_step)(sums, &rows, product->right, k, LANES);
        if (k < depth) TYPED(dot_step)(sums, &rows, product->right, k, (int)(depth - k));

        TW_UNROLL
        for (int i = 0; i < TW_TILE_ROWS; i++) {
            if (i >= strip.rows) break;
            SCALAR total = 0, *to = rows.sums[i];
            VECTOR sum = sums[i];
            for (int lane = 0; lane < LANES; lane++) total += sum[lane];
            *to = product->accumulates ? *to + total : total;
        }
    }
}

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

#undef LANES
#undef COUNT
#undef TILE
#undef MULTIPLIER
#undef TYPED
#undef SCALAR
#undef VECTOR
#undef MULTIPLY_ADD
