#include "ops/reduce/reduce.h"

#include "core/tensor.h"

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

static tw_status sort_axes(tw_reduce *reduce) {
    const tw_tensor *x = &reduce->x, *out = &reduce->out;
    if (out->rank != x->rank)
        return tw_fail(TW_INVALID_ARGUMENT, "out has rank %d, but must have x's, %d, with extent 1 on the reduced axes",
                       out->rank, x->rank);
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

tw_status tw_reduce_check(const tw_reduce_problem *problem, tw_reduce *reduce) {
    tw_reduce_problem given;
    TW_TRY(tw_import_struct("problem", &given, sizeof given, TW_SIZE_THROUGH(tw_reduce_problem, op), problem));
    if (!is_op(given.op)) return tw_fail(TW_INVALID_ARGUMENT, "op is %d, which is no tw_reduce_op", (int)given.op);
    *reduce = (tw_reduce){.x = given.x, .out = given.out, .op = given.op, .rule = &rules[given.op]};
    TW_TRY(tw_tensor_check("x", &reduce->x));
    TW_TRY(tw_tensor_check_output("out", &reduce->out));
    TW_TRY(sort_axes(reduce));
    if (tw_dtype_is_float(given.x.dtype))
        reduce->number = given.x.dtype == TW_F64 ? TW_F64 : TW_F32;
    else
        reduce->number = reduce->rule->finish == TW_NO_FINISH ? TW_I64 : TW_F64;
    return check_rule(reduce);
}

tw_status tw_reduce_task(const void *problem, tw_task *task) {
    tw_reduce *reduce = TW_NEW(task->arena, tw_reduce, 1);
    if (!reduce) return TW_OUT_OF_MEMORY;
    TW_TRY(tw_reduce_check(problem, reduce));
    task->op = &tw_reduce_operator;
    task->detail = reduce;
    return tw_axes_declare(task, &reduce->x, &reduce->out);
}

static void explain(const tw_task *task, tw_text *text) {
    const tw_reduce *reduce = task->detail;
    tw_print(text, "%s of %lld elements into each of %lld outputs, in %s\n", reduce->rule->name,
             (long long)reduce->depth, (long long)reduce->outputs, tw_dtype_name(reduce->number));
    tw_axes_explain(text, task, TW_INPUT, &reduce->kept, &reduce->reduced);
    tw_axes_explain(text, task, TW_OUTPUT, &reduce->kept, NULL);
}

const tw_operator tw_reduce_operator = {
    .name = "reduce",
    .assess = tw_reduce_assess,
    .lower = tw_reduce_lower,
    .prepare_cpu = tw_reduce_prepare_cpu,
    .explain = explain,
};
