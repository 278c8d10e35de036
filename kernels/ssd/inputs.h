/* SSD's step sizes. */
#ifndef TW_SSD_INPUTS_H
#define TW_SSD_INPUTS_H

#include "ssd/sequences.h"

#define LOG2_E 1.44269504f

/* ln(1 + e) = 2 atanh(e / (2 + e)), whose series keeps its relative accuracy however small e is. */
TW_DEVICE float softplus(float x) {
    float e = tw_exp2(-LOG2_E * tw_abs(x)), s = e * tw_reciprocal(2.0f + e), series = 2.0f / 13;
    TW_UNROLL
    for (int odd = 11; odd > 0; odd -= 2) series = tw_fma(series, s * s, 2.0f / (float)odd);
    return tw_fma(series, s, tw_maximum(x, 0.0f));
}

TW_DEVICE float step_of(const tw_args *args, float biased_dt) {
    return tw_clamp(DT_SOFTPLUS ? softplus(biased_dt) : biased_dt, args->dt_min, args->dt_max);
}

/* The backward pass runs the forward one for dz. Its z is then the gate itself, which f16 keeps in a unit. */
TW_DEVICE float gate_unit(const tw_args *args, tw_index sequence, int head) {
#if GATE_HAS_UNITS
    return read_real(args, GATE_UNITS, sequence, head, 0, 0);
#else
    return 1;
#endif
}

TW_DEVICE float gate_of(float z, float unit) { return GATE_IS_LINEAR ? z * unit : tw_silu(z); }

#endif
