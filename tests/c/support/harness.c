#include "support/harness.h"

#include "core/integer.h"
#include "ops/sample.h"
#include "support/check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/device.h>

enum { MOST_WHOLE = 40000 };

bool harness_open(harness *test, tw_device *device, const tw_schema *schema, const void *problem) {
    *test = (harness){device, schema, problem, .sample_stride = 1};
    for (int i = 0; i < TW_MAX_BUFFERS; i++) test->holders[i] = i;
    return harness_reopen(test);
}

bool harness_reopen(harness *test) {
    tw_arena_free(&test->arena);
    test->task = (tw_task){.arena = &test->arena};
    if (!CHECK_OK(tw_schema_task(test->schema, test->problem, &test->task))) return false;
    for (int i = 0; i < TW_MAX_VARIABLES; i++) test->call.variables[i] = test->task.variables[i].max;
    for (int i = 0; i < test->task.buffer_count; i++) {
        const tw_tensor *tensor =
            i < test->schema->tensor_count ? tw_tensor_in(test->task.statement, i) : &test->task.buffers[i].tensor;
        if (!tensor->dtype || harness_tensor(test, i)->host) continue;
        if (!guarded_create(test->device, tensor, &test->tensors[i])) return false;
    }
    return true;
}

void harness_close(harness *test) {
    for (int i = 0; i < TW_MAX_BUFFERS; i++) guarded_destroy(&test->tensors[i]);
    guarded_destroy(&test->workspace);
    tw_arena_free(&test->arena);
}

void harness_share(harness *test, int buffer, int holder) {
    guarded_destroy(&test->tensors[buffer]);
    test->holders[buffer] = holder;
}

void harness_set_size(harness *test, const char *range, tw_size size) {
    for (int i = 0; i < TW_MAX_VARIABLES && size.is_set; i++) {
        const char *name = test->task.variables[i].name;
        if (name && strcmp(name, range) == 0) test->call.variables[i] = size.value;
    }
}

tw_tensor harness_part(harness *test, int buffer) {
    return tw_buffer_tensor(&test->task.buffers[buffer], test->call.variables);
}

static double random_fraction(void) { return ((double)(random_bits() >> 12) + 0.5) * 0x1p-52; }

static double random_value(const tw_fill *fill) {
    const double u = random_fraction();
    if (fill->is_uniform) return fill->center + fill->spread * (2 * u - 1);
    return fill->center + fill->spread * sqrt(-2 * log(u)) * cos(6.283185307179586 * random_fraction());
}

void harness_fill(harness *test, int buffer, const tw_fill *fill) {
    const tw_tensor part = harness_part(test, buffer);
    const int64_t count = tw_tensor_count(&part);
    void *host = guarded_host(harness_tensor(test, buffer));
    for (int64_t place = 0; place < count; place++)
        tw_dtype_store(part.dtype, host, element_offset(&part, place),
                       fill->contents ? fill->contents[fill->period ? place % fill->period : place]
                                      : random_value(fill));
    while (fill->has_specials && count && !tw_dtype_get(part.dtype)->saturates && random_between(0, 3) == 0)
        tw_dtype_store(part.dtype, host, element_offset(&part, random_between(0, count - 1)),
                       ONE_OF(double, NAN, INFINITY, -INFINITY));
}

void harness_args(harness *test, bool on_host, tw_any_args *args) {
    tw_call call = test->call;
    for (int i = 0; i < test->task.buffer_count; i++) {
        const guarded_tensor *tensor = harness_tensor(test, i);
        if (tensor->host) call.buffers[i] = on_host ? guarded_host(tensor) : guarded_pointer(tensor);
    }
    if (test->workspace.host) {
        call.workspace = guarded_pointer(&test->workspace);
        call.workspace_size = (size_t)test->workspace.tensor.extents[0];
    }
    tw_statement_args(test->task.statement, &call, args);
    for (int i = 0; i < test->schema->parameter_count; i++) {
        const tw_range *range = &test->schema->parameters[i].range;
        if (range->name && test->task.variables[range->variable].name == range->name)
            tw_args_set_size(args, range, call.variables[range->variable]);
    }
}

/* ---- Running ---- */

static bool upload_tensors(const harness *test) {
    for (int i = 0; i < test->task.buffer_count; i++)
        if (test->tensors[i].host && !guarded_upload(&test->tensors[i])) return false;
    return true;
}

bool harness_upload(harness *test, const tw_plan *plan) {
    tw_tensor bytes = tw_tensor_packed(TW_F8E4M3, 1, (int64_t[]){(int64_t)tw_plan_workspace_size(plan)});
    bytes.alignment = 256;
    guarded_destroy(&test->workspace);
    if (!guarded_create(test->device, &bytes, &test->workspace)) return false;
    memset(test->workspace.host, 0xff, test->workspace.bytes); /* NaN in every type */
    return guarded_upload(&test->workspace) && upload_tensors(test);
}

bool harness_launch(harness *test, const tw_plan *plan, const void *args) {
    return CHECK_OK(tw_schema_run(test->schema, plan, args, NULL)) &&
           CHECK_OK(tw_device_synchronize(test->device, NULL));
}

/* ---- Checking ---- */

static bool is_right(const harness *test, tw_dtype dtype, double value, const tw_sample *sample) {
    if (isnan(sample->value)) return isnan(value) || test->excuses_nan;
    if (test->is_exact) return value == tw_dtype_decode(dtype, tw_dtype_encode(dtype, sample->value));
    return value == sample->value || fabs(value - sample->value) <= sample->tolerance;
}

