/* A contraction on the CPU: its views become plain numbers, and each class of sizes gets a schedule. */
#include "ops/contraction/problem.h"

#include "core/dtype.h"
#include "core/integer.h"
#include "cpu/contract.h"

#include <string.h>

/* A run takes the first schedule whose limit neither its batch nor its rows exceed, so that a plan for a range
 * still treats a single row as a matrix-vector product. */
static const int64_t size_limits[] = {1, 12, 64, INT64_MAX};

typedef struct cpu_plan {
    tw_cpu_contraction problem;
    tw_cpu_expression prologues[2];
    tw_term extents[TW_CPU_MAX_AXES];
    int schedule_count;
    struct {
        int64_t largest[TW_MAX_VARIABLES];
        tw_schedule *schedule;
    } sizes[TW_COUNT(size_limits)];
} cpu_plan;

static void evaluate_extents(const cpu_plan *plan, const int64_t *variables, int64_t *extents) {
    for (int axis = 0; axis < plan->problem.axis_count; axis++)
        extents[axis] = tw_term_evaluate(plan->extents[axis], variables);
}

static bool covers(const int64_t *largest, const int64_t *variables) {
    for (int i = 0; i < TW_MAX_VARIABLES; i++)
        if (variables[i] > largest[i]) return false;
    return true;
}

static void run(const void *state, const tw_call *call) {
    const cpu_plan *plan = state;
    int chosen = 0;
    while (chosen < plan->schedule_count - 1 && !covers(plan->sizes[chosen].largest, call->variables)) chosen++;
    int64_t extents[TW_CPU_MAX_AXES];
    evaluate_extents(plan, call->variables, extents);
    tw_cpu_contract(plan->sizes[chosen].schedule, extents, call);
}

static void pack(const void *state, const tw_call *call, void *packed) {
    const cpu_plan *plan = state;
    tw_call largest = *call;
    memcpy(largest.variables, plan->sizes[0].largest, sizeof largest.variables);
    int64_t extents[TW_CPU_MAX_AXES];
    evaluate_extents(plan, largest.variables, extents);
    tw_cpu_pack_weights(plan->sizes[0].schedule, extents, &largest, packed);
}

/* An access has all modes but one, in order. */
static void list_axes(cpu_plan *plan, const tw_access *access, tw_mode absent, int *axes) {
    for (int mode = 0, rank = 0; mode < TW_MODE_COUNT; mode++) {
        for (int i = 0; mode != (int)absent && i < plan->problem.modes[mode].count; i++, rank++) {
            axes[rank] = plan->problem.modes[mode].axes[i];
            plan->extents[axes[rank]] = tw_extent(access->view, rank);
        }
    }
}

/* One of the three tensors, with the expression that is applied to its elements, or NULL. */
typedef struct side {
    const tw_access *access;
    tw_mode absent;
    const tw_expression *expression;
    const tw_access *operands;
} side;

static void describe_side(const tw_task *task, cpu_plan *plan, side given, tw_cpu_operand *own,
                          tw_cpu_expression *expression) {
    const tw_contraction *contraction = task->detail;
    int axes[TW_CPU_MAX_AXES] = {0}, axis_count = plan->problem.axis_count;
    list_axes(plan, given.access, given.absent, axes);
    bool has_prologue = given.expression && given.absent != TW_MODE_DEPTH;
    tw_operand_describe(task->arena, given.access, axes, axis_count, has_prologue, own);
    if (!given.expression) return;
    expression->program = given.expression;
    for (int i = 0; i < contraction->operand_count; i++) {
        const bool is_named = tw_expression_uses(given.expression, i) || tw_expression_assigns(given.expression, i);
        if (!given.operands[i].view || !is_named) continue;
        tw_cpu_operand *tensor = TW_NEW(task->arena, tw_cpu_operand, 1);
        if (tensor) tw_operand_describe(task->arena, &given.operands[i], axes, axis_count, has_prologue, tensor);
        expression->tensors[i] = tensor;
        expression->tensor_count++;
    }
    if (has_prologue) own->prologue = expression;
}

