/* OUT = X / scale, where each block's scale brings its largest magnitude to the largest value of OUT's type.
 *
 * X, OUT: (batch, row, column).  SCALES: (block).  A *team* of LANES threads takes a block, and each holds HELD vectors
 * of it between finding the scale and casting. A larger block is cut in parts, which take several rounds of that many:
 * a first launch then leaves their MAXIMA (block and part), and a second casts. */
#include "tile/api.h"

enum { WHOLE, FIND_MAXIMA, CAST };

TW_DEVICE float team_maximum(float value) {
    TW_UNROLL
    for (int mask = 1; mask < tw_least(LANES, TW_WAVE_SIZE); mask *= 2)
        value = tw_maximum(value, tw_exchange(value, mask));
    if (LANES <= TW_WAVE_SIZE) return value;
    const int waves = LANES / TW_WAVE_SIZE, first = tw_thread() / LANES * waves;
    if (tw_lane() == 0) tw_write_real(tw_shared_base() + 4 * (tw_thread() / TW_WAVE_SIZE), value);
    tw_block_sync();
    TW_UNROLL
    for (int wave = 0; wave < waves; wave++)
        value = tw_maximum(value, tw_read_real(tw_shared_base() + 4 * (first + wave)));
    return value;
}

/* NaN if the block is not finite. */
TW_DEVICE float scale_for(const tw_args *args, float largest) {
    const float scale = tw_maximum(largest, 1e-4f) / args->limit;
    return (IS_POWER_OF_TWO ? tw_bits_f32((tw_f32_bits(scale) + 0x7fffff) & 0x7f800000) : scale) + (largest - largest);
}

/* One of Newton's steps gives the quotient that dividing would. */
TW_DEVICE float divided(float x, float scale, float reciprocal) {
    const float near = x * reciprocal;
    return tw_fma(-tw_fma(near, scale, -x), reciprocal, near);
}

/* Returns the quotient, and leaves the remainder in `number`. */
TW_DEVICE tw_index divide_out(tw_index *number, tw_divisor32 divisor) {
    const tw_index quotient = tw_divide32((tw_u32)*number, divisor);
    *number -= quotient * (tw_index)divisor.value;
    return quotient;
}

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, tw_point corner, tw_index vector) {
    const tw_index row = divide_out(&vector, args->row_vectors);
    tw_place place =
        tw_locate_point(args, view, tw_point_at(corner.batch, corner.row + row, corner.column + vector * VECTOR));
    place.valid = place.valid && row < args->block_rows;
    return place;
}

TW_KERNEL(quantize) {
    const int lane = (tw_u32)tw_thread() % LANES;
    const tw_index team = (tw_index)tw_block() * (TW_THREADS / LANES) + (tw_u32)tw_thread() / LANES;
    tw_index part = PHASE == WHOLE ? 0 : team, block = PHASE == WHOLE ? team : divide_out(&part, args->parts);
    tw_index column = block, row = divide_out(&column, args->blocks_across),
             batch = divide_out(&row, args->blocks_down);
    const tw_point corner =
        tw_point_at(batch, row * args->block_rows, column * (tw_index)args->row_vectors.value * VECTOR);
    const int rounds = PHASE == WHOLE ? 1 : args->rounds, parts = (int)args->parts.value;
    tw_bytes held[HELD];
    float largest = 0, scale = 0;
    tw_follow_predecessor();
    TW_UNROLL
    for (int casts = 0; casts <= (PHASE != FIND_MAXIMA); casts++) {
        TW_NO_UNROLL
        for (int round = 0; round < rounds && (casts || PHASE != CAST); round++) {
            const tw_index first = (part * rounds + round) * (HELD * LANES) + lane;
            TW_UNROLL
            for (int i = 0; i < HELD && casts == (PHASE == CAST); i++) {
                const tw_place from = place_of(args, X, corner, first + i * LANES);
                held[i] = tw_read_global(from.at, VECTOR * X.bytes, from.valid);
            }
            TW_UNROLL
            for (int i = 0; i < HELD; i++) {
                float values[VECTOR];
                TW_UNROLL
                for (int j = 0; j < VECTOR; j++) {
                    const float x = tw_unpack(X.dtype, held[i], j);
                    if (casts) values[j] = divided(x, scale, 1 / scale);
                    if (!casts) largest = tw_maximum(largest, tw_abs(x));
                }
                const tw_place to = place_of(args, OUT, corner, first + i * LANES);
                if (casts) tw_write_global(to.at, tw_pack(OUT.dtype, values, VECTOR), VECTOR, to.valid);
            }
        }
        if (casts) break;
        for (tw_index other = block * parts + lane; PHASE == CAST && other < (block + 1) * parts; other += LANES)
            largest = tw_maximum(largest, tw_read(args, MAXIMA, &other));
        largest = team_maximum(largest), scale = scale_for(args, largest);
        if (lane == 0 && PHASE == FIND_MAXIMA) tw_write(args, MAXIMA, &team, largest);
        if (lane == 0 && PHASE != FIND_MAXIMA && part == 0) tw_write(args, SCALES, &block, scale);
    }
}
