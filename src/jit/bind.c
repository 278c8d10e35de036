/* Views, atoms and expressions, and the generated functions behind them. */
#include "jit/prelude.h"

#include "core/integer.h"

enum { WIDEST_ACCESS = 16 };

/* Kernels step a few tiles past an extent. */
static const int64_t largest_narrow_extent = INT32_MAX - 4096;

/* ---- Views ---- */

int tw_access_vector(const tw_access *access, int axis) {
    int bytes = (int)tw_dtype_size(access->dtype);
    return tw_view_vector(access->view, axis, (int)tw_max(1, tw_min(access->alignment, WIDEST_ACCESS) / bytes));
}

const char *tw_numbered(tw_prelude *prelude, const char *stem, int number) {
    tw_text name = {.arena = prelude->arena};
    tw_print(&name, "%s%d", stem, number);
    return tw_text_string(&name);
}

int tw_add_view(tw_prelude *prelude, const tw_view *view) {
    for (int axis = 0; axis < tw_rank(view); axis++)
        if (tw_term_planned(tw_extent(view, axis)) > largest_narrow_extent) prelude->has_wide_index = true;
    return prelude->view_count++;
}

void tw_print_view(tw_text *text, int id, tw_dtype dtype, int vector, int step, bool ignores_rows) {
    TW_PRINT_FIELDS(text, "{", "}", {"id", id}, {"dtype", (int)dtype}, {"bytes", (int)tw_dtype_size(dtype)},
                    {"vector", vector}, {"step", step}, {"ignores_rows", ignores_rows});
}

tw_term tw_emit_place(tw_prelude *prelude, const char *name, int id, const tw_access *access) {
    tw_term index[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < tw_rank(access->view); axis++)
        index[axis] = tw_term_index(prelude->arena, axis, tw_extent(access->view, axis));
    tw_location location = tw_view_lower(access->view, index);
    const tw_result results[] = {{"place.valid", location.valid}, {"offset", location.offset}};
    tw_print(&prelude->places, "    if (view == %d) { /* %s */\n    %s offset;\n", id, name,
             tw_term_is_narrow(location.offset) ? "int" : "tw_i64");
    tw_emit(&prelude->places, &prelude->slots, results, TW_COUNT(results));
    tw_bind_pointer(prelude, tw_numbered(prelude, "base", id), access->address);
    tw_print(&prelude->places, "    place.at = (char *)((tw_u64)args->base%d + (tw_u64)offset * %d);\n    }\n", id,
             (int)tw_dtype_size(access->dtype));
    return location.offset;
}

static bool steps_by(tw_term offset, int axis, int64_t elements) {
    tw_term step = tw_term_step(offset, axis);
    return step && tw_term_equals(step, elements);
}

void tw_bind_view(tw_prelude *prelude, const char *name, const tw_access *access) {
    int id = tw_add_view(prelude, access->view), last = tw_rank(access->view) - 1;
    tw_term offset = tw_emit_place(prelude, name, id, access);
    int step = last < 0 || steps_by(offset, last, 0) ? 0 : steps_by(offset, last, 1) ? 1 : -1;
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_view %s = ", name);
    tw_print_view(&prelude->descriptors, id, access->dtype, last < 0 ? 1 : tw_access_vector(access, last), step,
                  last == TW_COLUMN && steps_by(offset, TW_ROW, 0));
    tw_print(&prelude->descriptors, ";\n");
}

/* ---- Atoms ---- */

static void print_digits(tw_text *text, const char *number, const tw_digit *digits, bool of_row) {
    for (int i = 0, below = 1; i < TW_MAX_DIGITS && digits[i].extent; below *= digits[i++].extent) {
        int step = of_row ? digits[i].row : digits[i].column;
        if (step) tw_print(text, " + %s / %d %s %d * %d", number, below, "%", digits[i].extent, step);
    }
}

/* A thread's rows are tw_numbered by those digits of its elements that move down, and its columns by the others. */
static void split_lines(const tw_digit *elements, tw_digit *line_of, tw_digit lines[2][TW_MAX_DIGITS]) {
    int counts[2] = {0, 0}, below[2] = {1, 1};
    for (int i = 0; i < TW_MAX_DIGITS && elements[i].extent; i++) {
        int of_row = elements[i].row != 0;
        line_of[i] = (tw_digit){elements[i].extent, of_row * below[1], !of_row * below[0]};
        lines[of_row][counts[of_row]++] = elements[i];
        below[of_row] *= elements[i].extent;
    }
}

static void emit_cell(tw_text *text, int id, const char *operand, const tw_digit *thread, const tw_digit *row_element,
                      const tw_digit *column_element) {
    tw_print(text, "    if (atom == %d && operand == %s) {\n", id, operand);
    for (int of_row = 1; of_row >= 0; of_row--) {
        tw_print(text, "        cell.%s = 0", of_row ? "row" : "column");
        if (thread) print_digits(text, "thread", thread, of_row);
        print_digits(text, "element", of_row ? row_element : column_element, of_row);
        tw_print(text, ";\n");
    }
    tw_print(text, "    }\n");
}

