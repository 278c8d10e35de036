/* A checked problem of attention or of its gradient, as every back end sees it. */
#ifndef TW_OPS_ATTENTION_H
#define TW_OPS_ATTENTION_H

#include "schema/task.h"

#include <tilewave/attention.h>

/* What a tensor is for. The two schemas number their buffers apart. */
/* clang-format off */
typedef enum tw_attention_role {
    TW_ATTENTION_Q, TW_ATTENTION_K, TW_ATTENTION_V, TW_ATTENTION_OUT, TW_ATTENTION_LSE,
    TW_ATTENTION_MASK, TW_ATTENTION_ALIBI_SLOPES, TW_ATTENTION_SINKS, TW_ATTENTION_SEED,
    TW_ATTENTION_CU_SEQLENS_Q, TW_ATTENTION_CU_SEQLENS_K, TW_ATTENTION_KV_LENGTHS, TW_ATTENTION_PAGE_TABLE,
    TW_ATTENTION_K_SCALES, TW_ATTENTION_V_SCALES,
    TW_ATTENTION_DOUT, TW_ATTENTION_DQ, TW_ATTENTION_DK, TW_ATTENTION_DV, TW_ATTENTION_DMASK, TW_ATTENTION_DSINKS,
    TW_ATTENTION_ROLES
} tw_attention_role;
/* clang-format on */

enum { TW_ATTENTION_WIDEST = 256 };
enum { TW_ATTENTION_LONGEST = 1 << 28, TW_ATTENTION_FAR = 1 << 29 }; /* so that positions add up within 32 bits */

typedef struct tw_attention {
    const tw_task *task;
    int buffers[TW_ATTENTION_ROLES]; /* -1 for a tensor that is absent */

    /* At the largest size, with all the axes of the header's shapes, and stride zero on those that are broadcast. */
    tw_tensor tensors[TW_ATTENTION_ROLES];

    bool is_backward;
    tw_dtype dtype;
    int64_t heads, kv_heads, head_dim, v_head_dim;
    int64_t page_size;                             /* 0 without pages */
    tw_term batch, sequences, q_length, kv_length; /* with pages, the last is all that a sequence's can hold */
    double scale, softcap, dropout;
    bool is_top_left;
    int64_t left, right;             /* keys that a query sees beside its diagonal; TW_ATTENTION_FAR for all */
    struct tw_attention_memo **memo; /* what the GPU's back end works out once for all sizes */
} tw_attention;

static inline bool tw_attention_has(const tw_attention *attention, tw_attention_role role) {
    return attention->buffers[role] >= 0;
}

/* A weight is kept if its hash (kernels/attention/dropout.h) is at least this. */
static inline uint32_t tw_dropout_threshold(const tw_attention *attention) {
    return (uint32_t)(attention->dropout * 4294967296.0);
}

int tw_attention_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_attention_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_attention_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);
tw_status tw_attention_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#endif
