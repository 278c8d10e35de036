/* Writing a kernel's descriptors (kernels/tile/types.h). Fields are named, and those that are zero left out. */
#include "builder/builder.h"

#include "core/dtype.h"
#include "core/integer.h"

enum { WIDEST_ACCESS = 16 };

static void print_crew(tw_text *text, const tw_crew_entry *it) {
    TW_PRINT_FIELDS(text, "{", "}", {"id", it->id}, {"first_wave", it->first_wave}, {"waves", it->is.waves},
                    {"copies", it->is.copies}, {"spare_waves", it->spare_waves}, {"registers", it->is.registers},
                    {"gains_registers", it->gains_registers}, {"alternates", it->is.alternates},
                    {"barrier", it->barrier}, {"turns", it->turns}, {"issues", it->issues},
                    {"issuer_waves", it->issuer_waves}, {"teams", it->teams}, {"ledger", it->ledger},
                    {"ledger_bytes", it->ledger_bytes});
}

static int ring_id(const tw_builder *builder, const tw_ring_entry *it) {
    return it ? (int)(it - builder->rings) + 1 : 0;
}

static void print_ring(tw_text *text, const tw_builder *builder, const tw_ring_entry *it) {
    int load_waves = it->has_tma && !it->gathers ? 1 : it->loader->is.waves, waves[TW_MOST_LEGS] = {0};
    int paired_legs = 0;
    for (int leg = 0; leg < it->legs; leg++) {
        TW_EACH_ENTRY(builder, crew, crews, crew) {
            int each = leg == 0 && crew == it->loader ? load_waves : crew->is.waves;
            if (!(it->crews[leg] >> crew->id & 1)) continue;
            waves[leg] += each * (crew->is.alternates ? 1 : crew->is.copies);
            if (builder->is_paired && !crew->issues && (leg || !it->has_tma)) paired_legs |= 1 << leg;
        }
    }
    TW_PRINT_FIELDS(text, "{", "", {"id", ring_id(builder, it)}, {"stages", it->is.stages},
                    {"stage_bytes", it->stage_bytes}, {"offset", it->offset}, {"barriers", it->barriers},
                    {"legs", it->legs});
    tw_print(text, ",\n    .crews = {%d, %d, %d, %d}, .waves = {%d, %d, %d, %d}", (int)it->crews[0], (int)it->crews[1],
             (int)it->crews[2], (int)it->crews[3], waves[0], waves[1], waves[2], waves[3]);
    TW_PRINT_FIELDS(text, ", ", "}", {"loader", it->loader->id}, {"load_waves", load_waves},
                    {"load_turns", it->load_turns}, {"gathers", it->gathers}, {"is_multicast", it->is_multicast},
                    {"is_touched", it->has_tma && !it->is_untouched}, {"paired_legs", paired_legs});
}

static void print_sums(tw_text *text, const tw_sums_entry *it) {
    const tw_atom *atom = it->atom;
    const tw_digit *elements = atom->operands[TW_ATOM_D].element;
    int rows = 1, run = elements[0].row == 0 && elements[0].column == 1 ? elements[0].extent : 1;
    for (int i = 0; i < TW_MAX_DIGITS && elements[i].extent; i++) rows *= elements[i].row ? elements[i].extent : 1;
    tw_print(text, "{.crew = ");
    print_crew(text, it->crew);
    TW_PRINT_FIELDS(text, ",\n    ", "}", {"atom", it->atom_id}, {"m", atom->m}, {"n", atom->n},
                    {"team_waves", atom->waves}, {"values", tw_digits_extent(elements)}, {"rows", rows}, {"run", run},
                    {"is_async", atom->is_async}, {"row_teams", it->row_teams}, {"column_teams", it->column_teams},
                    {"row_atoms", tw_row_atoms(it)}, {"column_atoms", tw_column_atoms(it)},
                    {"joins_rows", it->is.joins_rows}, {"joins_columns", it->is.joins_columns},
                    {"exchange", it->exchange}, {"exchange_bytes", it->exchange_bytes}, {"id", it->id},
                    {"column", it->column});
}

