/* Blackwell's instances, whose sums lie in tensor memory. A name gives the tile of one block. No card has timed them,
 * so they are the shapes that the arithmetic favours: pairs read the least shared memory for a product, and no atom has
 * under 128 rows, which would idle half the unit. */
#include "ops/contraction/instance.h"

enum { HALF = 2, ANY = 1 | 2 | 4 };

static const tw_instance instances[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"tensor_128x256_pair", ANY, 128, 256, 128, 1, 1, .loader = TW_TMA, .row_blocks = 2, .is_paired = true},
    {"tensor_128x192_pair", HALF, 128, 192, 128, 1, 1, .loader = TW_TMA, .row_blocks = 2, .is_paired = true},
    {"tensor_128x128_pair", ANY, 128, 128, 128, 1, 1, .loader = TW_TMA, .row_blocks = 2, .is_paired = true},
    {"tensor_128x256", ANY, 128, 256, 128, 1, 1, .loader = TW_TMA},
    {"tensor_128x160", HALF, 128, 160, 128, 1, 1, .loader = TW_TMA},
    {"tensor_128x128_2x1", HALF, 128, 128, 128, 1, 1, .loader = TW_TMA, .row_blocks = 2},
    {"tensor_128x128_split", ANY, 128, 128, 128, 1, 1, .loader = TW_TMA, .splits = true},
    {"tensor_128x64_split", ANY, 128, 64, 128, 1, 1, .loader = TW_TMA, .splits = true},

    /* Few channels. */
    {"tensor_256x96_d64", HALF, 256, 96, 64, 1, 1, .loader = TW_TMA},
    {"tensor_256x64", HALF, 256, 64, 128, 1, 1, .loader = TW_TMA},
    {"tensor_256x32_d64", HALF, 256, 32, 64, 1, 1, .loader = TW_TMA},
    {"tensor_256x64_g16", HALF, 256, 64, 128, 1, 1, .loader = TW_TMA, .group_width = 16},
    {"tensor_256x64_g32", HALF, 256, 64, 128, 1, 1, .loader = TW_TMA, .group_width = 32},

    /* Few rows, or an output that is contiguous along them. */
    {"tensor_128x16_d256_swap_split", ANY, 128, 16, 256, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true},
    {"tensor_128x64_swap_split", ANY, 128, 64, 128, 1, 1, .loader = TW_TMA, .is_swapped = true, .splits = true},

    /* Any view. */
    {"tensor_128x128_gather", ANY, 128, 128, 128, 1, 1, .loader = TW_GATHER},
    {"tensor_128x64_gather_split", ANY, 128, 64, 128, 1, 1, .loader = TW_GATHER, .splits = true},
};

static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    const tw_tcgen05_shape shape = {128, instance->group_width ? instance->group_width : instance->columns,
                                    instance->is_paired};
    return tw_tcgen05_serves(target, contraction->a.dtype, contraction->precision) &&
           tw_tcgen05_atom(contraction->a.dtype, contraction->b.dtype, shape, TW_IN_SHARED, atom);
}

const tw_instance_table tw_tcgen05_instances = {instances, TW_COUNT(instances), 4, find_atom};
