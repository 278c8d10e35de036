#include "ops/sequences.h"

#include "core/dtype.h"
#include "core/integer.h"
#include "jit/prelude.h"
#include "ops/sample.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- For a schema ---- */

static const tw_value *axis_of(const tw_statement *statement, const char *name) {
    return &statement->values[tw_find_axis(statement->schema, name)];
}

static tw_value *pool_of(const tw_statement *statement) {
    return &statement->values[tw_find_parameter(statement->schema, "pool")];
}

tw_status tw_derive_sequences(const tw_statement *statement) {
    const int64_t batch = axis_of(statement, "batch")->integer;
    if (!axis_of(statement, "length")->is_set)
        return tw_fail(TW_INVALID_ARGUMENT, "%s needs length or sequences", statement->schema->name);
    if (axis_of(statement, "sequences")->is_set && batch != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "x has a batch of %" PRId64 ", but with cu_seqlens it must be 1", batch);
    return TW_OK;
}

tw_status tw_check_slots(const tw_statement *statement, int first) {
    const tw_tensor_rule *rules = statement->schema->tensors + first;
    for (int i = 0; i < 2; i++)
        if (tw_tensor_in(statement, first + TW_READ_SLOTS + i)->dtype &&
            !tw_tensor_in(statement, first + TW_INITIAL_STATES + i)->dtype)
            return tw_fail(TW_INVALID_ARGUMENT, "%s is given, but there are no %s to %s", rules[TW_READ_SLOTS + i].name,
                           rules[TW_INITIAL_STATES + i].name,
                           rules[TW_INITIAL_STATES + i].is_output ? "write" : "read");
    return TW_OK;
}

void tw_arrange_pool(tw_statement *statement, int first) {
    for (int i = 0; i < 2 && pool_of(statement)->is_set; i++)
        tw_tensor_in(statement, first + TW_INITIAL_STATES + i)->extents[0] = pool_of(statement)->integer;
}

void tw_spell_pool(tw_statement *statement, int first, tw_tensor *usual) {
    const bool writes = tw_tensor_in(statement, first + TW_WRITE_SLOTS)->dtype;
    if (!writes && !tw_tensor_in(statement, first + TW_READ_SLOTS)->dtype) return;
    *pool_of(statement) = tw_integer_value(tw_tensor_in(statement, first + TW_INITIAL_STATES + writes)->extents[0]);
    for (int i = 0; i < 2; i++)
        if (tw_tensor_in(statement, first + TW_INITIAL_STATES + i)->dtype)
            usual[first + TW_READ_SLOTS + i].dtype = TW_I32;
}

tw_status tw_fill_pool(tw_statement *statement, int first, tw_workload *work) {
    enum { MOST_SLOTS = 1 << 20 };
    const tw_tensor *initial = tw_tensor_in(statement, first + TW_INITIAL_STATES);
    const tw_tensor *final = tw_tensor_in(statement, first + TW_FINAL_STATES);
    tw_fill *fills = work->fills + first;
    if (statement->schema->tensors[first + TW_FINAL_STATES].is_output) {
        const bool is_in_place = final->dtype && memcmp(initial, final, sizeof *final) == 0;
        if (is_in_place) fills[TW_INITIAL_STATES].holder = first + TW_FINAL_STATES;
        fills[TW_FINAL_STATES].is_read = is_in_place || pool_of(statement)->is_set; /* other slots must stay */
    }
    if (!pool_of(statement)->is_set) return TW_OK;

    const int64_t sequences =
        axis_of(statement, axis_of(statement, "sequences")->is_set ? "sequences" : "batch")->integer;
    const int64_t pool = pool_of(statement)->integer;
    if (sequences > MOST_SLOTS) return tw_fail(TW_INVALID_ARGUMENT, "a pool serves at most %d sequences", MOST_SLOTS);
    double *slots = TW_NEW(statement->arena, double, sequences);
    for (int64_t i = 0; slots && i < sequences; i++) slots[i] = (double)(pool - 1 - i);
    for (int i = 0; i < 2; i++) {
        fills[TW_READ_SLOTS + i].contents = slots;
        fills[TW_INITIAL_STATES + i].untouched_share = fmax(1 - (double)sequences / (double)pool, 0);
        if (!(i ? final : initial)->dtype) *tw_tensor_in(statement, first + TW_READ_SLOTS + i) = (tw_tensor){0};
    }
    return TW_OK;
}

