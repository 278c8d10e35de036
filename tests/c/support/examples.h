/* Plain problems, for tests of what surrounds the operators. */
#ifndef TESTS_EXAMPLES_H
#define TESTS_EXAMPLES_H

#include <tilewave.h>

/* Row-major, with B stored N x K. */
static inline tw_gemm_problem example_gemm(tw_dtype dtype, int64_t m, int64_t n, int64_t k) {
    return (tw_gemm_problem){.struct_size = sizeof(tw_gemm_problem),
                             .a = {dtype, 2, {m, k}, .strides = {k, 1}},
                             .b = {dtype, 2, {k, n}, .strides = {1, k}},
                             .out = {dtype, 2, {m, n}, .strides = {n, 1}}};
}

/* 3 x 3, padded, channels-last, with as many channels out as in. */
static inline tw_conv_problem example_conv(tw_dtype dtype, int64_t batch, int64_t channels, int64_t size) {
    tw_tensor image = tw_tensor_channels_last(dtype, 4, (int64_t[]){batch, channels, size, size});
    return (tw_conv_problem){.struct_size = sizeof(tw_conv_problem),
                             .x = image,
                             .w = tw_tensor_channels_last(dtype, 4, (int64_t[]){channels, channels, 3, 3}),
                             .out = image,
                             .pad_low = {1, 1},
                             .pad_high = {1, 1}};
}

#endif
