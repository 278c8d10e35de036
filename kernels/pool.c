/* Pooling, and with IS_BACKWARD its gradient. Both gather: a thread has a box of results, VECTOR channels deep, and
 * goes once through the span of sources that reach any of them. So nothing is scattered, and sums have a fixed order.
 *
 * SOURCE, RESULT and INDICES: (image, z, y, x, channel). The side that is x is padded as in a convolution, and going
 * backward the other is padded by the filter's reach, so no coordinate is negative. */
#include "tile/api.h"

#define EACH(i, count) \
    TW_UNROLL \
    for (int i = 0; i < (count); i++)

/* What the prelude defines for each axis. */
#define ALONG(name, a) ((a) == 0 ? name##_0 : (a) == 1 ? name##_1 : name##_2)
#define GIVEN(name, a) ALONG(args->name, a)

enum { RESULTS = BOX_0 * BOX_1 * BOX_2, SOURCES = SPAN_0 * SPAN_1 * SPAN_2 };

/* A place in the box, or in the span. */
typedef struct {
    int along[3];
} offset;

typedef struct {
    tw_index image, channel;
    int along[3];
} corner;

TW_DEVICE offset offset_in(tw_u32 number, int height, int width) {
    const offset at = {{(int)(number / (height * width)), (int)(number / width % height), (int)(number % width)}};
    return at;
}

TW_DEVICE offset result_offset(int r) { return offset_in(r, BOX_1, BOX_2); }

TW_DEVICE offset source_offset(int s) {
    offset at = offset_in(s, SPAN_1, SPAN_2);
    EACH(a, IS_BACKWARD ? 0 : 3) at.along[a] *= ALONG(DILATION, a);
    return at;
}

TW_DEVICE int reach_of(int a) { return (ALONG(FILTER, a) - 1) * ALONG(DILATION, a); }

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, corner first, offset by, int channel) {
    const tw_index at[5] = {first.image, first.along[0] + by.along[0], first.along[1] + by.along[1],
                            first.along[2] + by.along[2], first.channel + channel};
    return tw_locate(args, view, at);
}

/* Whether one of the two lies in the other's window. A constant, unless a box is smaller than the stride. */
TW_DEVICE bool touches(corner results, offset result, offset source) {
    bool does = true;
    EACH(a, 3) {
        const int stride = ALONG(STRIDE, a), phase = ALONG(BOX, a) % stride ? (tw_u32)results.along[a] % stride : 0;
        const int tap = IS_BACKWARD ? phase + result.along[a] + (reach_of(a) / stride - source.along[a]) * stride
                                    : source.along[a] - result.along[a] * stride;
        does = does && tap >= 0 && tap <= reach_of(a) && tap % ALONG(DILATION, a) == 0;
    }
    return does;
}

/* An element of x, as an index has it. */
TW_DEVICE int position_of(const tw_args *args, corner first, offset by) {
    tw_u32 position = 0;
    EACH(a, 3) position = position * GIVEN(size, a) + first.along[a] + by.along[a] - GIVEN(pad, a);
    return position;
}

/* What the average of the window at that place is divided by. */
TW_DEVICE tw_real divisor_of(const tw_args *args, corner first, offset by) {
    tw_real count = 1;
    EACH(a, 3) {
        const int window = first.along[a] + by.along[a] - (IS_BACKWARD ? reach_of(a) / ALONG(STRIDE, a) : 0);
        const int start = window * ALONG(STRIDE, a), pad = GIVEN(pad, a), margin = EXCLUDES_PAD ? pad : 0;
        const int end = tw_least(start + ALONG(FILTER, a), GIVEN(size, a) + 2 * pad - margin);
        if (ALONG(FILTER, a) > 1) count *= tw_most(end - tw_most(start, margin), 1);
    }
    return count;
}

typedef struct {
    tw_bytes values, indices[VECTOR];
    bool valid;
} source;

typedef struct {
    tw_real values[VECTOR];
    int positions[VECTOR];
    tw_bytes pairs; /* with IN_PAIRS, in place of the values */
} result;

#if IN_PAIRS
TW_DEVICE tw_u32 greater_pair(tw_u32 a, tw_u32 b) { return tw_maximum_pair(SOURCE.dtype == TW_F16, a, b); }
#else
TW_DEVICE tw_u32 greater_pair(tw_u32 a, tw_u32 b) { return a; }
#endif

#if HAS_INDICES
enum { INDEX_ACCESSES = VECTOR / INDEX_VECTOR };

TW_DEVICE void read_indices(const tw_args *args, corner first, offset by, tw_bytes *indices) {
    EACH(i, INDEX_ACCESSES) {
        const tw_place place = place_of(args, INDICES, first, by, i * INDEX_VECTOR);
        indices[i] = tw_read_global(place.at, INDEX_VECTOR * INDICES.bytes, place.valid);
    }
}

TW_DEVICE int index_in(const source *from, int i) {
    return (int)tw_unpack_integer(INDICES.dtype, from->indices[i / INDEX_VECTOR], i % INDEX_VECTOR);
}

