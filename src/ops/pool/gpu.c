/* The instances of kernels/pool.c, and their costs. */
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/axes.h"
#include "ops/pool/pool.h"

#include <math.h>

enum { THREADS = 256, MOST_VALUES = 64, MOST_UNROLLED = 64, BATCH_WORDS = 48, MOST_STRIP_WORDS = 400 };

/* Going backward, a box is of whole *cells*, each a stride long, so that the taps that reach it are constants. */
typedef struct instance {
    const char *name;
    int strip; /* results, or cells, along the outermost axis; 0 for a single result */
} instance;

static const instance instances[] = {{"single", 0}, {"strip_1", 1}, {"strip_2", 2}, {"strip_4", 4}, {"strip_8", 8}};

typedef struct cover {
    const char *refusal;
    tw_access accesses[3];
    int vector, index_vector, batch, blocks_per_sm;
    bool in_pairs; /* maxima are taken of 16-bit elements as they lie, two to a word */
    int64_t box[3], span[3], origin[3], boxes[3];
    int64_t results, sources, items; /* of a thread; and threads for an image */
} cover;

static tw_access access_of(const tw_task *task, int buffer) {
    const tw_pool *pool = task->detail;
    const tw_tensor *tensor = &pool->tensors[buffer];
    if (!tensor->dtype) return (tw_access){0};
    tw_arena *arena = task->arena;
    const tw_view *view = tw_tensor_view(arena, tensor, (tw_term[TW_MAX_RANK]){tw_task_extent(task, TW_POOL_N)});
    const bool is_x = buffer == (pool->is_backward ? TW_POOL_RESULT : TW_POOL_SOURCE);
    for (int a = 0; a < 3; a++) {
        const tw_pool_axis *axis = &pool->axes[a];
        const int64_t low = is_x ? axis->pad : pool->is_backward ? tw_pool_reach(axis) / axis->stride : 0;
        if (low) view = tw_pad(view, 1 + a, tw_term_constant(arena, low), tw_term_constant(arena, 0));
    }
    return (tw_access){view, tensor->dtype, {buffer, 0}, tensor->alignment};
}

static bool has_channels_last(const tw_pool *pool) {
    const int64_t *strides = pool->tensors[TW_POOL_SOURCE].strides;
    return tw_stride_rank(strides[4]) <= tw_stride_rank(strides[3]);
}

static int index_bytes(const tw_pool *pool) {
    return pool->tensors[TW_POOL_INDICES].dtype ? (int)tw_dtype_size(pool->tensors[TW_POOL_INDICES].dtype) : 0;
}

static void cover_axis(const tw_pool *pool, const instance *row, int a, cover *c) {
    const tw_pool_axis *axis = &pool->axes[a];
    const int64_t strip = a == pool->first_axis ? tw_max(row->strip, 1) : 1;
    if (pool->is_backward) {
        c->box[a] = row->strip ? strip * axis->stride : 1;
        c->span[a] = tw_pool_reach(axis) / axis->stride + strip;
        c->origin[a] = row->strip ? axis->pad / axis->stride * axis->stride : axis->pad;
        c->boxes[a] = tw_ceil_div(axis->size + axis->pad - c->origin[a], c->box[a]);
        return;
    }
    if (strip > 1 && (axis->dilation > 1 || axis->stride > axis->filter)) c->refusal = "the windows have gaps";
    c->box[a] = strip;
    c->span[a] = (strip - 1) * axis->stride + axis->filter;
    c->boxes[a] = tw_ceil_div(axis->positions, strip);
}

