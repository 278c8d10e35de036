/* Multiplying into tensor memory (tcgen05). One thread issues a team's atoms. It is in the team, which then meets
 * before each multiply; or in a crew that only *issues*, and rings hand the sums to and fro. */
#ifndef TW_TILE_MULTIPLY_TENSOR_H
#define TW_TILE_MULTIPLY_TENSOR_H

#include "tile/descriptor.h"
#include "tile/sums.h"

/* Over `count` atoms' depth from atom `first` on, for the team of that wave. `a` counts unless the product holds it. */
TW_DEVICE void tw_issue_team(tw_product product, int buffer, int wave, tw_operand a, tw_operand b, int first, int count,
                             bool accumulate) {
    const tw_sums sums = product.sums;
    const int team = (tw_u32)wave / sums.team_waves;
    const tw_cell corner = {team / sums.column_teams * sums.row_atoms * sums.m,
                            team % sums.column_teams * sums.column_atoms * sums.n};
    const tw_u32 d = tw_team_sums(sums, buffer, wave),
                 held = product.holds_a ? tw_team_operand(product, buffer, wave) : 0;
    if (!tw_elect()) return;
    TW_UNROLL
    for (int k = first; k < first + count; k++) {
        TW_UNROLL
        for (int atom = 0; atom < sums.row_atoms * sums.column_atoms; atom++) {
            const int i = atom / sums.column_atoms, j = atom % sums.column_atoms, depth = k * product.k;
            tw_tensor_atom it = {product.kind,
                                 (tw_u32)product.instruction,
                                 d + atom * sums.n,
                                 {held + i * tw_operand_columns(product) + 8 * k, 0},
                                 {0, 0},
                                 product.holds_a,
                                 {0, 0}};
            if (!product.holds_a)
                tw_describe(a, corner.row + i * sums.m, depth + (product.is_grouped ? j * b.layout.columns : 0), it.a);
            tw_describe(b, corner.column + j * sums.n, depth, it.b);
            tw_tensor_multiply(it, accumulate || k > first);
        }
    }
}

/* The wave's rows of an A that the product holds: for each row atom, `count` atoms' depth from atom `first` on. */
TW_DEVICE void tw_give_part(tw_product product, const tw_values *values, const tw_bytes *a, int first, int count,
                            int buffer) {
    const int wave = values->wave;
    const tw_u32 to = tw_team_operand(product, buffer, wave) + tw_wave_lanes(product.sums, wave) + 8 * first;
    TW_UNROLL
    for (int i = 0; i < product.sums.row_atoms; i++) {
        tw_u32 words[2 * TW_MOST_VALUES + TW_TENSOR_RUN];
        TW_UNROLL
        for (int word = 0; word < 4 * count; word++) words[word] = a[i * count + word / 4].word[word % 4];
        tw_write_tensor_words(to + i * tw_operand_columns(product), words, 4 * count, true);
    }
}

/* ---- By the crew that has the sums. `held` is A in registers, if the product holds it. ---- */

TW_DEVICE void tw_multiply_tensor(tw_product product, tw_values *values, const tw_bytes *held, tw_operand a,
                                  tw_operand b, int first, int count, bool accumulate) {
    const tw_sums sums = product.sums;
    const tw_crew crew = sums.crew;
    const int copy = tw_copy_of(sums, values), number = tw_multiplies_so_far(sums, values) + 1;
    const int oldest = number - TW_LEDGER_BARRIERS; /* whose barrier this one takes */
    tw_unit_sums(sums, values, accumulate);
    if (accumulate && !values->is_zero) tw_check_claim(sums, values);
    tw_await_multiply(crew, copy, oldest);
    if (product.holds_a && values->number > oldest) tw_await_multiply(crew, copy, values->number);
    if (product.holds_a) tw_give_part(product, values, held, first, count, copy);
    tw_tensor_fence_before();
    tw_crew_sync(crew);
    tw_tensor_fence_after();
    if ((tw_u32)values->wave % sums.team_waves == 0) {
        tw_issue_team(product, copy, values->wave, a, b, first, count, accumulate && !values->is_zero);
        if (tw_elect()) tw_tensor_commit(tw_ledger_barrier(crew, copy, number - 1), 0);
    }
    values->number = number, values->is_zero = values->is_taken = false;
    if (tw_lane() == 0) tw_write_shared(tw_ledger_word(crew, copy, values->wave, 0), tw_word(number), 4);
    tw_claim(sums, values);
}

/* ---- By a crew that issues. Its tw_leave passes a stage on once the multiplies so far are over. ---- */

TW_DEVICE void tw_issue(tw_product product, int buffer, tw_operand a, tw_operand b, bool accumulate) {
    TW_UNROLL
    for (int team = 0; team < tw_teams(product.sums); team++)
        tw_issue_team(product, buffer, team * product.sums.team_waves, a, b, 0, b.layout.columns / product.k,
                      accumulate);
}

TW_DEVICE void tw_issue_rounded(tw_product product, int buffer, tw_operand b, bool accumulate) {
    tw_issue(product, buffer, b, b, accumulate);
}

/* For the crew whose sums they are, while it holds the stage that stands for the buffer. So is tw_give_part. */
TW_DEVICE void tw_take_buffer(tw_sums sums, tw_values *values, int buffer) {
    tw_read_tensor_sums(tw_wave_sums(sums, values, buffer), values->at, tw_value_count(sums));
}

#endif
