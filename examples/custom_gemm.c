/* Runs kernels/gemm.c, the same file on every target: custom_gemm [DEVICE [SIZE]] */
#include "example.h"

#include <tilewave/kernel.h>

#include <string.h>

enum { SAMPLES = 5000 };

static tw_plan *plan_gemm(tw_device *device, int64_t size) {
    tw_device_info info = {.struct_size = sizeof info};
    must(tw_device_get_info(device, &info));
    /* Hopper has the most registers and shared memory to spare, and AMD's GPUs the least. */
    bool is_hopper = strcmp(info.arch, "sm90") == 0, is_amd = strncmp(info.arch, "gfx", 3) == 0;

    tw_tensor square = tw_tensor_packed(TW_BF16, 2, (int64_t[]){size, size});
    const tw_kernel_tensor tensors[] = {
        {.name = "A", .tensor = square},
        {.name = "B", .tensor = square},
        {.name = "OUT", .tensor = square, .is_output = true},
    };
    const int rows = 128, columns = is_hopper ? 256 : 128, depth = is_amd ? 32 : 64;
    const tw_kernel_crew crews[] = {{"LOAD", .waves = 4}, {"MATH", .waves = 8}};
    const tw_kernel_tile tiles[] = {
        {"A", .ring = "RING", rows, depth},
        {"B", .ring = "RING", columns, depth},
        {"OUT", .sums = "SUMS"},
    };
    tw_kernel_problem problem = {
        .struct_size = sizeof problem,
        .version = TW_TILE_API_VERSION,
        .file = KERNELS "gemm.c",
        .source = read_kernel(KERNELS "gemm.c"),
        .tensors = tensors,
        .tensor_count = 3,
        .scalars = (const char *[]){"alpha"},
        .scalar_count = 1,
        .crews = crews,
        .crew_count = 2,
        .rings = &(tw_kernel_ring){"RING", "LOAD MATH", .in_lockstep = true},
        .ring_count = 1,
        .tiles = tiles,
        .tile_count = 3,
        .sums = &(tw_kernel_sums){"SUMS", "MATH", .rows = rows, columns},
        .sums_count = 1,
        .products = &(tw_kernel_product){"PRODUCT", "SUMS", "A", "B"},
        .product_count = 1,
        .schedule = {"OUT", "PRODUCT", .row_blocks = 2},
    };
    tw_plan *plan = NULL;
    must(tw_kernel_plan(device, &problem, NULL, &plan));
    return plan;
}

typedef struct job {
    tw_plan *plan;
    tw_kernel_args args;
} job;

static tw_status queue(void *context, void *stream) {
    const job *gemm = context;
    return tw_kernel_run(gemm->plan, &gemm->args, stream);
}

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    size_t size = argc > 2 ? strtoul(argv[2], NULL, 10) : 328, count = size * size;
    if (size < 1 || size > 16384) return fputs("SIZE must be from 1 to 16384\n", stderr), 2;
    tw_plan *plan = plan_gemm(device, (int64_t)size);
    array a = random_array(device, TW_BF16, count), b = random_array(device, TW_BF16, count);
    array out = random_array(device, TW_BF16, count);
    double alpha = 0.5, seconds = 0;
    job gemm = {plan, {sizeof gemm.args, (void *[]){a.data, b.data, out.data}, .scalars = &alpha}};
    must(tw_device_time(device, queue, &gemm, 1, &seconds));
    printf("%.1f us, %.3g TFLOP/s\n", 1e6 * seconds, 2e-12 * (double)(count * size) / seconds);
    download(&out);

    int wrong = 0;
    for (size_t sample = 0; sample < SAMPLES; sample++) {
        size_t i = count - 1 - sample * 1000003 % count;
        double sum = 0;
        for (size_t k = 0; k < size; k++) sum += alpha * a.values[i / size * size + k] * b.values[i % size * size + k];
        wrong += !(fabs(out.values[i] - sum) <= fabs(sum) / 256 + 1e-3); /* bf16 keeps 8 bits */
    }
    free_arrays((array[]){a, b, out}, 3);
    tw_plan_destroy(plan);
    return verdict(wrong, SAMPLES);
}
