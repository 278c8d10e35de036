#include "ops/permute/permute.h"

#include "core/tensor.h"
#include "ops/permute/copy.h"
#include "ops/sample.h"

static tw_status check_axes(const int32_t *axes, tw_permute *permute) {
    const tw_tensor *x = &permute->x, *out = &permute->out;
    if (out->rank != x->rank)
        return tw_fail(TW_INVALID_ARGUMENT, "out has rank %d, but x has rank %d", out->rank, x->rank);
    uint32_t seen = 0;
    for (int i = 0; i < x->rank; i++) {
        int axis = permute->order[i] = axes ? axes[i] : i;
        if (axis < 0 || axis >= x->rank || (seen >> axis & 1))
            return tw_fail(TW_INVALID_ARGUMENT, "axes[%d] is %d, but axes must name each of x's %d axes once", i, axis,
                           x->rank);
        seen |= 1U << axis;
    }
    int64_t extents[TW_MAX_RANK];
    bool matches = true;
    for (int i = 0; i < x->rank; i++) matches &= out->extents[i] == (extents[i] = x->extents[permute->order[i]]);
    if (matches) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "out has shape %s, but permuting x gives %s", TW_SHAPE(out),
                   TW_TUPLE(x->rank, extents));
}

tw_status tw_permute_check(const tw_permute_problem *problem, tw_permute *permute) {
    tw_permute_problem given;
    TW_TRY(tw_import_struct("problem", &given, sizeof given, TW_SIZE_THROUGH(tw_permute_problem, axes), problem));
    *permute = (tw_permute){.x = given.x, .out = given.out};
    TW_TRY(tw_tensor_check("x", &permute->x));
    TW_TRY(tw_tensor_check_output("out", &permute->out));
    TW_TRY(check_axes(given.axes, permute));
    for (int i = 0; i < given.x.rank; i++)
        tw_axes_add(&permute->axes, given.out.extents[i], given.x.strides[permute->order[i]], given.out.strides[i]);
    tw_axes_sort(&permute->axes, TW_OUTPUT);
    tw_axes_join(&permute->axes);
    return TW_OK;
}

tw_status tw_permute_task(const void *problem, tw_task *task) {
    tw_permute *permute = TW_NEW(task->arena, tw_permute, 1);
    if (!permute) return TW_OUT_OF_MEMORY;
    TW_TRY(tw_permute_check(problem, permute));
    task->op = &tw_permute_operator;
    task->detail = permute;
    return tw_axes_declare(task, &permute->x, &permute->out);
}

static tw_access access_of(const tw_task *task, int side) {
    const tw_permute *permute = task->detail;
    return tw_axes_access(task->arena, task, side, &permute->axes, NULL);
}

static int assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    tw_access from = access_of(task, TW_INPUT), to = access_of(task, TW_OUTPUT);
    return tw_copy_assess(task->arena, target, &to, &from, variables, choices);
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    tw_access from = access_of(task, TW_INPUT), to = access_of(task, TW_OUTPUT);
    return tw_copy_lower(program, choice, &to, &from);
}

static void explain(const tw_task *task, tw_text *text) {
    const tw_permute *permute = task->detail;
    for (int side = 0; side < 2; side++) tw_axes_explain(text, task, side, &permute->axes, NULL);
}

const tw_operator tw_permute_operator = {
    .name = "permute",
    .assess = assess,
    .lower = lower,
    .prepare_cpu = tw_permute_prepare_cpu,
    .explain = explain,
};

/* What permute means. It uses neither views nor joined axes, so that it can judge them. */
tw_status tw_permute_sample(const tw_permute *permute, const void *x, tw_sample *samples, size_t count) {
    TW_TRY(tw_check_samples(&permute->out, samples, count));
    if (count && !x) return tw_fail(TW_INVALID_ARGUMENT, "x is NULL");
    for (size_t n = 0; n < count; n++) {
        int64_t offset = 0, rest = samples[n].index;
        for (int i = permute->out.rank - 1; i >= 0; i--) {
            offset += rest % permute->out.extents[i] * permute->x.strides[permute->order[i]];
            rest /= permute->out.extents[i];
        }
        tw_store_sample(permute->out.dtype, tw_dtype_load(permute->x.dtype, x, offset), 0, &samples[n]);
    }
    return TW_OK;
}
