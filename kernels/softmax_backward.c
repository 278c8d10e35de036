/* The gradient of softmax, or of its logarithm: the rule, for normalize/pass.h. X is the forward result. */
#include "normalize/step.h"

enum { IS_LOG = VARIANT };

typedef struct {
    tw_real sum; /* of dy * y, or for the logarithm of dy */
} state;

typedef int parameters; /* it has none */
TW_DEVICE void load_parameters(const tw_args *args, spot at, bool to_apply, parameters *given) {}

TW_DEVICE state nothing(void) {
    const state none = {0};
    return none;
}

TW_DEVICE state merged(state a, state b) {
    a.sum += b.sum;
    return a;
}

TW_DEVICE state folded(const tw_args *args, const step *s, const parameters *given, int line) {
    state own = nothing();
    EACH(n, UNROLL) {
        tw_real sum = own.sum;
        EACH(i, RUN) sum += s->dy[n * VECTOR + line + i] * (IS_LOG ? 1 : s->x[n * VECTOR + line + i]);
        if (s->valid[n]) own.sum = sum;
    }
    return own;
}

TW_DEVICE void record(const tw_args *args, state total, tw_index line) {}
TW_DEVICE state concluded(const tw_args *args, state total, tw_index line) { return total; }

TW_DEVICE tw_real result(const tw_args *args, const step *s, const parameters *given, state total, int v) {
    return IS_LOG ? s->dy[v] - tw_exp2(1.44269504f * s->x[v]) * total.sum : s->x[v] * (s->dy[v] - total.sum);
}

#include "normalize/pass.h"

TW_KERNEL(softmax_backward) { normalize(args); }
