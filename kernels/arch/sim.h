/* Any target, on the host: arithmetic in plain C, and all else as calls to the simulator. It offers only what the
 * simulated family has, and nvidia.h, sm90.h and amd.h say what each name means. */
#ifndef TW_ARCH_SIM_H
#define TW_ARCH_SIM_H

#include "arch/sim_calls.h"

#include <stdbool.h>

#define static_assert _Static_assert

/* With everything inlined, one return address tells the simulator the whole chain of calls. */
#define TW_DEVICE static inline __attribute__((always_inline))
#define TW_CONSTANT static const
#define TW_UNROLL
#define TW_NO_UNROLL

#define TW_SIM_EXPORT __attribute__((visibility("default")))

#define TW_ENTRY_POINT(name) \
    TW_SIM_EXPORT void name(const tw_args *args); \
    void name(const tw_args *args)

static const tw_sim_calls *tw_sim;

__attribute__((noinline, unused)) static void tw_trap(const char *reason) {
    tw_sim->trap(__builtin_return_address(0), reason);
}

#define TW_DEMAND(condition, rule) ((condition) ? (void)0 : tw_trap(#rule))

TW_SIM_EXPORT void tw_sim_attach(const tw_sim_calls *calls);
void tw_sim_attach(const tw_sim_calls *calls) { tw_sim = calls; }

/* The compiler's own checks call these, so that such a slip in a kernel is a report and not a crash. */
#define TW_SIM_CHECK(name, reason) \
    __attribute__((used, noinline)) void __ubsan_handle_##name(void); \
    void __ubsan_handle_##name(void) { tw_sim->trap(__builtin_return_address(0), reason); }
TW_SIM_CHECK(out_of_bounds, "out of range: an index outside its array")
TW_SIM_CHECK(divrem_overflow, "an integer division by zero")

/* ---- Threads ---- */

TW_DEVICE int tw_thread(void) { return tw_sim->locate().thread; }
TW_DEVICE int tw_block(void) { return tw_sim->locate().block; }
TW_DEVICE int tw_blocks(void) { return tw_sim->locate().blocks; }
TW_DEVICE int tw_lane(void) { return tw_thread() % TW_WAVE_SIZE; }

TW_DEVICE tw_u32 tw_shuffle(tw_u32 value, int lane) { return (tw_u32)tw_sim->shuffle(value, lane); }
TW_DEVICE tw_u32 tw_shuffle_xor(tw_u32 value, int mask) { return tw_shuffle(value, tw_lane() ^ mask); }
TW_DEVICE bool tw_wave_any(bool holds) { return tw_sim->ballot(holds) != 0; }
TW_DEVICE int tw_wave(void) { return (int)tw_shuffle(tw_thread() / TW_WAVE_SIZE, 0); }

TW_DEVICE void tw_wave_sync(void) { tw_sim->wave_sync(); }
TW_DEVICE void tw_block_sync(void) { tw_sim->named_barrier(0, 0, true); }

TW_DEVICE void tw_keep_order(void) {}

TW_DEVICE void tw_await_predecessor(void) { tw_sim->await_predecessor(); }
TW_DEVICE void tw_admit_successor(void) {}

/* ---- Arithmetic ---- */

#define TW_REINTERPRET(name, to, from) \
    TW_DEVICE to name(from value) { \
        to result; \
        __builtin_memcpy(&result, &value, sizeof result); \
        return result; \
    }
TW_REINTERPRET(tw_f32_bits, tw_u32, float)
TW_REINTERPRET(tw_bits_f32, float, tw_u32)
TW_REINTERPRET(tw_f64_bits, tw_u64, double)
TW_REINTERPRET(tw_bits_f64, double, tw_u64)

TW_DEVICE float tw_abs(float x) { return __builtin_fabsf(x); }
TW_DEVICE float tw_fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TW_DEVICE double tw_square_root(double x) { return __builtin_sqrt(x); }

