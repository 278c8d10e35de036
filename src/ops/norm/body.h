/* The vector code of the norms and of their gradients: the twins of kernels/norm.c and kernels/norm_backward.c. */
#include "ops/normalize/strand.h"

enum { SPREAD, MEAN, COUNT };

TW_INLINE tw_f32s reciprocal_root(tw_f32s variance, const tw_normalization *of) {
    for (int lane = 0; lane < TW_LANES; lane++) variance[lane] = 1 / sqrtf(variance[lane] + (float)of->epsilon);
    return variance;
}

TW_INLINE state merged(state a, state b) {
    const tw_f32s gap = b.words[MEAN] - a.words[MEAN], count = a.words[COUNT] + b.words[COUNT];
    const tw_f32s share = tw_select(a.words[COUNT] == 0, tw_splat(1), b.words[COUNT] / count);
    return (state){
        {a.words[SPREAD] + b.words[SPREAD] + gap * (a.words[COUNT] * share) * gap, a.words[MEAN] + gap * share, count}};
}

TW_INLINE tw_f32s squared(tw_f32s value) { return value * value; }

/* The mean is taken about the first value, so that of equal values it is exact. */
TW_INLINE state folded(const strand *s) {
    const track x = track_of(s, TW_X);
    tw_f32s mean = tw_splat(0), spread;
    if (s->tile->of->variant) {
        const tw_f32s first = s->tile->in_rows ? tw_splat(at(x, 0)[0]) : at(x, 0);
        TW_FOLD(mean, s, plus, 0, at(x, i) - first);
        mean = first + mean * (1 / s->count);
    }
    TW_FOLD(spread, s, plus, 0, squared(take(x, i) - mean));
    return (state){{spread, mean, tw_splat(s->count)}};
}

TW_INLINE void apply_to(const strand *s, state total) {
    const track x = track_of(s, TW_X), weight = track_of(s, TW_WEIGHT), bias = track_of(s, TW_BIAS);
    const track out = track_of(s, TW_OUT);
    const bool is_given = tw_has_array(s->tile->of, TW_VARIANCE);
    const tw_f32s mean = is_given ? at(track_of(s, TW_MEAN), 0) : total.words[MEAN];
    const tw_f32s rstd = is_given ? reciprocal_root(at(track_of(s, TW_VARIANCE), 0), s->tile->of) : total.words[SPREAD];
    for (int64_t i = 0; i < s->vectors; i++) put(out, i, tw_fma(take(x, i) - mean, rstd * at(weight, i), at(bias, i)));
}

TW_CPU_FUNCTIONS(by_strands, 3, merged, folded, apply_to)

/* ---- Channels-last. A *band* of rows is swept from side to side, so memory is read nearly in order ---- */

enum { BAND = 8, PAGE_BYTES = 4096 };

/* Along a row of the tile. */
TW_INLINE track row_of(const strand *s, int array, int64_t row) {
    const tw_plane *plane = &s->tile->planes[array];
    const tw_dtype dtype = array <= TW_OUT ? s->dtype : TW_F32;
    const int64_t step = dtype == TW_F32 ? TW_VECTOR_BYTES : TW_VECTOR_BYTES / 2;
    return (track){
        plane->data + row * plane->row_step, array > TW_OUT && plane->is_repeated ? 0 : step, dtype, &s->type, 0, 0};
}

/* A share of the band after the next, in the order of memory. The processor follows rows of a page by itself. */
TW_INLINE void fetch_band(const strand *s, int array, int64_t first, int rows, int64_t i) {
    const track row = row_of(s, array, first);
    if (s->tile->planes[array].row_step >= PAGE_BYTES) return;
    const uintptr_t ahead = (uintptr_t)row.data + (uintptr_t)(s->tile->planes[array].row_step * 2 * BAND);
    TW_UNROLL
    for (int64_t at = 0; at < rows * row.step; at += TW_CACHE_LINE)
        tw_prefetch_line(ahead + (uintptr_t)(i * rows * row.step + at));
}

/* Welford's update, for `rows` values at once. */
TW_INLINE void fold_band(const strand *s, int64_t first, int rows, float count) {
    float *const *states = s->tile->states;
    const float share = 1 / (count + (float)rows);
    for (int64_t i = 0; i < strand_count(s->tile); i++) {
        const tw_f32s mean = tw_load(states[MEAN] + i * TW_LANES);
        tw_f32s sum = tw_splat(0), squares = sum;
        fetch_band(s, TW_X, first, rows, i);
        TW_UNROLL
        for (int row = 0; row < rows; row++) {
            const tw_f32s deviation = at(row_of(s, TW_X, first + row), i) - mean;
            sum += deviation, squares = tw_fma(deviation, deviation, squares);
        }
        const tw_f32s shift = sum * share;
        tw_store(states[MEAN] + i * TW_LANES, mean + shift);
        tw_store(states[SPREAD] + i * TW_LANES, tw_load(states[SPREAD] + i * TW_LANES) + (squares - shift * sum));
    }
}

/* The first row is the first mean, so that of equal values it is exact. */
TW_INLINE void fold_bands(const strand *s) {
    float *const *states = s->tile->states;
    const float before = s->tile->is_first ? 0 : states[COUNT][0];
    int64_t row = s->tile->is_first;
    for (int64_t i = 0; s->tile->is_first && i < strand_count(s->tile); i++) {
        const tw_f32s first = at(row_of(s, TW_X, 0), i);
        tw_store(states[MEAN] + i * TW_LANES, first), tw_store(states[SPREAD] + i * TW_LANES, first * 0);
    }
    for (; row + BAND <= s->vectors; row += BAND) fold_band(s, row, BAND, before + (float)row);
    for (; row < s->vectors; row++) fold_band(s, row, 1, before + (float)row);
    for (int64_t i = 0; i < strand_count(s->tile); i++)
        tw_store(states[COUNT] + i * TW_LANES, tw_splat(before + s->count));
}

