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

TW_CPU_RULE(tw_norm_cpu, 3, 0, merged, folded, apply_to);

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
