/* Convolution through the public API. Arguments name the devices. test_sweep.c covers sizes, layouts and types. */
#include "support/devices.h"
#include "support/trial.h"

#include <string.h>
#include <tilewave/inspect.h>

static tw_device *cpu;

/* Sets the output that the other fields call for. */
static tw_conv_problem completed(tw_conv_problem problem) {
    int64_t extents[TW_MAX_RANK] = {0};
    problem.struct_size = sizeof problem;
    CHECK_OK(tw_conv_output_extents(&problem, extents));
    problem.out = tw_tensor_channels_last(problem.x.dtype, problem.x.rank, extents);
    return problem;
}

/* For tensors whose only long axis is the last. */
static void gives(tw_conv_problem problem, const double *x, const double *w, const char *expected) {
    tw_sample samples[16];
    size_t count = (size_t)problem.out.extents[2];
    for (size_t i = 0; i < count; i++) samples[i].index = (int64_t)i;
    CHECK_OK(tw_conv_reference(&problem, &(tw_conv_args){.struct_size = sizeof(tw_conv_args), .x = x, .w = w}, samples,
                               count));
    char text[256] = "";
    for (size_t i = 0; i < count; i++) snprintf(text + strlen(text), 16, "%s%g", i ? " " : "", samples[i].value);
    CHECK_THAT(strcmp(text, expected) == 0, "%s, not %s", text, expected);
}

/* The values are worked out by hand. With a filter of powers of ten, each result spells its window. */
static void test_reference(void) {
    const double x[] = {1, 2, 3}, w[] = {10, 1};
    const tw_conv_problem line = {.x = PACKED(TW_F64, 1, 1, 3), .w = PACKED(TW_F64, 1, 1, 2)};
    const char *const padded[] = {"0 1 12 23 30 0", "11 11 12 23 33 33", "32 21 12 23 32 21", "23 31 12 23 31 12"};
    tw_conv_problem problem = line;
    problem.pad_low[0] = problem.pad_high[0] = 2;
    for (int mode = TW_PADDING_ZEROS; mode <= TW_PADDING_CIRCULAR; mode++) {
        problem.padding_mode = (tw_padding_mode)mode;
        gives(completed(problem), x, w, padded[mode]);
    }
    problem.padding_mode = TW_PADDING_ZEROS;
    problem.prologue_x = "x + 4";
    gives(completed(problem), x, w, "0 5 56 67 70 0");

    problem = line;
    problem.dilation[0] = problem.stride[0] = problem.pad_high[0] = 2;
    gives(completed(problem), x, w, "13 30");

    problem = line;
    problem.kind = TW_CONV_TRANSPOSED;
    problem.stride[0] = 3;
    problem.pad_low[0] = problem.output_padding[0] = 1;
    gives(completed(problem), x, w, "1 0 20 2 0 30 3 0");

    problem = completed(line);
    problem.kind = TW_CONV_FILTER_GRADIENT;
    gives(problem, x, w, "12 23");
}

/* The sum of the reference's output times `weights`. All tensors are packed. */
static double pairing(const tw_conv_problem *problem, const double *x, const double *w, const double *weights) {
    double sum = 0;
    for (int64_t i = 0; i < problem->out.extents[0] * problem->out.strides[0]; i++) {
        tw_sample sample = {.index = i};
        CHECK_OK(tw_conv_reference(problem, &(tw_conv_args){.struct_size = sizeof(tw_conv_args), .x = x, .w = w},
                                   &sample, 1));
        sum += sample.value * weights[i];
    }
    return sum;
}

