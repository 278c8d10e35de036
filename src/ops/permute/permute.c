#include "ops/permute/permute.h"

#include "ops/permute/copy.h"
#include "ops/sample.h"
#include "schema/shape.h"

enum { IN_TYPE, OUT_TYPE, SHAPE, AXES, PERMUTED };

static const tw_parameter parameters[] = {
    [IN_TYPE] = {.kind = TW_TYPE, "dtype", "of the input", "f32"},
    [OUT_TYPE] = {.kind = TW_TYPE, "out_dtype", "default: the input's", .like = "dtype"},
    [SHAPE] = {.kind = TW_AXES, "shape", "of the input: 64x256x56x56", .is_required = true},
    [AXES] = {.kind = TW_ORDER,
              "axes",
              "the input's axes, in the output's order: 0x2x3x1",
              .is_required = true,
              TW_MEMBER(permute, axes),
              .along = "shape"},
    [PERMUTED] = {.kind = TW_AXES, "permuted", .along = "shape"},
};

static const tw_tensor_rule tensors[] = {
    [TW_INPUT] = {TW_TENSOR(permute, x), "dtype", "*shape"},
    [TW_OUTPUT] = {TW_TENSOR(permute, out), "out_dtype", "*permuted", .is_output = true},
};

static tw_status derive(tw_statement *statement) {
    const tw_value *shape = &statement->values[SHAPE];
    tw_value permuted = *shape;
    uint32_t seen = 0;
    for (int i = 0; i < shape->count; i++) {
        int axis = (int)statement->values[AXES].list[i];
        if (axis >= shape->count || (seen >> axis & 1))
            return tw_fail(TW_INVALID_ARGUMENT, "axes[%d] is %d, but axes must name each of x's %d axes once", i, axis,
                           shape->count);
        seen |= 1U << axis;
        permuted.list[i] = shape->list[axis];
    }
    return tw_derive_axes(statement, PERMUTED, permuted);
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_permute_problem *given = statement->problem;
    tw_permute *permute = TW_NEW(task->arena, tw_permute, 1);
    if (!permute) return TW_OUT_OF_MEMORY;
    *permute = (tw_permute){.x = given->x, .out = given->out};
    for (int i = 0; i < given->x.rank; i++)
        tw_axes_add(&permute->axes, given->out.extents[i], given->x.strides[statement->values[AXES].list[i]],
                    given->out.strides[i]);
    tw_axes_sort(&permute->axes, TW_OUTPUT);
    tw_axes_join(&permute->axes);
    task->detail = permute;
    return TW_OK;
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

static const tw_operator permute_operator = {
    .name = "permute",
    .assess = assess,
    .lower = lower,
    .prepare_cpu = tw_permute_prepare_cpu,
    .explain = explain,
};

/* What permute means. It uses neither views nor joined axes, so that it can judge them. */
static tw_status reference(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const tw_tensor *x = &task->buffers[TW_INPUT].tensor, *out = &task->buffers[result].tensor;
    for (tw_sample *sample = samples; sample < samples + count; sample++) {
        int64_t index[TW_MAX_RANK], offset = 0;
        tw_index_at(out, sample->index, index);
        for (int i = 0; i < out->rank; i++) offset += index[i] * x->strides[task->statement->values[AXES].list[i]];
        tw_store_sample(out->dtype, tw_dtype_load_for(out->dtype, x->dtype, call->buffers[TW_INPUT], offset), 0,
                        sample);
    }
    return TW_OK;
}

const tw_schema tw_permute_schema = {
    TW_SCHEMA(permute, axes, workspace_size),
    .help = "reorder axes into a packed copy",
    .examples = (const char *const[]){"--shape 4x64x14x14 --axes 0x2x3x1", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &permute_operator,
    .reference = reference,
};

TW_ENTRY_POINTS(permute)
TW_REFERENCE_ENTRY_POINT(permute, TW_OUTPUT)
