/* A pair of Blackwell blocks, right unless a fault is planted: out (256 x 32) = a b^T, for `in` of bf16 rows of 16,
 * first a's and then b's. Four waves put their block's rows of a in tensor memory, and its half of b in shared memory.
 */
enum { N = 32, B_TILE = 0, READY = 1024, DONE = READY + 8, ADDRESS = DONE + 16, A_COLUMN = N };

TW_DEVICE tw_u32 word_of_row(const tw_args *args, int row, int word) {
    return tw_read_global(args->in + 32 * row + 4 * word, 4, true).word[0];
}

TW_DEVICE void put_operands(const tw_args *args, tw_shared base, tw_u32 memory, int wave) {
    for (int lane = 32 * wave; lane < 32 * wave + 32; lane += 16) {
        tw_u32 words[4];
        for (int i = 0; i < 4; i++)
            words[i] =
                word_of_row(args, 128 * tw_block() + lane + tw_lane() / 4 + i % 2 * 8, tw_lane() % 4 + i / 2 * 4);
        tw_tensor_write(memory + (lane << 16) + A_COLUMN, words, 4, true);
    }
    const int row = tw_thread() / 8, word = tw_thread() % 8;
    const tw_bytes b = {{word_of_row(args, 256 + N / 2 * tw_block() + row, word), 0, 0, 0}};
    tw_write_shared(base + B_TILE + word / 4 * 256 + row * 16 + word % 4 * 4, b, 4);
    if (!planted("missing proxy fence")) tw_proxy_fence();
    if (!planted("missing write wait")) tw_tensor_writes_wait();
    if (!planted("missing fence before")) tw_tensor_fence_before();
    tw_wave_sync();
    if (tw_lane() == 0) tw_barrier_arrive_at(base + READY, planted("leader does not wait") ? tw_block() : 0);
}

TW_DEVICE void issue(const tw_args *args, tw_shared base, tw_u32 memory) {
    const tw_u32 n = planted("odd width") ? 24 : N, version = planted("Hopper's descriptor") ? 0 : 1 << 14;
    const tw_tensor_atom atom = {.kind = TW_KIND_F16,
                                 .instruction = 0x490 | n >> 3 << 17 | 256 >> 4 << 24,
                                 .d = memory - (planted("stray columns") ? N : 0),
                                 .a = {memory + A_COLUMN},
                                 .b = {(base + B_TILE) >> 4 | 256 >> 4 << 16, 128 >> 4 | version},
                                 .holds_a = true};
    if (tw_block() == 0) tw_barrier_wait(base + READY, 0);
    tw_tensor_fence_after();
    tw_tensor_multiply(atom, false);
    tw_tensor_commit(base + DONE, 3);
    if (planted("early read")) tw_barrier_arrive_at(base + DONE + 8, 0), tw_barrier_arrive_at(base + DONE + 8, 1);
}

TW_DEVICE void take_sums(const tw_args *args, tw_shared base, tw_u32 memory, int wave) {
    tw_barrier_wait(base + DONE + (planted("early read") ? 8 : 0), 0);
    if (!planted("missing fence after")) tw_tensor_fence_after();
    for (int lane = 32 * wave; lane < 32 * wave + 32; lane += 16) {
        tw_u32 words[16];
        tw_tensor_read(memory + ((planted("other quarter") ? lane ^ 32 : lane) << 16), words, 16);
        if (!planted("missing read wait")) tw_tensor_reads_wait();
        for (int i = 0; i < 16; i++) {
            const int row = 128 * tw_block() + lane + tw_lane() / 4 + i / 2 % 2 * 8;
            const tw_bytes sum = {{words[i], 0, 0, 0}};
            tw_write_global(args->out + 4 * (row * N + i / 4 * 8 + tw_lane() % 4 * 2 + i % 2), sum, 4, true);
        }
    }
    tw_tensor_fence_before();
}

TW_ENTRY_POINT(tensor_pair) {
    const tw_shared base = tw_shared_base();
    const int wave = tw_wave();
    if (wave == 0) tw_tensor_allocate(base + ADDRESS, TW_TENSOR_COLUMNS);
    if (tw_thread() == 0) {
        tw_barrier_init(base + READY, planted("leader does not wait") ? 4 : 8);
        tw_barrier_init(base + DONE, 1);
        tw_barrier_init(base + DONE + 8, 1);
    }
    tw_cluster_sync();
    const tw_u32 memory = tw_read_shared(base + ADDRESS, 4).word[0];
    if (wave < 4) put_operands(args, base, memory, wave), take_sums(args, base, memory, wave);
    if (tw_thread() == 128 && tw_block() == planted("follower issues")) issue(args, base, memory);
    if (!planted("early free")) tw_cluster_sync();
    tw_tensor_fence_after();
    if (wave == 0 && !planted("never freed")) tw_tensor_free(memory, TW_TENSOR_COLUMNS);
    if (planted("early free")) tw_cluster_sync();
}
