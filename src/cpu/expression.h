/* Epilogues and prologues, on dense arrays. An expression runs a step at a time over runs that stay in the first-level
 * cache, in f32 or f64. */
#ifndef TW_CPU_EXPRESSION_H
#define TW_CPU_EXPRESSION_H

#include "cpu/transfer.h"

enum {
    TW_EXPRESSION_RUN = 256,  /* elements that go through the steps together */
    TW_PROLOGUE_PIECE = 2048, /* and that are gathered at once for a prologue */
};

/* Moves a box of one of the expression's tensors to or from `buffer`, laid out as the subject is. */
typedef void (*tw_tensor_mover)(const void *context, const tw_cpu_operand *tensor, void *buffer, tw_dtype real);

/* The scratch for arrays of up to `count` elements. */
int64_t tw_expression_scratch_bytes(const tw_cpu_expression *expression, tw_dtype real, int64_t count);

/* Replaces the subject by the expression's value. It has room for whole vectors of the widest level. `write` is for
 * side results. */
void tw_cpu_evaluate(const tw_cpu_expression *expression, const tw_call *call, tw_dtype real, void *subject,
                     int64_t count, char *scratch, tw_tensor_mover read, tw_tensor_mover write, const void *context);

/* Zero if the operand has no prologue. */
int64_t tw_prologue_scratch_bytes(const tw_cpu_operand *operand);

/* For a transfer of at most TW_PROLOGUE_PIECE elements, all valid. */
void tw_prologue_read(const tw_transfer *transfer);

#endif
