/* A trial is one GEMM or convolution on random data, for the harness. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include <stdio.h>
#include <tilewave.h>

enum { TRIAL_OPERANDS = 8, TRIAL_GROUPS = 8 };

#define RANK_AND_EXTENTS(...) \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]) { __VA_ARGS__ }
#define PACKED(dtype, ...) tw_tensor_packed(dtype, RANK_AND_EXTENTS(__VA_ARGS__))
#define CHANNELS_LAST(dtype, ...) tw_tensor_channels_last(dtype, RANK_AND_EXTENTS(__VA_ARGS__))

/* One of `gemm` and `conv` has its struct_size set. Their `operands` and `operand_count` are filled in from here. */
typedef struct trial {
    tw_gemm_problem gemm;
    tw_conv_problem conv;
    tw_operand operands[TRIAL_OPERANDS]; /* up to the first without a name. One named "c" is the output itself */
    double scalars[TRIAL_OPERANDS];
    int64_t group_offsets[TRIAL_GROUPS + 1];
    tw_size batch, m, n, k, size[TW_MAX_SPATIAL_RANK];
    bool integers;               /* small ones, on which results are exact */
    bool leaves_output_poisoned; /* even if an operand reads it */
    int repeats;                 /* further runs, which must give the same bits */
} trial;

/* The problem to hand to the library, which points into the trial. */
const void *trial_problem(trial *test);

tw_status trial_plan(tw_device *device, trial *test, const tw_plan_options *options, tw_plan **plan);

/* These report what goes wrong as failed checks. The second makes the default plan. */
bool trial_run_plan(tw_device *device, trial *test, const tw_plan *plan);
bool trial_run(tw_device *device, trial *test);

void trial_print(FILE *file, const trial *test);

#endif
