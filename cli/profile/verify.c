/* Checking outputs against the reference: whole when small, and else at the corners, along the edges and at random. */
#include "profile/profile.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    REFERENCE_BUDGET = 1 << 26, /* multiplications */
    MOST_WHOLE = 1 << 20,
    LEAST_SAMPLES = 1024, /* unless they would take so many budgets: */
    MOST_BUDGETS = 64,
    FEWEST_SAMPLES = 8,
    MOST_SAMPLES = 8192,
    WINDOW_GAP = 32 << 10, /* bytes that take about as long to copy as a further copy takes to start */
    WINDOW_BYTES = 4 << 20,
};

/* One output's samples, in the order of their addresses. */
typedef struct sample_set {
    tw_sample *samples;
    int64_t *offsets; /* bytes from the output's pointer */
    int64_t count;
} sample_set;

struct cli_expectation {
    sample_set outputs[TW_MAX_BUFFERS];
    char *window; /* WINDOW_BYTES of room */
};

/* ---- Choosing the samples ---- */

static int64_t sample_index(const tw_tensor *tensor, int64_t number) {
    bool is_corner = number < (1 << tensor->rank), prefers_edges = number % 2;
    int64_t index = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        uint64_t bits = scrambled((uint64_t)number * TW_MAX_RANK + axis);
        int64_t extent = tensor->extents[axis], at = (int64_t)(bits >> 8) % extent;
        if (is_corner)
            at = (number >> axis & 1) * (extent - 1);
        else if (prefers_edges && bits & 1)
            at = bits & 2 ? at % 4 : extent - 1 - at % 4;
        index = index * extent + at;
    }
    return index;
}

static int64_t offset_of(const tw_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->extents[axis--])
        offset += index % tensor->extents[axis] * tensor->strides[axis];
    return offset * (int64_t)tw_dtype_size(tensor->dtype);
}

typedef struct place {
    int64_t offset, index;
} place;

static int by_offset(const void *a, const void *b) {
    int64_t first = ((const place *)a)->offset, second = ((const place *)b)->offset;
    return (first > second) - (first < second);
}

static void choose_samples(const cli_buffer *output, const cli_value *asked, sample_set *set) {
    int64_t elements = element_count(&output->tensor);
    const double in_budget = REFERENCE_BUDGET / fmax(output->fill.cost, 1);
    const double least = fmin(LEAST_SAMPLES, fmax(MOST_BUDGETS * in_budget, FEWEST_SAMPLES));
    int64_t affordable = (int64_t)fmax(least, in_budget);
    int64_t count = elements <= smaller(affordable, MOST_WHOLE) ? elements : smaller(affordable, MOST_SAMPLES);
    if (asked->text) count = smaller(asked->integer, elements);

    place *places = allocate(count, sizeof *places);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = count == elements ? i : sample_index(&output->tensor, i);
        places[i] = (place){offset_of(&output->tensor, index), index};
    }
    qsort(places, count, sizeof *places, by_offset);
    *set = (sample_set){allocate(count, sizeof(tw_sample)), allocate(count, sizeof(int64_t)), 0};
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && places[i].index == places[i - 1].index) continue;
        set->samples[set->count].index = places[i].index;
        set->offsets[set->count++] = places[i].offset;
    }
    free(places);
}

typedef struct reference_task {
    const cli_workload *work;
    const tw_call *host;
    int slot;
    tw_sample *samples;
    int64_t count;
    const char *failure;
} reference_task;

static void compute_samples(void *tasks, int64_t index) {
    reference_task *task = (reference_task *)tasks + index;
    const tw_statement *statement = &task->work->statement;
    tw_any_args args;
    write_args(task->work, task->host, &args);
    tw_status status =
        tw_schema_reference(statement->schema, statement->problem, &args, task->slot, task->samples, task->count);
    if (status != TW_OK) task->failure = keep_text("%s", failure_message(status));
}

tw_status compute_expectation(const cli_setup *setup, const cli_workload *work, const cli_memory *memory,
                              cli_expectation **expected) {
    *expected = allocate(1, sizeof **expected);
    (*expected)->window = allocate(WINDOW_BYTES, 1);
    for (int slot = 0; slot < TW_MAX_BUFFERS; slot++) {
        if (!work->buffers[slot].is_output) continue;
        sample_set *set = &(*expected)->outputs[slot];
        choose_samples(&work->buffers[slot], &setup->options[SAMPLES], set);

        reference_task tasks[64];
        int64_t share = ceil_div(set->count, COUNT(tasks)), count = 0;
        for (int64_t first = 0; first < set->count; first += share)
            tasks[count++] = (reference_task){
                work, &memory->host, slot, set->samples + first, smaller(share, set->count - first), NULL};
        in_parallel(count, compute_samples, tasks);
        for (int64_t i = 0; i < count; i++)
            if (tasks[i].failure) return fail("the reference failed: %s", tasks[i].failure);
    }
    return TW_OK;
}

void release_expectation(cli_expectation *expected) {
    if (!expected) return;
    for (int slot = 0; slot < TW_MAX_BUFFERS; slot++) {
        free(expected->outputs[slot].samples);
        free(expected->outputs[slot].offsets);
    }
    free(expected->window);
    free(expected);
}

/* ---- Checking a run. Samples that lie close together are copied as one window. ---- */

