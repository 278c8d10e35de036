/* A reduction along the depth of X: (output, depth). A block's threads form ACROSS outputs by DOWN positions in the
 * depth. Each folds its share in registers; then the lanes of a wave combine, then the waves, all in a fixed order.
 *
 * LANES_GO_DOWN: X is contiguous along the depth, so that lanes, and vectors of VECTOR, lie along it; else across.
 * A thread loads UNROLL vectors down for each of REPEATS across before it folds any.
 *
 * A depth that is too long for one block is dealt out among `splits`. Then this launch is not IS_LAST: it writes
 * partial results to OUT: (split, output), and another, which is not IS_FIRST, reads them as its X. */
#include "tile/api.h"

enum { AS_IS, MAGNITUDE, SQUARE };   /* MAP */
enum { ADD, MULTIPLY, LEAST, MOST }; /* FOLD */
enum { NO_FINISH, AVERAGE, ROOT };   /* FINISH */

enum {
    ACROSS = TW_THREADS / DOWN,
    VECTOR_DOWN = LANES_GO_DOWN ? VECTOR : 1,
    VECTOR_ACROSS = LANES_GO_DOWN ? 1 : VECTOR,
    STEP = UNROLL * DOWN * VECTOR_DOWN,
    STATES = REPEATS * VECTOR_ACROSS, /* of a thread */
};

/* ---- What is folded ---- */

#if FOLDS_INTEGERS
typedef tw_i64 number;
typedef tw_u64 wrapping;
#else
typedef tw_real number;
typedef tw_real wrapping;
#endif

#if POSITION_BYTES == 8
typedef tw_i64 position;
#else
typedef int position;
#endif

typedef struct {
    number value;
    position at; /* with POSITION_BYTES, where the value was found */
} state;

TW_DEVICE state nothing(void) {
    const number greatest = FOLDS_INTEGERS ? (number)TW_GREATEST_I64 : (number)tw_bits_f32(0x7f800000);
    const state identity = {FOLD == LEAST  ? greatest
                            : FOLD == MOST ? -greatest - 1
                                           : FOLD == MULTIPLY,
                            (position)(TW_GREATEST_I64 >> (64 - 8 * sizeof(position)))};
    return identity;
}

TW_DEVICE number mapped(number x) {
    if (MAP == MAGNITUDE && sizeof x == 4) return (number)tw_abs((float)x);
    if (MAP == MAGNITUDE) return x <= 0 ? (number)(0 - (wrapping)x) : x;
    return MAP == SQUARE ? (number)((wrapping)x * (wrapping)x) : x;
}

/* A NaN beats every number. */
TW_DEVICE bool beats(number a, number b) { return (FOLD == LEAST ? !(a >= b) : !(a <= b)) && b == b; }

TW_DEVICE state combined(state a, state b) {
    if (FOLD == ADD)
        a.value = (number)((wrapping)a.value + (wrapping)b.value);
    else if (FOLD == MULTIPLY)
        a.value = (number)((wrapping)a.value * (wrapping)b.value);
    else if (POSITION_BYTES)
        return (b.at < a.at ? !beats(a.value, b.value) : beats(b.value, a.value)) ? b : a;
    else if (sizeof a.value == 8)
        return beats(b.value, a.value) ? b : a;
    else
        a.value = (number)(FOLD == LEAST ? tw_minimum((float)a.value, (float)b.value)
                                         : tw_maximum((float)a.value, (float)b.value));
    return a;
}

TW_DEVICE number unpacked(int dtype, tw_bytes data, int i) {
    return FOLDS_INTEGERS ? (number)tw_unpack_integer(dtype, data, i) : (number)tw_unpack(dtype, data, i);
}

TW_DEVICE tw_bytes packed(int dtype, const number *values, int count) {
    tw_i64 integers[VECTOR];
    tw_real reals[VECTOR];
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        if (FOLDS_INTEGERS) integers[i] = (tw_i64)values[i];
        reals[i] = (tw_real)values[i];
    }
    return FOLDS_INTEGERS ? tw_pack_whole(dtype, integers, count) : tw_pack(dtype, reals, count);
}

/* ---- States between threads, as STATE_BYTES of words ---- */

enum {
    NUMBER_DTYPE = FOLDS_INTEGERS   ? TW_I64
                   : TW_REAL_IS_F64 ? TW_F64
                                    : TW_F32,
    POSITION_DTYPE = POSITION_BYTES == 8 ? TW_I64 : TW_I32
};

TW_DEVICE tw_bytes words_of(state s) {
    const tw_i64 at = s.at;
    tw_bytes words = packed(NUMBER_DTYPE, &s.value, 1);
    if (POSITION_BYTES) tw_insert(&words, STATE_BYTES / 2, tw_pack_integers(POSITION_DTYPE, &at, 1), POSITION_BYTES);
    return words;
}

TW_DEVICE state state_of(tw_bytes words) {
    state s = {unpacked(NUMBER_DTYPE, words, 0), 0};
    if (POSITION_BYTES)
        s.at = (position)tw_unpack_integer(POSITION_DTYPE, tw_extract(words, STATE_BYTES / 2, POSITION_BYTES), 0);
    return s;
}

TW_DEVICE state from_lane(state s, int mask) {
    tw_bytes words = words_of(s);
    TW_UNROLL
    for (int i = 0; i < STATE_BYTES / 4; i++) words.word[i] = tw_shuffle_xor(words.word[i], mask);
    return state_of(words);
}

/* ---- The three levels ---- */

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, tw_index first, tw_index second) {
    const tw_index at[2] = {first, second};
    return tw_locate(args, view, at);
}