/* <conv(x, w), y> is linear in x and in w, which defines both gradients. */
static void test_gradients_are_adjoint(void) {
    static double data[3][4096];
    for (int i = 0; i < 3 * 4096; i++) data[i % 3][i / 3] = (double)random_between(-9, 9);
    for (int round = 0; round < 40; round++) {
        int64_t groups = random_between(1, 3);
        tw_conv_problem forward = {
            .x = PACKED(TW_F64, 2, 2 * groups, 7, 8), .w = PACKED(TW_F64, 3 * groups, 2, 3, 2), .groups = groups};
        for (int axis = 0; axis < 2; axis++) {
            forward.stride[axis] = random_between(1, 4), forward.dilation[axis] = random_between(1, 3);
            forward.pad_low[axis] = random_between(0, 2), forward.pad_high[axis] = random_between(0, 2);
        }
        forward = completed(forward);
        forward.out = tw_tensor_packed(TW_F64, 4, forward.out.extents);
        tw_conv_problem of_x = forward, of_w = forward;
        of_x.kind = TW_CONV_TRANSPOSED, of_x.x = forward.out, of_x.out = forward.x;
        of_w.kind = TW_CONV_FILTER_GRADIENT, of_w.w = forward.out, of_w.out = forward.w;
        const tw_tensor shortest = completed(of_x).out;
        for (int axis = 0; axis < 2; axis++)
            of_x.output_padding[axis] = forward.x.extents[2 + axis] - shortest.extents[2 + axis];
        double expected = pairing(&forward, data[0], data[1], data[2]);
        CHECK(pairing(&of_x, data[2], data[1], data[0]) == expected);
        CHECK(pairing(&of_w, data[0], data[2], data[1]) == expected);
    }
}

/* ---- Bad input ---- */

static tw_conv_problem usual(void) {
    return completed((tw_conv_problem){.x = PACKED(TW_F16, 2, 6, 5, 5), .w = PACKED(TW_F16, 6, 6, 3, 3)});
}

static void refuses(const tw_conv_problem *problem, const char *mention, int line) {
    tw_plan *plan = NULL;
    check_status(tw_conv_plan(cpu, problem, NULL, &plan), TW_INVALID_ARGUMENT, mention, __FILE__, line);
    tw_plan_destroy(plan);
}

#define REFUSES(change, mention) \
    do { \
        tw_conv_problem p = usual(); \
        (change); \
        refuses(&p, mention, __LINE__); \
    } while (0)

static void test_bad_problems(void) {
    REFUSES(p.groups = 4, "x's c is 6, which is not divisible by groups = 4");
    REFUSES(p.groups = 2, "c/groups = 3");
    REFUSES((p.groups = 2, p.w = PACKED(TW_F16, 5, 3, 3, 3)), "k = 5");
    REFUSES(p.groups = -1, "groups is -1");
    REFUSES(p.x = PACKED(TW_F16, 2, 6), "*size of rank 1 to 3");
    REFUSES(p.w = PACKED(TW_F16, 6, 6, 3), "*filter of rank 2");
    REFUSES(p.w.extents[3] = 0, "the filter has size 0");
    REFUSES(p.stride[1] = -2, "stride[1] is -2");
    REFUSES(p.pad_high[0] = INT64_MAX, "pad_high[0]");
    REFUSES(p.dilation[0] = 3, "the dilated filter spans 7");
    REFUSES(p.pad_low[0] = 1, "out has shape (2, 6, 3, 3), but must be (n = 2, k = 6, *out_size = (4, 3))");
    REFUSES((p.padding_mode = TW_PADDING_REFLECT, p.pad_low[1] = 5), "reflect padding of 5 needs at least 6");
    REFUSES((p.padding_mode = TW_PADDING_CIRCULAR, p.pad_high[1] = 6), "circular padding of 6 needs at least 6");
    REFUSES(p.padding_mode = (tw_padding_mode)9, "padding_mode is 9");
    REFUSES(p.kind = (tw_conv_kind)-1, "kind is -1");
    REFUSES(p.output_padding[0] = 1, "not transposed");
    REFUSES((p.kind = TW_CONV_TRANSPOSED, p.output_padding[0] = 1), "less than the stride");
    REFUSES((p.kind = TW_CONV_TRANSPOSED, p.pad_low[0] = 7), "leaves an output of size 0");
    REFUSES((p.kind = TW_CONV_TRANSPOSED, p.padding_mode = TW_PADDING_REFLECT), "transposed");
    REFUSES((p.kind = TW_CONV_FILTER_GRADIENT, p.out = p.w), "w has shape (6, 6, 3, 3), but must be (n = 2, k,");
    REFUSES((p.epilogue = "acc + t", p.operand_count = 1, p.operands = &(tw_operand){"t", PACKED(TW_F32, 3)}),
            "a rank-1 operand is per channel, and out has 6");
}

