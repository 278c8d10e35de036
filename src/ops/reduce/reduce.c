#include "ops/reduce/reduce.h"

#include <math.h>
#include <string.h>

static const tw_reduce_rule rules[] = {
    [TW_REDUCE_SUM] = {.name = "sum", .fold = TW_FOLD_ADD},
    [TW_REDUCE_MEAN] = {.name = "mean", .fold = TW_FOLD_ADD, .finish = TW_AVERAGE},
    [TW_REDUCE_PROD] = {.name = "prod", .fold = TW_FOLD_MULTIPLY},
    [TW_REDUCE_MIN] = {.name = "min", .fold = TW_FOLD_LEAST},
    [TW_REDUCE_MAX] = {.name = "max", .fold = TW_FOLD_MOST},
    [TW_REDUCE_AMAX] = {.name = "amax", .map = TW_MAGNITUDE, .fold = TW_FOLD_MOST},
    [TW_REDUCE_NORM1] = {.name = "norm1", .map = TW_MAGNITUDE, .fold = TW_FOLD_ADD},
    [TW_REDUCE_NORM2] = {.name = "norm2", .map = TW_SQUARE, .fold = TW_FOLD_ADD, .finish = TW_ROOT},
    [TW_REDUCE_ARGMIN] = {.name = "argmin", .fold = TW_FOLD_LEAST, .finds_position = true},
    [TW_REDUCE_ARGMAX] = {.name = "argmax", .fold = TW_FOLD_MOST, .finds_position = true},
};

static const char *const ops[] = {"sum",   "mean",  "prod",   "min",    "max", "amax",
                                  "norm1", "norm2", "argmin", "argmax", NULL};

enum { OP, IN_TYPE, OUT_TYPE, SHAPE, AXES, KEPT };

static const tw_parameter parameters[] = {
    [OP] = {.kind = TW_CHOICE,
            "op",
            "sum, mean, prod, min, max, amax, norm1, norm2, argmin or argmax",
            .is_required = true,
            TW_MEMBER(reduce, op),
            .choices = ops},
    [IN_TYPE] = {.kind = TW_TYPE, "dtype", "of the input", "f32"},
    [OUT_TYPE] = {.kind = TW_TYPE,
                  "out_dtype",
                  "default: i64 for positions, and for integers whatever holds the result"},
    [SHAPE] = {.kind = TW_AXES, "shape", "of the input: 32768x4096", .is_required = true},
    [AXES] = {.kind = TW_LIST, "axes", "to reduce: 0x2; -1 is the last; default: all", .least = -TW_MAX_RANK},
    [KEPT] = {.kind = TW_AXES, "kept", .along = "shape"}, /* the shape, with extent 1 on the reduced axes */
};

static const tw_tensor_rule tensors[] = {
    [TW_INPUT] = {TW_TENSOR(reduce, x), "dtype", "*shape", .fill.has_specials = true},
    [TW_OUTPUT] = {TW_TENSOR(reduce, out), "out_dtype", "*kept", .is_output = true},
};

static bool is_op(tw_reduce_op op) { return (unsigned)op < (unsigned)TW_COUNT(rules); }

const char *tw_reduce_op_name(tw_reduce_op op) { return is_op(op) ? rules[op].name : "unknown"; }

tw_status tw_reduce_op_parse(const char *name, tw_reduce_op *op) {
    if (!name || !op) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", name ? "op" : "name");
    for (int i = 0; i < TW_COUNT(rules); i++) {
        if (strcmp(name, rules[i].name) != 0) continue;
        *op = (tw_reduce_op)i;
        return TW_OK;
    }
    tw_set_error("unknown reduction \"%s\"; the known ones are %s", name, rules[0].name);
    for (int i = 1; i < TW_COUNT(rules); i++) tw_set_error("%s, %s", tw_last_error(), rules[i].name);
    return TW_INVALID_ARGUMENT;
}

static tw_dtype result_dtype(tw_reduce_op op, tw_dtype input) {
    if (rules[op].finds_position) return TW_I64;
    if (tw_dtype_is_float(input) || op == TW_REDUCE_MIN || op == TW_REDUCE_MAX) return input;
    return rules[op].finish == TW_NO_FINISH ? TW_I64 : TW_F64;
}

/* A C problem has no list of axes: its `out` tells them. */
static tw_status derive(tw_statement *statement) {
    tw_value *values = statement->values;
    const tw_value *axes = &values[AXES], *shape = &values[SHAPE];
    if (!values[OUT_TYPE].is_set)
        values[OUT_TYPE] = tw_integer_value(result_dtype(values[OP].integer, values[IN_TYPE].integer));
    if (values[KEPT].is_set) return TW_OK;
    values[KEPT] = *shape;
    for (int i = 0; i < (axes->is_set ? axes->count : shape->count); i++) {
        int64_t axis = axes->is_set ? axes->list[i] : i;
        if (axis < -shape->count || axis >= shape->count)
            return tw_fail(TW_INVALID_ARGUMENT, "axes: shape %s has no axis %lld", TW_TUPLE(shape->count, shape->list),
                           (long long)axis);
        values[KEPT].list[axis < 0 ? axis + shape->count : axis] = 1;
    }
    return TW_OK;
}

