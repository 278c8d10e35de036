/* The hooks that attention and its gradient share: from a statement to a tw_attention. */
#include "core/integer.h"
#include "ops/attention/schema.h"

#include <math.h>

static const char *const role_names[TW_ATTENTION_ROLES] = {"q",
                                                           "k",
                                                           "v",
                                                           "out",
                                                           "lse",
                                                           "mask",
                                                           "alibi_slopes",
                                                           "sinks",
                                                           "seed",
                                                           "cu_seqlens_q",
                                                           "cu_seqlens_k",
                                                           "kv_lengths",
                                                           "page_table",
                                                           "k_scales",
                                                           "v_scales",
                                                           "dout",
                                                           "dq",
                                                           "dk",
                                                           "dv",
                                                           "dmask",
                                                           "dsinks"};

static tw_status check_head_size(const char *tensor, int64_t size) {
    if (size >= 1 && size <= TW_ATTENTION_WIDEST) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s has a head size of %lld, but it must be from 1 to %d", tensor,
                   (long long)size, TW_ATTENTION_WIDEST);
}

tw_status tw_attention_derive(tw_statement *statement) {
    const tw_value *values = statement->values;
    const long long heads = values[HEADS].integer, kv_heads = values[KV_HEADS].integer;
    if (!values[Q_LENGTH].is_set) return tw_fail(TW_INVALID_ARGUMENT, "attention needs q_length or sequences");
    if (values[SEQUENCES].is_set && values[BATCH].integer != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "q has a batch of %lld, but with cu_seqlens_q it must be 1",
                       (long long)values[BATCH].integer);
    if (heads == 0) return tw_fail(TW_INVALID_ARGUMENT, "q has no heads");
    if (kv_heads == 0 || heads % kv_heads != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "k has %lld heads, which must divide q's %lld", kv_heads, heads);
    TW_TRY(check_head_size("q", values[HEAD_DIM].integer));
    TW_TRY(check_head_size("v", values[V_HEAD_DIM].integer));
    if (values[Q_LENGTH].integer > TW_ATTENTION_LONGEST / (heads / kv_heads))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "q has %lld tokens and %lld heads to each of k's, but their product may be "
                       "at most %d",
                       (long long)values[Q_LENGTH].integer, heads / kv_heads, TW_ATTENTION_LONGEST);
    if (values[KV_LENGTH].integer > TW_ATTENTION_LONGEST)
        return tw_fail(TW_INVALID_ARGUMENT, "kv_length is %lld, but may be at most %d",
                       (long long)values[KV_LENGTH].integer, TW_ATTENTION_LONGEST);
    return TW_OK;
}

static tw_tensor broadcast_tensor(const tw_task *task, int buffer) {
    const tw_tensor *given = &task->buffers[buffer].tensor;
    const tw_shape *shape = &task->statement->shapes[buffer];
    tw_tensor whole = {.dtype = given->dtype, .rank = shape->rank, .alignment = given->alignment};
    for (int axis = 0, own = given->rank - shape->rank; axis < shape->rank; axis++, own++) {
        whole.extents[axis] = shape->extents[axis];
        whole.strides[axis] = own >= 0 && given->extents[own] == shape->extents[axis] ? given->strides[own] : 0;
    }
    return whole;
}

static tw_status check_company(const tw_attention *attention) {
    static const struct {
        tw_attention_role role, other;
        bool needs;
    } rules[] = {
        {TW_ATTENTION_CU_SEQLENS_K, TW_ATTENTION_CU_SEQLENS_Q, true},
        {TW_ATTENTION_CU_SEQLENS_K, TW_ATTENTION_PAGE_TABLE, false},
        {TW_ATTENTION_MASK, TW_ATTENTION_CU_SEQLENS_Q, false},
        {TW_ATTENTION_DMASK, TW_ATTENTION_MASK, true},
        {TW_ATTENTION_DSINKS, TW_ATTENTION_SINKS, true},
    };
    for (int i = 0; i < TW_COUNT(rules); i++)
        if (tw_attention_has(attention, rules[i].role) && tw_attention_has(attention, rules[i].other) != rules[i].needs)
            return tw_fail(TW_INVALID_ARGUMENT, "%s cannot be given %s %s", role_names[rules[i].role],
                           rules[i].needs ? "without" : "with", role_names[rules[i].other]);
    if (tw_attention_has(attention, TW_ATTENTION_DMASK) && attention->tensors[TW_ATTENTION_MASK].dtype == TW_I8)
        return tw_fail(TW_INVALID_ARGUMENT, "dmask is asked for, but a mask of booleans has no gradient");
    const tw_tensor *seed = &attention->tensors[TW_ATTENTION_SEED];
    if (seed->dtype && tw_tensor_count(seed) != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "seed has shape %s, but must be one number", TW_SHAPE(seed));
    if (attention->dropout > 0 && !seed->dtype) return tw_fail(TW_INVALID_ARGUMENT, "dropout needs a seed");
    return TW_OK;
}

static tw_status check_numbers(const tw_attention *attention) {
    if (!isfinite((float)attention->scale))
        return tw_fail(TW_INVALID_ARGUMENT, "scale is %g, but must be finite in f32", attention->scale);
    if (attention->softcap != 0 && !(attention->softcap > 0 && isnormal((float)attention->softcap)))
        return tw_fail(TW_INVALID_ARGUMENT, "softcap is %g, but must be positive and finite in f32",
                       attention->softcap);
    if (!(attention->dropout >= 0 && attention->dropout < 1))
        return tw_fail(TW_INVALID_ARGUMENT, "dropout is %g, but must be at least 0 and below 1", attention->dropout);
    return TW_OK;
}

