#include "support/trial.h"

#include "support/check.h"
#include "support/guarded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/device.h>
#include <tilewave/inspect.h>

enum { A, B, OUT, OFFSETS, WORKSPACE, FIRST_OPERAND, BUFFERS = FIRST_OPERAND + TRIAL_OPERANDS };

static bool is_conv(const trial *test) { return test->conv.struct_size != 0; }

static const tw_tensor *tensor_of(const trial *test, int buffer) {
    const tw_tensor *const tensors[2][4] = {{&test->gemm.a, &test->gemm.b, &test->gemm.out, &test->gemm.group_offsets},
                                            {&test->conv.x, &test->conv.w, &test->conv.out, &test->gemm.group_offsets}};
    return buffer >= FIRST_OPERAND ? &test->operands[buffer - FIRST_OPERAND].tensor : tensors[is_conv(test)][buffer];
}

static const char *name_of(const trial *test, int buffer) {
    static const char *const names[2][5] = {{"a", "b", "out", "group_offsets", "the workspace"},
                                            {"x", "w", "out", "group_offsets", "the workspace"}};
    return buffer >= FIRST_OPERAND ? test->operands[buffer - FIRST_OPERAND].name : names[is_conv(test)][buffer];
}

static int operand_count(const trial *test) {
    int count = 0;
    while (count < TRIAL_OPERANDS && test->operands[count].name) count++;
    return count;
}

static bool is_in_place(const trial *test, int buffer) {
    return buffer >= FIRST_OPERAND && strcmp(name_of(test, buffer), "c") == 0;
}

const void *trial_problem(trial *test) {
    test->gemm.operands = test->conv.operands = test->operands;
    test->gemm.operand_count = test->conv.operand_count = operand_count(test);
    return is_conv(test) ? (const void *)&test->conv : (const void *)&test->gemm;
}

tw_status trial_plan(tw_device *device, trial *test, const tw_plan_options *options, tw_plan **plan) {
    const void *problem = trial_problem(test);
    return is_conv(test) ? tw_conv_plan(device, problem, options, plan) : tw_gemm_plan(device, problem, options, plan);
}

/* That of the image other than x, at the trial's size. */
static int64_t other_extent(const trial *test, int axis) {
    const tw_conv_problem *conv = &test->conv;
    const tw_tensor *filter = conv->kind == TW_CONV_FILTER_GRADIENT ? &conv->out : &conv->w;
    int64_t size = test->size[axis].value, stride = conv->stride[axis] ? conv->stride[axis] : 1;
    int64_t reach = (filter->extents[2 + axis] - 1) * (conv->dilation[axis] ? conv->dilation[axis] : 1) + 1;
    int64_t least = reach - conv->pad_low[axis] - conv->pad_high[axis];
    return conv->kind == TW_CONV_TRANSPOSED ? (size - 1) * stride + least + conv->output_padding[axis]
                                            : (size - least) / stride + 1;
}

/* The corner of a tensor that a run at the trial's sizes uses. */
static tw_tensor used_part(const trial *test, int buffer) {
    tw_tensor part = *tensor_of(test, buffer);
    const tw_tensor *out = tensor_of(test, OUT);
    bool is_gradient = test->conv.kind == TW_CONV_FILTER_GRADIENT;
    if (test->n.is_set && (buffer == B || buffer == OUT)) part.extents[part.rank - 1] = test->n.value;
    if (test->k.is_set && buffer <= B) part.extents[part.rank - 1 - buffer] = test->k.value;
    if (buffer != A && buffer != (is_gradient ? B : OUT)) return part;
    for (int axis = 0; axis < TW_MAX_SPATIAL_RANK; axis++)
        if (test->size[axis].is_set)
            part.extents[2 + axis] = buffer == A ? test->size[axis].value : other_extent(test, axis);
    if (is_gradient) out = tensor_of(test, B);
    if (test->batch.is_set && part.rank == out->rank && part.extents[0] == out->extents[0])
        part.extents[0] = test->batch.value;
    if (test->m.is_set) part.extents[part.rank - 2] = test->m.value;
    return part;
}

/* Real data is scaled for sums near one, where activations bend. */
static double data_limit(const trial *test, int buffer) {
    const tw_tensor *b = tensor_of(test, B);
    int64_t columns = !is_conv(test) ? 0 : b->extents[test->conv.kind != TW_CONV_FORWARD];
    double depth =
        is_conv(test) ? (double)tw_tensor_count(b) / fmax((double)columns, 1) : (double)b->extents[b->rank - 2];
    if (tensor_of(test, buffer)->dtype == TW_I8) return test->integers ? 3 : 128;
    return test->integers ? 3 : buffer == B ? 4 / sqrt(depth + 1) : 1;
}

