/* Checks an SSD problem against the shapes of its tensors, and turns a run's arguments into a call. */
#include "core/tensor.h"
#include "ops/ssd/ssd.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The first tensor that has an axis fixes its extent, and the others must agree. */
typedef enum axis { END, BATCH, LENGTH, HEADS, HEAD_DIM, GROUPS, STATE, SEQUENCES, OFFSETS, POOL, AXES } axis;

static const char *const axis_names[AXES] = {
    "", "batch", "length", "heads", "head_dim", "groups", "state", "sequences", "sequences + 1", "slots",
};

typedef enum kind { ACTIVATION, FLOATING, INTEGER } kind;

enum { MAX_AXES = 4 };

typedef struct operand {
    const char *name;
    size_t tensor, pointer; /* offsets into the problem and into the arguments */
    kind kind;
    axis axes[MAX_AXES];
} operand;

#define FIELD(name) #name, offsetof(tw_ssd_problem, name), offsetof(tw_ssd_args, name)

static const operand operands[TW_SSD_BUFFERS] = {
    [TW_SSD_X] = {FIELD(x), ACTIVATION, {BATCH, LENGTH, HEADS, HEAD_DIM}},
    [TW_SSD_DT] = {FIELD(dt), FLOATING, {BATCH, LENGTH, HEADS}},
    [TW_SSD_A] = {FIELD(a), FLOATING, {HEADS}},
    [TW_SSD_B] = {FIELD(b), ACTIVATION, {BATCH, LENGTH, GROUPS, STATE}},
    [TW_SSD_C] = {FIELD(c), ACTIVATION, {BATCH, LENGTH, GROUPS, STATE}},
    [TW_SSD_OUT] = {FIELD(out), ACTIVATION, {BATCH, LENGTH, HEADS, HEAD_DIM}},
    [TW_SSD_D] = {FIELD(d), FLOATING, {HEADS, HEAD_DIM}},
    [TW_SSD_Z] = {FIELD(z), ACTIVATION, {BATCH, LENGTH, HEADS, HEAD_DIM}},
    [TW_SSD_DT_BIAS] = {FIELD(dt_bias), FLOATING, {HEADS}},
    [TW_SSD_CU_SEQLENS] = {FIELD(cu_seqlens), INTEGER, {OFFSETS}},
    [TW_SSD_INITIAL_STATES] = {FIELD(initial_states), FLOATING, {SEQUENCES, HEADS, HEAD_DIM, STATE}},
    [TW_SSD_FINAL_STATES] = {FIELD(final_states), FLOATING, {SEQUENCES, HEADS, HEAD_DIM, STATE}},
    [TW_SSD_READ_SLOTS] = {FIELD(read_slots), INTEGER, {SEQUENCES}},
    [TW_SSD_WRITE_SLOTS] = {FIELD(write_slots), INTEGER, {SEQUENCES}},
};

/* The axes of an operand in this problem, and how many. */
static int axes_of(const tw_ssd *ssd, tw_ssd_buffer buffer, axis *axes) {
    memcpy(axes, operands[buffer].axes, sizeof operands[buffer].axes);
    if (buffer == TW_SSD_INITIAL_STATES && tw_ssd_has(ssd, TW_SSD_READ_SLOTS)) axes[0] = POOL;
    if (buffer == TW_SSD_FINAL_STATES && tw_ssd_has(ssd, TW_SSD_WRITE_SLOTS)) axes[0] = POOL;
    if (buffer == TW_SSD_D && tw_ssd_tensor(ssd, buffer)->rank == 1) return 1;
    int rank = 0;
    while (rank < MAX_AXES && axes[rank] != END) rank++;
    return rank;
}

static tw_status check_dtype(const tw_ssd *ssd, tw_ssd_buffer buffer) {
    const operand *rule = &operands[buffer];
    tw_dtype dtype = tw_ssd_tensor(ssd, buffer)->dtype;
    bool is_allowed = rule->kind == INTEGER ? dtype == TW_I32 || dtype == TW_I64
                                            : dtype == TW_BF16 || dtype == TW_F16 || dtype == TW_F32;
    if (!is_allowed)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %s, but must be %s", rule->name, tw_dtype_name(dtype),
                       rule->kind == INTEGER ? "i32 or i64" : "bf16, f16 or f32");
    if (rule->kind == ACTIVATION && dtype != ssd->dtype)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %s, but must have x's, which is %s", rule->name,
                       tw_dtype_name(dtype), tw_dtype_name(ssd->dtype));
    return TW_OK;
}

