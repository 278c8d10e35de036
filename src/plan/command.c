#include "plan/command.h"

#include "core/integer.h"
#include "core/tensor.h"

#include <tilewave/permute.h>
#include <tilewave/reduce.h>
#include <tilewave/ssd.h>

#include <ctype.h>
#include <math.h>
#include <string.h>

/* The settings list each tensor that differs from the one which the other flags would give. */
typedef struct command {
    tw_text flags, operands, dtypes, strides, alignment;
} command;

/* The struct has been checked, but an older caller's is shorter. */
#define IMPORT(ours, theirs) tw_import_struct("problem", &(ours), sizeof(ours), 0, theirs)

static void print_list(tw_text *text, int count, const int64_t *values) {
    for (int i = 0; i < count; i++) tw_print(text, "%s%lld", i ? "x" : "", (long long)values[i]);
}

static void add_range(command *line, const char *flag, tw_size min, int count, const int64_t *values) {
    tw_print(&line->flags, " --%s ", flag);
    if (min.is_set && min.value < values[0]) tw_print(&line->flags, "%lld..", (long long)min.value);
    print_list(&line->flags, count, values);
}

static void add_list(command *line, const char *flag, int count, const int64_t *values) {
    add_range(line, flag, (tw_size){0}, count, values);
}

static void add_integer(command *line, const char *flag, int64_t value) { add_list(line, flag, 1, &value); }

/* Leaves the flag out if every entry is the usual one, which zero stands for too. */
static void add_unusual(command *line, const char *flag, int count, const int64_t *values, int64_t usual) {
    int64_t filled[TW_MAX_RANK];
    bool is_usual = true;
    for (int i = 0; i < count; i++) is_usual &= (filled[i] = values[i] ? values[i] : usual) == usual;
    if (!is_usual) add_list(line, flag, count, filled);
}

static tw_text *start_setting(tw_text *settings, const char *name) {
    tw_print(settings, "%s%s=", settings->length ? "," : "", name);
    return settings;
}

/* The strides of `tensor` when it is broadcast to `usual`. Returns whether they are the usual ones. */
static bool compare_strides(const tw_tensor *tensor, const tw_tensor *usual, int64_t *strides) {
    bool is_usual = true;
    for (int axis = 0; axis < usual->rank; axis++) {
        int own = axis + tensor->rank - usual->rank;
        strides[axis] = own >= 0 && tensor->extents[own] > 1 ? tensor->strides[own] : 0;
        is_usual &= usual->extents[axis] <= 1 || strides[axis] == usual->strides[axis];
    }
    return is_usual;
}

static bool is_stored_as(const tw_tensor *tensor, tw_tensor usual) {
    return compare_strides(tensor, &usual, (int64_t[TW_MAX_RANK]){0});
}

static void add_tensor(command *line, const char *name, const tw_tensor *tensor, tw_tensor usual) {
    int64_t strides[TW_MAX_RANK];
    if (tensor->dtype != usual.dtype)
        tw_print(start_setting(&line->dtypes, name), "%s", tensor->dtype ? tw_dtype_name(tensor->dtype) : "none");
    if (!tensor->dtype) return;
    if (!compare_strides(tensor, &usual, strides)) print_list(start_setting(&line->strides, name), usual.rank, strides);
    if (tensor->alignment && tensor->alignment < TW_DEFAULT_ALIGNMENT)
        print_list(start_setting(&line->alignment, name), 1, &tensor->alignment);
}

static void add_packed(command *line, const char *name, const tw_tensor *tensor, tw_dtype usual) {
    add_tensor(line, name, tensor,
               tensor->dtype ? tw_tensor_packed(usual, tensor->rank, tensor->extents) : (tw_tensor){.dtype = usual});
}

static void add_dtypes(command *line, tw_dtype in, tw_precision precision, tw_dtype out) {
    tw_print(&line->flags, " --dtype %s", precision == TW_PRECISION_TF32 ? "tf32" : tw_dtype_name(in));
    if (out != in || !tw_dtype_is_float(in) || tw_dtype_size(in) == 1)
        tw_print(&line->flags, " --out-dtype %s", tw_dtype_name(out));
}

/* ---- Expressions: without spaces, and with their operands in the order of first use ---- */

typedef struct expressions {
    const char *inputs[2];
    const char *sources[3]; /* the inputs' prologues, and the epilogue */
    const tw_operand *operands;
    int operand_count;
    bool is_listed[TW_MAX_OPERANDS];
} expressions;

