/* Users' kernels: what a launch can carry, the tile API's collectives, errors, and distributions.
 * usage: test_custom_kernel [DEVICE]...    (default: the simulators, and a GPU if there is one) */
#include "core/status.h"
#include "support/check.h"

#include <tilewave/device.h>
#include <tilewave/inspect.h>
#include <tilewave/kernel.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_ELEMENTS = 1 << 14, MOST_ARRAYS = 8 };

static tw_device *device;
static void *allocations[MOST_ARRAYS];
static int allocation_count;

static void *upload(tw_dtype dtype, const double *values, size_t count) {
    static double raw[MOST_ELEMENTS];
    void **memory = &allocations[allocation_count++];
    CHECK_OK(tw_convert_from_f64(dtype, values, raw, count));
    CHECK_OK(tw_device_allocate(device, count * tw_dtype_size(dtype), memory));
    CHECK_OK(tw_device_write(device, *memory, raw, count * tw_dtype_size(dtype)));
    return *memory;
}

static void check_equals(const char *name, tw_dtype dtype, const void *memory, const double *expected, int count) {
    static double raw[MOST_ELEMENTS], values[MOST_ELEMENTS];
    CHECK_OK(tw_device_read(device, raw, memory, (size_t)count * tw_dtype_size(dtype)));
    CHECK_OK(tw_convert_to_f64(dtype, raw, values, (size_t)count));
    int at = 0;
    while (at < count - 1 && values[at] == expected[at]) at++;
    CHECK_THAT(values[at] == expected[at], "%s[%d] is %g, not %g", name, at, values[at], expected[at]);
}

static void finish(tw_plan *plan) {
    while (allocation_count) CHECK_OK(tw_device_free(device, allocations[--allocation_count]));
    tw_plan_destroy(plan);
}

static tw_tensor matrix(tw_dtype dtype, int64_t rows, int64_t columns) {
    return tw_tensor_packed(dtype, 2, (int64_t[]){rows, columns});
}

static tw_kernel_problem problem_of(const char *source) {
    return (tw_kernel_problem){sizeof(tw_kernel_problem), TW_TILE_API_VERSION, .source = source};
}

/* ---- A lookup, numbers, scalars, shared memory, the workspace and the grid ---- */

static const char launch_source[] =
    "#include \"tile/api.h\"\n"
    "TW_KERNEL(launch) {\n"
    "    const tw_index at = tw_block(), first = 0;\n"
    "    if (tw_thread() == 0) tw_write_real(tw_own_shared(), args->scale * tw_read(args, PICKED, &at));\n"
    "    if (tw_thread() == 1) tw_write_global(args->workspace + 4 * at, tw_word(args->shift + STEP), 4, true);\n"
    "    tw_block_sync();\n"
    "    if (tw_thread() != TW_THREADS - 1) return;\n"
    "    int kept = (int)tw_read_global(args->workspace + 4 * at, 4, true).word[0];\n"
    "    tw_write(args, Y, &at, tw_read_real(tw_own_shared()) + kept);\n"
    "    if (at == 0) tw_write(args, GRID, &first, tw_blocks());\n"
    "}\n";

