/* Reductions on the CPU. An item is a strip of neighbouring outputs and a share of the depth. It folds cache-sized
 * tiles with vectors, and gathers their results in double or int64. Items are cut by the problem, never by the threads,
 * so every thread count gives the same bits. */
#include "core/integer.h"
#include "cpu/matrix.h"
#include "cpu/threads.h"
#include "ops/reduce/reduce.h"

#include <math.h>
#include <string.h>

enum { LANES = 16, TILE_ELEMENTS = 4096, MOST_OUTPUTS = 1024, ITEM_ELEMENTS = 65536, ENOUGH_ITEMS = 128 };

typedef union wide {
    double real;
    int64_t integer;
} wide;

/* Numbers of the type that is folded. */
typedef struct tile {
    const void *data;
    int64_t outputs, depth, output_stride, depth_stride;
} tile;

typedef struct loops {
    void (*fold_tile)(const tw_reduce_rule *rule, tile t, bool is_first, wide *values);
    int64_t (*find)(tile t, int64_t output, wide value);
} loops;

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC unroll 4") for (int i = 0; i < LANES; i++)

#define NUMBER double
#define WRAPPING double
#define ABSOLUTE fabs
#define IS_NAN isnan
#define NAMED(name) name##_f64
#define WIDE real
#define WIDE_FOLDED folded_f64
#include "ops/reduce/fold.h"

#define NUMBER float
#define WRAPPING float
#define ABSOLUTE fabsf
#define IS_NAN isnan
#define NAMED(name) name##_f32
#define WIDE real
#define WIDE_FOLDED folded_f64
#include "ops/reduce/fold.h"

#define NUMBER int64_t
#define WRAPPING uint64_t
#define ABSOLUTE(x) ((x) < 0 ? (int64_t)(0 - (uint64_t)(x)) : (x))
#define IS_NAN(x) false
#define NAMED(name) name##_i64
#define WIDE integer
#define WIDE_FOLDED folded_i64
#include "ops/reduce/fold.h"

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

/* What a strip has found so far. */
typedef struct results {
    wide *values, *positions;
} results;

/* Whether a comparison has put another value in the place of `old`. */
static bool is_replaced(const tw_reduce *reduce, wide old, wide now) {
    return reduce->number == TW_I64 ? now.integer != old.integer : !isnan(old.real) && now.real != old.real;
}

static char *element(const run *r, int side, int64_t offset) {
    const tw_reduce *reduce = r->schedule->reduce;
    return (char *)r->call->buffers[side] +
           offset * (int64_t)tw_dtype_size(side == TW_INPUT ? reduce->x.dtype : reduce->out.dtype);
}

/* The input itself if it has the right form, else a copy in `buffer`. */
static tile tile_of(const run *r, int64_t offset, int64_t outputs, int64_t depth, wide *buffer) {
    const schedule *s = r->schedule;
    tw_matrix from = {element(r, TW_INPUT, offset), s->reduce->x.dtype, s->output_axis.strides[TW_INPUT],
                      s->depth_axis.strides[TW_INPUT]};
    tw_matrix to = {buffer, s->reduce->number, s->runs_down ? depth : 1, s->runs_down ? 1 : outputs};
    if (from.dtype == to.dtype && (from.column_stride == 1 ? s->runs_down : from.row_stride == 1 && !s->runs_down))
        to = from;
    else
        tw_matrix_copy(outputs, depth, to, from);
    return (tile){to.data, outputs, depth, to.row_stride, to.column_stride};
}

/* `at` is the position of the tile's first elements. */
static void fold_tile(const schedule *s, tile t, int64_t at, bool is_first, results into) {
    wide old[MOST_OUTPUTS];
    bool finds_position = s->reduce->rule->finds_position;
    if (finds_position && !is_first) memcpy(old, into.values, (size_t)t.outputs * sizeof(wide));
    s->loops->fold_tile(s->reduce->rule, t, is_first, into.values);
    for (int64_t i = 0; finds_position && i < t.outputs; i++)
        if (is_first || is_replaced(s->reduce, old[i], into.values[i]))
            into.positions[i].integer = at + s->loops->find(t, i, into.values[i]);
}

static int64_t first_output(const schedule *s, int64_t strip) {
    return strip / s->strips_per_line * s->output_axis.extent + strip % s->strips_per_line * s->width;
}

static int64_t width_of(const schedule *s, int64_t strip) {
    return tw_min(s->width, s->output_axis.extent - strip % s->strips_per_line * s->width);
}

static void fold_strip(const run *r, int64_t strip, int64_t split, results into) {
    const schedule *s = r->schedule;
    const tw_reduce *reduce = s->reduce;
    int64_t width = width_of(s, strip), base = tw_axes_offset(&reduce->kept, TW_INPUT, first_output(s, strip));
    int64_t share = tw_ceil_div(reduce->depth, s->splits), end = tw_min(reduce->depth, (split + 1) * share);
    wide buffer[TILE_ELEMENTS];
    for (int64_t at = split * share, count; at < end; at += count) {
        count = tw_min(tw_min(end - at, TILE_ELEMENTS / width), s->depth_axis.extent - at % s->depth_axis.extent);
        tile t = tile_of(r, base + tw_axes_offset(&reduce->reduced, TW_INPUT, at), width, count, buffer);
        fold_tile(s, t, at, at == split * share, into);
    }
}

