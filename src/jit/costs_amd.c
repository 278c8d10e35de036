/* AMD's costs are estimates: no card has been timed. The rates follow from two published figures, which are the bytes
 * that a multiprocessor's vector cache and its LDS each deliver in a clock. AMD publishes no latencies, so those, and
 * the shares of a peak, are round assumptions. */
#include "jit/costs.h"

/* A result is written to LDS and read back before it is stored, so a store takes the time of all three. Split-K's
 * hand-over is four trips to memory: the sums, the write-back, the counter and the first read. */
#define FROM_PUBLISHED_RATES(cache_rate, lds_rate) \
    { \
        .launch_seconds = 2e-6, .ring_seconds = 1e-6, .latency_seconds = 5e-7, .stage_latency_clocks = 1000, \
        .read_speed_share = 0.8, .write_speed_share = 0.8, .room_speed_share = 1, .cached_write_share = 1, \
        .reread_share = 0.25, .block_read_rate = (cache_rate), .gather_rate = (cache_rate), .shared_rate = (lds_rate), \
        .matrix_peak_share = 0.9, .scalar_peak_share = 0.9, .handover_clocks = 100, .uniform_factor = 1.15, \
        .lane_store_rate = 1 / (1.0 / (cache_rate) + 2.0 / (lds_rate)), .operand_rate = (cache_rate), \
        .split_entry_clocks = 400, .split_clocks = 4000, .partial_read_rate = (cache_rate), .split_step_factor = 1.25, \
        .depthwise_seconds = 3.2e-6, .depthwise_small_seconds = 2.7e-6, .depthwise_access_clocks = 5, \
        .depthwise_product_clocks = 1, .depthwise_tile_clocks = 40, .depthwise_stall_factor = 1.5, \
        .depthwise_read_clocks = 25, .depthwise_round_clocks = 600, .depthwise_tap_clocks = 30, \
        .depthwise_small_tap_clocks = 15, .depthwise_sum_clocks = 16, .depthwise_speed_share = 0.9, \
        .parts_seconds = 3.6e-6, .parts_rate = 8, .staging_factor = 1, \
    }

const tw_costs tw_cdna_costs = FROM_PUBLISHED_RATES(64, 128); /* and GCN's */
const tw_costs tw_cdna4_costs = FROM_PUBLISHED_RATES(64, 256);
const tw_costs tw_rdna_costs = FROM_PUBLISHED_RATES(128, 256); /* of a pair of compute units */
