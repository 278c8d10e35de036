/* Joins the parts of attention whose keys were split. Each part has its own softmax's output and LSE, and weighs
 * exp(its LSE - the whole's). A thread takes VECTOR channels of one query and head, and adds the parts in order.
 *
 * PARTS, PART_LSES: (part, ...) of OUT (query, channel) and LSE (query), where a query is (batch, token, head). */
#include "tile/api.h"

TW_DEVICE float lse_of_part(const tw_args *args, int part, tw_index query) {
    const tw_index at[2] = {part, query};
    return part < args->parts ? tw_read(args, PART_LSES, at) : -TW_INFINITY;
}

/* Parts whose reads are in flight at once. */
enum { TOGETHER = 8 };

TW_KERNEL(attention_merge) {
    const tw_i64 thread = (tw_i64)tw_block() * TW_THREADS + tw_thread();
    const tw_index query = (tw_index)(thread / VECTORS), channel = (tw_index)(thread % VECTORS * VECTOR);
    float high = -TW_INFINITY, total = 0, sums[VECTOR] = {0};
    tw_follow_predecessor();
    TW_NO_UNROLL
    for (int first = 0; first < args->parts; first += TOGETHER) {
        float lses[TOGETHER], values[TOGETHER][VECTOR], higher = high;
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            lses[i] = lse_of_part(args, first + i, query);
            tw_read_values(args, PARTS, tw_point_at(first + i, query, channel), VECTOR, values[i]);
        }
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) higher = tw_maximum(higher, lses[i]);
        if (higher == -TW_INFINITY) continue;
        TW_UNROLL
        for (int i = -1; i < TOGETHER; i++) { /* first the sums so far */
            const float weight = tw_exp((i < 0 ? high : lses[i]) - higher);
            total = i < 0 ? total * weight : total + weight;
            TW_UNROLL
            for (int c = 0; c < VECTOR; c++) sums[c] = i < 0 ? sums[c] * weight : tw_fma(values[i][c], weight, sums[c]);
        }
        high = higher;
    }
    TW_UNROLL
    for (int c = 0; c < VECTOR; c++) sums[c] = total == 0 ? 0 : sums[c] * tw_reciprocal(total);
    const tw_index at[2] = {query, channel};
    const tw_place to = tw_locate(args, OUT, at);
    tw_write_global(to.at, tw_pack(OUT.dtype, sums, VECTOR), VECTOR * OUT.bytes, to.valid);
    if (HAS_LSE && channel == 0) tw_write(args, LSE, at, high + 0.69314718f * tw_log2(total));
}
