/* Quantising to fp8, with a scale for each block. docs/quantised.md has the rules. */
#include "ops/simple.h"
#include "schema/shape.h"

#include <tilewave/linear.h>

#include <float.h>
#include <math.h>

enum { TYPE, OUT_TYPE, BATCH, ROWS, COLUMNS, BLOCK, POWER_OF_TWO, ROW_BLOCKS, COLUMN_BLOCKS };
enum { X, OUT, SCALES };

static const tw_parameter parameters[] = {
    [TYPE] = {.kind = TW_TYPE, "dtype", "of the input", "bf16", .types = TW_ACTIVATION_TYPES},
    [OUT_TYPE] = {.kind = TW_TYPE, "out_dtype", "of the result", "f8e4m3", .types = TW_FP8_TYPES},
    [BATCH] = {.kind = TW_AXES, "batch", "any leading axes"},
    [ROWS] = {.kind = TW_AXIS, "rows", "of each matrix", .is_required = true},
    [COLUMNS] = {.kind = TW_AXIS, "columns", "of each matrix", .is_required = true},
    [BLOCK] =
        {.kind = TW_LIST, "block", "that each scale covers: 1x128; 0 is a whole axis", "0", TW_MEMBER(quantize, block)},
    [POWER_OF_TWO] = {.kind = TW_SWITCH,
                      "power_of_two",
                      "rounds each scale up to one",
                      TW_MEMBER(quantize, power_of_two)},
    [ROW_BLOCKS] = {.kind = TW_AXIS, "row_blocks"},
    [COLUMN_BLOCKS] = {.kind = TW_AXIS, "column_blocks"},
};

static const tw_tensor_rule tensors[] = {
    [X] = {TW_TENSOR(quantize, x), "dtype", "*batch, rows, columns", .fill = {.spread = 3}},
    [OUT] = {TW_TENSOR(quantize, out), "out_dtype", "*batch, rows, columns", .is_output = true, .like = "x"},
    [SCALES] = {TW_TENSOR(quantize, scales), "f32", "*batch, row_blocks, column_blocks", .is_output = true},
};

static tw_status derive(tw_statement *statement) {
    tw_value *values = statement->values;
    values[BATCH].is_set = true;
    for (int i = 0; i < 2; i++) {
        const int64_t block = values[BLOCK].list[i];
        TW_TRY(tw_derive_axes(statement, ROW_BLOCKS + i,
                              tw_integer_value(block ? tw_ceil_div(values[ROWS + i].integer, block) : 1)));
    }
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    (void)usual;
    statement->values[BATCH].is_set = statement->values[BATCH].count;
}

typedef struct quantization {
    int64_t block[2]; /* no larger than the matrix, nor empty */
    bool is_power_of_two;
    float limit;
} quantization;

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_value *values = statement->values;
    quantization *it = TW_NEW(task->arena, quantization, 1);
    if (!it) return TW_OUT_OF_MEMORY;
    *it = (quantization){.is_power_of_two = values[POWER_OF_TWO].integer,
                         .limit = (float)tw_dtype_get(task->buffers[OUT].tensor.dtype)->largest};
    for (int i = 0; i < 2; i++) {
        const int64_t whole = tw_max(values[ROWS + i].integer, 1);
        it->block[i] = values[BLOCK].list[i] ? tw_min(values[BLOCK].list[i], whole) : whole;
    }
    task->detail = it;
    return TW_OK;
}

/* ---- On the host ---- */

typedef struct block {
    int64_t corner[TW_MAX_RANK], rows, columns;
} block;

/* `index` is of its scale. */
static block block_at(const tw_task *task, const int64_t *index) {
    const quantization *it = task->detail;
    const tw_tensor *x = &task->buffers[X].tensor;
    const int row = x->rank - 2;
    block found = {.rows = 0};
    for (int axis = 0; axis < x->rank; axis++)
        found.corner[axis] = index[axis] * (axis < row ? 1 : it->block[axis - row]);
    found.rows = tw_min(it->block[0], x->extents[row] - found.corner[row]);
    found.columns = tw_min(it->block[1], x->extents[row + 1] - found.corner[row + 1]);
    return found;
}

static float scale_for(const quantization *it, float largest) {
    int exponent;
    const float scale = fmaxf(largest, 1e-4F) / it->limit, fraction = frexpf(scale, &exponent);
    return !isfinite(largest) ? NAN : it->is_power_of_two && fraction > 0.5F ? ldexpf(1, exponent) : scale;
}

