/* Layer, RMS, group and batch norm: the rule, for normalize/pass.h. Only their views tell them apart.
 * With VARIANCE, that and MEAN are given. Without, MEAN and RSTD are saved. */
#include "normalize/step.h"

enum { CENTERS = VARIANT };

/* `spread` sums the squares about the part's own mean, so nothing cancels. Concluded, it is 1 / deviation. */
typedef struct {
    tw_real spread, mean, count;
} state;

typedef struct {
    loaded weight, bias, mean, variance;
} parameters;

TW_DEVICE void load_parameters(const tw_args *args, spot at, bool to_apply, parameters *given) {
    if (!to_apply) return;
    load(args, WEIGHT, at, &given->weight);
    load(args, BIAS, at, &given->bias);
    if (has(VARIANCE)) load(args, MEAN, at, &given->mean), load(args, VARIANCE, at, &given->variance);
}

TW_DEVICE state nothing(void) {
    const state none = {0, 0, 0};
    return none;
}

/* Chan's update. */
TW_DEVICE state merged(state a, state b) {
    a.spread += b.spread;
    if (!CENTERS) return a;
    const tw_real gap = b.mean - a.mean, share = a.count == 0 ? 1 : b.count * tw_reciprocal(a.count + b.count);
    const state both = {a.spread + gap * (a.count * share) * gap, a.mean + gap * share, a.count + b.count};
    return both;
}

/* The mean is taken about the first value, so that of equal values it is exact. */
TW_DEVICE state folded(const tw_args *args, const step *s, const parameters *given, int line) {
    state own = nothing();
    EACH(n, CENTERS ? UNROLL : 0) {
        tw_real sum = own.mean;
        EACH(i, RUN) sum += s->x[n * VECTOR + line + i] - s->x[line];
        if (s->valid[n]) own.mean = sum, own.count += RUN;
    }
    if (CENTERS) own.mean = s->valid[0] ? s->x[line] + own.mean * tw_reciprocal(own.count) : 0;
    EACH(n, UNROLL) {
        tw_real spread = own.spread;
        EACH(i, RUN) {
            const tw_real deviation = s->x[n * VECTOR + line + i] - own.mean;
            spread += deviation * deviation;
        }
        if (s->valid[n]) own.spread = spread;
    }
    return own;
}

TW_DEVICE state concluded(const tw_args *args, state total, tw_index line) {
    total.spread = tw_rsqrt(total.spread * args->per_element + args->epsilon);
    return total;
}

TW_DEVICE void move_toward(const tw_args *args, tw_view running, tw_index line, tw_real value) {
    const tw_real before = read_of_line(args, running, line, 0);
    write_of_line(args, running, line, (1 - args->momentum) * before + args->momentum * value);
}

TW_DEVICE void record(const tw_args *args, state total, tw_index line) {
    if (CENTERS && total.spread != total.spread) total.mean = total.spread; /* wherever an infinity stood */
    write_of_line(args, MEAN, line, total.mean);
    write_of_line(args, RSTD, line, concluded(args, total, line).spread);
    if (total.count == 0) return;
    move_toward(args, RUNNING_MEAN, line, total.mean);
    move_toward(args, RUNNING_VARIANCE, line, total.spread * tw_reciprocal(total.count - 1));
}

TW_DEVICE tw_real result(const tw_args *args, const step *s, const parameters *given, state total, int v) {
    if (has(VARIANCE)) {
        total.mean = value_of(MEAN, &given->mean, v, 0);
        total.spread = tw_rsqrt(value_of(VARIANCE, &given->variance, v, 0) + args->epsilon);
    }
    const tw_real scale = total.spread * value_of(WEIGHT, &given->weight, v, 1);
    return (CENTERS ? s->x[v] - total.mean : s->x[v]) * scale + value_of(BIAS, &given->bias, v, -0.0f);
}

#include "normalize/pass.h"

TW_KERNEL(norm_forward) { normalize(args); }
