/* Attention's instances: which fit a problem, what each would cost, and the launches of the chosen one. */
#include "ops/attention/gpu.h"

#include "core/dtype.h"
#include "core/integer.h"

#include <math.h>

enum { MOST_PARTS = 128, MOST_GRADIENT_LAUNCHES = 3 };
static const double most_part_bytes = 1 << 27, most_items = 1 << 30;

/* A name gives the owned rows, then the step. */
static const tw_attention_instance forward[] = {
    {"128x176", 2, 4, 176, .for_wgmma = true},
    {"128x160", 2, 4, 160, .for_wgmma = true},
    {"128x128", 2, 4, 128, .for_wgmma = true},
    {"128x112", 2, 4, 112, .for_wgmma = true},
    {"128x80", 2, 4, 80, .for_wgmma = true},
    {"128x64", 2, 4, 64, .for_wgmma = true},
    {"192x128", 3, 4, 128, .for_wgmma = true},
    {"192x112", 3, 4, 112, .for_wgmma = true},
    {"192x80", 3, 4, 80, .for_wgmma = true},
    {"192x64", 3, 4, 64, .for_wgmma = true},
    {"64x128", 1, 4, 128, .for_wgmma = true},
    {"128x128_split", 2, 4, 128, .for_wgmma = true, .splits = true},
    {"128x128_packed", 2, 4, 128, .for_wgmma = true, .packs = true, .splits = true},
    {"64x128_packed", 1, 4, 128, .for_wgmma = true, .packs = true, .splits = true},
    {"64x64_packed", 1, 4, 64, .for_wgmma = true, .packs = true, .splits = true},
    {"portable_128x64", 1, 8, .step = 64},
    {"portable_64x64", 1, 4, .step = 64},
    {"portable_64x32", 1, 4, .step = 32},
    {"portable_32x16", 1, 2, .step = 16},
    {"portable_32x64_packed", 1, 2, 64, .packs = true, .splits = true},
    {"portable_16x32_packed", 1, 1, 32, .packs = true, .splits = true},
    {"portable_16x16_packed", 1, 1, 16, .packs = true, .splits = true},
};

static const tw_attention_instance backward[] = {
    {"128x128", 2, 4, 128, .for_wgmma = true}, {"128x96", 2, 4, 96, .for_wgmma = true},
    {"128x64", 2, 4, 64, .for_wgmma = true},   {"128x32", 2, 4, 32, .for_wgmma = true},
    {"192x64", 3, 4, 64, .for_wgmma = true},   {"64x64", 1, 4, 64, .for_wgmma = true},
    {"portable_128x32", 1, 8, .step = 32},     {"portable_64x64", 1, 4, .step = 64},
    {"portable_64x32", 1, 4, .step = 32},      {"portable_32x16", 1, 2, .step = 16},
    {"portable_16x16", 1, 1, .step = 16},
};

static bool has_wgmma(const tw_attention *attention, const tw_target *target) {
    return tw_has(target, TW_HAS_WGMMA) && attention->dtype != TW_F32;
}

/* ---- Fitting ---- */

static int both_channels(const tw_attention *attention) {
    return tw_padded_channels(attention->head_dim) + tw_padded_channels(attention->v_head_dim);
}

static int result_channels(const tw_attention_launch *it) {
    const int of_keys = tw_padded_channels(it->attention->head_dim),
              of_values = tw_padded_channels(it->attention->v_head_dim);
    return it->attention->is_backward ? it->makes_gradient * of_keys + it->makes_gradient_2 * of_values : of_values;
}

/* Forward, a thread holds scores and rounded weights at once; backward, two kinds of scores. Operands that pass through
 * registers need more beside those. */
static bool fits_registers(const tw_attention_launch *it) {
    const tw_attention_instance *instance = it->instance;
    const int waves = instance->copies * instance->waves,
              columns = it->attention->is_backward ? 2 * it->step : 3 * it->step / 2;
    const int sums = (columns + result_channels(it)) * TW_ATTENTION_WAVE_ROWS / it->target->wave_size;
    if (instance->for_wgmma)
        return sums + 28 <= tw_math_registers(it->target, waves, TW_ATTENTION_MOVE_WAVES, tw_tma_registers(waves));
    const int share = it->target->lane_registers / (int)tw_ceil_div(waves + TW_ATTENTION_MOVE_WAVES, 4);
    return sums + (it->target->matrix_sets & TW_WMMA_RDNA3 ? 136 : 64) <= tw_min(share, 256) || waves == 1;
}

