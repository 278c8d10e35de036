/* Random contractions of views at each level, exactly, on small integers. The sizes cross every kind of block. */
#include "core/dtype.h"
#include "core/integer.h"
#include "core/memory.h"
#include "cpu/level.h"
#include "ops/contraction/contraction.h"
#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/cpu.h>

enum { A, B, OUT, EXTRA, A_EXTRA, B_EXTRA, SIDES };

/* A grouped 2-D convolution; with one tap and a width of one, a batched GEMM. Each entry is a range. */
typedef struct shape {
    const char *name;
    int64_t groups[2], height[2], width[2], taps[2], channels[2], columns[2];
} shape;

static const shape shapes[] = {
    {"tiny", {1, 3}, {0, 9}, {1, 4}, {1, 3}, {0, 9}, {0, 20}},
    {"ragged tiles", {1, 2}, {1, 40}, {1, 1}, {1, 1}, {1, 40}, {1, 140}},
    {"many rows", {1, 1}, {390, 900}, {1, 1}, {1, 1}, {1, 9}, {1, 20}},
    {"many columns", {1, 1}, {1, 15}, {1, 1}, {1, 1}, {1, 12}, {1030, 1100}},
    {"deep", {1, 1}, {1, 14}, {1, 1}, {1, 1}, {1030, 1100}, {1, 18}},
    {"very deep", {1, 1}, {1, 8}, {1, 1}, {1, 1}, {4100, 5600}, {1, 4}},
    {"one row", {1, 2}, {1, 1}, {1, 1}, {1, 1}, {100, 300}, {100, 200}},
    {"one column", {1, 2}, {20, 90}, {1, 1}, {1, 1}, {30, 300}, {1, 1}},
    {"many batches", {60, 140}, {1, 4}, {1, 1}, {1, 1}, {1, 5}, {1, 5}},
    {"image", {1, 1}, {18, 26}, {18, 26}, {2, 3}, {1, 5}, {1, 18}},
    {"deep filter", {1, 1}, {2, 5}, {2, 5}, {3, 3}, {115, 130}, {1, 18}},
    {"wide filter", {1, 1}, {1, 3}, {1, 3}, {33, 35}, {1, 2}, {1, 9}},
    {"narrow groups", {2, 20}, {3, 8}, {3, 8}, {1, 3}, {1, 8}, {2, 8}},
    {"depthwise", {3, 70}, {3, 9}, {3, 9}, {1, 3}, {1, 1}, {1, 2}},
    {"wide depthwise", {3, 20}, {1, 14}, {48, 70}, {1, 3}, {1, 1}, {1, 1}},
    {"many depthwise groups", {260, 300}, {2, 3}, {2, 3}, {2, 3}, {1, 1}, {1, 1}},
};

/* Each form must run more often than once in this many rounds. */
static const struct {
    const char *name;
    int rounds;
} forms[] = {{"outer", 1}, {"lanes", 1}, {"dot", 2}, {"row", 8}, {"plane", 8}};

/* Has blocks of rows, columns and depth at once, and work for several threads. */
static const shape large = {"large", {1, 1}, {512, 520}, {1, 1}, {1, 1}, {780, 790}, {512, 520}};

typedef struct trial {
    tw_arena arena;
    tw_contraction contraction;
    tw_access extra, a_extra, b_extra; /* what the epilogue and the prologues read */
    tw_task task;
    tw_call call;
    char *memory[SIDES];
    int64_t elements[SIDES];
    bool has_channels_first;
    int64_t groups, rows, columns, depth; /* of this run */
} trial;

static bool one_in(int n) { return random_bits() % (uint64_t)n == 0; }
static int64_t pick(const int64_t range[2]) { return random_between(range[0], range[1]); }
static tw_term number(trial *t, int64_t value) { return tw_term_argument(&t->arena, value); }

/* A new tensor of small integers, with exactly the memory it needs. It is often packed as (row, group, channel), and
 * otherwise has its axes in any order, with gaps, and some reversed. Bits of `broadcast` are axes of stride zero. */