/* These have no site to report, so they stay out of line and cost the compiler nothing. */
#define TW_SIM_ROUTINE static __attribute__((noinline, unused))

TW_DEVICE float tw_sim_flush(float x) { return tw_abs(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
TW_SIM_ROUTINE float tw_exp2(float x) { return tw_sim_flush(__builtin_exp2f(x)); }
TW_SIM_ROUTINE float tw_log2(float x) { return __builtin_log2f(tw_sim_flush(x)); }
TW_SIM_ROUTINE float tw_reciprocal(float x) { return tw_sim_flush(1 / tw_sim_flush(x)); }
TW_SIM_ROUTINE float tw_rsqrt(float x) { return 1 / __builtin_sqrtf(tw_sim_flush(x)); }

TW_SIM_ROUTINE float tw_maximum(float a, float b) {
    return __builtin_isnan(a) || a > b || (a == b && __builtin_signbit(b)) ? a : b;
}
TW_SIM_ROUTINE float tw_minimum(float a, float b) { return -tw_maximum(-a, -b); }

TW_DEVICE tw_u32 tw_sim_shift_to_even(tw_u32 bits, int shift) {
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

TW_SIM_ROUTINE tw_u32 tw_sim_narrow_bf16(float x) {
    return __builtin_isnan(x) ? 0x7fff : tw_sim_shift_to_even(tw_f32_bits(x), 16);
}

TW_SIM_ROUTINE tw_u32 tw_sim_narrow_f16(float x) {
    tw_u32 sign = tw_f32_bits(x) >> 16 & 0x8000;
    float size = tw_abs(x);
    if (__builtin_isnan(x)) return 0x7fff;
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14f) return sign | (tw_f32_bits(size + 0.5f) - tw_f32_bits(0.5f)); /* 0.5 counts in 2^-24 */
    return sign | tw_sim_shift_to_even(tw_f32_bits(size * 0x1p-112f), 13);
}

TW_DEVICE tw_u32 tw_pack_f16(float low, float high) { return tw_sim_narrow_f16(low) | tw_sim_narrow_f16(high) << 16; }
TW_DEVICE tw_u32 tw_pack_bf16(float low, float high) {
    return tw_sim_narrow_bf16(low) | tw_sim_narrow_bf16(high) << 16;
}

TW_SIM_ROUTINE tw_u32 tw_round_to_tf32(tw_u32 bits) {
    return (bits & 0x7f800000) == 0x7f800000 ? bits | (bits & 0x7fffff ? 0x400000 : 0) : (bits + 0x1000) & ~0x1fffu;
}

TW_SIM_ROUTINE float tw_widen_f16(tw_u32 bits) {
    tw_u32 size = bits & 0x7fff;
    float x = size < 0x400 ? (float)size * 0x1p-24f : tw_bits_f32((size << 13) + ((size < 0x7c00 ? 112u : 224u) << 23));
    return bits & 0x8000 ? -x : x;
}

/* Through f32, so a sum within 2^-24 of a tie may round the other way. */
TW_SIM_ROUTINE tw_u32 tw_fma_f16_pair(tw_u32 a, tw_u32 b, tw_u32 c) {
    return tw_pack_f16(tw_fma(tw_widen_f16(a), tw_widen_f16(b), tw_widen_f16(c)),
                       tw_fma(tw_widen_f16(a >> 16), tw_widen_f16(b >> 16), tw_widen_f16(c >> 16)));
}
TW_SIM_ROUTINE tw_u32 tw_fma_bf16_pair(tw_u32 a, tw_u32 b, tw_u32 c) {
    const tw_u32 high = 0xffff0000;
    return tw_pack_bf16(tw_fma(tw_bits_f32(a << 16), tw_bits_f32(b << 16), tw_bits_f32(c << 16)),
                        tw_fma(tw_bits_f32(a & high), tw_bits_f32(b & high), tw_bits_f32(c & high)));
}

TW_SIM_ROUTINE tw_u32 tw_maximum_pair(bool is_f16, tw_u32 a, tw_u32 b) {
    if (is_f16)
        return tw_pack_f16(tw_maximum(tw_widen_f16(a), tw_widen_f16(b)),
                           tw_maximum(tw_widen_f16(a >> 16), tw_widen_f16(b >> 16)));
    return tw_pack_bf16(tw_maximum(tw_bits_f32(a << 16), tw_bits_f32(b << 16)),
                        tw_maximum(tw_bits_f32(a & 0xffff0000), tw_bits_f32(b & 0xffff0000)));
}

/* ---- Memory ---- */

TW_DEVICE tw_shared tw_shared_base(void) { return TW_SIM_SHARED_BASE; }

TW_DEVICE tw_bytes tw_read_shared(tw_shared at, int bytes) {
    tw_bytes data = {{0, 0, 0, 0}};
    __builtin_memcpy(&data, tw_sim->shared(at, bytes, false), bytes);
    return data;
}

TW_DEVICE void tw_write_shared(tw_shared at, tw_bytes data, int bytes) {
    __builtin_memcpy(tw_sim->shared(at, bytes, true), &data, bytes);
}

TW_DEVICE tw_bytes tw_read_global(const char *at, int bytes, bool valid) {
    tw_bytes data = {{0, 0, 0, 0}};
    if (!valid) return data;
    tw_sim->global(at, bytes, false);
    __builtin_memcpy(&data, at, bytes);
    return data;
}

TW_DEVICE void tw_write_global(char *at, tw_bytes data, int bytes, bool valid) {
    if (!valid) return;
    tw_sim->global(at, bytes, true);
    __builtin_memcpy(at, &data, bytes);
}

TW_DEVICE tw_bytes tw_read_coherent(const char *at, int bytes) {
    tw_bytes data = tw_read_global(at, bytes, true);
    tw_sim->poll(at, data.word[0]);
    return data;
}

TW_DEVICE tw_bytes tw_read_last(const char *at, int bytes, bool valid) { return tw_read_global(at, bytes, valid); }
TW_DEVICE void tw_prefetch_global(const char *at, bool valid) { (void)at, (void)valid; }

/* Fibers switch only inside calls to the simulator, so what lies between two calls is atomic. */
TW_DEVICE tw_u64 tw_atomic_add(tw_u64 *at, tw_u64 value) {
    tw_sim->global(at, sizeof *at, true);
    tw_u64 old = *at;
    *at = old + value;
    tw_sim->poll(at, old);
    return old;
}

TW_DEVICE void tw_atomic_add_f32(float *at, float value) {
    tw_sim->global(at, sizeof *at, true);
    *at += value;
}

TW_DEVICE tw_u64 tw_compare_swap(tw_u64 *at, tw_u64 expected, tw_u64 value) {
    tw_sim->global(at, sizeof *at, true);
    tw_u64 old = *at;
    if (old == expected) *at = value;
    tw_sim->poll(at, old);
    return old;
}

TW_DEVICE void tw_fence_device(void) {}

#if !TW_HAS_MBARRIER
TW_DEVICE void tw_stage_sync(void) { tw_block_sync(); }
TW_DEVICE void tw_schedule_reads_first(void) {}
TW_DEVICE void tw_set_priority(int priority) {}
TW_DEVICE tw_u32 tw_opaque(tw_u32 word) { return word; }

TW_SIM_ROUTINE tw_u32 tw_pick_bytes(tw_u32 low, tw_u32 high, tw_u32 which) {
    tw_u32 word = 0;
    for (int at = 0; at < 32; at += 8)
        word |= (tw_u32)(((tw_u64)high << 32 | low) >> 8 * (which >> at & 7) & 0xff) << at;
    return word;
}

TW_DEVICE void tw_counted_sync(tw_shared counter, int waves) {
    if (tw_read_shared(counter, 4).word[0]) tw_trap("a barrier's counter was not cleared");
    tw_sim->named_barrier(1 + counter / 4 % 15, waves * TW_WAVE_SIZE, true);
}
#endif

#if TW_HAS_BUFFER_LOADS
/* As on the hardware, the offset has 32 bits, and what lies past the buffer's end reads as zero. */
TW_DEVICE tw_bytes tw_read_buffer(const char *buffer, const char *at, int bytes, bool valid) {
    const tw_u32 offset = valid ? (tw_u32)(tw_u64)at - (tw_u32)(tw_u64)buffer : TW_BUFFER_BYTES;
    return tw_read_global((const char *)((tw_u64)buffer + offset), bytes, offset < TW_BUFFER_BYTES);
}
#endif

#if TW_HAS_DIRECT_LOADS
TW_DEVICE void tw_copy_buffer(tw_shared to, const char *buffer, const char *at, bool valid) {
    const tw_u32 offset = (tw_u32)(tw_u64)at - (tw_u32)(tw_u64)buffer;
    tw_sim->copy(tw_shuffle(to, 0) + 16 * tw_lane(), (const char *)((tw_u64)buffer + offset), 16,
                 valid && offset < TW_BUFFER_BYTES);
}
TW_DEVICE void tw_await_buffer_copies(int pending) { tw_sim->copies_wait(pending); }
#endif

#if TW_HAS_NAMED_BARRIERS
TW_DEVICE void tw_group_sync(int id, int threads) { tw_sim->named_barrier(id, threads, true); }
TW_DEVICE void tw_group_arrive(int id, int threads) { tw_sim->named_barrier(id, threads, false); }
#endif

#if TW_HAS_LDMATRIX
TW_DEVICE tw_bytes tw_read_matrices(tw_shared row, bool transpose) {
    tw_bytes data;
    tw_sim->move_matrices(row, &data, 4, transpose, false);
    return data;
}
#endif

TW_DEVICE void tw_barrier_init(tw_shared barrier, int arrivals) { tw_sim->barrier_init(barrier, arrivals); }
TW_DEVICE void tw_barrier_arrive(tw_shared barrier) { tw_sim->barrier_arrive(barrier, TW_SIM_OWN_BLOCK); }
TW_DEVICE void tw_barrier_wait(tw_shared barrier, tw_u32 parity) { tw_sim->barrier_wait(barrier, parity); }

#if TW_HAS_CP_ASYNC
TW_DEVICE void tw_copy_async(tw_shared to, const char *from, int bytes, bool valid) {
    tw_sim->copy(to, from, bytes, valid);
}
TW_DEVICE void tw_barrier_arrive_after_copies(tw_shared barrier) { tw_sim->arrive_after_copies(barrier); }
TW_DEVICE void tw_copies_wait(void) { tw_sim->copies_wait(0); }
#endif

#if TW_HAS_SETMAXNREG
#define TW_SHRINK_REGISTERS(count) tw_sim->set_registers(count, false)
#define TW_GROW_REGISTERS(count) tw_sim->set_registers(count, true)
#endif

#if TW_HAS_ASYNC_PROXY
TW_DEVICE void tw_proxy_fence(void) { tw_sim->proxy_fence(); }
#endif

#if TW_HAS_STMATRIX
TW_DEVICE void tw_write_matrices(tw_shared row, tw_bytes data, bool transpose) {
    tw_sim->move_matrices(row, &data, 4, transpose, true);
}
#endif

#if TW_HAS_CLUSTERS
TW_DEVICE void tw_cluster_sync(void) { tw_sim->cluster_sync(); }
TW_DEVICE void tw_barrier_arrive_at(tw_shared barrier, int rank) { tw_sim->barrier_arrive(barrier, rank); }
TW_DEVICE tw_shared tw_address_in(int rank, tw_shared at) { return at + rank * TW_SIM_RANK_STRIDE; }
TW_DEVICE void tw_send_shared(tw_shared to, tw_bytes data, tw_shared barrier) { tw_sim->send(to, &data, barrier); }
#endif

#if TW_HAS_TMA
TW_DEVICE bool tw_elect(void) { return tw_lane() == __builtin_ctzll(tw_sim->ballot(true)); }
TW_DEVICE void tw_barrier_expect(tw_shared barrier, int bytes) { tw_sim->barrier_expect(barrier, bytes); }
TW_DEVICE void tw_map_prefetch(const tw_map *map) { (void)map; }

TW_DEVICE void tw_box_load_im2col(tw_shared to, const tw_map *map, tw_shared barrier, int rank, const int *at,
                                  const int *tap, int multicast) {
    const tw_sim_box box = {map, to, rank, at, tap, TW_PAIRED};
    tw_sim->box_load(&box, barrier, multicast);
}

TW_DEVICE void tw_box_load(tw_shared to, const tw_map *map, tw_shared barrier, int rank, const int *at, int multicast,
                           bool evicts_first) {
    tw_box_load_im2col(to, map, barrier, rank, at, 0, multicast);
}

TW_DEVICE void tw_box_prefetch(const tw_map *map, int rank, const int *at, bool evicts_first) {}

TW_DEVICE void tw_box_store(tw_shared from, const tw_map *map, int rank, const int *at, bool evicts_first) {
    const tw_sim_box box = {map, from, rank, at, 0, 0};
    tw_sim->box_store(&box);
}

TW_DEVICE void tw_bulk_store(char *to, tw_shared from, int bytes, bool adds) {
    tw_sim->bulk_store(to, from, bytes, adds);
}

TW_DEVICE void tw_box_stores_commit(void) { tw_sim->stores_commit(); }
TW_DEVICE void tw_box_stores_wait(int pending) { tw_sim->stores_wait(pending < 3 ? pending : 3); }
TW_DEVICE void tw_box_stores_finish(void) { tw_sim->stores_wait(0); }
#endif

#if TW_HAS_WGMMA
TW_DEVICE void tw_mma_begin(void) { tw_sim->multiplies_begin(); }
TW_DEVICE void tw_mma_commit(void) { tw_sim->multiplies_commit(); }
TW_DEVICE void tw_mma_wait(int pending) { tw_sim->multiplies_wait(pending < 3 ? pending : 3); }
#endif

#if TW_HAS_TMA
#define tw_pin(value) ((void)(value))
#endif

#if TW_HAS_TCGEN05
TW_DEVICE void tw_tensor_allocate(tw_shared result, int columns) {
    tw_sim->tensor_allocate(result, columns, TW_PAIRED);
}
TW_DEVICE void tw_tensor_free(tw_u32 at, int columns) { tw_sim->tensor_free(at, columns); }
TW_DEVICE void tw_tensor_reads_wait(void) { tw_sim->tensor_wait(false); }
TW_DEVICE void tw_tensor_writes_wait(void) { tw_sim->tensor_wait(true); }
TW_DEVICE void tw_tensor_fence_before(void) { tw_sim->tensor_fence(false); }
TW_DEVICE void tw_tensor_fence_after(void) { tw_sim->tensor_fence(true); }
TW_DEVICE void tw_tensor_commit(tw_shared barrier, int multicast) { tw_sim->tensor_commit(barrier, multicast); }
TW_DEVICE void tw_tensor_read(tw_u32 at, tw_u32 *words, int count) {
    tw_sim->tensor_move(at, words, count, 256, false);
}
TW_DEVICE void tw_tensor_write(tw_u32 at, const tw_u32 *words, int count, bool is_operand) {
    tw_sim->tensor_move(at, (tw_u32 *)words, count, is_operand ? 128 : 256, true);
}
TW_DEVICE void tw_tensor_copy_scales(tw_u32 to, const tw_u32 *from) { tw_sim->tensor_copy(to, from); }
TW_DEVICE void tw_tensor_multiply(tw_tensor_atom it, bool accumulate) { tw_sim->tensor_multiply(&it, accumulate); }
#endif

#endif
