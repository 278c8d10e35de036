/* What softmax and its gradient share. */
#ifndef TW_OPS_SOFTMAX_H
#define TW_OPS_SOFTMAX_H

#include "ops/normalize/cpu.h"

#include <tilewave/softmax.h>

extern const tw_schema tw_softmax_schema, tw_softmax_backward_schema;

/* The variant is whether it is the logarithm. */
extern const tw_rule tw_softmax_rule;

enum { TW_SOFTMAX_TYPE, TW_SOFTMAX_OUT_TYPE, TW_SOFTMAX_SHAPE, TW_SOFTMAX_AXIS, TW_SOFTMAX_LOG };

/* clang-format off */
#define TW_SOFTMAX_PARAMETERS(op) \
    {.kind = TW_TYPE, "dtype", "of the input", "f32", .types = TW_ACTIVATION_TYPES}, \
    {.kind = TW_TYPE, "out_dtype", "default: the input's", .like = "dtype", .types = TW_ACTIVATION_TYPES}, \
    {.kind = TW_AXES, "shape", "of every tensor: 4096x128256", .is_required = true, TW_RANGE(op, batch, 0)}, \
    {.kind = TW_INTEGER, "axis", "that sums to one; -1 is the last", "-1", TW_MEMBER(op, axis), \
     .least = -TW_MAX_RANK, .most = TW_MAX_RANK}, \
    {.kind = TW_SWITCH, "log", "the logarithm of softmax", TW_MEMBER(op, log)}
/* clang-format on */

/* Starts the normalization of the task's tensor `x`, whose result is the tensor after it. */
tw_status tw_softmax_open(tw_task *task, const tw_rule *rule, int x, tw_normalization **normalization);

#endif