static int64_t reach_of(const tw_value *window) {
    return window->is_set ? tw_min(window->integer, TW_ATTENTION_FAR) : TW_ATTENTION_FAR;
}

static int64_t right_reach(const tw_value *values) {
    return values[CAUSAL].integer == TW_CAUSAL_NONE ? reach_of(&values[WINDOW_RIGHT]) : 0;
}

tw_status tw_attention_prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    tw_attention *attention = TW_NEW(task->arena, tw_attention, 1);
    if (!attention) return TW_OUT_OF_MEMORY;
    task->detail = attention;
    *attention = (tw_attention){
        .task = task,
        .dtype = (tw_dtype)values[TYPE].integer,
        .heads = values[HEADS].integer,
        .kv_heads = values[KV_HEADS].integer,
        .head_dim = values[HEAD_DIM].integer,
        .v_head_dim = values[V_HEAD_DIM].integer,
        .batch = tw_task_extent(task, BATCH),
        .sequences = tw_task_extent(task, values[SEQUENCES].is_set ? SEQUENCES : BATCH),
        .q_length = tw_task_extent(task, Q_LENGTH),
        .kv_length = tw_task_extent(task, KV_LENGTH),
        .scale = values[SCALE].number != 0 ? values[SCALE].number : 1 / sqrt((double)values[HEAD_DIM].integer),
        .softcap = values[SOFTCAP].number,
        .dropout = values[DROPOUT].number,
        .is_top_left = values[CAUSAL].integer == TW_CAUSAL_TOP_LEFT,
        .left = reach_of(&values[WINDOW_LEFT]),
        .right = right_reach(values),
        .memo = TW_NEW(task->arena, struct tw_attention_memo *, 1),
    };
    for (int role = 0; role < TW_ATTENTION_ROLES; role++) {
        const int buffer = tw_find_tensor(statement->schema, role_names[role]);
        attention->buffers[role] = buffer >= 0 && task->buffers[buffer].tensor.dtype ? buffer : -1;
        if (attention->buffers[role] >= 0) attention->tensors[role] = broadcast_tensor(task, buffer);
    }
    attention->is_backward = tw_attention_has(attention, TW_ATTENTION_DOUT);
    if (tw_attention_has(attention, TW_ATTENTION_PAGE_TABLE))
        attention->page_size = attention->tensors[TW_ATTENTION_K].extents[1];
    TW_TRY(check_numbers(attention));
    return check_company(attention);
}

/* ---- The command ---- */

/* How many pairs of a query and a key have key - query <= offset. */
static double pairs_up_to(double queries, double keys, double offset) {
    const double first = fmin(fmax(-offset, 0), queries), full = fmin(fmax(keys - offset, first), queries);
    return (full - first) * (offset + (first + full + 1) / 2) + (queries - full) * keys;
}

static double length_in(const tw_value *lengths, int64_t sequence, const tw_value *whole) {
    return lengths->offsets ? lengths->offsets[sequence + 1] - lengths->offsets[sequence] : (double)whole->integer;
}

static double scores_of(const tw_value *values, int64_t sequence) {
    const double queries = length_in(&values[Q_LENGTHS], sequence, &values[Q_LENGTH]);
    const double keys =
        length_in(&values[KV_LENGTHS], sequence, &values[KV_LENGTH]) / (values[IS_RAGGED].integer ? 2 : 1);
    const double diagonal = values[CAUSAL].integer == TW_CAUSAL_TOP_LEFT ? 0 : keys - queries;
    return pairs_up_to(queries, keys, diagonal + (double)right_reach(values)) -
           pairs_up_to(queries, keys, diagonal - (double)reach_of(&values[WINDOW_LEFT]) - 1);
}

tw_status tw_attention_workload(tw_statement *statement, tw_workload *work) {
    const tw_schema *schema = statement->schema;
    const tw_value *values = statement->values;
    const double keys = (double)values[KV_LENGTH].integer;
    const double channels = (double)(values[HEAD_DIM].integer + values[V_HEAD_DIM].integer);
    double scores = values[SEQUENCES].is_set ? 0 : scores_of(values, 0) * (double)values[BATCH].integer;
    for (int64_t i = 0; i < values[SEQUENCES].integer; i++) scores += scores_of(values, i);
    work->flops = 2 * scores * (double)values[HEADS].integer * channels;

    const double line =
        fmax(keys, (double)values[Q_LENGTH].integer * (double)values[HEADS].integer / (double)values[KV_HEADS].integer);
    for (int i = 0; i < schema->tensor_count; i++)
        if (schema->tensors[i].is_output) work->fills[i].cost = line * channels;
    if (!values[IS_RAGGED].integer) return TW_OK;
    tw_fill *lengths = &work->fills[tw_find_tensor(schema, "kv_lengths")];
    lengths->is_uniform = true;
    lengths->center = keys / 2 / fmax((double)values[KV_LENGTHS].integer, 1), lengths->spread = lengths->center + 1;
    work->fills[tw_find_tensor(schema, "k")].untouched_share =
        work->fills[tw_find_tensor(schema, "v")].untouched_share = 0.5;
    return TW_OK;
}
