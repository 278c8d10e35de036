/* AMD's costs are estimates: no card has been timed. The rates follow from three published figures, which are the bytes
 * that a multiprocessor's vector cache, its LDS and its share of the L2 cache each deliver in a clock. AMD publishes no
 * latencies, so those, and the shares of a peak, are round assumptions. */
#include "jit/costs.h"

/* A result is written to LDS and read back before it is stored, so a store takes the time of all three. Split-K's
 * hand-over is four trips to memory: the sums, the write-back, the counter and the first read. */
#define FROM_PUBLISHED_RATES(l1_rate, lds_rate, l2_rate) \
    { \
        .launch_seconds = 2e-6, .ring_seconds = 1e-6, .latency_seconds = 5e-7, .stage_latency_clocks = 1000, \
        .read_speed_share = 0.8, .write_speed_share = 0.8, .room_speed_share = 1, .cached_write_share = 1, \
        .reread_share = 0.25, .cache_rate = (l2_rate), .block_read_rate = (l1_rate), .gather_rate = (l1_rate), \
        .shared_rate = (lds_rate), .matrix_peak_share = 0.9, .scalar_peak_share = 0.9, .handover_clocks = 100, \
        .uniform_factor = 1.15, .lane_store_rate = 1 / (1.0 / (l1_rate) + 2.0 / (lds_rate)), \
        .operand_rate = (l1_rate), .split_entry_clocks = 400, .split_clocks = 4000, .partial_read_rate = (l1_rate), \
        .split_step_factor = 1.25, .depthwise_seconds = 3.2e-6, .depthwise_small_seconds = 2.7e-6, \
        .depthwise_access_clocks = 5, .depthwise_product_clocks = 1, .depthwise_tile_clocks = 40, \
        .depthwise_stall_factor = 1.5, .depthwise_read_clocks = 25, .depthwise_round_clocks = 600, \
        .depthwise_tap_clocks = 30, .depthwise_small_tap_clocks = 15, .depthwise_sum_clocks = 16, \
        .depthwise_speed_share = 0.9, .parts_seconds = 3.6e-6, .parts_rate = 8, .staging_factor = 1, \
    }

/* From the CDNA white papers: the L2 cache's slices, times their bytes, over the compute units that share them. */
const tw_costs tw_cdna1_costs = FROM_PUBLISHED_RATES(64, 128, 32 * 64 / 120.0); /* and GCN's */
const tw_costs tw_cdna2_costs = FROM_PUBLISHED_RATES(64, 128, 32 * 128 / 104.0);
const tw_costs tw_cdna3_costs = FROM_PUBLISHED_RATES(128, 128, 16 * 128 / 38.0);
const tw_costs tw_cdna4_costs = FROM_PUBLISHED_RATES(128, 256, 16 * 128 / 32.0);

/* Of a pair of compute units. We have no figure for their L2 cache, so it is taken to keep up. */
const tw_costs tw_rdna_costs = FROM_PUBLISHED_RATES(128, 256, 128);
