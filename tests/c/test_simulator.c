/* The simulator can fail: each fault that is planted in a right kernel is caught, at its line, under every seed. */
#define _POSIX_C_SOURCE 200809L
#include "../../kernels/arch/tensor_atom.h"
#include "core/dtype.h"
#include "device/device.h"
#include "sim/sim.h"
#include "support/check.h"
#include "support/examples.h"
#include "support/raw_kernel.h"
#include "support/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 3 };

typedef struct fault {
    const char *name, *report;
    const char *code; /* on a line that the report names */
} fault;

static tw_device *hopper;

static tw_status run_seeded(raw_kernel *kernel, raw_arguments *arguments, const char *planted, int seed,
                            size_t in_bytes, size_t out_bytes) {
    setenv("TILEWAVE_SIM_SEED", (char[]){(char)('0' + seed), 0}, 1);
    snprintf(arguments->fault, sizeof arguments->fault, "%s", planted);
    return raw_kernel_run(kernel, arguments, kernel->launch.cluster, in_bytes, out_bytes);
}

static void check_faults(raw_kernel *kernel, raw_arguments *arguments, const fault *faults, int count, size_t in_bytes,
                         size_t out_bytes) {
    for (int i = 0; i < count * SEEDS; i++) {
        const fault *planted = &faults[i / SEEDS];
        char place[64];
        snprintf(place, sizeof place, "at %s", raw_kernel_place(kernel, planted->code));
        tw_status status = run_seeded(kernel, arguments, planted->name, i % SEEDS, in_bytes, out_bytes);
        CHECK_THAT(status == TW_DEVICE_ERROR && strstr(tw_last_error(), planted->report) &&
                       strstr(tw_last_error(), place),
                   "%s, seed %d: wanted \"%s\" %s, and got: %s", planted->name, i % SEEDS, planted->report, place,
                   status == TW_OK ? "no fault" : tw_last_error());
    }
}

static tw_map_layout matrix_map(void *base, int columns) {
    return (tw_map_layout){.base = base,
                           .element_bytes = 2,
                           .rank = 2,
                           .swizzle_bytes = 128,
                           .extents = {columns, 64},
                           .stride_bytes = {2, 2 * columns},
                           .steps = {1, 1},
                           .box = {64, 64}};
}

static void test_pipeline(void) {
    enum { DEPTH = 6 * 64 };
    static const fault faults[] = {
        {"missing wait", "race: this TMA load's write", "tw_mma(0"},
        {"early release", "is not ordered with the multiply's read", "tw_box_load("},
        {"unfenced read", "has no proxy fence after the read", "tw_read_shared("},
        {"multiplier's wrong phase", "race: this TMA load's write", "tw_mma(0"},
        {"loader's wrong phase", "deadlock\n  threads 0 to 0 of block 0 wait", "tw_barrier_wait(base + EMPTY"},
        {"too many bytes", "lacks 0 of 1 arrivals and 16 bytes", "tw_barrier_wait(base + FULL"},
        {"stage overrun", "TMA load's write of shared byte 24576", "tw_box_load("},
        {"missing begin", "before any tw_mma_begin", "tw_mma(0"},
        {"missing last multiply wait", "exits while this multiply is in flight", "tw_mma(0"},
        {"missing fence", "has no proxy fence after the write", "tw_write_matrices("},
        {"missing sync", "race", "tw_box_store("},
        {"missing store wait", "exits while this TMA store is in flight", "tw_box_store("},
        {"missing start", "barrier", "tw_barrier_wait(base + FULL"},
        {"missing await", "before tw_await_predecessor", "tw_box_load("},
        {"greedy registers", "for registers that no wave has given up", "TW_GROW_REGISTERS"},
    };
    static _Alignas(16) uint16_t x[64 * DEPTH], out[64 * 64];
    for (int i = 0; i < TW_COUNT(x); i++) tw_dtype_store(TW_BF16, x, i, (double)random_between(-1, 1));
    raw_arguments arguments = {.in = x, .out = out};
    tw_map_layout maps[] = {matrix_map(x, DEPTH), matrix_map(out, 64)};
    for (int i = 0; i < 2; i++) CHECK_OK(tw_sim_encode_map(hopper, &maps[i], arguments.maps[i]));
    raw_kernel kernel = {
        .device = hopper,
        .launch = {.name = "pipeline", .threads = 256, .cluster = 1, .shared_bytes = 3 * 8192 + 32},
        .atoms = {{.name = "wgmma_64x64x16_bf16"}},
    };
    kernel.launch.overlaps_predecessor = true;
    if (!raw_kernel_load(&kernel)) return;

    check_faults(&kernel, &arguments, faults, TW_COUNT(faults), sizeof x, sizeof out);
    for (int seed = 0; seed < SEEDS; seed++) {
        memset(out, 0xff, sizeof out);
        CHECK_OK(run_seeded(&kernel, &arguments, "", seed, sizeof x, sizeof out));
        int wrong = 0;
        for (int i = 0; i < 64 * 64; i++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += tw_dtype_load(TW_BF16, x, i / 64 * DEPTH + k) * tw_dtype_load(TW_BF16, x, i % 64 * DEPTH + k);
            wrong += out[i] != tw_dtype_encode(TW_BF16, sum);
        }
        CHECK_THAT(wrong == 0, "%d wrong sums with seed %d", wrong, seed);
    }
    CHECK_FAILS(run_seeded(&kernel, &arguments, "", 0, sizeof x - 2, sizeof out), TW_DEVICE_ERROR, "out of range");
    raw_kernel_unload(&kernel);
}