/* `extents` holds -1 for each axis that no tensor has fixed yet. */
static tw_status check_shape(const tw_task *task, tw_ssd_buffer buffer, int64_t *extents) {
    const tw_tensor *tensor = tw_ssd_tensor(task->detail, buffer);
    axis axes[MAX_AXES];
    int rank = axes_of(task->detail, buffer, axes);
    bool fits = tensor->rank == rank;
    extents[POOL] = -1;
    for (int i = 0; i < rank && fits; i++) fits = extents[axes[i]] < 0 || extents[axes[i]] == tensor->extents[i];
    for (int i = 0; i < rank && fits; i++) extents[axes[i]] = tensor->extents[i];
    if (fits) return TW_OK;

    tw_text expected = {.arena = task->arena};
    for (int i = 0; i < rank; i++) {
        tw_print(&expected, "%s%s", i ? ", " : "", axis_names[axes[i]]);
        if (extents[axes[i]] >= 0) tw_print(&expected, " = %" PRId64, extents[axes[i]]);
    }
    return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but must be %s(%s)", operands[buffer].name, TW_SHAPE(tensor),
                   buffer == TW_SSD_D && rank == 2 ? "(heads) or " : "", tw_text_string(&expected));
}

static tw_status count_sequences(const tw_ssd *ssd, int64_t *extents) {
    if (ssd->is_packed && extents[BATCH] != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "x has a batch of %" PRId64 ", but with cu_seqlens it must be 1",
                       extents[BATCH]);
    if (ssd->is_packed && extents[OFFSETS] == 0)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "cu_seqlens is empty, but must have one more entry than there are sequences");
    extents[SEQUENCES] = ssd->is_packed ? extents[OFFSETS] - 1 : extents[BATCH];
    return TW_OK;
}

static tw_status check_tensors(tw_task *task, int64_t *extents) {
    const tw_ssd *ssd = task->detail;
    for (int i = 0; i < AXES; i++) extents[i] = -1;
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++) {
        tw_buffer *buffer = &task->buffers[i];
        if (i <= TW_SSD_OUT || tw_ssd_has(ssd, i)) {
            TW_TRY((buffer->is_output ? tw_tensor_check_output : tw_tensor_check)(buffer->name, &buffer->tensor));
            TW_TRY(check_dtype(ssd, i));
            TW_TRY(check_shape(task, i, extents));
        }
        if (i == TW_SSD_CU_SEQLENS) TW_TRY(count_sequences(ssd, extents));
    }
    return TW_OK;
}

static tw_status check_settings(const tw_ssd *ssd, const tw_ssd_problem *problem) {
    if (ssd->groups == 0 || ssd->heads % ssd->groups != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "b has %" PRId64 " groups, which must divide x's %" PRId64 " heads",
                       ssd->groups, ssd->heads);
    if (ssd->state == 0) return tw_fail(TW_INVALID_ARGUMENT, "b has a state size of 0, but it must be positive");
    if (tw_ssd_has(ssd, TW_SSD_READ_SLOTS) && !tw_ssd_has(ssd, TW_SSD_INITIAL_STATES))
        return tw_fail(TW_INVALID_ARGUMENT, "read_slots is given, but there are no initial_states to read");
    if (tw_ssd_has(ssd, TW_SSD_WRITE_SLOTS) && !tw_ssd_has(ssd, TW_SSD_FINAL_STATES))
        return tw_fail(TW_INVALID_ARGUMENT, "write_slots is given, but there are no final_states to write");
    if (!(ssd->dt_min <= ssd->dt_max))
        return tw_fail(TW_INVALID_ARGUMENT, "dt_limit is (%g, %g), but its minimum must not exceed its maximum",
                       ssd->dt_min, ssd->dt_max);
    if (ssd->is_packed && problem->min_batch.is_set && problem->min_batch.value != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "min_batch is set, but with cu_seqlens the batch is 1: set min_sequences");
    if (!ssd->is_packed && problem->min_sequences.is_set)
        return tw_fail(TW_INVALID_ARGUMENT, "min_sequences is set, but there is no cu_seqlens: set min_batch");
    return TW_OK;
}

static tw_status add_variable(tw_task *task, int variable, const char *name, tw_size min, int64_t max, tw_term *term) {
    int64_t least = min.is_set ? min.value : max;
    if (least < 0 || least > max)
        return tw_fail(TW_INVALID_ARGUMENT, "min_%s is %" PRId64 ", but must lie from 0 to the tensors' %" PRId64, name,
                       least, max);
    task->variables[variable] = (tw_variable){name, least, max};
    *term = tw_term_variable(task->arena, variable, least, max);
    return TW_OK;
}

static void bind_variables(tw_task *task) {
    const tw_ssd *ssd = task->detail;
    const tw_term terms[AXES] = {
        [BATCH] = ssd->is_packed ? NULL : ssd->sequences,
        [LENGTH] = ssd->length,
        [SEQUENCES] = ssd->sequences,
        [OFFSETS] = tw_term_add(task->arena, ssd->sequences, tw_term_constant(task->arena, 1)),
    };
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BUFFERS; buffer++) {
        axis axes[MAX_AXES];
        int rank = tw_ssd_has(ssd, buffer) ? axes_of(ssd, buffer, axes) : 0;
        for (int i = 0; i < rank; i++) task->buffers[buffer].variables[i] = terms[axes[i]];
    }
}

