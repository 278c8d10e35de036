/* How a GEMM or a convolution is carried out: copies that *stage* inputs in the workspace, then contractions.
 *
 * A task has up to three recipes. The direct one reads its inputs where they lie, and the CPU always takes it. The
 * staged one first gives each awkward input the layout that loads fastest, applying its prologue and its padding mode
 * on the way. The merged one takes several narrow things for one, with no copy: groups in a filter gradient, or else a
 * first layer's row of taps. A GPU is offered each with every instance, unless b has a prologue, and the cost model
 * decides. */
#ifndef TW_OPS_CONTRACTION_RECIPE_H
#define TW_OPS_CONTRACTION_RECIPE_H

#include "ops/contraction/problem.h"

enum { TW_MAX_PARTS = 15 }; /* a transposed convolution in three dimensions has the most */

/* to = prologue(from). All views have the same extents, and `to` is contiguous along the last. */
typedef struct tw_staging {
    tw_access to, from;
    const tw_expression *prologue; /* or NULL */
    const tw_access *operands;
    int operand_count;
} tw_staging;

typedef struct tw_recipe {
    tw_staging copies[2];
    int copy_count;
    int64_t staged_bytes; /* at the start of the workspace */

    /* They write disjoint parts of the output. The first is the deepest. With none, the recipe is not offered. */
    tw_contraction parts[TW_MAX_PARTS];
    int part_count;
} tw_recipe;

/* What a task's detail starts with. */
typedef struct tw_recipes {
    tw_recipe direct, staged, merged;
} tw_recipes;

/* ---- Building. Failures stick in the problem's arena. ---- */

/* Whether an input has a prologue, or cannot be loaded in whole vectors along `depth_axis`. Matrix units take 16-bit
 * tiles either way round, so for those `other_axis` does as well, unless it is -1. */
bool tw_side_is_awkward(const tw_side *side, int depth_axis, int other_axis);

typedef struct tw_margin {
    int64_t low, high;
    tw_padding_mode mode;
} tw_margin;

/* Lays side by side, in each row, the rows that a filter covers: row q gets rows q * stride + tap * dilation. */
typedef struct tw_row_fold {
    int64_t positions, taps, stride, dilation;
    tw_term run_positions; /* NULL unless a run chooses them */
} tw_row_fold;

/* The axes keep their order, but for the inner one. Rows along that start at multiples of 16 bytes. */
typedef struct tw_staged_layout {
    int inner_axis;
    bool joins_rows;                /* a row also takes in the next axis, with no gaps */
    tw_margin margins[TW_MAX_RANK]; /* padding that is written out; not zeros, if there is a prologue */
    tw_row_fold fold;               /* if it has taps: of the last two axes, between their margins */
} tw_staged_layout;

/* Adds the copy, and makes the side its result. */
void tw_recipe_stage(tw_recipe *recipe, tw_problem *problem, int side, const tw_staged_layout *layout);

/* `modes` has only the counts of axes set. */
void tw_recipe_add(tw_recipe *recipe, const tw_problem *problem, const tw_viewer *viewer, tw_contraction modes);

/* ---- The hooks of tw_operator ---- */

int tw_recipes_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_recipes_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_recipes_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);
void tw_recipes_explain(const tw_task *task, tw_text *text);

/* Whether the choice's kernel gives the contraction's `bias` or `moments`. */
bool tw_recipes_sums_channels(const tw_task *task, const tw_choice *choice);

/* What the tw_contraction_ hooks take. */
static inline tw_task tw_task_of_part(const tw_task *task, const tw_contraction *part) {
    tw_task own = *task;
    own.detail = part;
    return own;
}

/* One launch for a copy that has a prologue. */
tw_status tw_lower_prologue(const tw_staging *copy, tw_program *program);

#endif
