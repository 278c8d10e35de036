/* Weights that are packed once, for many runs. */
#include "core/tensor.h"
#include "cpu/threads.h"
#include "plan/layout.h"

tw_status tw_plan_request_packing(tw_plan *plan) {
    if (!plan->task.weights)
        return tw_fail(TW_INVALID_ARGUMENT, "options.packed_weights is set, but a %s has no weights",
                       plan->task.op->name);
    if (plan->device->compiler)
        return tw_fail(TW_UNSUPPORTED,
                       "options.packed_weights is set, but %s reads weights as they are; only the CPU packs them",
                       plan->device->name);
    plan->task.packs_weights = true;
    return TW_OK;
}

static tw_tensor packed_tensor(const tw_plan *plan) {
    return (tw_tensor){TW_I8, 1, {(int64_t)plan->job.packed_bytes}, {1}, TW_MEMORY_ALIGNMENT, {0}};
}

void tw_plan_adopt_packing(tw_plan *plan) {
    plan->unpacked_weights = plan->task.weights->tensor;
    *plan->task.weights = (tw_buffer){.name = plan->task.weights->name, .tensor = packed_tensor(plan)};
}

size_t tw_plan_packed_size(const tw_plan *plan) { return plan ? plan->job.packed_bytes : 0; }

tw_status tw_plan_pack_weights(const tw_plan *plan, const tw_pack_args *args, void *stream) {
    TW_REQUIRE(plan);
    tw_pack_args given;
    TW_TRY(tw_import_struct("args", &given, sizeof given, TW_SIZE_THROUGH(tw_pack_args, packed_size), args));
    if (!plan->task.packs_weights)
        return tw_fail(TW_INVALID_ARGUMENT, "the plan was made without options.packed_weights");
    if (given.packed_size < plan->job.packed_bytes)
        return tw_fail(TW_INVALID_ARGUMENT, "packed_size is %zu, but the plan needs %zu bytes", given.packed_size,
                       plan->job.packed_bytes);
    tw_tensor packed = packed_tensor(plan);
    TW_TRY(tw_check_pointer("weights", given.weights, tw_tensor_span(&plan->unpacked_weights),
                            plan->unpacked_weights.alignment));
    TW_TRY(tw_check_pointer("packed", given.packed, tw_tensor_span(&packed), packed.alignment));
    if (tw_tensors_overlap(&packed, given.packed, &plan->unpacked_weights, given.weights) != TW_DISJOINT)
        return tw_fail(TW_INVALID_ARGUMENT, "packed overlaps weights; they cannot be packed in place");

    tw_call call = {.stream = stream};
    call.buffers[plan->task.weights - plan->task.buffers] = (void *)given.weights;
    const tw_device_options *earlier = tw_cpu_use_threads(tw_device_threads(plan->device));
    plan->job.pack(plan->job.state, &call, given.packed);
    tw_cpu_use_threads(earlier);
    return TW_OK;
}
