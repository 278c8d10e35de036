/* Block scales. No step crosses a block, so its product joins the sums times one scale of a token's and one of a
 * channel's. That is also the promotion that wgmma's fp8 sums need, and while one team adds, the other multiplies.
 *
 * X_SCALES, W0_SCALES, W1_SCALES: tables of (batch, step, token or channel). If CHANNELS_SHARE_SCALE, a piece lies in
 * one block, and its table has only the first few entries. */
#ifndef TW_LINEAR_SCALED_H
#define TW_LINEAR_SCALED_H

#include "linear/pieces.h"

#if IS_SCALED
TW_DEVICE tw_tile scales_of(int piece) { return piece ? W1_SCALES : W0_SCALES; }

TW_DEVICE void get_line(const tw_values *values, bool of_rows, tw_line *line, tw_operand table) {
    if (of_rows) tw_get_rows(SUMS, values, line, table);
    if (!of_rows) tw_get_columns(SUMS, values, line, table);
}

TW_DEVICE int line_of(bool of_rows, int i) { return of_rows ? tw_row_of(SUMS, i) : tw_column_of(SUMS, i); }

TW_DEVICE void multiply_scaled(pieces sums, tw_shared stage) {
    tw_values part;
    tw_line tokens, channels;
    tw_open_undefined(SUMS, &part, sums.of[0]->crew_wave + MATH.first_wave);
    EACH_PIECE(piece) {
        const tw_operand table = tw_in(scales_of(piece), stage);
        multiply_piece(&part, piece, stage, TILING.rows, false);
        if (piece == 0 && TOKENS_HAVE_SCALES) get_line(&part, !IS_SWAPPED, &tokens, tw_in(X_SCALES, stage));
        if (CHANNELS_SHARE_SCALE) channels.at[0] = CHANNELS_HAVE_SCALES ? tw_read_real(table.at) : 1;
        if (!CHANNELS_SHARE_SCALE) get_line(&part, IS_SWAPPED, &channels, table);
        tw_take(SUMS, &part, 0);
        TW_EACH(SUMS, i) {
            const float channel = channels.at[CHANNELS_SHARE_SCALE ? 0 : line_of(IS_SWAPPED, i)];
            const float token = TOKENS_HAVE_SCALES ? tokens.at[line_of(!IS_SWAPPED, i)] : 1;
            sums.of[piece]->at[i] = tw_fma(part.at[i], token * channel, sums.of[piece]->at[i]);
        }
        tw_pin_values(SUMS, sums.of[piece]->at); /* else the next multiply would start first, in other registers */
    }
}
#endif

#endif