/* Sets `is_direct`. Steps stream in two stages at least, unless nothing smaller would fit either. */
static bool fits_shared_memory(tw_attention_launch *it) {
    const tw_attention *attention = it->attention;
    const int64_t bytes = (int64_t)tw_dtype_size(attention->dtype), rows = tw_owned_rows(it->instance);
    const bool holds_weights = bytes == 2 && it->target->matrix_sets & ~(unsigned)TW_WMMA_RDNA3;
    const int stages = it->instance->for_wgmma || it->instance->waves > 4 ? 2 : 1,
              results = 1 + it->makes_gradient * it->makes_gradient_2;
    int64_t used =
        rows * (attention->is_backward ? both_channels(attention) : tw_padded_channels(attention->head_dim)) * bytes;
    used += stages *
            (it->step * both_channels(attention) * bytes + it->of_keys * tw_round_up(16 * (int64_t)it->step, 1024));
    used += holds_weights ? 0 : (1 + attention->is_backward) * tw_round_up(rows * it->step * bytes, 1024);
    const int64_t room = it->target->shared_bytes - TW_BARRIERS_BYTES - used, buffers = results * rows * 2 * 128;
    it->is_direct = it->instance->packs || room < buffers;
    return room >= 0;
}

static bool fits(tw_attention_launch *it) { return fits_registers(it) && fits_shared_memory(it); }

/* Returns the launches, or 0 if they do not fit. The gradients of keys take shorter steps where they must, and after
 * that a launch each. */
static int fit_launches(const tw_attention *attention, const tw_target *target, const tw_attention_instance *instance,
                        tw_attention_launch *launches) {
    launches[0] = (tw_attention_launch){
        attention, target, instance, .step = instance->step, .parts = 1, .makes_gradient = attention->is_backward};
    if (!fits(&launches[0])) return 0;
    if (!attention->is_backward) return 1;
    for (int apart = 0; apart <= 1; apart++) {
        for (int step = instance->step; step >= tw_min(instance->step, 64); step -= 32) {
            launches[1] = launches[2] =
                (tw_attention_launch){attention, target, instance, true, step, 1, true, .makes_gradient_2 = !apart};
            launches[2].makes_gradient = false, launches[2].makes_gradient_2 = true;
            if (fits(&launches[1]) && (!apart || fits(&launches[2]))) return 2 + apart;
        }
    }
    return 0;
}

/* ---- Costs, in clocks of one multiprocessor ---- */

static double step_clocks(const tw_attention_launch *it, double blocks) {
    const tw_attention *attention = it->attention;
    const tw_target *target = it->target;
    const tw_attention_instance *instance = it->instance;
    const double scores = (double)tw_owned_rows(instance) * it->step;
    const int scored = attention->is_backward && it->makes_gradient ? both_channels(attention)
                                                                    : tw_padded_channels(attention->head_dim);
    const double rate = attention->dtype == TW_F32 ? target->f32_products_per_clock
                                                   : target->matrix_flops_per_clock / (instance->for_wgmma ? 1 : 2);
    const double products = 2 * scores * (scored + result_channels(it)) / rate * fmax(1, 4.0 / instance->waves);
    const double softmax = scores * (tw_attention_modifies(attention) || attention->dropout > 0 ? 0.3 : 0.075);
    const double overlapped =
        fmax(products, softmax) + fmin(products, softmax) / (instance->copies * instance->copies + 1) + 150;
    const double bytes = (double)tw_dtype_bytes(attention->tensors[TW_ATTENTION_K].dtype,
                                                it->step * (attention->head_dim + attention->v_head_dim));
    /* Heads that are not packed find their group's keys in the cache, which is about twice as fast as memory. */
    const double share = (instance->packs ? 0.9 : 2) * target->memory_bytes_per_second / target->clock_hz / blocks;
    return fmax(overlapped, bytes / fmin(share, 48));
}

static double launch_seconds(const tw_attention_launch *it, const int64_t *variables) {
    const tw_attention *attention = it->attention;
    const double sequences = (double)tw_max(1, tw_term_evaluate(attention->sequences, variables)),
                 rows = tw_owned_rows(it->instance);
    const double queries = (double)tw_term_evaluate(attention->q_length, variables) /
                           (tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q) ? sequences : 1);
    const double keys = (double)tw_term_evaluate(attention->kv_length, variables) /
                        (tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K) ? sequences : 1);
    const double pack = (double)tw_pack_of(it), owned = it->of_keys ? keys : queries,
                 streamed = it->of_keys ? queries : keys;
    const double tiles = ceil(owned * pack / rows), tokens = fmin(rows / pack, owned);
    const double heads = (double)(it->of_keys ? attention->kv_heads : attention->heads) / pack;
    const double items = sequences * heads * tiles * it->parts, blocks = fmax(1, fmin(items, it->target->sms));

    /* A band's edge runs through a tile, and so wastes part of a step. */
    const bool is_causal = attention->right == 0;
    const double longest = fmin(streamed, (double)(attention->left + attention->right) + tokens + it->step);
    const double mean = is_causal ? fmin(longest, fmax(streamed - (owned - tokens) / 2, streamed / 2)) : longest;
    const double repeats = it->of_keys ? (double)attention->heads / (double)attention->kv_heads : 1,
                 clocks = repeats * step_clocks(it, blocks);
    const double mean_steps =
        mean == streamed ? ceil(mean / it->step) : mean / it->step + ((int)rows % it->step ? 0.5 : 0);
    const double item_clocks =
        1200 + rows * result_channels(it) * (it->is_direct && !it->instance->packs ? 0.12 : 0.06);
    const double each = (it->parts > 1 ? ceil(mean_steps / it->parts) : mean_steps) * clocks + item_clocks;
    const double slowest = ceil(longest / it->step / it->parts) * clocks + item_clocks;
    const double rounds = mean < longest ? items / blocks + 0.25 : ceil(items / blocks);
    return it->target->costs->launch_seconds + 1.5e-6 + fmax(rounds * each, slowest) / it->target->clock_hz;
}