/* The tensors are within every limit, but the padding times a stride is not. */
static void test_far_padding(void) {
    tw_conv_problem problem = {.x = PACKED(TW_F32, 1, 1, 2, 2), .w = PACKED(TW_F32, 1, 1, 1, 1), .stride = {1 << 27}};
    problem.x.strides[2] = (int64_t)1 << 40;
    problem.pad_high[0] = 1 << 29;
    problem = completed(problem);
    refuses(&problem, "padding or a step reaches over 2^58 elements from a tensor", __LINE__);
}

/* ---- The contractions that a problem becomes ---- */

static void contracts_as(tw_conv_problem problem, const char *modes) {
    tw_plan *plan = NULL;
    static char text[1 << 15];
    problem = completed(problem);
    if (CHECK_OK(tw_conv_plan(cpu, &problem, NULL, &plan))) tw_plan_explain(plan, text, sizeof text);
    CHECK_THAT(strstr(text, modes), "no \"%s\" in:\n%s", modes, text);
    tw_plan_destroy(plan);
}

static void test_contractions(void) {
    tw_conv_problem problem = {.x = CHANNELS_LAST(TW_F32, 2, 8, 5, 6), .w = CHANNELS_LAST(TW_F32, 8, 8, 1, 1)};
    contracts_as(problem, "batch 1, rows 60, columns 8, depth 8");
    problem.w = CHANNELS_LAST(TW_F32, 8, 4, 3, 3);
    problem.groups = 2;
    contracts_as(problem, "batch 2, rows 2 x 3 x 4, columns 4, depth 3 x 3 x 4");

    /* With stride two, the nine taps are shared out among four phases. */
    problem.kind = TW_CONV_TRANSPOSED;
    problem.stride[0] = problem.stride[1] = 2;
    contracts_as(problem, "part 1 of 4: batch 2, rows 2 x 6 x 7, columns 4, depth 2 x 2 x 4");
    contracts_as(problem, "part 4 of 4: batch 2, rows 2 x 5 x 6, columns 4, depth 1 x 1 x 4");
    problem.w = CHANNELS_LAST(TW_F32, 8, 4, 16, 16);
    problem.stride[0] = problem.stride[1] = 16;
    contracts_as(problem, "batch 2, rows 2 x 5 x 6, columns 16 x 16 x 4, depth 1 x 1 x 4");
    problem.x = CHANNELS_LAST(TW_F32, 2, 8, 1, 1);
    problem.stride[0] = problem.stride[1] = INT32_MAX;
    contracts_as(problem, "batch 2, rows 2 x 16 x 16, columns 4,");
}

/* ---- On each device ---- */

/* Each axis has phases with two taps, with one and with none. */
static void test_most_phases(tw_device *device) {
    trial test = {.integers = true, .operands = {{"bias", PACKED(TW_F32, 8)}}};
    test.conv = completed((tw_conv_problem){.x = CHANNELS_LAST(TW_F16, 1, 8, 3, 3, 3),
                                            .w = CHANNELS_LAST(TW_F16, 8, 8, 3, 3, 3),
                                            .kind = TW_CONV_TRANSPOSED,
                                            .stride = {4, 4, 4},
                                            .dilation = {2, 2, 2},
                                            .pad_low = {1, 0, 2},
                                            .epilogue = "acc + bias"});
    trial_run(device, &test);
}

/* The first position of the first phase lies in the padding, but the bias is read there. */
static void test_bias_of_cropped_phases(tw_device *device) {
    trial test = {.integers = true, .operands = {{"bias", PACKED(TW_F32, 16)}}};
    test.conv = completed((tw_conv_problem){.x = CHANNELS_LAST(TW_F16, 1, 8, 5, 5),
                                            .w = CHANNELS_LAST(TW_F16, 8, 16, 4, 4),
                                            .kind = TW_CONV_TRANSPOSED,
                                            .stride = {2, 2},
                                            .pad_low = {1, 1},
                                            .pad_high = {1, 1},
                                            .epilogue = "acc + bias"});
    trial_run(device, &test);
}

