#include "support/ssd_trial.h"

#include "support/check.h"
#include "support/layout.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_SLOTS = 2, SAMPLED_STRIDE = 7 };

static tw_tensor described(const ssd_case *shape, tw_ssd_buffer buffer, tw_dtype dtype, int rank,
                           const int64_t *extents) {
    if (shape->features & SSD_WILD) {
        layout form = layout_draw(LAYOUT_WILD, rank, rank - 1, true);
        return layout_apply(&form, dtype, extents);
    }
    tw_tensor tensor = tw_tensor_packed(dtype, rank, extents);
    if (shape->features & SSD_SLICES && rank >= 3 && buffer < TW_SSD_INITIAL_STATES) {
        tensor.strides[1] += 24;
        tensor.strides[0] = extents[1] * tensor.strides[1];
    }
    return tensor;
}

#define CREATE(buffer, field, dtype, ...) \
    test->problem.field = \
        described(shape, buffer, dtype, TW_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static bool has(const ssd_trial *test, tw_ssd_buffer buffer) { return test->harness.tensors[buffer].host != NULL; }

double ssd_trial_get(const ssd_trial *test, tw_ssd_buffer buffer, int64_t place) {
    const guarded_tensor *guarded = &test->harness.tensors[buffer];
    return tw_dtype_load(guarded->tensor.dtype, guarded_host(guarded), element_offset(&guarded->tensor, place));
}

void ssd_trial_set(ssd_trial *test, tw_ssd_buffer buffer, int64_t place, double value) {
    const guarded_tensor *guarded = &test->harness.tensors[buffer];
    tw_dtype_store(guarded->tensor.dtype, guarded_host(guarded), element_offset(&guarded->tensor, place), value);
}

static void create_states(ssd_trial *test, const ssd_case *shape) {
    unsigned features = shape->features;
    tw_dtype dtype = features & SSD_NARROW_STATES ? TW_BF16 : TW_F32;
    int64_t pool = test->sequences + (features & SSD_SLOTS ? SPARE_SLOTS : 0);
    if (features & (SSD_INITIAL | SSD_IN_PLACE))
        CREATE(TW_SSD_INITIAL_STATES, initial_states, dtype, pool, shape->heads, shape->head_dim, shape->state);
    if (features & SSD_FINAL)
        CREATE(TW_SSD_FINAL_STATES, final_states, dtype, pool, shape->heads, shape->head_dim, shape->state);
    if (features & SSD_IN_PLACE) test->problem.final_states = test->problem.initial_states;
    if (!(features & SSD_SLOTS)) return;
    CREATE(TW_SSD_READ_SLOTS, read_slots, TW_I32, test->sequences);
    CREATE(TW_SSD_WRITE_SLOTS, write_slots, TW_I64, test->sequences);
}

static void fill(ssd_trial *test, const ssd_case *shape) {
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++) {
        guarded_tensor *guarded = &test->harness.tensors[i];
        if (tw_dtype_is_float(guarded->tensor.dtype) && i != TW_SSD_OUT)
            guarded_randomize(guarded, &guarded->tensor, 1.5, false);
    }
    for (int i = 0; shape->sequences && i <= shape->sequences; i++)
        ssd_trial_set(test, TW_SSD_CU_SEQLENS, i, (double)shape->offsets[i]);
    for (int64_t i = 0, last = test->sequences + SPARE_SLOTS - 1; shape->features & SSD_SLOTS && i < test->sequences;
         i++) {
        ssd_trial_set(test, TW_SSD_READ_SLOTS, i, i == 1 ? -1 : (double)(last - i));
        ssd_trial_set(test, TW_SSD_WRITE_SLOTS, i, i == 2 ? -7 : (double)(last - i));
    }

    /* Heads remember from a few tokens to a thousand, so that every term of the chunked form matters. */
    for (int64_t head = 0; head < shape->heads; head++) {
        ssd_trial_set(test, TW_SSD_A, head, -0.02 * pow(7, (double)(head % 4)));
        if (has(test, TW_SSD_DT_BIAS)) ssd_trial_set(test, TW_SSD_DT_BIAS, head, -3 + 0.1 * (double)(head % 8));
    }
}

