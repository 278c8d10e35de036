/* Attention's instances: which fit a problem, and the launches of the chosen one. */
#include "ops/attention/gpu.h"

#include "core/integer.h"

enum { MOST_GRADIENT_LAUNCHES = 3 };
static const double most_items = 1 << 30;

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
    {"tensor_256x96", 2, 8, 96, .for_tcgen05 = true},
    {"tensor_256x64", 2, 8, 64, .for_tcgen05 = true},
    {"tensor_128x128_split", 1, 8, 128, .for_tcgen05 = true, .splits = true},
    {"tensor_128x64", 1, 8, 64, .for_tcgen05 = true},
    {"tensor_64x128_packed", 1, 4, 128, .for_tcgen05 = true, .packs = true, .splits = true},
    {"tensor_64x64_packed", 1, 4, 64, .for_tcgen05 = true, .packs = true, .splits = true},
    {"portable_128x64", 1, 8, .step = 64},
    {"portable_64x64", 1, 4, .step = 64},
    {"portable_64x32", 1, 4, .step = 32},
    {"portable_32x16", 1, 2, .step = 16},
    {"portable_32x64_packed", 1, 2, 64, .packs = true, .splits = true},
    {"portable_16x32_packed", 1, 1, 32, .packs = true, .splits = true},
    {"portable_16x16_packed", 1, 1, 16, .packs = true, .splits = true},
};

static const tw_attention_instance backward[] = {
    {"128x128_relay", 2, 4, 128, .for_wgmma = true, .relays = true},
    {"128x64_relay", 2, 4, 64, .for_wgmma = true, .relays = true},
    {"128x128", 2, 4, 128, .for_wgmma = true},
    {"128x96", 2, 4, 96, .for_wgmma = true},
    {"128x64", 2, 4, 64, .for_wgmma = true},
    {"128x48", 2, 4, 48, .for_wgmma = true},
    {"128x32", 2, 4, 32, .for_wgmma = true},
    {"192x64", 3, 4, 64, .for_wgmma = true},
    {"64x64", 1, 4, 64, .for_wgmma = true},
    {"tensor_128x128", 1, 8, 128, .for_tcgen05 = true},
    {"tensor_128x64", 1, 8, 64, .for_tcgen05 = true},
    {"tensor_128x32", 1, 8, 32, .for_tcgen05 = true},
    {"portable_128x32", 1, 8, .step = 32},
    {"portable_64x64", 1, 4, .step = 64},
    {"portable_64x32", 1, 4, .step = 32},
    {"portable_32x16", 1, 2, .step = 16},
    {"portable_16x16", 1, 1, .step = 16},
    {"portable_16x16_lean", 1, 1, 16, .is_lean = true},
};

static bool serves(const tw_attention_instance *instance, const tw_attention *attention, const tw_target *target) {
    if (instance->for_tcgen05) return tw_has(target, TW_HAS_TCGEN05) && attention->dtype != TW_F32;
    return instance->for_wgmma == (tw_has(target, TW_HAS_WGMMA) && attention->dtype != TW_F32);
}

/* ---- Fitting ---- */

/* Forward, a thread holds scores and rounded weights at once; backward, two kinds of scores. Operands that pass through
 * registers need more beside those. Results in tensor memory take registers only at the end, one at a time. */
static bool fits_registers(const tw_attention_launch *it) {
    const tw_attention_instance *instance = it->instance;
    const int waves = instance->copies * instance->waves,
              columns = it->attention->is_backward ? 2 * it->step : 3 * it->step / 2;
    const int widest = (int)tw_max(tw_tile_channels(it, true), it->makes_gradient * tw_tile_channels(it, false));
    const int sums = (instance->for_tcgen05 ? (int)tw_max(columns, widest) : columns + tw_result_channels(it)) *
                     TW_ATTENTION_WAVE_ROWS / it->target->wave_size;
    const bool is_busy = instance->for_tcgen05 && (tw_attention_modifies(it->attention) || it->attention->dropout > 0);
    if (tw_is_async(instance))
        return sums + (is_busy ? 44 : 28) <=
               tw_math_registers(it->target, waves, TW_ATTENTION_MOVE_WAVES, tw_tma_registers(waves));
    const int share = it->target->lane_registers / (int)tw_ceil_div(waves + TW_ATTENTION_MOVE_WAVES, 4);
    return sums + (it->target->matrix_sets & TW_WMMA_RDNA3 ? 136 : 64) <= tw_min(share, 256) ||
           (waves == 1 && !(it->makes_gradient && it->makes_gradient_2));
}

/* Steps stream in two stages at least, unless nothing smaller would fit either. */
static bool fits_shared_memory(tw_attention_launch *it) {
    tw_arena arena = {0};
    tw_builder *builder = tw_new_builder(&(tw_program){&arena, .target = it->target}, TW_ATTENTION_MOST_ENTRIES);
    if (builder)
        (it->attention->is_backward ? tw_attention_declare_gradient : tw_attention_declare_forward)(it, builder);
    const bool fits = builder && it->attention->task->arena->status == TW_OK && tw_try_build(builder) &&
                      (!it->instance->for_tcgen05 || tw_is_all_in_tensor_memory(builder)) &&
                      builder->rings[1].is.stages >= (tw_is_async(it->instance) || it->instance->waves > 4 ? 2 : 1);
    if (arena.status == TW_OUT_OF_MEMORY) tw_arena_fail(it->attention->task->arena, arena.status, "out of memory");
    tw_arena_free(&arena);
    return fits;
}

