/* A convolution's recipes. */
#include "ops/conv/channel_sums.h"
#include "ops/conv/views.h"

const tw_operator tw_conv_operator = {
    .name = "conv",
    .assess = tw_conv_assess,
    .lower = tw_conv_lower,
    .prepare_cpu = tw_conv_prepare_cpu,
    .explain = tw_recipes_explain,
};

static void contract(const tw_conv *conv, tw_recipe *recipe) {
    (conv->kind == TW_CONV_TRANSPOSED ? tw_contract_transposed : tw_contract_windows)(*conv, recipe);
}

void tw_conv_recipes(tw_conv conv, tw_recipes *recipes) {
    tw_problem *problem = &conv.problem;
    int channel_last[TW_MAX_RANK] = {0, 2, 3, 4}, rank = TW_AXIS_SPATIAL + conv.spatial_rank;
    channel_last[rank - 1] = TW_AXIS_CHANNEL;
    for (int i = 0; i < TW_SIDE_COUNT; i++) tw_side_reorder(problem, &problem->sides[i], rank, channel_last);

    contract(&conv, &recipes->direct);
    if (conv.kind == TW_CONV_FORWARD) tw_contract_merged_taps(conv, &recipes->merged);
    tw_conv_stage(&conv, &recipes->staged);
    if (conv.kind == TW_CONV_FILTER_GRADIENT) {
        recipes->merged = recipes->staged;
        tw_contract_merged_groups(conv, &recipes->merged);
    }
    if (recipes->staged.copy_count) contract(&conv, &recipes->staged);
}
