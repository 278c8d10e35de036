/* The gradient of a grouped GEMM's weights. docs/experts.md has the rules. */
#include "builder/builder.h"
#include "ops/simple.h"

#include <tilewave/experts.h>

#include <float.h>
#include <math.h>
#include <string.h>

enum { TYPE, OUT_TYPE, M, N, K, GROUP_ROWS, GROUPS };
enum { A, DY, OFFSETS, OUT };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of the inputs", "bf16", .types = TW_ACTIVATION_TYPES},
    [OUT_TYPE] = {.kind = TW_TYPE, "out_dtype", "default: the inputs'", .like = "dtype", .types = TW_ACTIVATION_TYPES},
    [M] = {.kind = TW_AXIS, "m", "rows of both inputs", .is_required = true, TW_RANGE(expert_gradient, m, 0)},
    [N] = {.kind = TW_AXIS, "n", "columns of dy", .is_required = true},
    [K] = {.kind = TW_AXIS, "k", "columns of a", .is_required = true},
    [GROUP_ROWS] = {.kind = TW_LENGTHS, "group_rows", "of each expert: 512,64x6", .is_required = true, .along = "m"},
    [GROUPS] = {.kind = TW_AXIS, "groups"},
};

static const tw_tensor_rule tensors[] = {
    [A] = {TW_TENSOR(expert_gradient, a), "dtype", "m, k"},
    [DY] = {TW_TENSOR(expert_gradient, dy), "dtype", "m, n"},
    [OFFSETS] = {TW_TENSOR(expert_gradient, group_offsets), "i32", "groups+1", TW_INDEX_TYPES, .flag = "group_rows"},
    [OUT] = {TW_TENSOR(expert_gradient, out), "out_dtype", "groups, k, n", .is_output = true},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    task->detail = statement->values;
    return TW_OK;
}

static int64_t axis_of(const tw_task *task, int parameter) {
    return ((const tw_value *)task->detail)[parameter].integer;
}

/* ---- On the host ---- */

static int64_t first_row(const tw_task *task, const tw_call *call, int64_t group) {
    return (int64_t)fmin(fmax(tw_matrix_load(tw_matrix_of(task, call, OFFSETS, NULL), 0, group), 0),
                         (double)call->variables[0]);
}

static tw_status sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_matrix a = tw_matrix_of(task, call, A, NULL), dy = tw_matrix_of(task, call, DY, NULL);
    for (tw_sample *each = samples; each < samples + count; each++) {
        int64_t at[TW_MAX_RANK] = {0};
        tw_index_at(&task->buffers[result].tensor, each->index, at);
        const int64_t first = first_row(task, call, at[0]), end = first_row(task, call, at[0] + 1);
        double total = 0, magnitudes = 0;
        for (int64_t row = first; row < end; row++) {
            const double term = tw_matrix_load(a, row, at[1]) * tw_matrix_load(dy, row, at[2]);
            total += term, magnitudes += fabs(term);
        }
        const double error = 8 * sqrt((double)tw_max(end - first, 0)) * FLT_EPSILON * magnitudes;
        tw_store_sample(task->buffers[result].tensor.dtype, total, isfinite(total) ? error : 0, each);
    }
    return TW_OK;
}

enum { SIDE = 96 };

typedef struct cpu_tiles {
    float a[SIDE][SIDE], dy[SIDE][SIDE], sums[SIDE][SIDE];
} cpu_tiles;

static int64_t count_tiles(const tw_task *task, const tw_call *call) {
    (void)call;
    return axis_of(task, GROUPS) * tw_ceil_div(axis_of(task, K), SIDE) * tw_ceil_div(axis_of(task, N), SIDE);
}

static void compute_tile(const tw_task *task, const tw_call *call, int64_t item, void *scratch) {
    cpu_tiles *own = scratch;
    const int64_t down = tw_ceil_div(axis_of(task, K), SIDE), across = tw_ceil_div(axis_of(task, N), SIDE);
    const int64_t at[] = {item / across / down, item / across % down * SIDE, item % across * SIDE};
    const int64_t rows = tw_min(SIDE, axis_of(task, K) - at[1]), columns = tw_min(SIDE, axis_of(task, N) - at[2]);
    const tw_matrix dy = {own->dy, TW_F32, SIDE, 1}, sums = {memset(own->sums, 0, sizeof own->sums), TW_F32, SIDE, 1};
    for (int64_t row = first_row(task, call, at[0]), end = first_row(task, call, at[0] + 1); row < end; row += SIDE) {
        const int64_t depth = tw_min(SIDE, end - row);
        tw_matrix_copy(depth, rows, (tw_matrix){own->a, TW_F32, SIDE, 1},
                       tw_matrix_of(task, call, A, (int64_t[]){row, at[1]}));
        tw_matrix_copy(depth, columns, dy, tw_matrix_of(task, call, DY, (int64_t[]){row, at[2]}));
        tw_matrix_multiply(rows, columns, depth, (tw_matrix){own->a, TW_F32, 1, SIDE}, dy, sums, true);
    }
    tw_matrix_copy(rows, columns, tw_matrix_of(task, call, OUT, at), sums);
}

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    return tw_prepare_loop(task, max_threads, (tw_loop_job){count_tiles, compute_tile, sizeof(cpu_tiles)}, job);
}

