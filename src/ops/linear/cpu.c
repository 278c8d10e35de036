#include "ops/linear/cpu.h"

#include "cpu/expression.h"
#include "cpu/matrix.h"
#include "cpu/threads.h"

#include <string.h>

enum { TILE_ROWS = 96, TILE = TILE_ROWS * TW_PANEL, PITCH_PAD = 16 };

/* A worker's part of the workspace. The epilogue's scratch follows. */
typedef struct scratch {
    float sums[2][TILE];
    tw_strip_weights weights;
} scratch;

/* The workspace starts with a as f32: scaled, gathered, and in the order of the decoded depth. */
typedef struct linear_job {
    const tw_linear *linear;
    int threads;
    int64_t pitch, staged_bytes, scratch_bytes;
    uint8_t places[TW_BRICK_DEPTH];
    tw_cpu_expression epilogue;
    tw_cpu_operand *operands; /* only their addresses, which name them to the reader */
} linear_job;

typedef struct run {
    const linear_job *job;
    const tw_call *call;
    int64_t rows, row_tiles;
} run;

typedef struct tile {
    const run *run;
    int64_t batch, row, rows, channel, channels;
    scratch *own;
} tile;

static bool is_grouped(const tw_linear *linear) { return tw_linear_has(linear, TW_LINEAR_OFFSETS); }

static tw_matrix matrix_at(const run *it, int buffer, int64_t batch, int64_t row, int64_t column) {
    const tw_stack *stack = &it->job->linear->stacks[buffer];
    const tw_tensor *tensor = &stack->tensor;
    const int64_t bytes = tw_stack_offset(stack, batch, row, column) * (int64_t)tw_dtype_size(tensor->dtype);
    return (tw_matrix){(char *)it->call->buffers[buffer] + bytes, tensor->dtype, tensor->strides[tensor->rank - 2],
                       tensor->strides[tensor->rank - 1]};
}

/* `values` are the row's from depth `first` on. */
static void apply_scales(const run *it, int buffer, int64_t batch, int64_t row, int64_t first, int64_t count,
                         float *values) {
    const tw_linear *linear = it->job->linear;
    const int64_t block = linear->stacks[buffer].block[1];
    for (int64_t at = 0; at < count && tw_linear_has(linear, buffer);) {
        const float scale = (float)tw_linear_scale(linear, it->call, buffer, batch, row, first + at);
        for (const int64_t end = at + tw_min(count - at, block - (first + at) % block); at < end; at++)
            values[at] *= scale;
    }
}

static void stage_row(void *context, int64_t item, int worker) {
    (void)worker;
    const run *it = context;
    const tw_linear *linear = it->job->linear;
    const int64_t batch = item / it->rows, tokens = tw_stack_rows(&linear->stacks[TW_LINEAR_A], it->call->variables);
    const int64_t token = tw_linear_index(linear, it->call, TW_LINEAR_ROWS, item % it->rows, tokens);
    const int64_t order =
        linear->order_step ? tw_max(tw_linear_batch_of(linear, it->call, 0, item), 0) * linear->order_step : 0;
    float *to = (float *)it->call->workspace + item * it->job->pitch;
    memset(to, 0, sizeof *to * (size_t)it->job->pitch);
    for (int64_t first = 0; first < linear->k && token >= 0; first += TW_BRICK_DEPTH) {
        const int64_t count = tw_min(TW_BRICK_DEPTH, linear->k - first);
        const tw_matrix row = matrix_at(it, TW_LINEAR_A, batch, token, 0);
        float values[TW_BRICK_DEPTH];
        tw_matrix_copy(1, count, (tw_matrix){values, TW_F32, 0, 1}, matrix_at(it, TW_LINEAR_A, batch, token, first));
        for (int64_t i = 0; i < count && tw_linear_has(linear, TW_LINEAR_COLUMNS); i++) {
            const int64_t column = tw_linear_index(linear, it->call, TW_LINEAR_COLUMNS, order + first + i, linear->k);
            values[i] = column < 0 ? 0 : (float)tw_dtype_load(row.dtype, row.data, column * row.column_stride);
        }
        apply_scales(it, TW_LINEAR_A_SCALES, batch, token, first, count, values);
        for (int64_t i = 0; i < count; i++) to[first + it->job->places[i]] = values[i];
    }
}

