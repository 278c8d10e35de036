/* The recurrence itself, token by token and in f32, on the rows of a state that one wave holds.
 *
 * Rows evolve apart. ROW_LANES lanes share a row, each with RUNS runs of RUN neighbouring columns, and hold ROWS rows.
 * A kernel that may see long sequences COMPENSATES for the rounding of each token's sum. */
#ifndef TW_SSD_RECURRENCE_H
#define TW_SSD_RECURRENCE_H

#include "ssd/decay.h"

enum { COLUMNS = RUNS * RUN, ROW_STRIDE = TW_WAVE_SIZE / ROW_LANES, WAVE_ROWS = ROWS * ROW_STRIDE };

typedef struct {
    int head, channel; /* of the lane's first row */
    float state[ROWS][COLUMNS];
} state_rows;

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

TW_DEVICE state_rows read_rows(const tw_args *args, tw_view states, tw_index slot, int head, int first_channel) {
    state_rows rows;
    rows.head = head;
    rows.channel = first_channel + tw_lane() / ROW_LANES;
    TW_UNROLL
    for (int r = 0; r < ROWS; r++) read_columns(args, states, slot, head, rows.channel + r * ROW_STRIDE, rows.state[r]);
    return rows;
}

TW_DEVICE void write_rows(const tw_args *args, tw_index slot, const state_rows *rows) {
    const int run = tw_least(RUN, FINAL_STATES.vector);
    TW_UNROLL
    for (int i = 0; i < ROWS * COLUMNS; i += run) {
        int r = i / COLUMNS, n = i % COLUMNS;
        tw_place to = place_of(args, FINAL_STATES, slot, rows->head, rows->channel + r * ROW_STRIDE, column_of(n));
        tw_write_global(to.at, tw_pack(FINAL_STATES.dtype, rows->state[r] + n, run), run * FINAL_STATES.bytes,
                        to.valid);
    }
}

/* Takes the rows through the tokens, and writes the outputs of those from `first_output` on. */
TW_DEVICE void run_tokens(const tw_args *args, state_rows *rows, token_range tokens, tw_index first_output,
                          float z_unit) {
    const int head = rows->head, group = (tw_u32)head / args->group_heads;
    float d[ROWS], rest[ROWS][COLUMNS] = {{0}};
    TW_UNROLL
    for (int r = 0; r < ROWS; r++) d[r] = read_real(args, D, head, rows->channel + r * ROW_STRIDE, 0, 0);
    const float a = read_real(args, A, head, 0, 0, 0), bias = read_real(args, DT_BIAS, head, 0, 0, 0);

    TW_NO_UNROLL
    for (tw_index token = tokens.begin; token < tokens.end; token++) {
        float b[COLUMNS], c[COLUMNS], x[ROWS], z[ROWS], dt = read_real(args, DT, tokens.row, token, head, 0);
        read_columns(args, B, tokens.row, token, group, b);
        read_columns(args, C, tokens.row, token, group, c);
        TW_UNROLL
        for (int r = 0; r < ROWS; r++) {
            x[r] = read_real(args, X, tokens.row, token, head, rows->channel + r * ROW_STRIDE);
            z[r] = read_real(args, Z, tokens.row, token, head, rows->channel + r * ROW_STRIDE);
        }
        const float step = step_of(args, dt + bias);
        const decay by = decay_of(step * a);
        TW_UNROLL
        for (int r = 0; r < ROWS; r++) {
            float y = 0;
            TW_UNROLL
            for (int n = 0; n < COLUMNS; n++) {
                float added = step * x[r] * b[n];
                rest[r][n] = decay_and_add(&rows->state[r][n], by, COMPENSATES ? by.kept * rest[r][n] + added : added);
                y = tw_fma(rows->state[r][n], c[n], y);
            }
            y = tw_lanes_sum(y, ROW_LANES);
            if (HAS_D) y = tw_fma(d[r], x[r], y);
            if (HAS_Z) y *= gate_of(z[r], z_unit);
            if (tw_lane() % ROW_LANES == 0 && token >= first_output)
                write_real(args, OUT, tokens.row, token, head, rows->channel + r * ROW_STRIDE, y);
        }
    }
}

#endif
