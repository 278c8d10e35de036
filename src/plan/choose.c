/* Choosing an instance for every size in a task's range. */
#include "plan/kernels.h"
#include "plan/layout.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A route that is taken already saves a compile, which is worth this much time at another size. */
static const double REUSE_ALLOWANCE = 1.05;

/* On a target whose instances nobody has timed, one that spills gives way to any within this factor of its estimate. */
static const double SPILL_ALLOWANCE = 3;

/* Whether a route's kernels will be compiled once all are chosen, or must be at hand now. */
typedef enum supply { COMPILED_LATER, CACHED_ONLY } supply;

/* Every cell is priced while planning. Two ranges of any width fit; more are cut more coarsely. */
enum { MOST_CELLS = 1 << 14 };

static tw_status make_cells(tw_plan *plan) {
    int *counts = plan->bucket_counts;
    for (int i = 0; i < TW_MAX_VARIABLES; i++) {
        const tw_variable *variable = &plan->task.variables[i];
        plan->first_buckets[i] = variable->name ? tw_bucket_of(variable->min) : 0;
        counts[i] = variable->name ? tw_bucket_of(variable->max) - plan->first_buckets[i] + 1 : 1;
    }
    for (;;) {
        int finest = 0;
        plan->cell_count = 1;
        for (int i = 0; i < TW_MAX_VARIABLES; i++) {
            plan->cell_count *= counts[i];
            if (counts[i] > counts[finest]) finest = i;
        }
        if (plan->cell_count <= MOST_CELLS) break;
        counts[finest] = (counts[finest] + 1) / 2;
        plan->bucket_shifts[finest]++;
    }
    plan->cells = TW_NEW(&plan->arena, tw_route *, plan->cell_count);
    return plan->arena.status;
}

void tw_cell_sizes(const tw_plan *plan, int cell, int64_t *variables) {
    for (int i = TW_MAX_VARIABLES - 1; i >= 0; cell /= plan->bucket_counts[i--]) {
        int bucket = cell % plan->bucket_counts[i];
        bool is_last = bucket == plan->bucket_counts[i] - 1;
        int top = plan->first_buckets[i] + ((bucket + 1) << plan->bucket_shifts[i]) - 1;
        variables[i] = is_last ? plan->task.variables[i].max : tw_bucket_top(top);
    }
}

static const char *workspace_refusal(tw_plan *plan, size_t bytes) {
    tw_size limit = plan->options.max_workspace;
    if (!limit.is_set || bytes <= (size_t)limit.value) return NULL;
    tw_text text = {.arena = &plan->arena};
    tw_print(&text, "it needs %lld bytes of workspace, and max_workspace is %lld", (long long)bytes,
             (long long)limit.value);
    return tw_text_string(&text);
}

static double rank_of(const tw_plan *plan, const tw_choice *choice) {
    return plan->tuned_instance && strcmp(choice->name, plan->tuned_instance) == 0 ? -1 : choice->seconds;
}

/* Those that can serve come first: the tuned one, then the cheapest. Ties keep the operator's order. */
static int rank_choices(tw_plan *plan, int cell, tw_choice *choices) {
    int64_t variables[TW_MAX_VARIABLES];
    tw_cell_sizes(plan, cell, variables);
    tw_choice assessed[TW_MAX_CHOICES];
    struct {
        double rank;
        const tw_choice *choice;
    } order[TW_MAX_CHOICES];
    int count = plan->task.op->assess(&plan->task, &plan->target, variables, assessed);
    for (int i = 0; i < count; i++) {
        tw_choice *choice = &assessed[i];
        if (!choice->refusal) choice->refusal = workspace_refusal(plan, choice->workspace_bytes);
        double rank = choice->refusal ? INFINITY : fmin(rank_of(plan, choice), DBL_MAX);
        int place = i;
        for (; place > 0 && rank < order[place - 1].rank; place--) order[place] = order[place - 1];
        order[place].rank = rank;
        order[place].choice = choice;
    }
    for (int i = 0; i < count; i++) choices[i] = *order[i].choice;
    return count;
}

static tw_route *find_route(const tw_plan *plan, const tw_choice *choice) {
    tw_route *route = plan->routes;
    while (route && (route->choice.instance != choice->instance || route->choice.variant != choice->variant))
        route = route->next;
    return route;
}