static const char *count_banks(raw_kernel *kernel, raw_arguments *arguments, const char *planted, size_t bytes) {
    snprintf(arguments->fault, sizeof arguments->fault, "%s", planted);
    tw_dispatch dispatch = raw_kernel_dispatch(kernel, arguments, 2, bytes, bytes);
    tw_bank_counts banks = {.arena = &kernel->arena};
    tw_sim_job job = {.target = &hopper->target, .kernel = dispatch.code, .dispatch = &dispatch, .banks = &banks};
    CHECK_OK(tw_sim_run(&job));
    return tw_sim_describe_banks(&job);
}

static void test_exchange(void) {
    static const fault faults[] = {
        {"missing copy wait", "race: this asynchronous copy's write", "tw_copy_async("},
        {"missing wave sync", "race", "tw_write_shared("},
        {"shared overrun", "out of range: 4 bytes at shared byte", "tw_bytes value ="},
        {"global overrun", "a read of 4 bytes at byte 512 of in, which has 512", "tw_copy_async("},
        {"write to input", "is read-only", "tw_write_global("},
        {"array overrun", "an index outside its array", "value.word[tw_lane()]"},
        {"division by zero", "division by zero", "/= tw_lane()"},
        {"misaligned", "misaligned: 4 bytes", "tw_bytes value ="},
        {"divergence", "divergence", "tw_shuffle_xor("},
        {"endless poll", "for a change of the global word", "tw_atomic_add("},
        {"early exit", "block 0 has exited", "tw_barrier_arrive_at("},
        {"no barrier", "no barrier has been initialised at shared byte 520", "tw_barrier_arrive_at("},
    };
    static struct { _Alignas(16) uint32_t in[128], gap[64], out[130]; } memory;
    for (int i = 0; i < 128; i++) memory.in[i] = (uint32_t)random_bits();
    raw_arguments arguments = {.in = memory.in, .out = memory.out};
    raw_kernel kernel = {.device = hopper,
                         .launch = {.name = "exchange", .threads = 64, .cluster = 2, .shared_bytes = 528}};
    if (!raw_kernel_load(&kernel)) return;

    check_faults(&kernel, &arguments, faults, TW_COUNT(faults), sizeof memory.in, sizeof memory.out);
    CHECK_OK(run_seeded(&kernel, &arguments, "poison", 0, sizeof memory.in, sizeof memory.out));
    CHECK(memory.out[0] == UINT32_MAX);
    for (int seed = 0; seed < SEEDS; seed++) {
        CHECK_OK(run_seeded(&kernel, &arguments, "", seed, sizeof memory.in, sizeof memory.out));
        for (int i = 0; i < 128; i++) CHECK(memory.out[i] == 3 * memory.in[i ^ 63] + memory.in[i ^ 62]);
    }

    /* Four waves each make four accesses, and then one to two words of a bank. */
    CHECK(strstr(count_banks(&kernel, &arguments, "", sizeof memory.in), " 0 bank conflicts in 16 passes"));
    const char *conflicts = count_banks(&kernel, &arguments, "conflicts", sizeof memory.in);
    CHECK_THAT(strstr(conflicts, " 4 bank conflicts in 24 passes") && strstr(conflicts, "8 passes where 4 would do") &&
                   strstr(conflicts, raw_kernel_place(&kernel, "\"conflicts\"")),
               "%s", conflicts);

    kernel.launch.shared_bytes = hopper->target.shared_bytes + 1;
    CHECK_FAILS(run_seeded(&kernel, &arguments, "", 0, 0, 0), TW_DEVICE_ERROR, "bytes of shared memory");
    CHECK_FAILS(run_seeded(&kernel, &arguments, "", 'x' - '0', 0, 0), TW_INVALID_ARGUMENT, "TILEWAVE_SIM_SEED");
    unsetenv("TILEWAVE_SIM_SEED");
    raw_kernel_unload(&kernel);
}