static bool create_buffers(tw_device *device, const trial *test, size_t workspace_bytes, guarded_tensor *buffers) {
    tw_tensor workspace = tw_tensor_packed(TW_F8E5M2, 1, (int64_t[]){(int64_t)workspace_bytes});
    workspace.alignment = 256;
    for (int i = 0; i < FIRST_OPERAND + operand_count(test); i++) {
        const tw_tensor *tensor = i == WORKSPACE ? &workspace : tensor_of(test, i);
        if (tensor->dtype == TW_DTYPE_NONE) continue;
        guarded_tensor *filled = &buffers[is_in_place(test, i) ? OUT : i];
        if (!is_in_place(test, i) && !guarded_create(device, tensor, filled)) return false;
        if (i == OUT || i == WORKSPACE || (is_in_place(test, i) && test->leaves_output_poisoned)) continue;
        tw_tensor part = used_part(test, i);
        guarded_randomize(filled, &part, data_limit(test, i), test->integers);
        for (int group = 0; i == OFFSETS && group < tensor->extents[0]; group++)
            tw_dtype_store(tensor->dtype, guarded_host(filled), group, (double)test->group_offsets[group]);
    }
    return true;
}

/* With `samples` the reference, on the host's copies; otherwise a run. */
static tw_status call(trial *test, const guarded_tensor *buffers, const tw_plan *plan, tw_sample *samples,
                      size_t count) {
    void *pointers[BUFFERS] = {0};
    tw_operand_value operands[TRIAL_OPERANDS];
    for (int i = 0; i < BUFFERS; i++)
        if (buffers[i].host) pointers[i] = samples ? guarded_host(&buffers[i]) : guarded_pointer(&buffers[i]);
    for (int i = 0; i < operand_count(test); i++) {
        const void *data = pointers[is_in_place(test, FIRST_OPERAND + i) ? OUT : FIRST_OPERAND + i];
        operands[i] = data ? (tw_operand_value){.data = data} : (tw_operand_value){.scalar = test->scalars[i]};
    }
    size_t bytes = (size_t)buffers[WORKSPACE].tensor.extents[0];
    if (is_conv(test)) {
        tw_conv_args args = {.struct_size = sizeof args,
                             .x = pointers[A],
                             .w = pointers[B],
                             .out = pointers[OUT],
                             .operands = operands,
                             .workspace = pointers[WORKSPACE],
                             .workspace_size = bytes,
                             .batch = test->batch};
        memcpy(args.size, test->size, sizeof args.size);
        return samples ? tw_conv_reference(trial_problem(test), &args, samples, count) : tw_conv_run(plan, &args, NULL);
    }
    tw_gemm_args args = {.struct_size = sizeof args,
                         .a = pointers[A],
                         .b = pointers[B],
                         .out = pointers[OUT],
                         .operands = operands,
                         .workspace = pointers[WORKSPACE],
                         .workspace_size = bytes,
                         .m = test->m,
                         .group_offsets = pointers[OFFSETS],
                         .batch = test->batch,
                         .n = test->n,
                         .k = test->k};
    return samples ? tw_gemm_reference(trial_problem(test), &args, samples, count) : tw_gemm_run(plan, &args, NULL);
}

/* Reports the first wrong element, and the box that holds them all, which tends to point at the fault. */
static bool compare(const tw_tensor *out, const void *data, const tw_sample *samples) {
    int64_t wrong = 0, count = tw_tensor_count(out), index[TW_MAX_RANK];
    int64_t first[TW_MAX_RANK] = {0}, low[TW_MAX_RANK] = {0}, high[TW_MAX_RANK] = {0};
    tw_sample expected = {0};
    double found = 0;
    for (const tw_sample *sample = samples; sample < samples + count; sample++) {
        double value = tw_dtype_load(out->dtype, data, element_offset(out, sample->index));
        if (value == sample->value || fabs(value - sample->value) <= sample->tolerance) continue;
        if (isnan(value) && isnan(sample->value)) continue;
        int64_t rest = sample->index;
        for (int axis = out->rank - 1; axis >= 0; rest /= out->extents[axis--]) {
            index[axis] = rest % out->extents[axis];
            if (!wrong || index[axis] < low[axis]) low[axis] = index[axis];
            if (index[axis] > high[axis]) high[axis] = index[axis];
        }
        if (wrong++) continue;
        memcpy(first, index, sizeof first);
        expected = *sample;
        found = value;
    }
    return CHECK_THAT(!wrong, "%lld of %lld elements are wrong, between %s and %s; out%s is %.9g, not %.9g +- %.3g",
                      (long long)wrong, (long long)count, TW_TUPLE(out->rank, low), TW_TUPLE(out->rank, high),
                      TW_TUPLE(out->rank, first), found, expected.value, expected.tolerance);
}

static bool check_output(trial *test, const guarded_tensor *buffers, const char *image) {
    tw_tensor out = used_part(test, OUT);
    size_t count = (size_t)tw_tensor_count(&out);
    tw_sample *samples = calloc(count + 1, sizeof *samples);
    if (!samples) return CHECK(samples);
    for (size_t i = 0; i < count; i++) samples[i].index = (int64_t)i;
    bool is_right =
        CHECK_OK(call(test, buffers, NULL, samples, count)) && compare(&out, image + buffers[OUT].origin, samples);
    free(samples);
    return guarded_is_intact(&buffers[OUT], "out", image, &out) && is_right;
}

