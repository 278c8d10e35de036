/* What an SSD problem is, and how its command spells it. */
#include "ops/ssd/schema.h"

#include <inttypes.h>
#include <math.h>

static const tw_parameter parameters[] = {
    SSD_PARAMETERS(ssd, "update stored states in place; with length 1, a decode step"),
};

static const tw_tensor_rule tensors[] = {
    SSD_INPUTS(ssd),
    [TW_SSD_OUT] = {TW_TENSOR(ssd, out), "dtype", TOKENS, .is_output = true},
    [TW_SSD_INITIAL_STATES] = {TW_TENSOR(ssd, initial_states), "state_dtype", STATES("read_slots"), TW_ACTIVATION_TYPES,
                               .is_optional = true, .flag = "initial_states", .may_be_output = true},
    [TW_SSD_FINAL_STATES] = {TW_TENSOR(ssd, final_states), "state_dtype", STATES("write_slots"), TW_ACTIVATION_TYPES,
                             .is_optional = true, .is_output = true},
};

tw_status tw_ssd_derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    TW_TRY(tw_derive_sequences(statement));
    if (values[GROUPS].integer == 0 || values[HEADS].integer % values[GROUPS].integer != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "b has %" PRId64 " groups, which must divide x's %" PRId64 " heads",
                       values[GROUPS].integer, values[HEADS].integer);
    if (values[STATE].integer == 0)
        return tw_fail(TW_INVALID_ARGUMENT, "b has a state size of 0, but it must be positive");
    return TW_OK;
}

tw_status tw_ssd_prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    tw_ssd *ssd = TW_NEW(task->arena, tw_ssd, 1);
    if (!ssd) return TW_OUT_OF_MEMORY;
    task->detail = ssd;
    *ssd = (tw_ssd){
        .buffers = task->buffers,
        .dtype = (tw_dtype)values[TYPE].integer,
        .heads = values[HEADS].integer,
        .head_dim = values[HEAD_DIM].integer,
        .groups = values[GROUPS].integer,
        .state = values[STATE].integer,
        .sequences = tw_task_extent(task, values[SEQUENCES].is_set ? SEQUENCES : BATCH),
        .length = tw_task_extent(task, LENGTH),
        .is_packed = values[SEQUENCES].is_set,
        .is_step = !values[SEQUENCES].is_set && task->variables[TW_LENGTH].min == 1 && values[LENGTH].integer == 1,
        .dt_softplus = values[SOFTPLUS].integer,
        .dt_min = values[HAS_DT_LIMIT].integer ? values[DT_MIN].number : 0,
        .dt_max = values[HAS_DT_LIMIT].integer ? values[DT_MAX].number : INFINITY,
    };
    tw_tensor *d = &task->buffers[TW_SSD_D].tensor;
    if (d->rank == 1) d->rank = 2, d->extents[1] = ssd->head_dim, d->strides[1] = 0;

    TW_TRY(tw_check_slots(statement, TW_SSD_CU_SEQLENS));
    if (!(ssd->dt_min <= ssd->dt_max))
        return tw_fail(TW_INVALID_ARGUMENT, "dt_limit is (%g, %g), but its minimum must not exceed its maximum",
                       ssd->dt_min, ssd->dt_max);
    return TW_OK;
}

/* ---- The command ---- */

static void *member_in(const tw_statement *statement, int parameter) {
    return (char *)statement->problem + statement->schema->parameters[parameter].member.offset;
}

tw_status tw_ssd_arrange(tw_statement *statement) {
    const tw_value *values = statement->values;
    *(bool *)member_in(statement, HAS_DT_LIMIT) = values[DT_MIN].is_set || values[DT_MAX].is_set;
    if (!values[DT_MAX].is_set) *(double *)member_in(statement, DT_MAX) = INFINITY;
    if (values[D_PER_CHANNEL].integer)
        *tw_tensor_in(statement, TW_SSD_D) =
            tw_tensor_packed(TW_F32, 2, tw_tensor_in(statement, TW_SSD_X)->extents + 2);
    tw_arrange_pool(statement, TW_SSD_CU_SEQLENS);
    return TW_OK;
}

void tw_ssd_spell(tw_statement *statement, tw_tensor *usual) {
    const tw_tensor *d = tw_tensor_in(statement, TW_SSD_D);
    tw_value *values = statement->values;
    if (d->dtype && d->rank == 2) values[D_PER_CHANNEL] = tw_integer_value(true);
    values[DT_MIN].is_set = values[HAS_DT_LIMIT].integer && values[DT_MIN].number > 0;
    values[DT_MAX].is_set = values[HAS_DT_LIMIT].integer && isfinite(values[DT_MAX].number);
    if (values[DT_MAX].number == 0) values[DT_MAX].text = "0"; /* which is not this flag's default */
    tw_spell_pool(statement, TW_SSD_CU_SEQLENS, usual);
}

tw_status tw_ssd_workload(tw_statement *statement, tw_workload *work) {
    const tw_value *values = statement->values;
    /* The recurrence's, whatever the algorithm. */
    work->flops = 4 * (double)tw_tensor_count(tw_tensor_in(statement, TW_SSD_X)) * (double)values[STATE].integer;
    work->fills[TW_SSD_DT_BIAS].center = *(bool *)member_in(statement, SOFTPLUS) ? -4 : 0;
    return tw_fill_pool(statement, TW_SSD_CU_SEQLENS, work);
}

static tw_status workload(tw_statement *statement, tw_workload *work) {
    enum { REMEMBERED = 2000 /* tokens, before the state has decayed to nothing */ };
    const tw_value *values = statement->values;
    const double tokens = fmin((double)values[LENGTH].integer, REMEMBERED);
    work->fills[TW_SSD_OUT].cost = tokens * (double)values[STATE].integer;
    work->fills[TW_SSD_FINAL_STATES].cost = tokens * 16;
    return tw_ssd_workload(statement, work);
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
    .derive = tw_ssd_derive,
    .prepare = tw_ssd_prepare,
    .op = &ssd_operator,
    .reference = tw_ssd_sample,
    .arrange = tw_ssd_arrange,
    .spell = tw_ssd_spell,
    .workload = workload,
};

TW_ENTRY_POINTS(ssd)

tw_status tw_ssd_reference(const tw_ssd_problem *problem, const tw_ssd_args *args, tw_sample *out_samples,
                           size_t out_count, tw_sample *state_samples, size_t state_count) {
    TW_TRY(tw_schema_reference(&tw_ssd_schema, problem, args, TW_SSD_OUT, out_samples, out_count));
    return tw_schema_reference(&tw_ssd_schema, problem, args, TW_SSD_FINAL_STATES, state_samples, state_count);
}