static void print_input(tw_text *text, const char *opening, const tw_atom *atom, tw_atom_operand side,
                        bool is_transposed, int atoms) {
    const tw_distribution *input = &atom->operands[side];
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
    bool takes_tf32 = input->dtype == TW_F32 && !atom->is_plain_c && !atom->multiplies_in_f32;
    TW_PRINT_FIELDS(text, opening, "}", {"bytes", bytes}, {"is_transposed", is_transposed}, {"elements", elements},
                    {"vector", vector}, {"vector_step", step}, {"by_matrices", by_matrices},
                    {"rounds_to_tf32", takes_tf32 && !atom->is_async});
}

static tw_atom_use use_of(const tw_product_entry *it) {
    return (tw_atom_use){!it->holds_a && tw_operand_is_transposed(it->a), tw_operand_is_transposed(it->b)};
}

static void print_product(tw_text *text, const tw_builder *builder, const tw_product_entry *it) {
    const tw_atom *atom = &it->atom;
    /* A whole stage of multiply-adds would overflow the instruction cache. */
    int unrolled = atom->is_plain_c ? (atom->k == 1 ? 8 : 2 * atom->k) : 0;
    /* With RDNA 3's operands, which are twice as wide, the compiler would read far ahead and spill. */
    const tw_distribution *a = &atom->operands[TW_ATOM_A];
    if (!builder->in_lockstep && tw_dtype_size(a->dtype) == 2 && tw_digits_extent(a->element) > 8) unrolled = atom->k;
    tw_print(text, "{ /* %s */\n    .sums = ", atom->name);
    print_sums(text, it->sums);
    TW_PRINT_FIELDS(text, ",\n    ", "", {"atom", it->atom_id}, {"k", atom->k},
                    {"depth", tw_operand_side(it->b, true)});
    print_input(text, ",\n    .a = {", atom, TW_ATOM_A, use_of(it).a_is_transposed, tw_row_atoms(it->sums));
    print_input(text, ",\n    .b = {", atom, TW_ATOM_B, use_of(it).b_is_transposed, tw_column_atoms(it->sums));
    TW_PRINT_FIELDS(text, ", ", "", {"promoted_depth", tw_atom_promotes(&it->atom) * TW_PROMOTED_DEPTH},
                    {"unrolled_depth", unrolled}, {"reads_ahead", it->reads_ahead}, {"is_grouped", it->is_grouped},
                    {"holds_a", it->holds_a});
    if (it->a.sums) {
        tw_print_layout(text, ",\n    .a_layout = {", &it->rounded);
        TW_PRINT_FIELDS(text, ", ", "", {"a_offset", it->rounded.offset});
    }
    if (atom->kind)
        TW_PRINT_FIELDS(text, ",\n    ", "", {"kind", atom->kind},
                        {"instruction", (int)tw_instruction_descriptor(atom, use_of(it))}, {"a_column", it->a_column});
    tw_print(text, "}");
}

/* For kernels/tile/block.h and crew.h, which walk the lists. */
static void print_lists(const tw_builder *builder, tw_text *text) {
    tw_print(text, "#define TW_EACH_CREW(tw_do)");
    TW_EACH_ENTRY(builder, crew, crews, it) tw_print(text, " tw_do(%s)", it->is.name);
    tw_print(text, "\n#define TW_EACH_RING(tw_do)");
    TW_EACH_ENTRY(builder, ring, rings, it) tw_print(text, " tw_do(%s)", it->is.name);
    tw_print(text, "\n#define TW_EACH_TILE(tw_do)");
    TW_EACH_ENTRY(builder, tile, tiles, it)
    if (it->spec.by_tma && !it->is_absent) tw_print(text, " tw_do(%s)", it->is.name);
    tw_print(text, "\n#define TW_EACH_REGISTER_COUNT(tw_do)");
    int most = 0;
    bool has_issuer = false;
    TW_EACH_ENTRY(builder, crew, crews, it) {
        const tw_crew_entry *same = builder->crews;
        while (same->is.registers != it->is.registers) same++;
        if (it->is.registers && same == it) tw_print(text, " tw_do(%d)", it->is.registers);
        most = (int)tw_max(most, it->is.registers);
        if (!it->issuer_waves) continue;
        most =
            tw_math_registers(builder->program->target, (int)tw_round_up(it->first_wave + it->is.waves + 1, 4), 0, 0);
        has_issuer = true;
    }
    tw_print(text, "\n#define TW_HAS_TILES %d\n#define TW_HAS_BARRIERS %d\n#define TW_IN_LOCKSTEP %d\n",
             builder->tile_count + builder->sums_count > 0, builder->has_barriers, builder->in_lockstep);
    if (has_issuer) tw_print(text, "#define TW_HAS_ISSUER 1\n");
    if (most) tw_print(text, "#define TW_MOST_REGISTERS %d\n", most);
    const tw_product_entry *product = builder->pipeline_product;
    if (product)
        tw_print(text, "#define TW_PIPELINE_RING %s\n#define TW_PIPELINE_PRODUCT %s\n#define TW_PIPELINE_OUT %s\n",
                 product->b.tile->ring->is.name, product->is.name, builder->pipeline_out->is.name);
}

