/* Softmax, or its logarithm: the rule, for normalize/pass.h. */
#include "normalize/step.h"

enum { IS_LOG = VARIANT };

/* Of exp(x - greatest). Concluded, `sum` is its reciprocal or its logarithm. */
typedef struct {
    tw_real greatest, sum;
} state;

typedef int parameters; /* it has none */
TW_DEVICE void load_parameters(const tw_args *args, spot at, bool to_apply, parameters *given) {}

TW_DEVICE tw_real exponential(tw_real x) { return tw_exp2(1.44269504f * x); }

/* The least finite number, so that a part of only minus infinity sums to zero and not to NaN. */
TW_DEVICE state nothing(void) {
    const state none = {-3.40282347e38f, 0};
    return none;
}

TW_DEVICE state merged(state a, state b) {
    const tw_real greatest = tw_maximum(a.greatest, b.greatest);
    const state both = {greatest,
                        a.sum * exponential(a.greatest - greatest) + b.sum * exponential(b.greatest - greatest)};
    return both;
}

TW_DEVICE state folded(const tw_args *args, const step *s, const parameters *given, int line) {
    state own = nothing();
    EACH(n, UNROLL) {
        tw_real greatest = own.greatest;
        EACH(i, RUN) greatest = tw_maximum(greatest, s->x[n * VECTOR + line + i]);
        if (s->valid[n]) own.greatest = greatest;
    }
    EACH(n, UNROLL) {
        tw_real sum = own.sum;
        EACH(i, RUN) sum += exponential(s->x[n * VECTOR + line + i] - own.greatest);
        if (s->valid[n]) own.sum = sum;
    }
    return own;
}

TW_DEVICE void record(const tw_args *args, state total, tw_index line) {}

TW_DEVICE state concluded(const tw_args *args, state total, tw_index line) {
    total.sum = IS_LOG ? 0.693147181f * tw_log2(total.sum) : tw_reciprocal(total.sum);
    return total;
}

TW_DEVICE tw_real result(const tw_args *args, const step *s, const parameters *given, state total, int v) {
    const tw_real shifted = s->x[v] - total.greatest;
    return IS_LOG ? shifted - total.sum : exponential(shifted) * total.sum;
}

#include "normalize/pass.h"

TW_KERNEL(softmax) { normalize(args); }