static cover cover_of(const tw_task *task, const instance *row, const tw_target *target) {
    const tw_pool *pool = task->detail;
    cover c = {.vector = 16, .results = 1, .sources = 1};
    for (int i = 0; i < 3; i++) c.accesses[i] = access_of(task, i);
    for (int i = 0; i < 2; i++) c.vector = (int)tw_min(c.vector, tw_access_vector(&c.accesses[i], 4));
    c.index_vector = index_bytes(pool) ? (int)tw_min(c.vector, tw_access_vector(&c.accesses[TW_POOL_INDICES], 4)) : 1;
    c.items = pool->tensors[TW_POOL_SOURCE].extents[4] / c.vector;
    for (int a = 0; a < 3; a++) {
        cover_axis(pool, row, a, &c);
        c.results = tw_min(c.results * c.box[a], INT32_MAX), c.sources *= c.span[a], c.items *= c.boxes[a];
    }
    const int64_t values = c.results * c.vector * (index_bytes(pool) && !pool->is_backward ? 2 : 1);
    if (row->strip == 1 && !pool->is_backward) c.refusal = "going forward, that is a single result";
    if (values > MOST_VALUES || c.results > 16) c.refusal = "a box has too many results";
    const int element = (int)tw_dtype_size(pool->tensors[TW_POOL_SOURCE].dtype);
    c.in_pairs = pool->is_max && !index_bytes(pool) && element == 2 && c.vector > 1 && !tw_is_amd(target);
    const int64_t words = tw_ceil_div((int64_t)c.vector * (element + pool->is_backward * index_bytes(pool)), 4);
    if (row->strip > 1 && (c.sources > MOST_UNROLLED || c.sources * words > MOST_STRIP_WORDS))
        c.refusal = "a box has too many sources";
    c.batch = (int)tw_ceil_div(c.sources, tw_ceil_div(c.sources, tw_min(12, BATCH_WORDS / words)));
    c.blocks_per_sm = (int)tw_max(1, tw_min(6, 256 / (28 + values / (1 + c.in_pairs) + c.batch * (words + 1))));
    return c;
}

/* ---- Costs: a soft maximum of the times of memory, of the cache, of the instructions and of the blocks' lives ---- */

/* Fitted on Hopper, to drawn problems. */
static const struct {
    double share_of_peak, strip_share, cache_bytes_per_clock, instructions_per_clock;
    double thread_instructions, source_instructions, result_instructions, tap_instructions, index_instructions;
    double batch_trips, chain_clocks, tail_lives;
} fitted = {
    .share_of_peak = 0.97,
    .strip_share = 0.0262,
    .cache_bytes_per_clock = 100,
    .instructions_per_clock = 73.2,
    .thread_instructions = 41,
    .source_instructions = 5.2,
    .result_instructions = 23,
    .tap_instructions = 0.718,
    .index_instructions = 1.64,
    .batch_trips = 0.262,
    .chain_clocks = 1.29,
    .tail_lives = 1.03,
};

static double seconds_of(const tw_pool *pool, const cover *c, int64_t images, const tw_target *target) {
    double elements[2], taps = 1;
    for (int i = 0; i < 2; i++) {
        elements[i] = (double)images;
        for (int axis = 1; axis < 5; axis++) elements[i] *= (double)pool->tensors[i].extents[axis];
    }
    for (int a = 0; a < 3; a++)
        taps *= (double)pool->axes[a].filter / (pool->is_backward ? (double)pool->axes[a].stride : 1);
    const double size = (double)tw_dtype_size(pool->tensors[TW_POOL_SOURCE].dtype);
    const double bytes = (elements[0] + elements[1]) * size + elements[!pool->is_backward] * index_bytes(pool);
    const double threads = (double)images * (double)c->items, blocks = ceil(threads / THREADS);

    /* Lanes that lie along the axis of their boxes are a box apart. */
    const double spread = has_channels_last(pool) ? 1 : (double)c->box[2];
    const double loaded = threads * (double)c->sources * c->vector * (size + pool->is_backward * index_bytes(pool));
    const double cache = loaded * spread / (target->sms * target->clock_hz * fitted.cache_bytes_per_clock);
    const double tap = index_bytes(pool) ? fitted.index_instructions : fitted.tap_instructions / (1 + c->in_pairs);
    const double instructions = fitted.thread_instructions +
                                (double)c->sources * (fitted.source_instructions + !c->in_pairs * c->vector) +
                                (double)c->results * (fitted.result_instructions + c->vector * (1 + taps * tap));
    const double issue =
        ceil(blocks / target->sms) * THREADS * instructions / (fitted.instructions_per_clock * target->clock_hz);
    const double life =
        (0.5 + fitted.batch_trips * ceil((double)c->sources / c->batch)) * target->costs->latency_seconds +
        fitted.chain_clocks * instructions / target->clock_hz;
    const double waiting = ceil(blocks / (c->blocks_per_sm * target->sms)) * life;
    const double scatter = 1 + fitted.strip_share * log2((double)c->results); /* memory likes to be read in order */
    const double memory = bytes * scatter / (fitted.share_of_peak * target->memory_bytes_per_second);
    return target->costs->launch_seconds + fitted.tail_lives * life +
           pow(pow(memory, 4) + pow(cache, 4) + pow(issue, 4) + pow(waiting, 4), 0.25);
}

