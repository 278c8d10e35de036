#include "cpu/strided.h"

#include "cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

int tw_loops_simplify(tw_loop *loops, int count) {
    for (int i = 1; i < count; i++) {
        tw_loop moved = loops[i];
        int j = i;
        for (; j > 0; j--) {
            int64_t order = llabs(loops[j - 1].from_stride) - llabs(moved.from_stride);
            if (order < 0 || (order == 0 && loops[j - 1].to_stride <= moved.to_stride)) break;
            loops[j] = loops[j - 1];
        }
        loops[j] = moved;
    }
    int kept = 0;
    for (int i = 0; i < count; i++) {
        tw_loop *inner = &loops[kept ? kept - 1 : 0];
        if (kept && loops[i].to_stride == inner->extent * inner->to_stride &&
            loops[i].from_stride == inner->extent * inner->from_stride)
            inner->extent *= loops[i].extent;
        else
            loops[kept++] = loops[i];
    }
    return kept;
}

/* A matrix at a time: its columns are the loop that writes the closest, and its rows the one that reads the closest. */
void tw_copy_strided(tw_loop *loops, int count, char *to, tw_dtype to_dtype, char *from, tw_dtype from_dtype) {
    count = tw_loops_simplify(loops, count);
    while (count < 2) loops[count++] = (tw_loop){1, INT32_MAX, 0};
    int closest = 0;
    for (int i = 1; i < count; i++)
        if (loops[i].extent > 1 && llabs(loops[i].to_stride) < llabs(loops[closest].to_stride)) closest = i;
    const tw_loop columns = loops[closest];
    memmove(loops + 1, loops, (size_t)closest * sizeof *loops);
    const tw_loop rows = loops[1];

    const int64_t to_bytes = (int64_t)tw_dtype_size(to_dtype), from_bytes = (int64_t)tw_dtype_size(from_dtype);
    const tw_cpu_kernels *kernels = TW_FOR_LEVEL(tw_cpu_kernels);

    /* Cutting the rows of a matrix into panels is a transposition of short runs, and takes a third loop. */
    const bool cuts_panels = count > 2 && to_dtype == from_dtype && columns.to_stride == 1 &&
                             columns.from_stride == 1 && columns.extent * to_bytes == kernels->panel_bytes &&
                             rows.from_stride == columns.extent && loops[2].to_stride == columns.extent;
    int64_t index[TW_MAX_LOOPS];
    for (int i = 2; i < count; i++) index[i] = 0;
    for (;;) {
        if (cuts_panels)
            kernels->transpose_runs(rows.extent, loops[2].extent, to, rows.to_stride * to_bytes, from,
                                    loops[2].from_stride * to_bytes);
        else
            tw_matrix_copy(rows.extent, columns.extent, (tw_matrix){to, to_dtype, rows.to_stride, columns.to_stride},
                           (tw_matrix){from, from_dtype, rows.from_stride, columns.from_stride});
        int i = cuts_panels ? 3 : 2;
        for (; i < count && ++index[i] == loops[i].extent; i++) {
            index[i] = 0;
            to -= (loops[i].extent - 1) * loops[i].to_stride * to_bytes;
            from -= (loops[i].extent - 1) * loops[i].from_stride * from_bytes;
        }
        if (i == count) return;
        to += loops[i].to_stride * to_bytes;
        from += loops[i].from_stride * from_bytes;
    }
}
