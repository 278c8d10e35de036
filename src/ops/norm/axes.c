/* What each norm makes of x's axes. This is all that tells them apart. */
#include "ops/norm/norm.h"
#include "schema/attribute.h"
#include "schema/shape.h"

#include <math.h>

const char *const tw_norm_ops[] = {"layer", "rms", "group", "batch", "softmax", NULL};

static bool has_channels(const tw_value *values) {
    return values[TW_NORM_OP].integer == TW_NORM_GROUP || values[TW_NORM_OP].integer == TW_NORM_BATCH;
}

static tw_status derive_along_axes(tw_statement *statement, tw_value *features, tw_value *statistics) {
    const tw_value *shape = &statement->values[TW_NORM_SHAPE];
    uint32_t axes;
    TW_TRY(tw_resolve_axis_set(statement, TW_NORM_AXES, shape->count, &axes));
    *features = (tw_value){.is_set = true};
    *statistics = tw_list_value(shape->count, shape->list);
    for (int axis = 0; axis < shape->count; axis++)
        if (axes >> axis & 1) features->list[features->count++] = shape->list[axis], statistics->list[axis] = 1;
    return TW_OK;
}

static tw_status derive_by_channels(const tw_value *values, tw_value *features, tw_value *statistics) {
    const tw_value *shape = &values[TW_NORM_SHAPE], *axes = &values[TW_NORM_AXES];
    const int64_t groups = values[TW_NORM_GROUPS].integer, op = values[TW_NORM_OP].integer;
    if (shape->count < 2)
        return tw_fail(TW_INVALID_ARGUMENT, "x has shape %s, but %s norm needs (N, C, *size)",
                       TW_TUPLE(shape->count, shape->list), tw_norm_ops[op]);
    if (axes->count != 1 || axes->integer != -1)
        return tw_fail(TW_INVALID_ARGUMENT, "axes is set, but %s norm has its own", tw_norm_ops[op]);
    if (shape->list[1] % groups)
        return tw_fail(TW_INVALID_ARGUMENT, "x has %lld channels, which is not divisible by groups = %lld",
                       (long long)shape->list[1], (long long)groups);
    *statistics = *features = tw_integer_value(shape->list[1]);
    if (op == TW_NORM_GROUP) *statistics = tw_list_value(2, (int64_t[]){shape->list[0], groups});
    return TW_OK;
}

tw_status tw_norm_derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    const double eps = values[TW_NORM_EPS].number;
    if (!(eps >= 0 && isfinite(eps)))
        return tw_fail(TW_INVALID_ARGUMENT, "eps is %g, but must be finite and at least 0", eps);
    if (values[TW_NORM_GROUPS].integer != 1 && values[TW_NORM_OP].integer != TW_NORM_GROUP)
        return tw_fail(TW_INVALID_ARGUMENT, "groups is %lld, but only group norm has any",
                       (long long)values[TW_NORM_GROUPS].integer);
    tw_value features, statistics;
    TW_TRY(has_channels(values) ? derive_by_channels(values, &features, &statistics)
                                : derive_along_axes(statement, &features, &statistics));
    TW_TRY(tw_derive_axes(statement, TW_NORM_FEATURES, features));
    return tw_derive_axes(statement, TW_NORM_STATISTICS, statistics);
}

void tw_norm_arrange(tw_statement *statement, uint32_t whole) {
    if (has_channels(statement->values)) tw_images_arrange(statement, TW_NORM_LAYOUT, whole);
}

void tw_norm_spell(tw_statement *statement, uint32_t whole, tw_tensor *usual) {
    if (has_channels(statement->values)) tw_images_spell(statement, TW_NORM_LAYOUT, whole, usual);
    statement->values[TW_NORM_EPS].is_set = false; /* it changes no kernel */
}

tw_status tw_norm_open(tw_task *task, int x, int64_t scale_block, tw_normalization **normalization,
                       tw_norm_axes *axes) {
    const tw_value *values = task->statement->values, *shape = &values[TW_NORM_SHAPE];
    const int64_t op = values[TW_NORM_OP].integer, groups = values[TW_NORM_GROUPS].integer;
    const int last = shape->count - 1;
    tw_normalization *made = op == TW_NORM_GROUP ? tw_normalization_open(task, x, 1, groups, shape->list[1] / groups)
                             : scale_block
                                 ? tw_normalization_open(task, x, last, shape->list[last] / scale_block, scale_block)
                                 : tw_normalization_open(task, x, -1, 0, 0);
    if (!(*normalization = made)) return task->arena->status;
    made->variant = op != TW_NORM_RMS;
    made->epsilon = values[TW_NORM_EPS].number;

    const uint32_t all = (1U << (shape->count + (made->cut_axis >= 0))) - 1;
    if (op == TW_NORM_GROUP) { /* N, group, member, *size */
        *axes = (tw_norm_axes){.features = 1 << 1, .statistics = 1 << 0 | 1 << 1};
        made->features = 1 << 1 | 1 << 2, made->reduced = all & ~axes->statistics;
    } else if (op == TW_NORM_BATCH) {
        *axes = (tw_norm_axes){.features = 1 << 1, .statistics = 1 << 1};
        made->features = axes->features, made->reduced = all & ~axes->statistics;
    } else {
        *axes = (tw_norm_axes){.statistics = ~0U};
        for (int i = 0; i < values[TW_NORM_AXES].count; i++)
            axes->features |= 1U << (values[TW_NORM_AXES].list[i] + shape->count);
        made->features = made->reduced = axes->features | (scale_block ? 2U << last : 0);
    }
    return tw_normalization_check(made);
}
