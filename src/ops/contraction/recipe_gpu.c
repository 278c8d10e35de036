/* Recipes on a GPU. A choice is an instance for the first part of a recipe; the other parts follow it where they can.
 */
#include "ops/contraction/recipe.h"

#include "jit/prelude.h"
#include "ops/permute/copy.h"

#include <math.h>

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

static int assess_part(const tw_task *task, const tw_contraction *part, const tw_target *target,
                       const int64_t *variables, tw_choice *choices) {
    tw_task own = tw_task_of_part(task, part);
    return tw_contraction_assess(&own, target, variables, choices);
}

/* A later part is always fitted to the largest size, since lowering is told no other. */
static int assess_follower(const tw_task *task, const tw_contraction *part, const tw_target *target,
                           tw_choice *choices) {
    return assess_part(task, part, target, (const int64_t[]){task->variables[0].max, task->variables[1].max}, choices);
}

static int assess_recipe(const tw_task *task, const tw_recipe *recipe, const tw_target *target,
                         const int64_t *variables, tw_choice *choices) {
    if (!recipe->part_count) return 0;
    int count = assess_part(task, &recipe->parts[0], target, variables, choices);
    double share = (double)variables[TW_VARIABLE_BATCH] / fmax((double)task->variables[TW_VARIABLE_BATCH].max, 1);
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

static const char *staged_name(tw_arena *arena, const char *name) {
    tw_text text = {.arena = arena};
    tw_print(&text, "%s+staged", name);
    return tw_text_string(&text);
}

/* The lowest bit of a variant says whether the choice is staged. Refusals are listed for one recipe only. */
int tw_recipes_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_recipes *recipes = task->detail;
    const tw_recipe *staged = &recipes->staged;
    bool offers_direct = recipes->direct.part_count && !recipes->direct.parts[0].b_prologue;
    int count = offers_direct ? assess_recipe(task, &recipes->direct, target, variables, choices) : 0;
    for (int i = 0; i < count; i++) choices[i].variant *= 2;

    double copy_seconds = 0;
    for (const tw_staging *copy = staged->copies; copy < staged->copies + staged->copy_count; copy++)
        copy_seconds += tw_copy_seconds(task->arena, target, &copy->to, &copy->from, variables);
    tw_choice others[TW_MAX_CHOICES];
    int other_count = assess_recipe(task, staged, target, variables, others);
    for (tw_choice *choice = others; choice < others + other_count && count < TW_MAX_CHOICES; choice++) {
        if (choice->refusal && offers_direct) continue;
        choice->name = staged_name(task->arena, choice->name);
        choice->seconds += copy_seconds;
        choice->workspace_bytes += (size_t)staged->staged_bytes;
        choice->variant = 2 * choice->variant + 1;
        choices[count++] = *choice;
    }
    return count;
}

tw_status tw_recipes_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_recipes *recipes = task->detail;
    const tw_recipe *recipe = choice->variant % 2 ? &recipes->staged : &recipes->direct;
    tw_reserve_workspace(program, recipe->staged_bytes);
    for (const tw_staging *copy = recipe->copies; copy < recipe->copies + recipe->copy_count; copy++)
        TW_TRY(copy->prologue ? tw_lower_prologue(copy, program) : tw_add_copy(program, &copy->to, &copy->from));

    tw_choice leader = *choice, others[TW_MAX_CHOICES];
    leader.variant /= 2;
    for (const tw_contraction *part = recipe->parts; part < recipe->parts + recipe->part_count; part++) {
        const tw_choice *own = &leader;
        if (part > recipe->parts) own = follow(&leader, others, assess_follower(task, part, program->target, others));
        TW_TRY(task->arena->status);
        tw_task part_task = tw_task_of_part(task, part);
        TW_TRY(tw_contraction_lower(&part_task, own, program));
    }
    return TW_OK;
}
