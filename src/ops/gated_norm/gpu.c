/* The launch of kernels/gated_norm_backward.c. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/contraction/parts.h"
#include "ops/gated_norm/gated_norm.h"

typedef struct instance {
    const char *name;
    int values; /* of a line, that a thread holds, unless the block is too small */
} instance;

static const instance instances[] = {{"values_16", 16}, {"values_8", 8}};

enum { LEAST_THREADS = 128, MOST_THREADS = 640, SM_VALUES = 10240, MOST_SIZE = 1 << 16 };

typedef struct fit {
    int run, runs, line_threads, threads, blocks_per_sm;
    int64_t parts;
} fit;

/* A line takes a power of two of a wave's lanes, or the whole block. */
static fit fit_instance(const tw_task *task, const tw_target *target, const instance *it) {
    const tw_gated_norm *norm = task->detail;
    fit f = {.run = 8, .line_threads = 1};
    for (int buffer = DOUT; buffer <= OUT; buffer++) {
        if (buffer == DWEIGHT || !norm->buffers[buffer].tensor.dtype) continue;
        const tw_access access = tw_buffer_access(task, buffer);
        f.run = (int)tw_min(f.run, tw_access_vector(&access, buffer == WEIGHT ? 1 : 2));
    }
    const int64_t threads = tw_min(tw_ceil_div(norm->size, it->values), MOST_THREADS);
    while (f.line_threads < tw_min(threads, target->wave_size)) f.line_threads *= 2;
    if (threads > target->wave_size) f.line_threads = (int)tw_round_up(threads, target->wave_size);
    f.threads = f.line_threads > target->wave_size ? f.line_threads : LEAST_THREADS;
    f.runs = (int)tw_max(1, tw_ceil_div(tw_min(norm->size, MOST_SIZE), (int64_t)f.line_threads * f.run));
    f.blocks_per_sm = (int)tw_max(1, SM_VALUES / (f.threads * tw_max(f.runs * f.run, 8)));
    const int64_t lines = (int64_t)target->sms * f.blocks_per_sm * (f.threads / f.line_threads);
    f.parts = tw_max(1, tw_min(tw_term_planned(norm->rows), lines / tw_max(norm->groups, 1)));
    return f;
}

int tw_gated_norm_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_gated_norm *norm = task->detail;
    const double bytes = 5 * (double)variables[0] * (double)norm->groups * (double)norm->size *
                         (double)tw_dtype_size(norm->buffers[X].tensor.dtype);
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const fit f = fit_instance(task, target, &instances[i]);
        choices[i] = (tw_choice){instances[i].name,
                                 norm->size > MOST_SIZE   ? "a group has over 65536 channels"
                                 : norm->groups > 1 << 24 ? "there are too many groups"
                                                          : NULL,
                                 2 * target->costs->launch_seconds + bytes / (0.85 * target->memory_bytes_per_second),
                                 (size_t)tw_plain_parts_bytes(f.parts, norm->groups * norm->size),
                                 &instances[i],
                                 0};
    }
    return TW_COUNT(instances);
}

tw_status tw_gated_norm_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    static const char *const names[] = {"DOUT", "X", "Z", "WEIGHT", "DX", "DZ"};
    const tw_gated_norm *norm = task->detail;
    const fit f = fit_instance(task, program->target, choice->instance);
    const tw_access parts = tw_reserve_plain_parts(program, f.parts, norm->groups * norm->size);
    const int waves = f.threads / program->target->wave_size;
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){"gated_norm_backward", "gated_norm_backward.c", .threads = f.threads,
                                      .blocks_per_sm = f.blocks_per_sm, .overlaps_predecessor = true});
    for (int i = 0; i < TW_COUNT(names); i++) tw_bind_buffer(&prelude, task, names[i], i);
    tw_bind_buffer(&prelude, task, "OUT", OUT);
    tw_bind_constant(&prelude, "HAS_OUT", norm->buffers[OUT].tensor.dtype != TW_DTYPE_NONE);
    tw_bind_view(&prelude, "PARTS", &parts);
    tw_bind_constant(&prelude, "TW_OWN_SHARED", tw_reserve_shared(&prelude, 2 * waves * 2 * (int)sizeof(float), 16));
    tw_bind_constant(&prelude, "RUN", f.run);
    tw_bind_constant(&prelude, "RUNS", f.runs);
    tw_bind_constant(&prelude, "LINE_THREADS", f.line_threads);
    tw_bind_constant(&prelude, "GATES_FIRST", norm->gates_first);
    tw_bind_slot(&prelude, "rows", TW_SLOT_I64, norm->rows);
    tw_bind_argument(&prelude, "groups", TW_SLOT_I32, norm->groups);
    tw_bind_argument(&prelude, "size", TW_SLOT_I32, norm->size);
    tw_bind_argument(&prelude, "parts", TW_SLOT_I32, f.parts);
    tw_bind_real(&prelude, "eps", norm->eps);
    const int64_t blocks = tw_ceil_div(f.parts * norm->groups, f.threads / f.line_threads);
    TW_TRY(tw_prelude_close(&prelude, tw_term_argument(program->arena, blocks)));
    return tw_add_sum_of_plain_parts(program, &parts, tw_buffer_access(task, DWEIGHT), &(tw_access){0});
}
