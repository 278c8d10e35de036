#include "support/ssd_trial.h"

#include "core/integer.h"
#include "support/check.h"
#include "support/layout.h"

#include <tilewave/device.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_SLOTS = 2, MOST_WHOLE = 40000, SAMPLED_STRIDE = 7 };

static void create_tensor(ssd_trial *test, const ssd_case *shape, tw_ssd_buffer buffer, tw_tensor *tensor,
                          tw_dtype dtype, int rank, const int64_t *extents) {
    *tensor = tw_tensor_packed(dtype, rank, extents);
    if (shape->features & SSD_SLICES && rank >= 3 && buffer < TW_SSD_INITIAL_STATES) {
        tensor->strides[1] += 24;
        tensor->strides[0] = extents[1] * tensor->strides[1];
    }
    if (shape->features & SSD_WILD) {
        layout form = layout_draw(LAYOUT_WILD, rank, rank - 1, true);
        *tensor = layout_apply(&form, dtype, extents);
    }
    CHECK_OK(tw_tensor_check("a trial's tensor", tensor));
    guarded_create(test->device, tensor, &test->tensors[buffer]);
    if (tw_dtype_is_float(dtype) && buffer != TW_SSD_OUT) guarded_randomize(&test->tensors[buffer], tensor, 1.5, false);
}

#define CREATE(buffer, field, dtype, ...) \
    create_tensor(test, shape, buffer, &test->problem.field, dtype, TW_COUNT(((int64_t[]){__VA_ARGS__})), \
                  (int64_t[]){__VA_ARGS__})

static bool has(const ssd_trial *test, tw_ssd_buffer buffer) { return test->tensors[buffer].host != NULL; }

double ssd_trial_get(const ssd_trial *test, tw_ssd_buffer buffer, int64_t place) {
    const guarded_tensor *guarded = &test->tensors[buffer];
    return tw_dtype_load(guarded->tensor.dtype, guarded_host(guarded), element_offset(&guarded->tensor, place));
}

void ssd_trial_set(ssd_trial *test, tw_ssd_buffer buffer, int64_t place, double value) {
    const guarded_tensor *guarded = &test->tensors[buffer];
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
    for (int64_t i = 0; i < test->sequences; i++) {
        ssd_trial_set(test, TW_SSD_READ_SLOTS, i, i == 1 ? -1 : (double)(pool - 1 - i));
        ssd_trial_set(test, TW_SSD_WRITE_SLOTS, i, i == 2 ? -7 : (double)(pool - 1 - i));
    }
}

void ssd_trial_create(const char *name, tw_device *device, const ssd_case *shape, ssd_trial *test) {
    int64_t batch = shape->batch, length = shape->length, heads = shape->heads;
    unsigned features = shape->features;
    *test = (ssd_trial){name, device, {.struct_size = sizeof test->problem}, .length = length};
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
    for (int i = 0; shape->sequences && i <= shape->sequences; i++)
        ssd_trial_set(test, TW_SSD_CU_SEQLENS, i, (double)shape->offsets[i]);
    create_states(test, shape);

    /* Heads remember from a few tokens to a thousand, so that every term of the chunked form matters. */
    for (int64_t head = 0; head < heads; head++) {
        ssd_trial_set(test, TW_SSD_A, head, -0.02 * pow(7, (double)(head % 4)));
        if (has(test, TW_SSD_DT_BIAS)) ssd_trial_set(test, TW_SSD_DT_BIAS, head, -3 + 0.1 * (double)(head % 8));
    }
    tw_ssd_problem *problem = &test->problem;
    problem->dt_softplus = !(features & SSD_RAW_DT);
    problem->has_dt_limit = features & SSD_DT_LIMIT;
    problem->dt_min = 0.03;
    problem->dt_max = 0.12;
    if (!(features & SSD_ANY_SIZE)) return;
    problem->min_length.is_set = true;
    (shape->sequences ? &problem->min_sequences : &problem->min_batch)->is_set = true;
}

