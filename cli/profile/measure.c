/* Running a row's instances: each is verified once, then all are timed in turns, since a GPU's clock drifts. */
#include "profile/profile.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 3, MOST_REPEATS = 64, MOST_RUNS = 128 };
static const double burst_seconds = 1e-3; /* long enough to hide the cost of starting a graph */
static const double slow_seconds = 0.1;   /* a run this slow is timed once */

/* A burst is `runs` runs back to back, each on the next set of buffers. */
typedef struct stopwatch {
    const cli_workload *work;
    const cli_memory *memory;
    cli_trial *trial;
    int runs, next_set;
    int repeats;                           /* bursts in a round */
    double seconds[ROUNDS * MOST_REPEATS]; /* of each burst */
} stopwatch;

static tw_status queue_burst(void *context, void *stream) {
    stopwatch *watch = context;
    const cli_operation *operation = watch->work->row.operation;
    for (int run = 0; run < watch->runs; run++) {
        const tw_call *call = &watch->memory->sets[watch->next_set];
        watch->next_set = (watch->next_set + 1) % watch->memory->set_count;
        tw_any_args args;
        write_args(watch->work, call, &args);
        TRY(operation->run(operation->schema, watch->trial->plan, &args, stream));
    }
    return TW_OK;
}

static int clamped(double number, int least, int most) { return (int)fmin(fmax(number, least), most); }

/* Sizes the bursts and the rounds from the time of a single run. */
static tw_status calibrate(const cli_setup *setup, stopwatch *watch) {
    double once;
    watch->runs = 1;
    TRY(tw_device_time(setup->device, queue_burst, watch, 1, &once));
    if (once > slow_seconds) {
        watch->trial->seconds = once;
        return TW_OK;
    }
    watch->runs = clamped(ceil(burst_seconds / once), 1, MOST_RUNS);
    int sets = watch->memory->set_count; /* a graph replays the same pointers, so a burst must go through all */
    if (!setup->info.uses_host_memory) watch->runs = (int)ceil_div(watch->runs, sets) * sets;
    double round_seconds = setup->options[TIME_MS].number * 1e-3 / ROUNDS;
    watch->repeats = clamped(round_seconds / (once * watch->runs) - 1 /* the warm-up */, 1, MOST_REPEATS);
    return TW_OK;
}

static int ascending(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static bool keeps_device(cli_trial *trial, tw_status status) {
    if (status != TW_OK) fail_trial(trial, status);
    return status != TW_DEVICE_ERROR;
}

static void time_trials(const cli_setup *setup, stopwatch *watches, int count) {
    for (stopwatch *watch = watches; watch < watches + count; watch++)
        if (!keeps_device(watch->trial, calibrate(setup, watch))) return;
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < count; turn++) {
            stopwatch *watch = &watches[(turn + round * count / ROUNDS) % count];
            if (!watch->repeats || watch->trial->status != TW_OK) continue;
            double *seconds = watch->seconds + round * watch->repeats;
            if (!keeps_device(watch->trial, tw_device_time(setup->device, queue_burst, watch, watch->repeats, seconds)))
                return;
        }
    }
    for (stopwatch *watch = watches; watch < watches + count; watch++) {
        if (!watch->repeats || watch->trial->status != TW_OK) continue;
        qsort(watch->seconds, (size_t)ROUNDS * watch->repeats, sizeof(double), ascending);
        watch->trial->seconds = watch->seconds[ROUNDS * watch->repeats / 2] / watch->runs;
    }
}

static void run_trials(const cli_setup *setup, cli_job *job, const cli_memory *memory,
                       const cli_expectation *expected) {
    stopwatch *watches = allocate(job->count, sizeof *watches);
    bool is_timed = setup->is_timed;
    int right = 0;
    for (cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        if (trial->verdict != COMPILED) continue;
        if (!keeps_device(trial, verify_trial(setup, &job->work, memory, expected, trial))) {
            is_timed = false;
            break;
        }
        if (trial->verdict == RIGHT_RESULT) watches[right++] = (stopwatch){&job->work, memory, trial, .runs = 0};
    }
    if (is_timed) time_trials(setup, watches, right);
    free(watches);
}

void measure_job(const cli_setup *setup, cli_job *job) {
    if (!job->trials[0].plan) return;
    size_t workspace_size = 0;
    for (int i = 0; i < job->count; i++)
        if (job->trials[i].plan && tw_plan_workspace_size(job->trials[i].plan) > workspace_size)
            workspace_size = tw_plan_workspace_size(job->trials[i].plan);

    cli_memory memory;
    cli_expectation *expected = NULL;
    tw_status status = prepare_memory(setup, &job->work, workspace_size, &memory);
    if (status == TW_OK && setup->options[PACKED_WEIGHTS].integer)
        status = pack_weights(setup, job->work.statement.schema, job->trials[0].plan, &memory);
    if (status == TW_OK) status = compute_expectation(setup, &job->work, &memory, &expected);
    if (status == TW_OK)
        run_trials(setup, job, &memory, expected);
    else
        for (int i = 0; i < job->count; i++) fail_trial(&job->trials[i], status);
    release_expectation(expected);
    release_memory(setup, &memory);
}
