/* From a row to the library's problem, and the buffers that a run of it needs. */
#include "operators/operation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LENGTHS = 1 << 20 };

/* ---- Settings ---- */

/* Takes "name=value" off the front of the settings. A bare value has the name "". */
static bool next_setting(char **settings, const char **name, const char **text) {
    char *setting = strsep(settings, ",;");
    if (!setting) return false;
    *name = strchr(setting, '=') ? trim(strsep(&setting, "=")) : "";
    *text = trim(setting);
    return true;
}

const char *find_setting(const char *settings, const char *name) {
    const char *key, *text;
    for (char *rest = settings ? keep_text("%s", settings) : NULL; next_setting(&rest, &key, &text);)
        if (strcmp(key, name) == 0) return text;
    return NULL;
}

tw_status check_setting_names(const cli_workload *work, const char *flag, const char *settings) {
    const char *key, *text;
    for (char *rest = settings ? keep_text("%s", settings) : NULL; next_setting(&rest, &key, &text);) {
        if (!*key) return fail("%s: '%s' needs a name, as in name=%s", flag, text, text);
        bool is_known = false;
        for (const cli_buffer *buffer = work->buffers; buffer < work->buffers + TW_MAX_BUFFERS; buffer++)
            is_known |= buffer->name && strcmp(buffer->name, key) == 0;
        for (int i = 0; i < tw_operand_count(&work->statement); i++)
            is_known |= strcmp((*tw_operands_in(&work->statement))[i].name, key) == 0;
        if (!is_known) return fail("%s: this problem has nothing called '%s'", flag, key);
    }
    return TW_OK;
}

static tw_status apply_settings(const cli_value *values, const char *name, tw_tensor *tensor) {
    static const cli_field strides_field = {.kind = LIST, .least = -INT64_MAX},
                           bytes_field = {.kind = INTEGER, .least = 1};
    static const cli_field dtype_field = {.kind = DTYPE};
    const char *dtype = find_setting(values[DTYPES].text, name);
    const char *strides = find_setting(values[STRIDES].text, name);
    const char *alignment = find_setting(values[ALIGNMENT].text, name);
    if (!alignment) alignment = find_setting(values[ALIGNMENT].text, "");
    cli_value parsed = {.integer = TW_DTYPE_NONE};
    if (dtype) {
        if (!is_spelling_of(dtype, "none") && parse_value(&dtype_field, dtype, &parsed))
            return fail("dtypes: %s", failure_message(BAD_INPUT));
        tensor->dtype = (tw_dtype)parsed.integer;
    }
    if (strides) {
        if (parse_value(&strides_field, strides, &parsed)) return fail("strides: %s", failure_message(BAD_INPUT));
        if (parsed.count != tensor->rank)
            return fail("strides: %s has %d axes, but '%s' has %d", name, tensor->rank, strides, parsed.count);
        memcpy(tensor->strides, parsed.list, sizeof parsed.list);
    }
    if (alignment) {
        if (parse_value(&bytes_field, alignment, &parsed)) return fail("alignment: %s", failure_message(BAD_INPUT));
        if (parsed.integer > 256 || (parsed.integer & (parsed.integer - 1)))
            return fail("alignment: %s is not a power of two up to 256", alignment);
        tensor->alignment = larger(parsed.integer, (int64_t)tw_dtype_size(tensor->dtype));
    }
    return TW_OK;
}

tw_status add_buffer(cli_workload *work, int slot, const char *name, tw_tensor *tensor) {
    TRY(apply_settings(work->row.values, name, tensor));
    double elements = 1, reach = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        elements *= fmax((double)tensor->extents[axis], 1);
        reach += fmax((double)tensor->extents[axis] - 1, 0) * fabs((double)tensor->strides[axis]);
    }
    if (fmax(elements, reach) > 0x1p52)
        return fail("%s is too large: it spans %.3g elements, and the limit is 2^52", name, fmax(elements, reach));
    work->buffers[slot] = (cli_buffer){name, *tensor, .fill = {.spread = 1, .holder = slot, .is_read = true}};
    return TW_OK;
}

/* ---- Flags ---- */

/* "8192,1x200" is one length of 8192 and 200 of 1. */
static tw_status parse_lengths(const char *flag, tw_value *lengths) {
    static const cli_field run_field = {.kind = LIST};
    double *offsets = grow(NULL, 0, sizeof *offsets);
    int count = 0;
    for (char *rest = keep_text("%s", lengths->text); rest;) {
        cli_value run;
        if (parse_value(&run_field, trim(strsep(&rest, ",;")), &run))
            return fail("%s: %s", flag, failure_message(BAD_INPUT));
        int64_t repeats = run.count == 1 ? 1 : run.list[1];
        if (run.count > 2) return fail("%s: '%s' is not LENGTH or LENGTHxCOUNT", flag, run.text);
        if (repeats > MAX_LENGTHS - count || run.integer > INT32_MAX)
            return fail("%s: the most is %d, each under 2^31", flag, MAX_LENGTHS);
        for (; repeats > 0; repeats--, count++) {
            offsets = grow(offsets, count + 1, sizeof *offsets);
            offsets[count + 1] = offsets[count] + (double)run.integer;
        }
    }
    lengths->offsets = offsets;
    lengths->integer = count;
    return TW_OK;
}