void ssd_trial_destroy(ssd_trial *test) {
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++)
        if (has(test, i)) guarded_destroy(&test->tensors[i]);
    tw_plan_destroy(test->plan);
}

static tw_ssd_buffer holder_of(const ssd_trial *test, tw_ssd_buffer buffer) {
    bool is_in_place = buffer == TW_SSD_FINAL_STATES && test->problem.final_states.dtype && !has(test, buffer);
    return is_in_place ? TW_SSD_INITIAL_STATES : buffer;
}

static tw_ssd_args args_of(const ssd_trial *test, bool on_host, int64_t first, int64_t count) {
    char *at[TW_SSD_BUFFERS] = {0};
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++) {
        const guarded_tensor *guarded = &test->tensors[holder_of(test, i)];
        if (!guarded->host) continue;
        at[i] = on_host ? guarded_host(guarded) : guarded_pointer(guarded);
        if (guarded->tensor.rank >= 3 && i < TW_SSD_INITIAL_STATES)
            at[i] += first * guarded->tensor.strides[1] * (int64_t)tw_dtype_size(guarded->tensor.dtype);
    }
    tw_ssd_args args = {sizeof args, at[0], at[1], at[2],  at[3],  at[4],  at[5],  at[6],
                        at[7],       at[8], at[9], at[10], at[11], at[12], at[13], .length = {count, true}};
    *(has(test, TW_SSD_CU_SEQLENS) ? &args.sequences : &args.batch) = (tw_size){test->sequences, true};
    return args;
}

tw_ssd_args ssd_trial_host_args(const ssd_trial *test) { return args_of(test, true, 0, test->length); }

bool ssd_trial_start(ssd_trial *test, const char *instance, int max_sms) {
    tw_plan_options options = {sizeof options, .max_sms = max_sms, .instance = instance};
    tw_plan_destroy(test->plan);
    test->plan = NULL;
    tw_status status = tw_ssd_plan(test->device, &test->problem, &options, &test->plan);
    bool is_ready = CHECK_THAT(status == TW_OK, "%s: %s", test->name, tw_last_error());
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++)
        if (has(test, i)) is_ready &= guarded_upload(&test->tensors[i]);
    return is_ready;
}

bool ssd_trial_run(ssd_trial *test, int64_t first, int64_t count) {
    tw_ssd_args args = args_of(test, false, first, count);
    args.workspace_size = tw_plan_workspace_size(test->plan);
    tw_tensor bytes = tw_tensor_packed(TW_I8, 1, (int64_t[]){(int64_t)args.workspace_size});
    bytes.alignment = 256;
    guarded_tensor workspace;
    if (!guarded_create(test->device, &bytes, &workspace)) return false;
    args.workspace = guarded_pointer(&workspace);
    tw_status status = guarded_upload(&workspace) ? tw_ssd_run(test->plan, &args, NULL) : TW_DEVICE_ERROR;
    if (status == TW_OK) status = tw_device_synchronize(test->device, NULL);
    bool is_right =
        CHECK_THAT(status == TW_OK, "%s on %s: %s", test->name, tw_plan_instance(test->plan), tw_last_error());
    char *image = is_right ? guarded_download(&workspace) : NULL;
    is_right = image && guarded_is_intact(&workspace, "workspace", image, &bytes);
    free(image);
    guarded_destroy(&workspace);
    return is_right;
}

/* The part of an output that the run's sizes cover. */
static tw_tensor written_part(const ssd_trial *test, tw_ssd_buffer output) {
    tw_tensor part = test->tensors[holder_of(test, output)].tensor;
    if (output == TW_SSD_OUT) part.extents[1] = test->length;
    if (!has(test, output == TW_SSD_OUT ? TW_SSD_CU_SEQLENS : TW_SSD_WRITE_SLOTS)) part.extents[0] = test->sequences;
    return part;
}

