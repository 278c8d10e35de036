/* A contraction on a GPU: every instance of the target's tables is fitted and priced, and the chosen one lowered. */
#include "ops/contraction/arrangement.h"

static const tw_instance_table *const tables[] = {&tw_wgmma_instances};

static bool is_offered(const tw_instance_table *table, const tw_instance *instance, const tw_contraction *contraction,
                       const tw_target *target) {
    tw_atom atom;
    return (instance->inputs & tw_dtype_size(contraction->a.dtype)) &&
           table->find_atom(instance, contraction, target, &atom);
}

int tw_contraction_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const tw_contraction *contraction = task->detail;
    tw_operands operands[2];
    tw_operands_of(task->arena, contraction, false, &operands[0]);
    tw_operands_of(task->arena, contraction, true, &operands[1]);
    int count = 0;
    for (int t = 0; t < TW_COUNT(tables); t++) {
        for (int i = 0; i < tables[t]->count && count < TW_MAX_CHOICES; i++) {
            const tw_instance *instance = &tables[t]->instances[i];
            if (!is_offered(tables[t], instance, contraction, target)) continue;
            tw_arrangement arrangement;
            tw_choice *choice = &choices[count++];
            *choice = (tw_choice){.name = instance->name, .instance = instance};
            choice->refusal =
                tw_arrange(task->arena, tables[t], instance, &operands[instance->is_swapped], target, &arrangement);
            if (choice->refusal) continue;
            choice->seconds = tw_arrangement_seconds(&arrangement, target, variables);
            choice->variant = arrangement.schedule.parts * TW_COUNT(tables) + t;
            choice->workspace_bytes = (size_t)(tw_partials_bytes(&arrangement) + tw_counters_bytes(&arrangement));
        }
    }
    return count;
}

tw_status tw_contraction_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_instance *instance = choice->instance;
    tw_operands operands;
    tw_arrangement arrangement;
    tw_operands_of(task->arena, task->detail, instance->is_swapped, &operands);
    const char *refusal = tw_arrange(task->arena, tables[choice->variant % TW_COUNT(tables)], instance, &operands,
                                     program->target, &arrangement);
    if (refusal) return tw_fail(TW_UNSUPPORTED, "instance %s: %s", instance->name, refusal);
    arrangement.schedule.parts = (int)(choice->variant / TW_COUNT(tables));
    return tw_lower_wavelet(&arrangement, program);
}
