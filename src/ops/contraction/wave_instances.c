/* Instances whose waves multiply from their own registers: all of the portable NVIDIA tier, and Hopper's f32 and f64.
 * A name gives the tile, then the ratio of load waves to math waves. */
#include "ops/contraction/instance.h"

enum { BYTE = 1, HALF = 2, WORD = 4, DOUBLE = 8, NARROW = 1 | 2 | 4, ANY = NARROW | DOUBLE };

enum { STORE_BYTES = 16 << 10 }; /* of shared memory, that the largest tiles store through */

static const tw_instance specialized[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"256x128_4to8", NARROW, 256, 128, 128, 4, 2, .loader = TW_GATHER},
    {"256x128_d64_4to8", HALF, 256, 128, 64, 4, 2, .loader = TW_GATHER}, /* for 99 KiB of shared memory */
    {"128x128_4to4", NARROW, 128, 128, 128, 2, 2, .loader = TW_GATHER},
    {"128x128_d256_4to4", HALF, 128, 128, 256, 2, 2, .loader = TW_GATHER},
    {"128x64_4to4", ANY, 128, 64, 128, 2, 2, .loader = TW_GATHER},
    {"64x64_4to4_split", ANY, 64, 64, 128, 2, 2, .loader = TW_GATHER, .splits = true},
    {"128x16_4to4_swap_split", NARROW, 128, 16, 128, 4, 1, .loader = TW_GATHER, .splits = true, .is_swapped = true},
    {"128x16_4to4", NARROW, 128, 16, 128, 4, 1, .loader = TW_GATHER},
    {"64x64_4to2", HALF, 64, 64, 128, 2, 1, .loader = TW_GATHER, .blocks_per_sm = 2},

    /* With TMA and no wgmma. A wave issues mma.sync at three quarters of the unit's rate, so most have two to a unit.
     */
    {"256x128_d64_engine_4to8", HALF, 256, 128, 64, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"192x128_d64_engine_4to8", HALF, 192, 128, 64, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"128x160_engine_4to8", HALF, 128, 160, 128, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"128x128_engine_4to4", HALF, 128, 128, 128, 2, 2, .loader = TW_TMA, .reads_ahead = true},
    {"128x128_engine_4to8", BYTE, 128, 128, 128, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"256x96_d64_engine_4to8", HALF, 256, 96, 64, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"256x64_engine_4to8", HALF, 256, 64, 128, 4, 2, .loader = TW_TMA, .reads_ahead = true},
    {"256x32_d64_engine_4to8", HALF, 256, 32, 64, 8, 1, .loader = TW_TMA, .reads_ahead = true},
    {"128x64_engine_4to8_split", BYTE | HALF, 128, 64, 128, 4, 2, .loader = TW_TMA, .reads_ahead = true,
     .splits = true},

    /* f32 and f64, with TMA. */
    {"256x128_engine_4to8", WORD, 256, 128, 128, 4, 2, .loader = TW_TMA},
    {"256x128_outer_engine_4to8", WORD, 256, 128, 128, 4, 2, .loader = TW_TMA, .is_outer_product = true},
    {"128x128_d256_engine_4to8", DOUBLE, 128, 128, 256, 4, 2, .loader = TW_TMA},
};

static const tw_instance uniform[] = {
    {"256x128_uniform", HALF, 256, 128, 128, 4, 2, .loader = TW_GATHER},
};

/* wgmma has every type but these two. */
static bool serves_target(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target) {
    tw_dtype a = contraction->a.dtype;
    if (tw_has(target, TW_HAS_WGMMA))
        return a == TW_F64 || (a == TW_F32 && contraction->precision != TW_PRECISION_TF32);
    return tw_has(target, TW_HAS_MBARRIER | TW_HAS_CP_ASYNC) &&
           (instance->loader != TW_TMA || tw_has(target, TW_HAS_TMA));
}

static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    if (!serves_target(instance, contraction, target) ||
        !tw_wave_atom(target, contraction->a.dtype, contraction->b.dtype, contraction->precision, atom))
        return false;
    if (instance->is_outer_product && !atom->is_plain_c) return false;
    if (instance->is_outer_product) *atom = tw_outer_product_atom;
    int two_stages = 2 * (instance->rows + instance->columns) * instance->depth_bytes;
    if (two_stages + STORE_BYTES > target->shared_bytes) return false;
    /* The largest tile gathers with 168 registers a thread: too few for multiply-adds, or a grouped convolution. */
    bool is_tight = instance->loader == TW_GATHER && instance->row_teams * instance->column_teams > 4;
    return !is_tight || !(atom->is_plain_c || (contraction->batch_axes && contraction->depth_axes > 1));
}

const tw_instance_table tw_wave_instances = {specialized, TW_COUNT(specialized), 4, find_atom};
const tw_instance_table tw_uniform_instances = {uniform, TW_COUNT(uniform), 0, find_atom};
