/* Planning, verifying and timing rows on a device. */
#ifndef CLI_PROFILE_H
#define CLI_PROFILE_H

#include "input/input.h"

#include <tilewave/device.h>

/* A device's highest rates, NAN where they are not known. */
typedef struct cli_peaks {
    double gbps;
    double f64, f32, tf32, f16, f8, i8; /* TFLOP/s; f16 stands for bf16 too */
} cli_peaks;

/* What holds for every row. */
typedef struct cli_setup {
    const cli_value *options;
    tw_device *device;
    tw_device_info info;
    bool is_timed;
    cli_peaks peaks;
    int name_width;
} cli_setup;

typedef enum cli_verdict {
    RIGHT_RESULT,
    WRONG_RESULT,
    COMPILED,
    SLOW_CODE, /* it compiled, but --strict refuses the code */
    REFUSED,   /* the problem is invalid, or the device cannot serve it */
    FAULT,     /* of the compiler or the device */
} cli_verdict;

/* One instance on one row. A figure that was not taken is NAN. */
typedef struct cli_trial {
    const char *instance; /* NULL if no plan was made */
    tw_plan *plan;
    bool is_default;  /* the plan's own choice */
    bool is_recorded; /* by tuning */
    cli_verdict verdict;
    tw_status status;
    const char *message;
    double estimated_seconds, seconds;
    double error; /* the relative norm of the difference from the reference, over the samples */
    int64_t samples;
} cli_trial;

typedef struct cli_job {
    cli_workload work;
    cli_trial *trials; /* at least one; until they are ranked, the first is the plan's own choice */
    int count;
} cli_job;

/* Records the thread's last failure. */
void fail_trial(cli_trial *trial, tw_status status);

/* ---- planning.c ---- */

/* Plans the instances that the options ask for, of all the rows at once, in parallel. */
void plan_jobs(const cli_setup *setup, const cli_row *problems, cli_job *jobs, int count);
void destroy_plans(cli_job *job);

/* ---- memory.c ---- */

enum { MAX_SETS = 64, GUARD_BYTES = 1024, POISON = 0xff /* NaN in the usual floating types */ };

/* A workload's buffers. The device has several sets with equal inputs, so that timed runs miss the cache. */
typedef struct cli_memory {
    tw_call host; /* the inputs, as they are before any run */
    tw_call sets[MAX_SETS];
    int set_count;
    void *host_blocks[TW_MAX_BUFFERS], *device_blocks[TW_MAX_BUFFERS], *packed_block;
} cli_memory;

/* Each buffer on the device has GUARD_BYTES of room on both sides. Call release_memory even after a failure. */
tw_status prepare_memory(const cli_setup *setup, const cli_workload *work, size_t workspace_size, cli_memory *memory);

/* Gives each set its weights as the plan packs them. */
tw_status pack_weights(const cli_setup *setup, const tw_schema *schema, const tw_plan *plan, cli_memory *memory);
void release_memory(const cli_setup *setup, cli_memory *memory);

/* ---- verify.c ---- */

/* The reference's values at samples of each output. */
typedef struct cli_expectation cli_expectation;

/* Call release_expectation even after a failure. */
tw_status compute_expectation(const cli_setup *setup, const cli_workload *work, const cli_memory *memory,
                              cli_expectation **expected);
void release_expectation(cli_expectation *expected);

/* Runs the trial's plan once over poisoned outputs, and gives it its verdict and error. */
tw_status verify_trial(const cli_setup *setup, const cli_workload *work, const cli_memory *memory,
                       const cli_expectation *expected, cli_trial *trial);

/* ---- roofline.c ---- */

/* From the options, else the maker's figures for a GPU, or a short measurement for the CPU. */
cli_peaks find_peaks(const cli_value *options, const tw_device_info *info);
double peak_tflops(const cli_peaks *peaks, const char *dtype);

/* ---- measure.c ---- */

/* Verifies each planned trial, then times the right ones. */
void measure_job(const cli_setup *setup, cli_job *job);

#endif
