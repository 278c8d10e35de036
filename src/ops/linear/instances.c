/* The instances of kernels/linear.c. A name gives a tile's tokens and channels, then what differs from the plain
 * instance of that tile, in the words of GEMM's. `_x2` is two blocks to a multiprocessor. */
#include "ops/linear/gpu.h"

enum { WGMMA = TW_FOR_WGMMA, MMA = TW_FOR_MMA, AMD = TW_FOR_AMD };
enum { PLAIN = TW_PLAIN, SCALED = TW_SCALED, PACKED = TW_PACKED, UNPACKED = PLAIN | SCALED };

const tw_linear_instance tw_linear_instances[] = {
    /* name, units, weights, tokens, width, pieces, depth in bytes, waves */
    {"128x256_2x1", WGMMA, UNPACKED, 128, 128, 2, 128, 8, .token_blocks = 2},
    {"128x256_1x2", WGMMA, UNPACKED, 128, 128, 2, 128, 8, .channel_blocks = 2},
    {"128x256", WGMMA, UNPACKED, 128, 128, 2, 128, .waves = 8},
    {"128x256_turns_2x1", WGMMA, SCALED, 128, 128, 2, 128, 8, .token_blocks = 2, .takes_turns = true},
    {"128x256_turns", WGMMA, SCALED, 128, 128, 2, 128, 8, .takes_turns = true},
    {"192x128_2x1", WGMMA, UNPACKED, 192, 128, 1, 128, 12, .token_blocks = 2},
    {"192x128_1x2", WGMMA, UNPACKED, 192, 128, 1, 128, 12, .channel_blocks = 2},
    {"128x128_2x1", WGMMA, SCALED, 128, 128, 1, 128, 8, .token_blocks = 2},
    {"128x128_join", WGMMA, UNPACKED, 128, 128, 1, 128, 8, .split = TW_JOIN},
    {"128x64", WGMMA, UNPACKED, 128, 64, 1, 128, .waves = 8},
    {"64x128_join", WGMMA, UNPACKED, 64, 128, 1, 128, 4, .split = TW_JOIN},
    {"64x64_x2", WGMMA, UNPACKED, 64, 64, 1, 128, 4, .split = TW_STREAM, .blocks_per_sm = 2},
    {"192x256_swap_1x2", WGMMA, PLAIN, 192, 128, 2, 128, 8, .is_swapped = true, .channel_blocks = 2},
    {"192x256_swap", WGMMA, PLAIN, 192, 128, 2, 128, 8, .is_swapped = true},
    {"256x128_swap_1x2", WGMMA, PLAIN, 256, 128, 1, 128, 8, .is_swapped = true, .channel_blocks = 2},
    {"176x256_swap_1x2", WGMMA, PLAIN, 176, 128, 2, 128, 8, .is_swapped = true, .channel_blocks = 2},
    {"144x256_swap_1x2", WGMMA, PLAIN, 144, 128, 2, 128, 8, .is_swapped = true, .channel_blocks = 2},
    {"144x256_swap", WGMMA, PLAIN, 144, 128, 2, 128, 8, .is_swapped = true},
    {"64x128_swap_join", WGMMA, UNPACKED, 64, 128, 1, 128, 8, .is_swapped = true, .split = TW_JOIN},
    {"32x128_swap_join", WGMMA, UNPACKED, 32, 128, 1, 128, 8, .is_swapped = true, .split = TW_JOIN},
    {"16x64_swap_join_x2", WGMMA, UNPACKED, 16, 64, 1, 128, 4, .is_swapped = true, .split = TW_JOIN,
     .blocks_per_sm = 2},
    {"16x64_d256_swap_join_x2", WGMMA, PLAIN, 16, 64, 1, 256, 4, .is_swapped = true, .split = TW_JOIN,
     .blocks_per_sm = 2},

    /* Packed weights are always swapped. */
    {"128x256", WGMMA, PACKED, 128, 128, 2, 256, 8, .is_swapped = true},
    {"128x256_1x2", WGMMA, PACKED, 128, 128, 2, 256, 8, .is_swapped = true, .channel_blocks = 2},
    {"192x192", WGMMA, PACKED, 192, 192, 1, 256, 12, .is_swapped = true},
    {"128x128_join", WGMMA, PACKED, 128, 128, 1, 256, 8, .is_swapped = true, .split = TW_JOIN},
    {"64x192_stream", WGMMA, PACKED, 64, 192, 1, 256, 12, .is_swapped = true, .split = TW_STREAM},
    {"64x128_join", WGMMA, PACKED, 64, 128, 1, 256, 8, .is_swapped = true, .split = TW_JOIN},
    {"32x128_join_x2", WGMMA, PACKED, 32, 128, 1, 256, 8, .is_swapped = true, .split = TW_JOIN, .blocks_per_sm = 2},
    {"16x256_join", WGMMA, PACKED, 16, 256, 1, 512, 16, .is_swapped = true, .split = TW_JOIN},
    {"16x192_join", WGMMA, PACKED, 16, 192, 1, 512, 12, .is_swapped = true, .split = TW_JOIN},
    {"16x128_join", WGMMA, PACKED, 16, 128, 1, 512, 8, .is_swapped = true, .split = TW_JOIN},
    {"16x128_join_x2", WGMMA, PACKED, 16, 128, 1, 512, 8, .is_swapped = true, .split = TW_JOIN, .blocks_per_sm = 2},
    {"16x128_stream_x2", WGMMA, PACKED, 16, 128, 1, 512, 8, .is_swapped = true, .split = TW_STREAM, .blocks_per_sm = 2},
    {"16x64_join_x2", WGMMA, PACKED, 16, 64, 1, 512, 4, .is_swapped = true, .split = TW_JOIN, .blocks_per_sm = 2},

    /* From registers. */
    {"wave_128x64", MMA, UNPACKED, 128, 64, 1, 128, .waves = 8},
    {"wave_16x64_swap_stream", MMA, UNPACKED, 16, 64, 1, 128, 4, .is_swapped = true, .split = TW_STREAM},
    {"wave_64x256", MMA, PACKED, 64, 128, 2, 256, 8, .is_swapped = true},
    {"wave_16x128_stream", MMA, PACKED, 16, 128, 1, 256, 8, .is_swapped = true, .split = TW_STREAM},
    {"wave_128x128", AMD, UNPACKED, 128, 128, 1, 64, .waves = 8},
    {"wave_64x64_stream", AMD, UNPACKED, 64, 64, 1, 128, 4, .split = TW_STREAM},
    {"wave_64x64", AMD, PACKED, 64, 64, 1, 256, 4, .is_swapped = true},
    {"wave_16x64_stream", AMD, PACKED, 16, 64, 1, 256, 4, .is_swapped = true, .split = TW_STREAM},
};

const int tw_linear_instance_count = TW_COUNT(tw_linear_instances);