/* ---- In host memory ---- */

double tw_buffer_element(const tw_buffer *buffers, int buffer, const tw_call *call, const int64_t *index) {
    const tw_tensor *tensor = &buffers[buffer].tensor;
    return tensor->dtype ? tw_dtype_load(tensor->dtype, call->buffers[buffer], tw_offset_at(tensor, index)) : 0;
}

tw_matrix tw_buffer_matrix(const tw_buffer *buffers, int buffer, const tw_call *call, const int64_t *index,
                           int row_axis) {
    const tw_tensor *tensor = &buffers[buffer].tensor;
    char *first = (char *)call->buffers[buffer] + tw_offset_at(tensor, index) * (int64_t)tw_dtype_size(tensor->dtype);
    return (tw_matrix){first, tensor->dtype, tensor->strides[row_axis], tensor->strides[tensor->rank - 1]};
}

/* An entry of an integer table, cut to a range before it leaves floating point, as it may be anything. */
static int64_t entry(const tw_buffer *buffers, int table, const tw_call *call, int64_t at, int64_t low, int64_t high) {
    const int64_t index[TW_MAX_RANK] = {at};
    return (int64_t)fmin(fmax(tw_buffer_element(buffers, table, call, index), (double)low), (double)high);
}

static int64_t boundary(const tw_buffer *buffers, int first, const tw_call *call, int64_t index) {
    return entry(buffers, first + TW_CU_SEQLENS, call, index, 0, call->variables[TW_LENGTH]);
}

static int64_t find_slot(const tw_buffer *buffers, int states, int slots, const tw_call *call, int64_t sequence) {
    if (!buffers[states].tensor.dtype) return -1;
    if (!buffers[slots].tensor.dtype) return sequence;
    const int64_t count = buffers[states].tensor.extents[0], slot = entry(buffers, slots, call, sequence, -1, count);
    return slot < count ? slot : -1;
}

tw_sequence tw_find_sequence(const tw_buffer *buffers, int first, const tw_call *call, int64_t sequence) {
    tw_sequence found = {
        .row = sequence,
        .end = call->variables[TW_LENGTH],
        .read_slot = find_slot(buffers, first + TW_INITIAL_STATES, first + TW_READ_SLOTS, call, sequence),
        .write_slot = find_slot(buffers, first + TW_FINAL_STATES, first + TW_WRITE_SLOTS, call, sequence),
    };
    if (buffers[first + TW_CU_SEQLENS].tensor.dtype) {
        found.row = 0;
        found.begin = boundary(buffers, first, call, sequence);
        found.end = tw_max(found.begin, boundary(buffers, first, call, sequence + 1));
    }
    return found;
}

void tw_zero_unused_tokens(const tw_buffer *buffers, int first, const tw_call *call, int result) {
    const tw_tensor *tensor = &buffers[result].tensor;
    if (!buffers[first + TW_CU_SEQLENS].tensor.dtype || !tensor->dtype) return;
    const int64_t begins[] = {0, boundary(buffers, first, call, call->variables[TW_SEQUENCES])};
    const int64_t ends[] = {boundary(buffers, first, call, 0), call->variables[TW_LENGTH]};
    const int64_t heads = tensor->rank == 4 ? tensor->extents[2] : 1, width = tensor->extents[tensor->rank - 1];
    float zero = 0;
    for (int64_t i = 0; i < 2 * heads; i++) {
        const int64_t corner[] = {0, begins[i % 2], i / 2, 0}, tokens = ends[i % 2] - begins[i % 2];
        if (tokens > 0 && width > 0)
            tw_matrix_copy(tokens, width, tw_buffer_matrix(buffers, result, call, corner, 1),
                           (tw_matrix){&zero, TW_F32, 0, 0});
    }
}

