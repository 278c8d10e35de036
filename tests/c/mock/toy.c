#include "mock/toy.h"

#include "jit/prelude.h"

enum { SMALL, TWIN, LARGE, NEVER, INSTANCES };

static const char *const names[INSTANCES] = {"small", "twin", "large", "never"};

static int assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    (void)task, (void)target;
    double m = (double)variables[0], seconds[INSTANCES] = {m, 1.02 * m - 0.5, 100 + m / 2, 0};
    for (int i = 0; i < INSTANCES; i++)
        choices[i] =
            (tw_choice){names[i], i == NEVER ? "it is a toy" : NULL, seconds[i], i == LARGE ? 1024 : 0, &names[i], 0};
    return INSTANCES;
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    bool is_large = choice->instance == &names[LARGE];
    tw_prelude prelude;
    tw_kernel_spec kernel = {.name = choice->name,
                             .file = choice->name,
                             .text = task->detail,
                             .threads = 64,
                             .cluster = is_large ? 2 : 1,
                             .overlaps_predecessor = is_large};
    tw_prelude_open(&prelude, program, &kernel);
    tw_reserve_shared(&prelude, 90000, 16);
    tw_reserve_workspace(program, (int64_t)choice->workspace_bytes);
    return tw_prelude_close(&prelude, is_large ? tw_term_constant(task->arena, 2) : task->buffers[0].variables[0]);
}

static void explain(const tw_task *task, tw_text *text) { tw_print(text, "salt: %s\n", (const char *)task->detail); }

static tw_status build(const void *description, tw_task *task) {
    static const tw_operator toy = {.name = "toy", .assess = assess, .lower = lower, .explain = explain};
    const toy_problem *problem = description;
    tw_buffer *buffers = TW_NEW(task->arena, tw_buffer, 2);
    if (!buffers) return task->arena->status;
    tw_tensor tensor = {TW_F32, 1, {problem->max}, {2}, .alignment = 4};
    tw_term m = tw_term_variable(task->arena, 0, problem->min, problem->max);
    buffers[0] = (tw_buffer){.name = "x", .tensor = tensor, .variables = {m}, .may_be_output = problem->in_place};
    buffers[1] = (tw_buffer){.name = "y", .tensor = tensor, .variables = {m}, .is_output = true};
    task->op = &toy;
    task->buffers = buffers;
    task->buffer_count = 2;
    task->variables[0] = (tw_variable){"m", problem->min, problem->max};
    task->detail = tw_arena_string(task->arena, problem->salt ? problem->salt : "");
    return TW_OK;
}

tw_status toy_plan(const char *device, toy_problem problem, tw_plan_options options, tw_plan **plan) {
    tw_device *handle = NULL;
    *plan = NULL;
    TW_TRY(tw_device_open(device, &handle));
    options.struct_size = sizeof options;
    return tw_plan_create(handle, build, &problem, &options, plan);
}

tw_call toy_call(int64_t m) {
    static _Alignas(256) char memory[3][1 << 16];
    return (tw_call){
        .buffers = {memory[0], memory[1]}, .variables = {m}, .workspace = memory[2], .workspace_size = 1024};
}
