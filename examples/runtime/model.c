#include "model.h"

#include <tilewave/norm.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TENSOR(...) \
    tw_tensor_packed(TW_F16, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})
#define IMAGE(...) tw_tensor_channels_last(TW_F16, 4, (int64_t[]){__VA_ARGS__})
#define SIZE(value) ((tw_size){value, true})

void must(tw_status status) {
    if (status == TW_OK) return;
    fprintf(stderr, "%s: %s\n", tw_status_name(status), tw_last_error());
    exit(2);
}

double noise(uint64_t seed) {
    for (int round = 0; round < 2; round++) seed = (seed ^ seed >> 29) * 0xbf58476d1ce4e5b9U;
    return (double)(seed >> 11) * 0x1p-52 - 1;
}

/* ---- Memory ---- */

/* NULL on a device that only compiles. */
static void *allocate(model *it, size_t bytes) {
    tw_device_info info = {.struct_size = sizeof info};
    must(tw_device_get_info(it->device, &info));
    if (strncmp(info.name, "offline", strlen("offline")) == 0) return NULL;
    must(tw_device_allocate(it->device, bytes, &it->allocations[it->allocation_count]));
    return it->allocations[it->allocation_count++];
}

static size_t count_of(tw_tensor tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor.rank; axis++) count *= (size_t)tensor.extents[axis];
    return count;
}

/* Takes the values, which are in the order of memory. */
static buffer upload(model *it, tw_tensor tensor, double *values) {
    size_t count = count_of(tensor);
    uint16_t *halves = malloc(count * sizeof *halves);
    buffer made = {tensor, allocate(it, count * sizeof *halves)};
    must(tw_convert_from_f64(TW_F16, values, halves, count));
    if (made.data) must(tw_device_write(it->device, made.data, halves, count * sizeof *halves));
    free(halves);
    free(values);
    return made;
}

static buffer zeros(model *it, tw_tensor tensor) {
    return upload(it, tensor, calloc(count_of(tensor), sizeof(double)));
}

/* Stands in for a checkpoint. */
static buffer weights(model *it, tw_tensor tensor) {
    size_t count = count_of(tensor);
    double *values = malloc(count * sizeof *values), scale = sqrt((double)tensor.extents[0] / (double)count);
    for (size_t i = 0; values && i < count; i++)
        values[i] = scale * noise((uint64_t)it->layer_count << 32 | (count + i));
    return upload(it, tensor, values);
}

/* (query, 1, key): minus infinity where the key comes later. */
static buffer causal_mask(model *it, int64_t tokens) {
    double *values = calloc((size_t)(tokens * tokens), sizeof *values);
    for (int64_t i = 0; values && i < tokens * tokens; i++) values[i] = i % tokens > i / tokens ? -INFINITY : 0;
    return upload(it, TENSOR(tokens, 1, tokens), values);
}

/* The same memory, with `axis` and the next one exchanged. */
static buffer swapped(buffer whole, int axis) {
    buffer view = whole;
    for (int i = 0; i < 2; i++) {
        view.tensor.extents[axis + i] = whole.tensor.extents[axis + 1 - i];
        view.tensor.strides[axis + i] = whole.tensor.strides[axis + 1 - i];
    }
    return view;
}

/* The WIDTH columns from `first` on, as (head, token, channel). */
static buffer heads_of(buffer rows, int64_t first) {
    buffer view = {TENSOR(HEADS, rows.tensor.extents[0], HEAD_WIDTH), rows.data ? (uint16_t *)rows.data + first : NULL};
    view.tensor.strides[0] = HEAD_WIDTH, view.tensor.strides[1] = rows.tensor.strides[0];
    return view;
}

/* ---- Layers. Expressions call their operands "bias" and "skip". ---- */

static tw_plan **add_layer(model *it, layer_kind kind, buffer x, buffer w, buffer out, buffer bias, buffer skip) {
    it->layers[it->layer_count] = (layer){kind, NULL, x.data, w.data, out.data, {{bias.data}, {skip.data}}};
    return &it->layers[it->layer_count++].plan;
}

static const buffer none;

static void add_norm(model *it, buffer x, buffer out) {
    buffer gain = weights(it, TENSOR(WIDTH));
    tw_norm_problem problem = {sizeof problem,
                               TW_NORM_RMS,
                               .eps = 1e-6,
                               .x = x.tensor,
                               .weight = gain.tensor,
                               .out = out.tensor,
                               .min_batch = SIZE(it->least.tokens)};
    must(tw_norm_plan(it->device, &problem, &it->options, add_layer(it, NORM, x, gain, out, none, none)));
}

/* Rows keep their full length. The mask also hides the scores that a longer request has left there. */
static void add_softmax(model *it, buffer scores, buffer out) {
    buffer mask = causal_mask(it, it->largest.tokens);
    tw_norm_problem problem = {sizeof problem,         TW_NORM_SOFTMAX,
                               .x = scores.tensor,     .out = out.tensor,
                               .prologue = "x + bias", .operands = &(tw_operand){"bias", mask.tensor},
                               .operand_count = 1,     .min_batch = SIZE(it->least.tokens)};
    must(tw_norm_plan(it->device, &problem, &it->options, add_layer(it, SOFTMAX, scores, none, out, mask, none)));
}