static void multiply_strip(const tile *at, int piece, int strip, int64_t first, const float *x) {
    const run *it = at->run;
    const tw_linear *linear = it->job->linear;
    const tw_linear_kernels *kernels = TW_FOR_LEVEL(tw_linear_kernels);
    const int depth = (int)tw_min(TW_STRIP_DEPTH, tw_round_up(linear->k - first, TW_BRICK_DEPTH));
    float *sums = at->own->sums[piece] + (int64_t)strip * TW_STRIP;
    if (linear->packing.format) {
        const int64_t word = first / TW_BRICK_DEPTH * linear->packing.brick_words;
        const tw_packed_strip packed = {
            linear->packing, linear->stacks[TW_LINEAR_A].tensor.dtype,
            matrix_at(it, TW_LINEAR_B + piece, at->batch, at->channel / TW_PANEL, word).data, strip, depth};
        kernels->multiply_packed(at->rows, &packed, x, it->job->pitch, at->own->weights, sums);
        return;
    }
    const int64_t channel = at->channel + (int64_t)strip * TW_STRIP;
    const int64_t channels = tw_min(TW_STRIP, linear->n - channel), count = tw_min(depth, linear->k - first);
    if (channels < TW_STRIP || count < depth) memset(at->own->weights, 0, sizeof at->own->weights);
    tw_matrix_copy(channels, count, (tw_matrix){at->own->weights, TW_F32, TW_STRIP_DEPTH, 1},
                   matrix_at(it, TW_LINEAR_B + piece, at->batch, channel, first));
    for (int i = 0; i < channels; i++)
        apply_scales(it, TW_LINEAR_B_SCALES + piece, at->batch, channel + i, first, count, at->own->weights[i]);
    kernels->multiply(at->rows, depth, x, it->job->pitch, at->own->weights, sums);
}

static void read_operand(const void *context, const tw_cpu_operand *operand, void *buffer, tw_dtype real) {
    const tile *at = context;
    const int number = (int)(operand - at->run->job->operands);
    const size_t bytes = sizeof(float) * (size_t)at->rows * TW_PANEL;
    if (number == at->run->job->linear->operand_count) {
        memcpy(buffer, at->own->sums[1], bytes);
        return;
    }
    if (at->channels < TW_PANEL) memset(buffer, 0, bytes);
    tw_matrix_copy(at->rows, at->channels, (tw_matrix){buffer, real, TW_PANEL, 1},
                   matrix_at(at->run, TW_LINEAR_TENSORS + number, at->batch, at->row, at->channel));
}

static void compute_tile(const tile *at) {
    const run *it = at->run;
    const linear_job *job = it->job;
    const tw_linear *linear = job->linear;
    const float *x =
        (float *)it->call->workspace + ((is_grouped(linear) ? 0 : at->batch * it->rows) + at->row) * job->pitch;
    for (int piece = 0; piece <= tw_linear_has(linear, TW_LINEAR_GATE); piece++) {
        memset(at->own->sums[piece], 0, sizeof(float) * (size_t)at->rows * TW_PANEL);
        for (int64_t first = 0; first < linear->k; first += TW_STRIP_DEPTH)
            for (int strip = 0; (int64_t)strip * TW_STRIP < at->channels; strip++)
                multiply_strip(at, piece, strip, first, x + first);
    }
    if (!tw_expression_is_identity(linear->epilogue))
        tw_cpu_evaluate(&job->epilogue, it->call, TW_F32, at->own->sums[0], at->rows * TW_PANEL, (char *)(at->own + 1),
                        read_operand, NULL, at);
    tw_matrix_copy(at->rows, at->channels, matrix_at(it, TW_LINEAR_OUT, at->batch, at->row, at->channel),
                   (tw_matrix){at->own->sums[0], TW_F32, TW_PANEL, 1});
}

