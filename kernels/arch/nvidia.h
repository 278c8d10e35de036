/* What sm80 and everything after it share. */
#ifndef TW_ARCH_NVIDIA_H
#define TW_ARCH_NVIDIA_H

#define TW_DEVICE [[maybe_unused]] static __device__ __forceinline__
#define TW_CONSTANT static __device__ const
#define TW_UNROLL _Pragma("unroll")
#define TW_NO_UNROLL _Pragma("unroll 1")

/* Fails the compile unless the condition folds to true. The error names `rule`, an identifier that reads as a sentence.
 */
#define TW_DEMAND(condition, rule) \
    do { \
        extern __device__ void rule(void); \
        if (!(condition)) rule(); \
    } while (0)

/* Opens the definition of a kernel's function, whose body sees `const tw_args *args`. */
#define TW_ENTRY_POINT(name) \
    TW_DEVICE void name##_body(const tw_args *args); \
    extern "C" __global__ void __launch_bounds__(TW_THREADS, TW_BLOCKS_PER_SM) \
        name(const __grid_constant__ tw_args args) { \
        name##_body(&args); \
    } \
    TW_DEVICE void name##_body(const tw_args *args)

/* ---- Threads ---- */

TW_DEVICE int tw_thread(void) { return threadIdx.x; }
TW_DEVICE int tw_block(void) { return blockIdx.x; }
TW_DEVICE int tw_blocks(void) { return gridDim.x; }
TW_DEVICE int tw_lane(void) { return threadIdx.x % 32; }

