/* The tile API's descriptors (kernels/tile/types.h), and the generated functions behind them. */
#include "jit/prelude.h"

#include "core/integer.h"

enum { WIDEST_ACCESS = 16, WIDEST_SWIZZLE = 128, TILE_ALIGNMENT = 8 * WIDEST_SWIZZLE };

/* Kernels step a few tiles past an extent. */
static const int64_t largest_narrow_extent = INT32_MAX - 4096;

/* ---- Views and windows ---- */

int tw_access_vector(const tw_access *access, int axis) {
    int bytes = (int)tw_dtype_size(access->dtype);
    return tw_view_vector(access->view, axis, (int)tw_max(1, tw_min(access->alignment, WIDEST_ACCESS) / bytes));
}

static const char *numbered(tw_prelude *prelude, const char *stem, int number) {
    tw_text name = {.arena = prelude->arena};
    tw_print(&name, "%s%d", stem, number);
    return tw_text_string(&name);
}

static int add_view(tw_prelude *prelude, const tw_view *view) {
    for (int axis = 0; axis < tw_rank(view); axis++)
        if (tw_term_planned(tw_extent(view, axis)) > largest_narrow_extent) prelude->has_wide_index = true;
    return prelude->view_count++;
}

static void print_view(tw_text *text, int id, tw_dtype dtype, int vector, int step, bool ignores_rows) {
    tw_print(text, "{%d, %d, %d, %d, %d, %d}", id, (int)dtype, (int)tw_dtype_size(dtype), vector, step, ignores_rows);
}

/* Returns the offset. */
static tw_term emit_place(tw_prelude *prelude, const char *name, int id, const tw_access *access) {
    tw_term index[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < tw_rank(access->view); axis++)
        index[axis] = tw_term_index(prelude->arena, axis, tw_extent(access->view, axis));
    tw_location location = tw_view_lower(access->view, index);
    const tw_result results[] = {{"place.valid", location.valid}, {"offset", location.offset}};
    tw_print(&prelude->places, "    if (view == %d) { /* %s */\n    %s offset;\n", id, name,
             tw_term_is_narrow(location.offset) ? "int" : "tw_i64");
    tw_emit(&prelude->places, &prelude->slots, results, TW_COUNT(results));
    tw_bind_pointer(prelude, numbered(prelude, "base", id), access->address);
    tw_print(&prelude->places, "    place.at = (char *)((tw_u64)args->base%d + (tw_u64)offset * %d);\n    }\n", id,
             (int)tw_dtype_size(access->dtype));
    return location.offset;
}

/* AMD's buffer loads reach 2 GiB from a base, here the view's lowest address. Larger views keep to 64-bit addresses. */
static void emit_buffer(tw_prelude *prelude, int id, const tw_access *access, tw_term offset) {
    int64_t low, high, bytes = (int64_t)tw_dtype_size(access->dtype);
    tw_term_bounds(offset, &low, &high);
    if (low < INT32_MIN || high > INT32_MAX) return;
    int64_t first = -tw_round_up(tw_max(-low, 0) * bytes, WIDEST_ACCESS);
    if (high * bytes + WIDEST_ACCESS - first > INT32_MAX) return;
    tw_bind_pointer(prelude, numbered(prelude, "buffer", id),
                    (tw_address){access->address.buffer, access->address.bytes + first});
    tw_print(&prelude->places, "    if (view == %d) place.is_buffered = true, place.buffer = args->buffer%d;\n", id,
             id);
}

/* The engine clips a store along the map's own axes, but a corner past the view's end could land inside its folded one.
 * So such a view's place says just whether a corner is within the extents. */
static void emit_bounds(tw_prelude *prelude, const char *name, int id, const tw_view *view) {
    tw_bind_slot(prelude, numbered(prelude, "rows", id), TW_SLOT_I64, tw_extent(view, TW_ROW));
    tw_bind_slot(prelude, numbered(prelude, "columns", id), TW_SLOT_I64, tw_extent(view, TW_COLUMN));
    tw_print(
        &prelude->places,
        "    if (view == %d) /* %s */\n        place.valid = at[1] < (tw_index)args->rows%d && at[2] < (tw_index)args->columns%d;\n",
        id, name, id, id);
}