static void test_send(void) {
    static const fault faults[] = {
        {"missing wait", "race", "tw_send_shared("},
        {"too few bytes", "deadlock", "tw_barrier_wait("},
        {"own barrier", "count on a barrier of rank", "tw_send_shared("},
    };
    static struct { _Alignas(16) uint32_t in[256], out[256]; } memory;
    for (int i = 0; i < 256; i++) memory.in[i] = (uint32_t)random_bits();
    raw_arguments arguments = {.in = memory.in, .out = memory.out};
    raw_kernel kernel = {.device = hopper,
                         .launch = {.name = "send", .threads = 32, .cluster = 2, .shared_bytes = 520}};
    if (!raw_kernel_load(&kernel)) return;
    check_faults(&kernel, &arguments, faults, TW_COUNT(faults), sizeof memory.in, sizeof memory.out);
    for (int seed = 0; seed < SEEDS; seed++) {
        CHECK_OK(run_seeded(&kernel, &arguments, "", seed, sizeof memory.in, sizeof memory.out));
        for (int i = 0; i < 256; i++) CHECK(memory.out[i] == memory.in[i ^ 128]);
    }
    raw_kernel_unload(&kernel);
}

#define REFUSES_MAP(change, mention) \
    do { \
        tw_map_layout map = good; \
        (change); \
        CHECK_FAILS(tw_sim_encode_map(hopper, &map, encoded), TW_DEVICE_ERROR, mention); \
    } while (0)

static void test_map_limits(void) {
    _Alignas(TW_MAP_BYTES) char encoded[TW_MAP_BYTES];
    tw_map_layout good = matrix_map(encoded, 64);
    CHECK_OK(tw_sim_encode_map(hopper, &good, encoded));
    REFUSES_MAP(map.base = encoded + 8, "16-byte aligned");
    REFUSES_MAP(map.rank = 6, "the rank is 6");
    REFUSES_MAP(map.extents[1] = 0, "the extent of axis 1 is 0");
    REFUSES_MAP(map.stride_bytes[1] = 136, "the stride of axis 1 is 136");
    REFUSES_MAP(map.stride_bytes[1] = -128, "the stride of axis 1 is -128");
    REFUSES_MAP(map.box[1] = 257, "the box of axis 1 is 257");
    REFUSES_MAP(map.box[0] = 128, "width in bytes of axis 0 is 256");
    REFUSES_MAP(map.steps[1] = 9, "the step of axis 1 is 9");
    REFUSES_MAP(map.is_im2col = true, "im2col needs rank 3");

    good.is_im2col = true;
    good.rank = 5;
    for (int axis = 2; axis < 5; axis++) good.extents[axis] = 4, good.steps[axis] = 1;
    good.lower_corner[2] = -16;
    CHECK_OK(tw_sim_encode_map(hopper, &good, encoded));
    REFUSES_MAP(map.lower_corner[2] = -17, "the lower corner of axis 3 is -17");
    REFUSES_MAP(map.upper_corner[1] = -4, "between the corners of axis 2 is 0");
    REFUSES_MAP(map.box[1] = 1025, "the pixel count");
}

