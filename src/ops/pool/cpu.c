/* Pooling on the CPU. A worker takes a box of results and some channels. It widens the sources that reach those to f32,
 * with the channels innermost, unless they lie so already. */
#include "ops/pool/cpu.h"

#include "core/integer.h"
#include "cpu/kernels.h"
#include "cpu/strided.h"
#include "cpu/threads.h"

#include <string.h>

enum {
    LANES = TW_MAX_VECTOR_BYTES / sizeof(float),
    MOST_CHANNELS = 512,
    CACHED = 1 << 16,     /* floats of both boxes */
    LEAST_WORK = 1 << 14, /* elements that are worth a worker */
};

typedef struct job {
    const tw_pool *pool;
    int workers;
    int64_t pitch; /* and the channels of a box */
    int64_t box[3], boxes[3];
    int64_t floats[2]; /* of the sources, and of the results */
} job;

typedef struct run {
    const job *job;
    const tw_call *call;
} run;

/* The sources of `count` results from `first` on: sets the first, and returns the end. */
static int64_t sources_of(const tw_pool *pool, int a, int64_t first, int64_t count, int64_t *first_source) {
    const tw_pool_axis *axis = &pool->axes[a];
    const int64_t last = first + count - 1;
    if (pool->is_backward) {
        *first_source =
            tw_min(tw_ceil_div(tw_max(first + axis->pad - tw_pool_reach(axis), 0), axis->stride), axis->positions);
        return tw_min((last + axis->pad) / axis->stride + 1, axis->positions);
    }
    *first_source = tw_max(first * axis->stride - axis->pad, 0);
    return tw_min(last * axis->stride - axis->pad + tw_pool_reach(axis) + 1, axis->size);
}

/* An index fits its low word. */
static void move_wide_indices(const tw_loop *loops, int32_t *dense, int64_t *given, bool reads) {
    const int64_t step = loops[3].from_stride;
    for (int64_t place = 0; place < loops[0].extent * loops[1].extent; place++) {
        const int64_t z = place / loops[1].extent, y = place % loops[1].extent;
        for (int64_t x = 0; x < loops[2].extent; x++) {
            int32_t *own = dense + z * loops[0].to_stride + y * loops[1].to_stride + x * loops[2].to_stride;
            int64_t *theirs = given + z * loops[0].from_stride + y * loops[1].from_stride + x * loops[2].from_stride;
            if (reads)
                for (int64_t c = 0; c < loops[3].extent; c++) own[c] = (int32_t)theirs[c * step];
            else
                for (int64_t c = 0; c < loops[3].extent; c++) theirs[c * step] = own[c];
        }
    }
}

static void move_box(const run *r, const tw_pool_tile *tile, int buffer, const int64_t *corner, bool reads) {
    const tw_pool *pool = tile->pool;
    const tw_tensor *tensor = &pool->tensors[buffer];
    const bool is_x = buffer == (pool->is_backward ? TW_POOL_RESULT : TW_POOL_SOURCE);
    const tw_pool_box *box = is_x ? &tile->x : &tile->windows;
    tw_loop loops[TW_MAX_LOOPS] = {[3] = {tile->channels, 1, tensor->strides[4]}};
    int64_t offset = corner[0] * tensor->strides[0] + corner[1] * tensor->strides[4], stride = tile->pitch;
    for (int a = 2; a >= 0; stride *= box->extents[a--]) {
        loops[a] = (tw_loop){box->extents[a], stride, tensor->strides[1 + a]};
        offset += box->first[a] * tensor->strides[1 + a];
    }
    if (stride == 0) return;
    char *given = (char *)r->call->buffers[buffer] + offset * (int64_t)tw_dtype_size(tensor->dtype);
    char *dense = buffer == TW_POOL_INDICES ? (char *)tile->indices : (char *)box->values;
    const tw_dtype own = buffer == TW_POOL_INDICES ? TW_I32 : TW_F32;
    if (tensor->dtype == TW_I64) {
        move_wide_indices(loops, tile->indices, (int64_t *)given, reads);
        return;
    }
    int count = 0;
    for (int i = 0; i < 4; i++) {
        const tw_loop loop = loops[i];
        if (loop.extent > 1) loops[count++] = reads ? loop : (tw_loop){loop.extent, loop.from_stride, loop.to_stride};
    }
    if (reads) tw_copy_strided(loops, count, dense, own, given, tensor->dtype);
    if (!reads) tw_copy_strided(loops, count, given, tensor->dtype, dense, own);
}

static bool serves_as_box(const tw_pool *pool, int buffer) {
    const tw_tensor *tensor = &pool->tensors[buffer];
    return tensor->dtype == TW_F32 && tensor->strides[4] == 1 && tensor->extents[4] % LANES == 0 &&
           !(pool->is_backward && buffer == TW_POOL_RESULT); /* which is added up in the cache */
}

/* In its tensor, or else dense in the scratch that it has. */
static void place_box(const run *r, int buffer, const int64_t *corner, tw_pool_box *box) {
    const int64_t *strides = r->job->pool->tensors[buffer].strides;
    for (int64_t a = 2, step = r->job->pitch; a >= 0; step *= box->extents[a--]) box->steps[a] = step;
    if (!serves_as_box(r->job->pool, buffer)) return;
    box->values = (float *)r->call->buffers[buffer] + corner[0] * strides[0] + corner[1];
    for (int a = 0; a < 3; a++) box->values += box->first[a] * (box->steps[a] = strides[1 + a]);
}