static tw_status lower_route(tw_plan *plan, const tw_choice *choice, tw_route **result) {
    tw_route *route = TW_NEW(&plan->arena, tw_route, 1);
    if (!route) return TW_OUT_OF_MEMORY;
    *route = (tw_route){*choice, {.arena = &plan->arena, .target = &plan->target}, .next = plan->routes};
    TW_TRY(plan->task.op->lower(&plan->task, choice, &route->program));
    TW_TRY(plan->arena.status);
    *result = plan->routes = route;

    int64_t argument_bytes = 0;
    for (int i = 0; i < route->program.launch_count; i++)
        argument_bytes += tw_round_up((int64_t)route->program.launches[i]->argument_bytes, TW_MAP_BYTES);
    route->refusal = argument_bytes > TW_MAX_PROGRAM_ARGUMENT_BYTES
                         ? "its kernels take over 32 KiB of arguments"
                         : workspace_refusal(plan, route->program.workspace_bytes);
    return TW_OK;
}

static bool is_wanted(const tw_plan *plan, const tw_choice *choice) {
    return !plan->options.instance || strcmp(choice->name, plan->options.instance) == 0;
}

static tw_status fail_to_choose(tw_plan *plan, const tw_choice *choices, int count, tw_status status) {
    const char *forced = plan->options.instance, *op = plan->task.op->name, *device = plan->device->name;
    tw_text names = {.arena = &plan->arena};
    for (int i = 0; i < count; i++) {
        const tw_choice *choice = &choices[i];
        tw_print(&names, "%s%s", i ? ", " : "", choice->name);
        if (!is_wanted(plan, choice)) continue;
        if (forced) return tw_fail(status, "instance %s cannot serve this %s: %s", forced, op, choice->refusal);
        return tw_fail(status, "no instance can serve this %s on %s; %s was refused because %s", op, device,
                       choice->name, choice->refusal);
    }
    if (!forced) return tw_fail(TW_UNSUPPORTED, "%s has no instance of %s for its inputs' types", device, op);
    return tw_fail(TW_INVALID_ARGUMENT, "%s has no %s instance \"%s\"; it has %s", device, op, forced,
                   tw_text_string(&names));
}

/* Takes the first of the ranked choices that holds up when lowered, and marks those before it as refused. */
static tw_status take_first(tw_plan *plan, tw_choice *choices, int count, supply source, tw_route **taken) {
    tw_status failure = TW_UNSUPPORTED;
    for (int i = 0; i < count; i++) {
        if (choices[i].refusal || !is_wanted(plan, &choices[i])) continue;
        tw_route *route = find_route(plan, &choices[i]);
        if (!route) TW_TRY(lower_route(plan, &choices[i], &route));
        if (source == CACHED_ONLY && !route->refusal && !route->is_taken) {
            tw_status status =
                tw_kernels_acquire(plan->device, route->program.launches, route->program.launch_count, false);
            if (status != TW_OK && status != TW_NO_COMPILER) return status;
            if (status != TW_OK) route->refusal = tw_arena_string(&plan->arena, tw_last_error());
        }
        if (!route->refusal) {
            route->is_taken = true;
            *taken = route;
            return TW_OK;
        }
        choices[i].refusal = route->refusal;
        if (source == CACHED_ONLY) failure = TW_NO_COMPILER;
        if (plan->options.batch_invariant)
            return tw_fail(failure, "batch_invariant needs instance %s, but %s", choices[i].name, route->refusal);
    }
    return fail_to_choose(plan, choices, count, failure);
}

static tw_route *reusable_route(const tw_plan *plan, const tw_choice *choices, int count) {
    for (int i = 0; i < count && !choices[i].refusal && choices[i].seconds <= REUSE_ALLOWANCE * choices[0].seconds;
         i++) {
        tw_route *route = find_route(plan, &choices[i]);
        if (route && route->is_taken) return route;
    }
    return NULL;
}

/* Moves the first choice that is not known to spill to the front, if one is near the best. */
static void pass_over_spills(const tw_plan *plan, tw_choice *choices, int count) {
    for (int i = 0; i < count && !choices[i].refusal && choices[i].seconds <= SPILL_ALLOWANCE * choices[0].seconds;
         i++) {
        const tw_route *route = find_route(plan, &choices[i]);
        if (route && route->spills) continue;
        const tw_choice clean = choices[i];
        memmove(choices + 1, choices, sizeof *choices * (size_t)i);
        choices[0] = clean;
        return;
    }
}

