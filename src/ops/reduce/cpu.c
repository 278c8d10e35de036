/* Reductions on the CPU. An item is a strip of neighbouring outputs and a share of the depth. It folds cache-sized
 * tiles with vectors, and gathers their results in double or int64. Items are cut by the problem, never by the threads,
 * so every thread count gives the same bits. */
#include "core/integer.h"
#include "cpu/matrix.h"
#include "cpu/threads.h"
#include "ops/reduce/reduce.h"

#include <math.h>

enum { LANES = 16, TILE_ELEMENTS = 4096, MOST_OUTPUTS = 256, ITEM_ELEMENTS = 65536, ENOUGH_ITEMS = 128 };

typedef union wide {
    double real;
    int64_t integer;
} wide;

/* Numbers of the type that is folded. */
typedef struct tile {
    const void *data;
    int64_t rows, columns, stride;
} tile;

typedef struct loops {
    void (*fold_rows)(tw_element_map map, tw_fold fold, const tile *t, void *to);
    int64_t (*find)(const tile *t, int64_t column, wide value);
    wide (*widen)(const void *numbers, int64_t i);
} loops;

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC unroll 4") for (int i = 0; i < LANES; i++)

#define NUMBER float
#define WRAPPING float
#define ABSOLUTE fabsf
#define IS_NAN isnan
#define WIDE real
#define NAMED(name) name##_f32
#include "ops/reduce/fold.h"

#define NUMBER double
#define WRAPPING double
#define ABSOLUTE fabs
#define IS_NAN isnan
#define WIDE real
#define NAMED(name) name##_f64
#include "ops/reduce/fold.h" // NOLINT(readability-duplicate-include)

#define NUMBER int64_t
#define WRAPPING uint64_t
#define ABSOLUTE(x) ((x) < 0 ? (int64_t)(0 - (uint64_t)(x)) : (x))
#define IS_NAN(x) false
#define WIDE integer
#define NAMED(name) name##_i64
#include "ops/reduce/fold.h" // NOLINT(readability-duplicate-include)

typedef struct state {
    wide value;
    int64_t at; /* where the value was found; negative before the first element */
} state;

typedef struct schedule {
    const tw_reduce *reduce;
    const loops *loops;
    tw_axis output_axis, depth_axis; /* the innermost of each kind */
    bool runs_down;                  /* vectors lie along the depth */
    int64_t width, strips_per_line, strips, splits, strips_per_item;
    int max_threads;
} schedule;

typedef struct run {
    const schedule *schedule;
    const tw_call *call;
} run;

/* True if `value` takes the place of what was there. Values come in the order of their positions. */
static inline bool gather(const tw_reduce *reduce, state *into, wide value) {
    tw_fold fold = reduce->rule->fold;
    wide old = into->value;
    bool is_first = into->at < 0, is_real = reduce->number != TW_I64;
    if (is_first)
        *into = (state){value, 0};
    else if (is_real)
        into->value.real = folded_f64(fold, old.real, value.real);
    else
        into->value.integer = folded_i64(fold, old.integer, value.integer);
    return is_first ||
           (is_real ? !isnan(old.real) && into->value.real != old.real : into->value.integer != old.integer);
}

static char *element(const run *r, int side, int64_t offset) {
    const tw_reduce *reduce = r->schedule->reduce;
    return (char *)r->call->buffers[side] +
           offset * (int64_t)tw_dtype_size(side == TW_INPUT ? reduce->x.dtype : reduce->out.dtype);
}

/* The input itself if it has the right form, else a copy in `buffer`. */
static tile tile_of(const run *r, int64_t offset, int64_t rows, int64_t columns, int64_t row_stride,
                    int64_t column_stride, wide *buffer) {
    const tw_reduce *reduce = r->schedule->reduce;
    tw_matrix from = {element(r, TW_INPUT, offset), reduce->x.dtype, row_stride, column_stride};
    if (from.dtype == reduce->number && column_stride == 1) return (tile){from.data, rows, columns, row_stride};
    tw_matrix_copy(rows, columns, (tw_matrix){buffer, reduce->number, columns, 1}, from);
    return (tile){buffer, rows, columns, columns};
}