/* ---- kernels/expert_gradient.c ---- */

static tw_geometry geometry_of(const tw_task *task, int tensor) {
    tw_access access = tw_task_access(task, tensor);
    tw_geometry geometry = {0};
    if (tensor != OUT) access.view = tw_insert(access.view, 0, tw_term_constant(task->arena, 1));
    if (task->arena->status == TW_OK) tw_geometry_of(task->arena, &access, 1, 1, &geometry);
    return geometry;
}

/* A box may start at any row only if rows are its lines. */
static bool tma_loads(const tw_geometry *input) {
    bool is_im2col = false;
    return input->planned.element_bytes == 2 && tw_line_mode(input) == TW_COLUMN &&
           !tw_map_refusal(input, &(tw_box_shape){.slab_bytes = 128, .lines = 64}, &is_im2col);
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const tw_target *target = program->target;
    const tw_geometry inputs[] = {geometry_of(task, A), geometry_of(task, DY)}, out = geometry_of(task, OUT);
    tw_builder *builder = tw_new_builder(program, 3);
    TW_TRY(task->arena->status);
    const bool is_wide = tw_has(target, TW_HAS_WGMMA) && tma_loads(&inputs[0]) && tma_loads(&inputs[1]);
    const int sides[] = {128, is_wide ? 256 : 128}, depth = is_wide                                ? 64
                                                            : inputs[0].planned.element_bytes == 2 ? 32
                                                                                                   : 16;
    const int cluster = is_wide && axis_of(task, K) > sides[0] && target->sms > 1 ? 2 : 1;
    if (count_tiles(task, NULL) > INT32_MAX / 2 || axis_of(task, M) / depth >= INT32_MAX)
        return tw_fail(TW_UNSUPPORTED, "the problem has too many tiles or steps");
    tw_add_crew(builder, (tw_kernel_crew){"LOAD", .waves = 4});
    tw_add_crew(builder, (tw_kernel_crew){"MATH", .waves = 8});
    tw_add_ring(builder, (tw_kernel_ring){"RING", "LOAD MATH", .in_lockstep = true})->is_untouched = is_wide;
    tw_add_sums(builder, (tw_kernel_sums){"SUMS", "MATH", sides[0], .columns = sides[1]});
    for (int i = 0; i < 2; i++) {
        const tw_kernel_tile tile = {i ? "B" : "A", .ring = "RING", depth, sides[i], .is_clipped = true};
        tw_tile_entry *entry = tw_add_tile(builder, tile, &inputs[i]);
        entry->spec.sharers = i ? cluster : 1;
        if (is_wide) continue;
        entry->spec.view = tw_merge_modes(&inputs[i]), entry->spec.sharers = 1, entry->is_shaped = true;
        entry->spec.box.slab_bytes = tw_swizzle_for(tw_tile_line_bytes(&entry->spec));
    }
    tw_tile_entry *stored = tw_add_tile(builder, (tw_kernel_tile){"OUT", .sums = "SUMS"}, &out);
    stored->spec.deferred = is_wide && tw_line_mode(&out) == TW_COLUMN && out.planned.element_bytes == 2 ? 3 : 0;
    builder->pipeline_out = stored;
    builder->pipeline_product = tw_add_product(builder, (tw_kernel_product){"PRODUCT", "SUMS", "A^T", "B^T"});
    tw_prelude prelude;
    TW_TRY(tw_build(
        builder,
        (tw_kernel_spec){"expert_gradient", "expert_gradient.c", .cluster = cluster, .overlaps_predecessor = true},
        &prelude));
    tw_bind_tensor(&prelude, task, "OFFSETS", OFFSETS, false);
    tw_bind_slot(&prelude, "m", TW_SLOT_I64, tw_task_extent(task, M));
    tw_bind_pointer(&prelude, "partials", tw_reserve_workspace(program, 0));
    tw_bind_pointer(&prelude, "counters", tw_reserve_workspace(program, 0));
    const tw_schedule_spec schedule = {sides[0], sides[1], cluster, 1,
                                       .clusters = tw_resident_clusters(target->sms, cluster)};
    const tw_term extents[] = {tw_task_extent(task, GROUPS), tw_task_extent(task, K), tw_task_extent(task, N)};
    return tw_prelude_close(&prelude, tw_bind_schedule(&prelude, &schedule, extents, tw_term_argument(task->arena, 1)));
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_value *values = statement->values;
    work->fills[OUT].cost = (double)values[M].integer / (double)tw_max(values[GROUPS].integer, 1);
    work->flops = 2 * (double)values[M].integer * (double)values[N].integer * (double)values[K].integer;
    return TW_OK;
}

const tw_schema tw_expert_gradient_schema = {
    TW_SCHEMA(expert_gradient, min_m, m),
    .help = "the gradient of a grouped GEMM's weights",
    .positional = "a, dy, group_offsets",
    .examples = (const char *const[]){"--m 170 --n 72 --k 136 --group-rows 5,0,130,35", NULL},
    .prepare = prepare,
    .op = &(const tw_operator){"expert_gradient", tw_assess_simple, lower, prepare_cpu, tw_task_explain},
    .reference = sample,
    .workload = workload,
};

TW_ENTRY_POINTS(expert_gradient)
TW_REFERENCE_ENTRY_POINT(expert_gradient, OUT)
