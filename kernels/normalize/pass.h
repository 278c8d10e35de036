/* One pass of a normalization: fold each line to a state, and apply what that concludes to the line's elements.
 * src/ops/normalize/normalize.h says what the flags of a pass mean. The includer has defined the rule:
 *
 *     state, nothing, merged         what a part of a line comes to, and how two parts combine
 *     parameters, load_parameters    the other tensors of a step
 *     folded                         the state of one line's values in a step
 *     record, concluded              given a whole line's state: writes what the caller wants of it; readies it
 *     result                         one element's
 *     gradient                       with ACCUMULATES: one element's part in its parameters' gradients
 *
 * A line's steps are dealt out among `shares` blocks: those of a cluster, or with IS_SPLIT any. */
#ifndef NORMALIZE_PASS_H
#define NORMALIZE_PASS_H

#include "normalize/ends.h"
#include "normalize/join.h"

/* A pass that only applies takes its first step while the one before is still finding the totals. */
enum { STARTS_IN_HAND = READS_EARLY && !FOLDS };

TW_DEVICE spot at_step(spot first, tw_index number) { return spot_at(first.line, first.depth + number * STEP); }

TW_DEVICE state read_state(tw_place place) {
    const state found = state_of(tw_read_global(place.at, STATE_BYTES, place.valid));
    return place.valid ? found : nothing();
}

TW_DEVICE void write_state(tw_place place, state value) {
    tw_write_global(place.at, words_of(value), STATE_BYTES, place.valid);
}

/* A step of the parts that an earlier pass left. */
TW_DEVICE state merged_parts(const tw_args *args, spot at) {
    state parts[UNROLL];
    loaded weights;
    EACH(n, UNROLL) parts[n] = read_state(place_of(args, PARTS, at, n));
    if (WEIGHS_PARTS) load(args, WEIGHT, at, &weights);
    EACH(n, WEIGHS_PARTS ? UNROLL : 0) {
        tw_bytes words = words_of(parts[n]);
        EACH(i, STATE_WORDS) words.word[i] = tw_f32_bits(tw_bits_f32(words.word[i]) * value_of(WEIGHT, &weights, n, 1));
        parts[n] = state_of(words);
    }
    EACH(n, UNROLL - 1) parts[0] = merged(parts[0], parts[n + 1]);
    return parts[0];
}

/* All that a thread has loaded for a step. */
typedef struct {
    step inputs;
    parameters given;
    epilogue_operands operands;
} in_hand;

TW_DEVICE void fold_share(const tw_args *args, spot first, int share, in_hand *hand, state *totals) {
    if (HOLD == IN_REGISTERS) {
        const spot at = at_step(first, share);
        load_parameters(args, at, LOADS_EARLY, &hand->given);
        load_for_epilogue(args, at, &hand->operands);
        read_step(args, at, false, &hand->inputs);
        EACH(line, LINES) totals[line] = folded(args, &hand->inputs, &hand->given, line);
        return;
    }
    EACH(line, LINES) totals[line] = nothing();
    if (!MERGES) load_parameters(args, only(THOSE_OF_LINES, spot_at(first.line, 0)), false, &hand->given);
    int round = 0;
    TW_NO_UNROLL
    for (tw_index number = share; number < args->steps; number += args->shares) {
        const spot at = at_step(first, number);
        if (MERGES) {
            totals[0] = merged(totals[0], merged_parts(args, at));
            continue;
        }
        load_parameters(args, only(THE_OTHERS, at), false, &hand->given);
        read_step(args, at, false, &hand->inputs);
        if (HOLD == IN_SHARED || !has(DY)) prefetch_step(args, at_step(at, args->shares));
        if (HOLD == IN_SHARED) move_step(round++, &hand->inputs, true);
        EACH(line, LINES) totals[line] = merged(totals[line], folded(args, &hand->inputs, &hand->given, line));
    }
}

TW_DEVICE void apply_step(const tw_args *args, spot at, const in_hand *hand, const state *totals) {
    tw_real results[VALUES];
    EACH(v, VALUES) results[v] = result(args, &hand->inputs, &hand->given, totals[v % LINES], v);
    write_step(args, at, hand->inputs.valid, &hand->operands, results);
}

TW_DEVICE spot at_round(const tw_args *args, spot first, int share, int round) {
    return at_step(first, (tw_index)round * args->shares + share);
}

/* Negative if the share has no step. */
TW_DEVICE int last_round(const tw_args *args, int share) {
    return args->rounds - 1 - ((tw_index)(args->rounds - 1) * args->shares + share >= args->steps);
}

TW_DEVICE void take_operands(const tw_args *args, spot at, in_hand *hand) {
    load_parameters(args, at, true, &hand->given);
    load_for_epilogue(args, at, &hand->operands);
}

TW_DEVICE void take_round(const tw_args *args, spot at, int round, in_hand *hand) {
    if (round < 0) return;
    take_operands(args, only(THE_OTHERS, at), hand);
    if (HOLD == IN_SHARED) move_step(round, &hand->inputs, false), find_valid(args, at, &hand->inputs);
    if (HOLD == NOWHERE) read_step(args, at, FOLDS, &hand->inputs);
}

