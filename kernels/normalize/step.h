/* What a thread takes of a normalization's tensors at a time. All are seen as *lines*, each of which has one set of
 * statistics, by the *depth* that those are taken along. A block's threads form ACROSS by DOWN.
 *
 * IN_ROWS: views are (1, line, depth), so that lanes and vectors of VECTOR lie along the depth; else (1, depth, line).
 * A thread's *step* is UNROLL vectors, spread down the depth. */
#ifndef NORMALIZE_STEP_H
#define NORMALIZE_STEP_H

#include "tile/api.h"

#define EACH(i, count) \
    TW_UNROLL \
    for (int i = 0; i < (count); i++)

enum {
    ACROSS = TW_THREADS / DOWN,
    LINES = IN_ROWS ? 1 : VECTOR, /* of a thread. Its value v is of line v % LINES */
    RUN = IN_ROWS ? VECTOR : 1,
    VALUES = UNROLL * VECTOR,
    STEP = UNROLL * DOWN * RUN, /* the depth that a block's step covers */
};

/* What the prelude calls a tensor that the problem lacks. */
TW_CONSTANT tw_view ABSENT = {-1, 0, 4, 1, 0, true};
TW_DEVICE bool has(tw_view view) { return view.dtype != 0; }

/* Where a thread's step starts. Over many steps, a tensor that has one value for a line is loaded only once. */
enum { ALL_TENSORS, THOSE_OF_LINES, THE_OTHERS };

typedef struct {
    tw_index line, depth;
    int loads;
} spot;

TW_DEVICE spot spot_at(tw_index line, tw_index depth) {
    const spot at = {line, depth, ALL_TENSORS};
    return at;
}

TW_DEVICE spot only(int loads, spot at) { return at.loads = loads, at; }

typedef struct {
    tw_real x[VALUES], dy[VALUES];
    bool valid[UNROLL];
} step;

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, spot at, int v) {
    const tw_index line = at.line + v % LINES, depth = at.depth + v / VECTOR * DOWN * RUN + v % RUN;
    return tw_locate_point(args, view, IN_ROWS ? tw_point_at(0, line, depth) : tw_point_at(0, depth, line));
}

TW_DEVICE int width_of(tw_view view) { return tw_least(view.vector, VECTOR); }

/* A step of one tensor, as it came from memory. What is broadcast is loaded once. */
typedef struct {
    tw_bytes from[VALUES];
} loaded;

TW_DEVICE bool is_of_lines(tw_view view) { return IN_ROWS ? view.step == 0 : view.ignores_rows; }

/* FLAT_VIEWS has a bit for each view that does not change within a vector. */
TW_DEVICE int first_equal(tw_view view, int v) {
    if (view.step == 0 || (has(view) && view.id < 16 && FLAT_VIEWS >> view.id & 1)) v -= v % VECTOR;
    return is_of_lines(view) ? v % LINES : v;
}

TW_DEVICE void load_as(const tw_args *args, tw_view view, spot at, bool is_last, loaded *data) {
    if (!has(view) || at.loads == (is_of_lines(view) ? THE_OTHERS : THOSE_OF_LINES)) return;
    EACH(access, VALUES / width_of(view)) {
        const int v = access * width_of(view);
        if (first_equal(view, v) != v) continue;
        const tw_place place = place_of(args, view, at, v);
        const int bytes = width_of(view) * view.bytes;
        data->from[v] =
            is_last ? tw_read_last(place.at, bytes, place.valid) : tw_read_global(place.at, bytes, place.valid);
    }
}

TW_DEVICE void load(const tw_args *args, tw_view view, spot at, loaded *data) { load_as(args, view, at, false, data); }

TW_DEVICE tw_real value_of(tw_view view, const loaded *data, int v, tw_real if_absent) {
    const int first = first_equal(view, v), within = first % width_of(view);
    return has(view) ? tw_unpack(view.dtype, data->from[first - within], within) : if_absent;
}

TW_DEVICE void store(const tw_args *args, tw_view view, spot at, const tw_real *values) {
    EACH(access, VALUES / width_of(view)) {
        const int width = width_of(view);
        const tw_place place = place_of(args, view, at, access * width);
        tw_write_global(place.at, tw_pack(view.dtype, values + access * width, width), width * view.bytes, place.valid);
    }
}

/* ---- One element of a tensor that has one for each line ---- */

TW_DEVICE tw_real read_of_line(const tw_args *args, tw_view view, tw_index line, tw_real if_absent) {
    if (!has(view)) return if_absent;
    const spot at = spot_at(line, 0);
    const tw_place place = place_of(args, view, at, 0);
    return tw_unpack(view.dtype, tw_read_global(place.at, view.bytes, place.valid), 0);
}

TW_DEVICE void write_of_line(const tw_args *args, tw_view view, tw_index line, tw_real value) {
    if (!has(view)) return;
    const spot at = spot_at(line, 0);
    const tw_place place = place_of(args, view, at, 0);
    tw_write_global(place.at, tw_pack(view.dtype, &value, 1), view.bytes, place.valid);
}

#endif
