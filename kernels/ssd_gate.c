/* The first step of SSD's backward pass where the output is gated: out = y * silu(z). The forward pass has left y in
 * OUT, and dz takes its place. DY is the gradient that the rest works from. A thread takes RUN channels. */
#include "ssd/inputs.h"

TW_DEVICE void write_run(const tw_args *args, tw_view view, const tw_index *at, const float *values) {
    const tw_place to = tw_locate(args, view, at);
    tw_write_global(to.at, tw_pack(view.dtype, values, RUN), RUN * view.bytes, to.valid);
}

TW_KERNEL(ssd_gate) {
    tw_follow_predecessor();
    const token_range used = used_tokens(args);
    const int head_runs = args->head_dim / RUN;
    for (tw_i64 item = tw_block(); item < args->tokens; item += tw_blocks()) {
        const tw_index row = (tw_index)(item / args->length), token = (tw_index)(item % args->length);
        for (int run = tw_thread(); run < args->heads * head_runs; run += TW_THREADS) {
            const tw_index at[4] = {row, token, run / head_runs, run % head_runs * RUN};
            const tw_bytes z = read_run(Z, tw_locate(args, Z, at), RUN);
            const tw_bytes dout = read_run(DOUT, tw_locate(args, DOUT, at), RUN);
            const tw_bytes y = HAS_DZ ? read_run(OUT, tw_locate(args, OUT, at), RUN) : tw_word(0);
            float dy[RUN], dz[RUN];
            TW_UNROLL
            for (int i = 0; i < RUN; i++) {
                const float gate = tw_unpack(Z.dtype, z, i), open = tw_sigmoid(gate);
                const float through = tw_unpack(Z.dtype, dout, i) * open;
                dy[i] = through * gate;
                dz[i] = through * tw_fma(gate, 1 - open, 1) * tw_unpack(Z.dtype, y, i);
                if (token < used.begin || token >= used.end) dz[i] = 0;
            }
            write_run(args, DY, at, dy);
            if (HAS_DZ) write_run(args, OUT, at, dz);
        }
    }
}
