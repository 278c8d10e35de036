/* A filter gradient's second result. */
#ifndef TW_OPS_CONV_BIAS_H
#define TW_OPS_CONV_BIAS_H

#include "ops/conv/conv.h"

/* Checks the problem's `bias_gradient`, if it has one, and notes it in the detail. Call it before the recipes are made.
 */
tw_status tw_conv_prepare_bias(const tw_conv_problem *problem, const tw_task *task, tw_conv_detail *detail);

tw_status tw_conv_sample_bias(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count);

/* The hooks of tw_operator: the recipes', and then the bias gradient where they leave it. */
int tw_conv_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
