/* What a causal convolution is. */
#include "ops/causal_conv/causal_conv.h"

#include "schema/shape.h"

#include <inttypes.h>

static const tw_parameter parameters[] = {CAUSAL_CONV_PARAMETERS(causal_conv)};

static const tw_tensor_rule tensors[] = {
    CAUSAL_CONV_INPUTS(causal_conv),
    [OUT] = {TW_TENSOR(causal_conv, out), TOKENS, .is_output = true, .like = "x"},
    [INITIAL_STATES] = {TW_TENSOR(causal_conv, initial_states), STATES(POOLED("read_slots")), .may_be_output = true},
    [FINAL_STATES] = {TW_TENSOR(causal_conv, final_states), STATES(POOLED("write_slots")), .is_output = true},
};

tw_status tw_causal_conv_derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    const int64_t width = values[WIDTH].integer;
    TW_TRY(tw_derive_sequences(statement));
    if (width < 1 || width > MOST_WIDTH)
        return tw_fail(TW_INVALID_ARGUMENT, "weight has a width of %" PRId64 ", but it must be from 1 to %d", width,
                       MOST_WIDTH);
    if (!values[KEPT].is_set) return tw_derive_axes(statement, KEPT, tw_integer_value(width - 1));
    if (values[KEPT].integer < width - 1)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "a state keeps %" PRId64 " tokens, but a width of %" PRId64 " needs %" PRId64,
                       values[KEPT].integer, width, width - 1);
    return TW_OK;
}

tw_status tw_causal_conv_prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    tw_causal_conv *conv = TW_NEW(task->arena, tw_causal_conv, 1);
    if (!conv) return TW_OUT_OF_MEMORY;
    task->detail = conv;
    *conv = (tw_causal_conv){
        .buffers = task->buffers,
        .channels = values[CHANNELS].integer,
        .width = values[WIDTH].integer,
        .kept = values[KEPT].integer,
        .sequences = tw_task_extent(task, values[SEQUENCES].is_set ? SEQUENCES : BATCH),
        .length = tw_task_extent(task, LENGTH),
        .is_packed = values[SEQUENCES].is_set,
        .silu = values[SILU].integer,
        .is_backward = statement->schema == &tw_causal_conv_backward_schema,
    };
    return tw_check_slots(statement, CU_SEQLENS);
}

tw_status tw_causal_conv_arrange(tw_statement *statement) {
    tw_arrange_pool(statement, CU_SEQLENS);
    return TW_OK;
}

void tw_causal_conv_spell(tw_statement *statement, tw_tensor *usual) {
    tw_value *values = statement->values;
    values[KEPT].is_set = values[KEPT].integer != values[WIDTH].integer - 1;
    tw_spell_pool(statement, CU_SEQLENS, usual);
}

tw_status tw_causal_conv_workload(tw_statement *statement, tw_workload *work) {
    const tw_value *values = statement->values;
    if (statement->schema == &tw_causal_conv_backward_schema)
        work->fills[DWEIGHT].cost = work->fills[DBIAS].cost =
            8 * (double)values[BATCH].integer * (double)values[LENGTH].integer * (double)values[WIDTH].integer;
    return tw_fill_pool(statement, CU_SEQLENS, work);
}

const tw_schema tw_causal_conv_schema = {
    TW_SCHEMA(causal_conv, min_sequences, sequences),
    .help = "Mamba's short causal convolution, for prompts and for decoding",
    .examples = (const char *const[]){"--batch 2 --length 100 --channels 72 --silu",
                                      "--batch 5 --length 1 --channels 40 --silu --states --kept 4 --pool 9",
                                      "--sequences 70,0,1x2,30 --channels 24 --width 3 --states", NULL},
    CAUSAL_CONV_HOOKS("causal_conv"),
};

TW_ENTRY_POINTS(causal_conv)
TW_NAMED_REFERENCE_ENTRY_POINT(causal_conv)