/* Reports the first wrong element, and the box that holds them all, which tends to point at the fault. */
static bool compare(harness *test, int result, const void *data, const tw_sample *samples, int64_t count) {
    const tw_tensor out = harness_part(test, result);
    int64_t wrong = 0, index[TW_MAX_RANK], first[TW_MAX_RANK] = {0}, low[TW_MAX_RANK] = {0}, high[TW_MAX_RANK] = {0};
    tw_sample expected = {0};
    double found = 0, error = 0, norm = 0;
    for (const tw_sample *sample = samples; sample < samples + count; sample++) {
        const double value = tw_dtype_load(out.dtype, data, element_offset(&out, sample->index));
        if (isfinite(sample->value)) error += pow(value - sample->value, 2), norm += pow(sample->value, 2);
        if (is_right(test, out.dtype, value, sample)) continue;
        tw_index_at(&out, sample->index, index);
        for (int axis = 0; axis < out.rank; axis++) {
            low[axis] = wrong ? tw_min(low[axis], index[axis]) : index[axis];
            high[axis] = tw_max(high[axis], index[axis]);
        }
        if (wrong++) continue;
        memcpy(first, index, sizeof *first * (size_t)out.rank);
        expected = *sample;
        found = value;
    }
    test->relative_errors[result] = error == 0 ? 0 : sqrt(error / norm);
    return CHECK_THAT(!wrong, "%lld of %lld elements are wrong, between %s and %s; %s%s is %.17g, not %.17g +- %.3g",
                      (long long)wrong, (long long)count, TW_TUPLE(out.rank, low), TW_TUPLE(out.rank, high),
                      test->task.buffers[result].name, TW_TUPLE(out.rank, first), found, expected.value,
                      expected.tolerance);
}

static bool check_result(harness *test, int result, const void *data) {
    const tw_tensor out = harness_part(test, result);
    const int64_t stride = tw_tensor_count(&out) > MOST_WHOLE ? test->sample_stride : 1;
    const int64_t count = tw_ceil_div(tw_tensor_count(&out), stride);
    tw_sample *samples = calloc((size_t)count + 1, sizeof *samples);
    if (!samples) return CHECK(samples);
    for (int64_t i = 0; i < count; i++)
        samples[i] = (tw_sample){.index = i * stride, .value = test->expected ? test->expected[i * stride] : 0};
    tw_any_args args;
    harness_args(test, true, &args);
    bool passes = test->expected ||
                  CHECK_OK(tw_schema_reference(test->schema, test->problem, &args, result, samples, (size_t)count));
    passes = passes && compare(test, result, data, samples, count);
    free(samples);
    return passes;
}

static bool check_memory(harness *test, int holder) {
    const guarded_tensor *tensor = &test->tensors[holder];
    int result = test->task.buffer_count - 1;
    while (result >= 0 && !(test->holders[result] == holder && test->task.buffers[result].is_output)) result--;
    const tw_tensor written = result < 0 ? tensor->tensor : harness_part(test, result);
    char *image = guarded_download(tensor);
    bool passes = image && (result < 0 || check_result(test, result, image + tensor->origin));
    passes &= image && guarded_is_intact(tensor, test->task.buffers[holder].name, image, result < 0 ? NULL : &written);
    free(image);
    return passes;
}

static bool check_workspace(const guarded_tensor *workspace) {
    char *image = guarded_download(workspace);
    if (image) memcpy(guarded_host(workspace), image + workspace->origin, (size_t)workspace->tensor.extents[0]);
    bool passes = image && guarded_is_intact(workspace, "the workspace", image, NULL);
    free(image);
    return passes;
}

bool harness_check(harness *test) {
    bool passes = check_workspace(&test->workspace);
    for (int i = 0; i < test->task.buffer_count; i++)
        if (test->tensors[i].host) passes &= check_memory(test, i);
    return passes;
}

bool harness_repeat(harness *test, const tw_plan *plan, int repeats) {
    char *firsts[TW_MAX_TENSORS] = {0};
    bool passes = true;
    for (int i = 0; i < test->schema->tensor_count && repeats; i++)
        if (test->task.buffers[i].is_output && harness_tensor(test, i)->host)
            passes &= (firsts[i] = guarded_download(harness_tensor(test, i))) != NULL;
    tw_any_args args;
    harness_args(test, false, &args);
    for (int repeat = 1; repeat <= repeats && passes; repeat++) {
        passes = upload_tensors(test) && harness_launch(test, plan, &args);
        for (int i = 0; i < test->schema->tensor_count && passes; i++) {
            if (!firsts[i]) continue;
            char *again = guarded_download(harness_tensor(test, i));
            passes = again && CHECK_THAT(memcmp(firsts[i], again, harness_tensor(test, i)->bytes) == 0,
                                         "repeat %d gave other bits in %s", repeat, test->task.buffers[i].name);
            free(again);
        }
    }
    for (int i = 0; i < TW_MAX_TENSORS; i++) free(firsts[i]);
    return passes;
}

bool harness_run(harness *test, const tw_plan *plan, int repeats) {
    tw_any_args args;
    bool passes = harness_upload(test, plan);
    harness_args(test, false, &args);
    passes = passes && harness_launch(test, plan, &args) && harness_check(test) && harness_repeat(test, plan, repeats);
    if (passes) return true;
    fprintf(stderr, "  tilewave %s --instance %s\n", test->task.command, tw_plan_instance(plan));
    for (int i = 0; i < TW_MAX_VARIABLES; i++) {
        const tw_variable *variable = &test->task.variables[i];
        if (variable->min < variable->max)
            fprintf(stderr, "  with %s %lld\n", variable->name, (long long)test->call.variables[i]);
    }
    for (int i = 0; i < test->task.buffer_count; i++)
        if (test->holders[i] != i)
            fprintf(stderr, "  with %s in %s\n", test->task.buffers[i].name, test->task.buffers[test->holders[i]].name);
    return false;
}