TW_INLINE void apply_band(const strand *s, int64_t first, int rows) {
    for (int64_t i = 0; i < strand_count(s->tile); i++) {
        const tw_f32s mean = tw_load(s->tile->states[MEAN] + i * TW_LANES), bias = at(row_of(s, TW_BIAS, 0), i);
        const tw_f32s scale = tw_load(s->tile->states[SPREAD] + i * TW_LANES) * at(row_of(s, TW_WEIGHT, 0), i);
        fetch_band(s, TW_X, first, rows, i), fetch_band(s, TW_OUT, first, rows, i);
        TW_UNROLL
        for (int row = 0; row < rows; row++) {
            const track out = row_of(s, TW_OUT, first + row);
            narrow(out.data + i * out.step, tw_fma(at(row_of(s, TW_X, first + row), i) - mean, scale, bias), s->dtype,
                   s->type);
        }
    }
}

TW_INLINE void apply_bands(const strand *s) {
    for (int64_t i = 0; s->tile->is_first && tw_has_array(s->tile->of, TW_VARIANCE) && i < strand_count(s->tile); i++) {
        tw_store(s->tile->states[MEAN] + i * TW_LANES, at(row_of(s, TW_MEAN, 0), i));
        tw_store(s->tile->states[SPREAD] + i * TW_LANES,
                 reciprocal_root(at(row_of(s, TW_VARIANCE, 0), i), s->tile->of));
    }
    int64_t row = 0;
    for (; row + BAND <= s->vectors; row += BAND) apply_band(s, row, BAND);
    for (; row < s->vectors; row++) apply_band(s, row, 1);
}

static void fold(const tw_cpu_tile *given) {
    if (given->in_rows || !given->of->variant) {
        by_strands_fold(given);
        return;
    }
    TW_FOR_TILE(given, fold_bands(&s))
}

static void apply(const tw_cpu_tile *given) {
    if (given->in_rows || given->planes[TW_WEIGHT].row_step || given->planes[TW_BIAS].row_step) {
        by_strands_apply(given);
        return;
    }
    TW_FOR_TILE(given, apply_bands(&s))
}

const tw_cpu_rule TW_AT_LEVEL(tw_norm_cpu) = {TW_LANES, {{0}}, by_strands_merge, fold, apply};

/* ---- Backward ---- */

enum { PRODUCT, SUM };

/* Given statistics are of batch norm, so they are the same all along a strand. */
TW_INLINE track rstd_of(const strand *s, tw_f32s *room) {
    if (!tw_has_array(s->tile->of, TW_VARIANCE)) return track_of(s, TW_RSTD);
    *room = reciprocal_root(at(track_of(s, TW_VARIANCE), 0), s->tile->of);
    return (track){(char *)room, 0, TW_F32, &s->type, 0, 0};
}

TW_INLINE state folded_backward(const strand *s) {
    tw_f32s product = tw_splat(0), sum = product, one = tw_splat(1), room;
    const track x = track_of(s, TW_X), dy = track_of(s, TW_DY), mean = track_of(s, TW_MEAN), rstd = rstd_of(s, &room);
    const track weight = s->tile->weighs ? track_of(s, TW_WEIGHT) : (track){(char *)&one, 0, TW_F32, &s->type, 0, 0};
    for (int64_t i = 0; i < s->vectors; i++) {
        tw_f32s g = take(dy, i) * at(weight, i), z = (take(x, i) - at(mean, i)) * at(rstd, i);
        if (i + 1 == s->vectors) g = tw_select(s->last, g, tw_splat(0)), z = tw_select(s->last, z, tw_splat(0));
        product = tw_fma(g, z, product), sum += g;
    }
    return (state){{sum_of_line(s, product), sum_of_line(s, sum)}};
}

TW_INLINE void add_to(float *sums, int64_t i, tw_f32s term) {
    tw_store(sums + i * TW_LANES, tw_load(sums + i * TW_LANES) + term);
}

TW_INLINE void apply_backward(const strand *s, state total) {
    tw_f32s room;
    const track x = track_of(s, TW_X), dy = track_of(s, TW_DY), weight = track_of(s, TW_WEIGHT);
    const track out = track_of(s, TW_OUT);
    const tw_f32s mean = at(track_of(s, TW_MEAN), 0), rstd = at(rstd_of(s, &room), 0);
    if (tw_has_array(s->tile->of, TW_VARIANCE)) {
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, rstd * (take(dy, i) * at(weight, i)));
        return;
    }
    for (int64_t i = 0; i < s->vectors; i++) {
        const tw_f32s gradient = take(dy, i), z = (take(x, i) - mean) * rstd;
        if (s->tile->sums[0]) add_to(s->tile->sums[PRODUCT], i, gradient * z), add_to(s->tile->sums[SUM], i, gradient);
        put(out, i, rstd * (gradient * at(weight, i) - total.words[SUM] - z * total.words[PRODUCT]));
    }
}

TW_CPU_RULE(tw_norm_backward_cpu, 2, 0, added, folded_backward, apply_backward);
