/* The gradients of the norms: the rule, for normalize/pass.h. With z = (x - mean) * rstd and g = dy * weight,
 *
 *     dx = rstd * (g - mean(g) - z * mean(g * z))      dweight = sum(dy * z)      dbias = sum(dy)
 *
 * so all come from the same two sums. With VARIANCE the statistics were constants, and dx = rstd * g. */
#include "normalize/step.h"

enum { CENTERS = VARIANT };

typedef struct {
    tw_real product, sum;
} state;

typedef struct {
    loaded weight, mean, rstd, variance;
} parameters;

TW_DEVICE void load_parameters(const tw_args *args, spot at, bool to_apply, parameters *given) {
    if (to_apply || WEIGHS_ELEMENTS) load(args, WEIGHT, at, &given->weight);
    load(args, MEAN, at, &given->mean);
    load(args, RSTD, at, &given->rstd);
    load(args, VARIANCE, at, &given->variance);
}

TW_DEVICE tw_real rstd_of(const tw_args *args, const parameters *given, int v) {
    if (has(VARIANCE)) return tw_rsqrt(value_of(VARIANCE, &given->variance, v, 0) + args->epsilon);
    return value_of(RSTD, &given->rstd, v, 0);
}

TW_DEVICE tw_real standardized(const tw_args *args, const step *s, const parameters *given, int v) {
    return (s->x[v] - value_of(MEAN, &given->mean, v, 0)) * rstd_of(args, given, v);
}

TW_DEVICE state nothing(void) {
    const state none = {0, 0};
    return none;
}

TW_DEVICE state merged(state a, state b) {
    const state both = {a.product + b.product, a.sum + b.sum};
    return both;
}

TW_DEVICE state gradient(const tw_args *args, const step *s, const parameters *given, int v) {
    const state own = {s->dy[v] * standardized(args, s, given, v), s->dy[v]};
    return own;
}

TW_DEVICE state folded(const tw_args *args, const step *s, const parameters *given, int line) {
    state own = nothing();
    EACH(n, UNROLL) {
        state further = own;
        EACH(i, RUN) {
            const int v = n * VECTOR + line + i;
            const tw_real g = s->dy[v] * (WEIGHS_ELEMENTS ? value_of(WEIGHT, &given->weight, v, 1) : 1);
            further.product += g * standardized(args, s, given, v), further.sum += g;
        }
        if (s->valid[n]) own = further;
    }
    return own;
}

TW_DEVICE void record(const tw_args *args, state total, tw_index line) {
    if (!GIVES_GRADIENTS) return;
    write_of_line(args, DWEIGHT, line, total.product);
    write_of_line(args, DBIAS, line, total.sum);
}

TW_DEVICE state concluded(const tw_args *args, state total, tw_index line) {
    const tw_real factor = args->per_element * (WEIGHS_TOTALS ? read_of_line(args, WEIGHT, line, 1) : 1);
    const state means = {total.product * factor, total.sum * factor};
    return means;
}

TW_DEVICE tw_real result(const tw_args *args, const step *s, const parameters *given, state total, int v) {
    const tw_real g = s->dy[v] * value_of(WEIGHT, &given->weight, v, 1), rstd = rstd_of(args, given, v);
    if (has(VARIANCE)) return rstd * g;
    return rstd * ((CENTERS ? g - total.sum : g) - standardized(args, s, given, v) * total.product);
}

#include "normalize/pass.h"

TW_KERNEL(norm_backward) { normalize(args); }