/* From the largest size down, so that it gets the very best. */
static tw_status fill_cells(tw_plan *plan, supply source) {
    tw_choice choices[TW_MAX_CHOICES];
    for (int cell = plan->cell_count - 1; cell >= 0; cell--) {
        int count = rank_choices(plan, cell, choices);
        TW_TRY(plan->arena.status);
        pass_over_spills(plan, choices, count);
        if (cell == plan->cell_count - 1) {
            plan->candidates = TW_NEW(&plan->arena, tw_choice, count);
            if (!plan->candidates) return plan->arena.status;
            memcpy(plan->candidates, choices, sizeof *choices * (size_t)count);
            plan->candidate_count = count;
        }
        plan->cells[cell] = reusable_route(plan, choices, count);
        if (!plan->cells[cell]) TW_TRY(take_first(plan, choices, count, source, &plan->cells[cell]));
    }
    return TW_OK;
}

/* Lists the launches of all taken routes as the plan's kernels. */
static tw_status gather_launches(tw_plan *plan) {
    int capacity = 0;
    plan->kernels = NULL;
    plan->kernel_count = 0;
    for (int cell = plan->cell_count - 1; cell >= 0; cell--) {
        const tw_program *program = &plan->cells[cell]->program;
        for (int i = 0; i < program->launch_count; i++) {
            int at = 0;
            while (at < plan->kernel_count && plan->kernels[at] != program->launches[i]) at++;
            plan->kernels = tw_arena_grow(&plan->arena, (void *)plan->kernels, sizeof(tw_launch *), at, &capacity);
            if (!plan->kernels) return plan->arena.status;
            if (at == plan->kernel_count) plan->kernels[plan->kernel_count++] = program->launches[i];
        }
    }
    return TW_OK;
}

static void keep_distinct_kernels(tw_plan *plan) {
    int kept = 0;
    for (int i = 0; i < plan->kernel_count; i++) {
        int at = 0;
        while (at < kept && plan->kernels[at]->kernel != plan->kernels[i]->kernel) at++;
        if (at == kept) plan->kernels[kept++] = plan->kernels[i];
    }
    plan->kernel_count = kept;
}

/* Marks the taken routes that the compiler has made spill, unless they were asked for. True if any is news. */
static bool finds_spills(tw_plan *plan) {
    bool is_news = false;
    for (tw_route *route = plan->routes; route && tw_is_amd(&plan->target); route = route->next) {
        if (!route->is_taken || route->spills || plan->options.instance || rank_of(plan, &route->choice) < 0) continue;
        for (int i = 0; i < route->program.launch_count; i++) {
            const tw_resources *resources = &route->program.launches[i]->kernel->binary.resources;
            route->spills |= resources->spill_bytes > 0 || resources->stack_bytes > 0;
        }
        is_news |= route->spills;
    }
    return is_news;
}

static tw_status choose_from(tw_plan *plan, supply source) {
    do {
        for (tw_route *route = plan->routes; route; route = route->next) {
            route->is_taken = false;
            for (int i = 0; i < route->program.launch_count; i++) tw_kernel_drop(route->program.launches[i]);
        }
        TW_TRY(fill_cells(plan, source));
        TW_TRY(gather_launches(plan));
        if (source == COMPILED_LATER) TW_TRY(tw_kernels_acquire(plan->device, plan->kernels, plan->kernel_count, true));
    } while (finds_spills(plan));
    keep_distinct_kernels(plan);
    plan->instance = plan->cells[plan->cell_count - 1]->choice.name;
    for (const tw_route *route = plan->routes; route; route = route->next)
        if (route->is_taken && route->program.workspace_bytes > plan->workspace_bytes)
            plan->workspace_bytes = route->program.workspace_bytes;
    return TW_OK;
}

tw_status tw_plan_choose(tw_plan *plan) {
    TW_TRY(make_cells(plan));
    const char *obstacle = "no_compile is set";
    if (!plan->options.no_compile) {
        tw_status status = choose_from(plan, COMPILED_LATER);
        if (status != TW_NO_COMPILER) return status;
        obstacle = tw_arena_string(&plan->arena, tw_last_error());
    }
    tw_status status = choose_from(plan, CACHED_ONLY);
    return status == TW_NO_COMPILER ? tw_fail(status, "%s, and %s", obstacle, tw_last_error()) : status;
}
