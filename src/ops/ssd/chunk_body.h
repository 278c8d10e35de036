/* The body of chunk.h, compiled for each level. Decays within a chunk are multiplied up token by token, so nothing
 * cancels. The incoming state's comes from a sum of exponents, as a product's error would add up over the chunks. */
#include "core/integer.h"
#include "cpu/matrix.h"
#include "ops/ssd/chunk.h"

#include <math.h>

/* Smaller decays become zero, before their products turn subnormal and slow. */
#define NEGLIGIBLE 0x1p-70F

enum { BAND = 12 }; /* rows of the triangle that are multiplied at once */

static tw_matrix by_rows(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, pitch, 1}; }

static void scale(float *values, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += TW_LANES) tw_store(values + i, tw_load(values + i) * factor);
}

/* Fills `mixing`, and scales each row of y by the decay up to its token. Leaves in `weights` each token's share of
 * the outgoing state, and returns the chunk's exponent. */
static float apply_decays(const tw_ssd_chunk *chunk, float *weights) {
    float decays[TW_SSD_CHUNK], positions[TW_SSD_CHUNK], inherited[TW_SSD_CHUNK], exponent = 0;
    for (int j = 0; j < TW_SSD_CHUNK; j++) {
        if (j < chunk->tokens) exponent += chunk->exponents[j];
        positions[j] = (float)j;
        inherited[j] = exponent;
    }
    for (int j = 0; j < TW_SSD_CHUNK; j += TW_LANES) {
        tw_store(decays + j, tw_exp(tw_load(chunk->exponents + j)));
        tw_f32s share = tw_exp(tw_load(inherited + j));
        tw_store(inherited + j, tw_select(share < NEGLIGIBLE, tw_splat(0), share));
        tw_store(weights + j, tw_splat(0));
    }
    for (int64_t i = 0; i < chunk->tokens; i++) {
        for (int j = 0; j < TW_SSD_CHUNK; j += TW_LANES) {
            tw_f32s position = tw_load(positions + j), weight = tw_load(weights + j) * decays[i];
            weight = tw_select(weight < NEGLIGIBLE, tw_splat(0), weight);
            weight = tw_select(position == (float)i, tw_splat(1), weight);
            tw_f32s mixed = weight * tw_load(chunk->steps + j) * tw_load(chunk->overlaps + i * TW_SSD_CHUNK + j);
            tw_store(weights + j, weight);
            tw_store(chunk->mixing + i * TW_SSD_CHUNK + j, tw_select(position <= (float)i, mixed, tw_splat(0)));
        }
        scale(chunk->y + i * chunk->width, chunk->width, inherited[i]);
    }
    for (int64_t i = 0; i < chunk->tokens; i++) weights[i] *= chunk->steps[i];
    return exponent;
}

static bool is_finite(const float *values, int64_t count) {
    tw_i32s is_bad = {0};
    for (int64_t i = 0; i < count; i += TW_LANES) is_bad |= tw_is_nan(tw_load(values + i) * 0);
    for (int lane = 0; lane < TW_LANES; lane++)
        if (is_bad[lane]) return false;
    return true;
}

/* A state that fades slowly is a long sum, whose roundings would add up, as would those of a decay near one. So the
 * chunk's terms are then summed apart, on top of what was lost the last time (Kahan). */
static void update_state(const tw_ssd_chunk *chunk, float exponent) {
    int64_t width = chunk->width, count = chunk->state_size * width;
    float *state = chunk->state, *rest = chunk->rest;
    bool is_slow = fabsf(exponent) < 0.5F;
    float factor = is_slow ? expm1f(exponent) : expf(exponent);
    if (!is_slow) scale(state, count, factor < NEGLIGIBLE ? 0 : factor);
    tw_matrix_multiply(chunk->state_size, width, chunk->tokens, by_rows(chunk->b_transposed, TW_SSD_CHUNK),
                       by_rows(chunk->x, width), by_rows(is_slow ? rest : state, width),
                       !is_slow || *chunk->has_rest != 0);
    *chunk->has_rest = is_slow;
    for (int64_t i = 0; i < count && is_slow; i += TW_LANES) {
        tw_f32s old = tw_load(state + i), gain = tw_fma(tw_splat(factor), old, tw_load(rest + i));
        tw_store(state + i, old + gain);
        tw_store(rest + i, gain - (old + gain - old));
    }
}

static void run_chunk(const tw_ssd_chunk *chunk) {
    int64_t tokens = chunk->tokens, width = chunk->width;
    tw_matrix x = by_rows(chunk->x, width), state = by_rows(chunk->state, width);

    tw_matrix_multiply(tokens, width, chunk->state_size, by_rows(chunk->c, chunk->state_size), state,
                       by_rows(chunk->y, width), false);
    float weights[TW_SSD_CHUNK], exponent = apply_decays(chunk, weights);
    int64_t band = is_finite(chunk->x, tokens * width) ? BAND : 1; /* a weight of zero would not hide a later NaN */
    for (int64_t first = 0; first < tokens; first += band) {
        int64_t end = tw_min(first + band, tokens);
        tw_matrix_multiply(end - first, width, end, by_rows(chunk->mixing + first * TW_SSD_CHUNK, TW_SSD_CHUNK), x,
                           by_rows(chunk->y + first * width, width), true);
    }

    for (int64_t i = 0; i < tokens; i++) {
        for (int64_t p = 0, at = i * width; p < width; p += TW_LANES, at += TW_LANES) {
            tw_f32s y = tw_fma(tw_load(chunk->d + p), tw_load(chunk->x + at), tw_load(chunk->y + at));
            if (chunk->z) y *= tw_load(chunk->z + at) / (1 + tw_exp(-tw_load(chunk->z + at)));
            tw_store(chunk->y + at, y);
        }
        scale(chunk->x + i * width, width, weights[i]);
    }
    update_state(chunk, exponent);
}

const tw_ssd_kernels TW_AT_LEVEL(tw_ssd_kernels) = {run_chunk};
