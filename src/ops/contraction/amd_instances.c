/* Instances for AMD's GPUs. A name gives the tile, then the load waves and the math waves.
 * Every load thread has as many chunks of a tile as the next, so that a step's reads are straight code. */
#include "ops/contraction/instance.h"

#include "core/dtype.h"

enum { HALF = 2, NARROW = 1 | 2 | 4, DOUBLE = 8, ANY = NARROW | DOUBLE };

/* A row with a form takes that form of the 32x32 atom. The others take the 16x16 one, or else multiply-adds. */
static const tw_instance cdna[] = {
    /* name, inputs, rows, columns, depth in bytes, row teams, column teams */
    {"256x128_4to4", NARROW, 256, 128, 64, 2, 2, TW_GATHER, .form = TW_FORM_PERMUTED},
    {"128x128_4to4", NARROW, 128, 128, 64, 2, 2, TW_GATHER, .form = TW_FORM_PERMUTED},
    {"128x128_4to4_form1", HALF, 128, 128, 64, 2, 2, TW_GATHER, .form = TW_FORM_STANDARD},
    {"128x128_4to4_form4_direct", HALF, 128, 128, 128, 2, 2, TW_GATHER, .form = TW_FORM_PERMUTED,
     .stores_directly = true},
    {"128x128_4to4_form3_direct", HALF, 128, 128, 128, 2, 2, TW_GATHER, .form = TW_FORM_SWAPPED,
     .stores_directly = true},
    {"128x64_4to2", NARROW, 128, 64, 128, 2, 1, TW_GATHER, .form = TW_FORM_PERMUTED},
    {"128x64_4to4", ANY, 128, 64, 64, 2, 2, .loader = TW_GATHER},
    {"64x64_4to4", DOUBLE, 64, 64, 128, 2, 2, .loader = TW_GATHER},
    {"64x64_4to4_split", ANY, 64, 64, 128, 2, 2, TW_GATHER, .splits = true},
    {"64x16_4to4_swap_split", NARROW, 64, 16, 256, 4, 1, TW_GATHER, .splits = true, .is_swapped = true},
    {"128x32_4to2", NARROW, 128, 32, 128, 2, 1, .loader = TW_GATHER},
};

static const tw_instance cdna_uniform[] = {
    {"256x256_pingpong", 1 | HALF, 256, 256, 64, 2, 4, TW_GATHER, .form = TW_FORM_PERMUTED, .stores_directly = true,
     .alternates = true},
    {"128x128_uniform", HALF, 128, 128, 64, 2, 2, TW_GATHER, .form = TW_FORM_STANDARD},
    {"128x128_uniform_form2", HALF, 128, 128, 64, 2, 2, TW_GATHER, .form = TW_FORM_AGPR},
};

/* The same 512 and 384 threads, in waves of 32. */
static const tw_instance rdna[] = {
    {"128x128_8to8", NARROW, 128, 128, 64, 2, 4, .loader = TW_GATHER},
    {"128x64_8to4", NARROW, 128, 64, 128, 2, 2, .loader = TW_GATHER},
    {"64x64_8to4", DOUBLE, 64, 64, 128, 2, 2, .loader = TW_GATHER},
    {"64x64_8to4_split", ANY, 64, 64, 128, 2, 2, TW_GATHER, .splits = true},
    {"64x16_8to4_swap_split", NARROW, 64, 16, 256, 4, 1, TW_GATHER, .splits = true, .is_swapped = true},
    {"128x32_8to4", NARROW, 128, 32, 128, 4, 1, .loader = TW_GATHER},
};

/* A block of eight waves puts two on each SIMD. With 128 registers a lane, the largest tile does not fit, and neither
 * do f64's wider tiles unless the sums have accumulator registers of their own. */
static bool would_spill(const tw_instance *instance, tw_dtype input, const tw_target *target) {
    if (target->lane_registers / 2 > 128) return false;
    return instance->rows > (input == TW_F64 && !target->matrix_sets ? 64 : 128);
}

static bool find_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom) {
    tw_dtype a = contraction->a.dtype, b = contraction->b.dtype;
    int depth = instance->depth_bytes / (int)tw_dtype_size(a);
    if (would_spill(instance, a, target)) return false;
    if (instance->form) return tw_amd_atom(target, a, b, 32, instance->form, depth, atom);
    return tw_amd_atom(target, a, b, 16, TW_FORM_SWAPPED, depth, atom) ||
           tw_wave_atom(target, a, b, contraction->precision, atom);
}

static bool find_cdna_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                           tw_atom *atom) {
    return !tw_has(target, TW_HAS_MBARRIER) && target->wave_size == 64 &&
           find_atom(instance, contraction, target, atom);
}

static bool find_rdna_atom(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                           tw_atom *atom) {
    return !tw_has(target, TW_HAS_MBARRIER) && target->wave_size == 32 &&
           find_atom(instance, contraction, target, atom);
}

const tw_instance_table tw_cdna_instances = {cdna, TW_COUNT(cdna), 4, find_cdna_atom};
const tw_instance_table tw_cdna_uniform_instances = {cdna_uniform, TW_COUNT(cdna_uniform), 0, find_cdna_atom};
const tw_instance_table tw_rdna_instances = {rdna, TW_COUNT(rdna), 8, find_rdna_atom};
