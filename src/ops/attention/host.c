#include "ops/attention/host.h"

#include "core/integer.h"

#include <math.h>
#include <string.h>

tw_attention_call tw_attention_open(const tw_attention *attention, const tw_call *call) {
    tw_attention_call opened = {attention, .batch = tw_term_evaluate(attention->batch, call->variables),
                                tw_term_evaluate(attention->sequences, call->variables),
                                tw_term_evaluate(attention->q_length, call->variables),
                                tw_term_evaluate(attention->kv_length, call->variables)};
    for (int role = 0; role < TW_ATTENTION_ROLES; role++)
        if (attention->buffers[role] >= 0) opened.data[role] = call->buffers[attention->buffers[role]];
    if (opened.data[TW_ATTENTION_SEED]) memcpy(&opened.seed, opened.data[TW_ATTENTION_SEED], sizeof opened.seed);
    return opened;
}

void *tw_attention_at(const tw_attention_call *call, tw_attention_role role, int64_t i, int64_t j, int64_t k,
                      int64_t l) {
    const tw_tensor *tensor = &call->attention->tensors[role];
    const int64_t *strides = tensor->strides,
                  offset = i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3];
    return (char *)call->data[role] + offset * (tw_dtype_bits(tensor->dtype) / 8);
}

double tw_attention_read(const tw_attention_call *call, tw_attention_role role, int64_t i, int64_t j,
                         double otherwise) {
    if (!call->data[role]) return otherwise;
    return tw_dtype_load(call->attention->tensors[role].dtype, tw_attention_at(call, role, i, j, 0, 0), 0);
}

/* An entry of a table of integers, which may hold anything, cut to a range. */
static int64_t read_entry(const tw_attention_call *call, tw_attention_role role, int64_t i, int64_t least,
                          int64_t most) {
    return (int64_t)fmin(fmax(tw_attention_read(call, role, i, 0, (double)most), (double)least), (double)most);
}

static tw_tokens tokens_of(const tw_attention_call *call, tw_attention_role offsets, int64_t number, int64_t length) {
    const bool is_before = number < 0, is_after = number >= call->sequences;
    if (!call->data[offsets]) return is_before || is_after ? (tw_tokens){0} : (tw_tokens){number, 0, length};
    const int64_t begin = is_before ? 0 : read_entry(call, offsets, number, 0, length);
    return (tw_tokens){0, begin, (is_after ? length : read_entry(call, offsets, number + 1, begin, length)) - begin};
}

tw_sequence tw_sequence_at(const tw_attention_call *call, int64_t number) {
    tw_sequence sequence = {number, .queries = tokens_of(call, TW_ATTENTION_CU_SEQLENS_Q, number, call->q_length),
                            tokens_of(call, TW_ATTENTION_CU_SEQLENS_K, number, call->kv_length)};
    if (number >= 0 && number < call->sequences)
        sequence.used = read_entry(call, TW_ATTENTION_KV_LENGTHS, number, 0, sequence.keys.count);
    sequence.diagonal = call->attention->is_top_left ? 0 : sequence.used - sequence.queries.count;
    return sequence;
}

void *tw_query_at(const tw_attention_call *call, tw_attention_role role, const tw_sequence *sequence, int64_t query,
                  int64_t head) {
    const int64_t row = sequence->queries.row, token = sequence->queries.begin + query;
    return role == TW_ATTENTION_LSE ? tw_attention_at(call, role, row, head, token, 0)
                                    : tw_attention_at(call, role, row, token, head, 0);
}

void *tw_key_at(const tw_attention_call *call, tw_attention_role role, const tw_sequence *sequence, int64_t key,
                int64_t kv_head) {
    const int64_t size = call->attention->page_size;
    if (!size) return tw_attention_at(call, role, sequence->keys.row, sequence->keys.begin + key, kv_head, 0);
    const double page = tw_attention_read(call, TW_ATTENTION_PAGE_TABLE, sequence->number, key / size, 0);
    if (page < 0 || page >= (double)call->attention->tensors[role].extents[0]) return NULL;
    return tw_attention_at(call, role, (int64_t)page, key % size, kv_head, 0);
}
