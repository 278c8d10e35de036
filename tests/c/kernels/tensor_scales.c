/* One multiply with block scales: out (128 x 48) = a b^T. `in` has a's and b's rows of 32 bytes, and then four scales
 * for each row. The options are the kind, and the first of the four that counts. */
enum { M = 128, N = 48, SCALES = 8192, DONE = SCALES + 1024, ADDRESS = DONE + 8, LINES = 256 };

TW_DEVICE void describe(tw_shared at, tw_u32 *words) {
    words[0] = at >> 4 | LINES * 16 >> 4 << 16, words[1] = 128 >> 4 | 1 << 14;
}

TW_ENTRY_POINT(tensor_scales) {
    const tw_shared base = tw_shared_base();
    const int wave = tw_wave(), kind = args->option[0], format = kind != TW_KIND_MXF8;
    if (wave == 0) tw_tensor_allocate(base + ADDRESS, TW_TENSOR_COLUMNS);
    if (tw_thread() == 0) tw_barrier_init(base + DONE, 1);
    for (int row = tw_thread(); row < M + N; row += TW_THREADS) {
        for (int half = 0; half < 2; half++)
            tw_write_shared(base + 16 * (half * LINES + row), tw_read_global(args->in + 32 * row + 16 * half, 16, true),
                            16);
        tw_write_shared(base + SCALES + row / M * 512 + TW_SCALES_OF_ROW(row % M),
                        tw_read_global(args->in + 32 * (M + N) + 4 * row, 4, true), 4);
    }
    tw_proxy_fence();
    tw_block_sync();
    const tw_u32 memory = tw_read_shared(base + ADDRESS, 4).word[0];
    if (tw_thread() == 128) {
        tw_tensor_atom atom = {kind, (tw_u32)TW_SCALED_INSTRUCTION(kind, format, format, M, N, args->option[1]),
                               memory};
        for (int side = 0; side < 2; side++) {
            tw_u32 from[2];
            describe(base + SCALES + 512 * side, from);
            tw_tensor_copy_scales(atom.scales[side] = memory + N + 4 * side, from);
            describe(base + 16 * M * side, side ? atom.b : atom.a);
        }
        tw_tensor_multiply(atom, false);
        tw_tensor_commit(base + DONE, 0);
    }
    tw_barrier_wait(base + DONE, 0);
    tw_tensor_fence_after();
    for (int part = 0; part < 2 * N / 8 && wave < 4; part++) {
        const int lane = 32 * wave + part % 2 * 16, column = part / 2 * 8;
        tw_bytes sums;
        tw_tensor_read(memory + (lane << 16) + column, sums.word, 4);
        tw_tensor_reads_wait();
        for (int i = 0; i < 2; i++) {
            const tw_bytes pair = {{sums.word[2 * i], sums.word[2 * i + 1], 0, 0}};
            tw_write_global(args->out + 4 * ((lane + tw_lane() / 4 + 8 * i) * N + column + tw_lane() % 4 * 2), pair, 8,
                            true);
        }
    }
    tw_tensor_fence_before();
    tw_block_sync();
    tw_tensor_fence_after();
    if (wave == 0) tw_tensor_free(memory, TW_TENSOR_COLUMNS);
}
