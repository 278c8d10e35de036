/* For a rule's vector code, which cpu/level.h compiles for each level. */
#include "cpu/lookahead.h"
#include "cpu/simd/lanes.h"
#include "ops/normalize/cpu.h"

typedef struct state {
    tw_f32s words[3];
} state;

typedef struct strand {
    const tw_cpu_tile *tile;
    tw_dtype dtype; /* the tile's, as a constant */
    tw_dtype_info type;
    int64_t number, vectors;
    float count;  /* of a line's elements */
    tw_i32s last; /* the lanes of the last vector that count */
} strand;

/* A tensor along a strand. */
typedef struct track {
    char *data;
    int64_t step;
    tw_dtype dtype;
    const tw_dtype_info *type;
    uintptr_t ahead; /* this strand's share of the next tile */
    int64_t ahead_step;
} track;

TW_INLINE track track_in(const strand *s, const tw_plane *plane, tw_dtype dtype) {
    const int64_t column_step = plane->is_repeated ? 0 : dtype == TW_F32 ? TW_VECTOR_BYTES : TW_VECTOR_BYTES / 2;
    const int64_t across = s->tile->in_rows ? plane->row_step : column_step;
    track along = {
        plane->data + s->number * across, s->tile->in_rows ? column_step : plane->row_step, dtype, &s->type, 0, 0};

    /* Memory likes to be read in order, which a tile without gaps can be. */
    const bool is_packed = plane->row_step * TW_LANES == s->tile->columns * column_step;
    along.ahead = (uintptr_t)plane->data +
                  (uintptr_t)(plane->ahead + s->number * (is_packed ? s->vectors * column_step : across));
    along.ahead_step = is_packed ? column_step : along.step;
    return along;
}

TW_INLINE track track_of(const strand *s, int array) {
    return track_in(s, &s->tile->planes[array], array <= TW_OUT ? s->dtype : TW_F32);
}

TW_INLINE tw_f32s at(track along, int64_t i) { return widen(along.data + i * along.step, along.dtype, *along.type); }

TW_INLINE void fetch(track along, int64_t i) { tw_prefetch_line(along.ahead + (uintptr_t)(i * along.ahead_step)); }

/* The same, and it fetches ahead. */
TW_INLINE tw_f32s take(track along, int64_t i) { return fetch(along, i), at(along, i); }

TW_INLINE void put(track along, int64_t i, tw_f32s value) {
    fetch(along, i);
    narrow(along.data + i * along.step, value, along.dtype, *along.type);
}

TW_INLINE tw_f32s plus(tw_f32s a, tw_f32s b) { return a + b; }
TW_INLINE tw_f32s greater(tw_f32s a, tw_f32s b) { return tw_select(a > b, a, b); }

/* Each lane takes the one whose number differs by `mask`. */
TW_INLINE tw_f32s exchanged(tw_f32s values, int mask) {
    tw_f32s others = values;
    TW_UNROLL
    for (int lane = 0; lane < TW_LANES; lane++) others[lane] = values[lane ^ mask];
    return others;
}

TW_INLINE tw_i32s lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (tw_i32s)tw_load(numbers);
}

TW_INLINE tw_f32s sum_of_line(const strand *s, tw_f32s total) {
    if (!s->tile->in_rows) return total;
    TW_UNROLL
    for (int mask = 1; mask < TW_LANES; mask *= 2) total += exchanged(total, mask);
    return total;
}

/* Sets `total` to the terms, which are in `i`, combined for each line. Four chains hide the latency. */
#define TW_FOLD(total, s, combine, identity, term) \
    do { \
        tw_f32s chains[4] = {tw_splat(identity), tw_splat(identity), tw_splat(identity), tw_splat(identity)}; \
        int64_t i = 0; \
        while (i + 4 < (s)->vectors) { \
            TW_UNROLL \
            for (int chain = 0; chain < 4; chain++, i++) chains[chain] = combine(chains[chain], term); \
        } \
        for (; i + 1 < (s)->vectors; i++) chains[0] = combine(chains[0], term); \
        chains[1] = combine(chains[1], tw_select((s)->last, term, tw_splat(identity))); \
        (total) = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])); \
        if (!(s)->tile->in_rows) break; \
        TW_UNROLL \
        for (int mask = 1; mask < TW_LANES; mask *= 2) (total) = combine(total, exchanged(total, mask)); \
    } while (0)