static void test_launch(void) {
    tw_tensor vector = tw_tensor_packed(TW_F64, 1, (int64_t[]){4});
    tw_chain *picked = NULL;
    CHECK_OK(tw_chain_create(&vector, 0, 0, &picked));
    CHECK_OK(tw_chain_lookup(picked, 0, tw_argument(4), 1, TW_I32));
    tw_kernel_problem problem = problem_of(launch_source);
    problem.tensors = (tw_kernel_tensor[]){{"PICKED", .view = picked},
                                           {"Y", vector, .is_output = true},
                                           {"GRID", tw_tensor_packed(TW_I32, 1, (int64_t[]){1}), .is_output = true}};
    problem.numbers = (tw_kernel_number[]){{"shift", tw_argument(100)}, {"STEP", tw_constant(-3)}};
    problem.scalars = (const char *[]){"scale"};
    problem.tensor_count = 3, problem.number_count = 2, problem.scalar_count = 1;
    problem.waves = 2, problem.blocks = 2, problem.shared_bytes = 8, problem.workspace_bytes = 16;
    tw_plan *plan = NULL;
    CHECK_OK(tw_kernel_plan(device, &problem, NULL, &plan));
    tw_chain_destroy(picked);

    const double zeros[64] = {0}, scale = 1 + 0x1p-40; /* an f64 tensor makes the kernel's reals doubles */
    void *tensors[] = {upload(TW_F64, (double[]){1, 2, 3, 4}, 4), upload(TW_F64, zeros, 4), upload(TW_I32, zeros, 1)};
    const void *tables[] = {NULL, upload(TW_I32, (double[]){3, 0, 9, 1}, 4)};
    tw_kernel_args args = {sizeof args, tensors, tables, &scale, upload(TW_I32, zeros, 64), .workspace_size = 256};
    CHECK_OK(tw_kernel_run(plan, &args, NULL));
    check_equals("Y", TW_F64, tensors[1], (double[]){4 * scale + 97, scale + 97, 0, 0}, 4);
    args.blocks = 4;
    CHECK_OK(tw_kernel_run(plan, &args, NULL));
    check_equals("Y", TW_F64, tensors[1], (double[]){4 * scale + 97, scale + 97, 97, 2 * scale + 97}, 4);
    check_equals("GRID", TW_I32, tensors[2], (double[]){4}, 1);

    args.blocks = -1;
    CHECK_FAILS(tw_kernel_run(plan, &args, NULL), TW_INVALID_ARGUMENT, "blocks is -1");
    args.blocks = 1, tables[1] = NULL;
    CHECK_FAILS(tw_kernel_run(plan, &args, NULL), TW_INVALID_ARGUMENT, "table 1 is NULL");
    args.scalars = NULL;
    CHECK_FAILS(tw_kernel_run(plan, &args, NULL), TW_INVALID_ARGUMENT, "args.scalars is NULL");
    finish(plan);
}

/* ---- kernels/chain.c ---- */

enum { KEYS = 64, DEPTH = 32, WIDTH = 32, MOST_ROWS = 128 };

static void chain_reference(int rows, const double *q, const double *k, const double *v, double *lines, double *out) {
    static double p[MOST_ROWS][KEYS];
    for (int row = 0; row < rows; row++) {
        double largest = -INFINITY;
        for (int key = 0; key < KEYS; key++) {
            p[row][key] = 0;
            for (int i = 0; i < DEPTH; i++) p[row][key] += q[row * DEPTH + i] * k[key * DEPTH + i];
            largest = fmax(largest, p[row][key]);
        }
        for (int key = 0; key < KEYS; key++) p[row][key] -= largest;
        for (int column = 0; column < WIDTH; column++) {
            out[row * WIDTH + column] = 1 + p[row][column];
            for (int key = 0; key < KEYS; key++) out[row * WIDTH + column] += p[row][key] * v[key * WIDTH + column];
        }
    }
    for (int at = 0; at < rows * KEYS; at++) {
        double least = INFINITY, sums = 0;
        for (int row = 0; row < rows; row++) least = fmin(least, p[row][at % KEYS]), sums += p[row][at % KEYS];
        for (int key = 0; key < KEYS; key++) sums += p[at / KEYS][key];
        lines[at] = p[at / KEYS][at % KEYS] + least + sums;
    }
}