/* `count` positions of the depth, from `at`, for `width` outputs that lie across the vectors. */
static void fold_across(const run *r, int64_t offset, int64_t at, int64_t count, int64_t width, state *states) {
    const schedule *s = r->schedule;
    const tw_reduce_rule *rule = s->reduce->rule;
    wide buffer[TILE_ELEMENTS], results[MOST_OUTPUTS];
    tile t =
        tile_of(r, offset, count, width, s->depth_axis.strides[TW_INPUT], s->output_axis.strides[TW_INPUT], buffer);
    s->loops->fold_rows(rule->map, rule->fold, &t, results);
    for (int64_t i = 0; i < width; i++) {
        wide value = s->loops->widen(results, i);
        if (gather(s->reduce, &states[i], value) && rule->finds_position)
            states[i].at = at + s->loops->find(&t, i, value);
    }
}

/* The same for one output, whose elements lie along the vectors. */
static void fold_down(const run *r, int64_t offset, int64_t at, int64_t count, state *into) {
    const schedule *s = r->schedule;
    const tw_reduce_rule *rule = s->reduce->rule;
    wide buffer[TILE_ELEMENTS], lanes[LANES], result;
    const char *data = tile_of(r, offset, 1, count, 0, s->depth_axis.strides[TW_INPUT], buffer).data;
    int64_t whole = count / LANES * LANES;
    bool is_new = false;
    if (whole) {
        s->loops->fold_rows(rule->map, rule->fold, &(tile){data, whole / LANES, LANES, LANES}, lanes);
        s->loops->fold_rows(TW_AS_IS, rule->fold, &(tile){lanes, LANES, 1, 1}, &result);
        is_new = gather(s->reduce, into, s->loops->widen(&result, 0));
    }
    if (whole < count) {
        const char *rest = data + whole * (int64_t)tw_dtype_size(s->reduce->number);
        s->loops->fold_rows(rule->map, rule->fold, &(tile){rest, count - whole, 1, 1}, &result);
        is_new |= gather(s->reduce, into, s->loops->widen(&result, 0));
    }
    if (is_new && rule->finds_position) into->at = at + s->loops->find(&(tile){data, count, 1, 1}, 0, into->value);
}

static int64_t first_output(const schedule *s, int64_t strip) {
    return strip / s->strips_per_line * s->output_axis.extent + strip % s->strips_per_line * s->width;
}

static int64_t width_of(const schedule *s, int64_t strip) {
    return tw_min(s->width, s->output_axis.extent - strip % s->strips_per_line * s->width);
}

static void fold_strip(const run *r, int64_t strip, int64_t split, state *states) {
    const schedule *s = r->schedule;
    const tw_reduce *reduce = s->reduce;
    int64_t width = width_of(s, strip), base = tw_axes_offset(&reduce->kept, TW_INPUT, first_output(s, strip));
    int64_t share = tw_ceil_div(reduce->depth, s->splits), end = tw_min(reduce->depth, (split + 1) * share);
    for (int64_t i = 0; i < width; i++) states[i].at = -1;
    for (int64_t at = split * share, count; at < end; at += count) {
        int64_t offset = base + tw_axes_offset(&reduce->reduced, TW_INPUT, at);
        count = tw_min(end - at, s->depth_axis.extent - at % s->depth_axis.extent);
        count = tw_min(count, s->runs_down ? TILE_ELEMENTS : TILE_ELEMENTS / width);
        if (!s->runs_down) fold_across(r, offset, at, count, width, states);
        for (int64_t i = 0; s->runs_down && i < width; i++)
            fold_down(r, offset + i * s->output_axis.strides[TW_INPUT], at, count, &states[i]);
    }
}

static void store_strip(const run *r, int64_t strip, const state *states) {
    const schedule *s = r->schedule;
    const tw_reduce *reduce = s->reduce;
    const tw_reduce_rule *rule = reduce->rule;
    bool is_real = reduce->number != TW_I64 && !rule->finds_position;
    int64_t width = width_of(s, strip), identity = rule->fold == TW_FOLD_MULTIPLY;
    wide results[MOST_OUTPUTS];
    for (int64_t i = 0; i < width; i++) {
        results[i] = rule->finds_position ? (wide){.integer = states[i].at} : states[i].value;
        if (reduce->depth == 0) results[i] = is_real ? (wide){.real = (double)identity} : (wide){.integer = identity};
        if (rule->finish == TW_AVERAGE) results[i].real /= (double)reduce->depth;
        if (rule->finish == TW_ROOT) results[i].real = sqrt(results[i].real);
    }
    char *out = element(r, TW_OUTPUT, tw_axes_offset(&reduce->kept, TW_OUTPUT, first_output(s, strip)));
    tw_matrix_copy(1, width, (tw_matrix){out, reduce->out.dtype, 0, s->output_axis.strides[TW_OUTPUT]},
                   (tw_matrix){results, is_real ? TW_F64 : TW_I64, 0, 1});
}