static tw_status describe_problem(const tw_task *task, cpu_plan *plan) {
    const tw_contraction *contraction = task->detail;
    tw_cpu_contraction *problem = &plan->problem;
    const int counts[] = {contraction->batch_axes, contraction->row_axes, contraction->column_axes,
                          contraction->depth_axes};
    for (int mode = 0; mode < TW_MODE_COUNT; mode++) {
        if (problem->axis_count + counts[mode] > TW_CPU_MAX_AXES)
            return tw_fail(TW_UNSUPPORTED, "the CPU contracts over at most %d axes", TW_CPU_MAX_AXES);
        for (tw_axes *axes = &problem->modes[mode]; axes->count < counts[mode];)
            axes->axes[axes->count++] = problem->axis_count++;
    }
    problem->accumulator = tw_dtype_accumulator(contraction->a.dtype);
    problem->is_b_packed = task->packs_weights, problem->is_batch_invariant = task->is_batch_invariant;
    describe_side(task, plan,
                  (side){&contraction->a, TW_MODE_COLUMN, contraction->prologue, contraction->prologue_operands},
                  &problem->a, &plan->prologues[0]);
    describe_side(task, plan,
                  (side){&contraction->b, TW_MODE_ROW, contraction->b_prologue, contraction->b_prologue_operands},
                  &problem->b, &plan->prologues[1]);
    describe_side(task, plan, (side){&contraction->out, TW_MODE_DEPTH, contraction->epilogue, contraction->operands},
                  &problem->out, &problem->epilogue);
    problem->skips_padding = contraction->skips_padding && problem->a.is_padded && problem->accumulator != TW_I32;
    return task->arena->status;
}

/* "avx2_outer_384x256x256": the level, the form, and a block's rows, columns and depth. */
static const char *name_schedule(tw_arena *arena, const tw_schedule *schedule) {
    static const char *const forms[TW_FORM_COUNT] = {"outer", "lanes", "dot", "row", "plane"};
    tw_text name = {.arena = arena};
    tw_print(&name, "%s_%s", tw_cpu_level_name(tw_cpu_level()), forms[schedule->form]);
    for (int mode = TW_MODE_ROW; mode < TW_MODE_COUNT; mode++)
        tw_print(&name, "%s%lld", mode == TW_MODE_ROW ? "_" : "x",
                 (long long)tw_axes_size(&schedule->modes[mode], schedule->block));
    return tw_text_string(&name);
}

tw_status tw_contraction_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    cpu_plan *plan = TW_NEW(task->arena, cpu_plan, 1);
    if (!plan) return task->arena->status;
    TW_TRY(describe_problem(task, plan));
    *job = (tw_cpu_job){.state = plan, .run = run, .pack = pack};

    for (int i = 0; i < TW_COUNT(size_limits); i++) {
        int64_t *largest = plan->sizes[plan->schedule_count].largest;
        bool is_possible = true, is_last = true;
        for (int v = 0; v < TW_MAX_VARIABLES; v++) {
            const tw_variable *variable = &task->variables[v];
            bool is_limited = v <= TW_VARIABLE_M && variable->min < variable->max;
            largest[v] = is_limited ? tw_min(variable->max, size_limits[i]) : variable->max;
            is_possible &= largest[v] >= variable->min;
            is_last &= largest[v] == variable->max;
        }
        if (!is_possible || (!is_last && plan->problem.is_b_packed)) continue; /* one schedule, one packed format */

        tw_schedule *schedule = plan->sizes[plan->schedule_count++].schedule = TW_NEW(task->arena, tw_schedule, 1);
        if (!schedule) return task->arena->status;
        int64_t extents[TW_CPU_MAX_AXES];
        evaluate_extents(plan, largest, extents);
        tw_schedule_make(&plan->problem, extents, max_threads, schedule);
        job->workspace_bytes =
            (size_t)tw_max((int64_t)job->workspace_bytes, schedule->workers * (int64_t)schedule->worker_bytes);
        if (!is_last) continue;
        job->name = name_schedule(task->arena, schedule);
        if (task->packs_weights) job->packed_bytes = (size_t)(schedule->panels.elements * schedule->element_bytes);
        break;
    }
    return task->arena->status;
}
