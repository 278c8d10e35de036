/* The contractions of each kind of convolution. They take sides whose channel axis has been moved last. */
#ifndef TW_OPS_CONV_VIEWS_H
#define TW_OPS_CONV_VIEWS_H

#include "ops/contraction/recipe.h"
#include "ops/conv/conv.h"

/* Adds the copies of those inputs that gain by one, if any, and changes the convolution to read their results. */
void tw_conv_stage(tw_conv *conv, tw_recipe *recipe);

/* For a forward convolution, or its filter gradient. */
void tw_contract_windows(tw_conv conv, tw_recipe *recipe);

/* For a forward convolution. It adds nothing unless a row of taps is a run of memory, of few channels each. */
void tw_contract_merged_taps(tw_conv conv, tw_recipe *recipe);

/* For a filter gradient. It adds nothing unless the groups are narrow. */
void tw_contract_merged_groups(tw_conv conv, tw_recipe *recipe);

void tw_contract_transposed(tw_conv conv, tw_recipe *recipe);

/* Splits a channel axis into (group, channel) and moves the group to the front. One group gets no axis. */
const tw_view *tw_split_groups(const tw_conv *conv, const tw_view *view, int axis);

/* From `axis` on, turns `count` pairs of axes (a0, b0, a1, b1, ...) into (a0, a1, ..., b0, b1, ...). */
const tw_view *tw_unzip_axes(const tw_view *view, int axis, int count);

/* Moves the last `count` axes so that they start at `axis`. */
const tw_view *tw_bring_forward(const tw_view *view, int axis, int count);

#endif
