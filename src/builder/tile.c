#include "builder/tile.h"

#include "core/integer.h"

enum { WIDEST_ACCESS = 16, WIDEST_SWIZZLE = 128, MOST_SUBTILE_COLUMNS = 64 };
enum { TF32 = 32 }; /* TW_TF32 of kernels/tile/types.h */

/* ---- Shapes ---- */

static bool has_runs(const tw_geometry *geometry, tw_mode mode) {
    return tw_mode_is_contiguous(geometry, mode) || tw_access_vector(&geometry->access, geometry->inner_axis[mode]) > 1;
}

tw_mode tw_line_mode(const tw_geometry *geometry) {
    return !has_runs(geometry, TW_COLUMN) && has_runs(geometry, TW_ROW) ? TW_ROW : TW_COLUMN;
}

int tw_swizzle_for(int line_bytes) { return (int)tw_power_of_two_factor(line_bytes, WIDEST_SWIZZLE); }

tw_dtype tw_tile_dtype(const tw_tile_spec *tile) {
    return tile->dtype || !tile->geometry ? tile->dtype : tile->geometry->access.dtype;
}

static int element_bytes(const tw_tile_spec *tile) {
    return tile->dtype || !tile->geometry ? (int)tw_dtype_size(tile->dtype) : tile->geometry->planned.element_bytes;
}

static int lines_of(const tw_tile_spec *tile) { return tile->box.is_transposed ? tile->columns : tile->rows; }

int tw_tile_line_bytes(const tw_tile_spec *tile) {
    return (tile->box.is_transposed ? tile->rows : tile->columns) * element_bytes(tile);
}

int tw_layout_bytes(const tw_tile_spec *tile) {
    return (lines_of(tile) == 1 ? 1 : (int)tw_round_up(lines_of(tile), 8)) * tw_tile_line_bytes(tile);
}

int tw_tile_bytes(const tw_tile_spec *tile) { return (int)tw_round_up(tw_layout_bytes(tile), TW_TILE_ALIGNMENT); }

void tw_turn_tile(tw_tile_spec *tile) {
    int bytes = element_bytes(tile);
    if (!tile->geometry || bytes > 2 || tw_tile_dtype(tile) != tile->geometry->access.dtype) return;
    if (lines_of(tile) * bytes % WIDEST_ACCESS) return;
    tile->turns = !tile->turns, tile->box.is_transposed = !tile->box.is_transposed;
    tile->box.slab_bytes = tw_swizzle_for(tw_tile_line_bytes(tile));
}

int tw_box_lines(const tw_tile_spec *tile) {
    int sharers = (int)tw_max(tile->sharers, 1);
    if (tile->strip_rows) return tile->strip_rows;
    return tw_tile_line_bytes(tile) % (sharers * tile->box.slab_bytes) ? lines_of(tile) / sharers : lines_of(tile);
}

/* A subtile is a wave's rows of one atom, by as many columns as fill a slab. */
const char *tw_shape_subtile(const tw_target *target, const tw_geometry *out, bool is_transposed, const tw_atom *atom,
                             int column_atoms, const int *patch, tw_tile_spec *tile) {
    int bytes = out->planned.element_bytes, rows = atom->m / atom->waves, width = column_atoms * atom->n;
    int columns = is_transposed ? (int)tw_power_of_two_factor(width, MOST_SUBTILE_COLUMNS)
                                : tw_swizzle_for(width * bytes) / bytes;
    if (is_transposed && bytes == 2 && columns == 16 && atom->is_async) columns = width; /* each send takes a fence */
    if (!atom->is_async) columns = (int)tw_max(columns, atom->n);
    int line_bytes = (is_transposed ? rows : columns) * bytes;
    if (line_bytes < WIDEST_ACCESS) return "its tile is too narrow for an output of this type";
    *tile = (tw_tile_spec){
        .geometry = out,
        .rows = rows,
        .columns = columns,
        .box = {.is_transposed = is_transposed,
                .slab_bytes = tw_swizzle_for(line_bytes),
                .lines = is_transposed ? columns : rows,
                .is_store = true,
                .patch = patch},
    };
    bool is_im2col = false;
    tile->by_tma = tw_has(target, TW_HAS_TMA) && !(is_transposed && patch) && line_bytes == tile->box.slab_bytes &&
                   !tw_map_refusal(out, &tile->box, &is_im2col);
    return NULL;
}

/* ---- The descriptor, and the generated functions behind it ---- */

