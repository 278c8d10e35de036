/* A GEMM or a convolution before it has views: three tensors, their expressions and the sizes that a run may choose.
 * This is the part of checking and running that the two share. */
#ifndef TW_OPS_PRODUCT_H
#define TW_OPS_PRODUCT_H

#include "core/tensor.h"
#include "ops/contraction/contraction.h"

/* The numbers of a run's buffers, of which the first three number the sides too, and of its variables. */
enum { TW_SIDE_A, TW_SIDE_B, TW_SIDE_OUT, TW_SIDE_COUNT, TW_FIRST_OPERAND = TW_SIDE_COUNT };
enum { TW_VARIABLE_BATCH, TW_VARIABLE_M };

/* A tensor, with the expression that is applied to its elements and the operands that this reads. */
typedef struct tw_side {
    const char *name;
    tw_tensor tensor;
    tw_term variables[TW_MAX_RANK]; /* the extents that are not arguments: a run's choice, or constants */
    const tw_expression *expression;

    /* One for each operand, of the tensor's rank, with stride zero where it is broadcast. Scalars, and tensors that
     * the expression does not read, have no dtype. */
    tw_tensor *operands;
} tw_side;

typedef struct tw_product {
    tw_arena *arena;
    tw_side sides[TW_SIDE_COUNT];
    const tw_operand *operands; /* the caller's */
    int operand_count;
    tw_precision precision;
    tw_variable variables[TW_MAX_VARIABLES];
} tw_product;

/* ---- Checking, in this order ---- */

/* The tensors, their types, the precision and the list of operands. */
tw_status tw_product_check(tw_product *product);

/* Parses a side's expression and broadcasts its operands. One of rank 1 lies along `vector_axis`. */
tw_status tw_product_bind(tw_product *product, int side, const char *source, int vector_axis);

/* Declares a size that a run may name. Sets `term` if `min` makes it a range, and leaves it NULL otherwise. */
tw_status tw_product_range(tw_product *product, int variable, const char *name, tw_size min, int64_t max,
                           tw_term *term);

/* Fills the task's buffers and variables. */
tw_status tw_product_declare(const tw_product *product, tw_task *task);

/* ---- Reshaping: each changes a side's tensor and operands alike ---- */

/* Prepends axes of extent one up to the rank of `like`, then stretches those among the first `count` to its extents. */
void tw_side_broadcast(const tw_product *product, tw_side *side, const tw_side *like, int count);

bool tw_side_is_constant_along(const tw_product *product, const tw_side *side, int axis);

/* Joins `axis` and the next, if all its tensors step over the next one evenly. The inner extent must not vary. */
bool tw_side_can_merge(const tw_product *product, const tw_side *side, int axis);
void tw_side_merge(const tw_product *product, tw_side *side, int axis);

/* New axis i is axis order[i]. Axes that are left out stay at index zero. */
void tw_side_reorder(const tw_product *product, tw_side *side, int rank, const int *order);

/* ---- Views ---- */

/* Gives the view of a side that the contraction needs, from the root view of its tensor or of one of its operands. */
typedef const tw_view *(*tw_side_viewer)(const void *context, int side, const tw_view *root);

/* Sets all of `contraction` but its counts of axes. `inner_axes` names each side's usual contiguous axis. */
tw_status tw_product_view(const tw_product *product, const int *inner_axes, tw_side_viewer viewer, const void *context,
                          tw_contraction *contraction);

/* ---- Running ---- */

typedef struct tw_product_args {
    const void *tensors[TW_SIDE_COUNT];
    const tw_operand_value *operands;
    void *workspace;
    size_t workspace_size;
    tw_size sizes[TW_MAX_VARIABLES];
} tw_product_args;

tw_status tw_product_call(const tw_task *task, const tw_product_args *args, tw_call *call);

#endif
