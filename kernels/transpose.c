/* A copy through a tile of shared memory, for two layouts that are contiguous along different axes.
 *
 * FROM: (tile, column of COLUMNS, row of ROWS), read in vectors of READ_VECTOR.
 * TO:   (tile, row of ROWS, column of COLUMNS), written in vectors of WRITE_VECTOR.
 *
 * The tile holds FROM's type. It lies *along* one side, which moves whole vectors; the other side goes *across* it,
 * element by element. Its lines are cut into slabs that span the banks once, and pieces of GRAIN bytes are swizzled so
 * that the lanes going across meet different banks. */
#include "tile/api.h"

enum { SLAB_BYTES = 128, SECTOR_BYTES = 32 };

typedef struct {
    tw_u32 lines, length, vector;
    tw_u32 span; /* the vectors of a line that neighbouring threads take */
    bool is_along;
} side;

TW_CONSTANT side reading = {COLUMNS, ROWS, READ_VECTOR, READ_SPAN, LIES_ALONG_READS};
TW_CONSTANT side writing = {ROWS, COLUMNS, WRITE_VECTOR, WRITE_SPAN, !LIES_ALONG_READS};

enum { READS = ROWS * COLUMNS / READ_VECTOR, WRITES = ROWS * COLUMNS / WRITE_VECTOR };

typedef struct {
    tw_u32 line, element;
} spot;

/* Where this thread's nth vector starts. If passes of the block tile the lines evenly, a constant takes it there from
 * the first, which saves most of the index arithmetic. */
TW_DEVICE spot spot_of(side s, tw_u32 n) {
    const bool is_even = TW_THREADS % s.span == 0 && s.lines * s.span % TW_THREADS == 0;
    const tw_u32 i = (tw_u32)tw_thread() % TW_THREADS + (is_even ? 0 : n * TW_THREADS), run = i / s.span;
    const tw_u32 ahead = is_even ? n * TW_THREADS / s.span : 0;
    const spot result = {run % s.lines + ahead % s.lines,
                         ((run / s.lines + ahead / s.lines) * s.span + i % s.span) * s.vector};
    return result;
}

TW_DEVICE tw_place place_of(const tw_args *args, tw_view view, spot at) {
    return tw_locate_point(args, view, tw_point_at(tw_block(), at.line, at.element));
}

TW_DEVICE tw_shared in_tile(side s, spot at, tw_u32 ahead) {
    const side along = LIES_ALONG_READS ? reading : writing, across = LIES_ALONG_READS ? writing : reading;
    const tw_u32 line = s.is_along ? at.line : at.element, element = s.is_along ? at.element + ahead : at.line;
    const tw_u32 byte = element * FROM.bytes, swizzle = line / across.vector * GRAIN;
    const tw_u32 slab = byte / SLAB_BYTES * along.lines + line + (s.is_along ? 0 : ahead);
    return tw_shared_base() + slab * SLAB_BYTES + (byte ^ swizzle) % SLAB_BYTES;
}

/* The elements of a vector that lie together in the tile. */
TW_DEVICE int together(side s) { return s.is_along ? tw_least(s.vector, GRAIN / FROM.bytes) : 1; }

TW_DEVICE bool has_nth(int vectors, int n) {
    return (n + 1) * TW_THREADS <= vectors || n * TW_THREADS + tw_thread() < vectors;
}

/* A line that starts within a sector is rotated, so that every wave's store but its last fills whole sectors. Evenly
 * spaced lines repeat their alignment, so a thread works out only a few rotations. */
TW_DEVICE spot spot_to_write(const tw_args *args, int n) {
    const int period = tw_most(1, SECTOR_BYTES / TO.bytes * WRITE_SPAN / TW_THREADS);
    const spot start = {spot_of(writing, n % period).line, 0};
    const tw_u32 to_boundary = (0 - (tw_u32)(tw_u64)place_of(args, TO, start).at) % SECTOR_BYTES / TO.bytes;
    spot at = spot_of(writing, n);
    if (ROTATES) at.element = (at.element + to_boundary / WRITE_VECTOR * WRITE_VECTOR) % COLUMNS;
    return at;
}

TW_KERNEL(transpose) {
    tw_bytes vectors[(READS + TW_THREADS - 1) / TW_THREADS];
    tw_await_predecessor();

    TW_UNROLL
    for (int n = 0; n * TW_THREADS < READS; n++) {
        const tw_place place = place_of(args, FROM, spot_of(reading, n));
        vectors[n] = tw_read_global(place.at, READ_VECTOR * FROM.bytes, place.valid);
    }
    tw_admit_successor();

    TW_UNROLL
    for (int n = 0; n * TW_THREADS < READS; n++) {
        const int bytes = together(reading) * FROM.bytes;
        if (!has_nth(READS, n)) continue;
        TW_UNROLL
        for (int i = 0; i < READ_VECTOR; i += together(reading))
            tw_write_shared(in_tile(reading, spot_of(reading, n), i), tw_extract(vectors[n], i * FROM.bytes, bytes),
                            bytes);
    }
    tw_block_sync();

    TW_UNROLL
    for (int n = 0; n * TW_THREADS < WRITES; n++) {
        const int bytes = together(writing) * FROM.bytes;
        if (!has_nth(WRITES, n)) continue;
        const spot at = spot_to_write(args, n);
        tw_bytes vector = tw_word(0);
        TW_UNROLL
        for (int i = 0; i < WRITE_VECTOR; i += together(writing))
            tw_insert(&vector, i * FROM.bytes, tw_read_shared(in_tile(writing, at, i), bytes), bytes);
        const tw_place place = place_of(args, TO, at);
        tw_write_global(place.at, tw_cast(TO.dtype, FROM.dtype, vector, WRITE_VECTOR), WRITE_VECTOR * TO.bytes,
                        place.valid);
    }
}
