/* What a plan chose, and why. */
#include "plan/checks.h"
#include "plan/layout.h"
#include "plan/tuning.h"

#include <tilewave/inspect.h>

#include <stdio.h>

const char *tw_plan_instance(const tw_plan *plan) { return plan ? plan->instance : ""; }
int32_t tw_plan_candidate_count(const tw_plan *plan) { return plan ? plan->candidate_count : 0; }
int32_t tw_plan_kernel_count(const tw_plan *plan) { return plan ? plan->kernel_count : 0; }

const char *tw_device_advice(const tw_device *device) {
    tw_arena arena = {0};
    const char *advice = device ? tw_check_advice(device, NULL, &arena) : NULL;
    tw_arena_free(&arena);
    return advice ? advice : "";
}

static tw_status check_index(int32_t index, int count, const char *things) {
    if (index >= 0 && index < count) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "index is %d, but the plan has %d %s", index, count, things);
}

tw_status tw_plan_candidate(const tw_plan *plan, int32_t index, tw_candidate *candidate) {
    TW_REQUIRE(plan);
    TW_TRY(check_index(index, plan->candidate_count, "candidates"));
    const tw_choice *choice = &plan->candidates[index];
    tw_candidate ours = {0, choice->name, choice->refusal, choice->refusal ? 0 : choice->seconds};
    return tw_export_struct("candidate", &ours, sizeof ours, candidate);
}

static tw_kernel_info describe_kernel(const tw_launch *launch) {
    const tw_kernel *kernel = launch->kernel;
    const tw_resources *resources = &kernel->binary.resources;
    return (tw_kernel_info){.name = launch->name,
                            .source = launch->source,
                            .cache_key = kernel->key.hex,
                            .compiler_log = kernel->binary.log,
                            .threads = launch->threads,
                            .registers = resources->registers,
                            .shared_bytes = launch->shared_bytes + (int32_t)tw_max(resources->static_shared_bytes, 0),
                            .spill_bytes = resources->spill_bytes,
                            .stack_bytes = resources->stack_bytes,
                            .is_serialized = resources->is_serialized};
}

tw_status tw_plan_kernel(const tw_plan *plan, int32_t index, tw_kernel_info *info) {
    TW_REQUIRE(plan);
    TW_TRY(check_index(index, plan->kernel_count, "kernels"));
    tw_kernel_info ours = describe_kernel(plan->kernels[index]);
    return tw_export_struct("info", &ours, sizeof ours, info);
}

/* One line for each stretch of cells that share a route. */
static void explain_ranges(const tw_plan *plan, tw_text *text) {
    tw_print(text, "over the range:\n");
    int row = 1; /* the cells that differ only in the last range */
    for (int i = 0; i < TW_MAX_VARIABLES; i++)
        if (plan->bucket_counts[i] > 1) row = plan->bucket_counts[i];
    for (int cell = 0; cell < plan->cell_count; cell++) {
        if ((cell + 1) % row != 0 && plan->cells[cell] == plan->cells[cell + 1]) continue;
        int64_t sizes[TW_MAX_VARIABLES];
        tw_cell_sizes(plan, cell, sizes);
        for (int i = 0; i < TW_MAX_VARIABLES; i++)
            if (plan->bucket_counts[i] > 1)
                tw_print(text, "  %s <= %lld", plan->task.variables[i].name, (long long)sizes[i]);
        tw_print(text, ": %s\n", plan->cells[cell]->choice.name);
    }
}

static void explain_candidates(const tw_plan *plan, tw_text *text) {
    tw_print(text, "instances:\n");
    for (int i = 0; i < plan->candidate_count; i++) {
        const tw_choice *choice = &plan->candidates[i];
        if (choice->refusal)
            tw_print(text, "  %-32s refused: %s\n", choice->name, choice->refusal);
        else
            tw_print(text, "  %-32s %.1f us estimated\n", choice->name, 1e6 * choice->seconds);
    }
}

static void explain_kernel(const tw_launch *launch, tw_text *text) {
    tw_kernel_info info = describe_kernel(launch);
    tw_print(text, "kernel %s: %d threads, %d shared bytes", info.name, info.threads, info.shared_bytes);
    if (info.registers >= 0) tw_print(text, ", %d registers, %d bytes spilled", info.registers, info.spill_bytes);
    if (info.is_serialized) tw_print(text, ", matrix instructions serialised");
    tw_print(text, "\n  built by %s, cache key %s\n", launch->kernel->binary.compiler, info.cache_key);
}

size_t tw_plan_explain(const tw_plan *plan, char *buffer, size_t capacity) {
    tw_arena arena = {0};
    tw_text text = {.arena = &arena};
    if (plan) {
        tw_task task = plan->task;
        task.arena = &arena; /* the plan's own must not change */
        tw_print(&text, "%s on %s: %s, with %zu bytes of workspace\n", task.op->name, plan->device->name,
                 plan->instance, plan->workspace_bytes);
        if (plan->command) tw_print(&text, "command: tilewave %s\n", plan->command);
        if (plan->tuned_instance) tw_print(&text, "a tuning record prefers %s\n", plan->tuned_instance);
        if (plan->advice) tw_print(&text, "%s\n", plan->advice);
        tw_tuning_explain(plan->device, &text);
        task.op->explain(&task, &text);
        if (plan->candidate_count > 1) explain_candidates(plan, &text);
        if (plan->candidate_count > 1 && plan->cell_count > 1) explain_ranges(plan, &text);
        for (int i = 0; i < plan->kernel_count; i++) explain_kernel(plan->kernels[i], &text);
    }
    size_t length = text.length;
    if (buffer) snprintf(buffer, capacity, "%s", tw_text_string(&text));
    tw_arena_free(&arena);
    return length;
}
