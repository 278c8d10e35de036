/* The rules of the norms and of their gradients: the references, and what the CPU concludes from a line's state. */
#include "core/integer.h"
#include "ops/norm/norm.h"

#include <float.h>
#include <math.h>

static double count_at(const tw_spot *at, uint32_t axes) {
    return (double)tw_volume_of(at->normalization, axes, at->call->variables);
}

static tw_estimate reciprocal_root(tw_estimate variance, double epsilon) {
    const double rstd = 1 / sqrt(variance.value + epsilon);
    const double greatest = 1 / sqrt(fmax(variance.value - variance.error, 0) + epsilon);
    return (tw_estimate){rstd, (variance.error > 0 ? greatest - rstd : 0) + 4 * FLT_EPSILON * rstd};
}

/* ---- Forward ---- */

enum { MEAN, VARIANCE };

static tw_summary summarize(tw_spot at, uint32_t axes, int array) {
    (void)array;
    const tw_normalization *of = at.normalization;
    if (tw_has_array(of, TW_VARIANCE))
        return (tw_summary){{{tw_read_at(&at, TW_MEAN, 0), 0}, {tw_read_at(&at, TW_VARIANCE, 0), 0}}};
    const double count = count_at(&at, axes), rounding = tw_sum_error(count);
    double mean = 0, variance = 0, inherited = 0;
    for (bool more = count > 0 && of->variant; more; more = tw_next_spot(&at, axes))
        mean += tw_input_at(&at).value / count;
    if (isinf(mean)) mean = NAN;
    for (bool more = count > 0; more; more = tw_next_spot(&at, axes)) {
        const tw_estimate x = tw_input_at(&at);
        variance += (x.value - mean) * (x.value - mean) / count;
        inherited += x.error * x.error / count;
    }
    const double shift = rounding * (fabs(mean) + sqrt(variance)) + sqrt(inherited); /* of a typical deviation */
    return (tw_summary){{{mean, of->variant ? shift : 0}, {variance, shift * (2 * sqrt(variance) + shift) + FLT_MIN}}};
}

static tw_estimate moved_toward(const tw_spot *at, int running, tw_estimate batch) {
    const double momentum = at->normalization->momentum, before = tw_read_at(at, running, 0);
    if (count_at(at, at->normalization->reduced) == 0) return (tw_estimate){before, 0};
    return (tw_estimate){(1 - momentum) * before + momentum * batch.value,
                         fabs(momentum) * (batch.error + 4 * FLT_EPSILON * fabs(batch.value)) +
                             2 * FLT_EPSILON * (1 + fabs(momentum)) * fabs(before)};
}

static tw_estimate estimate(const tw_spot *at, const tw_summary *summary, int array) {
    const tw_estimate mean = summary->items[MEAN], variance = summary->items[VARIANCE];
    const tw_estimate rstd = reciprocal_root(variance, at->normalization->epsilon);
    const double count = count_at(at, at->normalization->reduced), unbias = count / (count - 1);
    switch (array) {
    case TW_MEAN: return mean;
    case TW_RSTD: return rstd;
    case TW_RUNNING_MEAN: return moved_toward(at, array, mean);
    case TW_RUNNING_VARIANCE:
        return moved_toward(at, array, (tw_estimate){variance.value * unbias, variance.error * unbias});
    default: break;
    }
    const tw_estimate x = tw_input_at(at);
    const double weight = tw_read_at(at, TW_WEIGHT, 1), bias = tw_read_at(at, TW_BIAS, 0);
    const double deviation = x.value - mean.value, scaled = deviation * rstd.value * weight;
    const double error = (x.error + mean.error) * (rstd.value + rstd.error) + fabs(deviation) * rstd.error;
    return (tw_estimate){scaled + bias, error * fabs(weight) + 2 * FLT_EPSILON * (fabs(scaled) + fabs(bias))};
}

TW_DECLARE_LEVELS(tw_cpu_rule, tw_norm_cpu);
static const tw_cpu_rule *cpu(void) { return TW_FOR_LEVEL(tw_norm_cpu); }

static void move_toward(const tw_spot *line, int running, double value) {
    const double momentum = line->normalization->momentum;
    tw_write_at(line, running, (1 - momentum) * tw_read_at(line, running, 0) + momentum * value);
}

