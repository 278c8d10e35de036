/* Some kernels add up a channel as they pass. After the others, and on the CPU, reductions follow. */
#include "ops/conv/channel_sums.h"

#include "core/integer.h"
#include "jit/field.h"
#include "ops/reduce/reduce.h"

#include <float.h>
#include <math.h>

static const tw_channel_sum *sums_of(const tw_task *task) { return ((const tw_conv_detail *)task->detail)->sums; }

static tw_call call_of(const tw_channel_sum *sum, const tw_call *call) {
    tw_call own = *call;
    for (int i = 0; i < TW_COUNT(sum->addresses); i++) {
        char *base = call->buffers[sum->addresses[i].buffer];
        own.buffers[i] = base ? base + sum->addresses[i].bytes : NULL;
    }
    return own;
}

/* Of the image on that side, into a result whose last axis is the channels. */
static tw_status plan_sum(const tw_task *task, int side, int result, int row, tw_channel_sum *sum) {
    static const tw_reduce_rule of_squares = {"sum of squares", TW_SQUARE, TW_FOLD_ADD, TW_NO_FINISH, false};
    const tw_buffer *image = &task->buffers[side], *to = &task->buffers[result];
    const int64_t element = (int64_t)tw_dtype_size(to->tensor.dtype);
    tw_reduce_problem problem = {.struct_size = sizeof problem, image->tensor, to->tensor, TW_REDUCE_SUM};
    problem.out.rank = problem.x.rank, problem.out.alignment = row ? element : to->tensor.alignment;
    for (int axis = 0; axis < problem.x.rank; axis++) {
        if (tw_if_varying(image->variables[axis]))
            return tw_fail(TW_INVALID_ARGUMENT, "%s cannot be had with a range of batches or of sizes", to->name);
        problem.out.extents[axis] = axis == TW_AXIS_CHANNEL ? problem.x.extents[axis] : 1;
        problem.out.strides[axis] = to->tensor.strides[to->tensor.rank - 1];
    }
    tw_task *reduction = TW_NEW(task->arena, tw_task, 1);
    if (!reduction) return TW_OUT_OF_MEMORY;
    reduction->arena = task->arena;
    TW_TRY(tw_schema_task(&tw_reduce_schema, &problem, reduction));
    if (row) ((tw_reduce *)reduction->detail)->rule = &of_squares;
    *sum = (tw_channel_sum){reduction, {{side, 0}, {result, row * to->tensor.strides[0] * element}}};
    return TW_OK;
}

tw_status tw_conv_prepare_channel_sums(const tw_conv_problem *problem, const tw_task *task, tw_conv_detail *detail) {
    detail->conv.bias_gradient = problem->bias_gradient, detail->conv.moments = problem->moments;
    if (problem->bias_gradient.dtype) {
        if (problem->kind != TW_CONV_FILTER_GRADIENT)
            return tw_fail(TW_INVALID_ARGUMENT, "bias_gradient is given, but kind is not the filter gradient");
        if (detail->conv.problem.sides[TW_SIDE_B].expression)
            return tw_fail(TW_INVALID_ARGUMENT, "bias_gradient cannot be had with prologue_w");
        TW_TRY(plan_sum(task, TW_SIDE_B, TW_CONV_BIAS_GRADIENT, 0, &detail->sums[0]));
    }
    if (!problem->moments.dtype) return TW_OK;
    if (problem->kind == TW_CONV_FILTER_GRADIENT)
        return tw_fail(TW_INVALID_ARGUMENT, "moments is given, but kind is the filter gradient");
    if (!tw_dtype_is_float(problem->out.dtype))
        return tw_fail(TW_INVALID_ARGUMENT, "moments is given, but out is %s and not floating",
                       tw_dtype_name(problem->out.dtype));
    for (int row = 0; row < TW_MOMENTS; row++)
        TW_TRY(plan_sum(task, TW_SIDE_OUT, TW_CONV_MOMENTS, row, &detail->sums[row]));
    return TW_OK;
}

/* ---- References ---- */

tw_status tw_conv_sample_bias(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count) {
    const tw_channel_sum *sum = ((const tw_conv_detail *)task->detail)->sums;
    tw_call own = call_of(sum, call);
    return tw_reduce_sample(sum->reduction, &own, TW_OUTPUT, samples, count);
}

