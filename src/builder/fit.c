/* Fitting a kernel to a target. All of a crew's sums get one kind of atom and one grid of teams, so those with as many
 * rows, or columns, hold them in the same threads. */
#include "builder/builder.h"

#include "core/dtype.h"
#include "core/integer.h"

#include <string.h>

enum { WIDEST_WGMMA = 256, LINE_GRAIN = 16, MOST_BUFFERS = 2 };
enum { DETOUR = 1 << 20 }; /* the traffic of sums that must go through shared memory */

/* ---- Tiles, as their tensors suggest ---- */

static void orient(tw_tile_spec *tile, bool is_transposed) {
    tile->box.is_transposed = is_transposed;
    tile->box.slab_bytes = tile->rows == 1 ? tw_tile_line_bytes(tile) : tw_swizzle_for(tw_tile_line_bytes(tile));
}

static void follow_tensor(tw_tile_spec *tile) {
    const int bytes = (int)tw_dtype_size(tw_tile_dtype(tile));
    orient(tile, tile->geometry && tw_line_mode(tile->geometry) == TW_ROW && tile->rows * bytes % LINE_GRAIN == 0);
}

static void shape_tile(tw_builder *builder, tw_tile_entry *it) {
    tw_tile_spec *tile = &it->spec;
    const tw_geometry *tensor = tile->geometry;
    int bytes = (int)tw_dtype_size(tw_tile_dtype(tile));
    if (tensor) tile->view = tw_merge_modes(tensor);
    if (it->sums) return;
    if (tile->rows < 1 || tile->columns < 1) tw_refuse(builder, "tile %s needs rows and columns", it->is.name);
    follow_tensor(tile);
    if (tw_tile_line_bytes(tile) % LINE_GRAIN)
        tw_refuse(builder, "a row of tile %s is %d bytes; it must be a multiple of %d", it->is.name,
                  tw_tile_line_bytes(tile), LINE_GRAIN);
    if (tensor &&
        (bytes < tensor->planned.element_bytes || (it->is.is_sent && tw_tile_dtype(tile) != tensor->access.dtype)))
        tw_refuse(builder, "tile %s cannot be %s, since its tensor is %s", it->is.name,
                  tw_dtype_name(tw_tile_dtype(tile)), tw_dtype_name(tensor->access.dtype));
}

/* ---- Atoms ---- */

/* In the order of preference. */
typedef enum family { TCGEN05_128, TCGEN05_64, WGMMA, AMD_PERMUTED, ONE_WAVE, FAMILIES } family;

static tw_dtype b_dtype(const tw_product_entry *it) { return tw_tile_dtype(&it->b.tile->spec); }
static tw_dtype a_dtype(const tw_product_entry *it) {
    return it->a.sums ? b_dtype(it) : tw_tile_dtype(&it->a.tile->spec);
}

static bool find_atom(const tw_builder *builder, family kind, tw_dtype a, tw_dtype b, int columns, int depth,
                      tw_atom *atom) {
    const tw_target *target = builder->program->target;
    if (kind == AMD_PERMUTED) return tw_amd_atom(target, a, b, 32, TW_FORM_PERMUTED, depth, atom);
    if (kind == ONE_WAVE)
        return tw_amd_atom(target, a, b, 16, TW_FORM_SWAPPED, depth, atom) ||
               tw_wave_atom(target, a, b, builder->precision, atom);
    if (kind == WGMMA ? !tw_has(target, TW_HAS_WGMMA) || (a == TW_F32 && builder->precision != TW_PRECISION_TF32)
                      : !builder->takes_tensor_memory || !tw_tcgen05_serves(target, a, builder->precision))
        return false;
    for (int parts = (int)tw_ceil_div(columns, WIDEST_WGMMA); parts <= columns / 8; parts++) {
        const tw_tcgen05_shape shape = {kind == TCGEN05_128 ? 128 : 64, columns / parts, false};
        if (columns % parts == 0 && (kind == WGMMA ? tw_wgmma_atom(a, b, shape.n, TW_IN_SHARED, atom)
                                                   : tw_tcgen05_atom(a, b, shape, TW_IN_SHARED, atom)))
            return true;
    }
    return false;
}