/* Every f16 code is widened. Narrowing sees each tie between f16 codes, the floats beside it, and random ones. */
static void test_conversions(void) {
    enum { CODES = 1 << 16, COUNT = 4 * CODES };
    static _Alignas(16) uint32_t in[COUNT], out[COUNT][4];
    for (uint32_t code = 0; code < CODES; code++) {
        double low = tw_dtype_decode(TW_F16, code), high = tw_dtype_decode(TW_F16, (code + 1) % CODES);
        uint32_t tie = (uint32_t)tw_dtype_encode(TW_F32, isinf(high) ? copysign(65520, high) : (low + high) / 2);
        for (uint32_t i = 0; i < 3; i++) in[i * CODES + code] = tie + i - 1;
        in[3 * CODES + code] = (uint32_t)random_bits() << 16 | code;
    }
    raw_kernel kernel = {.device = hopper, .launch = {.name = "convert", .threads = 32, .cluster = 1}};
    if (!raw_kernel_load(&kernel)) return;
    CHECK_OK(
        raw_kernel_run(&kernel, &(raw_arguments){.in = in, .out = out, .option = {COUNT}}, 1, sizeof in, sizeof out));
    int wrong = 0;
    for (int i = 0; i < COUNT; i++) {
        double x = tw_dtype_decode(TW_F32, in[i]), widened = tw_dtype_decode(TW_F16, in[i] % CODES);
        wrong += out[i][0] != (isnan(x) ? 0x7fff : tw_dtype_encode(TW_F16, x));
        wrong += out[i][1] != (isnan(x) ? 0x7fff : tw_dtype_encode(TW_BF16, x));
        wrong +=
            isnan(widened) ? !isnan(tw_dtype_decode(TW_F32, out[i][2])) : out[i][2] != tw_dtype_encode(TW_F32, widened);
    }
    CHECK_THAT(wrong == 0, "%d wrong conversions", wrong);
    raw_kernel_unload(&kernel);
}

/* Neither the machine nor the multiply from registers may assume 32 lanes. */
static void test_waves_of_64(void) {
    tw_device *ampere = NULL;
    if (!CHECK_OK(tw_device_open("sim:sm80", &ampere))) return;
    static tw_device wide;
    wide = *ampere;
    wide.target.name = "wave64";
    wide.target.wave_size = 64;
    trial test = {.gemm = example_gemm(TW_F32, 150, 70, 45), .integers = true};
    trial_run(&wide, &test);
}

static raw_kernel tensor_kernel(const char *device_name, const char *name, int blocks) {
    raw_kernel kernel = {
        .launch = {.name = name, .threads = 160, .cluster = blocks, .shared_bytes = 10 << 10},
        .defines = blocks == 2 ? "#define TW_TENSOR_COLUMNS 64\n#define TW_PAIRED 1\n"
                               : "#define TW_TENSOR_COLUMNS 64\n#define TW_PAIRED 0\n",
    };
    CHECK_OK(tw_device_open(device_name, &kernel.device));
    return kernel;
}

static void test_tensor_memory(void) {
    enum { M = 256, N = 32, K = 16 };
    static const fault faults[] = {
        {"other quarter", "outside its quarter", "tw_tensor_read("},
        {"early read", "before the commit", "tw_tensor_read("},
        {"missing write wait", "missing wait", "tw_tensor_write("},
        {"missing read wait", "missing wait", "tw_tensor_read("},
        {"missing fence before", "missing fence before the handover", "tw_tensor_write("},
        {"missing fence after", "missing fence after the handover", "tw_tensor_read("},
        {"missing proxy fence", "has no proxy fence after the write", "tw_tensor_multiply("},
        {"stray columns", "not allocated: columns", "tw_tensor_multiply("},
        {"never freed", "not freed", "tw_tensor_allocate("},
        {"follower issues", "wrong order in a pair", "tw_tensor_multiply("},
        {"leader does not wait", "is not ordered with", "tw_tensor_multiply("},
        {"early free", "tensor memory", "tw_tensor_read("},
        {"Hopper's descriptor", "lacks bit 46", "tw_tensor_multiply("},
        {"odd width", "do not multiply 256x24", "tw_tensor_multiply("},
    };
    static _Alignas(16) uint16_t in[(M + N) * K];
    static _Alignas(16) float out[M * N];
    for (int i = 0; i < TW_COUNT(in); i++) tw_dtype_store(TW_BF16, in, i, (double)random_between(-9, 9));
    raw_arguments arguments = {.in = in, .out = out};
    raw_kernel kernel = tensor_kernel("sim:sm100", "tensor_pair", 2);
    if (!kernel.device || !raw_kernel_load(&kernel)) return;
    check_faults(&kernel, &arguments, faults, TW_COUNT(faults), sizeof in, sizeof out);
    for (int seed = 0; seed < SEEDS; seed++) {
        memset(out, 0xff, sizeof out);
        CHECK_OK(run_seeded(&kernel, &arguments, "", seed, sizeof in, sizeof out));
        int wrong = 0;
        for (int i = 0; i < M * N; i++) {
            double sum = 0;
            for (int k = 0; k < K; k++)
                sum += tw_dtype_load(TW_BF16, in, i / N * K + k) * tw_dtype_load(TW_BF16, in, (M + i % N) * K + k);
            wrong += out[i] != sum;
        }
        CHECK_THAT(wrong == 0, "%d wrong sums with seed %d", wrong, seed);
    }
    raw_kernel_unload(&kernel);
}

