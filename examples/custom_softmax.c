/* Runs kernels/softmax.c: a product, two row reductions and two outputs. */
#include "example.h"

#include <tilewave/kernel.h>

enum { ROWS = 150, FEATURES = 200, CLASSES = 100, TILE_ROWS = 64, TILE_COLUMNS = 128 };

static tw_plan *plan_softmax(tw_device *device) {
    const tw_kernel_tensor tensors[] = {
        {.name = "X", .tensor = tw_tensor_packed(TW_F16, 2, (int64_t[]){ROWS, FEATURES})},
        {.name = "W", .tensor = tw_tensor_packed(TW_F16, 2, (int64_t[]){CLASSES, FEATURES})},
        {.name = "PROBABILITIES", .tensor = tw_tensor_packed(TW_F32, 2, (int64_t[]){ROWS, CLASSES}), .is_output = true},
        {.name = "LOG_SUM", .tensor = tw_tensor_packed(TW_F32, 1, (int64_t[]){ROWS}), .is_output = true},
    };
    const tw_kernel_number numbers[] = {{"CLASSES", tw_constant(CLASSES)}, {"features", tw_argument(FEATURES)}};
    const tw_kernel_crew crews[] = {{"LOAD", .waves = 4}, {"MATH", .waves = 4}};
    const tw_kernel_tile tiles[] = {
        {"X", .ring = "RING", TILE_ROWS, 64},
        {"W", .ring = "RING", TILE_COLUMNS, 64},
        {"PROBABILITIES", .sums = "LOGITS"},
    };
    tw_kernel_problem problem = {
        .struct_size = sizeof problem,
        .version = TW_TILE_API_VERSION,
        .file = KERNELS "softmax.c",
        .source = read_kernel(KERNELS "softmax.c"),
        .tensors = tensors,
        .tensor_count = 4,
        .numbers = numbers,
        .number_count = 2,
        .crews = crews,
        .crew_count = 2,
        .rings = &(tw_kernel_ring){"RING", "LOAD MATH", .stages = 2},
        .ring_count = 1,
        .tiles = tiles,
        .tile_count = 3,
        .sums = &(tw_kernel_sums){"LOGITS", "MATH", TILE_ROWS, TILE_COLUMNS, .joins_rows = true},
        .sums_count = 1,
        .products = &(tw_kernel_product){"SCORE", "LOGITS", "X", "W"},
        .product_count = 1,
        .blocks = (ROWS + TILE_ROWS - 1) / TILE_ROWS,
    };
    tw_plan *plan = NULL;
    must(tw_kernel_plan(device, &problem, NULL, &plan));
    return plan;
}

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    tw_plan *plan = plan_softmax(device);
    array x = random_array(device, TW_F16, ROWS * FEATURES), w = random_array(device, TW_F16, CLASSES * FEATURES);
    array probabilities = random_array(device, TW_F32, ROWS * CLASSES), log_sum = random_array(device, TW_F32, ROWS);
    tw_kernel_args args = {sizeof args, .tensors = (void *[]){x.data, w.data, probabilities.data, log_sum.data}};
    must(tw_kernel_run(plan, &args, NULL));
    download(&probabilities);
    download(&log_sum);

    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        double logits[CLASSES] = {0}, total = 0;
        for (int i = 0; i < CLASSES * FEATURES; i++)
            logits[i / FEATURES] += x.values[row * FEATURES + i % FEATURES] * w.values[i];
        for (int i = 0; i < CLASSES; i++) total += exp(logits[i]);
        for (int i = 0; i < CLASSES; i++)
            wrong += !(fabs(probabilities.values[row * CLASSES + i] * total / exp(logits[i]) - 1) < 1e-4);
        wrong += !(fabs(log_sum.values[row] - log(total)) < 1e-4);
    }
    free_arrays((array[]){x, w, probabilities, log_sum}, 4);
    tw_plan_destroy(plan);
    return verdict(wrong, ROWS * (CLASSES + 1));
}