/* wgmma reads only 16-bit tiles transposed, in slabs of 32 bytes or more that an atom never starts within. Another tile
 * is turned, unless a second product needs it as it is. */
static bool can_stay_transposed(tw_operand_entry operand, int atom_rows) {
    return tw_dtype_size(tw_tile_dtype(&operand.tile->spec)) == 2 && tw_swizzle_for(atom_rows * 2) >= 32;
}

static bool can_turn(const tw_builder *builder, tw_operand_entry operand) {
    TW_EACH_ENTRY(builder, product, products, other) {
        if (other->a.tile == operand.tile && other->a.is_flipped != operand.is_flipped) return false;
        if (other->b.tile == operand.tile && other->b.is_flipped != operand.is_flipped) return false;
    }
    return !operand.tile->is_shaped && !operand.tile->is.is_sent;
}

static bool suits_wgmma(const tw_builder *builder, tw_operand_entry operand, int atom_rows) {
    return !tw_operand_is_transposed(operand) || can_stay_transposed(operand, atom_rows) || can_turn(builder, operand);
}

static void adapt_to_wgmma(tw_operand_entry operand, int atom_rows) {
    if (!operand.tile || operand.tile->is_shaped) return;
    tw_tile_spec *tile = &operand.tile->spec;
    tile->box.rounds_to_tf32 = tw_tile_dtype(tile) == TW_F32;
    if (!tw_operand_is_transposed(operand)) return;
    if (can_stay_transposed(operand, atom_rows))
        tile->box.slab_bytes = (int)tw_min(tile->box.slab_bytes, tw_swizzle_for(atom_rows * 2));
    else
        orient(tile, operand.is_flipped);
}

static bool spreads_alike(const tw_atom *one, const tw_atom *other) {
    const tw_distribution *a = &one->operands[TW_ATOM_D], *b = &other->operands[TW_ATOM_D];
    return one->m == other->m && (one->is_async || one->n == other->n) && a->dtype == b->dtype &&
           memcmp(a->thread, b->thread, sizeof a->thread) == 0;
}

/* Those of the crews that are fitted so far. */
static bool fits_tensor_memory(const tw_builder *builder) {
    int columns = 0;
    TW_EACH_ENTRY(builder, sums, sums, it) columns += tw_sums_columns(it);
    TW_EACH_ENTRY(builder, product, products, it) columns += tw_operand_columns(it);
    return columns <= TW_TENSOR_MEMORY_COLUMNS;
}

/* Gives the crew's products their atoms, and its sums their grid. Returns what the teams then read of shared memory for
 * each step of depth, or 0 if they do not fit. */
