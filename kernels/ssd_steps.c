/* The gradient of dt, from the SLOPES that ssd_backward.c left. A wave takes one head of one chunk, and leaves its
 * share of the parameters' gradients in TOTALS.
 *
 * A token's exponent, step * a, has for its gradient the terms that pass it. They are summed within the chunk and in
 * f32. Taking them from the rounded dy * y - dx * x instead would cancel badly. */
#include "ssd/backward.h"

TW_DEVICE void read_slopes(const tw_args *args, tw_index item, float slopes[SLOPE_COUNT][LANE_TOKENS]) {
    const int token = LANE_TOKENS * tw_lane();
    TW_UNROLL
    for (int i = 0; i < SLOPE_COUNT * LANE_TOKENS; i++) slopes[i / LANE_TOKENS][i % LANE_TOKENS] = 0;
    for (int tile = 0; tile < TILES; tile++) {
        TW_UNROLL
        for (int slope = 0; slope < SLOPE_COUNT; slope++) {
            const tw_place from = tw_locate_point(args, SLOPES, tw_point_at(item * TILES + tile, slope, token));
            const tw_bytes data =
                tw_read_global(from.at, 4 * LANE_TOKENS, from.valid && (slope != PASSING || token < POOL_WAVES));
            TW_UNROLL
            for (int i = 0; i < LANE_TOKENS; i++) slopes[slope][i] += tw_unpack(TW_F32, data, i);
        }
    }
}

TW_DEVICE float wave_total(const float *values) {
    float sum = 0;
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) sum += values[i];
    return tw_lanes_sum(sum, TW_WAVE_SIZE);
}

/* For each token, the terms that started before it and have not ended, and those of the state that end at it or later.
 */
TW_DEVICE void sum_passing(float slopes[SLOPE_COUNT][LANE_TOKENS], float decay, float *passing) {
    float opened = 0, inherited = 0;
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        passing[i] = opened;
        opened += slopes[LEAVING][i] - slopes[ARRIVING][i];
    }
    TW_UNROLL
    for (int i = LANE_TOKENS - 1; i >= 0; i--) inherited += slopes[INHERITING][i], passing[i] += inherited;
    const int lane = tw_lane(), mirror = TW_WAVE_SIZE - 1 - lane;
    const float before = tw_from_lane(tw_running_sum(opened), tw_most(lane - 1, 0));
    const float after = tw_from_lane(tw_running_sum(tw_from_lane(inherited, mirror)), tw_most(mirror - 1, 0));
    const float others = (lane ? before : 0) + (mirror ? after : 0) + decay * wave_total(slopes[PASSING]);
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) passing[i] += others;
}

/* d step / d dt. */
TW_DEVICE float step_slope(const tw_args *args, float biased_dt) {
    const float step = DT_SOFTPLUS ? softplus(biased_dt) : biased_dt;
    return step < args->dt_min || step > args->dt_max ? 0 : DT_SOFTPLUS ? tw_sigmoid(biased_dt) : 1;
}

TW_DEVICE void differentiate_steps(const tw_args *args, chunk c, int head, float *totals) {
    float slopes[SLOPE_COUNT][LANE_TOKENS], dt[LANE_TOKENS], passing[LANE_TOKENS], da[LANE_TOKENS], ddt[LANE_TOKENS];
    const float a = read_real(args, A, head, 0, 0, 0), bias = read_real(args, DT_BIAS, head, 0, 0, 0);
    const tw_point last = tw_moved(decays_corner(args, c, head, INHERITED), 0, CHUNK - 1);
    const float decay = read_real(args, DECAYS, last.batch, last.row, last.column, 0);
    read_dt(args, c.row, c.token, head, dt);
    read_slopes(args, last.batch, slopes);
    sum_passing(slopes, decay, passing);
    TW_UNROLL
    for (int i = 0; i < LANE_TOKENS; i++) {
        const int token = LANE_TOKENS * tw_lane() + i;
        const float step = step_of(args, dt[i] + bias), slope = step_slope(args, dt[i] + bias);
        const bool is_passed = !(step * a * LOG2_E < -126); /* else only rounding is left, for the step to magnify */
        da[i] = token < c.tokens && is_passed ? step * passing[i] : 0;
        ddt[i] = token < c.tokens && slope != 0 ? slope * (slopes[OWN][i] + (is_passed ? a * passing[i] : 0)) : 0;
        if (token < c.tokens) write_real(args, DDT, c.row, c.token + token, head, 0, ddt[i]);
    }
    totals[OF_A] = wave_total(da);
    totals[OF_DT_BIAS] = wave_total(ddt);
}

TW_KERNEL(ssd_steps) {
    tw_follow_predecessor();
    EACH_WAVE_ITEM(item, args->chunks * args->heads) {
        const chunk c = chunk_numbered(args, (tw_u32)item / args->heads);
        const int head = (tw_u32)item % args->heads;
        float totals[OF_D_CHANNELS] = {0, 0, 0};
        for (int i = tw_lane(); i < args->skips; i += TW_WAVE_SIZE) {
            if (c.tokens > 0) totals[OF_D] += read_real(args, TOTALS, c.number, head, OF_D_CHANNELS + i, 0);
            if (c.tokens <= 0) write_real(args, TOTALS, c.number, head, OF_D_CHANNELS + i, 0, 0);
        }
        if (c.tokens > 0) differentiate_steps(args, c, head, totals);
        totals[OF_D] = tw_lanes_sum(totals[OF_D], TW_WAVE_SIZE);
        TW_UNROLL
        for (int i = 0; i < OF_D_CHANNELS && tw_lane() == 0; i++)
            write_real(args, TOTALS, c.number, head, i, 0, totals[i]);
    }
}
