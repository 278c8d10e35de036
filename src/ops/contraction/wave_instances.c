/* Instances whose waves multiply from their own registers: all of the portable NVIDIA tier, and Hopper's f32 and f64.
 * A name gives the tile, then the ratio of load waves to math waves. */
#include "ops/contraction/instance.h"

enum { HALF = 2, WORD = 4, DOUBLE = 8, NARROW = 1 | 2 | 4, ANY = NARROW | DOUBLE };

static const tw_instance specialized[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"256x128_4to8", NARROW, 256, 128, 128, 4, 2, .loader = TW_GATHER},
    {"128x128_4to8", NARROW, 128, 128, 128, 2, 4, .loader = TW_GATHER},
    {"128x128_4to4", NARROW, 128, 128, 128, 2, 2, .loader = TW_GATHER},
    {"128x128_d256_4to4", HALF, 128, 128, 256, 2, 2, .loader = TW_GATHER},
    {"128x64_4to4", ANY, 128, 64, 128, 2, 2, .loader = TW_GATHER},
    {"64x64_4to4_split", ANY, 64, 64, 128, 2, 2, .loader = TW_GATHER, .splits = true},
    {"128x16_4to4_swap_split", NARROW, 128, 16, 128, 4, 1, .loader = TW_GATHER, .splits = true, .is_swapped = true},
    {"128x16_4to4", NARROW, 128, 16, 128, 4, 1, .loader = TW_GATHER},
    {"128x64_4to2", HALF, 128, 64, 128, 2, 1, .loader = TW_GATHER, .blocks_per_sm = 2},
    {"64x64_4to2", HALF, 64, 64, 128, 2, 1, .loader = TW_GATHER, .blocks_per_sm = 2},
    {"256x128_engine_4to8", WORD, 256, 128, 128, 4, 2, .loader = TW_ENGINE},
    {"128x128_d256_engine_4to8", DOUBLE, 128, 128, 256, 4, 2, .loader = TW_ENGINE},
};

static const tw_instance uniform[] = {
    {"128x128_uniform", HALF, 128, 128, 128, 2, 2, .loader = TW_GATHER, .blocks_per_sm = 2},
};

/* On Hopper, wgmma has every type but these two. */
static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    tw_dtype a = contraction->a.dtype;
    bool lacks_wgmma = a == TW_F64 || (a == TW_F32 && contraction->precision != TW_PRECISION_TF32);
    bool is_offered =
        target->family == TW_SM90 ? lacks_wgmma : target->family == TW_SM80 && instance->loader != TW_ENGINE;
    return is_offered && tw_wave_atom(target, a, contraction->b.dtype, contraction->precision, atom);
}

const tw_instance_table tw_wave_instances = {specialized, TW_COUNT(specialized), 4, find_atom};
const tw_instance_table tw_uniform_instances = {uniform, TW_COUNT(uniform), 0, find_atom};
