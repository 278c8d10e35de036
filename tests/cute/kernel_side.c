/* The kernels' own headers, after as much of a prelude as they need. Other capabilities are left at zero. */
#define TW_SIMULATED 1
#define TW_FAMILY TW_SM90
#define TW_HAS_MBARRIER 1
#define TW_HAS_NAMED_BARRIERS 1
#define TW_HAS_TMA 1
#define TW_HAS_CLUSTERS 1
#define TW_HAS_TCGEN05 1
#define TW_WAVE_SIZE 32
#define TW_THREADS 512
#define TW_MOST_VALUES 128
#define TW_SUM_IS_INTEGER 0
#define TW_TENSOR_BASE 0

typedef int tw_index;
typedef float tw_real, tw_sum;
typedef struct tw_args tw_args;

#include "tile/types.h"

tw_place tw_view_place(const tw_args *args, int view, const tw_index *at);
tw_box tw_view_box(const tw_args *args, int view, const tw_index *at);

#include "ours.h"
#include "tile/descriptor.h"
#include "tile/tensor_memory.h"

static tw_operand operand_of(our_tile tile) {
    return tw_operand_at((tw_layout){tile.rows, tile.depth, 0, tile.bytes, tile.swizzle, tile.is_transposed}, 0);
}

int our_offset(our_tile tile, int row, int k) { return (int)tw_element_at(operand_of(tile), row, k); }

uint64_t our_descriptor(our_tile tile, int row, int k) {
    tw_u32 words[2];
    tw_describe(operand_of(tile), row, k, words);
    return (uint64_t)words[1] << 32 | words[0];
}

int our_wave(int m, int first_wave, int wave) {
    return tw_wave_by_rows((tw_sums){.team_waves = m / 16}, wave - first_wave, wave);
}

int our_lane(int m, int first_wave, int wave) {
    return (int)(tw_wave_lanes((tw_sums){.team_waves = m / 16}, our_wave(m, first_wave, wave)) >> 16);
}
