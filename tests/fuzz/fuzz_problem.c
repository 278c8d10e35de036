/* Any numbers in the fields of a problem: planning gives a plan or a message, on the CPU and for GPUs. */
#include "devices.h"

#include <tilewave/permute.h>
#include <tilewave/reduce.h>
#include <tilewave/ssd.h>

typedef struct source {
    const uint8_t *next, *end;
} source;

static int take_byte(source *bytes) { return bytes->next < bytes->end ? *bytes->next++ : 0; }

/* Mostly small, so that shapes often agree; else next to a power of two, of either sign. */
static int64_t take_number(source *bytes) {
    int first = take_byte(bytes);
    if (first < 128) return first % 8;
    uint64_t magnitude = ((uint64_t)1 << first % 64) + (uint64_t)(take_byte(bytes) % 3) - 1;
    return (int64_t)(first & 64 ? 0 - magnitude : magnitude);
}

static tw_size take_size(source *bytes) {
    return take_byte(bytes) & 1 ? (tw_size){take_number(bytes), true} : (tw_size){0};
}

static tw_tensor take_tensor(source *bytes) {
    int form = take_byte(bytes);
    tw_tensor tensor = {.dtype = (tw_dtype)(take_byte(bytes) % 12), .rank = take_byte(bytes) % 11 - 1};
    uint64_t packed = 1;
    for (int axis = tensor.rank - 1; axis >= 0 && axis < TW_MAX_RANK; axis--) {
        tensor.extents[axis] = take_number(bytes);
        tensor.strides[axis] = form & 1 ? take_number(bytes) : (int64_t)packed;
        packed *= (uint64_t)tensor.extents[axis];
    }
    if (form & 2) tensor.alignment = take_number(bytes);
    return tensor;
}

static tw_status plan_gemm(source *bytes, tw_device *device, tw_plan **plan) {
    tw_operand operand = {"t", take_tensor(bytes)};
    tw_gemm_problem problem = {
        .struct_size = sizeof problem, .epilogue = "acc + t", .operands = &operand, .operand_count = 1};
    problem.a = take_tensor(bytes), problem.b = take_tensor(bytes), problem.out = take_tensor(bytes);
    problem.precision = (tw_precision)take_number(bytes);
    problem.min_m = take_size(bytes), problem.min_batch = take_size(bytes);
    problem.min_n = take_size(bytes), problem.n_multiple = (int32_t)take_number(bytes);
    problem.min_k = take_size(bytes), problem.k_multiple = (int32_t)take_number(bytes);
    return tw_gemm_plan(device, &problem, &uncompiled, plan);
}

static tw_status plan_conv(source *bytes, tw_device *device, tw_plan **plan) {
    tw_operand operand = {"t", take_tensor(bytes)};
    tw_conv_problem problem = {
        .struct_size = sizeof problem, .epilogue = "acc + t", .operands = &operand, .operand_count = 1};
    problem.x = take_tensor(bytes), problem.w = take_tensor(bytes), problem.out = take_tensor(bytes);
    problem.groups = take_number(bytes);
    for (int axis = 0; axis < TW_MAX_SPATIAL_RANK; axis++) {
        problem.stride[axis] = take_number(bytes), problem.dilation[axis] = take_number(bytes);
        problem.pad_low[axis] = take_number(bytes), problem.pad_high[axis] = take_number(bytes);
    }
    problem.min_batch = take_size(bytes);
    problem.kind = (tw_conv_kind)take_number(bytes), problem.padding_mode = (tw_padding_mode)take_number(bytes);
    for (int axis = 0; axis < TW_MAX_SPATIAL_RANK; axis++) problem.output_padding[axis] = take_number(bytes);
    if (take_byte(bytes) % 2 == 0) tw_conv_output_extents(&problem, problem.out.extents);
    for (int axis = 0; axis < TW_MAX_SPATIAL_RANK; axis++) problem.min_size[axis] = take_size(bytes);
    return tw_conv_plan(device, &problem, &uncompiled, plan);
}

static tw_status plan_ssd(source *bytes, tw_device *device, tw_plan **plan) {
    tw_ssd_problem problem = {.struct_size = sizeof problem};
    tw_tensor *tensors[] = {&problem.x,
                            &problem.dt,
                            &problem.a,
                            &problem.b,
                            &problem.c,
                            &problem.out,
                            &problem.d,
                            &problem.z,
                            &problem.dt_bias,
                            &problem.cu_seqlens,
                            &problem.initial_states,
                            &problem.final_states,
                            &problem.read_slots,
                            &problem.write_slots};
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++) *tensors[i] = take_tensor(bytes);
    problem.min_batch = take_size(bytes), problem.min_length = take_size(bytes),
    problem.min_sequences = take_size(bytes);
    return tw_ssd_plan(device, &problem, &uncompiled, plan);
}

static tw_status plan_reduce(source *bytes, tw_device *device, tw_plan **plan) {
    tw_reduce_problem problem = {.struct_size = sizeof problem, .op = (tw_reduce_op)(take_byte(bytes) % 12)};
    problem.x = take_tensor(bytes), problem.out = take_tensor(bytes);
    return tw_reduce_plan(device, &problem, &uncompiled, plan);
}

static tw_status plan_permute(source *bytes, tw_device *device, tw_plan **plan) {
    int32_t axes[TW_MAX_RANK];
    tw_permute_problem problem = {.struct_size = sizeof problem, .axes = axes};
    problem.x = take_tensor(bytes), problem.out = take_tensor(bytes);
    for (int axis = 0; axis < TW_MAX_RANK; axis++) axes[axis] = (int32_t)take_number(bytes);
    return tw_permute_plan(device, &problem, &uncompiled, plan);
}

static tw_status (*const planners[])(source *bytes, tw_device *device,
                                     tw_plan **plan) = {plan_gemm, plan_conv, plan_ssd, plan_reduce, plan_permute};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    source bytes = {data, data + size};
    tw_plan *plan = NULL;
    size_t first = (size_t)take_byte(&bytes), planner_count = sizeof planners / sizeof *planners;
    tw_status status = planners[first % planner_count](&bytes, pick_device(first / planner_count), &plan);
    REQUIRE(status == TW_OK ? plan != NULL : !plan && *tw_last_error());
    tw_plan_destroy(plan);
    return 0;
}
