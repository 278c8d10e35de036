#include "schema/first_use.h"

#include "core/integer.h"
#include "plan/checks.h"
#include "plan/kernels.h"
#include "plan/layout.h"
#include "schema/miniature.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xff, FEWEST_SAMPLES = 16, MOST_SAMPLES = 2048, REFERENCE_BUDGET = 1 << 24 /* multiplications */ };

typedef struct trial {
    tw_arena *arena;
    tw_device *device;
    tw_miniature small;
    tw_plan *plan;
    tw_call on_host, on_device;
    tw_status status;
} trial;

/* ---- Running a miniature. Its tensors are packed, in some order of their axes. ---- */

static size_t bytes_of(const tw_tensor *tensor) { return tensor->dtype ? (size_t)tw_tensor_span(tensor).end : 0; }

static int64_t offset_of(const tw_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->extents[axis--])
        offset += index % tensor->extents[axis] * tensor->strides[axis];
    return offset;
}

/* The high half of each state is well mixed. */
static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static void fill(const tw_tensor *tensor, const tw_fill *how, uint64_t state, void *data) {
    for (int64_t i = 0, count = tw_tensor_count(tensor); i < count; i++) {
        double random = how->center + how->spread * (next_random(&state) * 0x1p-31 - 1);
        tw_dtype_store(tensor->dtype, data, offset_of(tensor, i), how->contents ? how->contents[i] : random);
    }
}

static tw_status make_tensor(trial *it, int number) {
    const tw_tensor *tensor = tw_tensor_in(&it->small.statement, number);
    const tw_fill *how = &it->small.work.fills[number];
    size_t bytes = bytes_of(tensor);
    if (!bytes || how->holder != number) return TW_OK;
    void *host = it->on_host.buffers[number] = tw_arena_allocate(it->arena, bytes);
    if (!host) return it->arena->status;
    memset(host, POISON, bytes);
    if (how->is_read) fill(tensor, how, (uint64_t)number << 48, host);
    TW_TRY(tw_device_allocate(it->device, bytes, &it->on_device.buffers[number]));
    return tw_device_write(it->device, it->on_device.buffers[number], host, bytes);
}

static void write_args(const trial *it, const tw_call *call, tw_any_args *args) {
    tw_call whole = *call;
    for (int i = 0; i < it->small.statement.schema->tensor_count; i++)
        whole.buffers[i] = call->buffers[it->small.work.fills[i].holder];
    tw_statement_args(&it->small.statement, &whole, args);
}

static tw_status compare(const trial *it, int result) {
    const tw_statement *statement = &it->small.statement;
    const tw_tensor *tensor = tw_tensor_in(statement, result);
    int64_t elements = tw_tensor_count(tensor);
    int64_t affordable = (int64_t)(REFERENCE_BUDGET / fmax(it->small.work.fills[result].cost, 1));
    int64_t count = tw_min(elements, tw_max(FEWEST_SAMPLES, tw_min(affordable, MOST_SAMPLES)));
    tw_sample *samples = TW_NEW(it->arena, tw_sample, count);
    void *found = tw_arena_allocate(it->arena, bytes_of(tensor));
    if (!samples || !found) return it->arena->status;
    uint64_t state = 0;
    for (int64_t i = 0; i < count; i++) /* one from each stretch */
        samples[i].index = elements * i / count + next_random(&state) % (elements / count);
    tw_any_args args;
    write_args(it, &it->on_host, &args);
    TW_TRY(tw_schema_reference(statement->schema, statement->problem, &args, result, samples, (size_t)count));
    TW_TRY(tw_device_read(it->device, found, it->on_device.buffers[it->small.work.fills[result].holder],
                          bytes_of(tensor)));
    for (const tw_sample *sample = samples; sample < samples + count; sample++) {
        double value = tw_dtype_load(tensor->dtype, found, offset_of(tensor, sample->index));
        if (value == sample->value || fabs(value - sample->value) <= sample->tolerance) continue;
        if (isnan(value) && isnan(sample->value)) continue;
        return tw_fail(TW_DEVICE_ERROR, "element %lld of %s is %.9g, not %.9g", (long long)sample->index,
                       statement->schema->tensors[result].name, value, sample->value);
    }
    return TW_OK;
}

static tw_status run_and_compare(trial *it) {
    const tw_schema *schema = it->small.statement.schema;
    tw_call *call = &it->on_device;
    for (int i = 0; i < schema->tensor_count; i++) TW_TRY(make_tensor(it, i));
    call->workspace_size = it->plan->workspace_bytes;
    if (call->workspace_size) TW_TRY(tw_device_allocate(it->device, call->workspace_size, &call->workspace));
    tw_any_args args;
    write_args(it, call, &args);
    TW_TRY(tw_schema_run(schema, it->plan, &args, NULL));
    TW_TRY(tw_device_synchronize(it->device, NULL));
    for (int i = 0; i < schema->tensor_count; i++)
        if (schema->tensors[i].is_output && bytes_of(tw_tensor_in(&it->small.statement, i))) TW_TRY(compare(it, i));
    return TW_OK;
}

