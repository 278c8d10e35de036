/* Sequences that carry a state, as SSD and the causal convolution have them: batch rows, or packed by cu_seqlens, and
 * with their states in order or in the slots of a pool. Five neighbouring buffers describe them, from `first` on. */
#ifndef TW_OPS_SEQUENCES_H
#define TW_OPS_SEQUENCES_H

#include "cpu/matrix.h"
#include "schema/task.h"
#include "view/emit.h"

enum { TW_CU_SEQLENS, TW_INITIAL_STATES, TW_FINAL_STATES, TW_READ_SLOTS, TW_WRITE_SLOTS };

/* The task's variables. Without cu_seqlens, the sequences are the batch. */
enum { TW_SEQUENCES, TW_LENGTH };

/* ---- For a schema ---- */

#define TW_SLOTS_RULE "i32", "cu_seqlens: sequences | batch", TW_INDEX_TYPES, .is_optional = true, .flag = "pool"

/* Each reads the axes "batch", "length" and "sequences", or the flag "pool". The last fills the slots. */
tw_status tw_derive_sequences(const tw_statement *statement);
tw_status tw_check_slots(const tw_statement *statement, int first);
void tw_arrange_pool(tw_statement *statement, int first);
void tw_spell_pool(tw_statement *statement, int first, tw_tensor *usual);
tw_status tw_fill_pool(tw_statement *statement, int first, tw_workload *work);

/* ---- In host memory ---- */

/* Tokens `begin` to `end` - 1 of batch row `row`. A slot is negative where there is no state to read or write. */
typedef struct tw_sequence {
    int64_t row, begin, end;
    int64_t read_slot, write_slot;
} tw_sequence;

tw_sequence tw_find_sequence(const tw_buffer *buffers, int first, const tw_call *call, int64_t sequence);

/* The element at `index`, or zero if the tensor is absent. */
double tw_buffer_element(const tw_buffer *buffers, int buffer, const tw_call *call, const int64_t *index);

/* The matrix that starts at `index`, with its rows along `row_axis` and its columns along the last axis. */
tw_matrix tw_buffer_matrix(const tw_buffer *buffers, int buffer, const tw_call *call, const int64_t *index,
                           int row_axis);

/* In a result of (batch, length, ...), if it is there: those of no packed sequence. */
void tw_zero_unused_tokens(const tw_buffer *buffers, int first, const tw_call *call, int result);

/* ---- For a kernel ---- */

struct tw_prelude;

/* An absent tensor has no elements. */
tw_access tw_buffer_access(const tw_task *task, int buffer);
void tw_bind_buffer(struct tw_prelude *prelude, const tw_task *task, const char *name, int buffer);
void tw_bind_argument(struct tw_prelude *prelude, const char *name, tw_slot_kind kind, int64_t value);

/* What kernels/ssd/sequences.h reads. */
void tw_bind_sequences(struct tw_prelude *prelude, const tw_task *task, int first, tw_term sequences, tw_term length);

/* The numbers of kernels/ssd/chunks.h. An empty sequence has one too. */
typedef struct tw_chunks {
    int tokens;
    tw_term of_row, count;
} tw_chunks;

tw_chunks tw_number_chunks(tw_arena *arena, bool is_packed, tw_term sequences, tw_term length, int tokens);
void tw_bind_chunks(struct tw_prelude *prelude, const tw_chunks *chunks);

#endif
