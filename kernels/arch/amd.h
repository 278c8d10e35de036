/* What all of AMD's GPUs share. clang compiles it as C, and hipRTC as HIP; nvidia.h says what each name means. */
#ifndef TW_ARCH_AMD_H
#define TW_ARCH_AMD_H

#ifdef __HIP__
#define TW_ON_DEVICE __attribute__((device))
#define TW_ENTRY extern "C" __attribute__((global))
#define TW_IN_LDS __attribute__((shared))
#else
#include <stdbool.h>
#define static_assert _Static_assert
#define TW_ON_DEVICE
#define TW_ENTRY __attribute__((amdgpu_kernel, visibility("protected")))
#define TW_IN_LDS __attribute__((address_space(3), loader_uninitialized))
#endif

#define TW_DEVICE static inline TW_ON_DEVICE __attribute__((always_inline, unused))
#define TW_CONSTANT static TW_ON_DEVICE const
#define TW_UNROLL _Pragma("unroll")
#define TW_NO_UNROLL _Pragma("unroll 1")

#define TW_DEMAND(condition, rule) \
    do { \
        extern TW_ON_DEVICE __attribute__((error(#rule))) void rule(void); \
        if (!(condition)) rule(); \
    } while (0)

/* The body reads the arguments where the launch left them. Taking the parameter's address could copy it to scratch. */
#define TW_ENTRY_POINT(name) \
    TW_DEVICE void name##_body(const tw_args *args); \
    TW_ENTRY __attribute__((amdgpu_flat_work_group_size(TW_THREADS, TW_THREADS))) void name(tw_args args) { \
        name##_body((const tw_args *)__builtin_amdgcn_kernarg_segment_ptr()); \
    } \
    TW_DEVICE void name##_body(const tw_args *args)

#define TW_VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define TW_GLOBAL __attribute__((address_space(1)))

typedef TW_VECTOR(tw_u32, 2) tw_u32x2;
typedef TW_VECTOR(tw_u32, 4) tw_u32x4;

/* ---- Threads ---- */

/* The same word, but the compiler no longer knows how it was made. So it can neither make it again, nor move what
 * follows from it out of a loop. */
TW_DEVICE tw_u32 tw_opaque(tw_u32 word) {
    __asm__("" : "+v"(word));
    return word;
}

TW_DEVICE int tw_thread(void) {
    const tw_u32 thread = __builtin_amdgcn_workitem_id_x();
    return TW_SPARES_REGISTERS ? tw_opaque(thread) % 1024 : thread;
}

TW_DEVICE int tw_block(void) { return __builtin_amdgcn_workgroup_id_x(); }
TW_DEVICE int tw_blocks(void) { return __builtin_amdgcn_grid_size_x() / TW_THREADS; }
TW_DEVICE int tw_lane(void) { return (tw_u32)tw_thread() % TW_WAVE_SIZE; }
TW_DEVICE int tw_wave(void) { return __builtin_amdgcn_readfirstlane((tw_u32)tw_thread() / TW_WAVE_SIZE); }

/* From a constant lane, the result is a scalar, and a branch on it is the whole wave's. */
TW_DEVICE tw_u32 tw_shuffle(tw_u32 value, int lane) {
    if (__builtin_constant_p(lane)) return __builtin_amdgcn_readlane(value, lane);
    return __builtin_amdgcn_ds_bpermute(4 * lane, value);
}

/* Neighbours trade within the vector unit, and spare LDS. */
TW_DEVICE tw_u32 tw_shuffle_xor(tw_u32 value, int mask) {
    enum { LANES_1032 = 0xb1, ALL = 0xf };
    if (__builtin_constant_p(mask) && mask == 1) return __builtin_amdgcn_mov_dpp(value, LANES_1032, ALL, ALL, true);
    return tw_shuffle(value, tw_lane() ^ mask);
}

TW_DEVICE bool tw_wave_any(bool holds) { return __builtin_amdgcn_uicmp(holds, 0, 33 /* not equal */) != 0; }

#define TW_FENCED(barrier, ...) \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, __VA_ARGS__); \
    barrier(); \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, __VA_ARGS__)

TW_DEVICE void tw_keep_order(void) { __builtin_amdgcn_sched_barrier(0); }

/* s_barrier waits for no memory, and compilers do not always make it: LLVM 19's scheduler moves it above writes to LDS,
 * and in some loops LLVM 22 drops the fence's wait. Neither can move or drop the wait in this assembly, and nothing is
 * scheduled across the barrier. tests/cli/test_amd_disassembly.py checks the result. */
TW_DEVICE void tw_settled_barrier(void) {
    __builtin_amdgcn_sched_barrier(0);
#ifdef __GFX12__
    __asm__ volatile("s_wait_dscnt 0" ::: "memory");
#else
    __asm__ volatile("s_waitcnt lgkmcnt(0)" ::: "memory");
#endif
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_sched_barrier(0);
}

TW_DEVICE void tw_wave_sync(void) { TW_FENCED(__builtin_amdgcn_wave_barrier, "wavefront"); }
TW_DEVICE void tw_block_sync(void) { TW_FENCED(tw_settled_barrier, "workgroup"); }

/* The same barrier, but it orders only shared memory, so that global reads and writes stay in flight across it. It is
 * all assembly, since some compilers would wait for those at a fence, or at any barrier that they know of. */
TW_DEVICE void tw_stage_sync(void) {
    tw_keep_order();
#ifdef __GFX12__
    __asm__ volatile("s_wait_dscnt 0\n s_barrier_signal -1\n s_barrier_wait -1" ::: "memory");
#else
    __asm__ volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory");
#endif
    tw_keep_order();
}

/* Of the waves that are ready on a SIMD, it issues for the one with the highest: 0 or 1. */
TW_DEVICE void tw_set_priority(int priority) {
    tw_keep_order();
    if (priority) __builtin_amdgcn_s_setprio(1);
    if (!priority) __builtin_amdgcn_s_setprio(0);
    tw_keep_order();
}

TW_DEVICE void tw_await_predecessor(void) {}
TW_DEVICE void tw_admit_successor(void) {}

/* ---- Arithmetic ---- */

TW_DEVICE float tw_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
TW_DEVICE float tw_log2(float x) { return __builtin_amdgcn_logf(x); }
TW_DEVICE float tw_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
TW_DEVICE float tw_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

TW_DEVICE float tw_abs(float x) { return __builtin_fabsf(x); }
TW_DEVICE double tw_square_root(double x) { return __builtin_sqrt(x); }
TW_DEVICE float tw_fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

TW_DEVICE float tw_maximum(float a, float b) { return __builtin_isunordered(a, b) ? a + b : __builtin_fmaxf(a, b); }
TW_DEVICE float tw_minimum(float a, float b) { return __builtin_isunordered(a, b) ? a + b : __builtin_fminf(a, b); }

TW_DEVICE tw_u32 tw_f32_bits(float x) { return __builtin_bit_cast(tw_u32, x); }
TW_DEVICE float tw_bits_f32(tw_u32 bits) { return __builtin_bit_cast(float, bits); }
TW_DEVICE tw_u64 tw_f64_bits(double x) { return __builtin_bit_cast(tw_u64, x); }
TW_DEVICE double tw_bits_f64(tw_u64 bits) { return __builtin_bit_cast(double, bits); }

TW_DEVICE tw_u32 tw_pack_f16(float low, float high) {
    typedef TW_VECTOR(_Float16, 2) halves;
    const halves pair = {(_Float16)low, (_Float16)high};
    return __builtin_bit_cast(tw_u32, pair);
}

/* Only gfx950 has an instruction for it, and older compilers truncate where there is none. */
TW_DEVICE tw_u32 tw_narrow_bf16(float x) {
#ifdef __gfx950__
    return __builtin_bit_cast(unsigned short, (__bf16)x);
#else
    return x != x ? 0x7fff : (tw_f32_bits(x) + 0x7fff + (tw_f32_bits(x) >> 16 & 1)) >> 16;
#endif
}
TW_DEVICE tw_u32 tw_pack_bf16(float low, float high) { return tw_narrow_bf16(low) | tw_narrow_bf16(high) << 16; }

/* Each byte of `which` numbers one of the eight bytes of `low` and `high`. */
TW_DEVICE tw_u32 tw_pick_bytes(tw_u32 low, tw_u32 high, tw_u32 which) {
    return __builtin_amdgcn_perm(high, low, which);
}

TW_DEVICE tw_u32 tw_round_to_tf32(tw_u32 bits) { return bits; } /* no atom here takes tf32 */

TW_DEVICE float tw_widen_f16(tw_u32 bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }

/* ---- Memory ---- */

#define TW_LOAD(space, at, bytes) \
    tw_u32x4 words = 0; \
    if (bytes == 1) words.x = *(const space unsigned char *)(at); \
    if (bytes == 2) words.x = *(const space unsigned short *)(at); \
    if (bytes == 4) words.x = *(const space tw_u32 *)(at); \
    if (bytes == 8) words.xy = *(const space tw_u32x2 *)(at); \
    if (bytes == 16) words = *(const space tw_u32x4 *)(at); \
    return tw_bytes_of(words)

#define TW_STORE(space, at, bytes) \
    const tw_u32x4 words = {data.word[0], data.word[1], data.word[2], data.word[3]}; \
    if (bytes == 1) *(space unsigned char *)(at) = words.x; \
    if (bytes == 2) *(space unsigned short *)(at) = words.x; \
    if (bytes == 4) *(space tw_u32 *)(at) = words.x; \
    if (bytes == 8) *(space tw_u32x2 *)(at) = words.xy; \
    if (bytes == 16) *(space tw_u32x4 *)(at) = words

TW_DEVICE tw_bytes tw_bytes_of(tw_u32x4 words) {
    const tw_bytes data = {{words.x, words.y, words.z, words.w}};
    return data;
}

/* Its size is static, so the compiler holds it against the target's limit and knows how many blocks fit. */
static TW_IN_LDS __attribute__((aligned(1024))) char tw_lds[TW_SHARED_BYTES ? TW_SHARED_BYTES : 16];
#define TW_LDS __attribute__((address_space(3)))

TW_DEVICE tw_shared tw_shared_base(void) { return 0; }
TW_DEVICE tw_bytes tw_read_shared(tw_shared at, int bytes) { TW_LOAD(TW_LDS, (TW_LDS char *)tw_lds + at, bytes); }
TW_DEVICE void tw_write_shared(tw_shared at, tw_bytes data, int bytes) {
    TW_STORE(TW_LDS, (TW_LDS char *)tw_lds + at, bytes);
}

TW_DEVICE tw_bytes tw_read_global(const char *at, int bytes, bool valid) {
    if (!valid) return tw_bytes_of(0);
    TW_LOAD(TW_GLOBAL, (tw_u64)at, bytes);
}

TW_DEVICE void tw_write_global(char *at, tw_bytes data, int bytes, bool valid) {
    if (!valid) return;
    TW_STORE(TW_GLOBAL, (tw_u64)at, bytes);
}

/* LLVM's own names for the buffer instructions, since ROCm 6.3 has no builtins for them. */
#define TW_BUFFER_LOAD(type, name, suffix) \
    TW_ON_DEVICE type name(tw_u32x4 resource, tw_u32 offset, tw_u32 more, \
                           int policy) __asm__("llvm.amdgcn.raw.buffer.load." suffix)
TW_BUFFER_LOAD(unsigned char, tw_buffer_load1, "i8");
TW_BUFFER_LOAD(unsigned short, tw_buffer_load2, "i16");
TW_BUFFER_LOAD(tw_u32, tw_buffer_load4, "i32");
TW_BUFFER_LOAD(tw_u32x2, tw_buffer_load8, "v2i32");
TW_BUFFER_LOAD(tw_u32x4, tw_buffer_load16, "v4i32");

TW_DEVICE tw_u32x4 tw_resource(const char *buffer) {
    const tw_u32x4 resource = {(tw_u32)(tw_u64)buffer, (tw_u32)((tw_u64)buffer >> 32) & 0xffff, TW_BUFFER_BYTES,
                               TW_BUFFER_FORMAT};
    return resource;
}

/* An invalid lane asks for what lies past the end, and the range check gives it zeros: there is no branch. */
TW_DEVICE tw_u32 tw_buffer_offset(const char *buffer, const char *at, bool valid) {
    return valid ? (tw_u32)(tw_u64)at - (tw_u32)(tw_u64)buffer : TW_BUFFER_BYTES;
}

/* As tw_read_global, of an address less than TW_BUFFER_BYTES above `buffer`, which is the same in all lanes. */
TW_DEVICE tw_bytes tw_read_buffer(const char *buffer, const char *at, int bytes, bool valid) {
    const tw_u32 offset = tw_buffer_offset(buffer, at, valid);
    tw_u32x4 words = 0;
    if (bytes == 1) words.x = tw_buffer_load1(tw_resource(buffer), offset, 0, 0);
    if (bytes == 2) words.x = tw_buffer_load2(tw_resource(buffer), offset, 0, 0);
    if (bytes == 4) words.x = tw_buffer_load4(tw_resource(buffer), offset, 0, 0);
    if (bytes == 8) words.xy = tw_buffer_load8(tw_resource(buffer), offset, 0, 0);
    if (bytes == 16) words = tw_buffer_load16(tw_resource(buffer), offset, 0, 0);
    return tw_bytes_of(words);
}

#if TW_HAS_DIRECT_LOADS
TW_ON_DEVICE void tw_buffer_load_to_lds(tw_u32x4 resource, TW_LDS void *to, int bytes, tw_u32 offset, tw_u32 more,
                                        int constant, int policy) __asm__("llvm.amdgcn.raw.buffer.load.lds");

/* Starts to copy 16 bytes for each lane. They land side by side from `to` on, which is the same in all lanes. */
TW_DEVICE void tw_copy_buffer(tw_shared to, const char *buffer, const char *at, bool valid) {
    tw_buffer_load_to_lds(tw_resource(buffer), (TW_LDS char *)tw_lds + to, 16, tw_buffer_offset(buffer, at, valid), 0,
                          0, 0);
}

/* Waits for all but the wave's newest `pending` copies, a constant below 64. */
TW_DEVICE void tw_await_buffer_copies(int pending) {
    __asm__ volatile("s_waitcnt vmcnt(%0)" ::"i"(pending) : "memory");
}
#endif

/* A hint for the straight code before it: each global read goes out as soon as its address is known, ahead of the
 * arithmetic for later ones and of every write to shared memory, so that all are in flight together. */
TW_DEVICE void tw_schedule_reads_first(void) {
#if __clang_major__ >= 20 /* before that, the hint lets the scheduler reorder barriers */
    enum { GLOBAL_READS = 0x20, SHARED_WRITES = 0x200, ALL = 64 };
    __builtin_amdgcn_sched_group_barrier(GLOBAL_READS, ALL, 0);
    __builtin_amdgcn_sched_group_barrier(SHARED_WRITES, ALL, 0);
#endif
}

TW_DEVICE tw_bytes tw_read_coherent(const char *at, int bytes) {
    tw_bytes data = {{0, 0, 0, 0}};
    if (bytes == 1) data.word[0] = __atomic_load_n((const TW_GLOBAL unsigned char *)(tw_u64)at, __ATOMIC_RELAXED);
    if (bytes == 2) data.word[0] = __atomic_load_n((const TW_GLOBAL unsigned short *)(tw_u64)at, __ATOMIC_RELAXED);
    TW_UNROLL
    for (int i = 0; i < bytes / 4; i++)
        data.word[i] = __atomic_load_n((const TW_GLOBAL tw_u32 *)(tw_u64)at + i, __ATOMIC_RELAXED);
    return data;
}

TW_DEVICE tw_bytes tw_read_last(const char *at, int bytes, bool valid) { return tw_read_global(at, bytes, valid); }
TW_DEVICE void tw_prefetch_global(const char *at, bool valid) {} /* there is no such instruction */

TW_DEVICE tw_u64 tw_atomic_add(tw_u64 *at, tw_u64 value) {
    return __scoped_atomic_fetch_add((TW_GLOBAL tw_u64 *)(tw_u64)at, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
TW_DEVICE void tw_atomic_add_f32(float *at, float value) {
    __scoped_atomic_fetch_add((TW_GLOBAL float *)(tw_u64)at, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
TW_DEVICE tw_u64 tw_compare_swap(tw_u64 *at, tw_u64 expected, tw_u64 value) {
    __scoped_atomic_compare_exchange_n((TW_GLOBAL tw_u64 *)(tw_u64)at, &expected, value, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    return expected;
}
TW_DEVICE void tw_fence_device(void) { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent"); }

/* ---- Barriers in software ---- */

TW_DEVICE TW_LDS tw_u32 *tw_lds_word(tw_shared at) { return (TW_LDS tw_u32 *)((TW_LDS char *)tw_lds + at); }

/* A stage barrier is two words: its phase times TW_PHASE plus the arrivals so far, and the arrivals that end a phase.
 */
enum { TW_PHASE = 1 << 16 };

TW_DEVICE void tw_barrier_init(tw_shared barrier, int arrivals) {
    tw_lds_word(barrier)[0] = 0, tw_lds_word(barrier)[1] = arrivals;
}

TW_DEVICE void tw_barrier_arrive(tw_shared barrier) {
    TW_LDS tw_u32 *words = tw_lds_word(barrier);
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    if ((__atomic_fetch_add(words, 1, __ATOMIC_RELAXED) + 1) % TW_PHASE == words[1])
        __atomic_fetch_add(words, TW_PHASE - words[1], __ATOMIC_RELAXED);
}

TW_DEVICE void tw_barrier_wait(tw_shared barrier, tw_u32 parity) {
    while (tw_shuffle(__atomic_load_n(tw_lds_word(barrier), __ATOMIC_RELAXED), 0) / TW_PHASE % 2 == parity)
        __builtin_amdgcn_s_sleep(1);
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* A barrier for some of a block's waves, which the hardware lacks. The word at `counter` starts at zero, and counts
 * every arrival. All of a block's waves are resident, so the poll ends. */
TW_DEVICE void tw_counted_sync(tw_shared counter, int waves) {
    TW_LDS tw_u32 *arrivals = tw_lds_word(counter);
    tw_u32 before = 0;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    if (tw_lane() == 0) before = __atomic_fetch_add(arrivals, 1, __ATOMIC_RELAXED);
    const tw_u32 goal = (tw_shuffle(before, 0) / waves + 1) * waves;
    while ((int)(tw_shuffle(__atomic_load_n(arrivals, __ATOMIC_RELAXED), 0) - goal) < 0) __builtin_amdgcn_s_sleep(1);
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#endif
