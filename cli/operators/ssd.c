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
    POOL,
    GATE,
    D_PER_CHANNEL,
    SOFTPLUS,
    DT_MIN,
    DT_MAX,
    SEQUENCES,
    MIN_SEQUENCES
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
    [POOL] = {"pool", INTEGER, "stored states, which the sequences reach through slots"},
    [GATE] = {"gate", SWITCH, "multiply the output by silu(z)"},
    [D_PER_CHANNEL] = {"d_per_channel", SWITCH, "D has a value for each channel, instead of each head"},
    [SOFTPLUS] = {"softplus", SWITCH, "of dt + dt_bias; --softplus=false turns it off", "true"},
    [DT_MIN] = {"dt_min", NUMBER, "the least step"},
    [DT_MAX] = {"dt_max", NUMBER, "the greatest step"},
    [SEQUENCES] = {"sequences", TEXT, "lengths packed in one row: 8192,1x200 is one of 8192 and 200 of 1"},
    [MIN_SEQUENCES] = {"min_sequences", INTEGER, "plan for any count of sequences from this up"},
    {0},
};

enum { X, DT, A, B, C, D, Z, DT_BIAS, OFFSETS, READ_SLOTS, WRITE_SLOTS, INITIAL, OUT, FINAL };

static tw_status describe_sequences(const cli_value *values, cli_workload *work, int64_t *length, int64_t *sequences) {
    tw_ssd_problem *problem = work->problem;
    *length = values[LENGTH].integer, *sequences = values[BATCH].integer;
    if (!values[SEQUENCES].text) return values[LENGTH].text ? TW_OK : fail("ssd needs length or sequences");
    double *offsets;
    int count;
    TRY(parse_lengths("sequences", values[SEQUENCES].text, &offsets, &count));
    int64_t tokens = (int64_t)offsets[count];
    if (!values[LENGTH].text) *length = tokens;
    if (tokens > *length) return fail("the sequences have %" PRId64 " tokens, but length is %" PRId64, tokens, *length);
    *sequences = count;
    return add_indices(work, OFFSETS, "cu_seqlens", &problem->cu_seqlens, offsets, count + 1);
}

static tw_status describe_states(const cli_value *values, cli_workload *work, int64_t sequences, double cost) {
    tw_ssd_problem *problem = work->problem;
    int64_t stored = values[POOL].text ? values[POOL].integer : sequences;
    const int64_t extents[] = {stored, values[HEADS].integer, values[HEAD_DIM].integer, values[STATE].integer};
    problem->final_states = stored_as((tw_dtype)values[STATE_DTYPE].integer, 4, extents, NULL);
    if (values[INITIAL_STATES].integer) {
        problem->initial_states = problem->final_states;
        TRY(add_input(work, INITIAL, "initial_states", &problem->initial_states, STANDARD_NORMAL));
    }
    TRY(add_output(work, FINAL, "final_states", &problem->final_states, cost));

    const tw_tensor *initial = &problem->initial_states, *final = &problem->final_states;
    bool is_in_place = initial->dtype && memcmp(initial, final, sizeof *final) == 0;
    if (is_in_place) work->buffers[INITIAL] = (cli_buffer){"initial_states"};
    work->buffers[FINAL].is_input = is_in_place || (final->dtype && values[POOL].text); /* other slots must stay */
    work->buffers[FINAL].distribution = STANDARD_NORMAL;
    if (!values[POOL].text) return TW_OK;

    if (sequences > MAX_LENGTHS) return fail("a pool serves at most %d sequences", MAX_LENGTHS);
    double *slots = keep(sequences, sizeof *slots);
    for (int64_t i = 0; i < sequences; i++) slots[i] = (double)(stored - 1 - i);
    work->buffers[FINAL].untouched_share = work->buffers[INITIAL].untouched_share =
        fmax(1 - (double)sequences / (double)stored, 0);
    if (initial->dtype) TRY(add_indices(work, READ_SLOTS, "read_slots", &problem->read_slots, slots, sequences));
    if (final->dtype) TRY(add_indices(work, WRITE_SLOTS, "write_slots", &problem->write_slots, slots, sequences));
    return TW_OK;
}