static void emit_box(tw_prelude *prelude, const char *name, int id, const tw_map_plan *map,
                     const tw_window_spec *window, bool trims) {
    bool has_edge = trims && !window->box.is_transposed;
    static const char *const at[] = {"box.at[0]", "box.at[1]", "box.at[2]", "box.at[3]", "box.at[4]"};
    static const char *const tap[] = {"box.tap[0]", "box.tap[1]", "box.tap[2]"};
    tw_result results[TW_COUNT(at) + TW_COUNT(tap)];
    int count = 0;
    for (int i = 0; i < map->layout.rank; i++) results[count++] = (tw_result){at[i], map->at[i]};
    for (int i = 0; i < TW_COUNT(tap); i++)
        if (map->tap[i]) results[count++] = (tw_result){tap[i], map->tap[i]};
    tw_print(&prelude->members, "    tw_map map%d[%d];\n", id, 1 + has_edge);
    tw_add_field(prelude, NULL, NULL, (tw_field){.kind = TW_FIELD_MAP, .map = map});
    if (has_edge) tw_add_field(prelude, NULL, NULL, (tw_field){.kind = TW_FIELD_EDGE_MAP, .map = map});
    tw_print(&prelude->boxes, "    if (view == %d) { /* %s */\n    box.map = args->map%d;\n", id, name, id);
    tw_emit(&prelude->boxes, &prelude->slots, results, count);
    if (trims) { /* a slot of its own: views share theirs in a range, and the source must not show whether it is one */
        tw_bind_slot(prelude, numbered(prelude, "rows", id), TW_SLOT_I64, map->rows);
        tw_print(&prelude->boxes, "    box.rows = (tw_index)args->rows%d;\n", id);
    }
    tw_bind_slot(prelude, numbered(prelude, "streams", id), TW_SLOT_I32,
                 tw_term_argument(prelude->arena, window->streams));
    tw_print(&prelude->boxes, "    box.streams = args->streams%d;\n    }\n", id);
}

static bool steps_by(tw_term offset, int axis, int64_t elements) {
    tw_term step = tw_term_step(offset, axis);
    return step && tw_term_equals(step, elements);
}

void tw_bind_view(tw_prelude *prelude, const char *name, const tw_access *access) {
    int id = add_view(prelude, access->view), last = tw_rank(access->view) - 1;
    tw_term offset = emit_place(prelude, name, id, access);
    int step = last < 0 || steps_by(offset, last, 0) ? 0 : steps_by(offset, last, 1) ? 1 : -1;
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_view %s = ", name);
    print_view(&prelude->descriptors, id, access->dtype, last < 0 ? 1 : tw_access_vector(access, last), step,
               last == TW_COLUMN && steps_by(offset, TW_ROW, 0));
    tw_print(&prelude->descriptors, ";\n");
}

int tw_swizzle_for(int line_bytes) { return (int)tw_power_of_two_factor(line_bytes, WIDEST_SWIZZLE); }

int tw_window_bytes(const tw_window_spec *window) {
    int lines = window->box.is_transposed ? window->columns : window->rows;
    int length = window->box.is_transposed ? window->rows : window->columns;
    int64_t bytes = tw_round_up(lines, 8) * length * window->geometry->planned.element_bytes;
    return (int)(window->box.is_store ? bytes : tw_round_up(bytes, TILE_ALIGNMENT));
}

int tw_box_lines(const tw_window_spec *window) {
    int lines = window->box.is_transposed ? window->columns : window->rows, sharers = (int)tw_max(window->sharers, 1);
    int length = window->box.is_transposed ? window->rows : window->columns;
    return length * window->geometry->planned.element_bytes % (sharers * window->box.slab_bytes) ? lines / sharers
                                                                                                 : lines;
}