/* Element k of a row of 32 bytes, times its scale among the row's four. */
static double scaled_element(int kind, const uint8_t *row, const uint8_t *scales, int first_scale, int k) {
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    if (kind == TW_KIND_MXF8) return ldexp(tw_dtype_decode(TW_F8E4M3, row[k]), scales[first_scale] - 127);
    const double value = e2m1[row[k / 2] >> k % 2 * 4 & 15];
    return kind == TW_KIND_MXF4 ? ldexp(value, scales[first_scale + k / 32] - 127)
                                : value * tw_dtype_decode(TW_F8E4M3, scales[k / 16]);
}

static void test_block_scales(void) {
    enum { M = 128, N = 48, ROW = 32 };
    static struct { _Alignas(16) uint8_t rows[M + N][ROW], scales[M + N][4]; } in;
    static _Alignas(16) float out[M * N];
    raw_kernel kernel = tensor_kernel("sim:sm100", "tensor_scales", 1);
    if (!kernel.device || !raw_kernel_load(&kernel)) return;
    for (int kind = TW_KIND_MXF8; kind <= TW_KIND_NVF4; kind++) {
        for (int i = 0; i < (M + N) * ROW; i++) {
            in.rows[i / ROW][i % ROW] = (uint8_t)(random_bits() & (kind == TW_KIND_MXF8 ? 0xbf : 0xff));
            in.scales[i / ROW][i % 4] =
                (uint8_t)(kind == TW_KIND_NVF4 ? random_between(48, 64) : random_between(125, 129));
        }
        const int first_scale = TW_KIND_NVF4 - kind + (kind != TW_KIND_NVF4);
        raw_arguments arguments = {.in = &in, .out = out, .option = {kind, first_scale}};
        CHECK_OK(run_seeded(&kernel, &arguments, "", 0, sizeof in, sizeof out));
        int wrong = 0;
        for (int i = 0; i < M * N; i++) {
            double sum = 0;
            for (int k = 0; k < (kind == TW_KIND_MXF8 ? ROW : 2 * ROW); k++)
                sum += scaled_element(kind, in.rows[i / N], in.scales[i / N], first_scale, k) *
                       scaled_element(kind, in.rows[M + i % N], in.scales[M + i % N], first_scale, k);
            wrong += out[i] != (float)sum;
        }
        CHECK_THAT(wrong == 0, "%d wrong sums of kind %d", wrong, kind);
    }
    raw_kernel_unload(&kernel);
}

int main(void) {
    random_seed(1);
    if (!CHECK_OK(tw_device_open("sim:sm90", &hopper))) return check_finish();
    tw_device *device = NULL;
    CHECK_FAILS(tw_device_open("sim:sm90:0", &device), TW_INVALID_ARGUMENT, "sim:ARCH[:SMS]");
    CHECK_FAILS(tw_device_open("sim:sm70", &device), TW_INVALID_ARGUMENT, "unknown architecture");
    test_pipeline();
    test_exchange();
    test_send();
    test_tensor_memory();
    test_block_scales();
    test_map_limits();
    test_conversions();
    test_waves_of_64();
    return check_finish();
}
