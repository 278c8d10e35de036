/* A GEMM or a convolution before it has views: three tensors, their expressions and the sizes that a run may choose.
 * This is the part of checking and running that the two share. */
#ifndef TW_OPS_CONTRACTION_PROBLEM_H
#define TW_OPS_CONTRACTION_PROBLEM_H

#include "core/tensor.h"
#include "ops/contraction/contraction.h"

/* The numbers of a run's buffers, of which the first three number the sides too, and of its variables. */
enum { TW_SIDE_A, TW_SIDE_B, TW_SIDE_OUT, TW_SIDE_COUNT, TW_GROUP_OFFSETS = TW_SIDE_COUNT, TW_FIRST_OPERAND };
enum { TW_VARIABLE_BATCH, TW_VARIABLE_M };

/* A tensor, with the expression that is applied to its elements and the operands that this reads. */
typedef struct tw_side {
    const char *name;
    tw_tensor tensor;
    tw_term variables[TW_MAX_RANK]; /* the extents that are not arguments: a run's choice, or constants */
    tw_address address;
    const tw_expression *expression; /* NULL for an input without a prologue */

    /* One for each operand, of the tensor's rank, with stride zero where it is broadcast. Scalars, and tensors that
     * the expression does not read, have no dtype. */
    tw_tensor *operands;
} tw_side;

typedef struct tw_problem {
    tw_arena *arena;
    tw_side sides[TW_SIDE_COUNT];
    tw_tensor group_offsets;    /* of a grouped GEMM; else no dtype */
    const tw_operand *operands; /* the caller's */
    int operand_count;
    tw_precision precision;
    tw_variable variables[TW_MAX_VARIABLES];
} tw_problem;

static inline bool tw_problem_has_prologue(const tw_problem *problem) {
    return problem->sides[TW_SIDE_A].expression || problem->sides[TW_SIDE_B].expression;
}

/* ---- Checking, in this order ---- */

/* The tensors, their types, the precision and the list of operands. */
tw_status tw_problem_check(tw_problem *problem);

/* Parses a side's expression and broadcasts its operands. One of rank 1 lies along `vector_axis`. */
tw_status tw_problem_bind(tw_problem *problem, int side, const char *source, int vector_axis);

/* Declares a size that a run may name. Sets `term` if `min` makes it a range, and leaves it NULL otherwise. */
tw_status tw_problem_range(tw_problem *problem, int variable, const char *name, tw_size min, int64_t max,
                           tw_term *term);

/* Fills the task's buffers and variables. */
tw_status tw_problem_declare(const tw_problem *problem, tw_task *task);

/* ---- Reshaping: each changes a side's tensor and operands alike, and leaves copies of the side as they were ---- */

/* Prepends axes of extent one up to the rank of `like`, then stretches those among the first `count` to its extents. */
void tw_side_broadcast(const tw_problem *problem, tw_side *side, const tw_side *like, int count);

bool tw_side_is_constant_along(const tw_problem *problem, const tw_side *side, int axis);

/* Joins `axis` and the next, if all its tensors step over the next one evenly. The inner extent must not vary. */
bool tw_side_can_merge(const tw_problem *problem, const tw_side *side, int axis);
void tw_side_merge(const tw_problem *problem, tw_side *side, int axis);

/* New axis i is axis order[i]. Axes that are left out stay at index zero. */
void tw_side_reorder(const tw_problem *problem, tw_side *side, int rank, const int *order);

/* ---- Views ---- */

/* Gives the view of a side that is needed, from the root view of its tensor or of one of its operands. */
typedef struct tw_viewer {
    const tw_view *(*view)(const void *context, int side, const tw_view *root);
    const void *context;
    int inner_axes[TW_SIDE_COUNT]; /* each side's usual contiguous axis */
} tw_viewer;

/* Sets `own`, and returns an access for each operand, with a view for those tensors that the side reads. */
const tw_access *tw_side_view(const tw_problem *problem, int side, const tw_viewer *viewer, tw_access *own);

/* Sets all of `contraction` but its counts of axes. */
void tw_problem_view(const tw_problem *problem, const tw_viewer *viewer, tw_contraction *contraction);

/* ---- Running ---- */

typedef struct tw_problem_args {
    const void *tensors[TW_SIDE_COUNT];
    const void *group_offsets;
    const tw_operand_value *operands;
    void *workspace;
    size_t workspace_size;
    tw_size sizes[TW_MAX_VARIABLES];
} tw_problem_args;

tw_status tw_problem_call(const tw_task *task, const tw_problem_args *args, tw_call *call);

#endif
