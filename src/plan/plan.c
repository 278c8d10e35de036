/* The life of a plan. */
#include "plan/checks.h"
#include "plan/layout.h"
#include "plan/tuning.h"

#include <tilewave/inspect.h>

#include <string.h>

static tw_status import_options(tw_plan *plan, const tw_plan_options *theirs) {
    tw_plan_options *options = &plan->options;
    if (!theirs) return TW_OK;
    TW_TRY(tw_import_struct("options", options, sizeof *options, TW_SIZE_THROUGH(tw_plan_options, instance), theirs));
    if (options->max_sms < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "options.max_sms is %d; it cannot be negative", options->max_sms);
    if (options->max_workspace.is_set && options->max_workspace.value < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "options.max_workspace is %lld; it cannot be negative",
                       (long long)options->max_workspace.value);
    if (options->max_sms) plan->target.sms = (int)tw_min(plan->target.sms, options->max_sms);
    if (options->instance) options->instance = tw_arena_string(&plan->arena, options->instance);
    return plan->arena.status;
}

/* Each thread has a part of the workspace, so a limit on it costs threads. */
static tw_status prepare_on_cpu(tw_plan *plan) {
    const tw_operator *op = plan->task.op;
    if (!op->prepare_cpu) return tw_fail(TW_UNSUPPORTED, "the CPU cannot run a %s; sim:ARCH can", op->name);
    tw_cpu_job *job = &plan->job;
    tw_size limit = plan->options.max_workspace;
    for (int threads = plan->target.sms;; threads /= 2) {
        TW_TRY(op->prepare_cpu(&plan->task, threads, job));
        if (!limit.is_set || job->workspace_bytes <= (size_t)limit.value) break;
        if (threads == 1)
            return tw_fail(TW_UNSUPPORTED, "this %s needs %zu bytes of workspace on the CPU, and max_workspace is %lld",
                           op->name, job->workspace_bytes, (long long)limit.value);
    }
    if (plan->options.instance && strcmp(plan->options.instance, job->name) != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "cpu has no %s instance \"%s\"; it has %s", op->name,
                       plan->options.instance, job->name);
    plan->instance = job->name;
    plan->workspace_bytes = job->workspace_bytes;
    plan->candidates = TW_NEW(&plan->arena, tw_choice, 1);
    if (plan->candidates) plan->candidates[plan->candidate_count++] = (tw_choice){.name = job->name};
    return plan->arena.status;
}

/* A device that is not there stands for any model of its architecture and size. */
static tw_tuning_key tuning_key(const tw_plan *plan) {
    const char *model = plan->device->backend == &tw_offline_backend ? NULL : plan->device->model;
    return (tw_tuning_key){plan->target.name, plan->device->target.sms, plan->command, model};
}

/* The task's command, with the options that bear on the choice. */
static const char *command_of(tw_plan *plan) {
    if (!plan->task.command) return NULL;
    const tw_plan_options *options = &plan->options;
    tw_text text = {.arena = &plan->arena};
    tw_print(&text, "%s", plan->task.command);
    if (options->batch_invariant) tw_print(&text, " --batch-invariant");
    if (options->max_sms) tw_print(&text, " --max-sms %d", options->max_sms);
    if (options->max_workspace.is_set)
        tw_print(&text, " --max-workspace %lld", (long long)options->max_workspace.value);
    return tw_text_string(&text);
}

