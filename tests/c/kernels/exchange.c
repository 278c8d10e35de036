/* Two blocks of a cluster each reverse their 64 words of `in` through shared memory, then mix neighbours. Right unless
 * a fault is planted: out[i] = 3 * in[i ^ 63] + in[i ^ 62]. */
enum { WORDS = 64, BARRIER = 2 * 4 * WORDS };

TW_ENTRY_POINT(exchange) {
    const tw_shared base = tw_shared_base(), mine = base + 4 * tw_thread();
    const int word = tw_block() * WORDS + tw_thread();
    if (tw_thread() == 0) tw_barrier_init(base + BARRIER, 1);
    tw_cluster_sync();

    tw_copy_async(mine, args->in + 4 * (word + planted("global overrun")), 4, true);
    if (!planted("missing copy wait")) tw_copies_wait();
    if (!planted("divergence") || tw_lane() != 7) tw_block_sync();
    const tw_shared mirror = base + 4 * (tw_thread() ^ 63) + planted("misaligned");
    tw_bytes value = tw_read_shared(planted("shared overrun") ? mirror + BARRIER : mirror, 4);

    const tw_u32 neighbour = tw_shuffle_xor(value.word[0], 1);
    tw_write_shared(mine + 4 * WORDS, value, 4);
    if (!planted("missing wave sync")) tw_wave_sync();
    value.word[0] = 3 * value.word[0] + 2 * tw_read_shared((mine ^ 4) + 4 * WORDS, 4).word[0] - neighbour;
    if (planted("poison")) value = tw_read_shared(base + BARRIER + 8, 4);
    if (planted("array overrun")) value.word[0] = value.word[tw_lane()];
    if (planted("division by zero")) value.word[0] /= tw_lane();
    if (planted("conflicts")) tw_read_shared(base + tw_lane() % 2 * 128, 4);
    tw_write_global((planted("write to input") ? args->in : args->out) + 4 * word, value, 4, true);

    while (planted("endless poll") && tw_atomic_add((tw_u64 *)args->out + 64, 0) == 0) continue;
    if (tw_thread() != 0) return;
    if (planted("early exit") && tw_block() == 0) return;
    for (int i = 0; planted("early exit") && i < 2; i++) tw_read_coherent(args->in, 4); /* lets the other block go */
    tw_barrier_arrive_at(base + BARRIER + 8 * planted("no barrier"), tw_block() % 2 ^ 1);
    tw_barrier_wait(base + BARRIER, 0);
}
