#include "operators/operation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const cli_operation *const operations[] = {&gemm_operation,   &conv_operation,    &ssd_operation,
                                           &reduce_operation, &permute_operation, NULL};

const cli_operation *find_operation(const char *name) {
    for (int i = 0; operations[i]; i++)
        if (is_spelling_of(name, operations[i]->name)) return operations[i];
    return NULL;
}

cli_row new_row(const cli_operation *operation) {
    return (cli_row){operation, keep(count_fields(operation->fields), sizeof(cli_value))};
}

static const char *shell_word(const char *text) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:=";
    if (*text && !text[strspn(text, plain)]) return text;
    char *word = keep(4 * strlen(text) + 3, 1), *end = stpcpy(word, "'");
    for (; *text; text++) end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

const char *command_of(const cli_row *row) {
    const cli_field *fields = row->operation->fields;
    const char *command = row->operation->name;
    for (int i = NAME + 1; fields[i].name; i++) {
        const cli_value *given = &row->values[i];
        if (!given->text || (fields[i].fallback && strcmp(given->text, fields[i].fallback) == 0)) continue;
        if (fields[i].kind != SWITCH)
            command = keep_text("%s %s %s", command, flag_of(fields[i].name), shell_word(given->text));
        else
            command = keep_text("%s %s%s", command, flag_of(fields[i].name), given->integer ? "" : "=false");
    }
    return command;
}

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
        for (int i = 0; i < MAX_BUFFERS; i++) is_known |= work->buffers[i].name && !strcmp(work->buffers[i].name, key);
        for (int i = 0; i < work->operand_count; i++) is_known |= !strcmp(work->operands[i].name, key);
        if (!is_known) return fail("%s: this problem has nothing called '%s'", flag, key);
    }
    return TW_OK;
}

tw_status describe_workload(const cli_row *row, cli_workload *work) {
    *work = (cli_workload){.row = *row};
    TRY(row->operation->describe(row->values, work));
    const char *alignment = row->values[ALIGNMENT].text;
    if (alignment && strpbrk(alignment, "=,;")) TRY(check_setting_names(work, "alignment", alignment));
    TRY(check_setting_names(work, "dtypes", row->values[DTYPES].text));
    return check_setting_names(work, "strides", row->values[STRIDES].text);
}

tw_tensor stored_as(tw_dtype dtype, int rank, const int64_t *extents, const int *order) {
    tw_tensor tensor = {.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    for (int position = rank - 1; position >= 0; position--) {
        int axis = order ? order[position] : position;
        tensor.extents[axis] = extents[axis];
        tensor.strides[axis] = stride;
        stride = saturating_product(stride, larger(extents[axis], 1));
    }
    return tensor;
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

static tw_status add_buffer(cli_workload *work, int slot, tw_tensor *tensor, cli_buffer buffer) {
    TRY(apply_settings(work->row.values, buffer.name, tensor));
    double elements = 1, reach = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        elements *= fmax((double)tensor->extents[axis], 1);
        reach += fmax((double)tensor->extents[axis] - 1, 0) * fabs((double)tensor->strides[axis]);
    }
    if (fmax(elements, reach) > 0x1p52)
        return fail("%s is too large: it spans %.3g elements, and the limit is 2^52", buffer.name,
                    fmax(elements, reach));
    buffer.tensor = *tensor;
    work->buffers[slot] = tensor->dtype ? buffer : (cli_buffer){buffer.name};
    return TW_OK;
}

tw_status add_input(cli_workload *work, int slot, const char *name, tw_tensor *tensor, cli_distribution distribution) {
    return add_buffer(work, slot, tensor, (cli_buffer){name, .is_input = true, .distribution = distribution});
}

tw_status add_output(cli_workload *work, int slot, const char *name, tw_tensor *tensor, double reference_cost) {
    return add_buffer(work, slot, tensor, (cli_buffer){name, .is_output = true, .reference_cost = reference_cost});
}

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
    for (const cli_buffer *buffer = work->buffers; buffer < work->buffers + MAX_BUFFERS; buffer++) {
        if (!buffer->tensor.dtype) continue;
        int64_t packed = element_count(&buffer->tensor) * (int64_t)tw_dtype_size(buffer->tensor.dtype);
        double touched = (double)smaller(packed, span_of(&buffer->tensor).bytes) * (1 - buffer->untouched_share);
        bytes += touched * (buffer->is_input + buffer->is_output);
    }
    return bytes;
}

tw_status parse_lengths(const char *flag, const char *text, double **offsets, int *count) {
    static const cli_field run_field = {.kind = LIST};
    *offsets = grow(NULL, 0, sizeof **offsets);
    *count = 0;
    for (char *rest = keep_text("%s", text); rest;) {
        cli_value run;
        if (parse_value(&run_field, trim(strsep(&rest, ",;")), &run))
            return fail("%s: %s", flag, failure_message(BAD_INPUT));
        int64_t repeats = run.count == 1 ? 1 : run.list[1];
        if (run.count > 2) return fail("%s: '%s' is not LENGTH or LENGTHxCOUNT", flag, run.text);
        if (repeats > MAX_LENGTHS - *count || run.integer > INT32_MAX)
            return fail("%s: the most is %d, each under 2^31", flag, MAX_LENGTHS);
        for (; repeats > 0; repeats--, ++*count) {
            *offsets = grow(*offsets, *count + 1, sizeof **offsets);
            (*offsets)[*count + 1] = (*offsets)[*count] + (double)run.integer;
        }
    }
    return TW_OK;
}

tw_status add_indices(cli_workload *work, int slot, const char *name, tw_tensor *tensor, const double *contents,
                      int64_t count) {
    *tensor = stored_as(TW_I32, 1, &count, NULL);
    TRY(add_input(work, slot, name, tensor, STANDARD_NORMAL));
    work->buffers[slot].contents = contents;
    return TW_OK;
}