static void test_chain(const char *source, int rows, int waves, int64_t alignment) {
    static double q[MOST_ROWS * DEPTH], k[KEYS * DEPTH], v[KEYS * WIDTH], lines[MOST_ROWS * KEYS],
        out[MOST_ROWS * WIDTH];
    for (int i = 0; i < rows * DEPTH; i++) q[i] = (double)random_between(-2, 2);
    for (int i = 0; i < KEYS * DEPTH; i++) k[i] = (double)random_between(-2, 2);
    for (int i = 0; i < KEYS * WIDTH; i++) v[i] = (double)random_between(-2, 2);
    tw_kernel_tensor tensors[] = {{"Q", .tensor = matrix(TW_F16, rows, DEPTH)},
                                  {"K", .tensor = matrix(TW_F16, KEYS, DEPTH)},
                                  {"V", .tensor = {TW_F16, 2, {WIDTH, KEYS}, .strides = {1, WIDTH}}},
                                  {"LINES", matrix(TW_F32, rows, KEYS), .is_output = true},
                                  {"OUT", matrix(TW_F32, rows, WIDTH), .is_output = true}};
    tensors[1].tensor.alignment = alignment; /* under 16 bytes, the load waves gather it */
    tw_kernel_problem problem = problem_of(source);
    problem.tensors = tensors;
    problem.crews = (tw_kernel_crew[]){{"LOAD", .waves = 4}, {"MATH", .waves = waves}};
    problem.rings = &(tw_kernel_ring){"RING", "LOAD MATH", .stages = 1};
    problem.sums =
        (tw_kernel_sums[]){{"SCORES", "MATH", rows, KEYS, true, true}, {"MIXED", "MATH", rows, .columns = WIDTH}};
    problem.tiles = (tw_kernel_tile[]){
        {"Q", .ring = "RING", rows, DEPTH},  {"K", .ring = "RING", KEYS, DEPTH},
        {"V", .ring = "RING", WIDTH, KEYS},  {"P", .rows = rows, KEYS, TW_F16},
        {"BY_ROW", .rows = 1, rows, TW_F32}, {"BY_COLUMN", .rows = 1, KEYS, TW_F32},
        {"LINES", .sums = "SCORES"},         {"OUT", .sums = "MIXED", .adds = true},
    };
    problem.products = (tw_kernel_product[]){{"SCORE", "SCORES", "Q", "K"}, {"MIX", "MIXED", "SCORES", "V"}};
    problem.tensor_count = 5, problem.crew_count = problem.sums_count = problem.product_count = 2;
    problem.ring_count = problem.blocks = 1, problem.tile_count = 8;
    memset(out, 0, sizeof out);
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_kernel_plan(device, &problem, NULL, &plan))) return;
    void *pointers[] = {upload(TW_F16, q, rows * DEPTH), upload(TW_F16, k, KEYS * DEPTH),
                        upload(TW_F16, v, KEYS * WIDTH), upload(TW_F32, lines, rows * KEYS),
                        upload(TW_F32, out, rows * WIDTH)};
    CHECK_OK(tw_kernel_run(plan, &(tw_kernel_args){sizeof(tw_kernel_args), .tensors = pointers}, NULL));
    chain_reference(rows, q, k, v, lines, out);
    check_equals("LINES", TW_F32, pointers[3], lines, rows * KEYS);
    check_equals("OUT", TW_F32, pointers[4], out, rows * WIDTH);
    tw_kernel_info kernel = {.struct_size = sizeof kernel};
    CHECK(tw_plan_kernel(plan, 0, &kernel) == TW_OK && kernel.stack_bytes <= 0 && !kernel.is_serialized);
    finish(plan);
}

/* ---- The example's GEMM, over the windows of a signal: a strided, padded convolution ---- */

