/* Recipes on a GPU. A choice is an instance for the first part of a recipe; the other parts follow it where they can.
 */
#include "ops/contraction/recipe.h"

#include "jit/prelude.h"
#include "ops/contraction/direct.h"
#include "ops/permute/copy.h"

/* The leader's instance, if it serves, and otherwise the cheapest that needs no workspace. NULL if there is none. */
static const tw_choice *follow(const tw_choice *leader, const tw_choice *choices, int count) {
    const tw_choice *cheapest = NULL;
    for (const tw_choice *choice = choices; choice < choices + count; choice++) {
        if (choice->refusal) continue;
        if (choice->instance == leader->instance) return choice;
        if (!choice->workspace_bytes && (!cheapest || choice->seconds < cheapest->seconds)) cheapest = choice;
    }
    return cheapest;
}

/* The lowest bit of a variant says whether the kernel is a direct one. Those find their own way with narrow groups. */
static int assess_part(const tw_task *task, const tw_contraction *part, const tw_target *target,
                       const int64_t *variables, tw_choice *choices) {
    const tw_recipes *recipes = task->detail;
    tw_task own = tw_task_of_part(task, part);
    bool has_merged_groups = part == recipes->merged.parts && part->is_filter_gradient;
    int direct = has_merged_groups || (task->is_batch_invariant && part->depth_axes == 1)
                     ? 0
                     : tw_direct_assess(task->arena, part, target, variables, choices);
    int count = direct + tw_contraction_assess(&own, target, variables, choices + direct);
    for (int i = 0; i < count; i++) choices[i].variant = 2 * choices[i].variant + (i < direct);
    return count;
}

static tw_status lower_part(const tw_task *task, const tw_contraction *part, tw_choice choice, tw_program *program) {
    tw_task own = tw_task_of_part(task, part);
    bool is_direct = choice.variant % 2;
    choice.variant /= 2;
    return is_direct ? tw_direct_lower(part, &choice, program) : tw_contraction_lower(&own, &choice, program);
}

/* A later part is always fitted to the largest size, since lowering is told no other. */
static int assess_follower(const tw_task *task, const tw_contraction *part, const tw_target *target,
                           tw_choice *choices) {
    int64_t largest[TW_MAX_VARIABLES];
    for (int i = 0; i < TW_MAX_VARIABLES; i++) largest[i] = task->variables[i].max;
    return assess_part(task, part, target, largest, choices);
}

static int assess_recipe(const tw_task *task, const tw_recipe *recipe, const tw_target *target,
                         const int64_t *variables, tw_choice *choices) {
    if (!recipe->part_count) return 0;
    int count = assess_part(task, &recipe->parts[0], target, variables, choices);
    double share = 1;
    for (int i = 0; i < TW_MAX_VARIABLES; i++)
        if (task->variables[i].min < task->variables[i].max)
            share *= (double)variables[i] / (double)task->variables[i].max;
    for (int part = 1; part < recipe->part_count; part++) {
        tw_choice others[TW_MAX_CHOICES];
        int other_count = assess_follower(task, &recipe->parts[part], target, others);
        for (tw_choice *choice = choices; choice < choices + count; choice++) {
            const tw_choice *follower = follow(choice, others, other_count);
            if (!follower && !choice->refusal) choice->refusal = "no instance serves one of the output's phases";
            if (choice->refusal) continue;
            choice->seconds += share * follower->seconds;
            choice->workspace_bytes += follower->workspace_bytes;
        }
    }
    return count;
}

enum { DIRECT, STAGED, MERGED, RECIPES };

static const tw_recipe *recipe_of(const tw_task *task, int64_t number) {
    const tw_recipes *recipes = task->detail;
    return number == DIRECT ? &recipes->direct : number == STAGED ? &recipes->staged : &recipes->merged;
}

static const char *name_in(tw_arena *arena, int recipe, const char *name) {
    if (recipe == DIRECT) return name;
    tw_text text = {.arena = arena};
    tw_print(&text, "%s+%s", name, recipe == STAGED ? "staged" : "merged");
    return tw_text_string(&text);
}

/* The lowest digit of a variant is its recipe. Refusals are listed for the first recipe only. */
int tw_recipes_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    int count = 0;
    for (int number = 0; number < RECIPES; number++) {
        const tw_recipe *recipe = recipe_of(task, number);
        if (!recipe->part_count || recipe->parts[0].b_prologue) continue;
        double copy_seconds = 0;
        for (const tw_staging *copy = recipe->copies; copy < recipe->copies + recipe->copy_count; copy++)
            copy_seconds +=
                target->costs->staging_factor * tw_copy_seconds(task->arena, target, &copy->to, &copy->from, variables);
        tw_choice own[TW_MAX_CHOICES];
        int own_count = assess_recipe(task, recipe, target, variables, own);
        bool is_first = count == 0;
        for (tw_choice *choice = own; choice < own + own_count && count < TW_MAX_CHOICES; choice++) {
            if (choice->refusal && !is_first) continue;
            choice->name = name_in(task->arena, number, choice->name);
            choice->seconds += copy_seconds;
            choice->workspace_bytes += (size_t)recipe->staged_bytes;
            choice->variant = RECIPES * choice->variant + number;
            choices[count++] = *choice;
        }
    }
    return count;
}

bool tw_recipes_sums_channels(const tw_task *task, const tw_choice *choice) {
    if (choice->variant / RECIPES % 2) return recipe_of(task, DIRECT)->parts->is_filter_gradient;
    return tw_contraction_sums_moments(&(tw_choice){.variant = choice->variant / RECIPES / 2});
}

tw_status tw_recipes_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_recipe *recipe = recipe_of(task, choice->variant % RECIPES);
    tw_reserve_workspace(program, recipe->staged_bytes);
    for (const tw_staging *copy = recipe->copies; copy < recipe->copies + recipe->copy_count; copy++)
        TW_TRY(copy->prologue ? tw_lower_prologue(copy, program) : tw_add_copy(program, &copy->to, &copy->from));

    tw_choice leader = *choice, others[TW_MAX_CHOICES];
    leader.variant /= RECIPES;
    for (const tw_contraction *part = recipe->parts; part < recipe->parts + recipe->part_count; part++) {
        const tw_choice *own = &leader;
        if (part > recipe->parts) own = follow(&leader, others, assess_follower(task, part, program->target, others));
        TW_TRY(task->arena->status);
        TW_TRY(lower_part(task, part, *own, program));
    }
    return TW_OK;
}
