/* The schema of attention's gradient. It takes `out` and `lse` as given, whatever they hold. */
#include "ops/attention/schema.h"

#include <math.h>

enum { HAS_DMASK = SHARED_PARAMETERS };

static const tw_parameter parameters[] = {
    ATTENTION_PARAMETERS(attention_backward),
    [HAS_DMASK] = {.kind = TW_SWITCH, "dmask", "also write the gradient of a mask of floats"},
};

enum { Q, K, V, OUT, LSE, DOUT, DQ, DK, DV };

static const tw_tensor_rule tensors[] = {
    [Q] = {TW_TENSOR(attention_backward, q), "dtype", QUERIES("head_dim")},
    [K] = {TW_TENSOR(attention_backward, k), "dtype", KEYS("head_dim")},
    [V] = {TW_TENSOR(attention_backward, v), "dtype", KEYS("v_head_dim")},
    [OUT] = {TW_TENSOR(attention_backward, out), "dtype", QUERIES("v_head_dim"), .fill.spread = 0.25},
    [LSE] = {TW_TENSOR(attention_backward, lse), "f32", "batch, heads, q_length", .fill.spread = 0.25},
    [DOUT] = {TW_TENSOR(attention_backward, dout), "dtype", QUERIES("v_head_dim")},
    [DQ] = {TW_TENSOR(attention_backward, dq), "dtype", QUERIES("head_dim"), .is_output = true, .like = "q"},
    [DK] = {TW_TENSOR(attention_backward, dk), "dtype", KEYS("head_dim"), .is_output = true, .like = "k"},
    [DV] = {TW_TENSOR(attention_backward, dv), "dtype", KEYS("v_head_dim"), .is_output = true, .like = "v"},
    ATTENTION_OPTIONS(attention_backward),
    {TW_TENSOR(attention_backward, dmask), "f32", "batch, heads, q_length, kv_length", TW_ACTIVATION_TYPES,
     .is_optional = true, .flag = "dmask", .is_output = true},
    {TW_TENSOR(attention_backward, dsinks), "f32", "heads", TW_ACTIVATION_TYPES, .is_optional = true, .flag = "sinks",
     .is_output = true},
};

/* `lse` is about what normal scores give, so that weights are of their usual size. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_value *values = statement->values;
    const double head = (double)values[HEAD_DIM].integer, v_head = (double)values[V_HEAD_DIM].integer;
    const double keys = (double)values[KV_LENGTH].integer;
    const double deviation = values[SCALE].number != 0 ? fabs(values[SCALE].number) * sqrt(head) : 1;
    TW_TRY(tw_attention_workload(statement, work));
    work->flops *= (3 * head + 2 * v_head) / (head + v_head);
    work->fills[LSE].center = log(keys + 1) + deviation * fmin(deviation / 2, 5);
    return TW_OK;
}

const tw_schema tw_attention_backward_schema = {
    TW_SCHEMA(attention_backward, min_sequences, sequences),
    .help = "the gradients of attention for q, k and v, from its results and the output's gradient",
    .examples =
        (const char *const[]){
            "--batch 2 --heads 1 --q-length 70 --kv-length 90 --head-dim 64",
            "--heads 2 --kv-heads 1 --q-length 100 --head-dim 128 --mask causal",
            "--heads 1 --q-length 200 --head-dim 40 --v-head-dim 72 --window-left 70 --window-right 9 --softcap 2",
            "--batch 2 --heads 2 --q-length 50 --kv-length 80 --head-dim 32 --mask-dtype i8 --alibi --sinks --kv-lengths",
            "--batch 2 --heads 2 --q-length 60 --head-dim 64 --mask top_left --mask-dtype f32 --dmask --dropout 0.25",
            "--heads 2 --kv-heads 1 --sequences 70,0,1x3,40 --kv-sequences 70,5,30x3,20 --head-dim 64 --mask causal",
            NULL},
    .derive = tw_attention_derive,
    .prepare = tw_attention_prepare,
    .op = &(const tw_operator)ATTENTION_OPERATOR("attention_backward"),
    .reference = tw_attention_sample,
    .workload = workload,
};

TW_ENTRY_POINTS(attention_backward)
TW_REFERENCE_ENTRY_POINT(attention_backward, DQ)
