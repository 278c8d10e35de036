/* The body of chunk.h, compiled for each level. Decays within a chunk are multiplied up token by token, so nothing
 * cancels. The incoming state's comes from a sum of exponents, as a product's error would add up over the chunks. */
#include "core/integer.h"
#include "cpu/matrix.h"
#include "ops/ssd/chunk.h"

/* Smaller weights become zero, before their products turn subnormal and slow. */
#define NEGLIGIBLE 0x1p-70F

enum { BAND = 12 }; /* rows of the triangle that are multiplied at once */

static tw_matrix by_rows(float *data, int64_t pitch) { return (tw_matrix){data, TW_F32, pitch, 1}; }

static void scale(float *values, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += TW_LANES) tw_store(values + i, tw_load(values + i) * factor);
}

/* Fills `mixing`, and scales each row of y by the decay up to its token. Leaves in `weights` each token's share of
 * the outgoing state, and returns the incoming state's. */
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
            weight = tw_select(tw_abs(weight) < NEGLIGIBLE, tw_splat(0), weight);
            weight = tw_select(position == (float)i, tw_splat(chunk->steps[i]), weight);
            tw_f32s mixed = weight * tw_load(chunk->overlaps + i * TW_SSD_CHUNK + j);
            tw_store(weights + j, weight);
            tw_store(chunk->mixing + i * TW_SSD_CHUNK + j, tw_select(position <= (float)i, mixed, tw_splat(0)));
        }
        scale(chunk->y + i * chunk->width, chunk->width, inherited[i]);
    }
    return inherited[TW_SSD_CHUNK - 1];
}

static void run_chunk(const tw_ssd_chunk *chunk) {
    int64_t tokens = chunk->tokens, width = chunk->width;
    tw_matrix x = by_rows(chunk->x, width), state = by_rows(chunk->state, width);

    tw_matrix_multiply(tokens, width, chunk->state_size, by_rows(chunk->c, chunk->state_size), state,
                       by_rows(chunk->y, width), false);
    float weights[TW_SSD_CHUNK], inherited = apply_decays(chunk, weights);
    for (int64_t first = 0; first < tokens; first += BAND) {
        int64_t end = tw_min(first + BAND, tokens);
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
    scale(chunk->state, chunk->state_size * width, inherited);
    tw_matrix_multiply(chunk->state_size, width, tokens, by_rows(chunk->b_transposed, TW_SSD_CHUNK), x, state, true);
}

const tw_ssd_kernels TW_AT_LEVEL(tw_ssd_kernels) = {run_chunk};