void ssd_trial_create(const char *name, tw_device *device, const ssd_case *shape, ssd_trial *test) {
    int64_t batch = shape->batch, length = shape->length, heads = shape->heads;
    unsigned features = shape->features;
    *test = (ssd_trial){name, {.struct_size = sizeof test->problem}, .length = length};
    test->sequences = shape->sequences ? shape->sequences : batch;
    CREATE(TW_SSD_X, x, shape->dtype, batch, length, heads, shape->head_dim);
    CREATE(TW_SSD_OUT, out, shape->dtype, batch, length, heads, shape->head_dim);
    CREATE(TW_SSD_DT, dt, features & SSD_RAW_DT ? TW_F32 : shape->dtype, batch, length, heads);
    CREATE(TW_SSD_A, a, TW_F32, heads);
    CREATE(TW_SSD_B, b, shape->dtype, batch, length, shape->groups, shape->state);
    CREATE(TW_SSD_C, c, shape->dtype, batch, length, shape->groups, shape->state);
    if (features & SSD_D) CREATE(TW_SSD_D, d, TW_F32, heads);
    if (features & SSD_D_PER_CHANNEL) CREATE(TW_SSD_D, d, shape->dtype, heads, shape->head_dim);
    if (features & SSD_GATE) CREATE(TW_SSD_Z, z, shape->dtype, batch, length, heads, shape->head_dim);
    if (!(features & SSD_RAW_DT)) CREATE(TW_SSD_DT_BIAS, dt_bias, TW_F32, heads);
    if (shape->sequences)
        CREATE(TW_SSD_CU_SEQLENS, cu_seqlens, features & SSD_SLOTS ? TW_I32 : TW_I64, test->sequences + 1);
    create_states(test, shape);

    tw_ssd_problem *problem = &test->problem;
    problem->dt_softplus = !(features & SSD_RAW_DT);
    problem->has_dt_limit = features & SSD_DT_LIMIT;
    problem->dt_min = 0.03;
    problem->dt_max = 0.12;
    problem->min_length.is_set = features & SSD_ANY_SIZE;
    (shape->sequences ? &problem->min_sequences : &problem->min_batch)->is_set = features & SSD_ANY_SIZE;
    if (!harness_open(&test->harness, device, &tw_ssd_schema, problem)) exit(check_finish());
    if (features & SSD_IN_PLACE) harness_share(&test->harness, TW_SSD_FINAL_STATES, TW_SSD_INITIAL_STATES);
    test->harness.excuses_nan = true;
    test->harness.sample_stride = SAMPLED_STRIDE;
    fill(test, shape);
}

void ssd_trial_destroy(ssd_trial *test) {
    harness_close(&test->harness);
    tw_plan_destroy(test->plan);
}

static tw_ssd_args args_of(ssd_trial *test, bool on_host, int64_t length) {
    harness_set_size(&test->harness, "length", (tw_size){length, true});
    harness_set_size(&test->harness, has(test, TW_SSD_CU_SEQLENS) ? "sequences" : "batch",
                     (tw_size){test->sequences, true});
    tw_any_args any;
    tw_ssd_args args;
    harness_args(&test->harness, on_host, &any);
    memcpy(&args, any.bytes, sizeof args);
    return args;
}

tw_ssd_args ssd_trial_host_args(ssd_trial *test) { return args_of(test, true, test->length); }

bool ssd_trial_start(ssd_trial *test, const char *instance, int max_sms) {
    tw_plan_options options = {sizeof options, .max_sms = max_sms, .instance = instance};
    tw_plan_destroy(test->plan);
    test->plan = NULL;
    tw_status status = tw_ssd_plan(test->harness.device, &test->problem, &options, &test->plan);
    return CHECK_THAT(status == TW_OK, "%s: %s", test->name, tw_last_error()) && harness_reopen(&test->harness) &&
           harness_upload(&test->harness, test->plan);
}

static bool told(const ssd_trial *test, bool passes) {
    if (!passes) fprintf(stderr, "  %s, on %s\n", test->name, tw_plan_instance(test->plan));
    return passes;
}

bool ssd_trial_run(ssd_trial *test, int64_t first, int64_t count) {
    tw_ssd_args args = args_of(test, false, count);
    for (tw_ssd_buffer i = 0; i < TW_SSD_INITIAL_STATES; i++) {
        const tw_tensor *tensor = &test->harness.tensors[i].tensor;
        char **pointer = (char **)((char *)&args + tw_ssd_schema.tensors[i].pointer_offset);
        if (tensor->rank >= 3) *pointer += first * tensor->strides[1] * (int64_t)tw_dtype_size(tensor->dtype);
    }
    return told(test, harness_launch(&test->harness, test->plan, &args));
}

bool ssd_trial_check(ssd_trial *test) {
    args_of(test, true, test->length);
    test->harness.is_exact = test->is_exact;
    bool passes = harness_check(&test->harness);

    /* The bound of docs/ssd.md. */
    static const double bounds[TW_DTYPE_COUNT] = {[TW_BF16] = 0x1p-8, [TW_F16] = 0x1p-11, [TW_F32] = 0x1p-17};
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS && passes; i++) {
        const tw_buffer *buffer = &test->harness.task.buffers[i];
        const double error = test->harness.relative_errors[i];
        passes = CHECK_THAT(error <= fmax(bounds[test->problem.x.dtype], bounds[buffer->tensor.dtype]),
                            "%s has a relative error of %g", buffer->name, error);
    }
    return told(test, passes);
}

bool ssd_trial_repeat(ssd_trial *test, int repeats) {
    return told(test, harness_repeat(&test->harness, test->plan, repeats));
}