TW_INLINE state added(state a, state b) { return (state){{a.words[0] + b.words[0], a.words[1] + b.words[1]}}; }

/* ---- A rule's table ---- */

TW_INLINE strand first_strand(const tw_cpu_tile *tile, tw_dtype dtype) {
    const int64_t vectors = tile->in_rows ? tw_ceil_div(tile->columns, TW_LANES) : tile->rows;
    const int32_t in_last = tile->in_rows ? (int32_t)(tile->columns - (vectors - 1) * TW_LANES) : TW_LANES;
    return (strand){tile,
                    dtype,
                    *tw_dtype_get(dtype),
                    0,
                    vectors,
                    (float)(tile->in_rows ? tile->columns : tile->rows),
                    lane_numbers() < in_last};
}

TW_INLINE int64_t strand_count(const tw_cpu_tile *tile) {
    return tile->in_rows ? tile->rows : tw_ceil_div(tile->columns, TW_LANES);
}

TW_INLINE state state_of(const strand *s, int count) {
    state own = {0};
    TW_UNROLL
    for (int word = 0; word < count; word++) {
        const float *words = s->tile->states[word];
        own.words[word] = s->tile->in_rows ? tw_splat(words[s->number]) : tw_load(words + s->number * TW_LANES);
    }
    return own;
}

TW_INLINE void keep_state(const strand *s, int count, state total) {
    TW_UNROLL
    for (int word = 0; word < count; word++) {
        if (s->tile->in_rows) s->tile->states[word][s->number] = total.words[word][0];
        if (!s->tile->in_rows) tw_store(s->tile->states[word] + s->number * TW_LANES, total.words[word]);
    }
}

TW_INLINE state parts_at(float *const *words, int64_t i) {
    return (state){{tw_load(words[0] + i), tw_load(words[1] + i), tw_load(words[2] + i)}};
}

TW_INLINE state exchanged_state(state s, int mask) {
    return (state){{exchanged(s.words[0], mask), exchanged(s.words[1], mask), exchanged(s.words[2], mask)}};
}

/* A copy of the loop for each type. The tile is copied too, so that no store can seem to change it. */
#define TW_FOR_TILE_OF(type, statement) \
    if (tile.dtype == (type)) { \
        strand s = first_strand(&tile, type); \
        statement; \
    }
#define TW_FOR_TILE(given, statement) \
    const tw_cpu_tile tile = *(given); \
    TW_FOR_TILE_OF(TW_F32, statement) TW_FOR_TILE_OF(TW_F16, statement) TW_FOR_TILE_OF(TW_BF16, statement)
#define TW_EACH_STRAND(given, statement) \
    TW_FOR_TILE(given, for (; s.number < strand_count(&tile); s.number++)(statement))

/* From the words of a state, and three functions as kernels/normalize/pass.h has them, but over strands. */
#define TW_CPU_FUNCTIONS(name, count, merged, folded, apply_to) \
    static tw_state name##_merge(float *const *words, int64_t parts) { \
        state total = parts_at(words, 0); \
        for (int64_t i = TW_LANES; i < parts; i += TW_LANES) total = merged(total, parts_at(words, i)); \
        TW_UNROLL \
        for (int mask = 1; mask < TW_LANES; mask *= 2) total = merged(total, exchanged_state(total, mask)); \
        return (tw_state){{total.words[0][0], total.words[1][0], total.words[2][0]}}; \
    } \
    TW_INLINE void name##_fold_strand(const strand *s) { \
        const state own = folded(s); \
        keep_state(s, count, s->tile->is_first ? own : merged(state_of(s, count), own)); \
    } \
    static void name##_fold(const tw_cpu_tile *given) { TW_EACH_STRAND(given, name##_fold_strand(&s)) } \
    static void name##_apply(const tw_cpu_tile *given) { TW_EACH_STRAND(given, apply_to(&s, state_of(&s, count))) }

/* `empty` is the first word of an empty state. */
#define TW_CPU_RULE(name, count, empty, merged, folded, apply_to) \
    TW_CPU_FUNCTIONS(name, count, merged, folded, apply_to) \
    const tw_cpu_rule TW_AT_LEVEL(name) = {TW_LANES, {{empty}}, name##_merge, name##_fold, name##_apply}
