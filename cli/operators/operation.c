#include "operators/operation.h"

#include "ops/registry.h"

#include <string.h>

static cli_field field_of(const tw_parameter *parameter) {
    static const cli_field_kind kinds[] = {
        [TW_TYPE] = DTYPE,    [TW_AXIS] = INTEGER,    [TW_AXES] = LIST,     [TW_INTEGER] = INTEGER,
        [TW_LIST] = LIST,     [TW_ORDER] = LIST,      [TW_NUMBER] = NUMBER, [TW_SWITCH] = SWITCH,
        [TW_CHOICE] = CHOICE, [TW_EXPRESSION] = TEXT, [TW_LENGTHS] = TEXT,  [TW_AXIS_SET] = LIST,
    };
    return (cli_field){parameter->name,           kinds[parameter->kind],
                       parameter->help,           parameter->fallback,
                       parameter->is_required,    .may_be_range = parameter->range.name != NULL,
                       .least = parameter->least, .choices = parameter->choices};
}

static void open_operation(const tw_schema *schema, cli_operation *operation) {
    *operation = (cli_operation){
        schema->name,
        schema,
        {
            [NAME] = {"name", TEXT, "a label for the results"},
            [DTYPES] = {"dtypes", TEXT, "of any tensor: b=f8e5m2; none leaves an optional one out"},
            [STRIDES] = {"strides", TEXT, "of any tensor, in elements: a=0x64x1,out=..."},
            [ALIGNMENT] = {"alignment", TEXT, "bytes that pointers are multiples of: 2, or a=2,out=4"},
        },
        tw_schema_run,
    };
    cli_field *next = operation->fields + SHARED_FIELD_COUNT;
    for (int i = 0; i < schema->parameter_count; i++)
        if (schema->parameters[i].help) *next++ = field_of(&schema->parameters[i]);
    if (schema->operands_offset)
        *next = (cli_field){"operands", TEXT, "the expressions' names: alpha=0.5,bias=f32:4096"};
}

/* Input is read, and so this is first called, before there are other threads. */
const cli_operation *operation_at(int index) {
    static cli_operation operations[TW_SCHEMA_COUNT];
    if (index >= TW_SCHEMA_COUNT) return NULL;
    if (!operations[index].name) open_operation(tw_schemas[index], &operations[index]);
    return &operations[index];
}

const cli_operation *find_operation(const char *name) {
    for (int i = 0; i < TW_SCHEMA_COUNT; i++)
        if (is_spelling_of(name, tw_schemas[i]->name)) return operation_at(i);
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