int tw_pool_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    for (int i = 0; i < TW_COUNT(instances); i++) {
        const cover c = cover_of(task, &instances[i], target);
        choices[i] = (tw_choice){instances[i].name, c.refusal, seconds_of(task->detail, &c, variables[0], target),
                                 .instance = &instances[i]};
    }
    return TW_COUNT(instances);
}

/* ---- The launch ---- */

static const char *along(tw_prelude *prelude, const char *name, int a) {
    tw_text text = {.arena = prelude->arena};
    tw_print(&text, "%s_%d", name, a);
    return tw_text_string(&text);
}

static void bind_axis(tw_prelude *prelude, const tw_pool_axis *axis, const cover *c, int a, tw_slot_kind divisor) {
    tw_bind_constant(prelude, along(prelude, "FILTER", a), axis->filter);
    tw_bind_constant(prelude, along(prelude, "STRIDE", a), axis->stride);
    tw_bind_constant(prelude, along(prelude, "DILATION", a), axis->dilation);
    tw_bind_constant(prelude, along(prelude, "BOX", a), c->box[a]);
    tw_bind_constant(prelude, along(prelude, "SPAN", a), c->span[a]);
    tw_bind_slot(prelude, along(prelude, "size", a), TW_SLOT_I32, tw_term_argument(prelude->arena, axis->size));
    tw_bind_slot(prelude, along(prelude, "pad", a), TW_SLOT_I32, tw_term_argument(prelude->arena, axis->pad));
    tw_bind_slot(prelude, along(prelude, "origin", a), TW_SLOT_I32, tw_term_argument(prelude->arena, c->origin[a]));
    tw_bind_slot(prelude, along(prelude, "boxes", a), divisor, tw_term_argument(prelude->arena, c->boxes[a]));
}

tw_status tw_pool_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_pool *pool = task->detail;
    const cover c = cover_of(task, choice->instance, program->target);
    tw_arena *arena = program->arena;
    if (c.items == 0) return TW_OK;
    const tw_term items = tw_term_mul(arena, tw_task_extent(task, TW_POOL_N), tw_term_argument(arena, c.items));
    const bool is_wide = tw_term_planned(items) > INT32_MAX - THREADS;
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){"pool", "pool.c", .threads = THREADS, .blocks_per_sm = c.blocks_per_sm,
                                      .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "IS_MAX", pool->is_max);
    tw_bind_constant(&prelude, "IS_BACKWARD", pool->is_backward);
    tw_bind_constant(&prelude, "EXCLUDES_PAD", pool->excludes_pad);
    tw_bind_constant(&prelude, "HAS_INDICES", index_bytes(pool) > 0);
    tw_bind_constant(&prelude, "HAS_WIDE_ITEMS", is_wide);
    tw_bind_constant(&prelude, "CHANNELS_LAST", has_channels_last(pool));
    tw_bind_constant(&prelude, "IN_PAIRS", c.in_pairs);
    tw_bind_constant(&prelude, "VECTOR", c.vector);
    tw_bind_constant(&prelude, "INDEX_VECTOR", c.index_vector);
    tw_bind_constant(&prelude, "BATCH", c.batch);
    tw_bind_constant(&prelude, "UNROLLS", c.sources <= MOST_UNROLLED);
    const tw_slot_kind divisor = is_wide ? TW_SLOT_DIVISOR64 : TW_SLOT_DIVISOR32;
    for (int a = 0; a < 3; a++) bind_axis(&prelude, &pool->axes[a], &c, a, divisor);
    tw_bind_slot(&prelude, "vectors", divisor,
                 tw_term_argument(arena, pool->tensors[TW_POOL_SOURCE].extents[4] / c.vector));
    static const char *const names[] = {"SOURCE", "RESULT", "INDICES"};
    for (int i = 0; i < 3; i++)
        if (c.accesses[i].view) tw_bind_view(&prelude, names[i], &c.accesses[i]);
    return tw_prelude_close(&prelude, tw_term_ceil_div(arena, items, tw_term_argument(arena, THREADS)));
}
