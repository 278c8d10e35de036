/* The vector code of softmax and of its gradient: the twins of kernels/softmax.c and kernels/softmax_backward.c. */
#include "ops/normalize/strand.h"

#include <float.h>

enum { GREATEST, SUM };

TW_INLINE state merged(state a, state b) {
    const tw_f32s greatest = greater(a.words[GREATEST], b.words[GREATEST]);
    return (state){{greatest, a.words[SUM] * tw_exp(a.words[GREATEST] - greatest) +
                                  b.words[SUM] * tw_exp(b.words[GREATEST] - greatest)}};
}

TW_INLINE bool keeps_terms(const strand *s) { return s->tile->is_whole && !s->tile->of->variant; }
TW_INLINE tw_f32s kept(track along, int64_t i, tw_f32s term) {
    return tw_store(along.data + i * along.step, term), term;
}

/* A NaN may miss the greatest, but not the sum. */
TW_INLINE state folded(const strand *s) {
    const track x = track_of(s, TW_X);
    tw_f32s greatest, sum;
    TW_FOLD(greatest, s, greater, -FLT_MAX, at(x, i));
    greatest = greater(greatest, tw_splat(-FLT_MAX));
    if (keeps_terms(s))
        TW_FOLD(sum, s, plus, 0, kept(track_in(s, &s->tile->spare, TW_F32), i, tw_exp(take(x, i) - greatest)));
    else
        TW_FOLD(sum, s, plus, 0, tw_exp(take(x, i) - greatest));
    return (state){{greatest, sum}};
}

TW_INLINE void apply_to(const strand *s, state total) {
    const track x = track_of(s, TW_X), out = track_of(s, TW_OUT);
    const tw_f32s greatest = total.words[GREATEST], sum = total.words[SUM];
    if (keeps_terms(s))
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, at(track_in(s, &s->tile->spare, TW_F32), i) * sum);
    else if (s->tile->of->variant)
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, take(x, i) - greatest - sum);
    else
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, tw_exp(take(x, i) - greatest) * sum);
}

TW_CPU_RULE(tw_softmax_cpu, 2, -FLT_MAX, merged, folded, apply_to);

TW_INLINE state folded_backward(const strand *s) {
    const track y = track_of(s, TW_X), dy = track_of(s, TW_DY);
    tw_f32s sum;
    if (s->tile->of->variant)
        TW_FOLD(sum, s, plus, 0, take(dy, i));
    else
        TW_FOLD(sum, s, plus, 0, take(dy, i) * take(y, i));
    return (state){{sum}};
}

TW_INLINE void apply_backward(const strand *s, state total) {
    const track y = track_of(s, TW_X), dy = track_of(s, TW_DY), out = track_of(s, TW_OUT);
    if (s->tile->of->variant)
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, at(dy, i) - tw_exp(take(y, i)) * total.words[0]);
    else
        for (int64_t i = 0; i < s->vectors; i++) put(out, i, at(y, i) * (at(dy, i) - total.words[0]));
}

TW_CPU_RULE(tw_softmax_backward_cpu, 1, 0, added, folded_backward, apply_backward);
