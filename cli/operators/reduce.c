#include "operators/operation.h"

#include <tilewave/reduce.h>

#include <inttypes.h>
#include <math.h>

enum { OP = SHARED_FIELD_COUNT, IN_DTYPE, OUT_DTYPE, SHAPE, AXES };

static const char *const ops[] = {
    [TW_REDUCE_SUM] = "sum",
    [TW_REDUCE_MEAN] = "mean",
    [TW_REDUCE_PROD] = "prod",
    [TW_REDUCE_MIN] = "min",
    [TW_REDUCE_MAX] = "max",
    [TW_REDUCE_AMAX] = "amax",
    [TW_REDUCE_NORM1] = "norm1",
    [TW_REDUCE_NORM2] = "norm2",
    [TW_REDUCE_ARGMIN] = "argmin",
    [TW_REDUCE_ARGMAX] = "argmax",
    NULL,
};

static const cli_field fields[] = {
    SHARED_FIELDS,
    [OP] = {"op", CHOICE, "sum, mean, prod, min, max, amax, norm1, norm2, argmin or argmax", .is_required = true,
            .choices = ops},
    [IN_DTYPE] = {"dtype", DTYPE, "of the input", "f32"},
    [OUT_DTYPE] = {"out_dtype", DTYPE, "default: i64 for positions, and for integers whatever holds the result"},
    [SHAPE] = {"shape", LIST, "of the input: 32768x4096", .is_required = true},
    [AXES] = {"axes", LIST, "to reduce: 0x2; -1 is the last; default: all", .least = -TW_MAX_RANK},
    {0},
};

enum { X, OUT };

static tw_dtype result_dtype(tw_reduce_op op, tw_dtype dtype) {
    if (op == TW_REDUCE_ARGMIN || op == TW_REDUCE_ARGMAX) return TW_I64;
    if (!is_integer(dtype) || op == TW_REDUCE_MIN || op == TW_REDUCE_MAX) return dtype;
    return op == TW_REDUCE_MEAN || op == TW_REDUCE_NORM2 ? TW_F64 : TW_I64;
}

static tw_status describe(const cli_value *values, cli_workload *work) {
    tw_reduce_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_reduce_problem){.struct_size = sizeof *problem, .op = (tw_reduce_op)values[OP].integer};
    cli_value kept = values[SHAPE];
    double depth = 1;
    for (int i = 0; i < (values[AXES].text ? values[AXES].count : kept.count); i++) {
        int64_t axis = values[AXES].text ? values[AXES].list[i] : i;
        if (axis < -kept.count || axis >= kept.count)
            return fail("axes: shape %s has no axis %" PRId64, kept.text, axis);
        int64_t *extent = &kept.list[axis < 0 ? axis + kept.count : axis];
        depth *= (double)*extent;
        *extent = 1;
    }
    tw_dtype dtype = (tw_dtype)values[IN_DTYPE].integer;
    tw_dtype out_dtype =
        values[OUT_DTYPE].text ? (tw_dtype)values[OUT_DTYPE].integer : result_dtype(problem->op, dtype);
    problem->x = stored_as(dtype, kept.count, values[SHAPE].list, NULL);
    problem->out = stored_as(out_dtype, kept.count, kept.list, NULL);
    cli_distribution near_one = {1, 0.1 / sqrt(fmax(depth, 1))}; /* keeps a product in range */
    TRY(add_input(work, X, "x", &problem->x, problem->op == TW_REDUCE_PROD ? near_one : STANDARD_NORMAL));
    return add_output(work, OUT, "out", &problem->out, depth);
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_reduce_plan(device, problem, options, made);
}

static tw_reduce_args arguments(const cli_call *call) {
    return (tw_reduce_args){sizeof(tw_reduce_args), call->pointers[X], call->pointers[OUT], call->workspace,
                            call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    (void)work;
    tw_reduce_args args = arguments(call);
    return tw_reduce_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    (void)slot;
    tw_reduce_args args = arguments(host);
    return tw_reduce_reference(work->problem, &args, samples, count);
}

const cli_operation reduce_operation = {"reduce", "reduce over some axes", fields, describe, plan, run, reference};