static bool compare(const ssd_trial *test, tw_ssd_buffer output, const tw_tensor *part, const char *results) {
    const char *name = output == TW_SSD_OUT ? "out" : "final_states", *instance = tw_plan_instance(test->plan);
    int64_t stride = tw_tensor_count(part) > MOST_WHOLE ? SAMPLED_STRIDE : 1;
    size_t count = (size_t)tw_ceil_div(tw_tensor_count(part), stride), out_count = output == TW_SSD_OUT ? count : 0;
    tw_sample *samples = calloc(count + 1, sizeof *samples);
    for (size_t i = 0; i < count; i++) samples[i].index = (int64_t)i * stride;
    tw_ssd_args args = ssd_trial_host_args(test);
    bool is_right = CHECK_OK(tw_ssd_reference(&test->problem, &args, samples, out_count, samples, count - out_count));

    double error = 0, norm = 0;
    for (const tw_sample *sample = samples; sample < samples + count && is_right; sample++) {
        if (isnan(sample->value)) continue;
        double result = tw_dtype_load(part->dtype, results, element_offset(part, sample->index));
        double rounded = tw_dtype_decode(part->dtype, tw_dtype_encode(part->dtype, sample->value));
        is_right = CHECK_THAT(test->is_exact ? result == rounded : fabs(result - sample->value) <= sample->tolerance,
                              "%s on %s: %s[%lld] is %g, and should be %g within %g", test->name, instance, name,
                              (long long)sample->index, result, sample->value, sample->tolerance);
        error += (result - sample->value) * (result - sample->value);
        norm += sample->value * sample->value;
    }
    free(samples);

    /* The bound of docs/ssd.md. */
    static const double bounds[] = {[TW_BF16] = 0x1p-8, [TW_F16] = 0x1p-11, [TW_F32] = 0x1p-17};
    double bound = fmax(bounds[test->problem.x.dtype], bounds[part->dtype]);
    return is_right && CHECK_THAT(sqrt(error) <= bound * sqrt(norm), "%s on %s: %s has a relative error of %g",
                                  test->name, instance, name, sqrt(error / norm));
}

bool ssd_trial_check(ssd_trial *test) {
    bool is_right = true;
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++) {
        if (!has(test, i)) continue;
        tw_ssd_buffer output = i == holder_of(test, TW_SSD_FINAL_STATES) ? TW_SSD_FINAL_STATES : i;
        bool is_output = output == TW_SSD_OUT || output == TW_SSD_FINAL_STATES;
        tw_tensor part = written_part(test, output);
        char *image = guarded_download(&test->tensors[i]);
        is_right &= image && guarded_is_intact(&test->tensors[i], test->name, image, is_output ? &part : NULL) &&
                    (!is_output || compare(test, output, &part, image + test->tensors[i].origin));
        free(image);
    }
    return is_right;
}

bool ssd_trial_repeat(ssd_trial *test, int repeats) {
    const guarded_tensor *outputs[] = {&test->tensors[TW_SSD_OUT],
                                       &test->tensors[holder_of(test, TW_SSD_FINAL_STATES)]};
    char *first[TW_COUNT(outputs)] = {0};
    int count = outputs[1]->host ? 2 : 1;
    bool is_same = true;
    for (int i = 0; i < count && is_same; i++) is_same = (first[i] = guarded_download(outputs[i])) != NULL;
    for (int repeat = 1; repeat <= repeats && is_same; repeat++) {
        for (int i = 0; i < count && is_same; i++) is_same = guarded_upload(outputs[i]);
        is_same = is_same && ssd_trial_run(test, 0, test->length);
        for (int i = 0; i < count && is_same; i++) {
            char *again = guarded_download(outputs[i]);
            is_same = again &&
                      CHECK_THAT(memcmp(first[i], again, outputs[i]->bytes) == 0, "%s on %s: repeat %d gave other bits",
                                 test->name, tw_plan_instance(test->plan), repeat);
            free(again);
        }
    }
    for (int i = 0; i < count; i++) free(first[i]);
    return is_same;
}