/* For each query and head at the largest size. */
static double workspace_bytes(const tw_attention *attention, int64_t floats) {
    return (double)tw_term_planned(attention->batch) * (double)tw_term_planned(attention->q_length) *
           (double)(attention->heads * floats) * sizeof(float);
}

/* Parts are written, and read again by a second launch. Sets the best number of them. */
static double split_seconds(tw_attention_launch *it, const int64_t *variables) {
    const double part_bytes = workspace_bytes(it->attention, it->attention->v_head_dim + 1);
    const double steps = (double)tw_term_evaluate(it->attention->kv_length, variables) / it->step;
    double least = launch_seconds(it, variables);
    int best = 1;
    for (it->parts = 2; it->parts <= MOST_PARTS && it->parts <= steps && it->parts * part_bytes <= most_part_bytes;
         it->parts += 1 + it->parts / 32) {
        const double merge = 1.5e-6 + it->parts * (0.04e-6 + 2 * part_bytes / it->target->memory_bytes_per_second);
        const double seconds = launch_seconds(it, variables) + merge;
        if (seconds < least) least = seconds, best = it->parts;
    }
    it->parts = best;
    return least;
}

static const char *refuse_problem(const tw_attention *attention) {
    const tw_tensor *table = &attention->tensors[TW_ATTENTION_PAGE_TABLE];
    if (attention->page_size && (table->strides[0] < 0 || table->strides[1] < 0))
        return "the page table has a negative stride";
    const double tokens = (double)tw_max(tw_term_planned(attention->q_length),
                                         attention->is_backward ? tw_term_planned(attention->kv_length) : 0);
    const double sequences = (double)tw_term_planned(attention->sequences),
                 rows = tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q) &&
                                (!attention->is_backward || tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_K))
                            ? 1
                            : sequences;
    return (rows * tokens + sequences) * (double)attention->heads > most_items
               ? "it has over 2^30 queries, counting each head's"
               : NULL;
}

int tw_attention_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_attention *attention = task->detail;
    const tw_attention_instance *instances = attention->is_backward ? backward : forward;
    int count = 0;
    for (int i = 0; i < (attention->is_backward ? TW_COUNT(backward) : TW_COUNT(forward)); i++) {
        if (instances[i].for_wgmma != has_wgmma(attention, target)) continue;
        tw_attention_launch launches[MOST_GRADIENT_LAUNCHES];
        const int fitted = fit_launches(attention, target, &instances[i], launches);
        tw_choice *choice = &choices[count++];
        *choice = (tw_choice){instances[i].name, refuse_problem(attention), .instance = &instances[i]};
        if (!fitted) choice->refusal = "its tiles of these heads do not fit the registers, or the shared memory";
        if (choice->refusal) continue;
        /* To be invariant, the first that fits serves every batch. Those that pack are good at decoding too. */
        if (task->is_batch_invariant) choice->seconds = 1e-6 * (1 + i + !instances[i].packs * TW_COUNT(forward));
        for (tw_attention_launch *it = launches; it < launches + fitted && !task->is_batch_invariant; it++)
            choice->seconds += instances[i].splits ? split_seconds(it, variables) : launch_seconds(it, variables);
        choice->variant = launches->parts;
        const int64_t floats = attention->is_backward ? 4
                               : launches->parts > 1  ? launches->parts * (attention->v_head_dim + 1)
                                                      : 0;
        choice->workspace_bytes = floats ? (size_t)workspace_bytes(attention, floats) + 512 : 0;
    }
    return count;
}

tw_status tw_attention_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_attention *attention = task->detail;
    tw_attention_launch launches[MOST_GRADIENT_LAUNCHES];
    const int count = fit_launches(attention, program->target, choice->instance, launches);
    launches->parts = (int)choice->variant;
    if (!attention->is_backward) return tw_attention_lower_forward(launches, program);
    tw_access statistics;
    TW_TRY(tw_attention_lower_statistics(attention, program, &statistics));
    for (int i = 0; i < count; i++) TW_TRY(tw_attention_lower_gradient(&launches[i], statistics, program));
    return TW_OK;
}
