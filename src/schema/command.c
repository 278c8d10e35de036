/* A statement as the `tilewave` command that reproduces it. */
#include "core/text.h"
#include "schema/statement.h"

#include <ctype.h>
#include <string.h>

/* The settings list each tensor that differs from the one which the other flags would give. */
typedef struct command {
    const tw_statement *statement;
    tw_text flags, operands, dtypes, strides, alignment;
    bool is_listed[TW_MAX_OPERANDS];
} command;

static void print_list(tw_text *text, int count, const int64_t *values) {
    for (int i = 0; i < count; i++) tw_print(text, "%s%lld", i ? "x" : "", (long long)values[i]);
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
        bool moves = own >= 0 && tensor->extents[own] > 1;
        strides[axis] = moves ? tensor->strides[own] : 0;
        is_usual &= (usual->extents[axis] <= 1 && !moves) || strides[axis] == usual->strides[axis];
    }
    return is_usual;
}

bool tw_is_stored_as(const tw_tensor *tensor, const tw_tensor *usual) {
    return compare_strides(tensor, usual, (int64_t[TW_MAX_RANK]){0});
}

static void add_tensor(command *line, const char *name, const tw_tensor *tensor, const tw_tensor *usual) {
    int64_t strides[TW_MAX_RANK] = {0};
    if (tensor->dtype != usual->dtype)
        tw_print(start_setting(&line->dtypes, name), "%s", tensor->dtype ? tw_dtype_name(tensor->dtype) : "none");
    if (!tensor->dtype) return;
    if (!compare_strides(tensor, usual, strides)) print_list(start_setting(&line->strides, name), usual->rank, strides);
    if (tensor->alignment && tensor->alignment < TW_DEFAULT_ALIGNMENT)
        print_list(start_setting(&line->alignment, name), 1, &tensor->alignment);
}

/* ---- Expressions: without spaces, and with their operands in the order of first use ---- */

static void add_operand(command *line, const tw_operand *operand) {
    const tw_tensor *tensor = &operand->tensor;
    tw_print(start_setting(&line->operands, operand->name), "%s", tensor->dtype ? tw_dtype_name(tensor->dtype) : "1");
    if (!tensor->dtype) return;
    tw_print(&line->operands, ":");
    print_list(&line->operands, tensor->rank, tensor->extents);
    tw_text name = {.arena = line->flags.arena};
    tw_print(&name, "%s%s", tw_find_tensor(line->statement->schema, operand->name) >= 0 ? "operand." : "",
             operand->name);
    tw_tensor packed = tw_tensor_packed(tensor->dtype, tensor->rank, tensor->extents);
    add_tensor(line, tw_text_string(&name), tensor, &packed);
}

static size_t token_length(const char *source) {
    size_t length = 0;
    while (isalnum((unsigned char)source[length]) || source[length] == '_' || source[length] == '.') length++;
    return length ? length : 1;
}

static void add_expression(command *line, const char *source) {
    const tw_operand *operands = *tw_operands_in(line->statement);
    tw_print(&line->flags, " '");
    for (size_t length; *source; source += length) {
        length = token_length(source);
        if (!isspace((unsigned char)*source)) tw_text_append(&line->flags, source, length);
        for (int i = 0; i < tw_operand_count(line->statement); i++) {
            if (line->is_listed[i] || strncmp(operands[i].name, source, length) != 0 || operands[i].name[length])
                continue;
            line->is_listed[i] = true;
            add_operand(line, &operands[i]);
        }
    }
    tw_print(&line->flags, "'");
}

/* ---- Flags ---- */

/* An attribute is left out at its default. Types, axes and what `spell` gave a text never are. */
static bool is_default(const tw_statement *statement, const tw_parameter *parameter, const tw_value *value) {
    if (!parameter->member.size || parameter->is_required) return false;
    if (parameter->kind == TW_EXPRESSION) return !*value->text;
    if (value->text || (parameter->kind == TW_INTEGER && parameter->member.size == sizeof(tw_size))) return false;
    int like = tw_find_like(statement->schema, parameter);
    tw_value usual = like < 0 ? tw_fallback(parameter) : statement->values[like];
    bool is_equal = value->number == usual.number;
    for (int i = 0; i < value->count; i++) is_equal &= value->list[i] == usual.list[usual.count > 1 ? i : 0];
    return is_equal;
}

