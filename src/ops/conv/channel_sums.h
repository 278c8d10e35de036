/* The results that are sums over a channel's pixels: a filter gradient's `bias_gradient`, and a convolution's
 * `moments`. */
#ifndef TW_OPS_CONV_CHANNEL_SUMS_H
#define TW_OPS_CONV_CHANNEL_SUMS_H

#include "ops/conv/conv.h"

/* Checks the one that the problem has, and notes it in the detail. Call it before the recipes are made. */
tw_status tw_conv_prepare_channel_sums(const tw_conv_problem *problem, const tw_task *task, tw_conv_detail *detail);

tw_status tw_conv_sample_bias(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count);
tw_status tw_conv_sample_moments(const tw_task *task, const tw_call *call, tw_sample *samples, size_t count);

/* The hooks of tw_operator: the recipes', and then the sums where they leave those. */
int tw_conv_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_conv_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_conv_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