static void run_trial(void *context) {
    trial *it = context;
    it->status = run_and_compare(it);
    const char *message = it->status == TW_OK ? "" : tw_arena_string(it->arena, tw_last_error());
    for (int i = 0; i < TW_MAX_TENSORS; i++)
        if (it->on_device.buffers[i]) tw_device_free(it->device, it->on_device.buffers[i]);
    if (it->on_device.workspace) tw_device_free(it->device, it->on_device.workspace);
    if (it->status != TW_OK) tw_set_error("%s", message); /* after a fault, freeing fails too */
}

/* ---- Once for each family ---- */

/* What this process has seen pass, which spares it the file, and serves where records are off. */
static _Atomic uint64_t passed[1024];

static tw_status remember(uint64_t digest) {
    passed[digest % TW_COUNT(passed)] = digest;
    return TW_OK;
}

static uint64_t digest_of(const tw_device *device, const char *family, tw_arena *arena) {
    tw_text text = {.arena = arena};
    tw_print(&text, "%s %s %s", device->target.processor, device->model, family);
    tw_digest digest = tw_sha256(tw_text_string(&text), text.length);
    digest.hex[2 * sizeof(uint64_t)] = 0;
    return strtoull(digest.hex, NULL, 16);
}

static const char *compiler_of(const tw_program *program) { return program->launches[0]->kernel->binary.compiler; }

/* "gemm 256x128_4to4 bf16 wavelet, by hipRTC (clang version ...)". */
static const char *family_of(const tw_plan *plan, const tw_route *route, tw_arena *arena) {
    tw_text name = {.arena = arena};
    tw_print(&name, "%s %s %s", plan->task.statement->schema->name, route->choice.name,
             tw_dtype_name(plan->task.buffers[0].tensor.dtype));
    for (int i = 0; i < route->program.launch_count; i++) tw_print(&name, " %s", route->program.launches[i]->name);
    tw_print(&name, ", by %s", compiler_of(&route->program));
    return tw_text_string(&name);
}

/* TW_UNSUPPORTED or TW_NO_COMPILER if the family cannot be tried. */
static tw_status plan_trial(trial *it, const tw_plan *plan, const tw_route *route) {
    const tw_plan_options options = {sizeof options, .no_compile = plan->options.no_compile,
                                     .instance = route->choice.name};
    tw_target target = plan->target;
    target.trial_of = compiler_of(&route->program);
    if (!tw_miniature_of(it->arena, plan->task.statement, &target, options.instance, &it->small))
        return it->arena->status == TW_OK ? TW_UNSUPPORTED : it->arena->status;
    TW_TRY(tw_schema_plan_for(it->small.statement.schema, it->device, target, it->small.statement.problem, &options,
                              &it->plan));
    return it->plan->kernel_count ? TW_OK : TW_UNSUPPORTED;
}

static tw_status verify_route(trial *it, tw_plan *plan, const tw_route *route) {
    const tw_device *device = it->device;
    const char *family = family_of(plan, route, it->arena), *compiler = compiler_of(&route->program);
    const uint64_t digest = digest_of(device, family, it->arena);
    if (passed[digest % TW_COUNT(passed)] == digest || tw_check_find(device, family, it->arena) == TW_PASSED)
        return remember(digest);

    tw_status status = plan_trial(it, plan, route);
    if (status != TW_OK && status != TW_UNSUPPORTED && status != TW_NO_COMPILER) return status;
    if (status != TW_OK || strcmp(it->plan->kernels[0]->kernel->binary.compiler, compiler) != 0) {
        plan->advice = "these kernels have not been verified on this card, since no small problem could be built for "
                       "them by the same compiler; `tilewave run` verifies the problem itself";
        return TW_OK;
    }
    device->backend->run_aside(run_trial, it);
    if (it->status != TW_OK && it->status != TW_DEVICE_ERROR) return it->status;
    const char *fault = tw_arena_string(it->arena, tw_last_error());
    tw_check_add(device, family, it->status == TW_OK); /* without a record, the next process only tries again */
    if (it->status == TW_OK) return remember(digest);
    return tw_fail(TW_DEVICE_ERROR,
                   "kernels built by %s fail on %s (%s): %s in `tilewave %s --instance %s`. Try another compiler, and "
                   "please send us this message",
                   compiler, device->model, device->target.processor, fault, it->plan->command, route->choice.name);
}

tw_status tw_verify_first_use(tw_device *device, tw_plan *plan) {
    tw_status status = TW_OK;
    for (const tw_route *route = plan->routes; route && status == TW_OK; route = route->next) {
        if (!route->is_taken || !route->program.launch_count) continue;
        tw_arena arena = {0};
        trial it = {&arena, .device = device};
        status = verify_route(&it, plan, route);
        tw_plan_destroy(it.plan);
        tw_arena_free(&arena);
    }
    return status;
}
