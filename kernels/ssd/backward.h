/* What the kernels of SSD's backward pass share, and what they leave in the workspace.
 *
 *     DECAYS  (chunk and head, table, token)                the tables of decay.h
 *     STATES  (chunk, head and direction, channel, column)  the entering state, and the leaving one's gradient
 *     SLOPES  (chunk, head and tile, slope, token)          what ssd_steps.c needs of the products
 *     TOTALS  (chunk, head, total)                          a chunk's share of the parameters' gradients
 *     SIZES   (chunk, head, size)                           in f16: its largest inputs
 *     UNITS   (sequence, head, unit)                        in f16: in which operands are rounded */
#ifndef TW_SSD_BACKWARD_H
#define TW_SSD_BACKWARD_H

#include "ssd/chunks.h"
#include "ssd/decay.h"

/* Only f32 keeps the exponents' remainders apart. */
enum { KEEPS_REMAINDERS = DTYPE == TW_F32, KEPT_TABLES = REMAINDERS + KEEPS_REMAINDERS };

enum { FORWARD, BACKWARD, DIRECTIONS };

/* The loss is a sum of terms, each from a source (a token, or the entering state) to a sink (a token, or the leaving
 * state). A token's decay has for its gradient all the terms that pass it. */
enum {
    OWN,        /* the terms that start at the token, over its step */
    LEAVING,    /* those that start there and end later */
    ARRIVING,   /* those that end there, from an earlier token */
    INHERITING, /* the one that ends there, from the state */
    PASSING,    /* from state to state, before the chunk's decay: an entry for each wave */
    SLOPE_COUNT,
};

enum { OF_A, OF_DT_BIAS, OF_D, OF_D_CHANNELS };

/* The sizes are of dz / y, x times its step, dy, b and c, and of the factors within the chunk. The units are of the
 * first three, of the state and its gradient, and of B C^T. */
enum { OF_SLOPE, OF_X, OF_DY, OF_B, OF_C, OF_GROWTH, SIZE_COUNT };
enum { OF_STATE = OF_DY + 1, OF_GRADIENT, OF_OVERLAPS, UNIT_COUNT };

#define LEAST_UNIT 0x1p-50f /* so that the product of two is a normal float */

TW_DEVICE float unit_of(const tw_args *args, int sequence, int head, int which) {
#if KEEPS_UNITS
    return read_real(args, UNITS, sequence, head, which, 0);
#else
    return 1;
#endif
}

/* Of the tensor DY, which is dout itself unless there is a gate. */
TW_DEVICE float dy_unit_of(const tw_args *args, int sequence, int head) {
    return HAS_Z ? unit_of(args, sequence, head, OF_DY) : 1;
}

/* Exact, as units are powers of two. */
TW_DEVICE float in_unit(float value, float unit) { return HAS_UNITS ? value * tw_reciprocal(unit) : value; }

/* Of x and its kin, or with `count` groups, of b and its kin. */
TW_DEVICE tw_point token_corner(chunk c, int count, int head, int column) {
    return tw_point_at((tw_index)c.row * count + head, c.token, column);
}

TW_DEVICE tw_point decays_corner(const tw_args *args, chunk c, int head, int table) {
    return tw_point_at((tw_index)c.number * args->heads + head, table, 0);
}

#ifdef COLUMNS
/* STATES has room only for the heads of one pass. */
TW_DEVICE tw_point state_corner(const tw_args *args, chunk c, int head, int direction, int channel, int column) {
    const tw_index place = (tw_index)c.number * args->pass_heads + head - args->first_head;
    return tw_point_at(place * DIRECTIONS + direction, channel, column);
}
#endif

/* The whole wave runs the statement for each of its share of `count` items. */
#define EACH_WAVE_ITEM(item, count) \
    for (tw_i64 item = (tw_i64)tw_block() * (TW_THREADS / TW_WAVE_SIZE) + tw_wave(); item < (count); \
         item += (tw_i64)tw_blocks() * (TW_THREADS / TW_WAVE_SIZE))

#endif