static tw_access random_tensor(trial *t, int side, tw_dtype dtype, const tw_term *extents, int rank,
                               unsigned broadcast) {
    int order[5] = {0, 1, 2, 3, 4};
    bool is_unusual = one_in(2);
    if (side != B) memcpy(order, (int[]){1, 2, 0, 3}, 4 * sizeof *order);
    if (side != B && t->has_channels_first) memcpy(order, (int[]){0, 3, 1, 2}, 4 * sizeof *order), is_unusual = false;
    for (int i = rank - 1; is_unusual && i > 0; i--) {
        int j = (int)random_between(0, i), swapped = order[i];
        order[i] = order[j], order[j] = swapped;
    }
    tw_term strides[5];
    int64_t span = 1, first = 0;
    for (int i = rank - 1; i >= 0; i--) {
        int64_t last = tw_max(tw_term_planned(extents[order[i]]) - 1, 0);
        int64_t stride = broadcast >> order[i] & 1 ? 0 : span + (is_unusual && one_in(4));
        bool is_reversed = is_unusual && one_in(8);
        strides[order[i]] = number(t, is_reversed ? -stride : stride);
        first += is_reversed ? last * stride : 0;
        span += last * stride;
    }
    t->elements[side] = span;
    t->call.buffers[side] = t->memory[side] = malloc((size_t)span * tw_dtype_size(dtype));
    for (int64_t i = 0; i < span; i++) tw_dtype_store(dtype, t->memory[side], i, (double)random_between(-3, 3));
    return (tw_access){
        tw_strided(&t->arena, rank, extents, strides), dtype, {side, first * (int64_t)tw_dtype_size(dtype)}, 1};
}

typedef struct window {
    int64_t taps, stride, dilation, size, low, high;
    tw_padding_mode mode;
    bool wraps; /* instead, which is not affine */
} window;

static window random_window(int64_t positions, int64_t taps) {
    window w = {taps, one_in(3) ? random_between(1, 4) : 1, one_in(4) ? random_between(1, 5) : 1, .wraps = false};
    int64_t span = tw_max(positions - 1, 0) * w.stride + (taps - 1) * w.dilation + 1;
    if (taps > 1 ? !one_in(4) : one_in(8)) {
        w.low = random_between(0, tw_min(taps, span - 1));
        w.high = random_between(0, tw_min(taps, span - 1 - w.low));
    }
    w.size = span - w.low - w.high;
    if (w.size > tw_max(w.low, w.high) && one_in(3)) w.mode = (tw_padding_mode)random_between(1, TW_PADDING_CIRCULAR);
    return w;
}

static const tw_view *slide(trial *t, const tw_view *view, int axis, tw_term positions, window w) {
    view = w.wraps ? tw_modulo(view, axis, number(t, w.low + w.size + w.high))
                   : tw_extend(view, axis, number(t, w.low), number(t, w.high), w.mode);
    return tw_embed(view, axis, 2, (tw_term[]){positions, number(t, w.taps)},
                    (tw_term[]){number(t, w.stride), number(t, w.dilation)});
}

/* Its results are small integers too. */
static const tw_expression *random_prologue(trial *t) {
    const tw_expression *prologue = NULL;
    if (one_in(5))
        CHECK_OK(tw_expression_parse(&t->arena, "min(x + 1, extra)", "x", &(tw_operand){"extra", {.dtype = TW_F16}}, 1,
                                     &prologue));
    return prologue;
}