static void test_convolution(const char *source, tw_dtype dtype, tw_dtype sum, int parts) {
    enum { LENGTH = 141, C = 24, TAPS = 3, K = 40, OUTPUTS = 71 };
    static double x[LENGTH * C], w[K * TAPS * C], y[OUTPUTS * K];
    for (int i = 0; i < LENGTH * C; i++) x[i] = (double)random_between(-3, 3);
    for (int i = 0; i < K * TAPS * C; i++) w[i] = (double)random_between(-3, 3);
    tw_tensor signal = matrix(dtype, LENGTH, C);
    tw_chain *windows = NULL;
    CHECK_OK(tw_chain_create(&signal, 0, 0, &windows));
    CHECK_OK(tw_chain_pad(windows, 0, tw_constant(1), tw_constant(1)));
    CHECK_OK(tw_chain_embed(windows, 0, 2, (tw_number[]){tw_argument(OUTPUTS), tw_constant(TAPS)},
                            (tw_number[]){tw_constant(2), tw_constant(1)}));
    CHECK_OK(tw_chain_merge(windows, 1, 2));
    tw_kernel_problem problem = problem_of(source);
    problem.tensors = (tw_kernel_tensor[]){{"A", .view = windows},
                                           {"B", .tensor = matrix(dtype, K, TAPS * C)},
                                           {"OUT", matrix(sum, OUTPUTS, K), .is_output = true}};
    const int step = 64 / (int)tw_dtype_size(dtype);
    problem.crews = (tw_kernel_crew[]){{"LOAD", .waves = 4}, {"MATH", .waves = 4}};
    problem.rings = &(tw_kernel_ring){"RING", "LOAD MATH", .in_lockstep = !parts};
    problem.sums = &(tw_kernel_sums){"SUMS", "MATH", .rows = 64, 32};
    problem.tiles =
        (tw_kernel_tile[]){{"A", .ring = "RING", 64, step}, {"B", .ring = "RING", 32, step}, {"OUT", .sums = "SUMS"}};
    problem.products = &(tw_kernel_product){"PRODUCT", "SUMS", "A", "B"};
    problem.schedule = (tw_kernel_schedule){"OUT", "PRODUCT", .parts = parts};
    problem.crew_count = 2, problem.ring_count = problem.sums_count = 1, problem.tile_count = 3;
    problem.scalars = (const char *[]){"alpha"};
    problem.tensor_count = 3, problem.product_count = problem.scalar_count = 1;
    tw_plan *plan = NULL;
    CHECK_OK(tw_kernel_plan(device, &problem, NULL, &plan));
    tw_chain_destroy(windows);
    memset(y, 0, sizeof y);
    void *pointers[] = {upload(dtype, x, LENGTH * C), upload(dtype, w, K * TAPS * C), upload(sum, y, OUTPUTS * K)};
    tw_kernel_args args = {sizeof args, pointers, .scalars = (double[]){2},
                           .workspace_size = tw_plan_workspace_size(plan)};
    if (parts) CHECK_OK(tw_device_allocate(device, args.workspace_size, &allocations[allocation_count]));
    if (parts) args.workspace = allocations[allocation_count++];
    CHECK_OK(tw_kernel_run(plan, &args, NULL));
    for (int at = 0; at < OUTPUTS * K; at++)
        for (int depth = 0, first = (at / K * 2 - 1) * C; depth < TAPS * C; depth++)
            if (first + depth >= 0 && first + depth < LENGTH * C)
                y[at] += 2 * x[first + depth] * w[at % K * TAPS * C + depth];
    check_equals(tw_dtype_name(dtype), sum, pointers[2], y, OUTPUTS * K);
    finish(plan);
}

/* ---- Errors ---- */

static void test_error_names_the_line(const char *name, const char *place) {
    tw_kernel_problem problem = problem_of("#include \"tile/api.h\"\nTW_KERNEL(wrong) {\n    int sum = missing;\n}\n");
    problem.file = "mine/wrong.c";
    tw_plan *plan = NULL;
    CHECK_OK(tw_device_open(name, &device));
    tw_status status = tw_kernel_plan(device, &problem, NULL, &plan);
    if (status == TW_NO_COMPILER)
        printf("skipped on %s: %s\n", name, tw_last_error());
    else
        CHECK_FAILS(status, TW_COMPILE_FAILED, place);
}

#define CHECK_REFUSED(change, status, mention) \
    do { \
        tw_kernel_tensor tensors[] = {{"A", .tensor = matrix(TW_F16, 64, 64)}, \
                                      {"C", matrix(TW_F16, 64, 64), .is_output = true}}; \
        tw_kernel_crew crew = {"ALL", .waves = 4}; \
        tw_kernel_ring ring = {"RING", .route = "ALL ALL"}; \
        tw_kernel_sums sums = {"SUMS", "ALL", .rows = 64, 64}; \
        tw_kernel_tile tiles[] = {{"A", .ring = "RING", 64, 64}, {"C", .sums = "SUMS"}}; \
        tw_kernel_product product = {"PRODUCT", "SUMS", "A", "A"}; \
        tw_kernel_problem problem = problem_of("TW_KERNEL(empty) {}"); \
        problem.tensors = tensors, problem.tensor_count = 2, problem.products = &product, problem.product_count = 1; \
        problem.crews = &crew, problem.rings = &ring, problem.sums = &sums, problem.tiles = tiles; \
        problem.crew_count = problem.ring_count = problem.sums_count = 1, problem.tile_count = 2; \
        tw_plan *plan = NULL; \
        (void)(change); \
        CHECK_FAILS(tw_kernel_plan(device, &problem, NULL, &plan), status, mention); \
    } while (0)

