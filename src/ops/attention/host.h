/* One call's sequences and tokens in host memory, for the reference and the CPU. */
#ifndef TW_OPS_ATTENTION_HOST_H
#define TW_OPS_ATTENTION_HOST_H

#include "ops/attention/attention.h"

typedef struct tw_attention_call {
    const tw_attention *attention;
    void *data[TW_ATTENTION_ROLES]; /* NULL for a tensor that is absent */
    int64_t batch, sequences, q_length, kv_length;
    uint64_t seed;
} tw_attention_call;

/* Tokens `begin` to `begin` + `count` - 1 of a batch row. */
typedef struct tw_tokens {
    int64_t row, begin, count;
} tw_tokens;

typedef struct tw_sequence {
    int64_t number;
    tw_tokens queries, keys;
    int64_t used;     /* the keys that count: its first so many */
    int64_t diagonal; /* the key that query 0 lines up with */
} tw_sequence;

tw_attention_call tw_attention_open(const tw_attention *attention, const tw_call *call);

/* The packed tokens before the first sequence and after the last are two more, -1 and `sequences`, which use no keys.
 */
tw_sequence tw_sequence_at(const tw_attention_call *call, int64_t number);

/* The address of a tensor's element. Indices past its rank are zero. */
void *tw_attention_at(const tw_attention_call *call, tw_attention_role role, int64_t i, int64_t j, int64_t k,
                      int64_t l);

/* Its value, or `otherwise` if the tensor is absent. */
double tw_attention_read(const tw_attention_call *call, tw_attention_role role, int64_t i, int64_t j, double otherwise);

/* The channels of one of a sequence's queries, or of its keys, in a tensor of that side. NULL outside the pool of
 * pages. */
void *tw_query_at(const tw_attention_call *call, tw_attention_role role, const tw_sequence *sequence, int64_t query,
                  int64_t head);
void *tw_key_at(const tw_attention_call *call, tw_attention_role role, const tw_sequence *sequence, int64_t key,
                int64_t kv_head);

#endif
