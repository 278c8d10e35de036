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

/* What the pieces of a step share. */
typedef struct {
    tw_values part;
    tw_line tokens;
} scaled_step;

TW_DEVICE void add_scaled_piece(int piece, pieces sums, scaled_step *it, tw_shared stage) {
    const tw_operand table = tw_in(scales_of(piece), stage);
    const pieces parts = {{&it->part, &it->part}};
    tw_values *total = sums.of[piece];
    tw_line channels;
    tw_take_team_turn(total);
    multiply_piece(piece, parts, stage, TILING.rows, false);
    tw_pass_team_turn(total);
    if (piece == 0 && TOKENS_HAVE_SCALES) get_line(total, !IS_SWAPPED, &it->tokens, tw_in(X_SCALES, stage));
    if (CHANNELS_SHARE_SCALE) channels.at[0] = CHANNELS_HAVE_SCALES ? tw_read_real(table.at) : 1;
    if (!CHANNELS_SHARE_SCALE) get_line(total, IS_SWAPPED, &channels, table);
    tw_take(SUMS, &it->part, 0);
    TW_EACH(SUMS, i) {
        const float channel = channels.at[CHANNELS_SHARE_SCALE ? 0 : line_of(IS_SWAPPED, i)];
        const float token = TOKENS_HAVE_SCALES ? it->tokens.at[line_of(!IS_SWAPPED, i)] : 1;
        total->at[i] = tw_fma(it->part.at[i], token * channel, total->at[i]);
    }
    tw_pin_values(SUMS, total->at); /* else the next multiply would start first, in other registers */
}

TW_DEVICE void multiply_scaled(pieces sums, tw_shared stage) {
    scaled_step it;
    tw_open_undefined(SUMS, &it.part, sums.of[0]->crew_wave + MATH.first_wave);
    FOR_PIECES(add_scaled_piece, sums, &it, stage);
}
#endif

#endif
