/* The causal convolution and its gradient: what their schemas and back ends share. */
#ifndef TW_OPS_CAUSAL_CONV_H
#define TW_OPS_CAUSAL_CONV_H

#include "ops/sequences.h"

#include <tilewave/causal_conv.h>

/* The task's buffers. The gradient has dout in the place of out, and d_final_states in that of the final states. */
enum { X, WEIGHT, OUT, BIAS, CU_SEQLENS, INITIAL_STATES, FINAL_STATES, READ_SLOTS, WRITE_SLOTS };
enum { DOUT = OUT, D_FINAL_STATES = FINAL_STATES, DX = WRITE_SLOTS + 1, DWEIGHT, DBIAS, D_INITIAL_STATES };

enum { MOST_WIDTH = 16 };

typedef struct tw_causal_conv {
    const tw_buffer *buffers;
    int64_t channels, width, kept;
    tw_term sequences, length;
    bool is_packed, silu, is_backward;
} tw_causal_conv;

enum { TYPE, BATCH, LENGTH, CHANNELS, WIDTH, KEPT, SILU, LENGTHS, SEQUENCES, MIN_SEQUENCES, HAS_STATES, POOL };

#define CAUSAL_CONV_PARAMETERS(op) \
    [TYPE] = {.kind = TW_TYPE, "dtype", "of all the tensors", "bf16", .types = TW_ACTIVATION_TYPES}, \
    [BATCH] = {.kind = TW_AXIS, "batch", "rows of tokens", "1", TW_RANGE(op, batch, TW_SEQUENCES)}, \
    [LENGTH] = {.kind = TW_AXIS, \
                "length", \
                "tokens in a row; default: the sum of the sequences", \
                TW_RANGE(op, length, TW_LENGTH)}, \
    [CHANNELS] = {.kind = TW_AXIS, "channels", "each with a filter of its own", .is_required = true}, \
    [WIDTH] = {.kind = TW_AXIS, "width", "taps of a filter", "4"}, \
    [KEPT] = {.kind = TW_AXIS, "kept", "tokens in a state; default: width - 1"}, \
    [SILU] = {.kind = TW_SWITCH, "silu", "of the sum", TW_MEMBER(op, silu)}, \
    [LENGTHS] = {.kind = TW_LENGTHS, "sequences", "lengths packed in one row: 8192,1x200", .along = "length"}, \
    [SEQUENCES] = {.kind = TW_AXIS, "sequences", TW_RANGE(op, sequences, TW_SEQUENCES)}, \
    [MIN_SEQUENCES] = {.kind = TW_INTEGER, \
                       "min_sequences", \
                       "plan for any count of sequences from this up", \
                       TW_MEMBER(op, min_sequences)}, \
    [HAS_STATES] = {.kind = TW_SWITCH, "states", "sequences start from a state, and leave one"}, \
    [POOL] = {.kind = TW_INTEGER, "pool", "stored states, which the sequences reach through slots"}

#define TOKENS "dtype", "batch, length, channels"
#define OWN_STATES "cu_seqlens: sequences, channels, kept | batch, channels, kept"
#define STATES(shape) "dtype", shape, TW_ACTIVATION_TYPES, .is_optional = true, .flag = "states"
#define POOLED(slots) slots ": _slots, channels, kept | " OWN_STATES

#define CAUSAL_CONV_INPUTS(op) \
    [X] = {TW_TENSOR(op, x), TOKENS}, \
    [WEIGHT] = {TW_TENSOR(op, weight), "dtype", "channels, width", TW_ACTIVATION_TYPES, .fill.spread = 0.5}, \
    [BIAS] = {TW_TENSOR(op, bias), "dtype", "channels", TW_ACTIVATION_TYPES, .is_optional = true}, \
    [CU_SEQLENS] = {TW_TENSOR(op, cu_seqlens), "i32", "sequences+1", TW_INDEX_TYPES, .is_optional = true, \
                    .flag = "sequences"}, \
    [READ_SLOTS] = {TW_TENSOR(op, read_slots), TW_SLOTS_RULE}, \
    [WRITE_SLOTS] = {TW_TENSOR(op, write_slots), TW_SLOTS_RULE}

#define CAUSAL_CONV_HOOKS(name) \
    .derive = tw_causal_conv_derive, .prepare = tw_causal_conv_prepare, .reference = tw_causal_conv_sample, \
    .arrange = tw_causal_conv_arrange, .spell = tw_causal_conv_spell, .workload = tw_causal_conv_workload, \
    .op = &(const tw_operator) { \
        name, tw_causal_conv_assess, tw_causal_conv_lower, tw_causal_conv_prepare_cpu, tw_task_explain \
    }

extern const tw_schema tw_causal_conv_schema, tw_causal_conv_backward_schema;

tw_status tw_causal_conv_derive(tw_statement *statement);
tw_status tw_causal_conv_prepare(const tw_statement *statement, tw_task *task);
tw_status tw_causal_conv_arrange(tw_statement *statement);
void tw_causal_conv_spell(tw_statement *statement, tw_tensor *usual);
tw_status tw_causal_conv_workload(tw_statement *statement, tw_workload *work);
tw_status tw_causal_conv_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);
int tw_causal_conv_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_causal_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_causal_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
