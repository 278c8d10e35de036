/* Hopper's instances. A name gives the tile, then what differs from the plain instance of that tile. */
#include "ops/contraction/instance.h"

enum { BYTE = 1, HALF = 2, ANY = 1 | 2 | 4 };

static const tw_instance instances[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"128x256_2x1", ANY, 128, 256, 128, 2, 1, .loader = TW_TMA, .row_blocks = 2},
    {"128x256_1x2", HALF, 128, 256, 128, 2, 1, .loader = TW_TMA, .column_blocks = 2},
    {"128x256_split", ANY, 128, 256, 128, 2, 1, .loader = TW_TMA, .splits = true},
    {"256x128_1x2", ANY, 256, 128, 128, 2, 1, .loader = TW_TMA, .column_blocks = 2},
    {"128x224_2x1", HALF, 128, 224, 128, 2, 1, .loader = TW_TMA, .row_blocks = 2},
    {"192x192", HALF, 192, 192, 128, 3, 1, .loader = TW_TMA},
    {"192x160_1x2", HALF, 192, 160, 128, 3, 1, .loader = TW_TMA, .column_blocks = 2},
    {"192x128_1x2", ANY, 192, 128, 128, 3, 1, .loader = TW_TMA, .column_blocks = 2},
    {"192x96", HALF, 192, 96, 128, 3, 1, .loader = TW_TMA},
    {"128x192", HALF, 128, 192, 128, 2, 1, .loader = TW_TMA},
    {"128x160", HALF, 128, 160, 128, 2, 1, .loader = TW_TMA},
    {"128x128", HALF, 128, 128, 128, 2, 1, .loader = TW_TMA},
    {"128x128_2x1", ANY, 128, 128, 128, 2, 1, .loader = TW_TMA, .row_blocks = 2},
    {"128x128_1x2", ANY, 128, 128, 128, 2, 1, .loader = TW_TMA, .column_blocks = 2},
    {"128x128_split", ANY, 128, 128, 128, 2, 1, .loader = TW_TMA, .splits = true},
    {"128x256_2x1_stream", HALF, 128, 256, 128, 2, 1, .loader = TW_TMA, .row_blocks = 2, .splits = true,
     .is_stream_k = true},
    {"128x96", HALF, 128, 96, 128, 2, 1, .loader = TW_TMA},
    {"256x64", HALF, 256, 64, 128, 2, 1, .loader = TW_TMA},
    {"128x64", HALF, 128, 64, 128, 2, 1, .loader = TW_TMA},
    {"128x64_split", ANY, 128, 64, 128, 2, 1, .loader = TW_TMA, .splits = true},

    /* Short depths and heavy epilogues. */
    {"128x192_pingpong", ANY, 128, 192, 128, 1, 1, .loader = TW_TMA, .crews = 2},
    {"128x192_pingpong_2x1", ANY, 128, 192, 128, 1, 1, .loader = TW_TMA, .crews = 2, .row_blocks = 2},
    {"128x128_pingpong_2x1", ANY, 128, 128, 128, 1, 1, .loader = TW_TMA, .crews = 2, .row_blocks = 2},
    {"128x128_pingpong", HALF, 128, 128, 128, 1, 1, .loader = TW_TMA, .crews = 2},
    {"128x64_pingpong", HALF, 128, 64, 128, 1, 1, .loader = TW_TMA, .crews = 2},

    /* Small problems, with four math waves. */
    {"64x128", HALF, 64, 128, 128, 1, 1, .loader = TW_TMA},
    {"64x192", HALF, 64, 192, 128, 1, 1, .loader = TW_TMA},
    {"64x160", HALF, 64, 160, 128, 1, 1, .loader = TW_TMA},
    {"64x96", HALF, 64, 96, 128, 1, 1, .loader = TW_TMA},
    {"64x96_d256", HALF, 64, 96, 256, 1, 1, .loader = TW_TMA},
    {"64x96_d256_2x1", HALF, 64, 96, 256, 1, 1, .loader = TW_TMA, .row_blocks = 2},
    {"64x64_d256_2x1", HALF, 64, 64, 256, 1, 1, .loader = TW_TMA, .row_blocks = 2},
    {"64x64_d256", ANY, 64, 64, 256, 1, 1, .loader = TW_TMA},
    {"64x32_d256", HALF, 64, 32, 256, 1, 1, .loader = TW_TMA},

    /* Few rows, or an output that is contiguous along them. */
    {"64x8_d512_swap", HALF, 64, 8, 512, 1, 1, .loader = TW_TMA, .is_swapped = true},
    {"64x32_d256_swap", HALF, 64, 32, 256, 1, 1, .loader = TW_TMA, .is_swapped = true},
    {"64x16_d256_swap_split", ANY, 64, 16, 256, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true,
     .leaves_room = true},
    {"64x16_d512_swap_split", ANY, 64, 16, 512, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true},
    {"64x32_d256_swap_split", HALF, 64, 32, 256, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true,
     .leaves_room = true},
    {"64x64_d256_swap_split", HALF, 64, 64, 256, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true},
    {"128x64_swap_split", ANY, 128, 64, 128, 2, 1, .loader = TW_TMA, .is_swapped = true, .splits = true},
    {"128x256_swap", HALF, 128, 256, 128, 2, 1, .loader = TW_TMA, .is_swapped = true},

    /* Any number of rows, in a round of tiles that fits them closely: an atom's width is finer than its height. */
    {"64x112_swap", HALF, 64, 112, 128, 1, 1, .loader = TW_TMA, .is_swapped = true},
    {"64x144_swap", HALF, 64, 144, 128, 1, 1, .loader = TW_TMA, .is_swapped = true},
    {"128x112_swap", HALF, 128, 112, 128, 2, 1, .loader = TW_TMA, .is_swapped = true},
    {"128x144_swap", HALF, 128, 144, 128, 2, 1, .loader = TW_TMA, .is_swapped = true},
    {"128x160_swap", HALF, 128, 160, 128, 2, 1, .loader = TW_TMA, .is_swapped = true},
    {"128x208_swap", HALF, 128, 208, 128, 2, 1, .loader = TW_TMA, .is_swapped = true},
    {"192x80_swap", HALF, 192, 80, 128, 3, 1, .loader = TW_TMA, .is_swapped = true},

    /* One round of tiles that the cache could not feed in pairs. */
    {"64x128_4x1", HALF, 64, 128, 128, 1, 1, .loader = TW_TMA, .row_blocks = 4},
    {"64x64_d256_1x4", HALF, 64, 64, 256, 1, 1, .loader = TW_TMA, .column_blocks = 4},
    {"128x128_4x1", HALF, 128, 128, 128, 2, 1, .loader = TW_TMA, .row_blocks = 4},
    {"128x128_1x4", HALF, 128, 128, 128, 2, 1, .loader = TW_TMA, .column_blocks = 4},
    {"64x192_4x1", HALF, 64, 192, 128, 1, 1, .loader = TW_TMA, .row_blocks = 4},
    {"128x160_4x1", HALF, 128, 160, 128, 2, 1, .loader = TW_TMA, .row_blocks = 4},

    /* Few tiles and a long depth. */
    {"128x256_join", ANY, 128, 256, 128, 2, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"192x192_join", HALF, 192, 192, 128, 3, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"192x128_join", ANY, 192, 128, 128, 3, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"128x128_join", ANY, 128, 128, 128, 2, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"128x64_join", ANY, 128, 64, 128, 2, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"64x128_join", ANY, 64, 128, 128, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"64x64_d256_join", HALF, 64, 64, 256, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true},
    {"64x16_d256_swap_join", ANY, 64, 16, 256, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true,
     .is_swapped = true, .leaves_room = true},
    {"64x16_d512_swap_join", ANY, 64, 16, 512, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true,
     .is_swapped = true},
    {"64x32_d256_swap_join", HALF, 64, 32, 256, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true,
     .is_swapped = true},
    {"64x64_d256_swap_join", ANY, 64, 64, 256, 1, 1, .loader = TW_TMA, .splits = true, .splits_in_cluster = true,
     .is_swapped = true},
    {"128x256_parts", HALF, 128, 256, 128, 2, 1, .loader = TW_TMA, .splits = true, .leaves_parts = true},
    {"128x128_parts", HALF, 128, 128, 128, 2, 1, .loader = TW_TMA, .splits = true, .leaves_parts = true},
    {"128x128_2x1_parts", HALF, 128, 128, 128, 2, 1, .loader = TW_TMA, .row_blocks = 2, .splits = true,
     .leaves_parts = true},
    {"256x64_parts", HALF, 256, 64, 128, 2, 1, .loader = TW_TMA, .splits = true, .leaves_parts = true},

    /* Deep stages, after each of which fp8 sums are promoted. */
    {"128x128_d256_split", BYTE, 128, 128, 256, 2, 1, .loader = TW_TMA, .splits = true},
    {"128x128_d256_1x2", BYTE, 128, 128, 256, 2, 1, .loader = TW_TMA, .column_blocks = 2},

    /* Any view. */
    {"128x128_gather", ANY, 128, 128, 128, 2, 1, .loader = TW_GATHER},
    {"128x64_gather", HALF, 128, 64, 128, 2, 1, .loader = TW_GATHER},
    {"128x16_gather", HALF, 128, 16, 128, 2, 1, .loader = TW_GATHER},
    {"64x64_gather_split", ANY, 64, 64, 128, 1, 1, .loader = TW_GATHER, .splits = true},

    /* Convolutions: wide, narrow, and in narrow groups. */
    {"patch_256x160", HALF, 256, 160, 128, 2, 1, .loader = TW_PATCH},
    {"patch_256x96_d64", HALF, 256, 96, 64, 2, 1, .loader = TW_PATCH},
    {"patch_128x128_pingpong", BYTE | HALF, 128, 128, 128, 1, 1, .loader = TW_PATCH, .crews = 2},
    {"patch_128x96_d64_pingpong", HALF, 128, 96, 64, 1, 1, .loader = TW_PATCH, .crews = 2},
    {"patch_256x64_pingpong", HALF, 256, 64, 128, 1, 1, .loader = TW_PATCH, .crews = 2},
    {"patch_128x64_pingpong_stay", BYTE | HALF, 128, 64, 128, 1, 1, .loader = TW_PATCH, .crews = 2,
     .filter_stays = true},
    {"patch_128x64_d64_pingpong_stay", BYTE | HALF, 128, 64, 64, 1, 1, .loader = TW_PATCH, .crews = 2,
     .filter_stays = true},
    {"patch_256x64_d32_pingpong_stay", HALF, 256, 64, 32, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true},
    {"patch_128x32_pingpong_stay", HALF, 128, 32, 128, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true},
    {"patch_256x32_d64_pingpong_stay", HALF, 256, 32, 64, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true},
    {"patch_256x32_d32_pingpong_stay", BYTE | HALF, 256, 32, 32, 1, 1, .loader = TW_PATCH, .crews = 2,
     .filter_stays = true},
    {"patch_256x16_d32_pingpong_stay", HALF, 256, 16, 32, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true},
    {"patch_256x8_pingpong_stay", HALF, 256, 8, 128, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true},
    {"patch_128x64_g16_pingpong_stay", HALF, 128, 64, 128, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true,
     .group_width = 16},
    {"patch_128x64_g32_pingpong_stay", HALF, 128, 64, 128, 1, 1, .loader = TW_PATCH, .crews = 2, .filter_stays = true,
     .group_width = 32},
    {"256x64_g16", HALF, 256, 64, 128, 2, 1, .loader = TW_TMA, .group_width = 16},
    {"256x64_g32", HALF, 256, 64, 128, 2, 1, .loader = TW_TMA, .group_width = 32},
};

static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    tw_dtype a = contraction->a.dtype, b = contraction->b.dtype;
    if (!tw_has(target, TW_HAS_WGMMA) || (a == TW_F32 && contraction->precision != TW_PRECISION_TF32)) return false;
    int n = instance->group_width ? instance->group_width : instance->columns / instance->column_teams;
    return tw_wgmma_atom(a, b, n, TW_IN_SHARED, atom);
}

const tw_instance_table tw_wgmma_instances = {instances, TW_COUNT(instances), 4, find_atom};