void tw_bind_window(tw_prelude *prelude, const char *name, const tw_window_spec *window) {
    tw_access access = window->geometry->access;
    tw_box_shape box = window->box;
    access.view = window->view;
    int id = add_view(prelude, access.view), sharers = window->sharers ? window->sharers : 1, vector = 1;
    box.lines = tw_box_lines(window);
    const tw_map_plan *map =
        window->by_engine ? tw_map_plan_of(prelude->arena, window->geometry, &box, access.view) : NULL;
    bool trims = window->trims && map && map->rows;
    if (map) emit_box(prelude, name, id, map, window, trims);
    if (!map) vector = tw_access_vector(&access, box.is_transposed ? TW_ROW : TW_COLUMN);
    if (map && box.is_store) emit_bounds(prelude, name, id, access.view);
    tw_term offset = map ? NULL : emit_place(prelude, name, id, &access);
    if (!box.is_store && tw_has(prelude->program->target, TW_HAS_BUFFER_LOADS))
        emit_buffer(prelude, id, &access, offset);

    const char *mover = !map ? "TW_BY_LANES" : map->layout.is_im2col ? "TW_BY_IM2COL" : "TW_BY_BOX";
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_window %s = {", name);
    print_view(&prelude->descriptors, id, access.dtype, box.is_transposed ? 1 : vector, -1, false);
    tw_print(&prelude->descriptors, ", {%d, %d, %d, %d, %d}, %s, %d, %d, %d, %d, %d, ", window->rows, window->columns,
             (int)tw_dtype_size(access.dtype), box.slab_bytes, box.is_transposed, mover, vector,
             map ? map->layout.rank : 0, sharers, window->offset, window->buffers);
    bool is_plain = !window->patches.box_lines;
    tw_print(&prelude->descriptors, "{%d, %d, %d}, %d, %d, %d};\n", is_plain ? 8 : window->patches.group_lines,
             is_plain ? 64 : window->patches.block_lines, window->patches.box_lines, trims, window->held,
             window->holds_sums);
}

/* ---- Pipelines ---- */

void tw_bind_ring(tw_prelude *prelude, const char *name, const tw_ring_spec *ring) {
    int crews = ring->crews ? ring->crews : 1;
    int stages = tw_reserve_shared(prelude, ring->stages * ring->stage_bytes, TILE_ALIGNMENT);
    int count = 2 * ring->stages + crews + ring->is_joined * ring->math_waves;
    int barriers = tw_in_lockstep(prelude->program->target) ? 0 : tw_reserve_shared(prelude, 8 * count, 8);
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_ring_shape %s = {%d, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d};\n",
             name, ring->stages, ring->stage_bytes, stages, barriers, ring->load_threads, ring->math_waves, crews,
             ring->is_shared, ring->lead, ring->always_leads, ring->fences_reads);
}

static void print_digits(tw_text *text, const char *number, const tw_digit *digits, bool of_row) {
    for (int i = 0, below = 1; i < TW_MAX_DIGITS && digits[i].extent; below *= digits[i++].extent) {
        int step = of_row ? digits[i].row : digits[i].column;
        if (step) tw_print(text, " + %s / %d %s %d * %d", number, below, "%", digits[i].extent, step);
    }
}

static void emit_cells(tw_text *text, int id, const tw_atom *atom) {
    static const char *const operands[] = {"TW_ATOM_A", "TW_ATOM_B", "TW_ATOM_D"};
    for (int i = 0; i < TW_COUNT(operands); i++) {
        if (atom->operands[i].home == TW_IN_SHARED) continue;
        tw_print(text, "    if (product == %d && operand == %s) {\n", id, operands[i]);
        for (int of_row = 1; of_row >= 0; of_row--) {
            tw_print(text, "        cell.%s = 0", of_row ? "row" : "column");
            print_digits(text, "thread", atom->operands[i].thread, of_row);
            print_digits(text, "element", atom->operands[i].element, of_row);
            tw_print(text, ";\n");
        }
        tw_print(text, "    }\n");
    }
}

static void print_atom_input(tw_text *text, const tw_distribution *input, bool is_transposed, int atoms) {
    int bytes = (int)tw_dtype_size(input->dtype), elements = tw_digits_extent(input->element), vector = 1, step = 1;
    for (int i = 0, below = 1; i < TW_MAX_DIGITS && input->element[i].extent; below *= input->element[i++].extent) {
        tw_digit digit = input->element[i];
        if (digit.extent > 1 && digit.row == is_transposed && digit.column == !is_transposed)
            vector = (int)tw_min(digit.extent, WIDEST_ACCESS / bytes), step = below;
    }
    /* ldmatrix gives four words, each four lanes a line of 16 bytes, and transposes 16-bit elements only. */
    const tw_digit *lanes = input->thread;
    bool by_matrices = lanes[0].extent == 4 && lanes[0].column * bytes == 4 && lanes[1].extent == 8 &&
                       !lanes[2].extent && (!is_transposed || bytes == 2) && atoms * elements * bytes % 16 == 0;
    tw_print(text, "{%d, %d, %d, %d}, ", elements, vector, step, by_matrices);
}