static int64_t scratch_floats(const job *j) { return j->floats[0] + j->floats[1] + j->floats[!j->pool->is_backward]; }

static void pool_tile(void *context, int64_t item, int worker) {
    const run *r = context;
    const job *j = r->job;
    const tw_pool *pool = j->pool;
    float *scratch = (float *)r->call->workspace + worker * scratch_floats(j);
    tw_pool_box sources = {.values = scratch}, results = {.values = scratch + j->floats[0]};
    for (int a = 2; a >= 0; item /= j->boxes[a--]) {
        results.first[a] = item % j->boxes[a] * j->box[a];
        results.extents[a] = tw_min(j->box[a], pool->tensors[TW_POOL_RESULT].extents[1 + a] - results.first[a]);
        const int64_t end = sources_of(pool, a, results.first[a], results.extents[a], &sources.first[a]);
        sources.extents[a] = tw_max(end - sources.first[a], 0);
    }
    const int64_t channels = pool->tensors[TW_POOL_SOURCE].extents[4], blocks = tw_ceil_div(channels, j->pitch);
    const int64_t corner[2] = {item / blocks, item % blocks * j->pitch};
    place_box(r, TW_POOL_SOURCE, corner, &sources);
    place_box(r, TW_POOL_RESULT, corner, &results);
    const bool has_indices = pool->tensors[TW_POOL_INDICES].dtype != TW_DTYPE_NONE;
    const tw_pool_tile tile = {pool,
                               pool->is_backward ? results : sources,
                               pool->is_backward ? sources : results,
                               has_indices ? (int32_t *)(scratch + j->floats[0] + j->floats[1]) : NULL,
                               tw_min(j->pitch, channels - corner[1]),
                               j->pitch};
    if (!serves_as_box(pool, TW_POOL_SOURCE)) move_box(r, &tile, TW_POOL_SOURCE, corner, true);
    if (pool->is_backward) {
        if (has_indices) move_box(r, &tile, TW_POOL_INDICES, corner, true);
        memset(results.values, 0,
               sizeof(float) * (size_t)(results.extents[0] * results.extents[1] * results.extents[2] * j->pitch));
        TW_FOR_LEVEL(tw_pool_kernels)->backward(&tile);
    } else {
        TW_FOR_LEVEL(tw_pool_kernels)->forward(&tile);
        if (has_indices) move_box(r, &tile, TW_POOL_INDICES, corner, false);
    }
    if (!serves_as_box(pool, TW_POOL_RESULT)) move_box(r, &tile, TW_POOL_RESULT, corner, false);
}

static void run_job(const void *state, const tw_call *call) {
    const job *j = state;
    const int64_t blocks = tw_ceil_div(j->pool->tensors[TW_POOL_SOURCE].extents[4], j->pitch);
    const int64_t items = call->variables[0] * blocks * j->boxes[0] * j->boxes[1] * j->boxes[2];
    tw_cpu_parallel_for(items, j->workers, pool_tile, &(run){j, call});
}

static void count_floats(job *j) {
    j->floats[0] = j->floats[1] = j->pitch;
    for (int a = 0; a < 3; a++) {
        const tw_pool_axis *axis = &j->pool->axes[a];
        const int64_t span = j->pool->is_backward ? (j->box[a] - 1 + tw_pool_reach(axis)) / axis->stride + 1
                                                  : (j->box[a] - 1) * axis->stride + tw_pool_reach(axis) + 1;
        j->floats[0] *= tw_min(span, j->pool->tensors[TW_POOL_SOURCE].extents[1 + a]);
        j->floats[1] *= j->box[a];
        j->boxes[a] = tw_ceil_div(j->pool->tensors[TW_POOL_RESULT].extents[1 + a], j->box[a]);
    }
}

/* The longest side of the box is halved until it fits the cache. Rows count as shorter, since memory likes them long.
 */
tw_status tw_pool_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_pool *pool = task->detail;
    const tw_tensor *source = &pool->tensors[TW_POOL_SOURCE], *result = &pool->tensors[TW_POOL_RESULT];
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    const int64_t channels = tw_max(source->extents[4], 1), most = source->strides[4] == 1 ? MOST_CHANNELS : 2 * LANES;
    *j = (job){pool, .pitch = tw_round_up(tw_ceil_div(channels, tw_ceil_div(channels, most)), LANES),
               .box = {result->extents[1], result->extents[2], result->extents[3]}};
    for (count_floats(j); j->floats[0] + j->floats[1] > CACHED; count_floats(j)) {
        int longest = j->box[0] >= j->box[1] ? 0 : 1;
        if (j->box[2] > 4 * j->box[longest] || j->box[longest] == 1) longest = 2;
        if (j->box[longest] == 1 && j->pitch == LANES) break;
        if (j->box[longest] == 1) j->pitch = LANES;
        j->box[longest] = tw_ceil_div(j->box[longest], 2);
    }
    j->workers = (int)tw_max(1, tw_min(max_threads, (tw_tensor_count(source) + tw_tensor_count(result)) / LEAST_WORK));
    *cpu_job = (tw_cpu_job){"boxes", (size_t)(j->workers * scratch_floats(j)) * sizeof(float), j, .run = run_job};
    return TW_OK;
}
