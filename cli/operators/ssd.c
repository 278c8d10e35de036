#include "operators/operation.h"

#include <tilewave/ssd.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    IN_DTYPE = SHARED_FIELD_COUNT,
    BATCH,
    LENGTH,
    HEADS,
    HEAD_DIM,
    GROUPS,
    STATE,
    STATE_DTYPE,
    INITIAL_STATES,
    GATE,
    SEQUENCES
};

static const cli_field fields[] = {
    SHARED_FIELDS,
    [IN_DTYPE] = {"dtype", DTYPE, "of x, dt, B, C and the output", "bf16"},
    [BATCH] = {"batch", INTEGER, "rows of tokens", "1", .may_be_range = true},
    [LENGTH] = {"length", INTEGER, "tokens in a row; default: the sum of the sequences", .may_be_range = true},
    [HEADS] = {"heads", INTEGER, "over all groups", .is_required = true},
    [HEAD_DIM] = {"head_dim", INTEGER, "channels of a head", .is_required = true},
    [GROUPS] = {"groups", INTEGER, "of heads that share B and C", "1", .least = 1},
    [STATE] = {"state", INTEGER, "size of B and C", .is_required = true},
    [STATE_DTYPE] = {"state_dtype", DTYPE, "of the stored states", "f32"},
    [INITIAL_STATES] = {"initial_states", SWITCH, "update stored states in place; with length 1, a decode step"},
    [GATE] = {"gate", SWITCH, "multiply the output by silu(z)"},
    [SEQUENCES] = {"sequences", TEXT, "lengths packed in one row: 8192,1x200 is one of 8192 and 200 of 1"},
    {0},
};

enum { X, DT, A, B, C, D, Z, DT_BIAS, OFFSETS, OUT, STATES };
enum { MAX_SEQUENCES = 1 << 20 };

/* Gives count + 1 offsets, from 0. */
static tw_status parse_sequences(const char *text, int64_t **offsets, int *count) {
    static const cli_field run_field = {.kind = LIST};
    *offsets = grow(NULL, 0, sizeof **offsets);
    *count = 0;
    for (char *rest = keep_text("%s", text); rest;) {
        cli_value run;
        if (parse_value(&run_field, trim(strsep(&rest, ",;")), &run))
            return fail("sequences: %s", failure_message(BAD_INPUT));
        int64_t repeats = run.count == 1 ? 1 : run.list[1];
        if (run.count > 2) return fail("sequences: '%s' is not LENGTH or LENGTHxCOUNT", run.text);
        if (repeats > MAX_SEQUENCES - *count || run.integer > INT32_MAX)
            return fail("sequences: the most is %d, each of under 2^31 tokens", MAX_SEQUENCES);
        for (; repeats > 0; repeats--, ++*count) {
            *offsets = grow(*offsets, *count + 1, sizeof **offsets);
            (*offsets)[*count + 1] = (*offsets)[*count] + run.integer;
        }
    }
    return TW_OK;
}

