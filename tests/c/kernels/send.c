/* Two blocks of a cluster, of one wave each, swap their 512 bytes of `in` through each other's shared memory. */
enum { BYTES = 16 * 32, BARRIER = BYTES };

TW_ENTRY_POINT(send) {
    const tw_shared mine = tw_shared_base() + 16 * tw_lane(), barrier = tw_shared_base() + BARRIER;
    const int other = tw_block() % 2 ^ 1, byte = tw_block() * BYTES + 16 * tw_lane();
    if (tw_lane() == 0) {
        tw_barrier_init(barrier, 1);
        tw_barrier_expect(barrier, BYTES + 16 * planted("too few bytes"));
        tw_barrier_arrive(barrier);
    }
    tw_cluster_sync();

    const tw_shared counter = tw_address_in(other ^ planted("own barrier"), barrier);
    tw_send_shared(tw_address_in(other, mine), tw_read_global(args->in + byte, 16, true), counter);
    if (planted("missing wait")) tw_read_shared(mine, 16);
    tw_barrier_wait(barrier, 0);
    tw_write_global(args->out + byte, tw_read_shared(mine, 16), 16, true);
}