static void make_trial(trial *t, const shape *s, tw_dtype dtype) {
    *t = (trial){.groups = pick(s->groups), .columns = pick(s->columns), .has_channels_first = one_in(4)};
    int64_t height = pick(s->height), width = pick(s->width), channels = pick(s->channels);
    window down = random_window(height, pick(s->taps)), across = random_window(width, pick(s->taps));
    bool is_range = one_in(4) && s != &large;
    t->task =
        (tw_task){.arena = &t->arena, .detail = &t->contraction, .variables = {{"m", is_range ? 0 : height, height}}};
    t->call.variables[0] = is_range ? random_between(0, one_in(2) ? height : tw_min(height, 1)) : height;
    t->task.packs_weights = one_in(4);
    t->rows = t->call.variables[0] * width;
    t->depth = down.taps * across.taps * channels;

    tw_term g = number(t, t->groups), c = number(t, channels), n = number(t, t->columns), x = number(t, width);
    tw_term y = is_range ? tw_term_variable(&t->arena, 0, 0, height) : number(t, height);
    tw_dtype out_dtype = one_in(3) ? (dtype == TW_I8 ? TW_I8 : TW_BF16) : tw_dtype_accumulator(dtype);
    tw_contraction *p = &t->contraction;
    *p = (tw_contraction){
        .batch_axes = 1, .row_axes = 2, .column_axes = 1, .depth_axes = 3, .operands = &t->extra, .operand_count = 1};
    down.wraps = one_in(12) && s != &large;
    p->prologue = random_prologue(t), p->prologue_operands = &t->a_extra;
    p->b_prologue = t->task.packs_weights ? NULL : random_prologue(t), p->b_prologue_operands = &t->b_extra;
    for (int is_extra = 0; is_extra < 2; is_extra++) {
        tw_access *a = is_extra ? &t->a_extra : &p->a, *b = is_extra ? &t->b_extra : &p->b;
        if (!is_extra || p->prologue) {
            *a = random_tensor(t, is_extra ? A_EXTRA : A, is_extra ? TW_F16 : dtype,
                               (tw_term[]){g, number(t, down.size), number(t, across.size), c}, 4,
                               is_extra || one_in(8) ? random_bits() : 0);
            a->view = tw_reorder(slide(t, slide(t, a->view, 2, x, across), 1, y, down), (int[]){0, 1, 3, 2, 4, 5});
        }
        if (!is_extra || p->b_prologue)
            *b = random_tensor(t, is_extra ? B_EXTRA : B, is_extra ? TW_F16 : dtype,
                               (tw_term[]){g, n, number(t, down.taps), number(t, across.taps), c}, 5,
                               is_extra || one_in(8) ? random_bits() : 0);
    }
    p->out = random_tensor(t, OUT, out_dtype, (tw_term[]){g, y, x, n}, 4, 0);
    t->extra =
        random_tensor(t, EXTRA, one_in(2) ? TW_F16 : TW_F32, (tw_term[]){g, y, x, n}, 4, (unsigned)random_bits());
    if (one_in(6)) t->extra = p->out;
    if (one_in(12))
        p->out.view = tw_offset(p->out.view, 3, number(t, 1)),
        t->extra.view = tw_offset(t->extra.view, 3, number(t, 1));
    tw_operand extra = {"extra", {.dtype = t->extra.dtype}};
    CHECK_OK(tw_expression_parse(&t->arena, one_in(2) ? "2 * relu(acc + extra) - acc" : "acc", "acc", &extra, 1,
                                 &p->epilogue));
}

/* Where element number `position` of the view lies, or NULL. */
static char *locate(const trial *t, const tw_access *access, int64_t position) {
    int64_t index[TW_MAX_VIEW_RANK], offset = 0;
    for (int axis = tw_rank(access->view) - 1; axis >= 0; axis--) {
        int64_t extent = tw_term_evaluate(tw_extent(access->view, axis), t->call.variables);
        index[axis] = position % extent, position /= extent;
    }
    if (!tw_view_locate(access->view, index, t->call.variables, NULL, &offset)) return NULL;
    return t->memory[access->address.buffer] + access->address.bytes + offset * (int64_t)tw_dtype_size(access->dtype);
}

static int32_t *gather(const trial *t, const tw_access *access, int64_t count) {
    int32_t *values = calloc((size_t)count + 1, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        const char *element = locate(t, access, i);
        values[i] = element ? (int32_t)tw_dtype_load(access->dtype, element, 0) : 0;
    }
    return values;
}

static int32_t *gather_factor(const trial *t, const tw_access *access, const tw_expression *prologue,
                              const tw_access *extra, int64_t count) {
    int32_t *values = gather(t, access, count);
    for (int64_t i = 0; prologue && i < count; i++) {
        const char *operand = locate(t, extra, i); /* NULL where the factor is padding too */
        if (operand)
            values[i] = (int32_t)tw_expression_evaluate(prologue, values[i],
                                                        &(double){tw_dtype_load(extra->dtype, operand, 0)});
    }
    return values;
}