static void store_strip(const run *r, int64_t strip, results found) {
    const schedule *s = r->schedule;
    const tw_reduce *reduce = s->reduce;
    const tw_reduce_rule *rule = reduce->rule;
    bool is_real = reduce->number != TW_I64 && !rule->finds_position;
    int64_t width = width_of(s, strip), identity = rule->fold == TW_FOLD_MULTIPLY;
    wide *values = rule->finds_position ? found.positions : found.values;
    for (int64_t i = 0; reduce->depth == 0 && i < width; i++)
        values[i] = is_real ? (wide){.real = (double)identity} : (wide){.integer = identity};
    for (int64_t i = 0; rule->finish != TW_NO_FINISH && i < width; i++)
        values[i].real = rule->finish == TW_ROOT ? sqrt(values[i].real) : values[i].real / (double)reduce->depth;
    char *out = element(r, TW_OUTPUT, tw_axes_offset(&reduce->kept, TW_OUTPUT, first_output(s, strip)));
    tw_matrix from = {values, is_real ? TW_F64 : TW_I64, 0, 1};
    float singles[MOST_OUTPUTS]; /* casts from f32 are the vectorised ones */
    if (is_real && reduce->number == TW_F32) {
        for (int64_t i = 0; i < width; i++) singles[i] = (float)values[i].real;
        from = (tw_matrix){singles, TW_F32, 0, 1};
    }
    tw_matrix_copy(1, width, (tw_matrix){out, reduce->out.dtype, 0, s->output_axis.strides[TW_OUTPUT]}, from);
}

static void reduce_strips(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    const schedule *s = r->schedule;
    wide values[MOST_OUTPUTS], positions[MOST_OUTPUTS];
    for (int64_t strip = item * s->strips_per_item; strip < tw_min((item + 1) * s->strips_per_item, s->strips);
         strip++) {
        fold_strip(r, strip, 0, (results){values, positions});
        store_strip(r, strip, (results){values, positions});
    }
}

/* In the workspace. Each part fills whole cache lines. */
static int64_t part_length(const schedule *s) { return tw_round_up(s->width, 8); }

static results partials_of(const run *r, int64_t strip, int64_t split) {
    wide *values = (wide *)r->call->workspace + 2 * (strip * r->schedule->splits + split) * part_length(r->schedule);
    return (results){values, values + part_length(r->schedule)};
}

static void reduce_share(void *context, int64_t item, int worker) {
    (void)worker;
    const run *r = context;
    int64_t strip = item % r->schedule->strips, split = item / r->schedule->strips;
    fold_strip(r, strip, split, partials_of(r, strip, split));
}

static void join_shares(void *context, int64_t strip, int worker) {
    (void)worker;
    const run *r = context;
    const tw_reduce *reduce = r->schedule->reduce;
    results total = partials_of(r, strip, 0);
    for (int64_t split = 1, width = width_of(r->schedule, strip); split < r->schedule->splits; split++) {
        results next = partials_of(r, strip, split);
        for (int64_t i = 0; i < width; i++) {
            wide old = total.values[i];
            if (reduce->number == TW_I64)
                total.values[i].integer = folded_i64(reduce->rule->fold, old.integer, next.values[i].integer);
            else
                total.values[i].real = folded_f64(reduce->rule->fold, old.real, next.values[i].real);
            if (reduce->rule->finds_position && is_replaced(reduce, old, total.values[i]))
                total.positions[i] = next.positions[i];
        }
    }
    store_strip(r, strip, total);
}

static void run_reduce(const void *state, const tw_call *call) {
    const schedule *s = state;
    run r = {s, call};
    if (s->splits == 1) {
        tw_cpu_parallel_for(tw_ceil_div(s->strips, s->strips_per_item), s->max_threads, reduce_strips, &r);
    } else {
        tw_cpu_parallel_for(s->strips * s->splits, s->max_threads, reduce_share, &r);
        tw_cpu_parallel_for(s->strips, s->max_threads, join_shares, &r);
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
    /* Vectors follow memory, unless it runs across too few outputs to fill them. A tile keeps its runs long. */
    const tw_axis *across = &s->output_axis, *down = &s->depth_axis;
    bool lies_down = tw_stride_rank(down->strides[TW_INPUT]) <= tw_stride_rank(across->strides[TW_INPUT]);
    s->runs_down = lies_down || (across->extent < LANES && down->extent > across->extent);
    s->width = tw_min(MOST_OUTPUTS, lies_down ? TILE_ELEMENTS / tw_max(down->extent, 1) : MOST_OUTPUTS);
    s->width = tw_max(1, tw_min(s->width, across->extent));
    s->strips_per_line = tw_ceil_div(across->extent, s->width);
    s->strips = reduce->outputs ? reduce->outputs / across->extent * s->strips_per_line : 0;

    int64_t elements = s->strips ? tw_max(1, s->width * reduce->depth) : 1;
    s->strips_per_item = tw_ceil_div(ITEM_ELEMENTS, elements);
    s->splits = tw_max(1, tw_min(elements / ITEM_ELEMENTS, ENOUGH_ITEMS / tw_max(s->strips, 1)));
    if (s->splits > 1) s->splits = tw_ceil_div(reduce->depth, tw_ceil_div(reduce->depth, s->splits)); /* none empty */
    *job = (tw_cpu_job){
        .name = s->runs_down ? "cpu_rows" : "cpu_columns",
        .workspace_bytes = s->splits > 1 ? (size_t)(2 * s->strips * s->splits * part_length(s)) * sizeof(wide) : 0,
        .state = s,
        .run = run_reduce,
    };
    return TW_OK;
}