/* AMD's buffer loads reach 2 GiB from a base, here the view's lowest address. Larger views keep to 64-bit addresses. */
static bool emit_buffer(tw_prelude *prelude, int id, const tw_access *access, tw_term offset) {
    int64_t low, high, bytes = (int64_t)tw_dtype_size(access->dtype);
    tw_term_bounds(offset, &low, &high);
    if (low < INT32_MIN || high > INT32_MAX) return false;
    int64_t first = -tw_round_up(tw_max(-low, 0) * bytes, WIDEST_ACCESS);
    if (high * bytes + WIDEST_ACCESS - first > INT32_MAX) return false;
    tw_bind_pointer(prelude, tw_numbered(prelude, "buffer", id),
                    (tw_address){access->address.buffer, access->address.bytes + first});
    tw_print(&prelude->places, "    if (view == %d) place.is_buffered = true, place.buffer = args->buffer%d;\n", id,
             id);
    return true;
}

/* TMA clips a store along the map's own axes, but a corner past the view's end could land inside its folded one.
 * So such a view's place says just whether a corner is within the extents. */
static void emit_bounds(tw_prelude *prelude, const char *name, int id, const tw_view *view) {
    tw_bind_slot(prelude, tw_numbered(prelude, "rows", id), TW_SLOT_I64, tw_extent(view, TW_ROW));
    tw_bind_slot(prelude, tw_numbered(prelude, "columns", id), TW_SLOT_I64, tw_extent(view, TW_COLUMN));
    tw_print(
        &prelude->places,
        "    if (view == %d) /* %s */\n        place.valid = at[1] < (tw_index)args->rows%d && at[2] < (tw_index)args->columns%d;\n",
        id, name, id, id);
}

static void emit_box(tw_prelude *prelude, const char *name, int id, const tw_map_plan *map, const tw_tile_spec *tile,
                     bool trims) {
    bool has_edge = trims && !tile->box.is_transposed;
    static const char *const at[] = {"box.at[0]", "box.at[1]", "box.at[2]", "box.at[3]", "box.at[4]"};
    static const char *const tap[] = {"box.tap[0]", "box.tap[1]", "box.tap[2]"};
    tw_result results[TW_COUNT(at) + TW_COUNT(tap)];
    int count = 0;
    for (int i = 0; i < map->layout.rank; i++) results[count++] = (tw_result){at[i], map->at[i]};
    for (int i = 0; i < TW_COUNT(tap); i++)
        if (map->tap[i]) results[count++] = (tw_result){tap[i], map->tap[i]};
    tw_print(&prelude->maps, "    tw_map map%d[%d];\n", id, 1 + has_edge);
    tw_add_field(prelude, NULL, NULL, (tw_field){.kind = TW_FIELD_MAP, .map = map});
    if (has_edge) tw_add_field(prelude, NULL, NULL, (tw_field){.kind = TW_FIELD_EDGE_MAP, .map = map});
    tw_print(&prelude->boxes, "    if (view == %d) { /* %s */\n    box.map = args->map%d;\n", id, name, id);
    tw_emit(&prelude->boxes, &prelude->slots, results, count);
    if (trims) { /* a slot of its own: views share theirs in a range, and the source must not show whether it is one */
        tw_bind_slot(prelude, tw_numbered(prelude, "rows", id), TW_SLOT_I64, map->rows);
        tw_print(&prelude->boxes, "    box.rows = (tw_index)args->rows%d;\n", id);
    }
    tw_bind_slot(prelude, tw_numbered(prelude, "evicts_first", id), TW_SLOT_I32,
                 tw_term_argument(prelude->arena, tile->evicts_first));
    tw_print(&prelude->boxes, "    box.evicts_first = args->evicts_first%d;\n    }\n", id);
}

/* Where TMA does not round to tf32, whoever writes the tile does. */
void tw_print_layout(tw_text *text, const char *opening, const tw_tile_spec *tile) {
    int dtype = tile->box.rounds_to_tf32 && !tile->by_tma ? TF32 : (int)tw_tile_dtype(tile);
    TW_PRINT_FIELDS(text, opening, "}", {"rows", tile->rows}, {"columns", tile->columns}, {"dtype", dtype},
                    {"bytes", element_bytes(tile)}, {"swizzle", tile->box.slab_bytes},
                    {"is_transposed", tile->box.is_transposed});
}

