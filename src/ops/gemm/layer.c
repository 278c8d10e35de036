/* Some GEMMs are also linear layers, whose kernel fits its tiles to a group's rows, and promotes fp8 sums in wider
 * tiles. */
#include "ops/gemm/gemm.h"
#include "ops/linear/linear.h"

#include <math.h>

tw_status tw_gemm_as_layer(const tw_task *task, tw_gemm *gemm) {
    const tw_gemm_problem *given = task->statement->problem;
    const tw_variable *n = &task->variables[TW_VARIABLE_N], *k = &task->variables[TW_VARIABLE_K];
    const tw_variable *batch = &task->variables[TW_VARIABLE_BATCH];
    const tw_side *a = &gemm->problem.sides[TW_SIDE_A], *b = &gemm->problem.sides[TW_SIDE_B];
    const bool has_groups = given->group_offsets.dtype && tw_dtype_size(given->a.dtype) == 2;
    if (!(has_groups || tw_dtype_is_fp8(given->a.dtype)) || given->out.dtype == TW_F64 ||
        tw_side_result_count(gemm->problem.sides[TW_SIDE_OUT].expression) ||
        given->out.rank > TW_LINEAR_MOST_BATCH_AXES + 2 || n->min < n->max || k->min < k->max ||
        batch->min < batch->max || tw_side_is_awkward(a, a->tensor.rank - 1, -1) ||
        tw_side_is_awkward(b, b->tensor.rank - 2, b->tensor.rank - 1))
        return TW_OK;
    const tw_linear_problem problem = {sizeof problem,
                                       given->a,
                                       given->b,
                                       given->out,
                                       .group_offsets = given->group_offsets,
                                       .epilogue = given->epilogue,
                                       given->operands,
                                       given->operand_count,
                                       given->min_m};
    tw_task *layer = gemm->layer = TW_NEW(task->arena, tw_task, 1);
    if (!layer) return TW_OUT_OF_MEMORY;
    *layer = (tw_task){task->arena, .is_batch_invariant = task->is_batch_invariant};
    TW_TRY(tw_schema_task(&tw_linear_schema, &problem, layer));
    tw_stack *stacks = ((const tw_linear *)layer->detail)->stacks;
    stacks[TW_LINEAR_OUT].buffer = TW_SIDE_OUT, stacks[TW_LINEAR_OFFSETS].buffer = TW_GROUP_OFFSETS;
    for (int i = 0; i < given->operand_count; i++)
        stacks[TW_LINEAR_TENSORS + i].buffer = gemm->problem.first_operand + i;
    return TW_OK;
}

/* The lowest bit of a variant says whether the choice is the layer's. The recipes' cost model is about a tenth too
 * hopeful of promoted sums, and does not follow groups at all, so with those its choices come after the layer's best.
 */
int tw_gemm_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_gemm *gemm = task->detail;
    const tw_task *layer = gemm->layer;
    tw_choice own[TW_MAX_CHOICES];
    const int count = tw_recipes_assess(task, target, variables, choices);
    const int more = layer && tw_has(target, TW_HAS_WGMMA) ? tw_linear_assess(layer, target, variables, own) : 0;
    double best = 0;
    int all = count;
    for (const tw_choice *choice = own; choice < own + more && all < TW_MAX_CHOICES; choice++) {
        tw_text name = {.arena = task->arena};
        tw_print(&name, "linear_%s", choice->name);
        choices[all] = *choice, choices[all++].name = tw_text_string(&name);
        if (!choice->refusal && (best == 0 || choice->seconds < best)) best = choice->seconds;
    }
    for (int i = 0; i < all; i++) {
        choices[i].variant = 2 * choices[i].variant + (i >= count);
        if (i < count && more)
            choices[i].seconds = fmax(choices[i].seconds * 1.12, gemm->problem.group_offsets.dtype ? 1.1 * best : 0);
    }
    return all;
}

tw_status tw_gemm_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    tw_choice own = *choice;
    own.variant /= 2;
    if (choice->variant % 2) return tw_linear_lower(((const tw_gemm *)task->detail)->layer, &own, program);
    return tw_recipes_lower(task, &own, program);
}