static void add_flag(command *line, const tw_parameter *parameter, const tw_value *value) {
    tw_text *flags = &line->flags;
    tw_print(flags, " --");
    for (const char *letter = parameter->name; *letter; letter++)
        tw_text_append(flags, *letter == '_' ? "-" : letter, 1);
    if (parameter->kind == TW_EXPRESSION) {
        add_expression(line, value->text);
    } else if (value->text) {
        tw_print(flags, " %s", value->text);
    } else if (parameter->kind == TW_SWITCH) {
        tw_print(flags, "%s", value->integer ? "" : "=false");
    } else if (parameter->kind == TW_TYPE) {
        tw_print(flags, " %s", tw_dtype_name((tw_dtype)value->integer));
    } else if (parameter->kind == TW_NUMBER) {
        tw_print(flags, " %g", value->number);
    } else if (parameter->kind == TW_CHOICE) {
        const char *spellings = parameter->choices[value->integer];
        tw_print(flags, " %.*s", (int)strcspn(spellings, "|"), spellings);
    } else {
        tw_print(flags, " ");
        if (value->min.is_set && value->min.value < value->integer)
            tw_print(flags, "%lld..", (long long)value->min.value);
        print_list(flags, value->count ? value->count : 1, /* no axes read as one of extent 1 */
                   value->count ? value->list : &(int64_t){parameter->kind == TW_AXES});
    }
}

/* Sets the flag that gives a command this tensor. A plan sees how many lengths there are and no more, so they are
 * made equal. */
static void spell_presence(tw_statement *statement, int tensor) {
    const tw_schema *schema = statement->schema;
    int flag = tw_find_parameter(schema, schema->tensors[tensor].flag);
    if (flag < 0) return;
    if (schema->parameters[flag].kind == TW_SWITCH) statement->values[flag] = tw_integer_value(true);
    if (schema->parameters[flag].kind != TW_LENGTHS) return;
    long long count = tw_tensor_in(statement, tensor)->extents[0] - 1;
    long long whole = statement->values[tw_find_axis(schema, schema->parameters[flag].along)].integer;
    tw_text text = {.arena = statement->arena};
    tw_print(&text, "%lldx%lld", whole / (count ? count : 1), count);
    statement->values[flag] = (tw_value){true, .text = tw_text_string(&text)};
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    const tw_schema *schema = statement->schema;
    for (int i = 0; i < schema->parameter_count; i++) {
        const tw_range *range = &schema->parameters[i].range;
        if (range->name) statement->values[i].min = *(const tw_size *)((char *)statement->problem + range->min_offset);
    }
    for (int i = 0; i < schema->tensor_count; i++) {
        const tw_shape *shape = &statement->shapes[i];
        bool is_there = tw_tensor_in(statement, i)->dtype != TW_DTYPE_NONE;
        usual[i] = tw_tensor_packed(tw_usual_dtype(statement, i), shape->rank, shape->extents);
        if (is_there) spell_presence(statement, i);
        if (!is_there && schema->tensors[i].flag) usual[i].dtype = TW_DTYPE_NONE;
    }
    if (schema->spell) schema->spell(statement, usual);
}

static void add_settings(command *line, const char *flag, const tw_text *settings) {
    if (settings->length) tw_print(&line->flags, " --%s %s", flag, settings->bytes);
}

/* `spelt` gets copies that the operator's hook may change, and of its values only the flags that a command needs. */
static bool spell_copy(const tw_statement *statement, tw_value *values, tw_tensor *usual, tw_statement *spelt) {
    const tw_schema *schema = statement->schema;
    *spelt = *statement;
    spelt->values = memcpy(values, statement->values, sizeof *values * (size_t)schema->parameter_count);
    spelt->problem = tw_arena_allocate(statement->arena, schema->problem_size);
    if (!spelt->problem) return false;
    memcpy(spelt->problem, statement->problem, schema->problem_size);
    spell(spelt, usual);
    bool is_needed[TW_MAX_PARAMETERS];
    for (int i = 0; i < schema->parameter_count; i++)
        is_needed[i] =
            schema->parameters[i].help && values[i].is_set && !is_default(spelt, &schema->parameters[i], &values[i]);
    for (int i = 0; i < schema->parameter_count; i++)
        if (!is_needed[i]) values[i] = (tw_value){0};
    return true;
}

void tw_statement_flags(const tw_statement *statement, tw_value *values) {
    spell_copy(statement, values, (tw_tensor[TW_MAX_TENSORS]){0}, &(tw_statement){0});
}

const char *tw_statement_command(const tw_statement *statement) {
    const tw_schema *schema = statement->schema;
    tw_statement spelt;
    tw_value values[TW_MAX_PARAMETERS];
    tw_tensor usual[TW_MAX_TENSORS] = {0};
    if (!spell_copy(statement, values, usual, &spelt)) return "";

    tw_text empty = {.arena = statement->arena};
    command line = {&spelt, empty, empty, empty, empty, empty, {false}};
    for (int place = 0; place < schema->tensor_count; place++) {
        int i = schema->key_order ? schema->key_order[place] : place;
        add_tensor(&line, schema->tensors[i].name, tw_tensor_in(&spelt, i), &usual[i]);
    }
    tw_print(&line.flags, "%s", schema->name);
    for (int i = 0; i < schema->parameter_count; i++)
        if (values[i].is_set) add_flag(&line, &schema->parameters[i], &values[i]);
    add_settings(&line, "operands", &line.operands);
    add_settings(&line, "dtypes", &line.dtypes);
    add_settings(&line, "strides", &line.strides);
    add_settings(&line, "alignment", &line.alignment);
    return tw_text_string(&line.flags);
}
