#include "ops/simple.h"

#include "cpu/threads.h"

int tw_assess_simple(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    double bytes = 0;
    for (const tw_buffer *buffer = task->buffers; buffer < task->buffers + task->buffer_count; buffer++) {
        const tw_tensor tensor = tw_buffer_tensor(buffer, variables);
        if (tensor.dtype) bytes += (double)tw_dtype_bytes(tensor.dtype, tw_tensor_count(&tensor));
    }
    *choices =
        (tw_choice){task->op->name, .seconds = 2e-6 + bytes / target->memory_bytes_per_second, .instance = task->op};
    return 1;
}

void tw_open_simple(tw_prelude *prelude, tw_program *program, const char *name, const char *file, int threads) {
    tw_prelude_open(prelude, program, &(tw_kernel_spec){name, file, .threads = threads, .overlaps_predecessor = true});
}

void tw_bind_tensor(tw_prelude *prelude, const tw_task *task, const char *name, int tensor, bool is_flat) {
    const tw_tensor nothing = {TW_F32, 1, .alignment = TW_DEFAULT_ALIGNMENT};
    tw_access access = {tw_tensor_view(task->arena, &nothing, NULL), TW_F32, {tensor, 0}, TW_DEFAULT_ALIGNMENT};
    if (task->buffers[tensor].tensor.dtype) access = tw_task_access(task, tensor);
    if (is_flat && task->arena->status == TW_OK) access.view = tw_merge(access.view, 0, tw_rank(access.view));
    if (task->arena->status == TW_OK) tw_bind_view(prelude, name, &access);
}

tw_matrix tw_matrix_of(const tw_task *task, const tw_call *call, int tensor, const int64_t *index) {
    const tw_tensor *given = &task->buffers[tensor].tensor;
    const int64_t bytes = index ? tw_offset_at(given, index) * (int64_t)tw_dtype_size(given->dtype) : 0;
    if (!call->buffers[tensor] || !given->dtype) return (tw_matrix){0};
    return (tw_matrix){(char *)call->buffers[tensor] + bytes, given->dtype,
                       given->rank > 1 ? given->strides[given->rank - 2] : 0, given->strides[given->rank - 1]};
}

typedef struct loop_state {
    const tw_task *task;
    tw_loop_job loop;
    int threads;
    const tw_call *call;
} loop_state;

static void run_item(void *context, int64_t item, int worker) {
    const loop_state *it = context;
    char *workspace = it->call->workspace;
    it->loop.work(it->task, it->call, item, workspace ? workspace + worker * it->loop.scratch_bytes : NULL);
}

static void run_loop(const void *state, const tw_call *call) {
    loop_state it = *(const loop_state *)state;
    it.call = call;
    tw_cpu_parallel_for(it.loop.count(it.task, call), it.threads, run_item, &it);
}

tw_status tw_prepare_loop(const tw_task *task, int max_threads, tw_loop_job loop, tw_cpu_job *job) {
    loop_state *state = TW_NEW(task->arena, loop_state, 1);
    if (!state) return TW_OUT_OF_MEMORY;
    loop.scratch_bytes = tw_round_up(loop.scratch_bytes, 256);
    *state = (loop_state){task, loop, .threads = max_threads};
    *job = (tw_cpu_job){"loop", (size_t)(max_threads * loop.scratch_bytes), state, .run = run_loop};
    return TW_OK;
}