TW_DEVICE void write_indices(const tw_args *args, corner first, offset by, const int *positions) {
    EACH(i, INDEX_ACCESSES) {
        tw_i64 wide[INDEX_VECTOR];
        EACH(j, INDEX_VECTOR) wide[j] = positions[i * INDEX_VECTOR + j];
        const tw_place place = place_of(args, INDICES, first, by, i * INDEX_VECTOR);
        tw_write_global(place.at, tw_pack_integers(INDICES.dtype, wide, INDEX_VECTOR), INDEX_VECTOR * INDICES.bytes,
                        place.valid);
    }
}
#else
TW_DEVICE void read_indices(const tw_args *args, corner first, offset by, tw_bytes *indices) {}
TW_DEVICE int index_in(const source *from, int i) { return 0; }
TW_DEVICE void write_indices(const tw_args *args, corner first, offset by, const int *positions) {}
#endif

/* `position` is that of whichever side is x. What is not valid has read as zero. As in PyTorch, the first of equals
 * wins, but the last of NaNs. */
TW_DEVICE void fold(result *into, const source *from, int position, tw_real share) {
    EACH(i, IN_PAIRS ? VECTOR / 2 : 0) {
        if (from->valid) into->pairs.word[i] = greater_pair(into->pairs.word[i], from->values.word[i]);
    }
    EACH(i, IN_PAIRS ? 0 : VECTOR) {
        const tw_real value = tw_unpack(SOURCE.dtype, from->values, i);
        if (!IS_MAX)
            into->values[i] += value * share;
        else if (IS_BACKWARD)
            into->values[i] += index_in(from, i) == position ? value : 0;
        else if (from->valid && !HAS_INDICES)
            into->values[i] = tw_maximum(into->values[i], value);
        else if (from->valid && (value > into->values[i] || value != value || into->positions[i] < 0))
            into->values[i] = value, into->positions[i] = position;
    }
}

#if HAS_WIDE_ITEMS
typedef tw_u64 item;
#define DIVIDE tw_divide64
#else
typedef tw_u32 item;
#define DIVIDE tw_divide32
#endif

/* Neighbouring threads take neighbours in memory. */
TW_DEVICE corner own_box(const tw_args *args) {
    item rest = (item)tw_block() * TW_THREADS + tw_thread(), whole;
    corner box;
#define TAKE(divisor) (whole = rest, rest = DIVIDE(whole, divisor), whole - rest * (divisor).value)
    if (CHANNELS_LAST) box.channel = TAKE(args->vectors) * VECTOR;
    EACH(i, 3) box.along[2 - i] = TAKE(GIVEN(boxes, 2 - i)) * ALONG(BOX, 2 - i) + GIVEN(origin, 2 - i);
    if (!CHANNELS_LAST) box.channel = TAKE(args->vectors) * VECTOR;
    box.image = rest;
    return box;
}

TW_KERNEL(pool) {
    const corner box = own_box(args);
    corner span = box;
    EACH(a, 3) span.along[a] = IS_BACKWARD ? (tw_u32)box.along[a] / ALONG(STRIDE, a) : box.along[a] * ALONG(STRIDE, a);
    result results[RESULTS];
    EACH(r, RESULTS) EACH(i, VECTOR) {
        results[r].values[i] = IS_MAX && !IS_BACKWARD ? tw_bits_f32(0xff800000) : 0;
        results[r].positions[i] = -1;
    }
    EACH(r, IN_PAIRS ? RESULTS : 0) results[r].pairs = tw_pack(SOURCE.dtype, results[r].values, VECTOR);
    tw_await_predecessor();
    tw_admit_successor();

#if UNROLLS
    TW_UNROLL
#else
    TW_NO_UNROLL
#endif
    for (int first = 0; first < SOURCES; first += BATCH) {
        source batch[BATCH];
        EACH(s, BATCH) {
            if (first + s >= SOURCES) continue;
            const tw_place place = place_of(args, SOURCE, span, source_offset(first + s), 0);
            batch[s].values = tw_read_global(place.at, VECTOR * SOURCE.bytes, place.valid);
            batch[s].valid = place.valid;
            if (IS_BACKWARD) read_indices(args, span, source_offset(first + s), batch[s].indices);
        }
        EACH(s, BATCH) {
            if (first + s >= SOURCES) continue;
            const offset from = source_offset(first + s);
            const tw_real share = IS_BACKWARD && !IS_MAX ? tw_reciprocal(divisor_of(args, span, from)) : 1;
            EACH(r, RESULTS) {
                const offset to = result_offset(r);
                const int position = IS_BACKWARD ? position_of(args, box, to) : position_of(args, span, from);
                if (touches(box, to, from)) fold(&results[r], &batch[s], position, share);
            }
        }
    }

    EACH(r, RESULTS) {
        const offset to = result_offset(r);
        const tw_real share = IS_BACKWARD || IS_MAX ? 1 : tw_reciprocal(divisor_of(args, box, to));
        EACH(i, VECTOR) results[r].values[i] *= share;
        EACH(i, IN_PAIRS ? VECTOR : 0) results[r].values[i] = tw_unpack(SOURCE.dtype, results[r].pairs, i);
        const tw_place place = place_of(args, RESULT, box, to, 0);
        tw_write_global(place.at, tw_pack(RESULT.dtype, results[r].values, VECTOR), VECTOR * RESULT.bytes, place.valid);
        if (!IS_BACKWARD) write_indices(args, box, to, results[r].positions);
    }
}
