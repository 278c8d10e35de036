/* A contraction on a GPU: every instance of the target's tables is fitted and priced, and the chosen one lowered. */
#include "ops/contraction/depthwise.h"

static const tw_instance_table *const tables[] = {&tw_wgmma_instances,        &tw_wave_instances,
                                                  &tw_uniform_instances,      &tw_cdna_instances,
                                                  &tw_cdna_uniform_instances, &tw_rdna_instances};

/* A variant is parts * KINDS + kind. */
enum { DEPTHWISE = TW_COUNT(tables), KINDS };

enum { MOST_SWAPPED_PIXELS = 4096 };

/* If so, finds its atom. */
static bool is_offered(const tw_instance_table *table, const tw_instance *instance, const tw_contraction *contraction,
                       const tw_target *target, tw_atom *atom) {
    if (instance->loader == TW_PATCH && contraction->depth_axes == 1) return false;
    if (instance->group_width && (contraction->depth_axes == 1 || !contraction->batch_axes)) return false;
    if (!(instance->inputs & tw_dtype_size(contraction->a.dtype))) return false;
    if (!instance->is_swapped) return table->find_atom(instance, contraction, target, atom);
    tw_contraction swapped = *contraction; /* two kinds of fp8 change places too */
    swapped.a = contraction->b, swapped.b = contraction->a;
    return table->find_atom(instance, &swapped, target, atom);
}

/* The forms in which instances see a contraction. Each is worked out when it is first needed. */
typedef struct forms {
    const tw_task *task;
    struct form {
        bool is_known;
        const char *refusal;
        tw_operands operands;
    } plain, swapped, merged;
    int merged_width;
} forms;

static const struct form *form_for(forms *all, bool is_swapped, int group_width) {
    struct form *form = group_width ? &all->merged : is_swapped ? &all->swapped : &all->plain;
    tw_arena *arena = all->task->arena;
    if (group_width && all->merged_width != group_width) {
        form->refusal = tw_merge_groups(arena, &form_for(all, false, 0)->operands, group_width, &form->operands);
        all->merged_width = group_width;
    } else if (!group_width && !form->is_known) {
        tw_operands_of(arena, all->task->detail, is_swapped, &form->operands);
        form->is_known = true;
    }
    return form;
}

static const char *arrange(forms *all, int table, const tw_instance *instance, const tw_target *target,
                           tw_arrangement *arrangement) {
    const struct form *form = form_for(all, instance->is_swapped, instance->group_width);
    if (form->refusal) return form->refusal;
    return tw_arrange_atom(all->task->arena, tables[table], instance, &form->operands, target, arrangement);
}

/* A convolution of many pixels with its channels last gains nothing from a swap, and weighing one slows its plan. */
static bool is_worth_swapping(const tw_operands *plain, const int64_t *variables) {
    return !plain->a.geometry.slide_count || plain->out.along == TW_ROW || plain->a.along == TW_ROW ||
           tw_mode_size(&plain->out.geometry, TW_ROW, variables) <= MOST_SWAPPED_PIXELS;
}

int tw_contraction_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    forms all = {.task = task};
    const tw_operands *plain = &form_for(&all, false, 0)->operands;
    bool swaps = is_worth_swapping(plain, variables);
    int count = tw_depthwise_assess(plain, target, variables, choices);
    for (int i = 0; i < count; i++) choices[i].variant = DEPTHWISE;
    for (int t = 0; t < TW_COUNT(tables); t++) {
        for (int i = 0; i < tables[t]->count && count < TW_MAX_CHOICES; i++) {
            const tw_instance *instance = &tables[t]->instances[i];
            tw_arrangement arrangement;
            if (instance->is_swapped && !swaps) continue;
            if (!is_offered(tables[t], instance, task->detail, target, &arrangement.atom)) continue;
            tw_choice *choice = &choices[count++];
            *choice = (tw_choice){.name = instance->name, .instance = instance};
            choice->refusal = arrange(&all, t, instance, target, &arrangement);
            if (choice->refusal) continue;
            choice->seconds = tw_arrangement_seconds(&arrangement, target, variables);
            choice->variant = arrangement.schedule.parts * KINDS + t;
            choice->workspace_bytes = (size_t)(tw_partials_bytes(&arrangement) + tw_counters_bytes(&arrangement));
        }
    }
    return count;
}

tw_status tw_contraction_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    forms all = {.task = task};
    if (choice->variant == DEPTHWISE) return tw_depthwise_lower(&form_for(&all, false, 0)->operands, choice, program);
    tw_arrangement arrangement;
    int table = (int)(choice->variant % KINDS);
    const char *refusal = is_offered(tables[table], choice->instance, task->detail, program->target, &arrangement.atom)
                              ? arrange(&all, table, choice->instance, program->target, &arrangement)
                              : "it is not offered for these operands";
    if (refusal) return tw_fail(TW_UNSUPPORTED, "instance %s: %s", choice->name, refusal);
    arrangement.schedule.parts = (int)(choice->variant / KINDS);
    return tw_lower_arrangement(&arrangement, program);
}
