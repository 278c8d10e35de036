/* How attention's kernels share out the work. A block *owns* a tile of ROWS queries, and keys stream past it in steps
 * of STEP; for the gradients of k and v (OF_KEYS) it is the other way round. An item is one such tile of one head, or
 * one *part* of its steps.
 *
 * With few queries, the PACK heads that share a key head share a tile too: row r is head r % PACK of token r / PACK. */
#ifndef TW_ATTENTION_WORK_H
#define TW_ATTENTION_WORK_H

#include "attention/survey.h"

/* Tokens `begin` to `begin` + `count` - 1 of a batch row. */
typedef struct {
    int row, begin, count;
} token_range;

typedef struct {
    int sequence, head, part; /* the head counts among the owned side's, in packs or shares */
    token_range queries, keys;
    int diagonal;   /* the key that query 0 lines up with */
    int first_row;  /* of the tile, among the sequence's */
    int rows;       /* that the sequence has to write, which for keys include those past its length */
    int low, high;  /* an owned token t meets the streamed ones from t + low to t + high, */
    int streamed;   /* and below this */
    int begin, end; /* the streamed tokens that the tile may meet; `begin` is a multiple of STEP */
} work;

/* An entry of an integer table, which may hold anything, cut to a range. */
TW_DEVICE int read_entry(const tw_args *args, tw_view table, tw_index at, int least, int most) {
    const tw_i64 entry = tw_read_integer(args, table, &at);
    return tw_uniform((int)(entry < least ? least : entry > most ? most : entry));
}

/* The tokens before the first packed sequence, and after the last, are two more: number -1, and number `sequences`. */
TW_DEVICE int boundary(const tw_args *args, tw_view offsets, int sequence, int length) {
    return sequence < 0 ? 0 : sequence > args->sequences ? length : read_entry(args, offsets, sequence, 0, length);
}

TW_DEVICE token_range packed_tokens(const tw_args *args, tw_view offsets, int sequence, int length) {
    const int begin = boundary(args, offsets, sequence, length);
    const token_range tokens = {0, begin, tw_most(boundary(args, offsets, sequence + 1, length) - begin, 0)};
    return tokens;
}

enum { OWNS_PACKED = OF_KEYS ? HAS_CU_SEQLENS_K : HAS_CU_SEQLENS_Q };

/* Packed sequences take tiles in order, each from where its first token would lie plus one for every sequence before
 * it. That leaves room for all, and finding a tile's sequence is a search. */
TW_DEVICE int first_tile_of(const tw_args *args, int sequence) {
    const int begin = OF_KEYS ? boundary(args, CU_SEQLENS_K, sequence, args->kv_length)
                              : boundary(args, CU_SEQLENS_Q, sequence, args->q_length);
    return (tw_u32)begin * PACK / ROWS + sequence + 1;
}

TW_DEVICE int sequence_of_tile(const tw_args *args, int tile) {
    int sequence = -1;
    for (int last = args->sequences; sequence < last;) {
        const int middle = last - (last - sequence) / 2;
        if (first_tile_of(args, middle) <= tile)
            sequence = middle;
        else
            last = middle - 1;
    }
    return sequence;
}

/* False only where offsets fall: the search may then give a sequence its later tiles alone. */
TW_DEVICE bool has_first_tile(const tw_args *args, int sequence) {
    return sequence_of_tile(args, first_tile_of(args, sequence)) == sequence;
}

TW_DEVICE void find_tokens(const tw_args *args, work *w) {
    const token_range queries = {w->sequence, 0, args->q_length}, keys = {w->sequence, 0, args->kv_length};
    const bool is_real = !OWNS_PACKED || (w->sequence >= 0 && w->sequence < args->sequences);
    w->queries = HAS_CU_SEQLENS_Q ? packed_tokens(args, CU_SEQLENS_Q, w->sequence, args->q_length) : queries;
    w->keys = HAS_CU_SEQLENS_K ? packed_tokens(args, CU_SEQLENS_K, w->sequence, args->kv_length) : keys;
    w->rows = OF_KEYS ? w->keys.count : w->queries.count * PACK;
    if (HAS_KV_LENGTHS && is_real) w->keys.count = read_entry(args, KV_LENGTHS, w->sequence, 0, w->keys.count);
    w->diagonal = IS_TOP_LEFT ? 0 : w->keys.count - w->queries.count;
    int above = args->right + w->diagonal, below = args->left - w->diagonal;
    if (IS_SURVEYED && is_real) {
        above = read_entry(args, HULL, w->sequence * BOUNDS + ABOVE, -NO_BOUND, above);
        below = read_entry(args, HULL, w->sequence * BOUNDS + BELOW, -NO_BOUND, below);
        w->keys.count = read_entry(args, HULL, w->sequence * BOUNDS + OF_KEY, 0, w->keys.count);
    }
    w->low = OF_KEYS ? -above : -below, w->high = OF_KEYS ? below : above;
    w->streamed = !is_real ? 0 : OF_KEYS ? w->queries.count : w->keys.count;
}