/* Its boxes must be narrower than usual, to end where a tap's channels do. */
static void test_filter_gradient_of_few_channels(tw_device *device) {
    for (int64_t channels = 48; channels <= 96; channels *= 2) {
        trial test = {.integers = true};
        test.conv = (tw_conv_problem){.struct_size = sizeof test.conv,
                                      .kind = TW_CONV_FILTER_GRADIENT,
                                      .x = CHANNELS_LAST(TW_BF16, 2, channels, 9, 11),
                                      .w = CHANNELS_LAST(TW_BF16, 2, 40, 9, 11),
                                      .out = CHANNELS_LAST(TW_F32, 40, channels, 3, 3),
                                      .pad_low = {1, 1},
                                      .pad_high = {1, 1}};
        trial_run(device, &test);
    }
}

/* On the best instance whose name contains `part`. The CPU has only one. */
static void run_on_instance(tw_device *device, trial *test, const char *part) {
    tw_plan *listing = NULL, *plan = NULL;
    tw_candidate candidate = {.struct_size = sizeof candidate, .instance = ""};
    CHECK_OK(trial_plan(device, test, NULL, &listing));
    for (int i = 0; i < tw_plan_candidate_count(listing) && !strstr(candidate.instance, part); i++)
        CHECK_OK(tw_plan_candidate(listing, i, &candidate));
    tw_plan_options options = {.struct_size = sizeof options, .instance = device == cpu ? NULL : candidate.instance};
    CHECK_THAT(device == cpu || strstr(candidate.instance, part), "no instance has %s in its name", part);
    if (CHECK_OK(trial_plan(device, test, &options, &plan))) trial_run_plan(device, test, plan);
    tw_plan_destroy(plan);
    tw_plan_destroy(listing);
}

static tw_conv_problem filter_gradient_of(tw_conv_problem forward) {
    tw_conv_problem gradient = forward;
    gradient.kind = TW_CONV_FILTER_GRADIENT, gradient.w = forward.out, gradient.out = forward.w;
    return gradient;
}

/* Three taps of four channels are copied side by side; seven of three are read where they overlap. */
static void test_staged_stems(tw_device *device) {
    for (int64_t taps = 3; taps <= 7; taps += 4) {
        int64_t channels = taps == 3 ? 4 : 3;
        trial test = {.integers = true};
        test.conv = completed((tw_conv_problem){.x = CHANNELS_LAST(TW_F16, 2, channels, 13, 19),
                                                .w = CHANNELS_LAST(TW_F16, 24, channels, taps, taps),
                                                .stride = {2, 2},
                                                .pad_low = {1, 2},
                                                .pad_high = {2, 1},
                                                .padding_mode = TW_PADDING_REFLECT});
        run_on_instance(device, &test, "+staged");
        test.conv = filter_gradient_of(test.conv);
        run_on_instance(device, &test, "+staged");
    }
}

/* In one block of groups, and in three. */
static void test_filter_gradient_of_narrow_groups(tw_device *device) {
    for (int64_t groups = 6; groups <= 24; groups *= 4) {
        trial test = {.integers = true, .operands = {{"c", CHANNELS_LAST(TW_F16, 8 * groups, 8, 3, 3)}}};
        test.conv = filter_gradient_of(completed((tw_conv_problem){.x = CHANNELS_LAST(TW_F16, 2, 8 * groups, 7, 9),
                                                                   .w = test.operands[0].tensor,
                                                                   .groups = groups,
                                                                   .pad_low = {1, 1},
                                                                   .epilogue = "acc + c"}));
        run_on_instance(device, &test, "+merged");
    }
}

static void test_on(tw_device *device) {
    test_most_phases(device);
    test_staged_stems(device);
    test_filter_gradient_of_narrow_groups(device);
    test_filter_gradient_of_few_channels(device);
    test_bias_of_cropped_phases(device);
}

int main(int count, char **words) {
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return check_finish();
    test_reference();
    test_gradients_are_adjoint();
    test_bad_problems();
    test_far_padding();
    test_contractions();
    on_each_device(count, words, test_on);
    return check_finish();
}