static void reduce_strips(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    const schedule *s = r->schedule;
    state states[MOST_OUTPUTS] = {0};
    for (int64_t strip = item * s->strips_per_item; strip < tw_min((item + 1) * s->strips_per_item, s->strips);
         strip++) {
        fold_strip(r, strip, 0, states);
        store_strip(r, strip, states);
    }
}

static state *partials_of(const run *r, int64_t strip, int64_t split) {
    return (state *)r->call->workspace + (strip * r->schedule->splits + split) * r->schedule->width;
}

static void reduce_share(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    int64_t strip = item % r->schedule->strips, split = item / r->schedule->strips;
    state states[MOST_OUTPUTS]; /* not in the workspace, where neighbours share cache lines */
    fold_strip(r, strip, split, states);
    for (int64_t i = 0; i < width_of(r->schedule, strip); i++) partials_of(r, strip, split)[i] = states[i];
}

static void run_reduce(const void *state_of_job, const tw_call *call) {
    const schedule *s = state_of_job;
    run r = {s, call};
    if (s->splits == 1) {
        tw_cpu_parallel_for(tw_ceil_div(s->strips, s->strips_per_item), s->max_threads, reduce_strips, &r);
        return;
    }
    tw_cpu_parallel_for(s->strips * s->splits, s->max_threads, reduce_share, &r);
    for (int64_t strip = 0; strip < s->strips; strip++) {
        state *states = partials_of(&r, strip, 0);
        for (int64_t split = 1; split < s->splits; split++) {
            const state *next = partials_of(&r, strip, split);
            for (int64_t i = 0; i < width_of(s, strip); i++)
                if (gather(s->reduce, &states[i], next[i].value)) states[i].at = next[i].at;
        }
        store_strip(&r, strip, states);
    }
}

tw_status tw_reduce_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_reduce *reduce = task->detail;
    schedule *s = TW_NEW(task->arena, schedule, 1);
    if (!s) return TW_OUT_OF_MEMORY;
    *s = (schedule){
        .reduce = reduce,
        .loops = reduce->number == TW_F32   ? &loops_f32
                 : reduce->number == TW_F64 ? &loops_f64
                                            : &loops_i64,
        .output_axis = reduce->kept.items[reduce->kept.count - 1],
        .depth_axis = reduce->reduced.items[reduce->reduced.count - 1],
        .max_threads = max_threads,
    };
    /* Vectors follow memory, unless that axis is too short to fill them and the other is longer. */
    const tw_axis *across = &s->output_axis, *down = &s->depth_axis;
    s->runs_down = tw_stride_rank(down->strides[TW_INPUT]) <= tw_stride_rank(across->strides[TW_INPUT]);
    if (s->runs_down ? down->extent < 2 * LANES : across->extent < LANES) s->runs_down = down->extent > across->extent;
    s->width = tw_max(1, tw_min(across->extent, s->runs_down ? LANES : MOST_OUTPUTS));
    s->strips_per_line = tw_ceil_div(across->extent, s->width);
    s->strips = reduce->outputs ? reduce->outputs / across->extent * s->strips_per_line : 0;

    int64_t elements = s->strips ? tw_max(1, s->width * reduce->depth) : 1;
    s->strips_per_item = tw_ceil_div(ITEM_ELEMENTS, elements);
    s->splits = tw_max(1, tw_min(elements / ITEM_ELEMENTS, ENOUGH_ITEMS / tw_max(s->strips, 1)));
    *job = (tw_cpu_job){
        .name = s->runs_down ? "cpu_rows" : "cpu_columns",
        .workspace_bytes = s->splits > 1 ? (size_t)(s->strips * s->splits * s->width) * sizeof(state) : 0,
        .state = s,
        .run = run_reduce,
    };
    return TW_OK;
}
