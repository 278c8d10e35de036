/* What an SSD problem is, and how its command spells it. */
#include "ops/ssd/ssd.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* clang-format off */
enum {
    TYPE, BATCH, LENGTH, HEADS, HEAD_DIM, GROUPS, STATE, STATE_TYPE, GATE, D_PER_CHANNEL, SOFTPLUS, HAS_DT_LIMIT, DT_MIN,
    DT_MAX, LENGTHS, SEQUENCES, MIN_SEQUENCES, INITIAL_STATES, POOL
};
/* clang-format on */

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of x, dt, B, C and the output", "bf16", .types = TW_ACTIVATION_TYPES},
    [BATCH] = {.kind = TW_AXIS, "batch", "rows of tokens", "1", TW_RANGE(ssd, batch, TW_SSD_SEQUENCES)},
    [LENGTH] = {.kind = TW_AXIS,
                "length",
                "tokens in a row; default: the sum of the sequences",
                TW_RANGE(ssd, length, TW_SSD_LENGTH)},
    [HEADS] = {.kind = TW_AXIS, "heads", "over all groups", .is_required = true},
    [HEAD_DIM] = {.kind = TW_AXIS, "head_dim", "channels of a head", .is_required = true},
    [GROUPS] = {.kind = TW_AXIS, "groups", "of heads that share B and C", "1", .least = 1},
    [STATE] = {.kind = TW_AXIS, "state", "size of B and C", .is_required = true},
    [STATE_TYPE] = {.kind = TW_TYPE, "state_dtype", "of the stored states", "f32"},
    [GATE] = {.kind = TW_SWITCH, "gate", "multiply the output by silu(z)"},
    [D_PER_CHANNEL] = {.kind = TW_SWITCH, "d_per_channel", "D has a value for each channel, instead of each head"},
    [SOFTPLUS] = {.kind = TW_SWITCH,
                  "softplus",
                  "of dt + dt_bias; --softplus=false turns it off",
                  "true",
                  TW_MEMBER(ssd, dt_softplus)},
    [HAS_DT_LIMIT] = {.kind = TW_SWITCH, "has_dt_limit", TW_MEMBER(ssd, has_dt_limit)},
    [DT_MIN] = {.kind = TW_NUMBER, "dt_min", "the least step", TW_MEMBER(ssd, dt_min)},
    [DT_MAX] = {.kind = TW_NUMBER, "dt_max", "the greatest step", TW_MEMBER(ssd, dt_max)},
    [LENGTHS] = {.kind = TW_LENGTHS,
                 "sequences",
                 "lengths packed in one row: 8192,1x200 is one of 8192 and 200 of 1",
                 .along = "length"},
    [SEQUENCES] = {.kind = TW_AXIS, "sequences", TW_RANGE(ssd, sequences, TW_SSD_SEQUENCES)},
    [MIN_SEQUENCES] = {.kind = TW_INTEGER,
                       "min_sequences",
                       "plan for any count of sequences from this up",
                       TW_MEMBER(ssd, min_sequences)},
    [INITIAL_STATES] = {.kind = TW_SWITCH,
                        "initial_states",
                        "update stored states in place; with length 1, a decode step"},
    [POOL] = {.kind = TW_INTEGER, "pool", "stored states, which the sequences reach through slots"},
};

#define TOKENS "batch, length, heads, head_dim"
#define STATES(slots) \
    slots \
        ": _slots, heads, head_dim, state | cu_seqlens: sequences, heads, head_dim, state | batch, heads, head_dim, state"
#define SLOTS "i32", "cu_seqlens: sequences | batch", TW_INDEX_TYPES, .is_optional = true, .flag = "pool"

