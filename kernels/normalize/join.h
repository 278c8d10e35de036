/* Merging the states of a line's threads: between lanes, between waves, and between a cluster's blocks, all in a fixed
 * order. Of a `state`, the first STATE_WORDS floats count. */
#ifndef NORMALIZE_JOIN_H
#define NORMALIZE_JOIN_H

enum { STATE_BYTES = STATE_WORDS == 3 ? 16 : 4 * STATE_WORDS };

typedef union {
    tw_bytes bytes;
    state value;
} state_words;

TW_DEVICE tw_bytes words_of(state value) {
    state_words both = {{{0, 0, 0, 0}}};
    both.value = value;
    return both.bytes;
}

TW_DEVICE state state_of(tw_bytes words) {
    state_words both = {{{0, 0, 0, 0}}};
    EACH(i, STATE_WORDS) both.bytes.word[i] = words.word[i];
    return both.value;
}

TW_DEVICE state from_lane(state value, int lane) {
    tw_bytes words = words_of(value);
    EACH(i, STATE_WORDS) words.word[i] = tw_shuffle(words.word[i], lane);
    return state_of(words);
}

TW_DEVICE state either(bool condition, state if_true, state if_false) {
    tw_bytes words = words_of(if_false);
    EACH(i, STATE_WORDS) words.word[i] = condition ? words_of(if_true).word[i] : words.word[i];
    return state_of(words);
}

TW_DEVICE state merged_from(tw_shared first, int count, int pitch) {
    state total = state_of(tw_read_shared(first, STATE_BYTES));
    EACH(i, count - 1) total = merged(total, state_of(tw_read_shared(first + (i + 1) * pitch, STATE_BYTES)));
    return total;
}

#if TW_CLUSTER > 1
/* Each block sends its entries to all. INBOX is (block, entry) of 16 bytes, after its barrier. */
enum { INBOX_PITCH = 16 * LINES * ACROSS };

TW_DEVICE void meet(void) {
    const tw_shared barrier = tw_shared_base() + INBOX;
    if (tw_thread() == 0) {
        tw_barrier_init(barrier, 1);
        tw_barrier_expect(barrier, TW_CLUSTER * INBOX_PITCH);
        tw_barrier_arrive(barrier);
    }
    tw_cluster_sync();
}

TW_DEVICE state of_cluster(state own, int entry) {
    const tw_shared barrier = tw_shared_base() + INBOX, inbox = barrier + 16 + 16 * entry;
    EACH(rank, TW_CLUSTER) {
        const tw_shared to = tw_address_in(rank, inbox + tw_block() % TW_CLUSTER * INBOX_PITCH);
        tw_send_shared(to, words_of(own), tw_address_in(rank, barrier));
    }
    tw_barrier_wait(barrier, 0);
    return merged_from(inbox, TW_CLUSTER, INBOX_PITCH);
}
#else
TW_DEVICE void meet(void) { tw_block_sync(); }
TW_DEVICE state of_cluster(state own, int entry) { return own; }
#endif

/* Between `lanes` lanes that are `spacing` apart. While a lane has several states, it gives half of them away at each
 * step, so that no merge is made twice. It ends with the totals of states `first` on, and this returns `first`. */
TW_DEVICE int merge_and_scatter(state *states, int count, int lanes, int spacing) {
    int first = 0;
    TW_UNROLL
    for (int apart = 1; apart < lanes; apart *= 2) {
        const int half = count / (2 * apart), other = tw_lane() ^ apart * spacing;
        const bool is_upper = other < tw_lane();
        EACH(i, half) {
            const state low = states[i], high = states[half + i];
            states[i] = merged(either(is_upper, high, low), from_lane(either(is_upper, low, high), other));
        }
        if (!half) states[0] = merged(states[0], from_lane(states[0], other));
        first += is_upper ? half : 0;
    }
    return first;
}

/* Gives each of `count` states, a power of two, its total over the `members` threads that are `spacing` apart. They are
 * the block's outer or inner digit. The table is (group of lanes, entry), with the totals as a last group. */
TW_DEVICE void join(state *states, int count, int members, int spacing, tw_shared table) {
    const int in_wave = tw_least(members, tw_most(1, TW_WAVE_SIZE / spacing)), groups = members / in_wave;
    if (groups == 1 && TW_CLUSTER == 1) {
        EACH(i, in_wave > 1 ? count : 0) {
            merge_and_scatter(states + i, 1, in_wave, spacing);
            states[i] = from_lane(states[i], tw_lane() & ~((in_wave - 1) * spacing)); /* lanes merged in other orders */
        }
        return;
    }

    const tw_u32 thread = tw_thread(), member = thread / spacing % members;
    const int teams = TW_THREADS / members, entries = count * teams, pitch = entries * STATE_BYTES;
    const tw_shared own = table + (spacing == 1 ? thread / members : thread % spacing) * STATE_BYTES;
    const int kept = merge_and_scatter(states, count, in_wave, spacing);
    EACH(i, tw_most(1, count / in_wave)) {
        const tw_shared at = own + member / in_wave * pitch + (kept + i) * teams * STATE_BYTES;
        if ((int)(member % in_wave) < count) tw_write_shared(at, words_of(states[i]), STATE_BYTES);
    }
    meet();
    TW_NO_UNROLL
    for (int entry = thread; entry < entries; entry += TW_THREADS) {
        const tw_shared first = table + entry * STATE_BYTES;
        const state total = of_cluster(merged_from(first, groups, pitch), entry);
        tw_write_shared(first + groups * pitch, words_of(total), STATE_BYTES);
    }
    tw_block_sync();
    EACH(i, count) states[i] = state_of(tw_read_shared(own + groups * pitch + i * teams * STATE_BYTES, STATE_BYTES));
}

#endif
