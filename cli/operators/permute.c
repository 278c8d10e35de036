#include "operators/operation.h"

#include <tilewave/permute.h>

#include <inttypes.h>

enum { IN_DTYPE = SHARED_FIELD_COUNT, OUT_DTYPE, SHAPE, AXES };

static const cli_field fields[] = {
    SHARED_FIELDS,
    [IN_DTYPE] = {"dtype", DTYPE, "of the input", "f32"},
    [OUT_DTYPE] = {"out_dtype", DTYPE, "default: the input's"},
    [SHAPE] = {"shape", LIST, "of the input: 64x256x56x56", .is_required = true},
    [AXES] = {"axes", LIST, "the input's axes, in the output's order: 0x2x3x1", .is_required = true},
    {0},
};

enum { X, OUT };

static tw_status describe(const cli_value *values, cli_workload *work) {
    const cli_value *shape = &values[SHAPE];
    if (values[AXES].count != shape->count)
        return fail("axes %s has %d entries, but shape %s has %d", values[AXES].text, values[AXES].count, shape->text,
                    shape->count);
    int32_t *axes = keep(TW_MAX_RANK, sizeof *axes);
    int64_t extents[TW_MAX_RANK];
    for (int i = 0; i < shape->count; i++) {
        int64_t axis = values[AXES].list[i];
        if (axis >= shape->count) return fail("axes: shape %s has no axis %" PRId64, shape->text, axis);
        axes[i] = (int32_t)axis;
        extents[i] = shape->list[axis];
    }
    tw_permute_problem *problem = work->problem = keep(1, sizeof *problem);
    tw_dtype out_dtype = (tw_dtype)values[values[OUT_DTYPE].text ? OUT_DTYPE : IN_DTYPE].integer;
    *problem = (tw_permute_problem){.struct_size = sizeof *problem,
                                    .x = stored_as((tw_dtype)values[IN_DTYPE].integer, shape->count, shape->list, NULL),
                                    .out = stored_as(out_dtype, shape->count, extents, NULL),
                                    .axes = axes};
    TRY(add_input(work, X, "x", &problem->x, STANDARD_NORMAL));
    return add_output(work, OUT, "out", &problem->out, 1);
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_permute_plan(device, problem, options, made);
}

static tw_permute_args arguments(const cli_call *call) {
    return (tw_permute_args){sizeof(tw_permute_args), call->pointers[X], call->pointers[OUT], call->workspace,
                             call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    (void)work;
    tw_permute_args args = arguments(call);
    return tw_permute_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    (void)slot;
    tw_permute_args args = arguments(host);
    return tw_permute_reference(work->problem, &args, samples, count);
}

const cli_operation permute_operation = {"permute", "reorder axes into a packed copy", fields, describe, plan, run,
                                         reference};
