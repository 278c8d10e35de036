/* What work costs on a target: the constants of the cost models. Each row of jit/target.c points to one set.
 *
 * A name ends in its unit. A `_rate` is bytes that one multiprocessor moves in a clock, a `_share` is a fraction of
 * the quantity that its comment names, and a `_factor` multiplies a time. A target that lacks a unit, such as TMA,
 * leaves that unit's constants at zero. bench/cost_model/fit.py reads this list, so every member is a double. */
#ifndef TW_JIT_COSTS_H
#define TW_JIT_COSTS_H

typedef struct tw_costs {
    /* ---- A launch ---- */

    double launch_seconds; /* What every kernel pays, whatever it does. */
    double ring_seconds;   /* A contraction also opens its ring, waits for its first stage, and drains. */

    double cluster_entry_clocks; /* A cluster's blocks meet before they start. This is paid for each doubling. */
    double gather_entry_clocks;  /* Load waves that gather for wgmma first work out their addresses. */
    double turn_entry_clocks;    /* Each load wave that takes turns delays the first stage. */
    double first_patch_clocks;   /* Patches take longer to place than tiles. */
    double first_stage_rate;     /* Nothing hides the load of the first stage. */
    double filter_rate;          /* Nor the load of a filter that stays in shared memory. */
    double filter_access_clocks; /* If lanes gather it, a byte takes this besides, over the elements of an access. */
    double split_entry_clocks;   /* A kernel that can split its tiles has a longer schedule to decode. */

    /* ---- Memory ---- */

    double latency_seconds;                       /* A load that misses the cache returns after this long. */
    double read_speed_share, write_speed_share;   /* Of the peak bandwidth, before the losses below. */
    double room_speed_share;                      /* Of those, for a kernel that has half the stages in flight. */
    double block_read_rate;                       /* One block cannot read faster, so few cannot fill the bus. */
    double straggle_share;                        /* Of the time for which a last, small round leaves the bus idle. */
    double reread_share;                          /* Of an input, read again for each doubling of its readers. */
    double shallow_read_share;                    /* Of the inputs, added at a depth of one cache line to a stage. */
    double cached_write_share;                    /* Of a small output, that reaches memory while the kernel runs. */
    double short_write_share;                     /* Of an output, added where it is written in the shortest runs. */
    double skewed_read_share, skewed_write_share; /* Of the bytes, added where lines straddle the cache's lines. */

    /* A cluster's blocks wait for each other whenever the operand that they do not share misses the cache. They lose
     * one clock for this many of its bytes. */
    double unshared_stall_bytes;

    /* ---- A step of wgmma. It takes as long as its busiest unit, and a share of the time of each other one, since they
     * overlap imperfectly and draw on the same power. ---- */

    double multiply_share;  /* Of the clocks that the matrix unit needs for 8-bit inputs, for each byte of an input. */
    double shared_rate;     /* The matrix unit reads its operands from shared memory at this rate. */
    double stay_share;      /* Of that time, where the filter stays: no barrier or write comes between the taps. */
    double cache_rate;      /* The L2 cache delivers this, when every multiprocessor asks. */
    double neighbour_share; /* Of B, that it delivers where neighbouring blocks ask for the same lines. */
    double joined_cache_factor; /* The blocks of a join ask for none of each other's. */
    double receive_rate;        /* No multiprocessor takes in more, even by multicast. */
    double shown_cache_share, shown_shared_share, shown_tma_share; /* Of each unit's time, that is not hidden. */

    double stage_latency_clocks;   /* A stage fills this long after its release, so few stages limit the steps. */
    double cluster_latency_factor; /* It takes longer where several blocks must release it. */
    double late_patch_clocks;      /* With two stages, a patch arrives this late for its step. */
    double promoted_sum_clocks;    /* For each of a thread's fp8 sums, which a step adds up again in f32. */

    /* ---- Loads for wgmma ---- */

    double issue_factor; /* Over the time that a wave is reckoned to take to start a stage. */

    double box_clocks;  /* TMA takes this long to start on a box. */
    double line_clocks; /* Then it takes this long for each line. */

    /* A line takes this much longer if it is an im2col pixel, is shorter than a cache line, lies in the padding, or
     * straddles two cache lines. */
    double im2col_line_clocks, short_line_clocks, outside_line_clocks, skewed_line_clocks;
    double cut_line_clocks; /* And this much if it runs past the end of its row. */

    double unshared_im2col_clocks; /* Each step, a cluster's blocks drift apart if each has its own windows to load. */
    double gather_step_clocks;     /* Load waves that gather pay this each step, for the ring and its fence. */
    double wide_access_clocks, narrow_access_clocks; /* And this for each lane's access, of 16 bytes or of fewer. */
    double gather_side_clocks;                       /* Each tile, they locate its rows along each side of an image. */

    /* ---- A step where waves multiply from their registers ---- */

    double matrix_peak_share;                   /* Of the target's rate, that matrix instructions reach. */
    double scalar_peak_share, outer_peak_share; /* The same for f32 and f64, and for the outer-product atom. */
    double gather_rate, tma_rate;               /* A stage is filled at this rate, by accesses of 16 bytes or TMA. */
    double handover_clocks;                     /* The waves lose this at a step's barriers. */
    double uniform_factor, two_stage_factor;    /* A step is slower with no load waves, or with only two stages. */

    /* ---- A tile's epilogue ---- */

    double tma_store_rate, lane_store_rate; /* Results leave at this rate, by TMA or by the lanes' own stores. */
    double store_line_clocks;               /* Each line of a staging buffer costs this besides. */
    double subtile_clocks;                  /* A wave waits this long to fence and send each of its subtiles. */
    double operand_rate;                    /* The epilogue reads whole tensors, such as a residual, at this rate. */

    double turn_clocks;            /* In ping-pong, one crew hands the matrix unit to the other. */
    double ping_pong_store_share;  /* Of a store, that still slows the other crew's multiplies. */
    double last_store_factor;      /* The last store in ping-pong has no multiplies to hide behind. */
    double deferred_store_share;   /* Of a store that is deferred into the next tile, that still shows. */
    double deferred_compute_share; /* Of a deferred epilogue's arithmetic, the least that shows. */
    double staggered_store_share;  /* Of the last store, that shows where one team runs ahead of the others. */

    /* ---- Split-K ---- */

    double split_clocks;      /* A part writes its sums to the workspace, fences, and counts itself in. */
    double partial_read_rate; /* The last part to arrive reads all the sums back at this rate. */
    double split_step_factor; /* Parts at different depths find fewer of their reads in the cache. */

    double join_clocks, join_part_clocks; /* A cluster meets to add up a tile, and pays for each of its blocks. */
    double join_rate;                     /* The owners receive the other blocks' sums at this rate. */
    double joined_store_share;            /* Of the tile's store, that its owners then take. */
    double left_store_share;              /* Of the store of a part that another launch adds up. */

    /* ---- kernels/plain.c. Its clocks are a wave's instructions, unless they say otherwise. ---- */

    double plain_entry_seconds;
    double plain_round_clocks;   /* A wave waits this long for the steps that it has in flight. */
    double plain_stall_factor;   /* With no other wave to run, it issues this slowly. */
    double plain_meeting_clocks; /* Waves that share a tile wait this long, for each doubling of their number. */
    double plain_read_clocks, plain_side_clocks;   /* For a read, and for each side of an image that it slides on. */
    double plain_multiply_clocks;                  /* For each of a lane's sums, in each step. */
    double plain_store_clocks, plain_share_clocks; /* For a store, and for a sum that other waves add to. */
    double plain_tile_clocks;                      /* For finding a tile. */
    double plain_line_clocks;                      /* The L1 cache takes this long for each line of an access. */
    double plain_narrow_lines_factor;              /* Narrow reads of neighbouring rows touch fewer lines. */
    double plain_store_lines;                      /* A store takes as long as this many. */
    double plain_reuse_power;                      /* Of a window's overlap, that the L1 cache saves the L2. */
    double plain_cache_rate;                       /* The L2 cache delivers this. */
    double plain_read_speed_share, plain_write_speed_share; /* Of the peak bandwidth. */
    double plain_shown_share;                               /* Of the units' and memory's time, that nothing hides. */

    /* ---- kernels/patch_gradient.c ---- */

    double patch_unaligned_factor;               /* A copy of two bytes goes through registers. */
    double patch_copy_clocks, patch_line_clocks; /* For each of a load thread's copies, and for each pixel. */
    double patch_multiply_factor;                /* Over the atoms' peak. */
    double patch_entry_clocks, patch_sum_clocks; /* For a block, and for each column of a team's sums that it stores. */
    double patch_speed_share;                    /* Of the peak bandwidth. */

    /* ---- The depthwise kernels. Their clocks are a wave's instructions, unless they say otherwise. ---- */

    double depthwise_seconds, depthwise_small_seconds; /* A launch, with its first reads and last writes. */
    double depthwise_access_clocks, depthwise_product_clocks, depthwise_tile_clocks;
    double depthwise_stall_factor;                           /* With no other wave to run, one issues this slowly. */
    double depthwise_read_clocks, depthwise_round_clocks;    /* It then also waits for each read, and for each tile. */
    double depthwise_tap_clocks, depthwise_small_tap_clocks; /* For reading a tap of the filter. */
    double depthwise_sum_clocks;   /* For adding up one of a gradient's sums over the block. */
    double depthwise_narrow_share; /* Of the bytes, added where a thread has a single channel. */
    double depthwise_speed_share;  /* Of the peak bandwidth. */

    /* ---- Further launches ---- */

    double parts_seconds, parts_rate; /* Parts are written, read back and added up. */
    double staging_factor;            /* Of a copy's own estimate, where it stages an input. */
} tw_costs;

extern const tw_costs tw_h100_costs, tw_cdna1_costs, tw_cdna2_costs, tw_cdna3_costs, tw_cdna4_costs, tw_rdna_costs;

#endif