/* Where shared memory is short, it gives up the second stage of owned tiles, and then the results' buffers. */
static bool fits(tw_attention_launch *it) {
    if (!fits_registers(it)) return false;
    it->is_direct = it->instance->packs;
    for (it->owned_stages = tw_is_async(it->instance) ? 2 : 1; it->owned_stages > 0; it->owned_stages--)
        if (fits_shared_memory(it)) return true;
    it->owned_stages = 1, it->is_direct = true;
    return fits_shared_memory(it);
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

/* An instance's launches for one problem. */
typedef struct tw_attention_memo {
    tw_attention_launch launches[MOST_GRADIENT_LAUNCHES];
    int count;
    const char *refusal;
    size_t workspace_bytes; /* with one part, or one share */
} fitting;

/* Returns the launches, or 0 if they do not fit. Without the relay, the gradients of keys take shorter steps where they
 * must, and after that a launch each. */
static int fit_launches(tw_attention_launch *launches) {
    const tw_attention_launch first = launches[0];
    if (!fits(launches)) return 0;
    if (!first.attention->is_backward || first.instance->relays) return 1;
    for (int apart = first.instance->is_lean; apart <= 1; apart++) {
        for (int step = first.step; step >= tw_min(first.step, 64); step -= 32) {
            launches[1] = launches[2] = (tw_attention_launch){
                first.attention, first.target, first.instance, true, step, 1, 1, true, .makes_gradient_2 = !apart};
            launches[2].makes_gradient = false, launches[2].makes_gradient_2 = true;
            if (!fits(&launches[1])) continue;
            if (!apart) return 2;
            for (launches[2].step = (int)tw_max(step, 64); launches[2].step >= step; launches[2].step -= 16)
                if (fits(&launches[2])) return 3;
        }
    }
    return 0;
}

static void fit_instance(const tw_attention *attention, const tw_target *target, const tw_attention_instance *instance,
                         fitting *it) {
    it->launches[0] = (tw_attention_launch){attention,
                                            target,
                                            instance,
                                            instance->relays,
                                            instance->step,
                                            1,
                                            1,
                                            attention->is_backward,
                                            .makes_gradient_2 = instance->relays};
    it->refusal = refuse_problem(attention);
    if (!it->refusal && instance->relays) it->refusal = tw_attention_refuse_relay(it->launches);
    if (it->refusal) return;
    it->count = fit_launches(it->launches);
    if (!it->count) it->refusal = "its tiles of these heads do not fit the registers, or the shared memory";
    tw_program program = {attention->task->arena, .target = target};
    tw_attention_reserve_survey(attention, &program);
    if (it->count && attention->is_backward) tw_attention_reserve_gradients(it->launches, &program);
    it->workspace_bytes = program.workspace_bytes;
}

/* The variant is the count of parts, or backward of shares. */
static void estimate(fitting it, const int64_t *variables, tw_choice *choice) {
    for (tw_attention_launch *each = it.launches; each < it.launches + it.count; each++)
        choice->seconds += tw_attention_tune(each, variables);
    choice->variant = (int64_t)it.launches->parts * it.launches->shares;
    choice->workspace_bytes = it.workspace_bytes + (size_t)tw_attention_cut_bytes(it.launches);
}

int tw_attention_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_attention *attention = task->detail;
    const tw_attention_instance *instances = attention->is_backward ? backward : forward;
    const int all = attention->is_backward ? TW_COUNT(backward) : TW_COUNT(forward);
    const bool is_first = !*attention->memo;
    if (is_first) *attention->memo = TW_NEW(task->arena, fitting, all);
    int count = 0;
    for (int i = 0; i < all && *attention->memo; i++) {
        if (!serves(&instances[i], attention, target)) continue;
        fitting *it = *attention->memo + i;
        if (is_first) fit_instance(attention, target, &instances[i], it);
        choices[count] = (tw_choice){instances[i].name, it->refusal, .instance = it};
        if (!it->refusal) estimate(*it, variables, &choices[count]);
        /* To be invariant, the first that fits serves every batch, uncut. Those that pack are good at decoding too. */
        if (task->is_batch_invariant) choices[count].seconds = 1e-6 * (1 + i + !instances[i].packs * TW_COUNT(forward));
        count++;
    }
    return count;
}

tw_status tw_attention_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_attention *attention = task->detail;
    fitting it = *(const fitting *)choice->instance;
    *(attention->is_backward ? &it.launches->shares : &it.launches->parts) = (int)choice->variant;
    const tw_attention_survey survey = tw_attention_reserve_survey(attention, program);
    for (int i = 0; i < it.count; i++) it.launches[i].survey = &survey;
    TW_TRY(tw_attention_lower_survey(attention, &survey, program));
    return attention->is_backward ? tw_attention_lower_gradients(it.launches, it.count, program)
                                  : tw_attention_lower_forward(it.launches, program);
}