int tw_bind_atom(tw_prelude *prelude, const tw_atom *atom, tw_atom_use use) {
    static const char *const operands[] = {"TW_ATOM_A", "TW_ATOM_B", "TW_ATOM_D"};
    int id = prelude->atom_count++;
    for (int i = 0; i < TW_COUNT(operands); i++) {
        const tw_distribution *it = &atom->operands[i];
        if (it->home != TW_IN_SHARED) emit_cell(&prelude->cells, id, operands[i], it->thread, it->element, it->element);
    }
    tw_digit line_of[TW_MAX_DIGITS] = {{0}}, lines[2][TW_MAX_DIGITS] = {{{0}}};
    split_lines(atom->operands[TW_ATOM_D].element, line_of, lines);
    emit_cell(&prelude->cells, id, "TW_ATOM_LINE_OF", NULL, line_of, line_of);
    emit_cell(&prelude->cells, id, "TW_ATOM_LINES", NULL, lines[1], lines[0]);
    tw_print(&prelude->atoms, "    if (atom == %d) {\n        ", id);
    (prelude->program->target->is_simulated ? tw_sim_emit_atom : atom->emit)(&prelude->atoms, atom, use);
    tw_print(&prelude->atoms, "\n    }\n");
    return id;
}

/* ---- Epilogues ---- */

/* Returns the statements that hand them over. */
static const char *bind_side_results(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands,
                                     int count) {
    tw_text *text = &prelude->epilogue, statements = {.arena = prelude->arena};
    int sides = 0;
    tw_print(text, "#define TW_EACH_SIDE_RESULT(X)");
    for (int i = 0; i < count; i++) {
        if (!tw_expression_assigns(expression, i)) continue;
        const char *name = tw_numbered(prelude, "TW_OPERAND_", i);
        tw_bind_view(prelude, name, &operands[i]);
        tw_print(text, " X(%d, %s)", sides, name);
        tw_print(&statements, "    sides[%d] = operand[%d];\n", sides++, i);
    }
    tw_print(text, "\n#define TW_SIDE_RESULTS %d\n", sides);
    return tw_text_string(&statements);
}

void tw_bind_epilogue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count) {
    tw_text *text = &prelude->epilogue, values = {.arena = prelude->arena}, gates = values;
    const char *hand_over = bind_side_results(prelude, expression, operands, count);
    int words = 0;
    tw_print(text, "#define TW_EACH_TENSOR(X)");
    for (int i = 0; i < count; i++) {
        if (!tw_expression_uses(expression, i)) {
            tw_print(&values, "0, ");
        } else if (operands[i].view) {
            const char *name = tw_numbered(prelude, "TW_OPERAND_", i);
            int tensor = prelude->epilogue_tensors++, gate = tw_expression_gate(expression, i);
            tw_bind_view(prelude, name, &operands[i]);
            tw_print(text, " X(%d, %s)", tensor, name);
            tw_print(&values, "tensors[%d], ", tensor);
            words += (int)tw_ceil_div((int64_t)tw_dtype_size(operands[i].dtype), 2) +
                     (tw_access_vector(&operands[i], TW_COLUMN) == 1);
            if (gate >= 0) tw_print(&gates, "    if (tensor == %d) return args->scalar%d != 0;\n", tensor, gate);
        } else if (operands[i].dtype) {
            tw_bind_constant(prelude, "TW_EPILOGUE_HAS_GATE", 1);
            tw_print(&values, "tensors[%d], ", prelude->epilogue_tensors);
        } else {
            tw_bind_scalar(prelude, tw_numbered(prelude, "scalar", i), i);
            tw_print(&values, "args->scalar%d, ", i);
        }
    }
    tw_print(text, "\n#define TW_EPILOGUE_WORDS %d\n\n", words);
    tw_print(text, "TW_DEVICE bool tw_epilogue_needs(const tw_args *args, int tensor) {\n%s    return true;\n}\n\n",
             tw_text_string(&gates));
    tw_print(
        text,
        "TW_DEVICE tw_real tw_epilogue(const tw_args *args, tw_sum sum, const tw_real *tensors, tw_real *sides) {\n");
    if (tw_expression_is_identity(expression)) {
        tw_print(text, "    return (tw_real)sum;\n}\n");
        return;
    }
    tw_print(text, "    tw_real value = (tw_real)sum, operand[] = {%s0};\n    value = (", tw_text_string(&values));
    tw_expression_emit(text, expression);
    tw_print(text, ");\n%s    return value;\n}\n", hand_over);
}

void tw_bind_prologue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count) {
    tw_text views = {.arena = prelude->arena}, values = views, *text = &prelude->descriptors;
    int tensors = 0;
    for (int i = 0; i < count; i++) {
        const char *name = tw_numbered(prelude, operands[i].view ? "TW_PROLOGUE_OPERAND_" : "prologue_scalar", i);
        if (!tw_expression_uses(expression, i)) {
            tw_print(&values, "0, ");
        } else if (operands[i].view) {
            tw_bind_view(prelude, name, &operands[i]);
            tw_print(&views, " X(%d, %s)", tensors, name);
            tw_print(&values, "tensors[%d], ", tensors++);
        } else {
            tw_bind_scalar(prelude, name, i);
            tw_print(&values, "args->%s, ", name);
        }
    }
    tw_print(text, "#define TW_PROLOGUE_TENSORS %d\n#define TW_EACH_PROLOGUE_TENSOR(X)%s\n\n", tensors,
             tw_text_string(&views));
    tw_print(text,
             "TW_DEVICE tw_real tw_prologue(const tw_args *args, tw_real value, const tw_real *tensors) {\n"
             "    const tw_real operand[] = {%s0};\n    return ",
             tw_text_string(&values));
    tw_expression_emit(text, expression);
    tw_print(text, ";\n}\n");
}