tw_status tw_conv_sample_moments(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count) {
    const tw_tensor *out = &task->buffers[TW_SIDE_OUT].tensor;
    const int64_t channels = out->extents[TW_AXIS_CHANNEL], terms = tw_tensor_count(out) / tw_max(channels, 1);
    const int64_t pixels = terms / tw_max(out->extents[TW_AXIS_IMAGE], 1);
    tw_sample *term = TW_NEW(task->arena, tw_sample, terms + 1);
    for (tw_sample *sample = samples; term && sample < samples + count; sample++) {
        const bool is_square = sample->index >= channels;
        for (int64_t i = 0; i < terms; i++)
            term[i].index = (i / pixels * channels + sample->index % channels) * pixels + i % pixels;
        TW_TRY(tw_conv_sample(task, call, TW_SIDE_OUT, term, (size_t)terms));
        sample->value = sample->tolerance = 0;
        for (const tw_sample *x = term; x < term + terms; x++) {
            const double value = is_square ? x->value * x->value : x->value;
            sample->value += value;
            sample->tolerance += x->tolerance * (is_square ? 2 * fabs(x->value) + x->tolerance : 1) +
                                 fabs(value) * FLT_EPSILON * (1 + sqrt((double)terms));
        }
    }
    return task->arena->status;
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
    for (const tw_channel_sum *sum = sums_of(task); sum->reduction; sum++) {
        const tw_choice own = cheapest_reduction(sum->reduction, target);
        for (tw_choice *choice = choices; choice < choices + count; choice++)
            if (!tw_recipes_sums_channels(task, choice))
                choice->seconds += own.seconds, choice->workspace_bytes += own.workspace_bytes;
    }
    return count;
}

static tw_status lower_sum(const tw_channel_sum *sum, tw_program *program) {
    const tw_choice choice = cheapest_reduction(sum->reduction, program->target);
    const int first = program->launch_count;
    TW_TRY(tw_reduce_lower(sum->reduction, &choice, program));
    for (int i = first; i < program->launch_count; i++) {
        tw_field *fields = (tw_field *)program->launches[i]->fields; /* ours, until the plan takes the program */
        for (tw_field *field = fields; field < fields + program->launches[i]->field_count; field++) {
            if (field->kind != TW_FIELD_POINTER || field->address.buffer == TW_WORKSPACE) continue;
            const tw_address ours = sum->addresses[field->address.buffer];
            field->address = (tw_address){ours.buffer, ours.bytes + field->address.bytes};
        }
    }
    return TW_OK;
}

tw_status tw_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    TW_TRY(tw_recipes_lower(task, choice, program));
    for (const tw_channel_sum *sum = sums_of(task); sum->reduction; sum++)
        if (!tw_recipes_sums_channels(task, choice)) TW_TRY(lower_sum(sum, program));
    return TW_OK;
}

/* ---- On the CPU ---- */

typedef struct job_list {
    const tw_channel_sum *sums;
    tw_cpu_job product, reductions[TW_MOMENTS];
} job_list;

static void run_all(const void *state, const tw_call *call) {
    const job_list *jobs = state;
    jobs->product.run(jobs->product.state, call);
    for (int i = 0; jobs->sums[i].reduction; i++) {
        const tw_call own = call_of(&jobs->sums[i], call);
        jobs->reductions[i].run(jobs->reductions[i].state, &own);
    }
}

tw_status tw_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_channel_sum *sums = ((const tw_conv_detail *)task->detail)->sums;
    if (!sums->reduction) return tw_recipes_prepare_cpu(task, max_threads, job);
    if (task->packs_weights)
        return tw_fail(TW_UNSUPPORTED, "options.packed_weights is set, but it does not go with %s",
                       task->buffers[sums->addresses[TW_OUTPUT].buffer].name);
    job_list *jobs = TW_NEW(task->arena, job_list, 1);
    if (!jobs) return TW_OUT_OF_MEMORY;
    jobs->sums = sums;
    TW_TRY(tw_recipes_prepare_cpu(task, max_threads, &jobs->product));
    *job = (tw_cpu_job){jobs->product.name, jobs->product.workspace_bytes, jobs, .run = run_all};
    for (int i = 0; sums[i].reduction; i++) {
        TW_TRY(tw_reduce_prepare_cpu(sums[i].reduction, max_threads, &jobs->reductions[i]));
        if (jobs->reductions[i].workspace_bytes > job->workspace_bytes)
            job->workspace_bytes = jobs->reductions[i].workspace_bytes;
    }
    return TW_OK;
}
