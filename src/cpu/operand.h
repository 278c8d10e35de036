/* A view as plain numbers. */
#ifndef TW_CPU_OPERAND_H
#define TW_CPU_OPERAND_H

#include "epilogue/epilogue.h"
#include "view/access.h"

/* The operands of one problem number their axes alike, and each ignores those that it lacks. */
enum { TW_CPU_MAX_AXES = TW_MAX_VIEW_RANK + 4 };

typedef struct tw_box {
    int64_t begin[TW_CPU_MAX_AXES], extents[TW_CPU_MAX_AXES];
} tw_box;

/* Each axis moves one coordinate of the root tensor, by `step`. A view that is not of this form stands in for its own
 * root, with a stride of zero along the axes that have none. */
typedef struct tw_cpu_operand {
    tw_dtype dtype;
    tw_address address;
    const tw_view *irregular;                 /* NULL, or that view */
    const struct tw_cpu_expression *prologue; /* or NULL */
    bool is_padded;
    int axis_count, root_count;
    struct tw_cpu_axis {
        int root;
        int64_t step;
    } axes[TW_CPU_MAX_AXES];
    struct tw_cpu_root {
        int64_t origin, extent, stride;
        bool is_padded;
        tw_padding_mode mode;
        tw_term run_extent; /* NULL unless a run chooses it; `extent` is then the largest */
    } roots[TW_MAX_VIEW_RANK];
} tw_cpu_operand;

/* An expression of an operand's elements, with the tensors that it reads. */
typedef struct tw_cpu_expression {
    const tw_expression *program;
    const tw_cpu_operand *tensors[TW_MAX_OPERANDS]; /* NULL for a scalar, and for one that is not used */
    int tensor_count;
} tw_cpu_expression;

/* The view's axis i is axis axes[i] of the problem. An axis along which the view is constant gets no step, unless
 * `keeps_broadcasts`: then tensors that are viewed alike have the same steps, as a prologue's must. */
void tw_operand_describe(tw_arena *arena, const tw_access *access, const int *axes, int axis_count,
                         bool keeps_broadcasts, tw_cpu_operand *operand);

static inline int64_t tw_root_extent(const struct tw_cpu_root *root, const tw_call *call) {
    return root->run_extent ? tw_term_evaluate(root->run_extent, call->variables) : root->extent;
}

static inline int64_t tw_operand_stride(const tw_cpu_operand *operand, int axis) {
    return operand->axes[axis].step * operand->roots[operand->axes[axis].root].stride;
}

/* Can a kernel that works in `dtype` use the operand where it lies, but for its padding? */
static inline bool tw_operand_is_direct(const tw_cpu_operand *operand, tw_dtype dtype) {
    return operand->dtype == dtype && !operand->irregular && !operand->prologue;
}

static inline bool tw_operand_is_plain(const tw_cpu_operand *operand, tw_dtype dtype) {
    return tw_operand_is_direct(operand, dtype) && !operand->is_padded;
}

#endif
