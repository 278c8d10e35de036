/* The launches of kernels/causal_conv.c and kernels/causal_conv_backward.c. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/causal_conv/causal_conv.h"
#include "ops/contraction/parts.h"

typedef struct instance {
    const char *name;
    int rounds, together; /* a chunk takes so many rounds of so many tokens' reads */
} instance;

static const instance instances[] = {{"tokens_32", 4, 8}, {"tokens_8", 1, 8}, {"tokens_1", 1, 1}};

enum { THREADS = 128, SM_THREADS = 512, LARGEST_COUNT = 1 << 30 };

typedef struct fit {
    tw_chunks chunks;
    int run, together;
    bool has_tokens_first; /* neighbouring lanes take neighbouring chunks, and not channels */
    int64_t runs, parts;
} fit;

static int64_t part_elements(const tw_causal_conv *conv) { return conv->channels * (conv->width + 1); }

/* A chunk's gradients need width - 1 more tokens, so its own are fewer, or it takes more rounds. A step's
 * traffic is its states', which lie in runs only for a thread that has one channel. */
static fit fit_instance(const tw_task *task, const tw_target *target, const instance *it) {
    const tw_causal_conv *conv = task->detail;
    const tw_tensor *x = &conv->buffers[X].tensor;
    const int halo = conv->is_backward ? (int)conv->width - 1 : 0;
    const int tokens = it->rounds * it->together + (int)tw_round_up(halo, it->together) - halo;
    fit f = {tw_number_chunks(task->arena, conv->is_packed, conv->sequences, conv->length, tokens),
             .run = it->together == 1 || conv->width > 8 ? 1
                    : conv->width > 4                    ? 2
                                                         : 4,
             .together = it->together,
             .has_tokens_first = x->strides[1] == 1 && x->strides[2] != 1 && x->extents[1] > 1};
    const int streams[] = {X, OUT, conv->is_backward ? DX : OUT};
    for (int i = 0; i < TW_COUNT(streams); i++) {
        const tw_access access = tw_buffer_access(task, streams[i]);
        f.run = (int)tw_min(f.run, tw_access_vector(&access, 2));
    }
    f.runs = conv->channels / f.run;
    const int64_t chunks = tw_max(1, tw_term_planned(f.chunks.count));
    const int64_t most_parts = tw_max(1, (int64_t)target->sms * SM_THREADS / tw_max(f.runs, 1));
    f.parts = tw_ceil_div(chunks, tw_ceil_div(chunks, most_parts));
    return f;
}

/* A thread's rounds each take a trip to memory. A chunk also reads its filters, and tokens that are not its own. */
static double seconds_of(const tw_causal_conv *conv, const tw_target *target, const instance *it, const fit *f,
                         const int64_t *variables) {
    const double trip_clocks = 900, chunks = (double)tw_term_evaluate(f->chunks.count, variables);
    const double rounds = it->rounds + (conv->is_backward ? (double)tw_ceil_div(conv->width - 1, it->together) : 0);
    const double turns = chunks * (double)f->runs / (SM_THREADS * (double)target->sms);
    const double token_bytes = (double)conv->channels * (double)tw_dtype_size(conv->buffers[X].tensor.dtype);
    const double tokens = chunks * (rounds * it->together + (double)conv->width * (f->has_tokens_first ? 0 : 0.5));
    const double traffic = (2 + conv->is_backward) * tokens * token_bytes * (f->has_tokens_first ? it->rounds : 1);
    return target->costs->launch_seconds + (turns > 1 ? 1 : 1 + rounds) * trip_clocks / target->clock_hz +
           traffic / (0.85 * target->memory_bytes_per_second);
}

int tw_causal_conv_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_causal_conv *conv = task->detail;
    const int count = TW_COUNT(instances) - conv->is_backward;
    for (int i = 0; i < count; i++) {
        const fit f = fit_instance(task, target, &instances[i]);
        choices[i] = (tw_choice){instances[i].name, .seconds = seconds_of(conv, target, &instances[i], &f, variables),
                                 .instance = &instances[i]};
        if (conv->is_backward) choices[i].workspace_bytes = (size_t)tw_plain_parts_bytes(f.parts, part_elements(conv));
        if (!conv->is_backward && f.chunks.tokens < tw_min(conv->width - 1, tw_term_planned(conv->length)))
            choices[i].refusal = "a second chunk would need the initial state";
        if (tw_max(tw_term_planned(conv->length), conv->kept) > LARGEST_COUNT ||
            (double)tw_term_planned(f.chunks.count) * (double)f.runs > LARGEST_COUNT)
            choices[i].refusal = "there are too many tokens";
    }
    return count;
}

tw_status tw_causal_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_causal_conv *conv = task->detail;
    tw_arena *arena = program->arena;
    const fit f = fit_instance(task, program->target, choice->instance);
    const tw_term lines = conv->is_backward
                              ? tw_term_argument(arena, f.parts)
                              : tw_term_max(arena, f.chunks.count, tw_term_constant(arena, conv->is_packed));
    const tw_term threads = tw_term_mul(arena, lines, tw_term_argument(arena, f.runs));
    const tw_term blocks = tw_term_ceil_div(arena, threads, tw_term_constant(arena, THREADS));
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){task->op->name, conv->is_backward ? "causal_conv_backward.c" : "causal_conv.c",
                                      .threads = THREADS, .blocks_per_sm = SM_THREADS / THREADS,
                                      .overlaps_predecessor = true});
    tw_bind_sequences(&prelude, task, CU_SEQLENS, conv->sequences, conv->length);
    tw_bind_chunks(&prelude, &f.chunks);
    tw_bind_buffer(&prelude, task, "X", X);
    tw_bind_buffer(&prelude, task, "WEIGHT", WEIGHT);
    tw_bind_buffer(&prelude, task, "BIAS", BIAS);
    tw_bind_buffer(&prelude, task, conv->is_backward ? "DOUT" : "OUT", OUT);
    tw_bind_constant(&prelude, "WIDTH", conv->width);
    tw_bind_constant(&prelude, "RUN", f.run);
    tw_bind_constant(&prelude, "TOGETHER", f.together);
    tw_bind_constant(&prelude, "SILU", conv->silu);
    tw_bind_constant(&prelude, "HAS_TOKENS_FIRST", f.has_tokens_first);
    tw_bind_argument(&prelude, "kept", TW_SLOT_I32, conv->kept);
    tw_bind_argument(&prelude, "runs", TW_SLOT_I32, f.runs);
    tw_bind_slot(&prelude, "lines", TW_SLOT_I32, lines);
    if (!conv->is_backward) return tw_prelude_close(&prelude, blocks);

    const tw_access parts = tw_reserve_plain_parts(program, f.parts, part_elements(conv));
    const tw_access dbias = conv->buffers[DBIAS].tensor.dtype ? tw_buffer_access(task, DBIAS) : (tw_access){0};
    tw_bind_view(&prelude, "PARTS", &parts);
    tw_bind_buffer(&prelude, task, "DX", DX);
    tw_bind_buffer(&prelude, task, "D_INITIAL_STATES", D_INITIAL_STATES);
    tw_bind_constant(&prelude, "HAS_D_INITIAL_STATES", conv->buffers[D_INITIAL_STATES].tensor.dtype != TW_DTYPE_NONE);
    TW_TRY(tw_prelude_close(&prelude, blocks));
    return tw_add_sum_of_plain_parts(program, &parts, tw_buffer_access(task, DWEIGHT), &dbias);
}