tw_status tw_ssd_build_task(const void *theirs, tw_task *task) {
    tw_ssd_problem problem;
    TW_TRY(tw_import_struct("tw_ssd_problem", &problem, sizeof problem, TW_SIZE_THROUGH(tw_ssd_problem, min_sequences),
                            theirs));
    tw_ssd *ssd = TW_NEW(task->arena, tw_ssd, 1);
    tw_buffer *buffers = TW_NEW(task->arena, tw_buffer, TW_SSD_BUFFERS);
    if (!ssd || !buffers) return task->arena->status;
    for (int i = 0; i < TW_SSD_BUFFERS; i++) {
        buffers[i].name = operands[i].name;
        memcpy(&buffers[i].tensor, (const char *)&problem + operands[i].tensor, sizeof(tw_tensor));
    }
    buffers[TW_SSD_OUT].is_output = buffers[TW_SSD_FINAL_STATES].is_output = true;
    buffers[TW_SSD_INITIAL_STATES].may_be_output = true;
    *task = (tw_task){task->arena, &tw_ssd_operator, buffers, TW_SSD_BUFFERS, .detail = ssd};
    *ssd = (tw_ssd){
        .buffers = buffers,
        .dtype = problem.x.dtype,
        .is_packed = problem.cu_seqlens.dtype != TW_DTYPE_NONE,
        .dt_softplus = problem.dt_softplus,
        .dt_min = problem.has_dt_limit ? problem.dt_min : 0,
        .dt_max = problem.has_dt_limit ? problem.dt_max : INFINITY,
    };

    int64_t extents[AXES];
    TW_TRY(check_tensors(task, extents));
    ssd->heads = extents[HEADS];
    ssd->head_dim = extents[HEAD_DIM];
    ssd->groups = extents[GROUPS];
    ssd->state = extents[STATE];
    TW_TRY(check_settings(ssd, &problem));

    tw_tensor *d = &buffers[TW_SSD_D].tensor;
    if (tw_ssd_has(ssd, TW_SSD_D) && d->rank == 1) {
        d->rank = 2;
        d->extents[1] = ssd->head_dim;
        d->strides[1] = 0;
    }
    TW_TRY(add_variable(task, TW_SSD_SEQUENCES, ssd->is_packed ? "sequences" : "batch",
                        ssd->is_packed ? problem.min_sequences : problem.min_batch, extents[SEQUENCES],
                        &ssd->sequences));
    TW_TRY(add_variable(task, TW_SSD_LENGTH, "length", problem.min_length, extents[LENGTH], &ssd->length));
    bind_variables(task);
    return task->arena->status;
}

tw_status tw_ssd_build_call(const tw_task *task, const tw_ssd_args *theirs, tw_call *call) {
    const tw_ssd *ssd = task->detail;
    tw_ssd_args args;
    TW_TRY(tw_import_struct("tw_ssd_args", &args, sizeof args, TW_SIZE_THROUGH(tw_ssd_args, sequences), theirs));
    if (ssd->is_packed && args.batch.is_set && args.batch.value != 1)
        return tw_fail(TW_INVALID_ARGUMENT, "batch is %" PRId64 ", but with cu_seqlens it must be 1", args.batch.value);
    if (!ssd->is_packed && args.sequences.is_set)
        return tw_fail(TW_INVALID_ARGUMENT, "sequences is set, but the problem has no cu_seqlens: set batch");

    *call = (tw_call){.workspace = args.workspace, .workspace_size = args.workspace_size};
    for (int i = 0; i < TW_SSD_BUFFERS; i++)
        memcpy((void *)&call->buffers[i], (const char *)&args + operands[i].pointer, sizeof(void *));
    const tw_size sizes[] = {[TW_SSD_SEQUENCES] = ssd->is_packed ? args.sequences : args.batch, args.length};
    for (int i = 0; i < TW_COUNT(sizes); i++) {
        if (!sizes[i].is_set && sizes[i].value)
            return tw_fail(TW_INVALID_ARGUMENT, "args.%s has the value %" PRId64 ", but is_set is false",
                           task->variables[i].name, sizes[i].value);
        call->variables[i] = sizes[i].is_set ? sizes[i].value : task->variables[i].max;
    }
    return TW_OK;
}

static void explain(const tw_task *task, tw_text *text) {
    for (tw_ssd_buffer i = 0; i < TW_SSD_BUFFERS; i++) {
        const tw_buffer *buffer = &task->buffers[i];
        if (!tw_ssd_has(task->detail, i)) continue;
        tw_print(text, "%s: %s %s, strides %s\n", buffer->name, tw_dtype_name(buffer->tensor.dtype),
                 TW_SHAPE(&buffer->tensor), TW_STRIDES(&buffer->tensor));
    }
}

const tw_operator tw_ssd_operator = {
    .name = "ssd",
    .assess = tw_ssd_assess,
    .lower = tw_ssd_lower,
    .prepare_cpu = tw_ssd_prepare_cpu,
    .explain = explain,
};
