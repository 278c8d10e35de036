/* Running a plan: every check comes before the first launch. Nothing here allocates or takes a lock. */
#include "core/tensor.h"
#include "cpu/threads.h"
#include "plan/layout.h"

/* Regions are numbered as the task's buffers, and the workspace comes last. */
typedef struct run_state {
    const tw_plan *plan;
    const tw_call *call;
    tw_region regions[TW_MAX_BUFFERS + 1];
    int workspace;
} run_state;

tw_status tw_check_sizes(const tw_task *task, const tw_call *call) {
    for (int i = 0; i < TW_MAX_VARIABLES; i++) {
        const tw_variable *variable = &task->variables[i];
        if (variable->name && (call->variables[i] < variable->min || call->variables[i] > variable->max))
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %lld, but the plan's range is %lld to %lld", variable->name,
                           (long long)call->variables[i], (long long)variable->min, (long long)variable->max);
        if (task->multiples[i] > 1 && call->variables[i] % task->multiples[i])
            return tw_fail(TW_INVALID_ARGUMENT, "%s is %lld, but the plan is for multiples of %lld", variable->name,
                           (long long)call->variables[i], (long long)task->multiples[i]);
    }
    return TW_OK;
}

/* The region's tensor at this run's sizes. */
static tw_tensor tensor_of(const run_state *run, int region) {
    if (region == run->workspace) return (tw_tensor){TW_I8, 1, {(int64_t)run->plan->workspace_bytes}, {1}, 1, {0}};
    return tw_buffer_tensor(&run->plan->task.buffers[region], run->call->variables);
}

static const void *pointer_of(const run_state *run, int region) {
    return region == run->workspace ? run->call->workspace : run->call->buffers[region];
}

tw_status tw_check_pointer(const char *name, const void *pointer, tw_span span, int64_t alignment) {
    if (span.begin == span.end) return TW_OK;
    if (!pointer) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL, but it is not empty", name);
    if ((uintptr_t)pointer & (uintptr_t)(alignment - 1))
        return tw_fail(TW_INVALID_ARGUMENT, "%s is at %p, but the plan needs it aligned to %lld bytes", name, pointer,
                       (long long)alignment);
    return TW_OK;
}

static tw_status locate(run_state *run, int region, const char *name, int64_t alignment, bool is_writable) {
    tw_tensor tensor = tensor_of(run, region);
    tw_span span = tensor.dtype ? tw_tensor_span(&tensor) : (tw_span){0, 0};
    const void *pointer = pointer_of(run, region);
    uintptr_t address = (uintptr_t)pointer;
    run->regions[region] =
        (tw_region){name, address + (uintptr_t)span.begin, address + (uintptr_t)span.end, is_writable};
    return tw_check_pointer(name, pointer, span, alignment);
}

static tw_status check_apart(const run_state *run, int written, int other) {
    const tw_region *a = &run->regions[written], *b = &run->regions[other];
    if (a->end <= b->begin || b->end <= a->begin || a->begin == a->end || b->begin == b->end) return TW_OK;
    tw_tensor first = tensor_of(run, written), second = tensor_of(run, other);
    const tw_buffer *buffers = run->plan->task.buffers;
    bool may_coincide = written != run->workspace && other != run->workspace &&
                        (buffers[written].may_be_output || buffers[other].may_be_output);
    if (may_coincide && pointer_of(run, written) == pointer_of(run, other) && tw_tensor_same_layout(&first, &second))
        return TW_OK;
    tw_overlap overlap = tw_tensors_overlap(&first, pointer_of(run, written), &second, pointer_of(run, other));
    if (overlap == TW_DISJOINT) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s %s %s; %s", a->name, overlap == TW_UNDECIDED ? "may overlap" : "overlaps",
                   b->name,
                   may_coincide ? "in place, the two must have the same pointer and strides"
                                : "what a run writes must share no memory with another operand");
}

static tw_status check_memory(run_state *run) {
    const tw_plan *plan = run->plan;
    for (int i = 0; i < run->workspace; i++) {
        const tw_buffer *buffer = &plan->task.buffers[i];
        TW_TRY(locate(run, i, buffer->name, buffer->tensor.alignment, buffer->is_output));
    }
    if (run->call->workspace_size < plan->workspace_bytes)
        return tw_fail(TW_INVALID_ARGUMENT, "workspace_size is %zu, but the plan needs %zu bytes of workspace",
                       run->call->workspace_size, plan->workspace_bytes);
    TW_TRY(locate(run, run->workspace, "workspace", TW_MEMORY_ALIGNMENT, true));
    for (int written = 0; written <= run->workspace; written++)
        for (int other = 0; run->regions[written].is_writable && other <= run->workspace; other++)
            if (other != written) TW_TRY(check_apart(run, written, other));
    return TW_OK;
}

static const tw_program *program_for(const tw_plan *plan, const int64_t *variables) {
    int cell = 0;
    for (int i = 0; i < TW_MAX_VARIABLES; i++)
        if (plan->bucket_counts[i] > 1)
            cell = cell * plan->bucket_counts[i] +
                   ((tw_bucket_of(variables[i]) - plan->first_buckets[i]) >> plan->bucket_shifts[i]);
    return &plan->cells[cell]->program;
}

static tw_status launch_program(const run_state *run) {
    const tw_device *device = run->plan->device;
    const tw_call *call = run->call;
    const tw_program *program = program_for(run->plan, call->variables);
    _Alignas(TW_MAP_BYTES) char arguments[TW_MAX_PROGRAM_ARGUMENT_BYTES];
    tw_dispatch dispatches[TW_MAX_LAUNCHES];
    int count = 0;
    char *next = arguments;
    for (int i = 0; i < program->launch_count; i++) {
        const tw_launch *launch = program->launches[i];
        int64_t blocks = call->blocks ? tw_round_up(call->blocks, launch->cluster)
                                      : tw_term_evaluate(launch->blocks, call->variables);
        if (blocks <= 0) continue;
        if (blocks > INT32_MAX)
            return tw_fail(TW_UNSUPPORTED, "kernel %s needs %lld blocks, and a grid holds %d", launch->name,
                           (long long)blocks, INT32_MAX);
        TW_TRY(tw_launch_pack(launch, call, device->backend->encode_map, device, next));
        dispatches[count++] =
            (tw_dispatch){launch, launch->kernel->code, blocks, next, call->stream, run->regions, run->workspace + 1};
        next += tw_round_up((int64_t)launch->argument_bytes, TW_MAP_BYTES);
    }
    for (int i = 0; i < count; i++) TW_TRY(device->backend->launch(device, &dispatches[i]));
    return TW_OK;
}

tw_status tw_plan_run(const tw_plan *plan, const tw_call *call) {
    run_state run; /* not zeroed: only the task's regions are used */
    run.plan = plan;
    run.call = call;
    run.workspace = plan->task.buffer_count;
    TW_TRY(tw_check_sizes(&plan->task, call));
    TW_TRY(check_memory(&run));
    if (plan->job.run) {
        const tw_device_options *earlier = tw_cpu_use_threads(tw_device_threads(plan->device));
        plan->job.run(plan->job.state, call);
        tw_cpu_use_threads(earlier);
        return TW_OK;
    }
    if (!plan->device->backend->launch)
        return tw_fail(TW_NO_DEVICE, "a plan for %s fills the kernel cache, but cannot run", plan->device->name);
    bool must_leave = false;
    TW_TRY(tw_device_enter(plan->device, &must_leave));
    tw_status status = launch_program(&run);
    tw_device_leave(plan->device, must_leave);
    return status;
}
