/* The view that makes a 1-D convolution a GEMM, built by hand, and a kernel that writes it out as a matrix. */
#include "example.h"

#include <tilewave/kernel.h>

enum { LENGTH = 41, C = 4, TAPS = 3, STRIDE = 2, PAD = 1, OUTPUTS = (LENGTH + 2 * PAD - TAPS) / STRIDE + 1 };

static tw_chain *windows_of_signal(void) {
    tw_tensor signal = tw_tensor_packed(TW_F32, 2, (int64_t[]){LENGTH, C});
    const tw_number extents[] = {tw_argument(OUTPUTS), tw_constant(TAPS)},
                    steps[] = {tw_constant(STRIDE), tw_constant(1)};
    tw_chain *view = NULL;
    must(tw_chain_create(&signal, 0, 0, &view));                     /* (position, channel) */
    must(tw_chain_pad(view, 0, tw_constant(PAD), tw_constant(PAD))); /* (padded position, channel) */
    must(tw_chain_embed(view, 0, 2, extents, steps));                /* (output, tap, channel) */
    must(tw_chain_merge(view, 1, 2));                                /* (output, depth) */
    return view;
}

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    tw_chain *view = windows_of_signal();
    char text[1024];
    size_t length = 0;
    must(tw_chain_print(view, text, sizeof text, &length));
    fputs(text, stdout);

    const tw_kernel_tensor tensors[] = {
        {.name = "FROM", .view = view},
        {.name = "TO", .tensor = tw_tensor_packed(TW_F32, 2, (int64_t[]){OUTPUTS, TAPS * C}), .is_output = true},
    };
    const tw_kernel_number numbers[] = {{"rows", tw_argument(OUTPUTS)}, {"COLUMNS", tw_constant(TAPS * C)}};
    tw_kernel_problem problem = {
        .struct_size = sizeof problem,
        .version = TW_TILE_API_VERSION,
        .file = KERNELS "copy.c",
        .source = read_kernel(KERNELS "copy.c"),
        .tensors = tensors,
        .tensor_count = 2,
        .numbers = numbers,
        .number_count = 2,
        .blocks = 2,
    };
    tw_plan *plan = NULL;
    must(tw_kernel_plan(device, &problem, NULL, &plan));
    tw_chain_destroy(view); /* the plan has its own copy */

    array signal = random_array(device, TW_F32, LENGTH * C), matrix = random_array(device, TW_F32, OUTPUTS * TAPS * C);
    tw_kernel_args args = {.struct_size = sizeof args, .tensors = (void *[]){signal.data, matrix.data}};
    must(tw_kernel_run(plan, &args, NULL));
    download(&matrix);

    int wrong = 0;
    for (int i = 0; i < OUTPUTS * TAPS * C; i++) {
        int position = i / (TAPS * C) * STRIDE + i / C % TAPS - PAD;
        wrong += matrix.values[i] != (position >= 0 && position < LENGTH ? signal.values[position * C + i % C] : 0);
    }
    free_arrays((array[]){signal, matrix}, 2);
    tw_plan_destroy(plan);
    return verdict(wrong, OUTPUTS * TAPS * C);
}