enum { HAS_LOW = IS_SURVEYED || (OF_KEYS ? HAS_RIGHT : HAS_LEFT) };
enum { HAS_HIGH = IS_SURVEYED || (OF_KEYS ? HAS_LEFT : HAS_RIGHT) };
enum { CUTS_KEYS = IS_SURVEYED || HAS_KV_LENGTHS };

/* Steps that the band hides from the whole tile are skipped, unless their gradient must be written. */
TW_DEVICE void find_steps(const tw_args *args, work *w) {
    const int first = (tw_u32)w->first_row / PACK, last = (tw_u32)(tw_least(w->first_row + ROWS, w->rows) - 1) / PACK;
    w->begin = HAS_LOW ? (tw_u32)tw_most(first + w->low, 0) / STEP * STEP : 0;
    w->end = HAS_HIGH ? tw_least(last + w->high + 1, w->streamed) : w->streamed;
    if (OF_KEYS && CUTS_KEYS && w->first_row >= w->keys.count) w->end = 0;
    if (WRITES_DMASK) w->begin = 0, w->end = args->kv_length;
    if (!SPLITS) return;
    const int steps = (tw_u32)tw_most(w->end - w->begin + STEP - 1, 0) / STEP, parts = args->parts;
    const int size = (tw_u32)(steps + parts - 1) / parts * STEP;
    w->begin += w->part * size;
    w->end = tw_least(w->end, w->begin + size);
}

/* Items go through *sections* of heads whose streamed side the cache holds, and in each from the longest tiles to the
 * shortest. False for an item with no rows. */
TW_DEVICE bool find_work(const tw_args *args, tw_u32 item, work *w) {
    if (item >= (tw_u32)args->items) return false;
    const tw_u32 whole_items = args->all_heads * args->tiles;
    w->part = SPLITS ? item / whole_items : 0;
    if (SPLITS) item %= whole_items;
    const tw_u32 first_head =
        tw_least(item / (args->section_heads * args->tiles) * args->section_heads, args->last_section);
    const tw_u32 heads = first_head == (tw_u32)args->last_section ? args->all_heads - first_head : args->section_heads;
    const tw_u32 within = item - first_head * args->tiles, head = first_head + within % heads;
    int tile = OF_KEYS ? within / heads : args->tiles - 1 - within / heads;
    w->head = OWNS_PACKED ? head : head % args->owned_heads;
    w->sequence = OWNS_PACKED ? sequence_of_tile(args, tile) : head / args->owned_heads;
    if (OWNS_PACKED) tile -= first_tile_of(args, w->sequence);
    w->first_row = tile * ROWS;
    find_tokens(args, w);
    if (tile < 0 || w->first_row >= w->rows) return false;
    find_steps(args, w);
    return true;
}

/* Runs the statement after it for each of the block's items. Blocks take them to and fro, which evens out their shares.
 */
#define EACH_WORK(w) \
    work w; \
    TW_NO_UNROLL \
    for (int round = 0; round * tw_blocks() < args->items; round++) \
        if (find_work(args, round * tw_blocks() + (round & 1 ? tw_blocks() - 1 - tw_block() : tw_block()), &w))

/* ---- Corners of tiles, in views of (batch and head, token, channel) ---- */

TW_DEVICE tw_point query_corner(const tw_args *args, work w, int pack, int row) {
    return tw_point_at((tw_index)w.queries.row * (args->heads / PACK) + pack, w.queries.begin * PACK + row, 0);
}

TW_DEVICE tw_point key_corner(const tw_args *args, work w, int kv_head, int key) {
    return tw_point_at((tw_index)w.keys.row * args->kv_heads + kv_head, w.keys.begin + key, 0);
}

/* An item of keys meets all the heads of its group, or those of one *share* of it. */
TW_DEVICE int streamed_heads(const tw_args *args) { return OF_KEYS ? args->share_heads : 1; }

TW_DEVICE int kv_head_of(const tw_args *args, work w) {
    return PACK > 1 ? w.head : (tw_u32)(w.head * streamed_heads(args)) / args->group;
}

#endif