/* The sample after the window that starts at `first`. */
static int64_t window_end(const sample_set *set, int64_t first) {
    int64_t end = first + 1;
    while (end < set->count && set->offsets[end] - set->offsets[end - 1] <= WINDOW_GAP &&
           set->offsets[end] - set->offsets[first] <= WINDOW_BYTES - (int64_t)sizeof(double))
        end++;
    return end;
}

typedef struct output_check {
    tw_device *device;
    const cli_buffer *buffer;
    const sample_set *set;
    char *on_device;
    const char *before_run; /* on the host, for an output that is also an input */
    char *window;
} output_check;

static char *guard_of(const output_check *check, int side) {
    cli_span reached = span_of(&check->buffer->tensor);
    return check->on_device - reached.before + (side ? reached.bytes : -GUARD_BYTES);
}

/* The window holds poison. */
static tw_status reset_output(const output_check *check) {
    const int64_t *offsets = check->set->offsets;
    size_t size = tw_dtype_size(check->buffer->tensor.dtype);
    for (int side = 0; side < 2; side++)
        TRY(tw_device_write(check->device, guard_of(check, side), check->window, GUARD_BYTES));
    if (check->before_run) {
        cli_span reached = span_of(&check->buffer->tensor);
        return tw_device_write(check->device, check->on_device - reached.before, check->before_run - reached.before,
                               reached.bytes);
    }
    for (int64_t first = 0, end; first < check->set->count; first = end) {
        end = window_end(check->set, first);
        TRY(tw_device_write(check->device, check->on_device + offsets[first], check->window,
                            offsets[end - 1] - offsets[first] + size));
    }
    return TW_OK;
}

static const char *coordinates_of(const tw_tensor *tensor, int64_t index) {
    const char *text = "";
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->extents[axis--])
        text = keep_text("%s%" PRId64 "%s", axis ? ", " : "", index % tensor->extents[axis], text);
    return text;
}

static tw_status compare_output(const output_check *check, cli_trial *trial) {
    const sample_set *set = check->set;
    const tw_tensor *tensor = &check->buffer->tensor;
    double squared_error = 0, squared_norm = 0, first_wrong_value = 0;
    int64_t wrong = 0, first_wrong = 0;
    for (int64_t first = 0, end; first < set->count; first = end) {
        end = window_end(set, first);
        TRY(tw_device_read(check->device, check->window, check->on_device + set->offsets[first],
                           set->offsets[end - 1] - set->offsets[first] + tw_dtype_size(tensor->dtype)));
        for (int64_t i = first; i < end; i++) {
            double got, want = set->samples[i].value;
            TRY(tw_convert_to_f64(tensor->dtype, check->window + (set->offsets[i] - set->offsets[first]), &got, 1));
            double difference = got == want || (isnan(got) && isnan(want)) ? 0 : fabs(got - want);
            if (difference != 0 && !(difference <= set->samples[i].tolerance) && wrong++ == 0)
                first_wrong = i, first_wrong_value = got;
            squared_error += difference * difference;
            if (isfinite(want)) squared_norm += want * want;
        }
    }
    double error = sqrt(squared_norm > 0 ? squared_error / squared_norm : squared_error);
    trial->error = isnan(error) ? INFINITY : fmax(trial->error, error);
    trial->samples += set->count;
    if (wrong) {
        const tw_sample *sample = &set->samples[first_wrong];
        trial->message = keep_text("%" PRId64 " of %" PRId64 " samples differ; %s[%s] is %.9g, not %.9g within %.3g",
                                   wrong, set->count, check->buffer->name, coordinates_of(tensor, sample->index),
                                   first_wrong_value, sample->value, sample->tolerance);
    }
    return TW_OK;
}

static tw_status compare_guards(const output_check *check, cli_trial *trial) {
    for (int side = 0; side < 2; side++) {
        unsigned char guard[GUARD_BYTES];
        TRY(tw_device_read(check->device, guard, guard_of(check, side), sizeof guard));
        if (guard[0] != POISON || memcmp(guard, guard + 1, sizeof guard - 1) != 0)
            trial->message =
                keep_text("the run wrote %s of %s", side ? "past the end" : "before the start", check->buffer->name);
    }
    return TW_OK;
}

tw_status verify_trial(const cli_setup *setup, const cli_workload *work, const cli_memory *memory,
                       const cli_expectation *expected, cli_trial *trial) {
    const tw_call *call = &memory->sets[0];
    output_check checks[TW_MAX_BUFFERS];
    int count = 0;
    for (int slot = 0; slot < TW_MAX_BUFFERS; slot++)
        if (work->buffers[slot].is_output)
            checks[count++] = (output_check){setup->device,       &work->buffers[slot],       &expected->outputs[slot],
                                             call->buffers[slot], memory->host.buffers[slot], expected->window};

    memset(expected->window, POISON, WINDOW_BYTES);
    for (int i = 0; i < count; i++) TRY(reset_output(&checks[i]));
    int64_t workspace_size = (int64_t)tw_plan_workspace_size(trial->plan);
    if (workspace_size) /* it may hold garbage */
        TRY(tw_device_write(setup->device, call->workspace, expected->window, smaller(workspace_size, WINDOW_BYTES)));

    tw_any_args args;
    write_args(work, call, &args);
    TRY(work->row.operation->run(work->statement.schema, trial->plan, &args, NULL));
    TRY(tw_device_synchronize(setup->device, NULL));

    for (int i = 0; i < count; i++) {
        TRY(compare_output(&checks[i], trial));
        TRY(compare_guards(&checks[i], trial));
    }
    trial->verdict = trial->message ? WRONG_RESULT : RIGHT_RESULT;
    return TW_OK;
}
