/* Sharing out tensor memory, and adding the wave that issues a pipeline's multiplies: kernels/tile/tensor_memory.h. */
#include "builder/builder.h"

enum { FEWEST_COLUMNS = 32, LEDGER_BARRIERS = 4, BARRIER_BYTES = 8, ATOM_DEPTH_COLUMNS = 8 };

void tw_add_issuer(tw_builder *builder, tw_crew_entry *crew) {
    tw_text route = {.arena = builder->program->arena};
    tw_print(&route, "TW_ISSUER %s", crew->is.name);
    crew->issuer_waves = 1;
    tw_add_crew(builder, (tw_kernel_crew){"TW_ISSUER", .waves = 1})->issues = true;
    tw_add_ring(builder, (tw_kernel_ring){"TW_SUMS_RING", tw_text_string(&route), .stages = TW_SUM_BUFFERS});
}

bool tw_has_issuers(const tw_builder *builder) {
    TW_EACH_ENTRY(builder, crew, crews, it) if (it->issues) return true;
    return false;
}

/* Over all teams and buffers, for so many columns of one row atom. */
static int times_parts(const tw_sums_entry *sums, int columns) {
    int buffers = sums->crew->issuer_waves ? TW_SUM_BUFFERS : sums->crew->is.copies;
    return sums->is_unused ? 0 : buffers * sums->row_teams * sums->column_teams * tw_row_atoms(sums) * columns;
}

int tw_sums_columns(const tw_sums_entry *it) {
    return it->atom && it->atom->kind ? times_parts(it, tw_column_atoms(it) * it->atom->n) : 0;
}

int tw_operand_columns(const tw_product_entry *it) {
    if (!it->sums->atom || !it->atom.kind || !(it->a.sums || it->holds_a)) return 0;
    return times_parts(it->sums, tw_operand_side(it->b, true) / it->atom.k * ATOM_DEPTH_COLUMNS);
}

bool tw_is_all_in_tensor_memory(const tw_builder *builder) {
    TW_EACH_ENTRY(builder, sums, sums, it) if (!it->atom->kind) return false;
    return true;
}

/* With an issuer, rings tell crews when their sums are ready. */
static int ledger_bytes(const tw_builder *builder, const tw_crew_entry *crew) {
    int last_id = 0;
    TW_EACH_ENTRY(builder, sums, sums, it) if (it->crew == crew && it->id) last_id = it->id;
    return last_id && !tw_has_issuers(builder) ? LEDGER_BARRIERS * BARRIER_BYTES + 4 * crew->is.waves * (1 + last_id)
                                               : 0;
}

int tw_allot_columns(tw_builder *builder) {
    int used = 0, ids = 0, bytes = 0;
    TW_EACH_ENTRY(builder, sums, sums, it) {
        if (!it->atom->kind) continue;
        it->id = ++ids, it->column = used;
        it->crew->teams = tw_has_issuers(builder) ? 0 : it->row_teams * it->column_teams;
        used += tw_sums_columns(it);
    }
    TW_EACH_ENTRY(builder, product, products, it) {
        builder->is_paired |= it->atom.is_paired;
        if (it->holds_a && it->atom.kind) it->a_column = used, used += tw_operand_columns(it);
    }
    if (used > TW_TENSOR_MEMORY_COLUMNS)
        tw_arena_fail(builder->program->arena, TW_UNSUPPORTED,
                      "the sums take %d columns of tensor memory, which has %d", used, TW_TENSOR_MEMORY_COLUMNS);
    for (builder->tensor_columns = used ? FEWEST_COLUMNS : 0; builder->tensor_columns < used;)
        builder->tensor_columns *= 2;
    TW_EACH_ENTRY(builder, crew, crews, it) {
        it->ledger_bytes = ledger_bytes(builder, it);
        bytes += it->is.copies * it->ledger_bytes;
    }
    return bytes;
}

void tw_place_ledgers(tw_builder *builder, tw_prelude *prelude) {
    if (!builder->tensor_columns) return;
    builder->has_barriers = true;
    TW_EACH_ENTRY(builder, crew, crews, it)
    if (it->ledger_bytes) it->ledger = tw_reserve_shared(prelude, it->is.copies * it->ledger_bytes, BARRIER_BYTES);
    tw_bind_constant(prelude, "TW_TENSOR_BASE", tw_reserve_shared(prelude, 4, 16));
    tw_bind_constant(prelude, "TW_TENSOR_COLUMNS", builder->tensor_columns);
    tw_bind_constant(prelude, "TW_PAIRED", builder->is_paired);
}