/* The benchmarks' form: D, dt_bias, softplus and final states, with values like those that Mamba-2 starts from. */
static tw_status describe(const cli_value *values, cli_workload *work) {
    tw_ssd_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_ssd_problem){.struct_size = sizeof *problem,
                                .dt_softplus = true,
                                .min_batch = values[BATCH].range_start,
                                .min_length = values[LENGTH].range_start};
    int64_t batch = values[BATCH].integer, length = values[LENGTH].integer, sequences = batch;
    if (values[SEQUENCES].text) {
        int64_t *offsets;
        int count;
        TRY(parse_sequences(values[SEQUENCES].text, &offsets, &count));
        if (!values[LENGTH].text) length = offsets[count];
        if (offsets[count] > length)
            return fail("the sequences have %" PRId64 " tokens, but length is %" PRId64, offsets[count], length);
        sequences = count;
        problem->cu_seqlens = stored_as(TW_I64, 1, (int64_t[]){count + 1}, NULL);
        TRY(add_input(work, OFFSETS, "cu_seqlens", &problem->cu_seqlens, STANDARD_NORMAL));
        if (problem->cu_seqlens.strides[0] != 1) return fail("strides: cu_seqlens is always packed");
        work->buffers[OFFSETS].contents = offsets;
    } else if (!values[LENGTH].text) {
        return fail("ssd needs length or sequences");
    }

    tw_dtype dtype = (tw_dtype)values[IN_DTYPE].integer;
    int64_t heads = values[HEADS].integer, head_dim = values[HEAD_DIM].integer, state = values[STATE].integer;
    const int64_t tokens[] = {batch, length, heads, head_dim};
    problem->x = problem->out = stored_as(dtype, 4, tokens, NULL);
    problem->dt = stored_as(dtype, 3, tokens, NULL);
    problem->a = problem->d = problem->dt_bias = stored_as(TW_F32, 1, &heads, NULL);
    problem->b = problem->c = stored_as(dtype, 4, (int64_t[]){batch, length, values[GROUPS].integer, state}, NULL);
    problem->final_states =
        stored_as((tw_dtype)values[STATE_DTYPE].integer, 4, (int64_t[]){sequences, heads, head_dim, state}, NULL);
    if (values[GATE].integer) {
        problem->z = problem->x;
        TRY(add_input(work, Z, "z", &problem->z, STANDARD_NORMAL));
    }
    TRY(add_input(work, X, "x", &problem->x, STANDARD_NORMAL));
    TRY(add_input(work, DT, "dt", &problem->dt, STANDARD_NORMAL));
    TRY(add_input(work, A, "a", &problem->a, (cli_distribution){-8.5, 7.5, .is_uniform = true}));
    TRY(add_input(work, B, "b", &problem->b, STANDARD_NORMAL));
    TRY(add_input(work, C, "c", &problem->c, STANDARD_NORMAL));
    TRY(add_input(work, D, "d", &problem->d, STANDARD_NORMAL));
    TRY(add_input(work, DT_BIAS, "dt_bias", &problem->dt_bias, (cli_distribution){-4, 1, .is_uniform = true}));

    double remembered = fmin((double)length, 2000); /* tokens, before the state has decayed to nothing */
    TRY(add_output(work, OUT, "out", &problem->out, remembered * (double)state));
    TRY(add_output(work, STATES, "states", &problem->final_states, remembered * 16));
    if (values[INITIAL_STATES].integer) {
        problem->initial_states = problem->final_states;
        work->buffers[STATES].is_input = true;
        work->buffers[STATES].distribution = STANDARD_NORMAL;
    }
    work->flops = 4 * (double)element_count(&problem->x) * (double)state; /* the recurrence's, whatever the algorithm */
    work->math_dtype = values[IN_DTYPE].text;
    return TW_OK;
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_ssd_plan(device, problem, options, made);
}

static tw_ssd_args arguments(const cli_workload *work, const cli_call *call) {
    void *const *pointers = call->pointers;
    return (tw_ssd_args){.struct_size = sizeof(tw_ssd_args),
                         .x = pointers[X],
                         .dt = pointers[DT],
                         .a = pointers[A],
                         .b = pointers[B],
                         .c = pointers[C],
                         .out = pointers[OUT],
                         .d = pointers[D],
                         .z = pointers[Z],
                         .dt_bias = pointers[DT_BIAS],
                         .cu_seqlens = pointers[OFFSETS],
                         .initial_states = work->buffers[STATES].is_input ? pointers[STATES] : NULL,
                         .final_states = pointers[STATES],
                         .workspace = call->workspace,
                         .workspace_size = call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    tw_ssd_args args = arguments(work, call);
    return tw_ssd_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    tw_ssd_args args = arguments(work, host);
    return tw_ssd_reference(work->problem, &args, samples, slot == OUT ? count : 0, samples,
                            slot == STATES ? count : 0);
}

const cli_operation ssd_operation = {"ssd", "scan Mamba-2's state-space layer", fields, describe, plan, run, reference};