static tw_status take_flags(const cli_row *row, tw_statement *statement) {
    const cli_value *given = row->values + SHARED_FIELD_COUNT - 1;
    for (int i = 0; i < statement->schema->parameter_count; i++) {
        const tw_parameter *parameter = &statement->schema->parameters[i];
        tw_value *value = &statement->values[i];
        if (!parameter->help || !(++given)->text) continue;
        *value = given->count ? tw_list_value(given->count, given->list) : tw_integer_value(given->integer);
        value->min = given->range_start;
        value->number = given->number;
        value->text = given->text;
        if (parameter->kind == TW_LENGTHS) TRY(parse_lengths(parameter->name, value));
    }
    return TW_OK;
}

static tw_status add_tensors(cli_workload *work) {
    tw_statement *statement = &work->statement;
    const tw_schema *schema = statement->schema;
    for (int i = 0; i < schema->tensor_count; i++)
        if (tw_tensor_in(statement, i)->dtype)
            TRY(add_buffer(work, i, schema->tensors[i].name, tw_tensor_in(statement, i)));
    tw_workload load;
    TRY(tw_statement_workload(statement, &load));
    for (int i = 0; i < schema->tensor_count; i++) {
        cli_buffer *buffer = &work->buffers[i];
        const tw_tensor *tensor = tw_tensor_in(statement, i);
        bool has_memory = tensor->dtype && load.fills[i].holder == i;
        *buffer = (cli_buffer){buffer->name, .fill.holder = load.fills[i].holder};
        if (has_memory) *buffer = (cli_buffer){buffer->name, *tensor, schema->tensors[i].is_output, load.fills[i]};
    }
    work->flops = load.flops;
    int type = find_field(work->row.operation->fields, "dtype");
    if (load.flops > 0 && type >= 0) work->math_dtype = work->row.values[type].text;
    return TW_OK;
}

tw_status describe_workload(const cli_row *row, cli_workload *work) {
    *work = (cli_workload){.row = *row};
    TRY(tw_statement_open(kept_arena(), row->operation->schema, &work->statement));
    TRY(take_flags(row, &work->statement));
    TRY(tw_statement_build(&work->statement));
    TRY(add_tensors(work));
    if (row->operation->schema->operands_offset) TRY(add_operands(work));
    const char *alignment = row->values[ALIGNMENT].text;
    if (alignment && strpbrk(alignment, "=,;")) TRY(check_setting_names(work, "alignment", alignment));
    TRY(check_setting_names(work, "dtypes", row->values[DTYPES].text));
    return check_setting_names(work, "strides", row->values[STRIDES].text);
}

void write_args(const cli_workload *work, const tw_call *call, tw_any_args *args) {
    tw_call whole = *call;
    for (int i = 0; i < work->statement.schema->tensor_count; i++)
        whole.buffers[i] = call->buffers[work->buffers[i].fill.holder];
    memcpy(whole.scalars, work->scalars, sizeof whole.scalars);
    tw_statement_args(&work->statement, &whole, args);
}

/* ---- Tensors ---- */

int64_t element_count(const tw_tensor *tensor) {
    int64_t count = tensor->dtype != TW_DTYPE_NONE;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->extents[axis];
    return count;
}

cli_span span_of(const tw_tensor *tensor) {
    if (element_count(tensor) == 0) return (cli_span){0, 0};
    int64_t size = (int64_t)tw_dtype_size(tensor->dtype);
    cli_span reached = {0, size};
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t step = (tensor->extents[axis] - 1) * tensor->strides[axis] * size;
        reached.before += larger(-step, 0);
        reached.bytes += llabs(step);
    }
    return reached;
}

double bytes_moved(const cli_workload *work) {
    double bytes = 0;
    for (const cli_buffer *buffer = work->buffers; buffer < work->buffers + TW_MAX_BUFFERS; buffer++) {
        if (!buffer->tensor.dtype) continue;
        int64_t packed = element_count(&buffer->tensor) * (int64_t)tw_dtype_size(buffer->tensor.dtype);
        double touched = (double)smaller(packed, span_of(&buffer->tensor).bytes) * (1 - buffer->fill.untouched_share);
        bytes += touched * (buffer->fill.is_read + buffer->is_output);
    }
    return bytes;
}