/* A path that a descriptor rules out still takes time to compile, unless a plain constant does too: a quarter of a
 * GEMM's. */
static void print_uses(const tw_builder *builder, tw_text *text) {
    bool gather = false, scatter = false, deferred_sums = false, register_atoms = false, promotion = false;
    TW_EACH_ENTRY(builder, tile, tiles, it) {
        const tw_tile_spec *tile = &it->spec;
        bool by_lanes = !tile->by_tma;
        gather |= by_lanes && !tile->box.is_store;
        scatter |= tile->box.is_store && (by_lanes || tile->is_clipped || (it->sums && !tile->buffers));
        deferred_sums |= tile->defers_sums;
    }
    TW_EACH_ENTRY(builder, product, products, it)
    register_atoms |= !it->atom.is_async, promotion |= tw_atom_promotes(&it->atom);
    tw_print(text,
             "#define TW_USES_GATHER %d\n#define TW_USES_SCATTER %d\n#define TW_USES_DEFERRED_SUMS %d\n"
             "#define TW_USES_REGISTER_ATOMS %d\n#define TW_USES_PROMOTION %d\n",
             gather, scatter, deferred_sums, register_atoms, promotion);
}

#define DESCRIBE(type, it, print) \
    (tw_print(text, "TW_CONSTANT " type " %s = ", (it)->is.name), print, tw_print(text, ";\n"))

void tw_describe_kernel(tw_builder *builder, tw_prelude *prelude) {
    tw_text *text = &prelude->descriptors;
    TW_EACH_ENTRY(builder, product, products, it) {
        it->atom_id = tw_bind_atom(prelude, &it->atom, use_of(it));
        it->sums->atom_id = it->atom_id;
    }
    print_lists(builder, &prelude->constants);
    print_uses(builder, &prelude->constants);
    TW_EACH_ENTRY(builder, crew, crews, it) DESCRIBE("tw_crew", it, print_crew(text, it));
    TW_EACH_ENTRY(builder, ring, rings, it) DESCRIBE("tw_ring", it, print_ring(text, builder, it));
    TW_EACH_ENTRY(builder, tile, tiles, it) {
        it->spec.ring = ring_id(builder, it->ring);
        it->spec.crew = it->sums ? it->sums->crew->id : 0;
        tw_bind_tile(prelude, it->is.name, &it->spec);
    }
    TW_EACH_ENTRY(builder, sums, sums, it) {
        int values = tw_digits_extent(it->atom->operands[TW_ATOM_D].element) * tw_row_atoms(it) * tw_column_atoms(it);
        prelude->most_values = (int)tw_max(prelude->most_values, values);
        if (it->atom_id < 0) it->atom_id = tw_bind_atom(prelude, it->atom, (tw_atom_use){0});
        DESCRIBE("tw_sums", it, print_sums(text, it));
    }
    TW_EACH_ENTRY(builder, product, products, it) DESCRIBE("tw_product", it, print_product(text, builder, it));
}
