/* Hopper's instances. A name gives the tile, then what differs from the plain instance of that tile. */
#include "ops/contraction/instance.h"

enum { HALF = 2, ANY = 1 | 2 | 4 };

static const tw_instance instances[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"128x256", ANY, 128, 256, 128, 2, 1, .loader = TW_ENGINE},
    {"128x256_2x1", ANY, 128, 256, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"128x256_2x1_split", HALF, 128, 256, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2, .splits = true},
    {"128x256_split", HALF, 128, 256, 128, 2, 1, .loader = TW_ENGINE, .splits = true},
    {"256x128", ANY, 256, 128, 128, 2, 1, .loader = TW_ENGINE},
    {"256x128_1x2", ANY, 256, 128, 128, 2, 1, .loader = TW_ENGINE, .column_blocks = 2},
    {"256x128_2x1", HALF, 256, 128, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"256x192_1x2", HALF, 256, 192, 128, 2, 1, .loader = TW_ENGINE, .column_blocks = 2},
    {"256x160", HALF, 256, 160, 128, 2, 1, .loader = TW_ENGINE},
    {"256x96", HALF, 256, 96, 128, 2, 1, .loader = TW_ENGINE},
    {"256x64", HALF, 256, 64, 128, 2, 1, .loader = TW_ENGINE},
    {"128x224_2x1", HALF, 128, 224, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"128x192", ANY, 128, 192, 128, 2, 1, .loader = TW_ENGINE},
    {"128x192_2x1", ANY, 128, 192, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"128x160", HALF, 128, 160, 128, 2, 1, .loader = TW_ENGINE},
    {"128x160_2x1", HALF, 128, 160, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"192x192", HALF, 192, 192, 128, 3, 1, .loader = TW_ENGINE},
    {"192x128", HALF, 192, 128, 128, 3, 1, .loader = TW_ENGINE},
    {"192x128_1x2", HALF, 192, 128, 128, 3, 1, .loader = TW_ENGINE, .column_blocks = 2},
    {"128x128", ANY, 128, 128, 128, 2, 1, .loader = TW_ENGINE},
    {"128x128_2x1", ANY, 128, 128, 128, 2, 1, .loader = TW_ENGINE, .row_blocks = 2},
    {"128x128_1x2", HALF, 128, 128, 128, 2, 1, .loader = TW_ENGINE, .column_blocks = 2},
    {"128x128_split", ANY, 128, 128, 128, 2, 1, .loader = TW_ENGINE, .splits = true},
    {"128x112", HALF, 128, 112, 128, 2, 1, .loader = TW_ENGINE},
    {"128x96", HALF, 128, 96, 128, 2, 1, .loader = TW_ENGINE},
    {"128x64", ANY, 128, 64, 128, 2, 1, .loader = TW_ENGINE},
    {"128x64_1x2", HALF, 128, 64, 128, 2, 1, .loader = TW_ENGINE, .column_blocks = 2},
    {"128x64_split", HALF, 128, 64, 128, 2, 1, .loader = TW_ENGINE, .splits = true},
    {"128x128_pingpong", HALF, 128, 128, 128, 1, 1, .loader = TW_ENGINE, .crews = 2},
    {"128x128_pingpong_2x1", HALF, 128, 128, 128, 1, 1, .loader = TW_ENGINE, .row_blocks = 2, .crews = 2},
    {"128x192_pingpong", HALF, 128, 192, 128, 1, 1, .loader = TW_ENGINE, .crews = 2},
    {"128x192_pingpong_2x1", HALF, 128, 192, 128, 1, 1, .loader = TW_ENGINE, .row_blocks = 2, .crews = 2},
    {"128x160_pingpong_2x1", HALF, 128, 160, 128, 1, 1, .loader = TW_ENGINE, .row_blocks = 2, .crews = 2},
    {"64x256_pingpong_2x1", HALF, 64, 256, 128, 1, 1, .loader = TW_ENGINE, .row_blocks = 2, .crews = 2},
    {"64x256_pingpong", HALF, 64, 256, 128, 1, 1, .loader = TW_ENGINE, .crews = 2},
    {"256x64_pingpong", HALF, 256, 64, 128, 1, 1, .loader = TW_ENGINE, .crews = 2},
    {"128x64_pingpong", HALF, 128, 64, 128, 1, 1, .loader = TW_ENGINE, .crews = 2},
    {"64x128", HALF, 64, 128, 128, 1, 1, .loader = TW_ENGINE},
    {"64x64_d256", ANY, 64, 64, 256, 1, 1, .loader = TW_ENGINE},
    {"64x64_d256_split", HALF, 64, 64, 256, 1, 1, .loader = TW_ENGINE, .splits = true},
    {"64x32_d256", HALF, 64, 32, 256, 1, 1, .loader = TW_ENGINE},
    {"64x32_d256_split", HALF, 64, 32, 256, 1, 1, .loader = TW_ENGINE, .splits = true},
    {"256x32", HALF, 256, 32, 128, 2, 1, .loader = TW_ENGINE},
    {"256x16", HALF, 256, 16, 128, 2, 1, .loader = TW_ENGINE},
    {"256x96_d192_s64", HALF, 256, 96, 192, 2, 1, .loader = TW_ENGINE, .slab_bytes = 64},
    {"256x32_d192_s64", HALF, 256, 32, 192, 2, 1, .loader = TW_ENGINE, .slab_bytes = 64},
    {"256x16_d96_s32", HALF, 256, 16, 96, 2, 1, .loader = TW_ENGINE, .slab_bytes = 32},
    {"64x16_d256_swap", ANY, 64, 16, 256, 1, 1, .loader = TW_ENGINE, .is_swapped = true},
    {"64x16_d256_swap_split", ANY, 64, 16, 256, 1, 1, .loader = TW_ENGINE, .splits = true, .is_swapped = true},
    {"64x32_d256_swap_split", HALF, 64, 32, 256, 1, 1, .loader = TW_ENGINE, .splits = true, .is_swapped = true},
    {"128x64_swap_split", HALF, 128, 64, 128, 2, 1, .loader = TW_ENGINE, .is_swapped = true, .splits = true},
    {"128x256_swap", HALF, 128, 256, 128, 2, 1, .loader = TW_ENGINE, .is_swapped = true},
    {"64x256_pingpong_swap", HALF, 64, 256, 128, 1, 1, .loader = TW_ENGINE, .is_swapped = true, .crews = 2},
    {"128x128_gather", ANY, 128, 128, 128, 2, 1, .loader = TW_GATHER},
    {"128x64_gather", HALF, 128, 64, 128, 2, 1, .loader = TW_GATHER},
    {"64x64_gather_split", ANY, 64, 64, 128, 1, 1, .loader = TW_GATHER, .splits = true},
    {"128x16_gather", HALF, 128, 16, 128, 2, 1, .loader = TW_GATHER},
};

static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    tw_dtype a = contraction->a.dtype, b = contraction->b.dtype;
    if (target->family != TW_SM90 || (a == TW_F32 && contraction->precision != TW_PRECISION_TF32)) return false;
    return tw_wgmma_atom(a, b, instance->columns / instance->column_teams, TW_IN_SHARED, atom);
}

const tw_instance_table tw_wgmma_instances = {instances, TW_COUNT(instances), 4, find_atom};
