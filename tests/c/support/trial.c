#include "support/trial.h"

#include "ops/conv/conv.h"
#include "ops/gemm/gemm.h"
#include "support/check.h"
#include "support/harness.h"

#include <math.h>
#include <string.h>

enum { A, B, OUT, OFFSETS, FIRST_OPERAND };

static bool is_conv(const trial *test) { return test->conv.struct_size != 0; }

static const tw_tensor *tensor_of(const trial *test, int buffer) {
    const tw_tensor *const tensors[2][4] = {{&test->gemm.a, &test->gemm.b, &test->gemm.out, &test->gemm.group_offsets},
                                            {&test->conv.x, &test->conv.w, &test->conv.out, &test->gemm.group_offsets}};
    return buffer >= FIRST_OPERAND ? &test->operands[buffer - FIRST_OPERAND].tensor : tensors[is_conv(test)][buffer];
}

static const char *name_of(const trial *test, int buffer) {
    static const char *const names[2][4] = {{"a", "b", "out", "group_offsets"}, {"x", "w", "out", "group_offsets"}};
    return buffer >= FIRST_OPERAND ? test->operands[buffer - FIRST_OPERAND].name : names[is_conv(test)][buffer];
}

static int operand_count(const trial *test) {
    int count = 0;
    while (count < TRIAL_OPERANDS && test->operands[count].name) count++;
    return count;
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

/* Real data is scaled for sums near one, where activations bend. */
static double data_limit(const trial *test, int buffer, tw_dtype dtype) {
    const tw_tensor *b = tensor_of(test, B);
    int64_t columns = !is_conv(test) ? 0 : b->extents[test->conv.kind != TW_CONV_FORWARD];
    double depth =
        is_conv(test) ? (double)tw_tensor_count(b) / fmax((double)columns, 1) : (double)b->extents[b->rank - 2];
    if (dtype == TW_I8) return test->integers ? 3 : 128;
    return test->integers ? 3 : buffer == B ? 4 / sqrt(depth + 1) : 1;
}

static void fill_inputs(const trial *test, harness *run) {
    const int first_operand = run->schema->tensor_count;
    for (int i = 0; i < run->task.buffer_count; i++) {
        const bool is_in_place = i >= first_operand && strcmp(run->task.buffers[i].name, "c") == 0;
        const tw_tensor part = harness_part(run, i);
        if (i >= first_operand) run->call.scalars[i - first_operand] = test->scalars[i - first_operand];
        if (is_in_place) harness_share(run, i, OUT);
        if (!part.dtype || i == OUT || (is_in_place && test->leaves_output_poisoned)) continue;
        guarded_randomize(harness_tensor(run, i), &part, data_limit(test, i, part.dtype), test->integers);
    }
    for (int group = 0; !is_conv(test) && group < test->gemm.group_offsets.extents[0]; group++)
        tw_dtype_store(test->gemm.group_offsets.dtype, guarded_host(&run->tensors[OFFSETS]), group,
                       (double)test->group_offsets[group]);
}

bool trial_run_plan(tw_device *device, trial *test, const tw_plan *plan) {
    static const char *const ranges[] = {"batch", "m", "n", "k", "size[0]", "size[1]", "size[2]"};
    const tw_size sizes[] = {test->batch, test->m, test->n, test->k, test->size[0], test->size[1], test->size[2]};
    harness run;
    bool passes = harness_open(&run, device, is_conv(test) ? &tw_conv_schema : &tw_gemm_schema, trial_problem(test));
    for (int i = 0; i < TW_COUNT(ranges); i++) harness_set_size(&run, ranges[i], sizes[i]);
    if (passes) fill_inputs(test, &run);
    passes = passes && harness_run(&run, plan, test->repeats);
    harness_close(&run);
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
        const tw_tensor *tensor = tensor_of(test, i);
        if (tensor->dtype)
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