static bool check_others(const trial *test, const guarded_tensor *buffers) {
    bool is_intact = true;
    for (int i = 0; i < BUFFERS && is_intact; i++) {
        if (i == OUT || !buffers[i].host) continue;
        char *image = guarded_download(&buffers[i]);
        if (image && i == WORKSPACE) /* free for any use */
            memcpy(guarded_host(&buffers[i]), image + buffers[i].origin, (size_t)buffers[i].tensor.extents[0]);
        is_intact = image && guarded_is_intact(&buffers[i], name_of(test, i), image, NULL);
        free(image);
    }
    return is_intact;
}

/* The output's allocation after a run, or NULL. A repeat finds in the workspace what the last run left. */
static char *run_once(tw_device *device, trial *test, const guarded_tensor *buffers, const tw_plan *plan) {
    bool has_run = guarded_upload(&buffers[OUT]) && CHECK_OK(call(test, buffers, plan, NULL, 0)) &&
                   CHECK_OK(tw_device_synchronize(device, NULL));
    return has_run ? guarded_download(&buffers[OUT]) : NULL;
}

bool trial_run_plan(tw_device *device, trial *test, const tw_plan *plan) {
    guarded_tensor buffers[BUFFERS] = {0};
    bool passes = create_buffers(device, test, tw_plan_workspace_size(plan), buffers);
    for (int i = 0; i < BUFFERS && passes; i++)
        if (i != OUT && buffers[i].host) passes = guarded_upload(&buffers[i]);
    char *image = passes ? run_once(device, test, buffers, plan) : NULL;
    passes = image && check_output(test, buffers, image);
    for (int repeat = 1; repeat <= test->repeats && passes; repeat++) {
        char *again = run_once(device, test, buffers, plan);
        passes =
            again && CHECK_THAT(memcmp(image, again, buffers[OUT].bytes) == 0, "repeat %d gave other bits", repeat);
        free(again);
    }
    passes = passes && check_others(test, buffers);
    free(image);
    for (int i = 0; i < BUFFERS; i++) guarded_destroy(&buffers[i]);
    return passes;
}

bool trial_run(tw_device *device, trial *test) {
    tw_plan *plan = NULL;
    bool passes = CHECK_OK(trial_plan(device, test, NULL, &plan)) && trial_run_plan(device, test, plan);
    if (!passes) trial_print(stderr, test);
    tw_plan_destroy(plan);
    return passes;
}

void trial_print(FILE *file, const trial *test) {
    for (int i = 0; i < FIRST_OPERAND + operand_count(test); i++) {
        const tw_tensor *tensor = i == WORKSPACE ? NULL : tensor_of(test, i);
        if (tensor && tensor->dtype)
            fprintf(file, "  %s: %s %s, strides %s, alignment %d\n", name_of(test, i), tw_dtype_name(tensor->dtype),
                    TW_SHAPE(tensor), TW_STRIDES(tensor), (int)tensor->alignment);
        else if (i >= FIRST_OPERAND)
            fprintf(file, "  %s = %g\n", name_of(test, i), test->scalars[i - FIRST_OPERAND]);
    }
    for (int i = 0; i < test->gemm.group_offsets.extents[0]; i++)
        fprintf(file, "%s %lld%s", i ? "" : "  offsets", (long long)test->group_offsets[i],
                i == test->gemm.b.extents[0] ? "\n" : "");
    const tw_conv_problem *conv = &test->conv;
    int axes = conv->x.rank - 2;
    if (is_conv(test))
        fprintf(file, "  kind %d, groups %d, stride %s, dilation %s, padding %s to %s of mode %d\n", (int)conv->kind,
                (int)conv->groups, TW_TUPLE(axes, conv->stride), TW_TUPLE(axes, conv->dilation),
                TW_TUPLE(axes, conv->pad_low), TW_TUPLE(axes, conv->pad_high), (int)conv->padding_mode);
    const char *const prologues[] = {test->gemm.prologue_a, test->gemm.prologue_b, conv->prologue_x, conv->prologue_w};
    for (int i = 0; i < TW_COUNT(prologues); i++)
        if (prologues[i]) fprintf(file, "  %s = %s\n", name_of(test, i % 2), prologues[i]);
    const char *epilogue = is_conv(test) ? conv->epilogue : test->gemm.epilogue;
    fprintf(file, "  out = %s, on %s%s", epilogue ? epilogue : "acc", test->integers ? "integers" : "reals",
            test->gemm.precision || conv->precision ? ", in tf32" : "");
    if (test->batch.is_set) fprintf(file, ", run with batch %d", (int)test->batch.value);
    if (test->m.is_set) fprintf(file, ", run with m %d", (int)test->m.value);
    if (test->n.is_set) fprintf(file, ", run with n %d", (int)test->n.value);
    if (test->k.is_set) fprintf(file, ", run with k %d", (int)test->k.value);
    for (int axis = 0; axis < TW_MAX_SPATIAL_RANK; axis++)
        if (test->size[axis].is_set) fprintf(file, ", run with size[%d] %d", axis, (int)test->size[axis].value);
    fprintf(file, "\n");
}
