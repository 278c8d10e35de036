#include "operators/product.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

tw_dtype product_dtype(const cli_value *values) {
    tw_dtype in = (tw_dtype)values[IN_DTYPE].integer;
    if (values[OUT_DTYPE].text) return (tw_dtype)values[OUT_DTYPE].integer;
    return in == TW_I8 ? TW_I32 : tw_dtype_size(in) == 1 ? TW_BF16 : in;
}

tw_precision product_precision(const cli_value *values) {
    return strcmp(values[IN_DTYPE].text, "tf32") == 0 ? TW_PRECISION_TF32 : TW_PRECISION_DEFAULT;
}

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
    *tensor = stored_as((tw_dtype)dtype.integer, shape.count, shape.list, NULL);
    return TW_OK;
}

/* An operand that the row does not describe is known by its name. */
static void guess_operand(const char *name, const cli_side *side, tw_tensor *tensor, double *scalar) {
    if (is_spelling_of(name, "alpha|beta|scale"))
        *scalar = 0.75;
    else if (strstr(name, "bias") || strstr(name, "scale") || strstr(name, "shift"))
        *tensor = stored_as(side->tensor->dtype, 1, &side->tensor->extents[side->channel_axis], NULL);
    else
        *tensor = *side->tensor;
}

static tw_status add_operand(cli_workload *work, const char *name, const cli_side *side) {
    int count = work->operand_count;
    for (int i = 0; i < count; i++)
        if (strcmp(work->operands[i].name, name) == 0) return TW_OK;
    if (count == TW_MAX_OPERANDS) return fail("the expressions have more than %d operands", TW_MAX_OPERANDS);
    work->operands = grow(work->operands, count, sizeof *work->operands);
    work->scalars = grow(work->scalars, count, sizeof *work->scalars);
    work->operands[work->operand_count++].name = name;

    tw_tensor *tensor = &work->operands[count].tensor;
    const char *given = find_setting(work->row.values[OPERANDS].text, name);
    if (!given)
        guess_operand(name, side, tensor, &work->scalars[count]);
    else if (parse_operand(given, tensor, &work->scalars[count]))
        return fail("operands: %s: %s; write a number, or DTYPE:SHAPE", name, failure_message(BAD_INPUT));
    for (int slot = 0; slot < FIRST_OPERAND; slot++)
        if (strcmp(name, work->buffers[slot].name) == 0) name = keep_text("operand.%s", name);
    return tensor->dtype ? add_input(work, FIRST_OPERAND + count, name, tensor, STANDARD_NORMAL) : TW_OK;
}

tw_status add_product(cli_workload *work, const cli_side *sides, double depth) {
    const cli_value *values = work->row.values;
    /* Sums come out near 1, where activations bend. One-byte types lack the range for that. */
    bool is_narrow = tw_dtype_size(sides[RIGHT].tensor->dtype) == 1;
    cli_distribution weights = {.spread = is_narrow ? 1 : 1 / sqrt(fmax(depth, 1))};
    TRY(add_input(work, LEFT, sides[LEFT].name, sides[LEFT].tensor, STANDARD_NORMAL));
    TRY(add_input(work, RIGHT, sides[RIGHT].name, sides[RIGHT].tensor, weights));
    TRY(add_output(work, PRODUCT, sides[PRODUCT].name, sides[PRODUCT].tensor, depth));
    work->flops = 2 * depth * (double)element_count(sides[PRODUCT].tensor);
    work->math_dtype = values[IN_DTYPE].text;

    for (int side = LEFT; side <= PRODUCT; side++) {
        const char *expression = values[LEFT_PROLOGUE + side].text,
                   *subject = side == PRODUCT ? "acc" : sides[side].name;
        for (const char *name; expression && (name = next_operand_name(&expression, subject));)
            TRY(add_operand(work, name, &sides[side]));
    }
    return check_setting_names(work, "operands", values[OPERANDS].text);
}

const tw_operand_value *operand_values(const cli_workload *work, const cli_call *call, tw_operand_value *values) {
    for (int i = 0; i < work->operand_count; i++)
        values[i] = work->operands[i].tensor.dtype ? (tw_operand_value){.data = call->pointers[FIRST_OPERAND + i]}
                                                   : (tw_operand_value){.scalar = work->scalars[i]};
    return values;
}