static void add_operand(command *line, const tw_operand *operand, const char *const *inputs) {
    const tw_tensor *tensor = &operand->tensor;
    tw_print(start_setting(&line->operands, operand->name), "%s", tensor->dtype ? tw_dtype_name(tensor->dtype) : "1");
    if (!tensor->dtype) return;
    tw_print(&line->operands, ":");
    print_list(&line->operands, tensor->rank, tensor->extents);
    tw_text name = {.arena = line->flags.arena};
    bool is_taken =
        !strcmp(operand->name, inputs[0]) || !strcmp(operand->name, inputs[1]) || !strcmp(operand->name, "out");
    tw_print(&name, "%s%s", is_taken ? "operand." : "", operand->name);
    add_packed(line, tw_text_string(&name), tensor, tensor->dtype);
}

static size_t token_length(const char *source) {
    size_t length = 0;
    while (isalnum((unsigned char)source[length]) || source[length] == '_' || source[length] == '.') length++;
    return length ? length : 1;
}

static void add_expressions(command *line, expressions all) {
    for (int side = 0; side < TW_COUNT(all.sources); side++) {
        const char *source = all.sources[side];
        if (!source || !*source) continue;
        bool is_prologue = side < TW_COUNT(all.inputs);
        tw_print(&line->flags, " --%s%s '", is_prologue ? "prologue-" : "epilogue",
                 is_prologue ? all.inputs[side] : "");
        for (size_t length; *source; source += length) {
            length = token_length(source);
            if (!isspace((unsigned char)*source)) tw_text_append(&line->flags, source, length);
            for (int i = 0; i < all.operand_count; i++) {
                const char *name = all.operands[i].name;
                if (all.is_listed[i] || strncmp(name, source, length) != 0 || name[length]) continue;
                all.is_listed[i] = true;
                add_operand(line, &all.operands[i], all.inputs);
            }
        }
        tw_print(&line->flags, "'");
    }
}

/* ---- Operators ---- */

/* (*batch, rows, columns), packed, with the batch axes of `like`. */
static tw_tensor usual_matrix(tw_dtype dtype, const tw_tensor *like, int rank, const tw_tensor *matrix,
                              bool is_transposed) {
    int64_t extents[TW_MAX_RANK];
    memcpy(extents, like->extents, sizeof extents);
    memcpy(extents + rank - 2, matrix->extents + matrix->rank - 2, 2 * sizeof *extents);
    tw_tensor usual = tw_tensor_packed(dtype, rank, extents);
    if (is_transposed) usual.strides[rank - 2] = 1, usual.strides[rank - 1] = tw_max(extents[rank - 2], 1);
    return usual;
}

static bool is_transposed(const tw_tensor *matrix) {
    int rows = matrix->rank - 2, columns = rows + 1;
    return matrix->extents[rows] > 1 && matrix->extents[columns] > 1 && matrix->strides[rows] == 1;
}

static void print_gemm(command *line, const void *given) {
    tw_gemm_problem problem;
    IMPORT(problem, given);
    const tw_tensor *a = &problem.a, *b = &problem.b, *out = &problem.out;
    bool is_single =
        out->rank == 3 && out->extents[0] == 1 && !(problem.min_batch.is_set && problem.min_batch.value < 1);
    int rank = is_single ? 2 : out->rank;
    add_dtypes(line, a->dtype, problem.precision, out->dtype);
    tw_print(&line->flags, " --layout %s%s", is_transposed(a) ? "t" : "n", is_transposed(b) ? "t" : "n");
    if (rank > 2) add_range(line, "batch", problem.min_batch, rank - 2, out->extents);
    add_range(line, "m", problem.min_m, 1, &out->extents[out->rank - 2]);
    add_integer(line, "n", out->extents[out->rank - 1]);
    add_integer(line, "k", a->extents[a->rank - 1]);
    add_tensor(line, "a", a, usual_matrix(a->dtype, out, rank, a, is_transposed(a)));
    bool is_grouped = problem.group_offsets.dtype != TW_DTYPE_NONE;
    add_tensor(line, "b", b, usual_matrix(a->dtype, is_grouped ? b : out, is_grouped ? 3 : rank, b, is_transposed(b)));
    if (is_grouped) {
        long long groups = b->extents[0], each = a->extents[0] / groups;
        tw_print(&line->flags, " --group-rows %lld,%lldx%lld", a->extents[0] - each * (groups - 1), each, groups - 1);
        add_tensor(line, "group_offsets", &problem.group_offsets,
                   tw_tensor_packed(TW_I32, 1, problem.group_offsets.extents));
    }
    add_tensor(line, "out", out, usual_matrix(out->dtype, out, rank, out, false));
    add_expressions(line, (expressions){{"a", "b"},
                                        {problem.prologue_a, problem.prologue_b, problem.epilogue},
                                        problem.operands,
                                        problem.operand_count,
                                        {false}});
}

