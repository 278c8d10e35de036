/* A causal 3-D convolution, as in a video decoder, with its bias, activation and residual in the same kernel. */
#include "example.h"

enum { C = 32, FRAMES = 4, HEIGHT = 10, WIDTH = 12, ELEMENTS = C * FRAMES * HEIGHT * WIDTH };

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    tw_tensor video = tw_tensor_channels_last(TW_BF16, 5, (int64_t[]){1, C, FRAMES, HEIGHT, WIDTH});
    const tw_operand operands[] = {
        {.name = "scale"}, /* with no tensor, a scalar */
        {.name = "bias", .tensor = tw_tensor_packed(TW_F32, 1, (int64_t[]){C})},
        {.name = "residual", .tensor = video},
    };
    tw_conv_problem problem = {
        .struct_size = sizeof problem,
        .x = video,
        .w = tw_tensor_channels_last(TW_BF16, 5, (int64_t[]){C, C, 3, 3, 3}),
        .out = video,
        .pad_low = {2, 1, 1}, /* a frame sees only itself and the two before it */
        .pad_high = {0, 1, 1},
        .epilogue = "silu(acc * scale + bias) + residual",
        .operands = operands,
        .operand_count = 3,
    };
    tw_plan *plan = NULL;
    must(tw_conv_plan(device, &problem, NULL, &plan));

    array x = random_array(device, TW_BF16, ELEMENTS), w = random_array(device, TW_BF16, C * C * 27);
    array bias = random_array(device, TW_F32, C), out = random_array(device, TW_BF16, ELEMENTS);
    tw_operand_value values[] = {{.scalar = 0.125}, {.data = bias.data}, {.data = x.data}};
    tw_conv_args args = {.struct_size = sizeof args, .x = x.data, .w = w.data, .out = out.data, .operands = values};
    args.workspace_size = tw_plan_workspace_size(plan);
    must(tw_device_allocate(device, args.workspace_size, &args.workspace));
    must(tw_conv_run(plan, &args, NULL));
    download(&out);

    /* The library's float64 reference gives each element, in (channel, position) order, and its tolerance. */
    static tw_sample samples[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) samples[i].index = i;
    tw_operand_value host_values[] = {values[0], {.data = bias.host}, {.data = x.host}};
    tw_conv_args on_host = {.struct_size = sizeof on_host, .x = x.host, .w = w.host, .operands = host_values};
    must(tw_conv_reference(&problem, &on_host, samples, ELEMENTS));
    int wrong = 0, positions = ELEMENTS / C;
    for (int i = 0; i < ELEMENTS; i++)
        wrong += !(fabs(out.values[i % positions * C + i / positions] - samples[i].value) <= samples[i].tolerance);

    must(tw_device_free(device, args.workspace));
    free_arrays((array[]){x, w, bias, out}, 4);
    tw_plan_destroy(plan);
    return verdict(wrong, ELEMENTS);
}
