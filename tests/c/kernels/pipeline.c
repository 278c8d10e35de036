/* A small Hopper pipeline, right unless a fault is planted: out = x * x^T for a bf16 x of 64 x (64 * STEPS). */
enum { STEPS = 6, STAGES = 2, TILE = 64 * 128, STAGING = STAGES * TILE, FULL = STAGING + TILE, EMPTY = FULL + 16 };

TW_DEVICE void load(const tw_args *args, tw_shared base) {
    for (int step = 0; step < STEPS; step++) {
        const int slot = step % STAGES, phase = step / STAGES % 2, at[5] = {64 * step, 0, 0, 0, 0};
        tw_barrier_wait(base + EMPTY + 8 * slot, planted("loader's wrong phase") ? phase : phase ^ 1);
        tw_barrier_expect(base + FULL + 8 * slot, planted("too many bytes") ? TILE + 16 : TILE);
        const tw_shared stage = base + (planted("stage overrun") ? slot + STAGES : slot) * TILE;
        tw_box_load(stage, &args->maps[0], base + FULL + 8 * slot, 2, at, 0, false);
        tw_barrier_arrive(base + FULL + 8 * slot);
    }
}

TW_DEVICE void release(tw_shared empty) {
    if (tw_lane() == 0) tw_barrier_arrive(empty);
}

TW_DEVICE void multiply(const tw_args *args, tw_shared base, float *sums) {
    for (int step = 0; step < STEPS; step++) {
        const int slot = step % STAGES, phase = step / STAGES % 2;
        if (!planted("missing wait") || step != 3)
            tw_barrier_wait(base + FULL + 8 * slot, planted("multiplier's wrong phase") && step == 4 ? 1 : phase);
        if (tw_lane() == 0) tw_read_shared(base + slot * TILE + 16 * (tw_thread() / 32), 16); /* threads read it too */
        if (!planted("missing begin")) tw_mma_begin();
        for (int k = 0; k < 4; k++) {
            const tw_u32 descriptor[2] = {(base + slot * TILE + 32 * k) >> 4 | 1 << 16, 1024 >> 4 | 1 << 30};
            tw_mma(0, sums, descriptor, descriptor, step || k);
        }
        tw_mma_commit();
        if (!planted("unfenced read")) tw_proxy_fence();
        if (planted("early release")) release(base + EMPTY + 8 * slot);
        if (!planted("missing last multiply wait") || step < STEPS - 1) tw_mma_wait(0);
        if (!planted("early release")) release(base + EMPTY + 8 * slot);
    }
}

TW_DEVICE void store(const tw_args *args, tw_shared staging, const float *sums) {
    const int row = tw_thread() % 128 / 32 * 16 + tw_lane() % 16, at[5] = {0, 0, 0, 0, 0};
    for (int i = 0; i < 4; i++) {
        tw_bytes pairs;
        for (int j = 0; j < 4; j++) pairs.word[j] = tw_pack_bf16(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
        tw_write_matrices(staging + row * 128 + ((2 * i + tw_lane() / 16) ^ row % 8) * 16, pairs, false);
    }
    if (!planted("missing fence")) tw_proxy_fence();
    if (!planted("missing sync")) tw_group_sync(1, 128);
    if (tw_thread() != 128) return;
    tw_box_store(staging, &args->maps[1], 2, at, false);
    tw_box_stores_commit();
    if (!planted("missing store wait")) tw_box_stores_wait(0);
}

TW_ENTRY_POINT(pipeline) {
    const tw_shared base = tw_shared_base();
    if (tw_thread() < STAGES) {
        tw_barrier_init(base + FULL + 8 * tw_thread(), 1);
        tw_barrier_init(base + EMPTY + 8 * tw_thread(), 4);
    }
    tw_proxy_fence();
    if (!planted("missing start")) tw_block_sync();
    if (!planted("missing await")) tw_await_predecessor();
    if (tw_thread() < 128) {
        if (planted("greedy registers")) TW_GROW_REGISTERS(256);
        if (tw_thread() == 0) load(args, base);
        return;
    }
    float sums[32] = {0};
    multiply(args, base, sums);
    store(args, base + STAGING, sums);
}
