/* What GEMM and convolution both are:
 *
 *     out[batch, row, column] = epilogue(sum over depth of a[batch, row, depth] * b[batch, column, depth])
 *
 * Each of the four is a *mode*: any number of neighbouring axes of the views. A convolution's batch is its group, its
 * rows are (image, *output position), its columns the group's output channels, its depth (*tap, input channel).
 * Modes stay unmerged here, so that each back end can block them in its own way. */
#ifndef TW_OPS_CONTRACTION_H
#define TW_OPS_CONTRACTION_H

#include "epilogue/epilogue.h"
#include "plan/operator.h"
#include "view/access.h"

enum { TW_MOMENTS = 2 }; /* the sum, and that of the squares */

typedef struct tw_contraction {
    int batch_axes;                        /* may be zero */
    int row_axes, column_axes, depth_axes; /* at least one each */
    tw_access a;                           /* (batch, row, depth) */
    tw_access b;                           /* (batch, column, depth) */
    tw_access out;                         /* (batch, row, column) */
    const tw_expression *epilogue;         /* NULL in a custom kernel, which computes its own */
    const tw_access *operands;             /* viewed as `out` is. Without a view, operand i is the run's scalar i */
    int operand_count;
    tw_precision precision;

    /* The padding of `a` is no part of the sum, rather than zeros. That matters where it meets an infinity or a NaN. */
    bool skips_padding;

    /* Its rows are (*tap, input channel), and its depth (image, *position). If `bias` has a view, (batch, column), it
     * gets the sum of `b` over the depth from the kernels of direct.h. The others leave it alone. */
    bool is_filter_gradient;
    tw_access bias;

    /* If it has a view, (moment, column), some instances add up what they store over the rows. There is one batch. */
    tw_access moments;

    /* If not NULL, each valid element of `a` is replaced by this expression of it, rounded to a's type. An instance
     * that cannot do that must refuse. */
    const tw_expression *prologue;
    const tw_access *prologue_operands; /* `operand_count` of them, viewed as `a` is */

    /* The same for `b`. Only the CPU is given one. */
    const tw_expression *b_prologue;
    const tw_access *b_prologue_operands;

    /* If it has a view, batch g has only the rows segments[g] to segments[g + 1] - 1. The view of `out` masks the
     * others, so a kernel needs this only to skip them. */
    tw_access segments;
} tw_contraction;

/* The hooks of tw_operator, for a task whose detail starts with its tw_contraction. */
int tw_contraction_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_contraction_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_contraction_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);
bool tw_contraction_sums_moments(const tw_choice *choice);
void tw_contraction_explain(const tw_task *task, tw_text *text);

#endif
