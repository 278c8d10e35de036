/* How many heads' items run together: the *sections* of kernels/attention/work.h. */
#include "core/dtype.h"
#include "core/integer.h"
#include "ops/attention/gpu.h"

enum { SIZES_TRIED = 8, MOST_BLOCKS = 512, MOST_ROUNDS = 64 };
enum { ITEM_TOKENS = 64 }; /* an item's start and end take as long as streaming so many */

/* A tile of keys waits for the one before it, unless that started a while earlier. So there are as many heads between
 * them as the cache holds the queries and sums of. */
static int64_t relay_section_heads(const tw_attention_launch *it) {
    const tw_attention *attention = it->attention;
    const int64_t sequences =
        tw_attention_has(attention, TW_ATTENTION_CU_SEQLENS_Q) ? tw_term_planned(attention->sequences) : 1;
    const int64_t each = 2 * (attention->head_dim + attention->v_head_dim) + 4 * (int64_t)tw_tile_channels(it, false);
    return tw_max(1,
                  it->target->cache_bytes / 2 * sequences /
                      tw_max(each * tw_term_planned(attention->q_length) * (attention->heads / tw_owned_heads(it)), 1));
}

/* Where tiles differ in length, a section has as many heads as leave half the cache free. Otherwise it has one. */
static int64_t cached_heads(const tw_attention_launch *it) {
    const tw_attention *attention = it->attention;
    if (it->instance->relays && it->of_keys) return relay_section_heads(it);
    if (attention->left == TW_ATTENTION_FAR && attention->right == TW_ATTENTION_FAR && !tw_attention_surveys(attention))
        return 1;
    const int64_t group = attention->heads / attention->kv_heads;
    const int64_t tokens =
        it->of_keys ? group / it->shares * tw_term_planned(attention->q_length) : tw_term_planned(attention->kv_length);
    const int64_t bytes = tw_dtype_bytes(attention->dtype, tokens * (attention->head_dim + attention->v_head_dim));
    return tw_max(1, it->target->cache_bytes / 2 / tw_max(bytes, 1)) * (it->of_keys ? 1 : group / tw_pack_of(it));
}

static bool may_be_causal(const tw_attention *attention) {
    return (attention->right == 0 || tw_attention_surveys(attention)) && attention->left == TW_ATTENTION_FAR;
}

static int64_t tiles_of(const tw_attention_launch *it) {
    const tw_attention *attention = it->attention;
    const int64_t rows = tw_term_planned(it->of_keys ? attention->kv_length : attention->q_length) * tw_pack_of(it);
    return tw_max(tw_ceil_div(rows, tw_owned_rows(it->instance)), 1);
}

/* The last section needs enough work to outlast its longest causal tile: two rounds. */
tw_attention_sections tw_attention_cached_sections(const tw_attention_launch *it) {
    const int64_t last_heads = tw_ceil_div(2 * (int64_t)it->target->sms, tiles_of(it));
    return (tw_attention_sections){cached_heads(it), may_be_causal(it->attention) ? last_heads : 1};
}

/* Of the busiest block, as EACH_WORK deals out causal tiles. */
static int64_t most_tokens(const tw_attention_launch *it, tw_attention_sections sections, int64_t heads) {
    const int64_t last = tw_max(heads - sections.last_heads, 0) / sections.heads * sections.heads, tiles = tiles_of(it);
    const int64_t longest = tw_term_planned(it->of_keys ? it->attention->q_length : it->attention->kv_length);
    const int blocks = it->target->sms;
    int64_t tokens[MOST_BLOCKS] = {0}, most = 0;
    int place = 0; /* among two rounds, to and fro */
    for (int64_t first = 0; first <= last; first += sections.heads) {
        for (int64_t tile = 0; tile < tiles; tile++) {
            const int64_t length = tw_max(longest - tile * tw_owned_rows(it->instance) / tw_pack_of(it), 0);
            for (int64_t head = first; head < (first == last ? heads : first + sections.heads); head++) {
                tokens[place < blocks ? place : 2 * blocks - 1 - place] += length + ITEM_TOKENS;
                if (++place == 2 * blocks) place = 0;
            }
        }
    }
    for (int block = 0; block < blocks; block++) most = tw_max(most, tokens[block]);
    return most;
}

/* Sections whose items nearly fill whole rounds give the same few blocks the longest tiles every time, and up to 1.8
 * times their share. Of several sizes that the cache holds, one comes within a few percent of even. */
tw_attention_sections tw_attention_even_sections(const tw_attention_launch *it, int64_t heads) {
    tw_attention_sections cached = tw_attention_cached_sections(it);
    cached.heads = tw_min(cached.heads, tw_max(heads, 1));
    if (!may_be_causal(it->attention) || it->instance->relays || it->parts > 1 || cached.heads >= heads ||
        tw_attention_has(it->attention, TW_ATTENTION_CU_SEQLENS_Q) || it->target->sms > MOST_BLOCKS ||
        heads * tiles_of(it) > (int64_t)MOST_ROUNDS * it->target->sms)
        return cached;
    tw_attention_sections best = cached;
    int64_t least = INT64_MAX;
    for (int i = 0; i < SIZES_TRIED; i++) {
        const tw_attention_sections tried = {cached.heads - cached.heads * i / (2 * (int64_t)SIZES_TRIED),
                                             cached.last_heads};
        const int64_t tokens = most_tokens(it, tried, heads);
        if (tokens < least) least = tokens, best = tried;
    }
    return best;
}
