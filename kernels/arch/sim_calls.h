/* What a simulated kernel asks of the simulator. Both sides include this file, and it includes nothing, so that a
 * kernel sees no names here that it would lack on a GPU. */
#ifndef TW_ARCH_SIM_CALLS_H
#define TW_ARCH_SIM_CALLS_H

typedef __UINT32_TYPE__ tw_sim_u32;
typedef __UINT64_TYPE__ tw_sim_u64;

enum {
    TW_SIM_SHARED_BASE = 1024,    /* as on Hopper; it also makes address 0 a fault */
    TW_SIM_RANK_STRIDE = 1 << 24, /* between the blocks, in a cluster's addresses */
    TW_SIM_OWN_BLOCK = -1,        /* in place of a rank */
};

typedef struct tw_sim_place {
    int thread, block, blocks;
} tw_sim_place;

typedef struct tw_sim_box {
    const void *map;
    tw_sim_u32 address;
    int rank;
    const int *origin;
    const int *offsets; /* im2col's filter tap, or null */
    int is_paired;      /* it counts on the leading block's barrier */
} tw_sim_box;

/* One use of a matrix atom. */
typedef struct tw_sim_atom {
    const char *name;
    int is_transposed[2]; /* A and B */
} tw_sim_atom;

struct tw_tensor_atom;

/* result, name, parameters */
#define TW_SIM_CALLS(X) \
    X(tw_sim_place, locate, (void)) \
    X(void, trap, (const void *return_address, const char *reason)) \
    X(void, await_predecessor, (void)) \
    /* Memory: these check an access, and the kernel then makes it. */ \
    X(void *, shared, (tw_sim_u32 address, tw_sim_u32 bytes, int writes)) \
    X(void, global, (const void *pointer, tw_sim_u32 bytes, int writes)) \
    X(void, poll, (const void *pointer, tw_sim_u64 value)) \
    X(void, proxy_fence, (void)) \
    /* Waves */ \
    X(void, wave_sync, (void)) \
    X(tw_sim_u64, shuffle, (tw_sim_u64 value, int source_lane)) \
    X(tw_sim_u64, ballot, (int holds)) \
    X(void, move_matrices, (tw_sim_u32 address, void *registers, int count, int transposes, int stores)) \
    X(void, set_registers, (int registers, int raises)) \
    /* Barriers. A count of 0 threads means all that have not exited. */ \
    X(void, named_barrier, (int number, int threads, int waits)) \
    X(void, cluster_sync, (void)) \
    X(void, barrier_init, (tw_sim_u32 address, int count)) \
    X(void, barrier_arrive, (tw_sim_u32 address, int rank)) \
    X(void, barrier_expect, (tw_sim_u32 address, int bytes)) \
    X(void, barrier_wait, (tw_sim_u32 address, tw_sim_u32 parity)) \
    /* Asynchronous copies */ \
    X(void, copy, (tw_sim_u32 to, const void *from, tw_sim_u32 bytes, int is_valid)) \
    X(void, arrive_after_copies, (tw_sim_u32 barrier)) \
    X(void, copies_wait, (int pending)) \
    X(void, send, (tw_sim_u32 to, const void *chunk, tw_sim_u32 barrier)) \
    X(void, box_load, (const tw_sim_box *box, tw_sim_u32 barrier, tw_sim_u32 block_mask)) \
    X(void, box_store, (const tw_sim_box *box)) \
    X(void, bulk_store, (void *to, tw_sim_u32 from, tw_sim_u32 bytes, int adds)) \
    X(void, stores_commit, (void)) \
    X(void, stores_wait, (int pending)) \
    /* Tensor memory. A move takes 16 lanes, so many bits of each at a time. */ \
    X(void, tensor_allocate, (tw_sim_u32 result, int columns, int is_paired)) \
    X(void, tensor_free, (tw_sim_u32 address, int columns)) \
    X(void, tensor_move, (tw_sim_u32 address, tw_sim_u32 * words, int count, int bits, int writes)) \
    X(void, tensor_wait, (int for_writes)) \
    X(void, tensor_fence, (int is_after)) \
    X(void, tensor_multiply, (const struct tw_tensor_atom *atom, int accumulates)) \
    X(void, tensor_copy, (tw_sim_u32 to, const tw_sim_u32 *descriptor)) \
    X(void, tensor_commit, (tw_sim_u32 barrier, tw_sim_u32 block_mask)) \
    /* Matrix atoms */ \
    X(void, multiply, (const tw_sim_atom *atom, void *d, const tw_sim_u32 *a, const tw_sim_u32 *b, int accumulates)) \
    X(void, multiplies_begin, (void)) \
    X(void, multiplies_commit, (void)) \
    X(void, multiplies_wait, (int pending))

#define TW_SIM_FIELD(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
typedef struct tw_sim_calls {
    TW_SIM_CALLS(TW_SIM_FIELD)
} tw_sim_calls;

#endif