TW_DEVICE tw_u32 tw_shuffle(tw_u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
TW_DEVICE tw_u32 tw_shuffle_xor(tw_u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
TW_DEVICE bool tw_wave_any(bool holds) { return __any_sync(~0u, holds); }

/* The whole wave calls it. The shuffle tells the compiler that the result is the same in every lane. */
TW_DEVICE int tw_wave(void) { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

TW_DEVICE void tw_wave_sync(void) { __syncwarp(); }
TW_DEVICE void tw_block_sync(void) { __syncthreads(); }

/* Where the compiler can be told so, it schedules no instruction across this. */
TW_DEVICE void tw_keep_order(void) {}

/* Barrier `id`, 1 to 15, opens when `threads` threads have synced or arrived. */
TW_DEVICE void tw_group_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
TW_DEVICE void tw_group_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/* ---- Arithmetic. The first four are the hardware's approximations, and flush subnormals. ---- */

#define TW_UNARY(name, instruction) \
    TW_DEVICE float name(float x) { \
        asm(instruction " %0, %0;" : "+f"(x)); \
        return x; \
    }
TW_UNARY(tw_exp2, "ex2.approx.ftz.f32")
TW_UNARY(tw_log2, "lg2.approx.ftz.f32")
TW_UNARY(tw_reciprocal, "rcp.approx.ftz.f32")
TW_UNARY(tw_rsqrt, "rsqrt.approx.ftz.f32")

TW_DEVICE float tw_abs(float x) { return fabsf(x); }
TW_DEVICE double tw_square_root(double x) { return sqrt(x); }
TW_DEVICE float tw_fma(float a, float b, float c) { return fmaf(a, b, c); }

/* NaN if either is. */
TW_DEVICE float tw_maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
TW_DEVICE float tw_minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

TW_DEVICE tw_u32 tw_f32_bits(float x) { return __float_as_uint(x); }
TW_DEVICE float tw_bits_f32(tw_u32 bits) { return __uint_as_float(bits); }
TW_DEVICE tw_u64 tw_f64_bits(double x) { return __double_as_longlong(x); }
TW_DEVICE double tw_bits_f64(tw_u64 bits) { return __longlong_as_double(bits); }

/* Rounds to nearest even. */
TW_DEVICE tw_u32 tw_pack_f16(float low, float high) {
    tw_u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
TW_DEVICE tw_u32 tw_pack_bf16(float low, float high) {
    tw_u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#if __CUDA_ARCH__ >= 890
#define TW_CONVERTS_FP8 1

/* To the low two bytes, as e4m3 or e5m2. Rounds to nearest even, saturates, and gives 0x7f for a NaN. */
TW_DEVICE tw_u32 tw_convert_to_fp8(bool is_e5m2, float low, float high) {
    unsigned short pair;
    if (is_e5m2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    if (!is_e5m2) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

/* The low two bytes, as a pair of f16. */
TW_DEVICE tw_u32 tw_convert_from_e4m3(tw_u32 codes) {
    tw_u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)codes));
    return pair;
}
#endif

/* Of an f32's bits, to nearest; the matrix unit would truncate. */
TW_DEVICE tw_u32 tw_round_to_tf32(tw_u32 bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(tw_bits_f32(bits)));
    return bits;
}

/* a * b + c on both halves of a word, rounded once. */
TW_DEVICE tw_u32 tw_fma_f16_pair(tw_u32 a, tw_u32 b, tw_u32 c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}
TW_DEVICE tw_u32 tw_fma_bf16_pair(tw_u32 a, tw_u32 b, tw_u32 c) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

/* tw_maximum on both halves of a word, as f16 or bf16. */
TW_DEVICE tw_u32 tw_maximum_pair(bool is_f16, tw_u32 a, tw_u32 b) {
    if (is_f16) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if (!is_f16) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/* Of the low 16 bits. */
TW_DEVICE float tw_widen_f16(tw_u32 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
    return x;
}

/* ---- Memory. `bytes` is 1, 2, 4, 8 or 16, and the address is a multiple of it. ---- */

#define TW_IF(operand, instruction) "{ .reg .pred p; setp.ne.b32 p, %" #operand ", 0; @p " instruction "; }"

#define TW_LOAD(space, address, valid, bytes) \
    tw_bytes data = {{0, 0, 0, 0}}; \
    if (bytes == 1) TW_LOAD_AS(2, space ".u8 %0, [%1]", address, valid, TW_WORD(0)); \
    if (bytes == 2) TW_LOAD_AS(2, space ".u16 %0, [%1]", address, valid, TW_WORD(0)); \
    if (bytes == 4) TW_LOAD_AS(2, space ".u32 %0, [%1]", address, valid, TW_WORD(0)); \
    if (bytes == 8) TW_LOAD_AS(3, space ".v2.u32 {%0, %1}, [%2]", address, valid, TW_WORD(0), TW_WORD(1)); \
    if (bytes == 16) \
        TW_LOAD_AS(5, space ".v4.u32 {%0, %1, %2, %3}, [%4]", address, valid, TW_WORD(0), TW_WORD(1), TW_WORD(2), \
                   TW_WORD(3)); \
    return data
#define TW_WORD(i) "+r"(data.word[i])
#define TW_LOAD_AS(flag, form, address, valid, ...) \
    asm volatile(TW_IF(flag, "ld." form) : __VA_ARGS__ : address, "r"((int)(valid)) : "memory")

#define TW_STORE(space, address, valid, bytes) \
    if (bytes == 1) TW_STORE_AS(space ".u8 [%4], %0", address, valid); \
    if (bytes == 2) TW_STORE_AS(space ".u16 [%4], %0", address, valid); \
    if (bytes == 4) TW_STORE_AS(space ".u32 [%4], %0", address, valid); \
    if (bytes == 8) TW_STORE_AS(space ".v2.u32 [%4], {%0, %1}", address, valid); \
    if (bytes == 16) TW_STORE_AS(space ".v4.u32 [%4], {%0, %1, %2, %3}", address, valid)
#define TW_STORE_AS(form, address, valid) \
    asm volatile(TW_IF(5, "st." form)::"r"(data.word[0]), "r"(data.word[1]), "r"(data.word[2]), "r"(data.word[3]), \
                 address, "r"((int)(valid)) \
                 : "memory")

/* The start of the block's shared memory, a multiple of 1024. */
TW_DEVICE tw_shared tw_shared_base(void) {
    extern __shared__ __align__(1024) char shared_memory[];
    return (tw_shared)__cvta_generic_to_shared(shared_memory);
}

TW_DEVICE tw_bytes tw_read_shared(tw_shared at, int bytes) {
    if (bytes == 8) { /* as one word, or an f64 would be moved into place half by half */
        double whole;
        asm volatile("ld.shared.f64 %0, [%1];" : "=d"(whole) : "r"(at) : "memory");
        const tw_bytes halves = {{(tw_u32)tw_f64_bits(whole), (tw_u32)(tw_f64_bits(whole) >> 32), 0, 0}};
        return halves;
    }
    TW_LOAD("shared", "r"(at), true, bytes);
}
TW_DEVICE void tw_write_shared(tw_shared at, tw_bytes data, int bytes) { TW_STORE("shared", "r"(at), true, bytes); }

/* Unless `valid`, the address may be anything: a read gives zeros and a write does nothing. */
TW_DEVICE tw_bytes tw_read_global(const char *at, int bytes, bool valid) { TW_LOAD("global", "l"(at), valid, bytes); }
TW_DEVICE void tw_write_global(char *at, tw_bytes data, int bytes, bool valid) {
    TW_STORE("global", "l"(at), valid, bytes);
}

/* For what will not be read again: it is the first to leave the caches. */
TW_DEVICE tw_bytes tw_read_last(const char *at, int bytes, bool valid) { TW_LOAD("global.cs", "l"(at), valid, bytes); }

/* For what another block of this launch wrote: it skips the caches that are not coherent. */
TW_DEVICE tw_bytes tw_read_coherent(const char *at, int bytes) { TW_LOAD("global.cg", "l"(at), true, bytes); }

/* Starts to bring the 32 bytes round `at` into the last-level cache. */
TW_DEVICE void tw_prefetch_global(const char *at, bool valid) {
    if (valid) asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/* Atomics return the old value, and order nothing else: tw_fence_device does, for release and for acquire. */
TW_DEVICE tw_u64 tw_atomic_add(tw_u64 *at, tw_u64 value) { return atomicAdd(at, value); }
TW_DEVICE void tw_atomic_add_f32(float *at, float value) { atomicAdd(at, value); }
TW_DEVICE tw_u64 tw_compare_swap(tw_u64 *at, tw_u64 expected, tw_u64 value) { return atomicCAS(at, expected, value); }
TW_DEVICE void tw_fence_device(void) { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

/* Four 8x8 matrices of 16-bit elements. Lane l names the 16 bytes of row l % 8 of matrix l / 8, and word i gets
 * elements 2 * (l % 4) and the next of row l / 4 of matrix i, or of its transpose. */
TW_DEVICE tw_bytes tw_read_matrices(tw_shared row, bool transpose) {
    tw_bytes data;
#define TW_READ_MATRICES(form) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(data.word[0]), "=r"(data.word[1]), "=r"(data.word[2]), "=r"(data.word[3]) \
                 : "r"(row) \
                 : "memory")
    if (transpose) TW_READ_MATRICES(".trans");
    if (!transpose) TW_READ_MATRICES("");
    return data;
}

/* ---- Stage barriers: 8 bytes each. A phase ends when `arrivals` have come, and every expected byte. ---- */

TW_DEVICE void tw_barrier_init(tw_shared barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

TW_DEVICE void tw_barrier_arrive(tw_shared barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define TW_POLL "mbarrier.try_wait" /* sleeps in hardware */
#else
#define TW_POLL "mbarrier.test_wait"
#endif

/* Returns once the phase of that parity has ended. On a fresh barrier, parity 1 has. */
TW_DEVICE void tw_barrier_wait(tw_shared barrier, tw_u32 parity) {
    asm volatile("{ .reg .pred p; again: " TW_POLL ".parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* ---- Asynchronous copies of 4, 8 or 16 bytes by one thread. An invalid one writes zeros. ---- */

TW_DEVICE void tw_copy_async(tw_shared to, const char *from, int bytes, bool valid) {
#define TW_COPY_AS(cache, size) \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], " #size ", %2;" ::"r"(to), "l"(from), \
                 "r"(valid ? size : 0) \
                 : "memory")
    if (bytes == 4) TW_COPY_AS("ca", 4);
    if (bytes == 8) TW_COPY_AS("ca", 8);
    if (bytes == 16) TW_COPY_AS("cg", 16);
}

/* An arrival that is made once this thread's copies so far have landed. It orders no other write. */
TW_DEVICE void tw_barrier_arrive_after_copies(tw_shared barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

TW_DEVICE void tw_copies_wait(void) { asm volatile("cp.async.wait_all;" ::: "memory"); }

/* ---- Dependent launch. A kernel that may start early touches no global memory before it has awaited. ---- */

#if __CUDA_ARCH__ >= 900
TW_DEVICE void tw_await_predecessor(void) { asm volatile("griddepcontrol.wait;" ::: "memory"); }
TW_DEVICE void tw_admit_successor(void) { asm volatile("griddepcontrol.launch_dependents;"); }
#else
TW_DEVICE void tw_await_predecessor(void) {}
TW_DEVICE void tw_admit_successor(void) {}
#endif

#endif