static int64_t try_grid(tw_builder *builder, const tw_crew_entry *crew, family kind, int column_teams) {
    const tw_atom *first = NULL;
    int64_t traffic = 1;
    TW_EACH_ENTRY(builder, sums, sums, it) if (it->crew == crew) it->atom = NULL;
    TW_EACH_ENTRY(builder, product, products, it) {
        tw_sums_entry *sums = it->sums;
        const tw_atom *atom = &it->atom;
        int depth = tw_operand_side(it->b, true), columns = sums->is.columns / column_teams;
        if (sums->crew != crew) continue;
        if (kind == ONE_WAVE && it->a.sums && depth % 16 == 0) depth = 16; /* as deep as an atom of sums is wide */
        if (!find_atom(builder, kind, a_dtype(it), b_dtype(it), columns, depth, &it->atom) || depth % atom->k) return 0;
        if (!first) first = atom;
        if (!spreads_alike(first, atom) || (sums->atom && sums->atom->n != atom->n)) return 0;
        if (atom->is_async && !(suits_wgmma(builder, it->a, atom->m) && suits_wgmma(builder, it->b, atom->n))) return 0;
        sums->atom = atom;
        int rows = sums->is.rows * atom->waves * column_teams / crew->is.waves;
        traffic += atom->is_async ? rows / atom->m * (atom->m + columns) : rows + columns;
        if (column_teams > 1 && (it->a.sums || sums->is.joins_rows)) traffic += DETOUR;
    }
    if (!first || crew->is.waves % (first->waves * column_teams) || (first->is_async && crew->parent)) return 0;
    TW_EACH_ENTRY(builder, sums, sums, it) {
        if (it->crew != crew) continue;
        if (!it->atom) { /* no product adds to them */
            tw_atom *own = TW_NEW(builder->program->arena, tw_atom, 1);
            const tw_dtype a = first->operands[TW_ATOM_A].dtype, b = first->operands[TW_ATOM_B].dtype;
            if (!own || !find_atom(builder, kind, a, b, it->is.columns / column_teams, first->k, own)) return 0;
            it->atom = own;
        }
        it->column_teams = column_teams;
        it->row_teams = crew->is.waves / first->waves / column_teams;
        if (it->is.rows % (it->row_teams * it->atom->m) || it->is.columns % (column_teams * it->atom->n)) return 0;
    }
    return fits_tensor_memory(builder) ? traffic : 0;
}

static void fit_crew(tw_builder *builder, const tw_crew_entry *crew, const tw_sums_entry *named) {
    bool multiplies = false;
    TW_EACH_ENTRY(builder, product, products, it) multiplies |= it->sums->crew == crew;
    if (!multiplies)
        tw_refuse(builder, "crew %s needs a product, whose atom spreads its sums %s", crew->is.name, named->is.name);
    int64_t least = 0;
    family best_kind = WGMMA;
    int best_teams = 0;
    /* A later family is taken only if it fits where the earlier do not, or spares AMD's large atom a detour. */
    for (family kind = 0; kind < FAMILIES && (!least || (least >= DETOUR && best_kind > WGMMA)); kind++) {
        for (int teams = 1; teams <= crew->is.waves; teams++) {
            int64_t traffic = try_grid(builder, crew, kind, teams);
            if (traffic && (!least || traffic < least)) least = traffic, best_kind = kind, best_teams = teams;
        }
    }
    if (least && try_grid(builder, crew, best_kind, best_teams)) return;
    tw_arena_fail(
        builder->program->arena, TW_UNSUPPORTED,
        "%s has no matrix atom for the types and depths of the products of crew %s that spreads all its sums, "
        "such as %s of %dx%d, evenly over %d waves",
        builder->program->target->name, crew->is.name, named->is.name, named->is.rows, named->is.columns,
        crew->is.waves);
}

/* ---- Products ---- */

static void check_shapes(tw_builder *builder, const tw_product_entry *it) {
    const tw_kernel_sums *sums = &it->sums->is;
    int rows = tw_operand_side(it->a, false), columns = tw_operand_side(it->b, false);
    if (rows != sums->rows || columns != sums->columns || tw_operand_side(it->a, true) != tw_operand_side(it->b, true))
        tw_refuse(builder, "product %s cannot make %s, of %dx%d, from %s, of %dx%d, and the transpose of %s, of %dx%d",
                  it->is.name, sums->name, sums->rows, sums->columns, it->is.a, rows, tw_operand_side(it->a, true),
                  it->is.b, columns, tw_operand_side(it->b, true));
    if (it->a.sums && it->a.sums->crew != it->sums->crew)
        tw_refuse(builder, "product %s takes the sums %s of another crew; pass them on in a tile", it->is.name,
                  it->is.a);
}

/* Does every thread hold the same cells of A as of the sums, in the same order? Cells are sums of a thread's part and
 * an element's, so it is enough to vary one at a time. */