/* An item is a panel of one batch, and every so-manieth tile of its rows. */
static void compute_item(void *context, int64_t item, int worker) {
    const run *it = context;
    const linear_job *job = it->job;
    const int64_t panels = tw_ceil_div(job->linear->n, TW_PANEL);
    tile at = {it, item / panels / it->row_tiles, .channel = item % panels * TW_PANEL};
    at.channels = tw_min(TW_PANEL, job->linear->n - at.channel);
    at.own = (scratch *)((char *)it->call->workspace + job->staged_bytes + worker * job->scratch_bytes);
    int64_t end;
    tw_linear_rows(job->linear, it->call, at.batch, &at.row, &end);
    for (at.row += item / panels % it->row_tiles * TILE_ROWS; at.row < end; at.row += it->row_tiles * TILE_ROWS) {
        at.rows = tw_min(TILE_ROWS, end - at.row);
        compute_tile(&at);
    }
}

static void run_linear(const void *state, const tw_call *call) {
    const linear_job *job = state;
    const tw_linear *linear = job->linear;
    const int64_t rows = tw_stack_rows(&linear->stacks[TW_LINEAR_OUT], call->variables);
    run it = {job, call, rows, tw_ceil_div(rows, TILE_ROWS * (is_grouped(linear) ? linear->batches : 1))};
    if (!rows || !linear->n) return;
    tw_cpu_parallel_for(rows * (is_grouped(linear) ? 1 : linear->batches), job->threads, stage_row, &it);
    tw_cpu_parallel_for(linear->batches * it.row_tiles * tw_ceil_div(linear->n, TW_PANEL), job->threads, compute_item,
                        &it);
}

tw_status tw_linear_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job) {
    const tw_linear *linear = task->detail;
    linear_job *state = TW_NEW(task->arena, linear_job, 1);
    tw_cpu_operand *operands = TW_NEW(task->arena, tw_cpu_operand, linear->operand_count + 1);
    TW_TRY(task->arena->status);
    *state = (linear_job){linear, max_threads, tw_round_up(linear->k, TW_BRICK_DEPTH) + PITCH_PAD,
                          .epilogue.program = linear->epilogue, .operands = operands};
    for (int i = 0; i < TW_BRICK_DEPTH; i++)
        state->places[i] = (uint8_t)(linear->packing.format ? tw_decoded_place(linear->packing, i) : i);
    for (int i = 0; i <= linear->operand_count; i++) {
        const bool is_tensor = i < linear->operand_count
                                   ? linear->stacks[TW_LINEAR_TENSORS + i].tensor.dtype != TW_DTYPE_NONE
                                   : tw_linear_has(linear, TW_LINEAR_GATE);
        if (is_tensor) state->epilogue.tensors[i] = &operands[i], state->epilogue.tensor_count++;
    }
    const int64_t rows = linear->n ? linear->m * (is_grouped(linear) ? 1 : linear->batches) : 0;
    if ((double)rows * (double)state->pitch > (double)TW_MAX_SIZE)
        return tw_fail(TW_UNSUPPORTED, "a has too many elements for the CPU to stage");
    state->staged_bytes = tw_round_up(rows * state->pitch * (int64_t)sizeof(float), 256);
    state->scratch_bytes =
        tw_round_up((int64_t)sizeof(scratch) + tw_expression_scratch_bytes(&state->epilogue, TW_F32, TILE), 256);
    *job = (tw_cpu_job){"strips", (size_t)(state->staged_bytes + max_threads * state->scratch_bytes), state,
                        .run = run_linear};
    return TW_OK;
}