static tw_status sort_axes(tw_reduce *reduce) {
    const tw_tensor *x = &reduce->x, *out = &reduce->out;
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_reduced = out->extents[axis] == 1;
        if (!is_reduced && out->extents[axis] != x->extents[axis])
            return tw_fail(TW_INVALID_ARGUMENT, "out has shape %s, but each extent must be 1 or that of x, %s",
                           TW_SHAPE(out), TW_SHAPE(x));
        tw_axes_add(is_reduced ? &reduce->reduced : &reduce->kept, x->extents[axis], x->strides[axis],
                    is_reduced ? 0 : out->strides[axis]);
    }
    tw_axes_sort(&reduce->kept, TW_INPUT);
    if (!reduce->rule->finds_position) tw_axes_sort(&reduce->reduced, TW_INPUT);
    tw_axes_join(&reduce->kept);
    tw_axes_join(&reduce->reduced);
    reduce->outputs = tw_axes_volume(&reduce->kept);
    reduce->depth = tw_axes_volume(&reduce->reduced);
    return TW_OK;
}

static tw_status check_rule(const tw_reduce *reduce) {
    const tw_reduce_rule *rule = reduce->rule;
    tw_dtype out = reduce->out.dtype;
    if (reduce->depth == 0 && rule->fold >= TW_FOLD_LEAST)
        return tw_fail(TW_INVALID_ARGUMENT, "x has shape %s, but %s over an empty axis has no value",
                       TW_SHAPE(&reduce->x), rule->name);
    if (rule->finds_position && out != TW_I64 && out != TW_I32)
        return tw_fail(TW_INVALID_ARGUMENT, "out is %s, but %s gives i64 or i32", tw_dtype_name(out), rule->name);
    if (rule->finds_position && out == TW_I32 && reduce->depth - 1 > INT32_MAX)
        return tw_fail(TW_INVALID_ARGUMENT, "out is i32, but %s over %lld elements needs i64", rule->name,
                       (long long)reduce->depth);
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_reduce_problem *given = statement->problem;
    tw_reduce *reduce = TW_NEW(task->arena, tw_reduce, 1);
    if (!reduce) return TW_OUT_OF_MEMORY;
    *reduce = (tw_reduce){.x = given->x, .out = given->out, .op = given->op, .rule = &rules[given->op]};
    task->detail = reduce;
    TW_TRY(sort_axes(reduce));
    if (tw_dtype_is_float(given->x.dtype))
        reduce->number = given->x.dtype == TW_F64 ? TW_F64 : TW_F32;
    else
        reduce->number = reduce->rule->finish == TW_NO_FINISH ? TW_I64 : TW_F64;
    return check_rule(reduce);
}

/* A reduction over no axes is one over a new axis of extent 1. */
static void spell(tw_statement *statement, tw_tensor *usual) {
    tw_reduce_problem *problem = statement->problem;
    tw_value *axes = &statement->values[AXES];
    *axes = (tw_value){.is_set = true};
    for (int axis = 0; axis < problem->x.rank; axis++)
        if (problem->out.extents[axis] == 1) axes->list[axes->count++] = axis;
    if (axes->count || problem->x.rank == TW_MAX_RANK) return;
    *axes = tw_integer_value(problem->x.rank);
    tw_tensor *const all[] = {&problem->x, &problem->out, &usual[TW_INPUT], &usual[TW_OUTPUT]};
    for (int i = 0; i < TW_COUNT(all); i++) all[i]->extents[all[i]->rank++] = 1;
    statement->values[SHAPE] = tw_list_value(problem->x.rank, problem->x.extents);
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_reduce_problem *problem = statement->problem;
    double depth = (double)tw_tensor_count(&problem->x) / fmax((double)tw_tensor_count(&problem->out), 1);
    work->fills[TW_OUTPUT].cost = depth;
    if (problem->op != TW_REDUCE_PROD) return TW_OK;
    work->fills[TW_INPUT].center = 1; /* so that a product stays in range */
    work->fills[TW_INPUT].spread = 0.1 / sqrt(fmax(depth, 1));
    return TW_OK;
}

static void explain(const tw_task *task, tw_text *text) {
    const tw_reduce *reduce = task->detail;
    tw_print(text, "%s of %lld elements into each of %lld outputs, in %s\n", reduce->rule->name,
             (long long)reduce->depth, (long long)reduce->outputs, tw_dtype_name(reduce->number));
    tw_axes_explain(text, task, TW_INPUT, &reduce->kept, &reduce->reduced);
    tw_axes_explain(text, task, TW_OUTPUT, &reduce->kept, NULL);
}

static const tw_operator reduce_operator = {
    .name = "reduce",
    .assess = tw_reduce_assess,
    .lower = tw_reduce_lower,
    .prepare_cpu = tw_reduce_prepare_cpu,
    .explain = explain,
};

const tw_schema tw_reduce_schema = {
    TW_SCHEMA(reduce, op, workspace_size),
    .help = "reduce over some axes",
    .examples = (const char *const[]){"--op sum --shape 512x300 --axes 1", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &reduce_operator,
    .reference = tw_reduce_sample,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(reduce)
TW_REFERENCE_ENTRY_POINT(reduce, TW_OUTPUT)