/* One step down from `depth`, for the outputs from `output` on. */
TW_DEVICE void fold_step(const tw_args *args, state *states, tw_index output, tw_index depth) {
    tw_bytes data[UNROLL * REPEATS], positions[UNROLL * REPEATS];
    bool valid[UNROLL * REPEATS];
    TW_UNROLL
    for (int n = 0; n < UNROLL * REPEATS; n++) {
        const tw_index o = output + n % REPEATS * ACROSS * VECTOR_ACROSS, d = depth + n / REPEATS * DOWN * VECTOR_DOWN;
        const tw_place place = place_of(args, X, o, d);
        data[n] = tw_read_global(place.at, VECTOR * X.bytes, place.valid);
        valid[n] = place.valid;
#if POSITION_BYTES && !IS_FIRST
        positions[n] = tw_read_global(place_of(args, X_POSITIONS, o, d).at, VECTOR * POSITION_BYTES, place.valid);
#endif
    }
    /* A step's sum joins the running one whole, so that this is rounded once for the step and not for each element. */
    const bool has_own_sum = FOLD == ADD && STATES == 1;
    state own = nothing();
    TW_UNROLL
    for (int n = 0; n < UNROLL * REPEATS; n++) {
        if (FOLD != ADD && !valid[n]) continue; /* what is invalid reads as zero */
        TW_UNROLL
        for (int i = 0; i < VECTOR; i++) {
            state next = {mapped(unpacked(X.dtype, data[n], i)),
                          (position)(depth + n / REPEATS * DOWN * VECTOR_DOWN + i % VECTOR_DOWN)};
            if (POSITION_BYTES && !IS_FIRST) next.at = (position)tw_unpack_integer(POSITION_DTYPE, positions[n], i);
            state *into = has_own_sum ? &own : &states[n % REPEATS * VECTOR_ACROSS + i % VECTOR_ACROSS];
            *into = combined(*into, next);
        }
    }
    if (has_own_sum) states[0] = combined(states[0], own);
}

/* Leaves the block's results with the threads whose `down` is zero. */
TW_DEVICE void fold_block(state *states, int across, int down) {
    const int spacing = LANES_GO_DOWN ? 1 : ACROSS, in_wave = tw_least(DOWN, tw_most(1, TW_WAVE_SIZE / spacing));
    const int groups = DOWN / in_wave;
    TW_UNROLL
    for (int distance = 1; distance < in_wave; distance *= 2) {
        TW_UNROLL
        for (int i = 0; i < STATES; i++) states[i] = combined(states[i], from_lane(states[i], distance * spacing));
    }
    if (groups == 1) return;

    const tw_shared table = tw_shared_base() + across * STATE_BYTES; /* (state, group, across) */
    TW_UNROLL
    for (int i = 0; i < STATES; i++)
        if (down % in_wave == 0)
            tw_write_shared(table + (i * groups + down / in_wave) * ACROSS * STATE_BYTES, words_of(states[i]),
                            STATE_BYTES);
    tw_block_sync();
    if (down != 0) return;
    TW_UNROLL
    for (int i = 0; i < STATES; i++) {
        TW_UNROLL
        for (int group = 1; group < groups; group++)
            states[i] = combined(
                states[i], state_of(tw_read_shared(table + (i * groups + group) * ACROSS * STATE_BYTES, STATE_BYTES)));
    }
}

TW_DEVICE number finished(const tw_args *args, number value) {
    if (FINISH == AVERAGE) return (number)(value / args->count);
    return FINISH == ROOT ? (number)tw_square_root((tw_real)value) : value;
}

/* OUT_VECTOR neighbouring results. */
TW_DEVICE void store(const tw_args *args, const state *states, tw_index split, tw_index output) {
    number values[OUT_VECTOR];
    tw_i64 positions[OUT_VECTOR];
    TW_UNROLL
    for (int i = 0; i < OUT_VECTOR; i++) {
        values[i] = finished(args, states[i].value);
        positions[i] = states[i].at;
    }
#if POSITION_BYTES
    const tw_place to = place_of(args, OUT_POSITIONS, split, output);
    tw_write_global(to.at, tw_pack_integers(OUT_POSITIONS.dtype, positions, OUT_VECTOR),
                    OUT_VECTOR * OUT_POSITIONS.bytes, to.valid);
#endif
#if !POSITION_BYTES || !IS_LAST
    const tw_place place = place_of(args, OUT, split, output);
    tw_write_global(place.at, packed(OUT.dtype, values, OUT_VECTOR), OUT_VECTOR * OUT.bytes, place.valid);
#endif
}

TW_KERNEL(reduce) {
    const tw_u32 thread = tw_thread();
    const int across = LANES_GO_DOWN ? thread / DOWN : thread % ACROSS,
              down = LANES_GO_DOWN ? thread % DOWN : thread / ACROSS;
    const tw_index split = IS_LAST ? 0 : tw_divide32(tw_block(), args->tiles),
                   tile = tw_block() - split * args->tiles.value;
    const tw_index output = (tile * REPEATS * ACROSS + across) * VECTOR_ACROSS;

    state states[STATES];
    TW_UNROLL
    for (int i = 0; i < STATES; i++) states[i] = nothing();
    tw_await_predecessor();
    TW_NO_UNROLL
    for (tw_index step = split; step < args->steps; step += args->splits)
        fold_step(args, states, output, step * STEP + down * VECTOR_DOWN);
    tw_admit_successor();

    fold_block(states, across, down);
    if (down != 0) return;
    TW_UNROLL
    for (int i = 0; i < STATES; i += OUT_VECTOR)
        store(args, &states[i], split, output + i / VECTOR_ACROSS * ACROSS * VECTOR_ACROSS + i % VECTOR_ACROSS);
}