/* What all of the output's memory should hold, its gaps included. */
static char *expected_output(const trial *t) {
    const tw_contraction *p = &t->contraction;
    size_t bytes = (size_t)t->elements[OUT] * tw_dtype_size(p->out.dtype);
    char *expected = memcpy(malloc(bytes), t->memory[OUT], bytes);
    int64_t outputs = t->groups * t->rows * t->columns;
    int32_t *a = gather_factor(t, &p->a, p->prologue, &t->a_extra, t->groups * t->rows * t->depth),
            *b = gather_factor(t, &p->b, p->b_prologue, &t->b_extra, t->groups * t->columns * t->depth);
    int32_t *extra = gather(t, &t->extra, outputs);
    for (int64_t i = 0; i < outputs; i++) {
        const int32_t *row = a + i / t->columns * t->depth;
        const int32_t *column = b + (i / t->columns / t->rows * t->columns + i % t->columns) * t->depth;
        int32_t sum = 0;
        for (int64_t k = 0; k < t->depth; k++) sum += row[k] * column[k];
        char *element = locate(t, &p->out, i);
        double value = tw_expression_evaluate(p->epilogue, sum, &(double){extra[i]});
        if (element) tw_dtype_store(p->out.dtype, expected + (element - t->memory[OUT]), 0, value);
    }
    free(a), free(b), free(extra);
    return expected;
}

static void *garbage(size_t bytes) {
    bytes = (size_t)tw_round_up((int64_t)bytes + !bytes, 256);
    return memset(tw_host_allocate_aligned(bytes, 256), 0xff, bytes);
}

static const char *run_job(trial *t, int threads) {
    tw_cpu_job job;
    if (!CHECK_OK(tw_contraction_prepare_cpu(&t->task, threads, &job))) return "";
    tw_call call = t->call;
    call.workspace = garbage(job.workspace_bytes);
    void *packed = t->task.packs_weights ? garbage(job.packed_bytes) : NULL;
    if (packed) job.pack(job.state, &call, packed), call.buffers[B] = packed;
    job.run(job.state, &call);
    tw_host_free(packed);
    tw_host_free(call.workspace);
    return job.name;
}

static void test_trial(const shape *s, uint64_t seed, int *form_counts) {
    static const tw_dtype dtypes[] = {TW_F32, TW_F32, TW_F32, TW_F64, TW_F64, TW_BF16, TW_F16, TW_F8E4M3, TW_I8};
    random_seed(seed);
    trial t;
    make_trial(&t, s, dtypes[random_between(0, TW_COUNT(dtypes) - 1)]);
    tw_dtype dtype = t.contraction.out.dtype;
    size_t bytes = (size_t)t.elements[OUT] * tw_dtype_size(dtype);
    char *expected = expected_output(&t), *before = memcpy(malloc(bytes), t.memory[OUT], bytes);
    for (int level = 0; tw_cpu_level_name(level); level++) {
        CHECK_OK(tw_cpu_choose_level(tw_cpu_level_name(level)));
        memcpy(t.memory[OUT], before, bytes);
        const char *name = run_job(&t, (int)random_between(1, 5));
        for (int i = 0; i < TW_COUNT(forms); i++) form_counts[i] += strstr(name, forms[i].name) != NULL;
        int64_t i = 0;
        while (i < t.elements[OUT] && tw_dtype_load(dtype, t.memory[OUT], i) == tw_dtype_load(dtype, expected, i)) i++;
        CHECK_THAT(i == t.elements[OUT], "%s, seed %lu, %s, %s: element %ld is wrong", s->name, (unsigned long)seed,
                   tw_dtype_name(t.contraction.a.dtype), name, (long)i);
    }
    for (int side = 0; side < SIDES; side++) free(t.memory[side]);
    free(expected), free(before);
    tw_arena_free(&t.arena);
}

/* Stands for a pool of several threads, whatever the machine has: the last worker starts first and takes all. */
static void run_backwards(void *pool, int32_t count, void (*work)(void *, int32_t), void *context) {
    (void)pool;
    for (int32_t i = count - 1; i >= 0; i--) work(context, i);
}

int main(void) {
    int rounds = getenv("TILEWAVE_TEST_FULL") ? 600 : 40, form_counts[TW_COUNT(forms)] = {0};
    CHECK_OK(tw_cpu_set_threads(5));
    for (int round = 0; round < rounds; round++) {
        tw_cpu_set_parallel_for(round % 4 ? run_backwards : NULL, NULL);
        for (int i = 0; i < TW_COUNT(shapes); i++)
            test_trial(&shapes[i], 100 * (uint64_t)round + (uint64_t)i, form_counts);
        if (round % 20 == 0) test_trial(&large, (uint64_t)round, form_counts);
    }
    for (int i = 0; i < TW_COUNT(forms); i++)
        CHECK_THAT(form_counts[i] > rounds / forms[i].rounds, "%s ran only %d times", forms[i].name, form_counts[i]);
    return check_finish();
}