/* The fills are like a new Mamba-2's values. */
static const tw_tensor_rule tensors[] = {
    [TW_SSD_X] = {TW_TENSOR(ssd, x), "dtype", TOKENS},
    [TW_SSD_DT] = {TW_TENSOR(ssd, dt), "dtype", "batch, length, heads", TW_ACTIVATION_TYPES},
    [TW_SSD_A] = {TW_TENSOR(ssd, a), "f32", "heads", TW_ACTIVATION_TYPES, .fill = {-8.5, 7.5, .is_uniform = true}},
    [TW_SSD_B] = {TW_TENSOR(ssd, b), "dtype", "batch, length, groups, state"},
    [TW_SSD_C] = {TW_TENSOR(ssd, c), "dtype", "batch, length, groups, state"},
    [TW_SSD_OUT] = {TW_TENSOR(ssd, out), "dtype", TOKENS, .is_output = true},
    [TW_SSD_D] = {TW_TENSOR(ssd, d), "f32", "heads | heads, head_dim", TW_ACTIVATION_TYPES, .is_optional = true},
    [TW_SSD_Z] = {TW_TENSOR(ssd, z), "dtype", TOKENS, .is_optional = true, .flag = "gate"},
    [TW_SSD_DT_BIAS] = {TW_TENSOR(ssd, dt_bias), "f32", "heads", TW_ACTIVATION_TYPES, .is_optional = true,
                        .fill.is_uniform = true},
    [TW_SSD_CU_SEQLENS] = {TW_TENSOR(ssd, cu_seqlens), "i32", "sequences+1", TW_INDEX_TYPES, .is_optional = true,
                           .flag = "sequences"},
    [TW_SSD_INITIAL_STATES] = {TW_TENSOR(ssd, initial_states), "state_dtype", STATES("read_slots"), TW_ACTIVATION_TYPES,
                               .is_optional = true, .flag = "initial_states", .may_be_output = true},
    [TW_SSD_FINAL_STATES] = {TW_TENSOR(ssd, final_states), "state_dtype", STATES("write_slots"), TW_ACTIVATION_TYPES,
                             .is_optional = true, .is_output = true},
    [TW_SSD_READ_SLOTS] = {TW_TENSOR(ssd, read_slots), SLOTS},
    [TW_SSD_WRITE_SLOTS] = {TW_TENSOR(ssd, write_slots), SLOTS},
};

static tw_status derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    if (!values[LENGTH].is_set) return tw_fail(TW_INVALID_ARGUMENT, "ssd needs length or sequences");
    if (values[SEQUENCES].is_set && values[BATCH].integer != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "x has a batch of %" PRId64 ", but with cu_seqlens it must be 1",
                       values[BATCH].integer);
    if (values[GROUPS].integer == 0 || values[HEADS].integer % values[GROUPS].integer != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "b has %" PRId64 " groups, which must divide x's %" PRId64 " heads",
                       values[GROUPS].integer, values[HEADS].integer);
    if (values[STATE].integer == 0)
        return tw_fail(TW_INVALID_ARGUMENT, "b has a state size of 0, but it must be positive");
    return TW_OK;
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_ssd_problem *problem = statement->problem;
    const tw_value *values = statement->values;
    tw_ssd *ssd = TW_NEW(task->arena, tw_ssd, 1);
    if (!ssd) return TW_OUT_OF_MEMORY;
    task->detail = ssd;
    *ssd = (tw_ssd){
        .buffers = task->buffers,
        .dtype = problem->x.dtype,
        .heads = values[HEADS].integer,
        .head_dim = values[HEAD_DIM].integer,
        .groups = values[GROUPS].integer,
        .state = values[STATE].integer,
        .sequences = tw_task_extent(task, values[SEQUENCES].is_set ? SEQUENCES : BATCH),
        .length = tw_task_extent(task, LENGTH),
        .is_packed = values[SEQUENCES].is_set,
        .dt_softplus = problem->dt_softplus,
        .dt_min = problem->has_dt_limit ? problem->dt_min : 0,
        .dt_max = problem->has_dt_limit ? problem->dt_max : INFINITY,
    };
    tw_tensor *d = &task->buffers[TW_SSD_D].tensor;
    if (d->rank == 1) d->rank = 2, d->extents[1] = ssd->head_dim, d->strides[1] = 0;

    if (problem->read_slots.dtype && !problem->initial_states.dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "read_slots is given, but there are no initial_states to read");
    if (problem->write_slots.dtype && !problem->final_states.dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "write_slots is given, but there are no final_states to write");
    if (!(ssd->dt_min <= ssd->dt_max))
        return tw_fail(TW_INVALID_ARGUMENT, "dt_limit is (%g, %g), but its minimum must not exceed its maximum",
                       ssd->dt_min, ssd->dt_max);
    return TW_OK;
}

/* ---- The command ---- */