/* M is the count of tokens. So is N in the scores, and K where they mix the values. */
static void add_product(model *it, layer_kind kind, buffer a, buffer b, buffer out, const char *epilogue, buffer bias) {
    tw_gemm_problem problem = {sizeof problem,
                               a.tensor,
                               b.tensor,
                               out.tensor,
                               epilogue,
                               (tw_operand[]){{"bias", bias.tensor}, {"skip", out.tensor}},
                               2,
                               .min_m = SIZE(it->least.tokens)};
    if (kind == SCORES) problem.min_n = problem.min_m;
    if (kind == MIX) problem.min_k = problem.min_m;
    must(tw_gemm_plan(it->device, &problem, &it->options, add_layer(it, kind, a, b, out, bias, out)));
}

static void add_linear(model *it, buffer x, buffer out, const char *epilogue) {
    int64_t inputs = x.tensor.extents[1], outputs = out.tensor.extents[1];
    buffer w = weights(it, TENSOR(outputs, inputs)), bias = weights(it, TENSOR(outputs));
    add_product(it, LINEAR, x, swapped(w, 0), out, epilogue, bias);
}

static void add_conv(model *it, buffer x, buffer out, const char *epilogue) {
    buffer w = weights(it, IMAGE(CHANNELS, CHANNELS, 3, 3)), bias = weights(it, TENSOR(CHANNELS));
    tw_conv_problem problem = {sizeof problem,
                               x.tensor,
                               w.tensor,
                               out.tensor,
                               .pad_low = {1, 1},
                               .pad_high = {1, 1},
                               epilogue,
                               (tw_operand[]){{"bias", bias.tensor}, {"skip", out.tensor}},
                               2,
                               .min_size = {SIZE(it->least.height), SIZE(it->least.width)}};
    must(tw_conv_plan(it->device, &problem, &it->options, add_layer(it, CONV, x, w, out, bias, out)));
}

/* ---- Blocks ---- */

static void add_transformer_block(model *it, buffer x) {
    int64_t tokens = it->largest.tokens;
    buffer normed = zeros(it, x.tensor), mixed = zeros(it, x.tensor);
    buffer qkv = zeros(it, TENSOR(tokens, 3 * WIDTH)), hidden = zeros(it, TENSOR(tokens, HIDDEN));
    buffer scores = zeros(it, TENSOR(tokens, HEADS, tokens)), shares = zeros(it, scores.tensor);

    add_norm(it, x, normed);
    add_linear(it, normed, qkv, "acc + bias");
    add_product(it, SCORES, heads_of(qkv, 0), swapped(heads_of(qkv, WIDTH), 1), swapped(scores, 0), "acc * 0.125",
                none);
    add_softmax(it, scores, shares);
    add_product(it, MIX, swapped(shares, 0), heads_of(qkv, 2 * WIDTH), heads_of(mixed, 0), NULL, none);
    add_linear(it, mixed, x, "acc + bias + skip");

    add_norm(it, x, normed);
    add_linear(it, normed, hidden, "gelu(acc + bias)");
    add_linear(it, hidden, x, "acc + bias + skip");
}

static void add_residual_block(model *it, buffer x) {
    buffer hidden = zeros(it, x.tensor);
    add_conv(it, x, hidden, "relu(acc + bias)");
    add_conv(it, hidden, x, "relu(acc + bias + skip)");
}

void model_open(model *it) {
    it->tokens = zeros(it, TENSOR(it->largest.tokens, WIDTH));
    it->image = zeros(it, IMAGE(1, CHANNELS, it->largest.height, it->largest.width));
    add_transformer_block(it, it->tokens);
    add_residual_block(it, it->image);
    for (int i = 0; i < it->layer_count; i++) /* layers run in turn, so they share one workspace */
        if (tw_plan_workspace_size(it->layers[i].plan) > it->workspace_size)
            it->workspace_size = tw_plan_workspace_size(it->layers[i].plan);
    it->workspace = allocate(it, it->workspace_size);
}

void model_close(model *it) {
    for (int i = 0; i < it->layer_count; i++) tw_plan_destroy(it->layers[i].plan);
    for (int i = 0; i < it->allocation_count; i++) must(tw_device_free(it->device, it->allocations[i]));
}

/* ---- Running ---- */

static tw_status run_layer(const model *it, const layer *own, shape now, void *stream) {
    if (own->kind == NORM || own->kind == SOFTMAX) {
        tw_norm_args args = {
            sizeof args,        own->x,          own->w, .out = own->out, .operands = own->operands, it->workspace,
            it->workspace_size, SIZE(now.tokens)};
        return tw_norm_run(own->plan, &args, stream);
    }
    if (own->kind == CONV) {
        tw_conv_args args = {sizeof args,
                             own->x,
                             own->w,
                             own->out,
                             own->operands,
                             it->workspace,
                             it->workspace_size,
                             .size = {SIZE(now.height), SIZE(now.width)}};
        return tw_conv_run(own->plan, &args, stream);
    }
    tw_gemm_args args = {
        sizeof args, own->x, own->w, own->out, own->operands, it->workspace, it->workspace_size, .m = SIZE(now.tokens)};
    if (own->kind == SCORES) args.n = args.m;
    if (own->kind == MIX) args.k = args.m;
    return tw_gemm_run(own->plan, &args, stream);
}

void model_run(const model *it, shape now, void *stream) {
    for (int i = 0; i < it->layer_count; i++) must(run_layer(it, &it->layers[i], now, stream));
}
