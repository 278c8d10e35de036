/* What a launch of attention takes. */
#include "core/dtype.h"
#include "ops/attention/gpu.h"

#include <math.h>

enum { MOST_PARTS = 128 };
static const double most_part_bytes = 1 << 27;

/* In clocks of one multiprocessor. Fitted on sm90, to drawn problems: docs/performance.md. */
typedef struct rates {
    double matrix;         /* for each clock of the matrix unit's */
    double score, latency; /* of one copy's arithmetic: for each score, and for each step */
    double overlap;        /* the share of the shorter of that and the multiplies that the longer does not hide */
    double item, result;   /* for each item, and for each element that it writes */
} rates;

static const rates forward_rates = {0.81, 0.102, 710, 0.33, 990, 0.114};
static const rates backward_rates = {1, 0.18, 710, 0.33, 2500, 0.114};
static const double block_bytes_per_clock = 30; /* from memory; twice that from the cache */

static double step_clocks(const tw_attention_launch *it, const rates *rate, double blocks) {
    const tw_attention *attention = it->attention;
    const tw_target *target = it->target;
    const tw_attention_instance *instance = it->instance;
    const double scores = (double)tw_copy_rows(instance) * it->step;
    /* The products that make scores read both operands from shared memory, which a short step waits for. */
    const double scored = tw_tile_channels(it, false) + it->makes_gradient * tw_tile_channels(it, true);
    const double channels = scored * fmax(1, (64.0 + it->step) / (2 * it->step)) + tw_result_channels(it) +
                            instance->relays * tw_tile_channels(it, false);
    const double flops = attention->dtype == TW_F32 ? target->f32_products_per_clock
                         : instance->for_tcgen05    ? target->tensor_flops_per_clock * instance->waves / 8
                                                    : target->matrix_flops_per_clock / (instance->for_wgmma ? 1 : 2);
    const double products = rate->matrix * 2 * scores * channels / flops * fmax(1, 4.0 / instance->waves);
    const bool reads_mask = tw_attention_has(attention, TW_ATTENTION_MASK) && !tw_attention_surveys(attention);
    const bool is_busy = reads_mask || attention->softcap != 0 || attention->dropout > 0;
    const double arithmetic = scores * (rate->score + (is_busy ? 0.25 : tw_attention_modifies(attention) ? 0.02 : 0));

    /* A copy does one thing at a time, and the matrix unit serves one copy at a time. */
    const double alone = products + arithmetic + rate->latency, together = instance->copies * products;
    const double bytes = (double)tw_dtype_bytes(attention->tensors[TW_ATTENTION_K].dtype,
                                                it->step * (attention->head_dim + attention->v_head_dim));
    /* Memory's speed takes all multiprocessors. Heads that are not packed find their group's keys in the cache. */
    const double bandwidth = target->memory_bytes_per_second * (0.7 + 0.3 * blocks / target->sms);
    const double share = fmin(bandwidth / target->clock_hz / blocks, block_bytes_per_clock);
    return fmax(fmax(alone, together) + (instance->copies > 1) * rate->overlap * fmin(alone, together),
                bytes / (share * (instance->packs ? 0.9 : 2)));
}