static tw_status arrange(tw_statement *statement) {
    tw_ssd_problem *problem = statement->problem;
    const tw_value *values = statement->values;
    problem->has_dt_limit = values[DT_MIN].is_set || values[DT_MAX].is_set;
    if (!values[DT_MAX].is_set) problem->dt_max = INFINITY;
    if (values[D_PER_CHANNEL].integer) problem->d = tw_tensor_packed(TW_F32, 2, problem->x.extents + 2);
    if (values[POOL].is_set)
        problem->initial_states.extents[0] = problem->final_states.extents[0] = values[POOL].integer;
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    const tw_ssd_problem *problem = statement->problem;
    const tw_tensor *initial = &problem->initial_states, *final = &problem->final_states;
    tw_value *values = statement->values;
    if (problem->d.dtype && problem->d.rank == 2) values[D_PER_CHANNEL] = tw_integer_value(true);
    values[DT_MIN].is_set = problem->has_dt_limit && problem->dt_min > 0;
    values[DT_MAX].is_set = problem->has_dt_limit && isfinite(problem->dt_max);
    if (problem->dt_max == 0) values[DT_MAX].text = "0"; /* which is not this flag's default */
    if (!problem->read_slots.dtype && !problem->write_slots.dtype) return;
    values[POOL] = tw_integer_value((problem->write_slots.dtype ? final : initial)->extents[0]);
    if (initial->dtype) usual[TW_SSD_READ_SLOTS].dtype = TW_I32;
    if (final->dtype) usual[TW_SSD_WRITE_SLOTS].dtype = TW_I32;
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    enum { MOST_SLOTS = 1 << 20, REMEMBERED = 2000 /* tokens, before the state has decayed to nothing */ };
    tw_ssd_problem *problem = statement->problem;
    const tw_value *values = statement->values;
    tw_fill *initial = &work->fills[TW_SSD_INITIAL_STATES], *final = &work->fills[TW_SSD_FINAL_STATES];
    double state = (double)values[STATE].integer, tokens = fmin((double)values[LENGTH].integer, REMEMBERED);
    work->flops = 4 * (double)tw_tensor_count(&problem->x) * state; /* the recurrence's, whatever the algorithm */
    work->fills[TW_SSD_DT_BIAS].center = problem->dt_softplus ? -4 : 0;
    work->fills[TW_SSD_OUT].cost = tokens * state;
    final->cost = tokens * 16;
    final->is_read = values[POOL].is_set; /* other slots must stay */
    if (memcmp(&problem->initial_states, &problem->final_states, sizeof(tw_tensor)) == 0 && problem->final_states.dtype)
        initial->holder = TW_SSD_FINAL_STATES, final->is_read = true;
    if (!values[POOL].is_set) return TW_OK;

    int64_t sequences = values[values[SEQUENCES].is_set ? SEQUENCES : BATCH].integer, pool = values[POOL].integer;
    if (sequences > MOST_SLOTS) return tw_fail(TW_INVALID_ARGUMENT, "a pool serves at most %d sequences", MOST_SLOTS);
    double *slots = TW_NEW(statement->arena, double, sequences);
    for (int64_t i = 0; slots && i < sequences; i++) slots[i] = (double)(pool - 1 - i);
    work->fills[TW_SSD_READ_SLOTS].contents = work->fills[TW_SSD_WRITE_SLOTS].contents = slots;
    initial->untouched_share = final->untouched_share = fmax(1 - (double)sequences / (double)pool, 0);
    if (!problem->initial_states.dtype) problem->read_slots = (tw_tensor){0};
    if (!problem->final_states.dtype) problem->write_slots = (tw_tensor){0};
    return TW_OK;
}

static const tw_operator ssd_operator = {
    .name = "ssd",
    .assess = tw_ssd_assess,
    .lower = tw_ssd_lower,
    .prepare_cpu = tw_ssd_prepare_cpu,
    .explain = tw_task_explain,
};

const tw_schema tw_ssd_schema = {
    TW_SCHEMA(ssd, min_sequences, sequences),
    .key_order = (const int[]){TW_SSD_X, TW_SSD_DT, TW_SSD_A, TW_SSD_B, TW_SSD_C, TW_SSD_D, TW_SSD_Z, TW_SSD_DT_BIAS,
                               TW_SSD_OUT, TW_SSD_CU_SEQLENS, TW_SSD_INITIAL_STATES, TW_SSD_FINAL_STATES,
                               TW_SSD_READ_SLOTS, TW_SSD_WRITE_SLOTS},
    .help = "scan Mamba-2's state-space layer",
    .examples = (const char *const[]){"--length 100 --heads 2 --head-dim 64 --state 64", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &ssd_operator,
    .reference = tw_ssd_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(ssd)

tw_status tw_ssd_reference(const tw_ssd_problem *problem, const tw_ssd_args *args, tw_sample *out_samples,
                           size_t out_count, tw_sample *state_samples, size_t state_count) {
    TW_TRY(tw_schema_reference(&tw_ssd_schema, problem, args, TW_SSD_OUT, out_samples, out_count));
    return tw_schema_reference(&tw_ssd_schema, problem, args, TW_SSD_FINAL_STATES, state_samples, state_count);
}