/* From the last step back, as that is the likeliest to be in the cache still. */
TW_DEVICE void apply_share(const tw_args *args, spot first, int share, in_hand *hand, const state *totals) {
    if (HOLD == IN_REGISTERS) {
        if (!LOADS_EARLY) load_parameters(args, at_step(first, share), true, &hand->given);
        apply_step(args, at_step(first, share), hand, totals);
        return;
    }
    int round = last_round(args, share);
    if (STARTS_IN_HAND && round >= 0) apply_step(args, at_round(args, first, share, round--), hand, totals);
    TW_NO_UNROLL
    for (; round >= 0; round--) {
        take_round(args, at_round(args, first, share, round), round, hand);
        apply_step(args, at_round(args, first, share, round), hand, totals);
    }
}

/* Where the parts are few, each block merges them for itself, and no launch has to. */
TW_DEVICE void merge_own_parts(const tw_args *args, spot first, state *totals) {
    EACH(line, LINES) totals[line] = nothing();
    TW_NO_UNROLL
    for (spot at = spot_at(first.line, first.depth / RUN); at.depth < args->shares; at.depth += DOWN) {
        state parts[LINES];
        EACH(line, LINES) parts[line] = read_state(place_of(args, PARTS, at, line));
        EACH(line, LINES) totals[line] = merged(totals[line], parts[line]);
    }
}

TW_DEVICE void pass_over_tile(const tw_args *args, spot first, int share, in_hand *hand) {
    const spot start = spot_at(first.line, 0), part = spot_at(first.line, share);
    const bool leads = first.depth == 0;
    state totals[LINES];
    if (FOLDS) fold_share(args, first, share, hand, totals);
    if (APPLIES && HOLD != IN_REGISTERS) take_operands(args, only(THOSE_OF_LINES, start), hand);
    if (STARTS_IN_HAND) {
        take_round(args, at_round(args, first, share, last_round(args, share)), last_round(args, share), hand);
        tw_follow_predecessor();
    }
    if (MERGES_OWN) merge_own_parts(args, first, totals);
    if (ACCUMULATES) prefetch_step(args, spot_at(first.line + tw_blocks() * ACROSS, first.depth));
    if (FOLDS || MERGES_OWN) join(totals, LINES, DOWN, IN_ROWS ? 1 : ACROSS, tw_shared_base() + TABLE);
    if (READS_EARLY && FOLDS) tw_follow_predecessor();

    if (FOLDS && IS_SPLIT) {
        if (leads) EACH(line, LINES) write_state(place_of(args, PARTS, part, line), totals[line]);
    } else if (FOLDS || MERGES_OWN) {
        if (leads && share == 0) EACH(line, LINES) record(args, totals[line], first.line + line);
        EACH(line, LINES) totals[line] = concluded(args, totals[line], first.line + line);
        if (has(TOTALS) && leads) EACH(line, LINES) write_state(place_of(args, TOTALS, start, line), totals[line]);
    } else {
        EACH(line, LINES) {
            const tw_place place = place_of(args, TOTALS, start, line);
            totals[line] = has(TOTALS) ? state_of(tw_read_global(place.at, STATE_BYTES, place.valid)) : nothing();
        }
    }
    if (APPLIES) apply_share(args, first, share, hand, totals);
}

TW_DEVICE void normalize(const tw_args *args) {
    const tw_u32 thread = tw_thread(), block = tw_block();
    const int across = IN_ROWS ? thread / DOWN : thread % ACROSS, down = IN_ROWS ? thread % DOWN : thread / ACROSS;
    const int share = IS_SPLIT ? tw_divide32(block, args->tiles) : block % TW_CLUSTER;
    const tw_index tile = IS_SPLIT ? block - share * args->tiles.value : block / TW_CLUSTER;
    spot first = spot_at((tile * ACROSS + across) * LINES, down * RUN);
    in_hand hand;
    if (!READS_EARLY) tw_follow_predecessor();
#if !ACCUMULATES
    pass_over_tile(args, first, share, &hand);
#else
    /* A block takes many tiles, and leaves one part for each parameter. */
    state sums[VALUES];
    EACH(v, VALUES) sums[v] = nothing();
    TW_NO_UNROLL
    for (tw_u32 next = block; next < args->tiles.value; next += tw_blocks(), first.line += tw_blocks() * ACROSS) {
        pass_over_tile(args, first, 0, &hand);
        EACH(v, VALUES) sums[v] = merged(sums[v], gradient(args, &hand.inputs, &hand.given, v));
    }
    const spot part = spot_at((tw_index)block, first.depth);
    EACH(n, UNROLL) join(sums + n * VECTOR, VECTOR, ACROSS, DOWN, tw_shared_base() + GRADIENT_TABLE);
    const int width = tw_least(VECTOR, 16 / STATE_BYTES);
    EACH(access, VALUES / width) {
        tw_bytes data = tw_word(0);
        EACH(i, width) tw_insert(&data, i * STATE_BYTES, words_of(sums[access * width + i]), STATE_BYTES);
        const tw_place place = place_of(args, PARTS, part, access * width);
        tw_write_global(place.at, data, width * STATE_BYTES, place.valid && across == 0);
    }
#endif
}

#endif