static double launch_seconds(const tw_attention_launch *it, const int64_t *variables) {
    const tw_attention *attention = it->attention;
    const rates *rate = attention->is_backward ? &backward_rates : &forward_rates;
    const double sequences = (double)tw_max(1, tw_term_evaluate(attention->sequences, variables)),
                 rows = tw_owned_rows(it->instance);
    const double queries = (double)tw_term_evaluate(attention->q_length, variables) /
                           (tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q) ? sequences : 1);
    const double keys = (double)tw_term_evaluate(attention->kv_length, variables) /
                        (tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K) ? sequences : 1);
    const double pack = (double)tw_pack_of(it), owned = it->of_keys ? keys : queries,
                 streamed = it->of_keys ? queries : keys;
    const double tiles = ceil(owned * pack / rows), tokens = fmin(rows / pack, owned);
    const double heads = (double)tw_owned_heads(it);
    const double items = sequences * heads * tiles * it->parts, blocks = fmax(1, fmin(items, it->target->sms));

    /* A band's edge runs through a tile, and so wastes part of a step. */
    const bool is_causal = attention->right == 0;
    const double longest =
        fmin(streamed, (double)(attention->left + attention->right) + tokens + ((int)rows % it->step ? it->step : 0));
    const double unseen = (tiles - 1) * (it->of_keys ? tokens / 2 : owned / fmax(tiles, 1) - tokens / 2);
    const double mean = is_causal ? fmin(longest, fmax(streamed - unseen, streamed / 2)) : longest;
    const double clocks = (it->of_keys ? (double)attention->heads / heads : 1) * step_clocks(it, rate, blocks);
    const double mean_steps =
        mean == streamed ? ceil(mean / it->step) : mean / it->step + ((int)rows % it->step ? 0.5 : 0);
    const double item_clocks =
        rate->item + rows * tw_result_channels(it) * rate->result * (it->is_direct && !it->instance->packs ? 2 : 1);
    const double each = (it->parts > 1 ? ceil(mean_steps / it->parts) : mean_steps) * clocks + item_clocks;
    const double slowest = ceil(longest / it->step / it->parts) * clocks + item_clocks;

    /* The last section's longest item may outlast the rest of it. */
    const tw_attention_sections sections = tw_attention_cached_sections(it);
    const double last_heads = (double)tw_max(sections.heads, sections.last_heads);
    const double section = fmin(last_heads * tiles * it->parts, items) * each / blocks;
    const double tail = items <= blocks ? 0 : fmax(fmin(0.25 * each, slowest - each), 0.6 * (slowest - section));
    const double all = fmax(items * each / blocks + tail, ceil(items / blocks) * fmin(each, 2 * each - slowest));
    return it->target->costs->launch_seconds + 1.5e-6 + fmax(all, slowest) / it->target->clock_hz;
}

/* For so many floats of each token and head, at the largest size. */
static double bytes_for(const tw_attention *attention, bool of_keys, int64_t floats) {
    const bool has_rows = of_keys && !tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K);
    return (double)tw_term_planned(has_rows ? attention->sequences : attention->batch) *
           (double)tw_term_planned(of_keys ? attention->kv_length : attention->q_length) *
           (double)((of_keys ? attention->kv_heads : attention->heads) * floats) * sizeof(float);
}

double tw_attention_cut_bytes(const tw_attention_launch *it) {
    const tw_attention *attention = it->attention;
    if (it->parts > 1) return bytes_for(attention, false, it->parts * (attention->v_head_dim + 1)) + 512;
    return it->shares > 1 ? bytes_for(attention, true, it->shares * (attention->head_dim + attention->v_head_dim)) + 512
                          : 0;
}

/* Parts and shares are written, and read again by another launch. So are the sums of dq. */
static double all_seconds(const tw_attention_launch *it, const int64_t *variables) {
    const int cuts = it->parts * it->shares;
    const double sums = it->instance->relays ? bytes_for(it->attention, false, tw_tile_channels(it, false)) : 0;
    return launch_seconds(it, variables) + (cuts > 1 ? 1.5e-6 + cuts * 0.04e-6 : 0) + it->instance->relays * 2e-6 +
           (2 * tw_attention_cut_bytes(it) + 1.5 * sums) / it->target->memory_bytes_per_second;
}

double tw_attention_tune(tw_attention_launch *it, const int64_t *variables) {
    const int64_t group = it->attention->heads / it->attention->kv_heads;
    const int64_t steps = tw_term_evaluate(it->attention->kv_length, variables) / it->step;
    const int64_t most = it->attention->task->is_batch_invariant ? 1
                                                                 : tw_min(it->instance->relays   ? group
                                                                          : it->instance->splits ? steps
                                                                                                 : 1,
                                                                          MOST_PARTS);
    int *const cuts = it->instance->relays ? &it->shares : &it->parts, best = 1;
    double least = all_seconds(it, variables);
    for (*cuts = 2; *cuts <= most; *cuts += it->instance->relays ? 1 : 1 + *cuts / 32) {
        if (it->instance->relays ? group % *cuts != 0 : tw_attention_cut_bytes(it) > most_part_bytes) continue;
        const double seconds = all_seconds(it, variables);
        if (seconds < least) least = seconds, best = *cuts;
    }
    *cuts = best;
    return least;
}
