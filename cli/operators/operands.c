/* The operands of a row's expressions: found by their names, and described by --operands or else guessed. */
#include "operators/operation.h"

#include <ctype.h>
#include <string.h>

/* The next name in an expression that is neither its subject nor a function, or NULL. The library checks the grammar.
 */
static const char *next_operand_name(const char **expression, const char *subject) {
    for (const char *at = *expression; *at;) {
        const char *start = at;
        bool is_number = isdigit((unsigned char)*at) || *at == '.';
        while (isalnum((unsigned char)*at) || *at == '_' || (is_number && *at == '.')) at++;
        int length = (int)(at - start);
        if (length == 0) at++;
        if (length == 0 || is_number || at[strspn(at, " \t\n")] == '(') continue;
        const char *name = keep_text("%.*s", length, start);
        *expression = at;
        if (strcmp(name, subject) != 0) return name;
    }
    return NULL;
}

/* "0.5" is a scalar, and "f32:64x1" a packed tensor. */
static tw_status parse_operand(const char *text, tw_tensor *tensor, double *scalar) {
    static const cli_field number_field = {.kind = NUMBER, .least = -INT64_MAX};
    static const cli_field dtype_field = {.kind = DTYPE}, shape_field = {.kind = LIST};
    cli_value number, dtype, shape = {0};
    char *rest = keep_text("%s", text);
    if (!strchr(text, ':')) {
        TRY(parse_value(&number_field, text, &number));
        *scalar = number.number;
        return TW_OK;
    }
    TRY(parse_value(&dtype_field, strsep(&rest, ":"), &dtype));
    if (*rest) TRY(parse_value(&shape_field, rest, &shape));
    *tensor = tw_tensor_packed((tw_dtype)dtype.integer, shape.count, shape.list);
    return TW_OK;
}

/* An operand that the row does not describe is known by its name. */
static void guess_operand(const char *name, const cli_buffer *subject, tw_tensor *tensor, double *scalar) {
    if (is_spelling_of(name, "alpha|beta|scale"))
        *scalar = 0.75;
    else if (strstr(name, "bias") || strstr(name, "scale") || strstr(name, "shift"))
        *tensor = tw_tensor_packed(subject->tensor.dtype, 1, &subject->tensor.extents[subject->fill.vector_axis]);
    else
        *tensor = subject->tensor;
}

static tw_status add_operand(cli_workload *work, const char *settings, tw_operand *operands, const char *name,
                             const cli_buffer *subject) {
    const tw_schema *schema = work->statement.schema;
    int count = tw_operand_count(&work->statement), namesake = tw_find_tensor(schema, name);
    if (namesake >= 0 && schema->tensors[namesake].names_product && tw_tensor_in(&work->statement, namesake)->dtype)
        return TW_OK;
    for (int i = 0; i < count; i++)
        if (strcmp(operands[i].name, name) == 0) return TW_OK;
    if (count == TW_MAX_OPERANDS) return fail("the expressions have more than %d operands", TW_MAX_OPERANDS);
    *tw_operand_count_in(&work->statement) = count + 1;
    operands[count].name = name;

    tw_tensor *tensor = &operands[count].tensor;
    const char *given = find_setting(settings, name);
    if (!given)
        guess_operand(name, subject, tensor, &work->scalars[count]);
    else if (parse_operand(given, tensor, &work->scalars[count]))
        return fail("operands: %s: %s; write a number, or DTYPE:SHAPE", name, failure_message(BAD_INPUT));
    if (namesake >= 0) name = keep_text("operand.%s", name);
    return tensor->dtype ? add_buffer(work, schema->tensor_count + count, name, tensor) : TW_OK;
}

tw_status add_operands(cli_workload *work) {
    const tw_statement *statement = &work->statement;
    const char *settings = work->row.values[find_field(work->row.operation->fields, "operands")].text;
    tw_operand *operands = keep(TW_MAX_OPERANDS, sizeof *operands);
    *tw_operands_in(statement) = operands;
    for (int i = 0; i < statement->schema->parameter_count; i++) {
        const tw_parameter *parameter = &statement->schema->parameters[i];
        const char *expression = parameter->kind == TW_EXPRESSION ? statement->values[i].text : NULL;
        for (const char *name; expression && (name = next_operand_name(&expression, parameter->subject));)
            TRY(add_operand(work, settings, operands, name, &work->buffers[parameter->tensor]));
    }
    return check_setting_names(work, "operands", settings);
}