static void test_refusals(void) {
    CHECK_OK(tw_device_open("offline:sm90", &device));
    CHECK_REFUSED(problem.version = 1, TW_UNSUPPORTED, "version 1 of the tile API");
    CHECK_REFUSED(problem.source = NULL, TW_INVALID_ARGUMENT, "source is NULL");
    CHECK_REFUSED(problem.source = "// TW_KERNEL(a)", TW_INVALID_ARGUMENT, "and has 0");
    CHECK_REFUSED(problem.source = "TW_KERNEL(a) {}\nTW_KERNEL(b) {}", TW_INVALID_ARGUMENT, "and has 2");
    CHECK_REFUSED(problem.file = "a\"b", TW_INVALID_ARGUMENT, "quote");
    CHECK_REFUSED(problem.tensor_count = 17, TW_INVALID_ARGUMENT, "tensor_count is 17");
    CHECK_REFUSED(problem.scalar_count = 1, TW_INVALID_ARGUMENT, "scalars is NULL");
    CHECK_REFUSED(problem.workspace_bytes = -1, TW_INVALID_ARGUMENT, "workspace_bytes is -1");
    CHECK_REFUSED(tensors[0].name = NULL, TW_INVALID_ARGUMENT, "a tensor has no name");
    CHECK_REFUSED(tensors[0].name = "a b", TW_INVALID_ARGUMENT, "not a C identifier");
    CHECK_REFUSED(tensors[0].name = "TILING", TW_INVALID_ARGUMENT, "reserved");
    CHECK_REFUSED(tensors[0].name = "s12", TW_INVALID_ARGUMENT, "reserved");
    CHECK_REFUSED(tensors[1].name = "A", TW_INVALID_ARGUMENT, "named twice");
    CHECK_REFUSED(tensors[1].tensor.strides[0] = 0, TW_INVALID_ARGUMENT, "C");
    CHECK_REFUSED(tensors[1].is_output = false, TW_INVALID_ARGUMENT, "lacks is_output");
    CHECK_REFUSED(tensors[0].sizes[0] = "n", TW_INVALID_ARGUMENT, "the size \"n\", and there is none");
    CHECK_REFUSED(tensors[0].tensor.dtype = TW_I64, TW_UNSUPPORTED, "no matrix atom");
    CHECK_REFUSED(problem.waves = 4, TW_INVALID_ARGUMENT, "without crews");
    CHECK_REFUSED(crew.waves = 3, TW_UNSUPPORTED, "SUMS of 64x64, evenly over 3 waves");
    CHECK_REFUSED(crew.registers = 100, TW_INVALID_ARGUMENT, "in eights");
    CHECK_REFUSED(crew.within = "ALL", TW_INVALID_ARGUMENT, "the crew \"ALL\", and there is none");
    CHECK_REFUSED(ring.route = "ALL", TW_INVALID_ARGUMENT, "2 to 4 legs");
    CHECK_REFUSED(ring.route = "ALL ALL ALL ALL ALL", TW_INVALID_ARGUMENT, "2 to 4 legs");
    CHECK_REFUSED(ring.route = "ALL MATH", TW_INVALID_ARGUMENT, "the crew \"MATH\"");
    CHECK_REFUSED(product.b = "B", TW_INVALID_ARGUMENT, "the tile \"B\", and there is none");
    CHECK_REFUSED(product.b = NULL, TW_INVALID_ARGUMENT, "PRODUCT names no tile");
    CHECK_REFUSED(product.b = "A^t", TW_INVALID_ARGUMENT, "only by ^T");
    CHECK_REFUSED(product.b = "C", TW_INVALID_ARGUMENT, "cannot make SUMS");
    CHECK_REFUSED(sums.rows = 0, TW_INVALID_ARGUMENT, "rows of sums is 0");
    CHECK_REFUSED(sums.columns = 128, TW_INVALID_ARGUMENT, "cannot make SUMS, of 64x128");
    CHECK_REFUSED(tiles[0].columns = 4, TW_INVALID_ARGUMENT, "multiple of 16");
    CHECK_REFUSED(tiles[0].dtype = TW_I8, TW_INVALID_ARGUMENT, "cannot be i8");
    CHECK_REFUSED(tiles[1].adds = true, TW_INVALID_ARGUMENT, "must be f32");
    CHECK_REFUSED(tiles[1].reuses = "A", TW_INVALID_ARGUMENT, "only in the same ring");
    CHECK_REFUSED(problem.schedule.out = "A", TW_INVALID_ARGUMENT, "no tile that stores sums");
    CHECK_REFUSED(problem.schedule.parts = 2, TW_INVALID_ARGUMENT, "need its product");
    CHECK_REFUSED(problem.shared_bytes = 230000, TW_UNSUPPORTED, "bytes of shared memory");
}