/* The state is kernels/norm.c's. */
static void conclude(const tw_pass *pass, const tw_spot *line, tw_state *total) {
    const tw_normalization *of = &pass->of;
    const float spread = total->words[0], count = (float)pass->count;
    const float mean = !of->variant ? 0 : isnan(spread) ? NAN : total->words[1];
    total->words[0] = 1 / sqrtf((count > 0 ? spread / count : 0) + (float)of->epsilon);
    tw_write_at(line, TW_MEAN, mean);
    tw_write_at(line, TW_RSTD, total->words[0]);
    if (count > 0 && tw_has_array(of, TW_RUNNING_MEAN)) move_toward(line, TW_RUNNING_MEAN, mean);
    if (count > 0 && tw_has_array(of, TW_RUNNING_VARIANCE))
        move_toward(line, TW_RUNNING_VARIANCE, spread / (count - 1));
}

const tw_rule tw_norm_rule = {"norm_forward", "norm.c", 10, cpu, conclude, summarize, estimate};

/* ---- Backward: kernels/norm_backward.c has the formulas ---- */

enum { PRODUCT, SUM };

static double rstd_at(const tw_spot *at) {
    if (tw_has_array(at->normalization, TW_RSTD)) return tw_read_at(at, TW_RSTD, 0);
    return 1 / sqrt(tw_read_at(at, TW_VARIANCE, 0) + at->normalization->epsilon);
}

static double standardized(const tw_spot *at) {
    return (tw_read_at(at, TW_X, 0) - tw_read_at(at, TW_MEAN, 0)) * rstd_at(at);
}

static tw_summary summarize_backward(tw_spot at, uint32_t axes, int array) {
    const double count = count_at(&at, axes), rounding = tw_sum_error(count);
    tw_summary sums = {0};
    for (bool more = count > 0; more; more = tw_next_spot(&at, axes)) {
        const double g = tw_read_at(&at, TW_DY, 0) * (array == TW_OUT ? tw_read_at(&at, TW_WEIGHT, 1) : 1);
        const double terms[] = {[PRODUCT] = g * standardized(&at), [SUM] = g};
        for (int i = 0; i < 2; i++) sums.items[i].value += terms[i], sums.items[i].error += rounding * fabs(terms[i]);
    }
    return sums;
}

static tw_estimate estimate_backward(const tw_spot *at, const tw_summary *summary, int array) {
    const tw_normalization *of = at->normalization;
    const tw_estimate product = summary->items[PRODUCT], sum = summary->items[SUM];
    if (array != TW_OUT) return array == TW_DWEIGHT ? product : sum;
    const double g = tw_read_at(at, TW_DY, 0) * tw_read_at(at, TW_WEIGHT, 1), rstd = rstd_at(at);
    if (tw_has_array(of, TW_VARIANCE)) return (tw_estimate){rstd * g, 6 * FLT_EPSILON * fabs(rstd * g)};
    const double count = count_at(at, of->reduced), z = standardized(at), offset = of->variant ? sum.value / count : 0;
    const double error = (sum.error + fabs(z) * product.error) / count +
                         4 * FLT_EPSILON * (fabs(g) + fabs(offset) + fabs(z * product.value / count));
    return (tw_estimate){rstd * (g - offset - z * product.value / count), fabs(rstd) * error};
}

TW_DECLARE_LEVELS(tw_cpu_rule, tw_norm_backward_cpu);
static const tw_cpu_rule *backward_cpu(void) { return TW_FOR_LEVEL(tw_norm_backward_cpu); }

static void conclude_backward(const tw_pass *pass, const tw_spot *line, tw_state *total) {
    if (pass->gives_gradients) {
        tw_write_at(line, TW_DWEIGHT, total->words[PRODUCT]);
        tw_write_at(line, TW_DBIAS, total->words[SUM]);
    }
    const double weight = pass->weighing == TW_WEIGHS_TOTALS ? tw_read_at(line, TW_WEIGHT, 1) : 1;
    const float factor = (float)weight / (float)tw_max(pass->count, 1);
    total->words[PRODUCT] *= factor;
    total->words[SUM] = pass->of.variant ? total->words[SUM] * factor : 0;
}

const tw_rule tw_norm_backward_rule = {
    "norm_backward", "norm_backward.c", 14, backward_cpu, conclude_backward, summarize_backward, estimate_backward,
};
