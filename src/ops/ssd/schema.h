/* What the schemas of SSD and of its gradient share. */
#ifndef TW_OPS_SSD_SCHEMA_H
#define TW_OPS_SSD_SCHEMA_H

#include "ops/ssd/ssd.h"

/* clang-format off */
enum {
    TYPE, BATCH, LENGTH, HEADS, HEAD_DIM, GROUPS, STATE, STATE_TYPE, GATE, D_PER_CHANNEL, SOFTPLUS, HAS_DT_LIMIT, DT_MIN,
    DT_MAX, LENGTHS, SEQUENCES, MIN_SEQUENCES, INITIAL_STATES, POOL
};
/* clang-format on */

#define SSD_PARAMETERS(op, initial_states_help) \
    [TYPE] = {.kind = TW_TYPE, "dtype", "of x, dt, B, C and the output", "bf16", .types = TW_ACTIVATION_TYPES}, \
    [BATCH] = {.kind = TW_AXIS, "batch", "rows of tokens", "1", TW_RANGE(op, batch, TW_SEQUENCES)}, \
    [LENGTH] = {.kind = TW_AXIS, \
                "length", \
                "tokens in a row; default: the sum of the sequences", \
                TW_RANGE(op, length, TW_LENGTH)}, \
    [HEADS] = {.kind = TW_AXIS, "heads", "over all groups", .is_required = true}, \
    [HEAD_DIM] = {.kind = TW_AXIS, "head_dim", "channels of a head", .is_required = true}, \
    [GROUPS] = {.kind = TW_AXIS, "groups", "of heads that share B and C", "1", .least = 1}, \
    [STATE] = {.kind = TW_AXIS, "state", "size of B and C", .is_required = true}, \
    [STATE_TYPE] = {.kind = TW_TYPE, "state_dtype", "of the stored states", "f32"}, \
    [GATE] = {.kind = TW_SWITCH, "gate", "multiply the output by silu(z)"}, \
    [D_PER_CHANNEL] = {.kind = TW_SWITCH, "d_per_channel", "D has a value for each channel, instead of each head"}, \
    [SOFTPLUS] = {.kind = TW_SWITCH, \
                  "softplus", \
                  "of dt + dt_bias; --softplus=false turns it off", \
                  "true", \
                  TW_MEMBER(op, dt_softplus)}, \
    [HAS_DT_LIMIT] = {.kind = TW_SWITCH, "has_dt_limit", TW_MEMBER(op, has_dt_limit)}, \
    [DT_MIN] = {.kind = TW_NUMBER, "dt_min", "the least step", TW_MEMBER(op, dt_min)}, \
    [DT_MAX] = {.kind = TW_NUMBER, "dt_max", "the greatest step", TW_MEMBER(op, dt_max)}, \
    [LENGTHS] = {.kind = TW_LENGTHS, \
                 "sequences", \
                 "lengths packed in one row: 8192,1x200 is one of 8192 and 200 of 1", \
                 .along = "length"}, \
    [SEQUENCES] = {.kind = TW_AXIS, "sequences", TW_RANGE(op, sequences, TW_SEQUENCES)}, \
    [MIN_SEQUENCES] = {.kind = TW_INTEGER, \
                       "min_sequences", \
                       "plan for any count of sequences from this up", \
                       TW_MEMBER(op, min_sequences)}, \
    [INITIAL_STATES] = {.kind = TW_SWITCH, "initial_states", initial_states_help}, \
    [POOL] = {.kind = TW_INTEGER, "pool", "stored states, which the sequences reach through slots"}

#define TOKENS "batch, length, heads, head_dim"
#define STATES(slots) \
    slots \
        ": _slots, heads, head_dim, state | cu_seqlens: sequences, heads, head_dim, state | batch, heads, head_dim, state"

/* The fills are like a new Mamba-2's values. */
#define SSD_INPUTS(op) \
    [TW_SSD_X] = {TW_TENSOR(op, x), "dtype", TOKENS}, \
    [TW_SSD_DT] = {TW_TENSOR(op, dt), "dtype", "batch, length, heads", TW_ACTIVATION_TYPES}, \
    [TW_SSD_A] = {TW_TENSOR(op, a), "f32", "heads", TW_ACTIVATION_TYPES, .fill = {-8.5, 7.5, .is_uniform = true}}, \
    [TW_SSD_B] = {TW_TENSOR(op, b), "dtype", "batch, length, groups, state"}, \
    [TW_SSD_C] = {TW_TENSOR(op, c), "dtype", "batch, length, groups, state"}, \
    [TW_SSD_D] = {TW_TENSOR(op, d), "f32", "heads | heads, head_dim", TW_ACTIVATION_TYPES, .is_optional = true}, \
    [TW_SSD_Z] = {TW_TENSOR(op, z), "dtype", TOKENS, .is_optional = true, .flag = "gate"}, \
    [TW_SSD_DT_BIAS] = {TW_TENSOR(op, dt_bias), "f32", "heads", TW_ACTIVATION_TYPES, .is_optional = true, \
                        .fill.is_uniform = true}, \
    [TW_SSD_CU_SEQLENS] = {TW_TENSOR(op, cu_seqlens), "i32", "sequences+1", TW_INDEX_TYPES, .is_optional = true, \
                           .flag = "sequences"}, \
    [TW_SSD_READ_SLOTS] = {TW_TENSOR(op, read_slots), TW_SLOTS_RULE}, \
    [TW_SSD_WRITE_SLOTS] = {TW_TENSOR(op, write_slots), TW_SLOTS_RULE}

tw_status tw_ssd_derive(tw_statement *statement);
tw_status tw_ssd_prepare(const tw_statement *statement, tw_task *task);
tw_status tw_ssd_arrange(tw_statement *statement);
void tw_ssd_spell(tw_statement *statement, tw_tensor *usual);

/* Fills the slots and dt_bias, and counts the forward flops. */
tw_status tw_ssd_workload(tw_statement *statement, tw_workload *work);

#endif
