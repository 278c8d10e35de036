/* For each float of `in`: its f16 and bf16 codes, and the f16 that its low bits spell, widened. */
TW_ENTRY_POINT(convert) {
    for (int i = tw_thread(); i < args->option[0]; i += TW_THREADS) {
        const tw_u32 bits = tw_read_global(args->in + 4 * i, 4, true).word[0];
        const float x = tw_bits_f32(bits);
        const tw_bytes results = {{tw_pack_f16(x, 0), tw_pack_bf16(0, x) >> 16, tw_f32_bits(tw_widen_f16(bits)), 0}};
        tw_write_global(args->out + 16 * i, results, 16, true);
    }
}
