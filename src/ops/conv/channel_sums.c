/* The bias gradient, which is the sum of dy over its pixels. The direct kernels add it up as they pass. For the other
 * instances, and on the CPU, a reduction follows them. */
#include "ops/conv/bias.h"

#include "core/integer.h"
#include "jit/field.h"
#include "ops/reduce/reduce.h"

/* The convolution's buffers that are the reduction's two. */
static const int buffers[] = {[TW_INPUT] = TW_SIDE_B, [TW_OUTPUT] = TW_CONV_BIAS_GRADIENT};

static const tw_task *reduction_of(const tw_task *task) { return ((const tw_conv_detail *)task->detail)->bias_sum; }

static tw_call call_of_reduction(const tw_call *call) {
    tw_call own = *call;
    for (int i = 0; i < TW_COUNT(buffers); i++) own.buffers[i] = call->buffers[buffers[i]];
    return own;
}

tw_status tw_conv_prepare_bias(const tw_conv_problem *problem, const tw_task *task, tw_conv_detail *detail) {
    const tw_tensor *bias = &problem->bias_gradient;
    const tw_side *dy = &detail->conv.problem.sides[TW_SIDE_B];
    if (!bias->dtype) return TW_OK;
    if (problem->kind != TW_CONV_FILTER_GRADIENT)
        return tw_fail(TW_INVALID_ARGUMENT, "bias_gradient is given, but kind is not the filter gradient");
    if (dy->expression) return tw_fail(TW_INVALID_ARGUMENT, "bias_gradient cannot be had with prologue_w");
    for (int axis = 0; axis < dy->tensor.rank; axis++)
        if (dy->variables[axis])
            return tw_fail(TW_INVALID_ARGUMENT, "bias_gradient cannot be had with a range of batches or of sizes");

    tw_reduce_problem sum = {.struct_size = sizeof sum, .x = problem->w, .out = *bias, .op = TW_REDUCE_SUM};
    sum.out.rank = sum.x.rank;
    for (int axis = 0; axis < sum.out.rank; axis++) {
        sum.out.extents[axis] = axis == TW_AXIS_CHANNEL ? bias->extents[0] : 1;
        sum.out.strides[axis] = bias->strides[0];
    }
    tw_task *reduction = TW_NEW(task->arena, tw_task, 1);
    if (!reduction) return TW_OUT_OF_MEMORY;
    reduction->arena = task->arena;
    detail->bias_sum = reduction;
    detail->conv.bias_gradient = *bias;
    return tw_schema_task(&tw_reduce_schema, &sum, reduction);
}

tw_status tw_conv_sample_bias(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count) {
    tw_call own = call_of_reduction(call);
    return tw_reduce_sample(reduction_of(task), &own, TW_OUTPUT, samples, count);
}

/* ---- On a GPU ---- */

static tw_choice cheapest_reduction(const tw_task *reduction, const tw_target *target) {
    tw_choice choices[TW_MAX_CHOICES];
    int count = tw_reduce_assess(reduction, target, NULL, choices), best = 0;
    for (int i = 1; i < count; i++)
        if (!choices[i].refusal && choices[i].seconds < choices[best].seconds) best = i;
    return choices[best];
}

int tw_conv_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    int count = tw_recipes_assess(task, target, variables, choices);
    if (!reduction_of(task)) return count;
    tw_choice sum = cheapest_reduction(reduction_of(task), target);
    for (tw_choice *choice = choices; choice < choices + count; choice++)
        if (!tw_recipes_is_direct(choice))
            choice->seconds += sum.seconds, choice->workspace_bytes += sum.workspace_bytes;
    return count;
}

tw_status tw_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    TW_TRY(tw_recipes_lower(task, choice, program));
    if (!reduction_of(task) || tw_recipes_is_direct(choice)) return TW_OK;
    tw_choice sum = cheapest_reduction(reduction_of(task), program->target);
    int first = program->launch_count;
    TW_TRY(tw_reduce_lower(reduction_of(task), &sum, program));
    for (int i = first; i < program->launch_count; i++) {
        tw_field *fields = (tw_field *)program->launches[i]->fields; /* ours, until the plan takes the program */
        for (tw_field *field = fields; field < fields + program->launches[i]->field_count; field++)
            if (field->kind == TW_FIELD_POINTER && field->address.buffer != TW_WORKSPACE)
                field->address.buffer = buffers[field->address.buffer];
    }
    return TW_OK;
}

/* ---- On the CPU ---- */

static void run_both(const void *state, const tw_call *call) {
    const tw_cpu_job *jobs = state;
    tw_call own = call_of_reduction(call);
    jobs[0].run(jobs[0].state, call);
    jobs[1].run(jobs[1].state, &own);
}

tw_status tw_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    if (!reduction_of(task)) return tw_recipes_prepare_cpu(task, max_threads, job);
    if (task->packs_weights)
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but bias_gradient needs w as it is");
    tw_cpu_job *jobs = TW_NEW(task->arena, tw_cpu_job, 2);
    if (!jobs) return TW_OUT_OF_MEMORY;
    TW_TRY(tw_recipes_prepare_cpu(task, max_threads, &jobs[0]));
    TW_TRY(tw_reduce_prepare_cpu(reduction_of(task), max_threads, &jobs[1]));
    int64_t most_bytes = tw_max((int64_t)jobs[0].workspace_bytes, (int64_t)jobs[1].workspace_bytes);
    *job = (tw_cpu_job){jobs[0].name, (size_t)most_bytes, jobs, .run = run_both};
    return TW_OK;
}