/* By default the benchmarks' form, with D, dt_bias, softplus and final states. Values are like a new Mamba-2's. */
static tw_status describe(const cli_value *values, cli_workload *work) {
    tw_ssd_problem *problem = work->problem = keep(1, sizeof *problem);
    *problem = (tw_ssd_problem){.struct_size = sizeof *problem,
                                .dt_softplus = values[SOFTPLUS].integer,
                                .has_dt_limit = values[DT_MIN].text || values[DT_MAX].text,
                                .dt_min = values[DT_MIN].number,
                                .dt_max = values[DT_MAX].text   ? values[DT_MAX].number
                                          : values[DT_MIN].text ? INFINITY
                                                                : 0,
                                .min_batch = values[BATCH].range_start,
                                .min_length = values[LENGTH].range_start,
                                .min_sequences = {values[MIN_SEQUENCES].integer, values[MIN_SEQUENCES].text != NULL}};
    int64_t length, sequences, batch = values[BATCH].integer, state = values[STATE].integer;
    TRY(describe_sequences(values, work, &length, &sequences));

    tw_dtype dtype = (tw_dtype)values[IN_DTYPE].integer;
    const int64_t tokens[] = {batch, length, values[HEADS].integer, values[HEAD_DIM].integer}, *per_head = tokens + 2;
    problem->x = problem->out = stored_as(dtype, 4, tokens, NULL);
    problem->dt = stored_as(dtype, 3, tokens, NULL);
    problem->a = problem->dt_bias = stored_as(TW_F32, 1, per_head, NULL);
    problem->d = stored_as(TW_F32, values[D_PER_CHANNEL].integer ? 2 : 1, per_head, NULL);
    problem->b = problem->c = stored_as(dtype, 4, (int64_t[]){batch, length, values[GROUPS].integer, state}, NULL);
    if (values[GATE].integer) {
        problem->z = problem->x;
        TRY(add_input(work, Z, "z", &problem->z, STANDARD_NORMAL));
    }
    cli_distribution bias = {problem->dt_softplus ? -4 : 0, 1, .is_uniform = true};
    TRY(add_input(work, X, "x", &problem->x, STANDARD_NORMAL));
    TRY(add_input(work, DT, "dt", &problem->dt, STANDARD_NORMAL));
    TRY(add_input(work, A, "a", &problem->a, (cli_distribution){-8.5, 7.5, .is_uniform = true}));
    TRY(add_input(work, B, "b", &problem->b, STANDARD_NORMAL));
    TRY(add_input(work, C, "c", &problem->c, STANDARD_NORMAL));
    TRY(add_input(work, D, "d", &problem->d, STANDARD_NORMAL));
    TRY(add_input(work, DT_BIAS, "dt_bias", &problem->dt_bias, bias));

    double remembered = fmin((double)length, 2000); /* tokens, before the state has decayed to nothing */
    TRY(add_output(work, OUT, "out", &problem->out, remembered * (double)state));
    work->flops = 4 * (double)element_count(&problem->x) * (double)state; /* the recurrence's, whatever the algorithm */
    work->math_dtype = values[IN_DTYPE].text;
    return describe_states(values, work, sequences, remembered * 16);
}

static tw_status plan(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **made) {
    return tw_ssd_plan(device, problem, options, made);
}

static tw_ssd_args arguments(const cli_workload *work, const cli_call *call) {
    void *const *pointers = call->pointers;
    const tw_ssd_problem *problem = work->problem;
    bool is_in_place = problem->initial_states.dtype && !pointers[INITIAL];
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
                         .initial_states = pointers[is_in_place ? FINAL : INITIAL],
                         .final_states = pointers[FINAL],
                         .read_slots = pointers[READ_SLOTS],
                         .write_slots = pointers[WRITE_SLOTS],
                         .workspace = call->workspace,
                         .workspace_size = call->workspace_size};
}

static tw_status run(const cli_workload *work, const tw_plan *made, const cli_call *call, void *stream) {
    tw_ssd_args args = arguments(work, call);
    return tw_ssd_run(made, &args, stream);
}

static tw_status reference(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count) {
    tw_ssd_args args = arguments(work, host);
    return tw_ssd_reference(work->problem, &args, samples, slot == OUT ? count : 0, samples, slot == FINAL ? count : 0);
}

const cli_operation ssd_operation = {"ssd", "scan Mamba-2's state-space layer", fields, describe, plan, run, reference};