/* Against the formula in NVIDIA's description of wgmma. */
static void test_distributions(void) {
    static tw_position positions[128 * 96];
    tw_distribution_query query = {sizeof query, "wgmma_64x24x16_f16", .row_teams = 2, .column_teams = 2,
                                   .column_atoms = 2};
    tw_distribution_info info = {.struct_size = sizeof info};
    CHECK_OK(tw_distribution_describe(&query, &info, positions, TW_COUNT(positions)));
    CHECK(info.rows == 128 && info.columns == 96 && info.threads == 512 && info.elements == 24 && info.wave_size == 32);
    for (int at = 0; at < TW_COUNT(positions); at++) {
        int team = at / 24 / 128, wave = at / 24 / 32 % 4, lane = at / 24 % 32, i = at % 24;
        CHECK(positions[at].row == 64 * (team / 2) + 16 * wave + lane / 4 + 8 * (i >> 1 & 1));
        CHECK(positions[at].column == 48 * (team % 2) + 8 * (i >> 2) + 2 * (lane % 4) + (i & 1));
    }
    query.operand = 'B';
    CHECK_FAILS(tw_distribution_describe(&query, &info, NULL, 0), TW_INVALID_ARGUMENT, "for operand B");
    query = (tw_distribution_query){sizeof query, query.atom, .operand = 'B'};
    CHECK_OK(tw_distribution_describe(&query, &info, NULL, 0));
    CHECK(info.rows == 24 && info.columns == 16 && info.elements == 0 && info.dtype == TW_F16);
    query.atom = "wgmma";
    CHECK_FAILS(tw_distribution_describe(&query, &info, NULL, 0), TW_INVALID_ARGUMENT, "no matrix atom");
}

enum { MOST_SOURCE_BYTES = 1 << 13 };

static const char *read_source(const char *path, char *text) {
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, MOST_SOURCE_BYTES - 1, file) > 0);
    if (file) fclose(file);
    return text;
}

static void test_on(const char *name) {
    static char chain[MOST_SOURCE_BYTES], gemm[MOST_SOURCE_BYTES];
    tw_status status = tw_device_open(name, &device);
    if (status == TW_NO_DEVICE) printf("skipped on %s: %s\n", name, tw_last_error());
    if (status == TW_NO_DEVICE || !CHECK_OK(status)) return;
    test_launch();
    test_chain(read_source(SOURCE_ROOT "/tests/c/kernels/chain.c", chain), 128, 8, 16);
    test_chain(chain, 64, 8, 4);
    test_convolution(read_source(SOURCE_ROOT "/examples/kernels/gemm.c", gemm), TW_F16, TW_F32, 0);
    test_convolution(gemm, TW_F16, TW_F32, 2);
    test_convolution(gemm, TW_F32, TW_F32, 0);
    test_convolution(gemm, TW_F64, TW_F64, 0);
    test_convolution(gemm, TW_I8, TW_I32, 0);
}

int main(int count, char **words) {
    static const char *const usual[] = {"sim:sm90", "sim:sm80", "sim:gfx942", "sim:gfx1100", "cuda", "hip"};
    for (int i = 1; i < count; i++) test_on(words[i]);
    for (int i = 0; count == 1 && i < TW_COUNT(usual); i++) test_on(usual[i]);
    test_error_names_the_line("sim:sm90", "mine/wrong.c:3");
    test_error_names_the_line("offline:sm90", "mine/wrong.c(3)");
    test_refusals();
    test_distributions();
    return check_finish();
}
