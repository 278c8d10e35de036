/* Binding what a user describes to the user's kernel. */
#include "ops/custom/custom.h"

enum { MOST_THREADS = 1024, OWN_SHARED_ALIGNMENT = 1024 };

static int assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    (void)target, (void)variables;
    const tw_custom *custom = task->detail;
    *choices =
        (tw_choice){custom->name, .workspace_bytes = (size_t)custom->problem.workspace_bytes, .instance = custom};
    return 1;
}

void tw_custom_open(const tw_custom *custom, tw_program *program, const tw_kernel_spec *kernel, tw_prelude *prelude) {
    if (kernel->threads > MOST_THREADS)
        tw_arena_fail(program->arena, TW_UNSUPPORTED, "kernel %s has %d threads, and a block holds %d", kernel->name,
                      kernel->threads, MOST_THREADS);
    tw_prelude_open(prelude, program, kernel);
    tw_bind_constant(prelude, "TW_OWN_SHARED",
                     tw_reserve_shared(prelude, custom->problem.shared_bytes, OWN_SHARED_ALIGNMENT));
}

static void bind_values(const tw_task *task, tw_prelude *prelude) {
    const tw_custom *custom = task->detail;
    const tw_kernel_problem *problem = &custom->problem;
    for (int i = 0; i < problem->tensor_count; i++)
        if (!custom->is_window[i]) tw_bind_view(prelude, task->buffers[i].name, &custom->tensors[i]);
    for (int i = 0; i < problem->number_count; i++) {
        const tw_kernel_number *named = &problem->numbers[i];
        if (named->number.is_constant)
            tw_bind_constant(prelude, named->name, named->number.value);
        else
            tw_bind_slot(prelude, named->name, TW_SLOT_I64, tw_term_argument(prelude->arena, named->number.value));
    }
    for (int i = 0; i < problem->scalar_count; i++) tw_bind_scalar(prelude, problem->scalars[i], i);
    tw_bind_pointer(prelude, "workspace", tw_reserve_workspace(prelude->program, problem->workspace_bytes));
}

/* The run's grid, unless that is zero. */
static tw_term chosen_or(tw_arena *arena, tw_term planned) {
    tw_term chosen = tw_term_variable(arena, TW_VARIABLE_BLOCKS, 0, INT32_MAX), one = tw_term_constant(arena, 1);
    tw_term is_zero = tw_term_sub(arena, one, tw_term_min(arena, chosen, one));
    return tw_term_add(arena, chosen, tw_term_mul(arena, is_zero, planned));
}

static bool has_f64(const tw_custom *custom) {
    for (int i = 0; i < custom->problem.tensor_count; i++)
        if (custom->tensors[i].dtype == TW_F64) return true;
    return false;
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const tw_custom *custom = task->detail;
    const tw_kernel_problem *problem = &custom->problem;
    tw_kernel_spec kernel = {.name = custom->name,
                             .file = problem->file,
                             .text = problem->source,
                             .threads = problem->waves * program->target->wave_size,
                             .sum = has_f64(custom) ? TW_F64 : TW_F32};
    tw_prelude prelude;
    tw_term blocks = tw_term_argument(program->arena, program->target->sms);
    if (problem->product_count)
        TW_TRY(tw_custom_bind_products(task, program, kernel, &prelude, &blocks));
    else
        tw_custom_open(custom, program, &kernel, &prelude);
    if (problem->blocks) blocks = tw_term_argument(program->arena, problem->blocks);
    bind_values(task, &prelude);
    return tw_prelude_close(&prelude, chosen_or(program->arena, blocks));
}

static void explain(const tw_task *task, tw_text *text) {
    const tw_custom *custom = task->detail;
    for (int i = 0; i < custom->problem.tensor_count; i++) {
        tw_print(text, "%s, %s:\n", task->buffers[i].name, tw_dtype_name(custom->tensors[i].dtype));
        tw_view_print(text, custom->tensors[i].view);
    }
}

const tw_operator tw_custom_operator = {.name = "custom kernel", .assess = assess, .lower = lower, .explain = explain};
