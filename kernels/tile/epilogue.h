/* Applying the bound epilogue expression to sums, where they lie in registers. The prelude defines
 * TW_EACH_TENSOR(X) as X(number, view) for each tensor that the expression reads, and TW_EPILOGUE_WORDS as the
 * registers that they take for two sums. TW_EACH_SIDE_RESULT(X) is the same for those that it assigns. */
#ifndef TW_TILE_EPILOGUE_H
#define TW_TILE_EPILOGUE_H

#include "tile/inbox.h"

/* Sums are swept in batches, and the tensors are read one batch ahead, as far as registers allow. */
enum { TW_BATCH_WORDS = TW_MOST_REGISTERS - TW_MOST_VALUES < 80 ? 32 : 64 };
enum { TW_BATCH = 32 * TW_EPILOGUE_WORDS <= TW_BATCH_WORDS ? 32 : 16 * TW_EPILOGUE_WORDS <= TW_BATCH_WORDS ? 16 : 8 };

/* One tensor's elements for a batch, as they came from memory. Entry i is the vector that starts at sum i. */
typedef struct {
    tw_bytes vectors[TW_BATCH];
} tw_tensor_batch;

/* How many sums back the same vector of a broadcast tensor was read, or 0. */
TW_DEVICE int tw_repeats(tw_sums sums, tw_view view, int first, int i) {
    tw_cell cell = tw_value_offset(sums, first + i);
    TW_UNROLL
    for (int back = 1; back <= 2 * sums.run; back *= 2) {
        if (back > i || back < tw_tensor_vector(sums, view)) continue;
        tw_cell earlier = tw_value_offset(sums, first + i - back);
        if ((view.ignores_rows || earlier.row == cell.row) && (view.step == 0 || earlier.column == cell.column))
            return back;
    }
    return 0;
}

/* Where sums lie in quads, a 16-bit tensor is better read 16 bytes to a lane, which takes a quarter of the accesses,
 * and then dealt out. 16 sums are two rows of 32 columns. */
TW_DEVICE bool tw_is_dealt(tw_sums sums, tw_view view) {
    return view.bytes == 2 && view.vector == 8 && view.step == 1 && !view.ignores_rows && TW_BATCH % 16 == 0 &&
           sums.column_atoms * sums.values % 16 == 0 && tw_lies_in_quads(sums) && tw_value_offset(sums, 6).column == 8;
}

/* Transposes four words over four neighbouring lanes. */
TW_DEVICE tw_bytes tw_deal(tw_bytes words) {
    TW_UNROLL
    for (int i = 0; i < 4; i++) {
        const int bit = 1 + i / 2, low = i % 2 * (3 - bit), high = low + bit;
        const bool is_upper = tw_lane() & bit;
        tw_u32 theirs = tw_shuffle_xor(is_upper ? words.word[low] : words.word[high], bit);
        words.word[low] = is_upper ? theirs : words.word[low];
        words.word[high] = is_upper ? words.word[high] : theirs;
    }
    return words;
}

TW_DEVICE void tw_deal_tensor(tw_sums sums, tw_view view, tw_tensor_batch *batch) {
    if (!tw_is_dealt(sums, view)) return;
    TW_UNROLL
    for (int i = 0; i < TW_BATCH / 8; i++) {
        const int first = i / 2 * 16 + i % 2 * 2;
        const tw_bytes words = tw_deal(batch->vectors[first]);
        TW_UNROLL
        for (int j = 0; j < 4; j++) batch->vectors[first + 4 * j] = tw_word(words.word[j]);
    }
}

/* `corner` is where the thread's first sum lies. If the view steps evenly, an address is its row's and a constant. */
TW_DEVICE tw_place tw_locate_sum(const tw_args *args, tw_view view, tw_point origin, tw_cell corner, tw_cell ahead) {
    const tw_point start = tw_moved(origin, view.ignores_rows ? 0 : corner.row + ahead.row, corner.column);
    tw_place place = tw_locate_point(args, view, tw_moved(start, 0, view.step ? ahead.column : 0));
    if (view.step == 1) place.at = (char *)((tw_u64)tw_locate_point(args, view, start).at + ahead.column * view.bytes);
    return place;
}

