/* The schema of SSD's gradient. */
#include "ops/ssd/schema.h"

static const tw_parameter parameters[] = {
    SSD_PARAMETERS(ssd_backward, "there are initial states, and the final ones have a gradient"),
};

#define GRADIENT(field, input) TW_TENSOR(ssd_backward, field), .is_output = true, .like = #input
#define OF_STATES .type = "state_dtype", .types = TW_ACTIVATION_TYPES, .is_optional = true, .flag = "initial_states"

static const tw_tensor_rule tensors[] = {
    SSD_INPUTS(ssd_backward),
    [TW_SSD_INITIAL_STATES] = {TW_TENSOR(ssd_backward, initial_states), OF_STATES, .shape = STATES("read_slots")},
    [TW_SSD_D_FINAL_STATES] = {TW_TENSOR(ssd_backward, d_final_states), OF_STATES, .shape = STATES("write_slots")},
    [TW_SSD_DOUT] = {TW_TENSOR(ssd_backward, dout), "dtype", TOKENS},
    [TW_SSD_DX] = {GRADIENT(dx, dout), .type = "dtype", TOKENS},
    [TW_SSD_DDT] = {GRADIENT(ddt, dt), .type = "dtype", "batch, length, heads", TW_ACTIVATION_TYPES},
    [TW_SSD_DA] = {GRADIENT(da, a), .type = "f32", "heads", TW_ACTIVATION_TYPES},
    [TW_SSD_DB] = {GRADIENT(db, b), .type = "dtype", "batch, length, groups, state"},
    [TW_SSD_DC] = {GRADIENT(dc, c), .type = "dtype", "batch, length, groups, state"},
    [TW_SSD_DD] = {TW_TENSOR(ssd_backward, dd), "f32", "heads | heads, head_dim", TW_ACTIVATION_TYPES,
                   .is_optional = true, .is_output = true},
    [TW_SSD_DZ] = {TW_TENSOR(ssd_backward, dz), "dtype", TOKENS, .is_optional = true, .flag = "gate",
                   .is_output = true},
    [TW_SSD_DDT_BIAS] = {GRADIENT(ddt_bias, a), .type = "f32", "heads", TW_ACTIVATION_TYPES, .is_optional = true},
    [TW_SSD_D_INITIAL_STATES] = {TW_TENSOR(ssd_backward, d_initial_states), OF_STATES, .is_output = true,
                                 .shape =
                                     "cu_seqlens: sequences, heads, head_dim, state | batch, heads, head_dim, state"},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_ssd_backward_problem *problem = statement->problem;
    if (problem->dz.dtype && !problem->z.dtype) return tw_fail(TW_INVALID_ARGUMENT, "dz is given, but there is no z");
    return tw_ssd_prepare(statement, task);
}

static tw_status arrange(tw_statement *statement) {
    tw_ssd_backward_problem *problem = statement->problem;
    TW_TRY(tw_ssd_arrange(statement));
    if (statement->values[D_PER_CHANNEL].integer) problem->dd = problem->d;
    return TW_OK;
}

/* The reference takes each element of a state that a result sums over through all the tokens. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    enum { ELEMENT_COST = 8 };
    const tw_value *values = statement->values;
    const double walk = ELEMENT_COST * (double)values[BATCH].integer * (double)values[LENGTH].integer;
    const double channels = (double)values[HEAD_DIM].integer, state = (double)values[STATE].integer;
    const double group_heads = (double)values[HEADS].integer / (double)values[GROUPS].integer;
    TW_TRY(tw_ssd_workload(statement, work));
    work->flops *= 2;
    work->fills[TW_SSD_DX].cost = work->fills[TW_SSD_DZ].cost = walk * state;
    work->fills[TW_SSD_DB].cost = work->fills[TW_SSD_DC].cost = walk * channels * group_heads;
    work->fills[TW_SSD_DDT].cost = work->fills[TW_SSD_DA].cost = walk * channels * state;
    work->fills[TW_SSD_DDT_BIAS].cost = walk * channels * state;
    work->fills[TW_SSD_DD].cost = walk * channels;
    work->fills[TW_SSD_D_INITIAL_STATES].cost = walk;
    return TW_OK;
}

static const tw_operator backward_operator = {
    .name = "ssd_backward",
    .assess = tw_ssd_backward_assess,
    .lower = tw_ssd_backward_lower,
    .prepare_cpu = tw_ssd_backward_prepare_cpu,
    .explain = tw_task_explain,
};

const tw_schema tw_ssd_backward_schema = {
    TW_SCHEMA(ssd_backward, min_sequences, sequences),
    .help = "the gradients of Mamba-2's scan for all its inputs",
    .examples =
        (const char *const[]){"--length 100 --heads 2 --head-dim 64 --state 64",
                              "--batch 2 --length 70 --heads 4 --groups 2 --head-dim 24 --state 16 --gate",
                              "--sequences 70,0,1x2,30 --heads 3 --head-dim 16 --state 24 --initial-states",
                              "--length 66 --heads 2 --head-dim 8 --state 136 --d-per-channel --dt-max 0.03", NULL},
    .derive = tw_ssd_derive,
    .prepare = prepare,
    .op = &backward_operator,
    .reference = tw_ssd_backward_sample,
    .arrange = arrange,
    .spell = tw_ssd_spell,
    .workload = workload,
};

TW_ENTRY_POINTS(ssd_backward)
TW_NAMED_REFERENCE_ENTRY_POINT(ssd_backward)
