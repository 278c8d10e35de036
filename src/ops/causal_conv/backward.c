/* The schema of the causal convolution's gradient. */
#include "ops/causal_conv/causal_conv.h"

static const tw_parameter parameters[] = {CAUSAL_CONV_PARAMETERS(causal_conv_backward)};

static const tw_tensor_rule tensors[] = {
    CAUSAL_CONV_INPUTS(causal_conv_backward),
    [DOUT] = {TW_TENSOR(causal_conv_backward, dout), TOKENS},
    [INITIAL_STATES] = {TW_TENSOR(causal_conv_backward, initial_states), STATES(POOLED("read_slots"))},
    [D_FINAL_STATES] = {TW_TENSOR(causal_conv_backward, d_final_states), STATES(POOLED("write_slots"))},
    [DX] = {TW_TENSOR(causal_conv_backward, dx), TOKENS, .is_output = true, .like = "x"},
    [DWEIGHT] = {TW_TENSOR(causal_conv_backward, dweight), "dtype", "channels, width", TW_ACTIVATION_TYPES,
                 .is_output = true},
    [DBIAS] = {TW_TENSOR(causal_conv_backward, dbias), "dtype", "channels", TW_ACTIVATION_TYPES, .is_optional = true,
               .is_output = true},
    [D_INITIAL_STATES] = {TW_TENSOR(causal_conv_backward, d_initial_states), STATES(OWN_STATES), .is_output = true},
};

const tw_schema tw_causal_conv_backward_schema = {
    TW_SCHEMA(causal_conv_backward, min_sequences, sequences),
    .help = "the gradients of the causal convolution for all its inputs",
    .examples = (const char *const[]){"--batch 2 --length 100 --channels 72 --silu",
                                      "--batch 3 --length 2 --channels 40 --silu --states --kept 5 --pool 9",
                                      "--sequences 70,0,1x2,30 --channels 24 --width 3 --states", NULL},
    CAUSAL_CONV_HOOKS("causal_conv_backward"),
};

TW_ENTRY_POINTS(causal_conv_backward)
TW_NAMED_REFERENCE_ENTRY_POINT(causal_conv_backward)
