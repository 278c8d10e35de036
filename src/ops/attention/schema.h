/* What the schemas of attention and of its gradient share: the first of their parameters, some tensors, and the hooks.
 */
#ifndef TW_OPS_ATTENTION_SCHEMA_H
#define TW_OPS_ATTENTION_SCHEMA_H

#include "ops/attention/attention.h"

/* clang-format off */
enum {
    TYPE, BATCH, HEADS, KV_HEADS, Q_LENGTH, KV_LENGTH, HEAD_DIM, V_HEAD_DIM, CAUSAL, WINDOW_LEFT, WINDOW_RIGHT, SCALE,
    SOFTCAP, DROPOUT, MASK_TYPE, ALIBI, SINKS, Q_LENGTHS, KV_LENGTHS, SEQUENCES, MIN_SEQUENCES, IS_RAGGED,
    SHARED_PARAMETERS
};

#define SETTING(op, field) \
    .member = {#field, offsetof(tw_##op##_problem, settings.field), sizeof(((tw_attention_settings *)0)->field)}

#define ATTENTION_PARAMETERS(op) \
    [TYPE] = {.kind = TW_TYPE, "dtype", "of q, k, v and the output", "bf16", .types = TW_ACTIVATION_TYPES}, \
    [BATCH] = {.kind = TW_AXIS, "batch", "rows of tokens", "1", TW_RANGE(op, batch, 0)}, \
    [HEADS] = {.kind = TW_AXIS, "heads", "of q", .is_required = true}, \
    [KV_HEADS] = {.kind = TW_AXIS, "kv_heads", "of k and v; default: heads", .like = "heads"}, \
    [Q_LENGTH] = {.kind = TW_AXIS, "q_length", "queries in a row; default: the sum of the sequences", \
                  TW_RANGE(op, q_length, 1)}, \
    [KV_LENGTH] = {.kind = TW_AXIS, "kv_length", "keys in a row; default: q_length", .like = "q_length", \
                   TW_RANGE(op, kv_length, 2)}, \
    [HEAD_DIM] = {.kind = TW_AXIS, "head_dim", "channels of a head of q and k", .is_required = true}, \
    [V_HEAD_DIM] = {.kind = TW_AXIS, "v_head_dim", "and of v; default: head_dim", .like = "head_dim"}, \
    [CAUSAL] = {.kind = TW_CHOICE, "mask", "causal lines the last query up with the last key, and top_left the first", \
                "none", SETTING(op, causal), \
                .choices = (const char *const[]){"none", "causal|bottom_right", "top_left", NULL}}, \
    [WINDOW_LEFT] = {.kind = TW_INTEGER, "window_left", "keys that a query sees before its diagonal; default: all", \
                     SETTING(op, window_left)}, \
    [WINDOW_RIGHT] = {.kind = TW_INTEGER, "window_right", "and after it", SETTING(op, window_right)}, \
    [SCALE] = {.kind = TW_NUMBER, "scale", "of the scores; default: 1 / sqrt(head_dim)", SETTING(op, scale)}, \
    [SOFTCAP] = {.kind = TW_NUMBER, "softcap", "the bound that tanh holds logits within", SETTING(op, softcap)}, \
    [DROPOUT] = {.kind = TW_NUMBER, "dropout", "the share of weights to drop", SETTING(op, dropout)}, \
    [MASK_TYPE] = {.kind = TW_TYPE, "mask_dtype", "take a mask tensor: i8 keeps where not zero, and floats are added", \
                   .types = TW_ACTIVATION_TYPES | 1 << TW_I8}, \
    [ALIBI] = {.kind = TW_SWITCH, "alibi", "logits fall with the distance from the diagonal"}, \
    [SINKS] = {.kind = TW_SWITCH, "sinks", "each head has a logit without a value"}, \
    [Q_LENGTHS] = {.kind = TW_LENGTHS, "sequences", \
                   "queries packed in one row: 8192,1x200 is one sequence of 8192 and 200 of 1", .along = "q_length"}, \
    [KV_LENGTHS] = {.kind = TW_LENGTHS, "kv_sequences", "their keys, packed too; default: a row for each", \
                    .along = "kv_length"}, \
    [SEQUENCES] = {.kind = TW_AXIS, "sequences", TW_RANGE(op, sequences, 3)}, \
    [MIN_SEQUENCES] = {.kind = TW_INTEGER, "min_sequences", "plan for any count of sequences from this up", \
                       TW_MEMBER(op, min_sequences)}, \
    [IS_RAGGED] = {.kind = TW_SWITCH, "kv_lengths", "each sequence has a random share of its keys"}

#define QUERIES(channels) "batch, q_length, heads, " channels
#define KEYS(channels) \
    "cu_seqlens_k: batch, kv_length, kv_heads, " channels " | " \
    "cu_seqlens_q: sequences, kv_length, kv_heads, " channels " | batch, kv_length, kv_heads, " channels

/* Seven rules in a row. */
#define ATTENTION_OPTIONS(op) \
    {TW_TENSOR(op, mask), "mask_dtype", "batch?, heads?, q_length?, kv_length?", .is_optional = true, \
     .flag = "mask_dtype"}, \
    {TW_TENSOR(op, alibi_slopes), "f32", "cu_seqlens_q: sequences?, heads | batch?, heads", TW_ACTIVATION_TYPES, \
     .is_optional = true, .flag = "alibi", .fill = {0.05, 0.05, .is_uniform = true}}, \
    {TW_TENSOR(op, sinks), "f32", "heads", TW_ACTIVATION_TYPES, .is_optional = true, .flag = "sinks", \
     .fill.center = 2}, \
    {TW_TENSOR(op, seed), "i64", "_one?", .is_optional = true, .flag = "dropout", .fill.spread = 1e15}, \
    {TW_TENSOR(op, cu_seqlens_q), "i32", "sequences+1", TW_INDEX_TYPES, .is_optional = true, .flag = "sequences"}, \
    {TW_TENSOR(op, cu_seqlens_k), "i32", "sequences+1", TW_INDEX_TYPES, .is_optional = true, .flag = "kv_sequences"}, \
    {TW_TENSOR(op, kv_lengths), "i32", "cu_seqlens_q: sequences | batch", TW_INDEX_TYPES, .is_optional = true, \
     .flag = "kv_lengths"}

#define ATTENTION_OPERATOR(text) \
    {.name = (text), .assess = tw_attention_assess, .lower = tw_attention_lower, \
     .prepare_cpu = tw_attention_prepare_cpu, .explain = tw_task_explain}
/* clang-format on */

tw_status tw_attention_derive(tw_statement *statement);
tw_status tw_attention_prepare(const tw_statement *statement, tw_task *task);

/* Counts the forward pass's flops. */
tw_status tw_attention_workload(tw_statement *statement, tw_workload *work);

#endif