/* Returns whether the tensor is taken as channels-first. `is_usually_first` decides where its strides do not. */
static bool add_image(command *line, const char *name, const char *flag, const tw_tensor *tensor, tw_dtype dtype,
                      bool is_usually_first) {
    const tw_tensor layouts[] = {tw_tensor_channels_last(dtype, tensor->rank, tensor->extents),
                                 tw_tensor_packed(dtype, tensor->rank, tensor->extents)};
    bool is_other =
        !is_stored_as(tensor, layouts[is_usually_first]) && is_stored_as(tensor, layouts[!is_usually_first]);
    bool is_first = is_usually_first != is_other;
    if (is_other) tw_print(&line->flags, " --%s %s", flag, is_first ? "nchw" : "nhwc");
    add_tensor(line, name, tensor, layouts[is_first]);
    return is_first;
}

static void print_conv(command *line, const void *given) {
    static const char *const kinds[] = {"forward", "transposed", "filter_gradient"};
    static const char *const padding_modes[] = {"zeros", "replicate", "reflect", "circular"};
    tw_conv_problem problem;
    IMPORT(problem, given);
    const tw_tensor *x = &problem.x, *w = &problem.w;
    const tw_tensor *filter = problem.kind == TW_CONV_FILTER_GRADIENT ? &problem.out : w;
    const tw_tensor *other_image = problem.kind == TW_CONV_FILTER_GRADIENT ? w : &problem.out;
    int rank = x->rank - 2;
    if (problem.kind) tw_print(&line->flags, " --kind %s", kinds[problem.kind]);
    add_dtypes(line, x->dtype, problem.precision, problem.out.dtype);
    add_range(line, "n", problem.min_batch, 1, x->extents);
    add_unusual(line, "groups", 1, &problem.groups, 1);
    add_integer(line, "c", x->extents[1]);
    add_integer(line, "k", other_image->extents[1]);
    add_list(line, "size", rank, x->extents + 2);
    add_list(line, "filter", rank, filter->extents + 2);
    add_unusual(line, "stride", rank, problem.stride, 1);
    add_unusual(line, "pad", rank, problem.pad_low, 0);
    if (memcmp(problem.pad_low, problem.pad_high, rank * sizeof(int64_t)) != 0)
        add_list(line, "pad-high", rank, problem.pad_high);
    add_unusual(line, "dilation", rank, problem.dilation, 1);
    add_unusual(line, "output-padding", rank, problem.output_padding, 0);
    if (problem.padding_mode) tw_print(&line->flags, " --padding-mode %s", padding_modes[problem.padding_mode]);
    bool is_first = add_image(line, "x", "layout", x, x->dtype, false);
    add_image(line, "w", "w-layout", w, x->dtype, is_first);
    add_image(line, "out", "out-layout", &problem.out, problem.out.dtype, is_first);
    add_expressions(line, (expressions){{"x", "w"},
                                        {problem.prologue_x, problem.prologue_w, problem.epilogue},
                                        problem.operands,
                                        problem.operand_count,
                                        {false}});
}

/* A plan sees how many sequences there are, and not their lengths: these are made equal. */
static void print_ssd_states(command *line, const tw_ssd_problem *problem) {
    const tw_tensor *initial = &problem->initial_states, *final = &problem->final_states;
    if (problem->cu_seqlens.dtype) {
        long long count = problem->cu_seqlens.extents[0] - 1;
        tw_print(&line->flags, " --sequences %lldx%lld", problem->x.extents[1] / (count ? count : 1), count);
        if (problem->min_sequences.is_set) add_integer(line, "min-sequences", problem->min_sequences.value);
        add_packed(line, "cu_seqlens", &problem->cu_seqlens, TW_I32);
    }
    if (initial->dtype) {
        tw_print(&line->flags, " --initial-states");
        add_packed(line, "initial_states", initial, TW_F32);
    }
    add_packed(line, "final_states", final, TW_F32);
    if (!problem->read_slots.dtype && !problem->write_slots.dtype) return;
    add_integer(line, "pool", (problem->write_slots.dtype ? final : initial)->extents[0]);
    if (initial->dtype) add_packed(line, "read_slots", &problem->read_slots, TW_I32);
    if (final->dtype) add_packed(line, "write_slots", &problem->write_slots, TW_I32);
}

