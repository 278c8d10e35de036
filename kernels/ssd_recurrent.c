/* Mamba-2 SSD token by token, in f32, for any sizes and strides. With one token it is the decode step, whose cost is
 * reading and writing the states; so a thread asks for all its share of a state before it uses any.
 *
 * Rows of a state evolve apart. ROW_LANES lanes share a row, each with RUNS runs of RUN neighbouring columns, and hold
 * ROWS rows. An item is the rows that one wave holds. Sequences of more than `most_recurrent` tokens are left to a
 * chunked kernel. */
#include "ssd/inputs.h"
#include "tile/ring.h"

enum { COLUMNS = RUNS * RUN, ROW_STRIDE = TW_WAVE_SIZE / ROW_LANES, BLOCK_WAVES = TW_THREADS / TW_WAVE_SIZE };

TW_DEVICE int column_of(int i) { return (i / RUN * ROW_LANES + tw_lane() % ROW_LANES) * RUN + i % RUN; }

/* The lane's columns of the line at (i, j, k). */
TW_DEVICE void read_columns(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, float *values) {
    const int run = tw_least(RUN, view.vector);
    TW_UNROLL
    for (int first = 0; first < COLUMNS; first += run) {
        tw_bytes data = read_run(view, place_of(args, view, i, j, k, column_of(first)), run);
        TW_UNROLL
        for (int n = 0; n < run; n++) values[first + n] = tw_unpack(view.dtype, data, n);
    }
}

TW_DEVICE void write_columns(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k,
                             const float *values) {
    const int run = tw_least(RUN, view.vector);
    TW_UNROLL
    for (int first = 0; first < COLUMNS; first += run) {
        tw_place to = place_of(args, view, i, j, k, column_of(first));
        tw_write_global(to.at, tw_pack(view.dtype, values + first, run), run * view.bytes, to.valid);
    }
}

TW_DEVICE void write_real(const tw_args *args, tw_view view, tw_index i, tw_index j, tw_index k, tw_index l,
                          float value) {
    tw_place to = place_of(args, view, i, j, k, l);
    tw_write_global(to.at, tw_pack(view.dtype, &value, 1), view.bytes, to.valid);
}

/* exp(x) = kept + change. Near one, a single float would hold few of the decay's digits, and its error would add up
 * over the thousands of tokens that such a state remembers. */
typedef struct {
    float kept, change;
} decay;

TW_DEVICE decay decay_of(float x) {
    float series = 1;
    TW_UNROLL
    for (int n = 5; n > 1; n--) series = tw_fma(series, x * (1.0f / (float)n), 1.0f);
    const decay slow = {1, series * x}, fast = {tw_exp2(x * LOG2_E), 0};
    return tw_abs(x) < 0.125f ? slow : fast;
}

TW_DEVICE void run_rows(const tw_args *args, tw_index sequence, int head, int first_channel) {
    token_range tokens = tokens_of(args, sequence);
    tw_index read_slot = read_slot_of(args, sequence), write_slot = write_slot_of(args, sequence);
    if (tokens.end - tokens.begin > args->most_recurrent) return;

    float state[ROWS][COLUMNS], d[ROWS];
    TW_UNROLL
    for (int r = 0; r < ROWS; r++) {
        read_columns(args, INITIAL_STATES, read_slot, head, first_channel + r * ROW_STRIDE, state[r]);
        d[r] = read_real(args, D, head, first_channel + r * ROW_STRIDE, 0, 0);
    }
    float a = read_real(args, A, head, 0, 0, 0), bias = read_real(args, DT_BIAS, head, 0, 0, 0);
    int group = (tw_u32)head / args->group_heads;

    TW_NO_UNROLL
    for (tw_index token = tokens.begin; token < tokens.end; token++) {
        float b[COLUMNS], c[COLUMNS], x[ROWS], z[ROWS], dt = read_real(args, DT, tokens.row, token, head, 0);
        read_columns(args, B, tokens.row, token, group, b);
        read_columns(args, C, tokens.row, token, group, c);
        TW_UNROLL
        for (int r = 0; r < ROWS; r++) {
            x[r] = read_real(args, X, tokens.row, token, head, first_channel + r * ROW_STRIDE);
            z[r] = read_real(args, Z, tokens.row, token, head, first_channel + r * ROW_STRIDE);
        }
        const float step = step_of(args, dt + bias);
        const decay by = decay_of(step * a);
        TW_UNROLL
        for (int r = 0; r < ROWS; r++) {
            float y = 0;
            TW_UNROLL
            for (int n = 0; n < COLUMNS; n++) {
                state[r][n] = tw_fma(by.kept, state[r][n], tw_fma(by.change, state[r][n], step * x[r] * b[n]));
                y = tw_fma(state[r][n], c[n], y);
            }
            y = tw_lanes_sum(y, ROW_LANES);
            if (HAS_D) y = tw_fma(d[r], x[r], y);
            if (HAS_Z) y *= tw_silu(z[r]);
            if (tw_lane() % ROW_LANES == 0)
                write_real(args, OUT, tokens.row, token, head, first_channel + r * ROW_STRIDE, y);
        }
    }

    TW_UNROLL
    for (int r = 0; r < ROWS; r++)
        write_columns(args, FINAL_STATES, write_slot, head, first_channel + r * ROW_STRIDE, state[r]);
}

TW_DEVICE void zero_tokens(const tw_args *args, tw_i64 begin, tw_i64 end) {
    for (tw_i64 token = begin + tw_block(); token < end; token += tw_blocks())
        for (int head = tw_thread() / TW_WAVE_SIZE; head < args->heads; head += BLOCK_WAVES)
            for (int channel = tw_lane(); channel < args->head_dim; channel += TW_WAVE_SIZE)
                write_real(args, OUT, 0, (tw_index)token, head, channel, 0);
}

TW_KERNEL(ssd_recurrent) {
    tw_block_start();
    const tw_u32 items = (tw_u32)args->sequences * args->heads * ROW_TILES;
    for (tw_u32 item = tw_block() * BLOCK_WAVES + tw_wave(); item < items; item += tw_blocks() * BLOCK_WAVES)
        run_rows(args, item / ROW_TILES / args->heads, item / ROW_TILES % args->heads,
                 item % ROW_TILES * ROWS * ROW_STRIDE + tw_lane() / ROW_LANES);
    if (!HAS_CU_SEQLENS) return;
    zero_tokens(args, 0, read_entry(args, CU_SEQLENS, 0, 0, args->length));
    zero_tokens(args, read_entry(args, CU_SEQLENS, args->sequences, 0, args->length), args->length);
}