static tw_status sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count) {
    const quantization *it = task->detail;
    const tw_tensor *tensor = &task->buffers[result].tensor;
    int64_t known = -1;
    double scale = 0;
    for (tw_sample *each = samples; each < samples + count; each++) {
        int64_t index[TW_MAX_RANK] = {0}, number = 0;
        tw_index_at(tensor, each->index, index);
        const double x = result == OUT ? tw_matrix_load(tw_matrix_of(task, call, X, index), 0, 0) : 0;
        for (int i = 0; i < 2 && result == OUT; i++) index[tensor->rank - 2 + i] /= it->block[i];
        for (int axis = 0; axis < tensor->rank; axis++) number = number * tensor->extents[axis] + index[axis];
        if (number != known) {
            const block own = block_at(task, index);
            const tw_matrix from = tw_matrix_of(task, call, X, own.corner);
            double largest = 0;
            for (int64_t i = 0; i < own.rows * own.columns; i++) {
                const double size = fabs(tw_matrix_load(from, i / own.columns, i % own.columns));
                if (size > largest || isnan(size)) largest = size;
            }
            known = number, scale = scale_for(it, (float)largest);
        }
        const double value = result == OUT ? x / scale : scale;
        tw_store_sample(tensor->dtype, value, 2 * FLT_EPSILON * fabs(value), each);
    }
    return TW_OK;
}

enum { RUN = 512 };

static int64_t count_blocks(const tw_task *task, const tw_call *call) {
    (void)call;
    return tw_tensor_count(&task->buffers[SCALES].tensor);
}

static void quantize_block(const tw_task *task, const tw_call *call, int64_t item, void *scratch) {
    (void)scratch;
    int64_t index[TW_MAX_RANK] = {0};
    tw_index_at(&task->buffers[SCALES].tensor, item, index);
    const block own = block_at(task, index);
    const int row = task->buffers[X].tensor.rank - 2;
    const int64_t runs = tw_ceil_div(own.columns, RUN);
    union {
        float real[RUN];
        uint32_t bits[RUN]; /* whose order is that of the magnitudes, with NaN above all */
    } values, largest = {.bits = {0}};
    float scale = 0;
    for (int casts = 0; casts < 2; casts++) {
        for (int64_t run = 0; run < own.rows * runs; run++) {
            block at = own;
            const int64_t count = tw_min(RUN, own.columns - run % runs * RUN);
            const tw_matrix held = {values.real, TW_F32, 0, 1};
            at.corner[row] += run / runs, at.corner[row + 1] += run % runs * RUN;
            tw_matrix_copy(1, count, held, tw_matrix_of(task, call, X, at.corner));
            for (int64_t i = 0; i < count && !casts; i++)
                largest.bits[0] = (uint32_t)tw_max(largest.bits[0], values.bits[i] & INT32_MAX);
            for (int64_t i = 0; i < count && casts; i++) values.real[i] /= scale;
            if (casts) tw_matrix_copy(1, count, tw_matrix_of(task, call, OUT, at.corner), held);
        }
        scale = scale_for(task->detail, largest.real[0]);
    }
    tw_matrix_store(tw_matrix_of(task, call, SCALES, index), 0, 0, scale);
}

static tw_status prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    return tw_prepare_loop(task, max_threads, (tw_loop_job){count_blocks, .work = quantize_block}, job);
}

/* ---- kernels/quantize.c ---- */

enum { THREADS = 256, MOST_HELD = 8, MOST_PARTS = 512 };
enum { WHOLE, FIND_MAXIMA, CAST };

typedef struct covering {
    tw_access x, out;
    int vector, lanes, held;
    int64_t row_vectors, blocks, parts, rounds;
} covering;

