/* What the norms and their gradients share. */
#ifndef TW_OPS_NORM_H
#define TW_OPS_NORM_H

#include "ops/images.h"
#include "ops/normalize/cpu.h"

#include <tilewave/norm.h>

extern const tw_schema tw_norm_schema, tw_norm_backward_schema;

/* The variant is whether it takes off the mean. */
extern const tw_rule tw_norm_rule, tw_norm_backward_rule;

extern const char *const tw_norm_ops[];

/* clang-format off */
enum {
    TW_NORM_OP, TW_NORM_TYPE, TW_NORM_OUT_TYPE, TW_NORM_SHAPE, TW_NORM_AXES, TW_NORM_GROUPS, TW_NORM_EPS, TW_NORM_LAYOUT,
    TW_NORM_GIVEN, TW_NORM_FEATURES, TW_NORM_STATISTICS, TW_NORM_PARAMETER_COUNT
};

#define TW_NORM_PARAMETERS(problem, last_op, out_types) \
    {.kind = TW_CHOICE, "op", "layer, rms, group or batch", .is_required = true, TW_MEMBER(problem, op), \
     .choices = tw_norm_ops, .most = (last_op)}, \
    {.kind = TW_TYPE, "dtype", "of x and the weights", "f32", .types = TW_ACTIVATION_TYPES}, \
    {.kind = TW_TYPE, "out_dtype", "default: x's", .like = "dtype", .types = (out_types)}, \
    {.kind = TW_AXES, "shape", "of x: 16384x4096, or NxCxHxW", .is_required = true, TW_RANGE(problem, batch, 0)}, \
    {.kind = TW_AXIS_SET, "axes", "that layer and rms normalize; -1 is the last", "-1", TW_MEMBER(problem, axes), \
     .least = -TW_MAX_RANK, .most = TW_MAX_RANK - 1}, \
    {.kind = TW_INTEGER, "groups", "of group norm", "1", TW_MEMBER(problem, groups), .least = 1}, \
    {.kind = TW_NUMBER, "eps", "is added to the variance", "1e-5", TW_MEMBER(problem, eps)}, \
    {.kind = TW_CHOICE, "layout", "of group and batch norm: nhwc or nchw", "nhwc", .choices = tw_image_layouts}, \
    {.kind = TW_SWITCH, "given", "batch norm takes a mean and a variance, as in inference"}, \
    {.kind = TW_AXES, "features"}, \
    {.kind = TW_AXES, "statistics", .follows = "shape"}
/* clang-format on */

/* x's own axes. */
typedef struct tw_norm_axes {
    uint32_t features, statistics;
} tw_norm_axes;

/* Parts of the hooks of those names. `whole` has a bit for each tensor of x's shape. */
tw_status tw_norm_derive(tw_statement *statement);
void tw_norm_arrange(tw_statement *statement, uint32_t whole);
void tw_norm_spell(tw_statement *statement, uint32_t whole, tw_tensor *usual);

/* Starts the normalization. With `scale_block`, the last axis is cut into such blocks. */
tw_status tw_norm_open(tw_task *task, int x, int64_t scale_block, tw_normalization **normalization, tw_norm_axes *axes);

#endif