static void print_ssd(command *line, const void *given) {
    tw_ssd_problem problem;
    IMPORT(problem, given);
    tw_dtype dtype = problem.x.dtype;
    add_dtypes(line, dtype, TW_PRECISION_DEFAULT, dtype);
    add_range(line, "batch", problem.min_batch, 1, &problem.x.extents[0]);
    add_range(line, "length", problem.min_length, 1, &problem.x.extents[1]);
    add_integer(line, "heads", problem.x.extents[2]);
    add_integer(line, "head-dim", problem.x.extents[3]);
    add_integer(line, "groups", problem.b.extents[2]);
    add_integer(line, "state", problem.b.extents[3]);
    if (problem.z.dtype) tw_print(&line->flags, " --gate");
    if (problem.d.dtype && problem.d.rank == 2) tw_print(&line->flags, " --d-per-channel");
    if (!problem.dt_softplus) tw_print(&line->flags, " --softplus=false");
    if (problem.has_dt_limit && problem.dt_min > 0) tw_print(&line->flags, " --dt-min %g", problem.dt_min);
    if (problem.has_dt_limit && isfinite(problem.dt_max)) tw_print(&line->flags, " --dt-max %g", problem.dt_max);
    add_packed(line, "x", &problem.x, dtype);
    add_packed(line, "dt", &problem.dt, dtype);
    add_packed(line, "a", &problem.a, TW_F32);
    add_packed(line, "b", &problem.b, dtype);
    add_packed(line, "c", &problem.c, dtype);
    add_packed(line, "d", &problem.d, TW_F32);
    add_packed(line, "z", &problem.z, problem.z.dtype);
    add_packed(line, "dt_bias", &problem.dt_bias, TW_F32);
    add_packed(line, "out", &problem.out, dtype);
    print_ssd_states(line, &problem);
}

/* A tensor of rank 0 is printed as one of shape 1. */
static void add_shape_and_axes(command *line, const tw_tensor *x, const tw_tensor *out, int count,
                               const int64_t *axes) {
    tw_print(&line->flags, " --dtype %s --out-dtype %s", tw_dtype_name(x->dtype), tw_dtype_name(out->dtype));
    add_list(line, "shape", x->rank ? x->rank : 1, x->rank ? x->extents : (const int64_t[]){1});
    add_list(line, "axes", count ? count : 1, axes);
    add_packed(line, "x", x, x->dtype);
    add_packed(line, "out", out, out->dtype);
}

static void print_reduce(command *line, const void *given) {
    tw_reduce_problem problem;
    IMPORT(problem, given);
    int64_t axes[TW_MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < problem.x.rank; axis++)
        if (problem.out.extents[axis] == 1) axes[count++] = axis;
    if (count == 0 && problem.x.rank < TW_MAX_RANK) { /* a reduction over no axes is one over a new axis of extent 1 */
        axes[0] = problem.x.rank;
        problem.x.extents[problem.x.rank++] = problem.out.extents[problem.out.rank++] = 1;
    }
    tw_print(&line->flags, " --op %s", tw_reduce_op_name(problem.op));
    add_shape_and_axes(line, &problem.x, &problem.out, count, axes);
}

static void print_permute(command *line, const void *given) {
    tw_permute_problem problem;
    IMPORT(problem, given);
    int64_t axes[TW_MAX_RANK] = {0};
    for (int i = 0; i < problem.x.rank; i++) axes[i] = problem.axes ? problem.axes[i] : i;
    add_shape_and_axes(line, &problem.x, &problem.out, problem.x.rank, axes);
}

static const struct {
    const char *name;
    void (*print)(command *line, const void *problem);
} printers[] = {{"gemm", print_gemm},
                {"conv", print_conv},
                {"ssd", print_ssd},

                {"reduce", print_reduce},
                {"permute", print_permute}};

static void add_settings(command *line, const char *flag, const tw_text *settings) {
    if (settings->length) tw_print(&line->flags, " --%s %s", flag, settings->bytes);
}

const char *tw_command(const tw_task *task, const void *problem, const tw_plan_options *options) {
    int found = 0;
    while (found < TW_COUNT(printers) && strcmp(printers[found].name, task->op->name) != 0) found++;
    if (found == TW_COUNT(printers)) return NULL;
    tw_text empty = {.arena = task->arena};
    command line = {empty, empty, empty, empty, empty};
    tw_print(&line.flags, "%s", task->op->name);
    printers[found].print(&line, problem);
    add_settings(&line, "operands", &line.operands);
    add_settings(&line, "dtypes", &line.dtypes);
    add_settings(&line, "strides", &line.strides);
    add_settings(&line, "alignment", &line.alignment);
    if (options->max_sms) add_integer(&line, "max-sms", options->max_sms);
    if (options->max_workspace.is_set) add_integer(&line, "max-workspace", options->max_workspace.value);
    return tw_text_string(&line.flags);
}