static tw_status fill_plan(tw_plan *plan, tw_task_builder build, const void *problem, const tw_plan_options *options) {
    TW_TRY(import_options(plan, options));
    plan->task.is_batch_invariant = plan->options.batch_invariant;
    TW_TRY(build(problem, &plan->task));
    TW_TRY(plan->arena.status);
    plan->advice = tw_check_advice(plan->device, plan->task.family, &plan->arena);
    if (plan->advice) plan->target.capabilities &= ~plan->target.unproven;
    plan->command = command_of(plan);
    TW_TRY(plan->arena.status);
    if (plan->command && !plan->target.trial_of) {
        /* Before the choice, so that a problem which cannot be planned is logged too. */
        tw_device_log(plan->device, plan->command, plan->options.instance, &plan->arena);
        tw_tuning_key key = tuning_key(plan);
        if (plan->device->compiler && !plan->options.instance && !plan->options.batch_invariant)
            plan->tuned_instance = tw_tuning_find(plan->device, &key, &plan->arena);
    }
    if (plan->options.packed_weights) TW_TRY(tw_plan_request_packing(plan));
    TW_TRY(plan->device->compiler ? tw_plan_choose(plan) : prepare_on_cpu(plan));
    if (plan->options.packed_weights) tw_plan_adopt_packing(plan);
    return plan->arena.status;
}

tw_status tw_plan_create_for(tw_device *device, tw_target target, tw_task_builder build, const void *problem,
                             const tw_plan_options *options, tw_plan **plan) {
    tw_arena arena = {0};
    tw_plan *made = TW_NEW(&arena, tw_plan, 1);
    if (!made) return arena.status;
    *made = (tw_plan){arena, device, target, .task.arena = &made->arena};
    tw_status status = fill_plan(made, build, problem, options);
    if (made->arena.status == TW_OUT_OF_MEMORY) /* whatever else went wrong followed from that */
        status = tw_fail(TW_OUT_OF_MEMORY, "out of host memory while planning");
    if (status == TW_OK)
        *plan = made;
    else
        tw_plan_destroy(made);
    return status;
}

tw_status tw_plan_create(tw_device *device, tw_task_builder build, const void *problem, const tw_plan_options *options,
                         tw_plan **plan) {
    TW_REQUIRE(plan);
    *plan = NULL;
    TW_REQUIRE(device);
    tw_target target = tw_device_target(device);
    TW_TRY(tw_plan_create_for(device, target, build, problem, options, plan));
    if (device->backend != &tw_offline_backend || !target.unproven || (options && options->instance)) return TW_OK;

    /* What is compiled ahead must also serve a card that has not been checked. Kernels outlast their plans. */
    tw_plan *unchecked = NULL;
    target.capabilities &= ~target.unproven;
    if (tw_plan_create_for(device, target, build, problem, options, &unchecked) == TW_OK) tw_plan_destroy(unchecked);
    return TW_OK;
}

tw_status tw_plan_task(const tw_plan *plan, const tw_operator *op, const tw_task **task) {
    TW_REQUIRE(plan);
    if (plan->task.op != op)
        return tw_fail(TW_INVALID_ARGUMENT, "the plan is for a %s, not a %s", plan->task.op->name, op->name);
    *task = &plan->task;
    return TW_OK;
}

tw_status tw_plan_record(const tw_plan *plan, double seconds) {
    TW_REQUIRE(plan);
    if (!(seconds > 0 && seconds < 1e9))
        return tw_fail(TW_INVALID_ARGUMENT, "seconds is %g, which is no run's time", seconds);
    if (!plan->command) return tw_fail(TW_UNSUPPORTED, "this %s has no tuning records", plan->task.op->name);
    for (const tw_variable *variable = plan->task.variables; variable < plan->task.variables + TW_MAX_VARIABLES;
         variable++)
        if (variable->name && variable->min < variable->max)
            return tw_fail(TW_UNSUPPORTED, "%s is a range, and a tuning record is for one size", variable->name);
    tw_tuning_key key = tuning_key(plan);
    return tw_tuning_add(plan->device, &key, plan->instance, seconds);
}

size_t tw_plan_workspace_size(const tw_plan *plan) { return plan ? plan->workspace_bytes : 0; }

void tw_plan_destroy(tw_plan *plan) {
    if (!plan) return;
    for (tw_route *route = plan->routes; route; route = route->next)
        for (int i = 0; i < route->program.launch_count; i++) tw_kernel_drop(route->program.launches[i]);
    tw_arena_free(&plan->arena);
}