static bool lines_up(const tw_sums_entry *sums, const tw_atom *atom) {
    const tw_distribution *a = &atom->operands[TW_ATOM_A], *d = &sums->atom->operands[TW_ATOM_D];
    int elements = tw_digits_extent(a->element), values = tw_digits_extent(d->element);
    int threads = tw_digits_extent(d->thread), count = tw_column_atoms(sums) * values;
    if (sums->column_teams > 1 || tw_dtype_size(a->dtype) != 2 || count != sums->is.columns / atom->k * elements)
        return false;
    for (int step = 0; step < threads + count; step++) {
        int thread = step < threads ? step : 0, i = step < threads ? 0 : step - threads, a_cell[2], d_cell[2];
        tw_distribution_cell(a, thread, i % elements, &a_cell[0], &a_cell[1]);
        tw_distribution_cell(d, thread, i % values, &d_cell[0], &d_cell[1]);
        if (a_cell[0] != d_cell[0] || a_cell[1] + i / elements * atom->k != d_cell[1] + i / values * sums->atom->n)
            return false;
    }
    return true;
}

/* Without ldmatrix, an operand is read best along its depth. */
static void turn_to_depth(const tw_builder *builder, tw_operand_entry operand) {
    if (!tw_has(builder->program->target, TW_HAS_LDMATRIX) && tw_operand_is_transposed(operand) &&
        can_turn(builder, operand))
        tw_turn_tile(&operand.tile->spec);
}

static void fit_product(const tw_builder *builder, tw_product_entry *it) {
    turn_to_depth(builder, it->a), turn_to_depth(builder, it->b);
    if (it->atom.is_async) adapt_to_wgmma(it->a, it->atom.m), adapt_to_wgmma(it->b, it->atom.n);
    if (!it->a.sums) return;
    tw_atom held = it->atom;
    if (held.kind)
        tw_tcgen05_atom(a_dtype(it), b_dtype(it), (tw_tcgen05_shape){held.m, held.n, false}, TW_IN_TENSOR_MEMORY,
                        &held);
    else if (held.is_async)
        tw_wgmma_atom(a_dtype(it), b_dtype(it), held.n, TW_IN_REGISTERS, &held);
    it->holds_a = lines_up(it->a.sums, &held);
    if (it->holds_a) it->atom = held;
    it->rounded = (tw_tile_spec){.dtype = a_dtype(it), .rows = it->a.sums->is.rows, .columns = it->a.sums->is.columns};
    it->rounded.box.rounds_to_tf32 = held.is_async && a_dtype(it) == TW_F32;
    orient(&it->rounded, false);
}

/* ---- Movers ---- */

static void fit_store(tw_builder *builder, tw_tile_entry *it) {
    const tw_target *target = builder->program->target;
    tw_tile_spec *tile = &it->spec, given = *tile;
    const char *refusal = tw_shape_subtile(target, given.geometry, tw_line_mode(given.geometry) == TW_ROW,
                                           it->sums->atom, tw_column_atoms(it->sums), NULL, tile);
    if (it->is.adds && given.geometry->access.dtype != TW_F32)
        tw_refuse(builder, "tile %s adds, so its tensor must be f32", it->is.name);
    /* Without buffers, lanes store what they hold. That leaves AMD's small shared memory to the other tiles. */
    if (refusal || it->is.adds || it->is.is_direct || !tw_has(target, TW_HAS_MBARRIER)) {
        *tile = (tw_tile_spec){given.geometry, .rows = 1, .columns = LINE_GRAIN,
                               .box = {.slab_bytes = LINE_GRAIN, .is_store = true}};
    } else {
        int subtiles = tw_row_atoms(it->sums) * tw_column_atoms(it->sums) * it->sums->atom->n / tile->columns;
        tile->buffers = tile->by_tma ? (int)tw_min(subtiles, MOST_BUFFERS) : 1;
        tile->deferred = tile->by_tma ? (int)tw_min(subtiles, given.deferred) : 0;
    }
    tile->view = given.view, tile->has_expression = given.has_expression, tile->adds = it->is.adds;
}