void tw_bind_product(tw_prelude *prelude, const char *name, const tw_product_spec *product) {
    const tw_atom *atom = product->atom;
    const tw_digit *elements = atom->operands[TW_ATOM_D].element;
    int id = prelude->product_count++, sums = tw_digits_extent(elements);
    int run = elements[0].row == 0 && elements[0].column == 1 ? elements[0].extent : 1;
    prelude->most_sums = (int)tw_max(prelude->most_sums, (int64_t)sums * product->row_atoms * product->column_atoms);
    tw_print(&prelude->descriptors, "TW_CONSTANT tw_product %s = {%d, %d, %d, %d, %d, %d, %d, %d, %d, %d, ", name, id,
             atom->m, atom->n, atom->k, atom->waves, sums, run, atom->is_async, product->promotes, product->is_grouped);
    tw_print(&prelude->descriptors, "%d, %d, %d, %d, %d, ", product->first_wave, product->row_teams,
             product->column_teams, product->row_atoms, product->column_atoms);
    print_atom_input(&prelude->descriptors, &atom->operands[TW_ATOM_A], product->use.a_is_transposed,
                     product->row_atoms);
    print_atom_input(&prelude->descriptors, &atom->operands[TW_ATOM_B], product->use.b_is_transposed,
                     product->column_atoms);
    /* A whole stage of multiply-adds would overflow the instruction cache. */
    tw_print(&prelude->descriptors, "%d}; /* %s */\n", atom->is_plain_c ? (atom->k == 1 ? 8 : 2 * atom->k) : 0,
             atom->name);
    emit_cells(&prelude->cells, id, atom);
    tw_print(&prelude->atoms, "    if (product == %d) {\n        ", id);
    (prelude->program->target->is_simulated ? tw_sim_emit_atom : atom->emit)(&prelude->atoms, atom, product->use);
    tw_print(&prelude->atoms, "\n    }\n");
}

/* ---- Epilogues ---- */

void tw_bind_epilogue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count) {
    tw_text *text = &prelude->epilogue, values = {.arena = prelude->arena}, gates = values;
    int words = 0;
    tw_print(text, "#define TW_EACH_TENSOR(X)");
    for (int i = 0; i < count; i++) {
        if (!tw_expression_uses(expression, i)) {
            tw_print(&values, "0, ");
        } else if (operands[i].view) {
            const char *name = numbered(prelude, "TW_OPERAND_", i);
            int tensor = prelude->epilogue_tensors++, gate = tw_expression_gate(expression, i);
            tw_bind_view(prelude, name, &operands[i]);
            tw_print(text, " X(%d, %s)", tensor, name);
            tw_print(&values, "tensors[%d], ", tensor);
            words += (int)tw_ceil_div((int64_t)tw_dtype_size(operands[i].dtype), 2) +
                     (tw_access_vector(&operands[i], TW_COLUMN) == 1);
            if (gate >= 0) tw_print(&gates, "    if (tensor == %d) return args->scalar%d != 0;\n", tensor, gate);
        } else {
            tw_bind_scalar(prelude, numbered(prelude, "scalar", i), i);
            tw_print(&values, "args->scalar%d, ", i);
        }
    }
    tw_print(text, "\n#define TW_EPILOGUE_WORDS %d\n\n", words);
    tw_print(text, "TW_DEVICE bool tw_epilogue_needs(const tw_args *args, int tensor) {\n%s    return true;\n}\n\n",
             tw_text_string(&gates));
    tw_print(text, "TW_DEVICE tw_result tw_epilogue(const tw_args *args, tw_sum sum, const tw_real *tensors) {\n");
    if (!expression || tw_expression_is_identity(expression)) {
        tw_print(text, "    return (tw_result)sum;\n}\n");
        return;
    }
    tw_print(text, "    const tw_real value = (tw_real)sum, operand[] = {%s0};\n    return ", tw_text_string(&values));
    tw_expression_emit(text, expression);
    tw_print(text, ";\n}\n");
}

void tw_bind_prologue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count) {
    tw_text views = {.arena = prelude->arena}, values = views, *text = &prelude->descriptors;
    int tensors = 0;
    for (int i = 0; i < count; i++) {
        const char *name = numbered(prelude, operands[i].view ? "TW_PROLOGUE_OPERAND_" : "prologue_scalar", i);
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