static covering cover(const tw_task *task) {
    const quantization *it = task->detail;
    const tw_tensor *scales = &task->buffers[SCALES].tensor;
    covering c = {tw_task_access(task, X), tw_task_access(task, OUT), .lanes = 1, .blocks = tw_tensor_count(scales)};
    if (task->arena->status != TW_OK) return c;
    c.x.view = tw_merge(c.x.view, 0, scales->rank - 2), c.out.view = tw_merge(c.out.view, 0, scales->rank - 2);
    c.vector =
        (int)tw_power_of_two_factor(it->block[1], tw_min(tw_access_vector(&c.x, 2), tw_access_vector(&c.out, 2)));
    c.row_vectors = it->block[1] / c.vector;
    const int64_t vectors = it->block[0] * c.row_vectors;
    while (c.lanes < THREADS && 2 * c.lanes < vectors) c.lanes *= 2;
    c.held = (int)tw_min(tw_ceil_div(vectors, c.lanes), MOST_HELD);
    c.rounds = tw_ceil_div(vectors, (int64_t)c.held * c.lanes * MOST_PARTS);
    c.parts = tw_ceil_div(vectors, (int64_t)c.held * c.lanes * c.rounds);
    return c;
}

static int64_t maxima_bytes(const covering *c) { return c->parts > 1 ? tw_round_up(4 * c->blocks * c->parts, 256) : 0; }

static int assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    const covering c = cover(task);
    tw_assess_simple(task, target, variables, choices);
    choices->workspace_bytes = (size_t)maxima_bytes(&c);
    if (c.blocks * c.parts > INT32_MAX - THREADS || c.parts * c.rounds * c.held * c.lanes > INT32_MAX)
        choices->refusal = "there are 2^31 blocks, or vectors in one";
    return 1;
}

static tw_status lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    (void)choice;
    const quantization *it = task->detail;
    const tw_tensor *scales = &task->buffers[SCALES].tensor;
    const covering c = cover(task);
    TW_TRY(task->arena->status);
    const tw_tensor list = tw_tensor_packed(TW_F32, 1, (int64_t[]){c.blocks * c.parts});
    const tw_access maxima = {tw_tensor_view(task->arena, &list, NULL), TW_F32,
                              tw_reserve_workspace(program, maxima_bytes(&c)), 4};
    for (int phase = c.parts > 1 ? FIND_MAXIMA : WHOLE; phase <= (c.parts > 1 ? CAST : WHOLE); phase++) {
        tw_prelude prelude;
        tw_open_simple(&prelude, program, "quantize", "quantize.c", THREADS);
        tw_reserve_shared(&prelude, THREADS / 8, 4);
        tw_bind_constant(&prelude, "PHASE", phase);
        tw_bind_constant(&prelude, "VECTOR", c.vector);
        tw_bind_constant(&prelude, "LANES", c.lanes);
        tw_bind_constant(&prelude, "HELD", c.held);
        tw_bind_constant(&prelude, "IS_POWER_OF_TWO", it->is_power_of_two);
        tw_bind_real(&prelude, "limit", it->limit);
        tw_bind_number(&prelude, "rounds", TW_SLOT_I32, c.rounds);
        tw_bind_number(&prelude, "block_rows", TW_SLOT_I32, it->block[0]);
        tw_bind_number(&prelude, "parts", TW_SLOT_DIVISOR32, c.parts);
        tw_bind_number(&prelude, "row_vectors", TW_SLOT_DIVISOR32, c.row_vectors);
        tw_bind_number(&prelude, "blocks_down", TW_SLOT_DIVISOR32, scales->extents[scales->rank - 2]);
        tw_bind_number(&prelude, "blocks_across", TW_SLOT_DIVISOR32, scales->extents[scales->rank - 1]);
        tw_bind_view(&prelude, "X", &c.x);
        tw_bind_view(&prelude, "OUT", &c.out);
        tw_bind_view(&prelude, "MAXIMA", &maxima);
        tw_bind_tensor(&prelude, task, "SCALES", SCALES, true);
        TW_TRY(tw_prelude_close(&prelude,
                                tw_term_argument(task->arena, tw_ceil_div(c.blocks * c.parts, THREADS / c.lanes))));
    }
    return TW_OK;
}

const tw_schema tw_quantize_schema = {
    TW_SCHEMA(quantize, power_of_two, workspace_size),
    .help = "cast to fp8, with a scale for each block",
    .examples = (const char *const[]){"--rows 40 --columns 384 --block 1x128", "--rows 200 --columns 160",
                                      "--batch 2 --rows 130 --columns 136 --block 128 --power-of-two", NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &(const tw_operator){"quantize", assess, lower, prepare_cpu, tw_task_explain},
    .reference = sample,
    .spell = spell,
};

TW_ENTRY_POINTS(quantize)
TW_NAMED_REFERENCE_ENTRY_POINT(quantize)
