/* A GEMM or a convolution before it has views: three tensors, their expressions and the sizes that a run may choose.
 * This is also what their schemas share. */
#ifndef TW_OPS_CONTRACTION_PROBLEM_H
#define TW_OPS_CONTRACTION_PROBLEM_H

#include "ops/contraction/contraction.h"
#include "schema/task.h"

/* The numbers of a run's buffers, of which the first three number the sides too, and of its variables. */
enum { TW_SIDE_A, TW_SIDE_B, TW_SIDE_OUT, TW_SIDE_COUNT, TW_GROUP_OFFSETS = TW_SIDE_COUNT };
enum { TW_VARIABLE_BATCH, TW_VARIABLE_M, TW_VARIABLE_N, TW_VARIABLE_K };
enum { TW_VARIABLE_SIZE = 1 }; /* a convolution has one for each spatial axis of x */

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
    tw_tensor group_offsets;          /* of a grouped GEMM; else no dtype */
    int first_operand, operand_count; /* among the run's buffers */
    tw_precision precision;
} tw_problem;

static inline bool tw_problem_has_prologue(const tw_problem *problem) {
    return problem->sides[TW_SIDE_A].expression || problem->sides[TW_SIDE_B].expression;
}

/* ---- For the two schemas ---- */

/* Two runs of rows in a table of parameters. */
enum { TW_IN_TYPE, TW_OUT_TYPE, TW_PRECISION, TW_PRODUCT_TYPE_COUNT };
extern const char *const tw_precisions[];
/* clang-format off */
#define TW_PRODUCT_TYPES(op) \
    {.kind = TW_TYPE, "dtype", "of the inputs; tf32 is f32 at TF32 precision", "f16", \
     .types = TW_FLOAT_TYPES | 1 << TW_I8}, \
    {.kind = TW_TYPE, "out_dtype", "default: bf16 for fp8, i32 for i8, else the inputs'"}, \
    {.kind = TW_CHOICE, "precision", TW_MEMBER(op, precision), .choices = tw_precisions}
#define TW_PRODUCT_EXPRESSIONS(op, a, b) \
    {.kind = TW_EXPRESSION, "prologue_" #a, "an expression such as '" #a " * scale + shift'", \
     TW_MEMBER(op, prologue_##a), .subject = #a, TW_SIDE_A}, \
    {.kind = TW_EXPRESSION, "prologue_" #b, "the same for " #b, TW_MEMBER(op, prologue_##b), .subject = #b, TW_SIDE_B}, \
    {.kind = TW_EXPRESSION, "epilogue", "an expression such as 'gelu(acc + bias)'", TW_MEMBER(op, epilogue), \
     .subject = "acc", TW_SIDE_OUT, .may_assign = true}
/* clang-format on */

/* Parts of the hooks of those names. `types` are the values of TW_PRODUCT_TYPES. */
void tw_product_derive(tw_value *types);
tw_precision tw_product_arrange(const tw_value *types);
void tw_product_spell(tw_value *types);
void tw_product_workload(const tw_statement *statement, double depth, tw_workload *work);

/* NULL unless the extent differs between runs. A range of one size is none, so that axes merge. */
tw_term tw_if_varying(tw_term extent);

/* Takes the sides from the task, and checks their types against each other. */
tw_status tw_problem_open(const tw_task *task, tw_precision precision, tw_problem *problem);

/* Gives each side its expression, from the parameter `first` on. Operands of rank 1 lie along `vector_axes`. */
tw_status tw_problem_bind(tw_problem *problem, tw_task *task, int first, const int *vector_axes);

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

/* `variable`, or where that is NULL an argument. */
static inline tw_term tw_extent_term(tw_arena *arena, tw_term variable, int64_t extent) {
    return variable ? variable : tw_term_argument(arena, extent);
}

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

#endif