TW_DEVICE void tw_read_tensor(const tw_args *args, tw_sums sums, tw_view view, bool is_needed, tw_point origin,
                              tw_cell corner, int first, int end, tw_tensor_batch *batch) {
    const bool is_dealt = tw_is_dealt(sums, view);
    const int vector = tw_tensor_vector(sums, view), bytes = is_dealt ? 16 : vector * view.bytes;
    if (is_dealt) corner.column += tw_lane() % 4 * 6;
    TW_UNROLL
    for (int i = 0; i < TW_BATCH; i += vector) {
        if (first + i >= end) break;
        if (is_dealt && i % 16 >= 4) continue;
        const int back = tw_repeats(sums, view, first, i);
        const tw_place from = tw_locate_sum(args, view, origin, corner, tw_value_offset(sums, first + i));
        batch->vectors[i] = back ? batch->vectors[i - back] : tw_read_global(from.at, bytes, is_needed && from.valid);
    }
}

/* Starts to read those that are neither held nor boxed. */
TW_DEVICE void tw_read_tensors(const tw_args *args, tw_sums sums, const tw_inbox *inbox, tw_point origin,
                               tw_cell corner, int first, int end, tw_tensor_batch *batches) {
#define TW_READ_TENSOR(t, view) \
    if (t != TW_BOXED_TENSOR && !(inbox && tw_is_held(sums, view))) \
        tw_read_tensor(args, sums, view, tw_epilogue_needs(args, t), origin, corner, first, end, &batches[t]);
    TW_EACH_TENSOR(TW_READ_TENSOR)
}

/* The elements in each entry of a tensor's batch. */
TW_DEVICE int tw_batch_vector(tw_tile out, tw_sums sums, int tensor, tw_view view) {
    return tensor == TW_BOXED_TENSOR ? tw_store_run(out, sums) : tw_tensor_vector(sums, view);
}

/* Completes a tensor's batch, from wherever it waits. */
TW_DEVICE void tw_collect_tensor(tw_tile out, tw_sums sums, const tw_values *values, int tensor, tw_view view,
                                 const tw_inbox *inbox, int first, int end, tw_tensor_batch *batch) {
    const int count = tw_subtile_values(out.layout);
    if (tensor != TW_BOXED_TENSOR && !(inbox && tw_is_held(sums, view))) {
        tw_deal_tensor(sums, view, batch);
        return;
    }
    TW_UNROLL
    for (int i = 0; i < TW_BATCH; i += tw_batch_vector(out, sums, tensor, view)) {
        const int value = first + i;
        if (value >= end) break;
        if (tensor == TW_BOXED_TENSOR)
            batch->vectors[i] = tw_read_run(out, sums, tw_subtile_buffer(out, values, value / count), value % count);
        else if (tw_repeats(sums, view, first, i))
            batch->vectors[i] = batch->vectors[i - tw_repeats(sums, view, first, i)];
        else
            batch->vectors[i] = tw_held_vector(sums, view, inbox->held[tensor], value);
    }
}

TW_DEVICE tw_real tw_tensor_value(tw_view view, const tw_tensor_batch *batch, int vector, int i) {
    return tw_unpack(view.dtype, batch->vectors[i - i % vector], i % vector);
}

/* A gate's product follows the sums in their array, and the epilogue's tensors in theirs. */
TW_DEVICE tw_real tw_gate_of(tw_sums sums, const tw_sum *from, int i) {
#ifdef TW_EPILOGUE_HAS_GATE
    return from[tw_value_count(sums) + i];
#else
    return 0;
#endif
}

/* A side result goes straight from the registers, as a tensor comes. Dealing is its own inverse. */
TW_DEVICE void tw_write_side_result(const tw_args *args, tw_sums sums, tw_view view, tw_point origin, tw_cell corner,
                                    int first, int end, const tw_real *batch) {
    const bool is_dealt = tw_is_dealt(sums, view);
    const int vector = tw_tensor_vector(sums, view);
    if (is_dealt) corner.column += tw_lane() % 4 * 6;
    TW_UNROLL
    for (int i = 0; i < TW_BATCH; i += vector) {
        if (first + i >= end) break;
        if (is_dealt && i % 16 >= 4) continue;
        tw_bytes data = tw_pack(view.dtype, batch + i, vector);
        TW_UNROLL
        for (int j = 1; j < 4 && is_dealt; j++) data.word[j] = tw_pack(view.dtype, batch + i + 4 * j, vector).word[0];
        const tw_place to = tw_locate_sum(args, view, origin, corner, tw_value_offset(sums, first + i));
        tw_write_global(to.at, is_dealt ? tw_deal(data) : data, is_dealt ? 16 : vector * view.bytes, to.valid);
    }
}

