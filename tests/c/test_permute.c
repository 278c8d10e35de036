#include "device/device.h"
#include "ops/permute/copy.h"
#include "plan/plan.h"
#include "support/check.h"
#include "support/layout.h"
#include "support/unary.h"

#include <math.h>
#include <stdlib.h>

static void fill_randomly(const unary *test, guarded_tensor *x) { guarded_randomize(x, &test->x, 200, false); }

static unary draw(int64_t elements) {
    int rank = (int)random_between(0, 3) ? (int)random_between(2, 4) : (int)random_between(0, TW_MAX_RANK);
    unary test = {.fill = fill_randomly};
    int64_t extents[TW_MAX_RANK], permuted[TW_MAX_RANK];
    random_extents(rank, elements, extents);
    for (int i = 0; i < rank; i++) {
        int other = (int)random_between(0, i);
        test.axes[i] = test.axes[other];
        test.axes[other] = i;
    }
    for (int i = 0; i < rank; i++) permuted[i] = extents[test.axes[i]];
    layout from = layout_draw((layout_kind)random_between(LAYOUT_ALIGNED, LAYOUT_WILD), rank, rank - 1, false);
    layout to = layout_draw((layout_kind)random_between(LAYOUT_ALIGNED, LAYOUT_WILD), rank, rank - 1, true);
    test.x = layout_apply(&from, random_dtype(), extents);
    test.out = layout_apply(&to, random_between(0, 2) ? test.x.dtype : random_dtype(), permuted);
    return test;
}

/* ---- Casts at the edges of each range ---- */

static const double edges[] = {0.5,      0.5 + 0x1p-40, 2.5,  -3.5,  127.5, -129,
                               16777217, 2147483647.5,  -3e9, 1e300, NAN,   -INFINITY};

static void fill_edges(const unary *test, guarded_tensor *x) {
    for (int i = 0; i < TW_COUNT(edges); i++) tw_dtype_store(test->x.dtype, guarded_host(x), i, edges[i]);
}

static void test_casts(tw_device *device) {
    static const tw_dtype pairs[][2] = {
        {TW_F64, TW_I8}, {TW_F64, TW_I32}, {TW_F64, TW_I64}, {TW_I64, TW_I32}, {TW_F64, TW_BF16}};
    for (int i = 0; i < TW_COUNT(pairs); i++) {
        int64_t count = TW_COUNT(edges);
        double expected[TW_COUNT(edges)];
        for (int k = 0; k < count; k++) {
            double held = tw_dtype_decode(pairs[i][0], tw_dtype_encode(pairs[i][0], edges[k]));
            expected[k] = tw_dtype_decode(pairs[i][1], tw_dtype_encode(pairs[i][1], held));
        }
        unary_run(device,
                  &(unary){.x = tw_tensor_packed(pairs[i][0], 1, &count),
                           .out = tw_tensor_packed(pairs[i][1], 1, &count),
                           .fill = fill_edges,
                           .expected = expected},
                  NULL);
    }
}

/* ---- tw_add_copy, as a contraction repacks an operand: channels padded with zeros, and a batch that varies ---- */

static const tw_tensor *repacked(const tw_task *task, int side) { return &task->buffers[side].tensor; }

static int assess_repack(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    (void)task, (void)target, (void)variables;
    choices[0] = (tw_choice){.name = "repack"};
    return 1;
}

static tw_status lower_repack(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    tw_access sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] = (tw_access){
            tw_tensor_view(task->arena, repacked(task, side), task->buffers[side].variables), TW_F16, {side, 0}, 16};
    tw_term extra = tw_term_argument(task->arena, repacked(task, 1)->extents[1] - repacked(task, 0)->extents[1]);
    sides[0].view = tw_pad(sides[0].view, 1, tw_term_constant(task->arena, 0), extra);
    CHECK(tw_copy_seconds(task->arena, program->target, &sides[1], &sides[0], NULL) > 0);
    return tw_add_copy(program, &sides[1], &sides[0]);
}

static tw_status build_repack(const void *problem, tw_task *task) {
    static const tw_operator repack = {.name = "repack", .assess = assess_repack, .lower = lower_repack};
    const tw_tensor *tensors = problem;
    task->op = &repack;
    task->variables[0] = (tw_variable){"batch", 1, tensors[0].extents[0]};
    task->buffers = TW_NEW(task->arena, tw_buffer, task->buffer_count = 2);
    for (int side = 0; side < 2; side++)
        task->buffers[side] = (tw_buffer){.name = side ? "out" : "x",
                                          .tensor = tensors[side],
                                          .is_output = side,
                                          .variables = {tw_term_variable(task->arena, 0, 1, tensors[0].extents[0])}};
    return task->arena->status;
}