/* ---- For a kernel ---- */

tw_access tw_buffer_access(const tw_task *task, int buffer) {
    const tw_buffer *source = &task->buffers[buffer];
    if (!source->tensor.dtype) {
        tw_term zero = tw_term_constant(task->arena, 0);
        return (tw_access){tw_strided(task->arena, 1, &zero, &zero), TW_F32, {buffer, 0}, sizeof(float)};
    }
    /* head_dim and the state size shape SSD's kernels anyway. As constants, they spare a test for each column. */
    tw_term extents[TW_MAX_RANK];
    memcpy((void *)extents, (const void *)source->variables, sizeof extents);
    if (source->tensor.rank == 4) extents[3] = tw_term_constant(task->arena, source->tensor.extents[3]);
    const tw_view *view = tw_tensor_view(task->arena, &source->tensor, extents);
    return (tw_access){view, source->tensor.dtype, {buffer, 0}, source->tensor.alignment};
}

void tw_bind_buffer(tw_prelude *prelude, const tw_task *task, const char *name, int buffer) {
    const tw_access access = tw_buffer_access(task, buffer);
    tw_bind_view(prelude, name, &access);
}

void tw_bind_argument(tw_prelude *prelude, const char *name, tw_slot_kind kind, int64_t value) {
    tw_bind_slot(prelude, name, kind, tw_term_argument(prelude->arena, value));
}

void tw_bind_sequences(tw_prelude *prelude, const tw_task *task, int first, tw_term sequences, tw_term length) {
    static const char *const flags[] = {"HAS_CU_SEQLENS", "HAS_INITIAL_STATES", "HAS_FINAL_STATES", "HAS_READ_SLOTS",
                                        "HAS_WRITE_SLOTS"};
    const tw_buffer *buffers = task->buffers + first;
    for (int i = 0; i < TW_COUNT(flags); i++) {
        tw_bind_constant(prelude, flags[i], buffers[i].tensor.dtype != TW_DTYPE_NONE);
        tw_bind_buffer(prelude, task, flags[i] + strlen("HAS_"), first + i);
    }
    tw_bind_slot(prelude, "length", TW_SLOT_I64, length);
    for (int i = 0; i < 2; i++) {
        const tw_tensor *states = &buffers[TW_INITIAL_STATES + i].tensor;
        tw_bind_argument(prelude, i ? "final_pool" : "initial_pool", TW_SLOT_I64,
                         states->dtype ? states->extents[0] : 0);
    }
    tw_bind_slot(prelude, "sequences", TW_SLOT_I32, sequences);
}

tw_chunks tw_number_chunks(tw_arena *arena, bool is_packed, tw_term sequences, tw_term length, int tokens) {
    const tw_term size = tw_term_constant(arena, tokens);
    const tw_term of_row = tw_term_max(arena, tw_term_ceil_div(arena, length, size), tw_term_constant(arena, 1));
    return (tw_chunks){tokens, of_row,
                       is_packed ? tw_term_add(arena, tw_term_div(arena, length, size), sequences)
                                 : tw_term_mul(arena, sequences, of_row)};
}

void tw_bind_chunks(tw_prelude *prelude, const tw_chunks *chunks) {
    tw_bind_constant(prelude, "CHUNK", chunks->tokens);
    tw_bind_slot(prelude, "row_chunks", TW_SLOT_I32, chunks->of_row);
    tw_bind_slot(prelude, "chunks", TW_SLOT_I32, chunks->count);
}