/* Stores `count` of the sums `from`, from number `begin`, which are whole subtiles; `deferred` is as for tw_store_some,
 * and `inbox` may be null. Each subtile leaves as soon as it is ready, which frees its registers and overlaps its write
 * with the next one's arithmetic. */
TW_DEVICE void tw_store_range(const tw_args *args, tw_tile out, tw_sums sums, const tw_values *values,
                              const tw_sum *from, const tw_inbox *inbox, tw_point origin, int begin, int count,
                              tw_bytes *deferred) {
    const tw_cell corner = tw_value_cell(sums, values, 0);
    tw_tensor_batch batches[2][TW_EPILOGUE_TENSORS + 1];
    tw_outgoing outgoing;
    outgoing.sums = from;
    if (out.has_expression) tw_read_tensors(args, sums, inbox, origin, corner, begin, begin + count, batches[0]);
    TW_UNROLL
    for (int done = 0, now = 0; done < count; done += TW_BATCH, now ^= 1) {
        const int first = begin + done, end = begin + tw_least(done + TW_BATCH, count);
        if (out.has_expression) {
            tw_read_tensors(args, sums, inbox, origin, corner, end, begin + count, batches[now ^ 1]);
#define TW_COLLECT_TENSOR(t, view) tw_collect_tensor(out, sums, values, t, view, inbox, first, end, &batches[now][t]);
            TW_EACH_TENSOR(TW_COLLECT_TENSOR)
            tw_real sides[TW_SIDE_RESULTS + 1], side_batches[TW_SIDE_RESULTS + 1][TW_BATCH];
            (void)side_batches;
            TW_UNROLL
            for (int i = 0; i < TW_BATCH; i++) {
                if (first + i >= end) break;
#define TW_TENSOR_VALUE(t, view) tw_tensor_value(view, &batches[now][t], tw_batch_vector(out, sums, t, view), i),
                const tw_real tensors[] = {TW_EACH_TENSOR(TW_TENSOR_VALUE) tw_gate_of(sums, from, first + i)};
                outgoing.results[first + i] = tw_epilogue(args, from[first + i], tensors, sides);
#define TW_KEEP_SIDE(s, view) side_batches[s][i] = sides[s];
                TW_EACH_SIDE_RESULT(TW_KEEP_SIDE)
            }
#define TW_WRITE_SIDE(s, view) tw_write_side_result(args, sums, view, origin, corner, first, end, side_batches[s]);
            TW_EACH_SIDE_RESULT(TW_WRITE_SIDE)
        }
        tw_store_some(args, out, sums, values, &outgoing, origin, first, end, TW_BATCH, deferred);
    }
}

/* As tw_store, for a kernel that keeps an inbox and has waited for its boxed tensor. */
TW_DEVICE void tw_store_with(const tw_args *args, tw_tile out, tw_sums sums, const tw_values *values, tw_point origin,
                             const tw_inbox *inbox) {
    TW_DEMAND(out.stores, tw_store_needs_a_tile_with_sums);
    TW_DEMAND(tw_takes_sums(out, sums), tw_store_needs_sums_of_the_crew_and_the_shape_that_the_tile_names);
    tw_check_taken(values);
    tw_store_range(args, out, sums, values, values->at, inbox, origin, 0, tw_value_count(sums), 0);
}

/* Stores taken values, through the tile's epilogue if it has one. `origin` is where the corner of the sums goes. */
TW_DEVICE void tw_store(const tw_args *args, tw_tile out, tw_sums sums, const tw_values *values, tw_point origin) {
    tw_store_with(args, out, sums, values, origin, 0);
}

#endif
