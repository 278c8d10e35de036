/* Pooling's vector code. Lanes are channels, and both directions go window by window. */
#include "cpu/lookahead.h"
#include "ops/pool/cpu.h"

/* The taps of one window that lie in the box of x. */
typedef struct window {
    int64_t number; /* in its box */
    int64_t taps[3], steps[3], position_steps[3];
    float *first, *own; /* of x, and of the windows */
    int64_t position;   /* of the first */
    float share;
} window;

TW_INLINE window window_at(const tw_pool_tile *tile, const int64_t *at) {
    window w = {.first = tile->x.values, .own = tile->windows.values};
    int64_t position_step = 1, windows = 1, count = 1;
    TW_UNROLL
    for (int a = 2; a >= 0; a--) {
        const tw_pool_axis *axis = &tile->pool->axes[a];
        const int64_t position = tile->windows.first[a] + at[a], dilation = axis->dilation, step = tile->x.steps[a];
        int64_t start = position * axis->stride - axis->pad - tile->x.first[a];
        const int64_t end = tw_min(start + tw_pool_reach(axis) + 1, tile->x.extents[a]);
        if (start < 0) start = dilation == 1 ? 0 : start + tw_round_up(-start, dilation);
        w.taps[a] = dilation == 1 || end <= start ? end - start : tw_ceil_div(end - start, dilation);
        w.steps[a] = step * dilation, w.position_steps[a] = position_step * dilation;
        w.first += w.taps[a] > 0 ? start * step : 0;
        w.position += (tile->x.first[a] + start) * position_step;
        w.number += at[a] * windows, w.own += at[a] * tile->windows.steps[a];
        count *= tw_pool_count(tile->pool, axis, position);
        position_step *= axis->size, windows *= tile->windows.extents[a];
    }
    w.share = 1 / (float)count;
    return w;
}

#define EACH_WINDOW(tile) \
    for (int64_t at[3] = {0}; at[0] < (tile)->windows.extents[0]; at[0]++) \
        for (at[1] = 0; at[1] < (tile)->windows.extents[1]; at[1]++) \
            for (at[2] = 0; at[2] < (tile)->windows.extents[2]; at[2]++)

#define EACH_TAP(w) \
    for (int64_t z = 0; z < (w).taps[0]; z++) \
        for (int64_t y = 0; y < (w).taps[1]; y++) \
            for (int64_t x = 0; x < (w).taps[2]; x++)
#define AT_TAP(first, steps) ((first) + z * (steps)[0] + y * (steps)[1] + x * (steps)[2])

enum { GROUP = 64 / TW_VECTOR_BYTES * (TW_VECTOR_BYTES > 16 ? 2 : 1) }; /* vectors that go through the taps together */

enum { AHEAD_BYTES = 4096 }; /* along a row of x. The processor does not follow the taps by itself */

typedef enum manner { AVERAGES, FINDS_GREATEST, FINDS_POSITION } manner;

/* As in PyTorch, the first of equals wins, but the last of NaNs. */
TW_INLINE void gather(const tw_pool_tile *tile, const window *w, int64_t channel, const int count, const manner how) {
    const bool is_empty = w->taps[0] <= 0 || w->taps[1] <= 0 || w->taps[2] <= 0;
    tw_f32s results[GROUP], positions[GROUP];
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        results[i] = tw_splat(how == AVERAGES ? 0 : -INFINITY);
        positions[i] = (tw_f32s)((tw_i32s){0} + (int32_t)(is_empty ? -1 : w->position));
    }
    EACH_TAP(*w) {
        const tw_f32s position = (tw_f32s)((tw_i32s){0} + (int32_t)AT_TAP(w->position, w->position_steps));
        TW_UNROLL
        for (int i = 0; i < count; i++) {
            const float *tap = AT_TAP(w->first, w->steps) + channel + (int64_t)i * TW_LANES;
            if (i * TW_VECTOR_BYTES % TW_CACHE_LINE == 0) tw_prefetch_line((uintptr_t)tap + AHEAD_BYTES);
            const tw_f32s value = tw_load(tap);
            const tw_i32s wins = (value > results[i]) | tw_is_nan(value);
            results[i] = how == AVERAGES ? results[i] + value : tw_select(wins, value, results[i]);
            if (how == FINDS_POSITION) positions[i] = tw_select(wins, position, positions[i]);
        }
    }
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        const int64_t place = channel + (int64_t)i * TW_LANES;
        tw_store(w->own + place, how == AVERAGES ? results[i] * w->share : results[i]);
        if (how == FINDS_POSITION) tw_store(tile->indices + w->number * tile->pitch + place, positions[i]);
    }
}

TW_INLINE void scatter(const tw_pool_tile *tile, const window *w, int64_t channel, const int count, const manner how) {
    tw_f32s gradients[GROUP];
    tw_i32s positions[GROUP];
    TW_UNROLL
    for (int i = 0; i < count; i++) {
        const int64_t place = channel + (int64_t)i * TW_LANES;
        gradients[i] = tw_load(w->own + place) * (how == AVERAGES ? w->share : 1);
        positions[i] =
            how == AVERAGES ? (tw_i32s){0} : (tw_i32s)tw_load(tile->indices + w->number * tile->pitch + place);
    }
    EACH_TAP(*w) {
        const int32_t position = how == AVERAGES ? 0 : (int32_t)AT_TAP(w->position, w->position_steps);
        TW_UNROLL
        for (int i = 0; i < count; i++) {
            float *sum = AT_TAP(w->first, w->steps) + channel + (int64_t)i * TW_LANES;
            tw_store(sum, tw_load(sum) + (tw_f32s)((tw_i32s)gradients[i] & (positions[i] == position)));
        }
    }
}

#define OVER_TILE(given, take, how) \
    do { \
        const tw_pool_tile tile = *(given); \
        EACH_WINDOW(&tile) { \
            const window w = window_at(&tile, at); \
            int64_t channel = 0; \
            for (; channel + (GROUP - 1) * TW_LANES < tile.channels; channel += GROUP * TW_LANES) \
                take(&tile, &w, channel, GROUP, how); \
            for (; channel < tile.channels; channel += TW_LANES) take(&tile, &w, channel, 1, how); \
        } \
    } while (0)

static void forward(const tw_pool_tile *given) {
    if (!given->pool->is_max)
        OVER_TILE(given, gather, AVERAGES);
    else if (!given->indices)
        OVER_TILE(given, gather, FINDS_GREATEST);
    else
        OVER_TILE(given, gather, FINDS_POSITION);
}

static void backward(const tw_pool_tile *given) {
    if (given->pool->is_max)
        OVER_TILE(given, scatter, FINDS_POSITION);
    else
        OVER_TILE(given, scatter, AVERAGES);
}

const tw_pool_kernels TW_AT_LEVEL(tw_pool_kernels) = {forward, backward};