/* The views of a tile that has a tensor. Lanes use the second, which is the first unless TMA moves the tile. */
typedef struct travel {
    int id, lanes_id, vector;
    const tw_map_plan *map;
    bool is_separable, steps_are_runs;
} travel;

static bool runs_along_rows(const tw_tile_spec *tile) { return tile->box.is_transposed != tile->turns; }

static travel bind_travel(tw_prelude *prelude, const char *name, const tw_tile_spec *tile) {
    tw_access access = tile->geometry->access;
    tw_box_shape box = tile->box;
    access.view = tile->view;
    box.lines = tw_box_lines(tile);
    travel it = {.id = tw_add_view(prelude, access.view), .vector = 1};
    if (tile->by_tma) it.map = tw_map_plan_of(prelude->arena, tile->geometry, &box, access.view);
    if (it.map) emit_box(prelude, name, it.id, it.map, tile, tile->trims && it.map->rows);
    if (it.map && box.is_store) emit_bounds(prelude, name, it.id, access.view);
    if (it.map && !(tile->is_clipped && box.is_store)) return it;

    it.lanes_id = it.map ? tw_add_view(prelude, access.view) : it.id;
    it.vector = tw_access_vector(&access, runs_along_rows(tile) ? TW_ROW : TW_COLUMN);
    it.vector = (int)tw_min(it.vector, WIDEST_ACCESS / element_bytes(tile));
    if (runs_along_rows(tile) && tile->is_clipped) it.vector = 1;
    tw_term offset = tw_emit_place(prelude, name, it.lanes_id, &access);
    if (box.is_store || !tw_has(prelude->program->target, TW_HAS_BUFFER_LOADS)) return it;
    it.is_separable = emit_buffer(prelude, it.id, &access, offset) && tw_term_separates(offset, TW_ROW, TW_COLUMN);
    /* A depth that steps evenly is cheap as it is, and another length of it should not need another kernel. */
    it.steps_are_runs = it.is_separable && !runs_along_rows(tile) && !tw_term_step(offset, TW_COLUMN) &&
                        tw_view_vector(access.view, TW_COLUMN, tile->columns) == tile->columns;
    return it;
}

void tw_bind_tile(tw_prelude *prelude, const char *name, const tw_tile_spec *tile) {
    tw_text *text = &prelude->descriptors;
    travel it = tile->geometry ? bind_travel(prelude, name, tile) : (travel){.id = -1};
    tw_dtype dtype = tile->geometry ? tile->geometry->access.dtype : tile->dtype;
    tw_print(text, "TW_CONSTANT tw_tile %s = {.view = ", name);
    tw_print_view(text, it.id, dtype, runs_along_rows(tile) ? 1 : it.vector, -1, false);
    tw_print_layout(text, ",\n    .layout = {", tile);
    tw_print(text, ",\n    .offset = %d, .ring = %d, .mover = %s", tile->offset, tile->ring,
             !it.map                    ? "TW_BY_LANES"
             : it.map->layout.is_im2col ? "TW_BY_IM2COL"
                                        : "TW_BY_BOX");
    TW_PRINT_FIELDS(text, ", ", "", {"vector", it.vector}, {"map_rank", it.map ? it.map->layout.rank : 0},
                    {"strip_rows", tile->strip_rows}, {"sharers", (int)tw_max(tile->sharers, 1)});
    if (tile->patches.box_lines)
        TW_PRINT_FIELDS(text, ", .patches = {", "}", {"group_lines", tile->patches.group_lines},
                        {"block_lines", tile->patches.block_lines}, {"box_lines", tile->patches.box_lines});
    TW_PRINT_FIELDS(text, ", ", "", {"turns", tile->turns}, {"is_separable", it.is_separable},
                    {"steps_are_runs", it.steps_are_runs});
    TW_PRINT_FIELDS(text, ", ", "", {"trims", tile->trims && it.map && it.map->rows},
                    {"has_expression", tile->has_expression}, {"stores", tile->box.is_store}, {"crew", tile->crew},
                    {"buffers", tile->buffers}, {"deferred", tile->deferred}, {"defers_sums", tile->defers_sums},
                    {"adds", tile->adds}, {"is_clipped", tile->is_clipped});
    if (it.map && tile->is_clipped && tile->box.is_store) {
        tw_print(text, ", .addresses = ");
        tw_print_view(text, it.lanes_id, dtype, it.vector, -1, false);
    }
    TW_PRINT_FIELDS(text, ", ", "", {"is_halved", tile->is_halved});
    tw_print(text, "};\n");
}