/* A tile that is sent from the memory of one like it has that one's layout, so it can send what was loaded there. */
static void follow_reused(const tw_builder *builder, tw_tile_entry *it) {
    tw_tile_spec *tile = &it->spec;
    const tw_tile_spec *other = &it->reused->spec;
    TW_EACH_ENTRY(builder, product, products, user) if (user->a.tile == it || user->b.tile == it) return;
    if (tile->rows != other->rows || tile->columns != other->columns || tw_tile_dtype(tile) != tw_tile_dtype(other))
        return;
    tile->box.is_transposed = other->box.is_transposed;
    tile->box.slab_bytes = other->box.slab_bytes;
}

static bool suits_tma(const tw_target *target, tw_tile_spec *tile) {
    bool is_im2col = false;
    tile->box.lines = tw_box_lines(tile);
    return tw_has(target, TW_HAS_TMA) && tw_tile_dtype(tile) == tile->geometry->access.dtype &&
           !tw_map_refusal(tile->geometry, &tile->box, &is_im2col) && !is_im2col;
}

bool tw_loads_by_tma(const tw_target *target, tw_kernel_tile tile, const tw_geometry *tensor) {
    tw_tile_spec spec = {tensor, .dtype = tile.dtype, .rows = tile.rows, .columns = tile.columns,
                         .strip_rows = tile.strip_rows};
    if (!tensor) return false;
    follow_tensor(&spec);
    return suits_tma(target, &spec) && !(spec.strip_rows && spec.box.is_transposed);
}

/* TMA fills only stages, since their barriers count its bytes. */
static void fit_mover(tw_builder *builder, tw_tile_entry *it) {
    tw_tile_spec *tile = &it->spec;
    tile->box.is_store = it->is.is_sent;
    tile->strip_rows = it->is.strip_rows;
    tile->by_tma = suits_tma(builder->program->target, tile) && (it->ring || it->is.is_sent);
    if (!tile->by_tma) tile->sharers = 1;
    if (tile->strip_rows && (!tile->by_tma || tile->box.is_transposed || tile->box.is_store || tile->strip_rows % 8 ||
                             tile->strip_rows < 0 || tile->rows % tile->strip_rows))
        tw_arena_fail(builder->program->arena, TW_UNSUPPORTED,
                      "tile %s has strips, so TMA must load it by rows, and their rows must divide its own in eights",
                      it->is.name);
}

void tw_fit_kernel(tw_builder *builder) {
    const tw_arena *arena = builder->program->arena;
    TW_EACH_ENTRY(builder, tile, tiles, it) if (!it->is_shaped) shape_tile(builder, it);
    TW_EACH_ENTRY(builder, product, products, it) if (!it->sums->atom) check_shapes(builder, it);
    TW_EACH_ENTRY(builder, sums, sums, it) if (!it->atom && arena->status == TW_OK) fit_crew(builder, it->crew, it);
    if (arena->status != TW_OK) return;
    TW_EACH_ENTRY(builder, sums, sums, it) {
        if (it->atom->operands[TW_ATOM_D].dtype != builder->sums->atom->operands[TW_ATOM_D].dtype)
            tw_refuse(builder, "the sums %s and %s would differ in type", builder->sums->is.name, it->is.name);
    }
    TW_EACH_ENTRY(builder, product, products, it) fit_product(builder, it);
    TW_EACH_ENTRY(builder, tile, tiles, it) {
        if (!it->is_shaped && it->sums) fit_store(builder, it);
        if (!it->is_shaped && it->is.is_sent && it->reused) follow_reused(builder, it);
        if (!it->is_shaped && !it->sums && it->spec.geometry) fit_mover(builder, it);
        it->spec.is_clipped = it->is.is_clipped;
        if (!it->ring || !it->spec.geometry || it->is_absent) continue;
        it->ring->has_tma |= it->spec.by_tma && !it->is.is_sent;
        it->ring->gathers |= !it->spec.by_tma && !it->is.is_sent;
        it->ring->is_multicast |= it->spec.sharers > 1;
    }
}
