/* Runs one TMA or wgmma instruction on shared memory that starts as a copy of `in`, and writes out what came of it.
 *
 *     option   0      1     2        3      4 to 8     9 to 11
 *     a box    mode   rank  address  bytes  origin     filter tap
 *     wgmma    mode   atom  A's descriptor  B's (4, 5)
 */
enum { LOAD, LOAD_IM2COL, STORE, MULTIPLY };
enum { SHARED_BYTES = 32768, SUMS = 16 };

TW_DEVICE void multiply(const tw_args *args, int atom, tw_shared base) {
    const tw_u32 *option = (const tw_u32 *)args->option;
    const tw_u32 a[2] = {option[2] + (base >> 4), option[3]}, b[2] = {option[4] + (base >> 4), option[5]};
    const tw_bytes registers = tw_read_shared(base + 16 * tw_thread(), 16);
    float sums[SUMS] = {0};
    tw_mma_begin();
    tw_mma(atom, sums, atom == 4 ? registers.word : a, b, false);
    tw_mma_commit();
    tw_mma_wait(0);
    TW_UNROLL
    for (int i = 0; i < SUMS; i++) {
        tw_pin(&sums[i]);
        const tw_bytes bits = {{tw_f32_bits(sums[i] + 0.0f), 0, 0, 0}}; /* adding zero drops the sign of a zero */
        tw_write_global(args->out + 4 * (SUMS * tw_thread() + i), bits, 4, true);
    }
}

TW_DEVICE void move_box(const tw_args *args, int rank, tw_shared base, tw_shared barrier) {
    const int *option = args->option;
    if (option[0] == STORE) {
        tw_box_store(base + option[2], &args->maps[0], rank, option + 4, true);
        tw_box_stores_commit();
        tw_box_stores_wait(0);
        return;
    }
    tw_barrier_expect(barrier, option[3]);
    if (option[0] == LOAD) tw_box_load(base + option[2], &args->maps[0], barrier, rank, option + 4, 0, true);
    if (option[0] == LOAD_IM2COL)
        tw_box_load_im2col(base + option[2], &args->maps[0], barrier, rank, option + 4, option + 9, 0);
    tw_barrier_arrive(barrier);
}

TW_ENTRY_POINT(engines) {
    const tw_shared base = tw_shared_base(), barrier = base + SHARED_BYTES;
    const int mode = args->option[0];
    for (int at = 16 * tw_thread(); at < SHARED_BYTES; at += 16 * TW_THREADS)
        tw_write_shared(base + at, tw_read_global(args->in + at, 16, true), 16);
    if (tw_thread() == 0) tw_barrier_init(barrier, 1);
    tw_proxy_fence();
    tw_block_sync();

    TW_UNROLL
    for (int choice = 0; choice <= 5; choice++) {
        if (choice != args->option[1]) continue;
        if (mode == MULTIPLY) multiply(args, choice, base);
        if (mode != MULTIPLY && tw_thread() == 0) move_box(args, choice, base, barrier);
    }
    if (mode == STORE || mode == MULTIPLY) return;
    tw_barrier_wait(barrier, 0);
    for (int at = 16 * tw_thread(); at < SHARED_BYTES; at += 16 * TW_THREADS)
        tw_write_global(args->out + at, tw_read_shared(base + at, 16), 16, true);
}