static void test_repack(tw_device *device, int64_t channels, int64_t padded, bool is_channels_first) {
    enum { BATCH = 3, HEIGHT = 10, WIDTH = 12, PIXELS = HEIGHT * WIDTH };
    guarded_tensor x = {0}, out = {0};
    tw_tensor from = (is_channels_first ? tw_tensor_packed : tw_tensor_channels_last)(
        TW_F16, 4, (int64_t[]){BATCH, channels, HEIGHT, WIDTH});
    tw_tensor to = tw_tensor_channels_last(TW_F16, 4, (int64_t[]){BATCH, padded, HEIGHT, WIDTH});
    tw_plan *plan = NULL;
    char *image = NULL;
    if (guarded_create(device, &from, &x) && guarded_create(device, &to, &out)) {
        guarded_randomize(&x, &from, 100, true);
        tw_call call = {.buffers = {guarded_pointer(&x), guarded_pointer(&out)}, .variables = {BATCH - 1}};
        if (guarded_upload(&x) && guarded_upload(&out) &&
            CHECK_OK(tw_plan_create(device, build_repack, (tw_tensor[]){x.tensor, out.tensor}, NULL, &plan)) &&
            CHECK_OK(tw_plan_run(plan, &call)))
            image = guarded_download(&out);
    }
    to.extents[0] = BATCH - 1;
    for (int64_t place = 0; image && place < tw_tensor_count(&to); place++) {
        int64_t channel = place / PIXELS % padded,
                source = (place / PIXELS / padded * channels + channel) * PIXELS + place % PIXELS;
        double expected =
            channel < channels ? tw_dtype_load(TW_F16, guarded_host(&x), element_offset(&from, source)) : 0;
        if (!CHECK(tw_dtype_load(TW_F16, image + out.origin, element_offset(&to, place)) == expected)) break;
    }
    if (image) guarded_is_intact(&out, "out", image, &to);
    free(image);
    tw_plan_destroy(plan);
    guarded_destroy(&x);
    guarded_destroy(&out);
}

static void test_fixed(tw_device *device) {
    test_casts(device);
    /* Three channels stay innermost while the height and width swap. */
    unary_run(device,
              &(unary){.x = tw_tensor_packed(TW_F16, 3, (int64_t[]){301, 5, 3}),
                       .out = tw_tensor_packed(TW_F16, 3, (int64_t[]){5, 301, 3}),
                       .axes = {1, 0, 2},
                       .fill = fill_randomly},
              NULL);
    if (!device->compiler) return;
    unary_run(device,
              &(unary){.x = tw_tensor_packed(TW_BF16, 3, (int64_t[]){21, 40, 9}),
                       .out = tw_tensor_packed(TW_BF16, 3, (int64_t[]){21, 9, 40}),
                       .axes = {0, 2, 1},
                       .fill = fill_randomly},
              "unzip");
    test_repack(device, 3, 4, true);
    test_repack(device, 3, 8, false);
    test_repack(device, 61, 64, true);
}

static void test_refusals(void) {
    tw_device *cpu;
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return;
    const tw_tensor wide = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 3}),
                    tall = tw_tensor_packed(TW_F32, 2, (int64_t[]){3, 2});
    tw_permute_problem problem = {sizeof problem, wide, tall, NULL};
    CHECK_FAILS(tw_permute_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "must be (*permuted = (2, 3))");
    problem.axes = (int32_t[]){1, 1};
    CHECK_FAILS(tw_permute_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "axes[1] is 1");
    problem.axes = (int32_t[]){1, 0};
    problem.out.strides[0] = 0;
    CHECK_FAILS(tw_permute_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "out");
    problem.out = tall;
    if (!CHECK_OK(tw_permute_plan(cpu, &problem, NULL, &plan))) return;
    _Alignas(16) float data[6] = {0};
    CHECK_FAILS(
        tw_permute_run(plan, &(tw_permute_args){.struct_size = sizeof(tw_permute_args), .x = data, .out = data}, NULL),
        TW_INVALID_ARGUMENT, "out");
    CHECK_FAILS(tw_reduce_run(plan, &(tw_reduce_args){.struct_size = sizeof(tw_reduce_args)}, NULL),
                TW_INVALID_ARGUMENT, "permute");
    tw_plan_destroy(plan);
}

int main(int count, char **arguments) {
    test_refusals();
    unary_sweep(count, arguments, draw, test_fixed);
    return check_finish();
}
