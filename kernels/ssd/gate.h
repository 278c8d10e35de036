/* The gradients through out = y * silu(z), for a wave that takes one head of one chunk in runs of RUN channels. */
#ifndef TW_SSD_GATE_H
#define TW_SSD_GATE_H

#include "ssd/backward.h"

enum { IN_FLIGHT = 4 };

/* Some runs at a time, so that their reads overlap. Those past the chunk's end are not valid. */
#define EACH_RUN(nth, c, width) \
    TW_NO_UNROLL \
    for (int first = 0; first < c.tokens * (width / RUN); first += IN_FLIGHT * TW_WAVE_SIZE) TW_UNROLL \
    for (int turn = 0, nth = first + tw_lane(); turn < IN_FLIGHT; turn++, nth += TW_WAVE_SIZE)

TW_DEVICE tw_place place_of_run(const tw_args *args, tw_view view, chunk c, int head, int width, tw_u32 nth) {
    const int token = nth / (width / RUN);
    tw_place place = place_of(args, view, c.row, c.token + token, head, nth % (width / RUN) * RUN);
    place.valid = place.valid && token < c.tokens;
    return place;
}

/* dz is y times the slope. */
TW_DEVICE void undo_gate(const tw_args *args, chunk c, int head, tw_u32 nth, float *dy, float *slope) {
    const tw_bytes dout = read_run(DOUT, place_of_run(args, DOUT, c, head, HEAD_DIM, nth), RUN);
    const tw_bytes z = HAS_Z ? read_run(Z, place_of_run(args, Z, c, head, HEAD_DIM, nth), RUN) : tw_word(0);
    TW_UNROLL
    for (int i = 0; i < RUN; i++) {
        const float gate = tw_unpack(DTYPE, z, i), open = tw_sigmoid(gate), gradient = tw_unpack(DTYPE, dout, i);
        dy[i] = HAS_Z ? gradient * open * gate : gradient;
        slope[i] = HAS_Z ? gradient * open * tw_fma(gate, 1 - open, 1) : 0;
    }
}

#endif
