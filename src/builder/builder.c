/* Declaring a kernel's parts, and resolving the names between them. */
#include "builder/builder.h"

#include "core/integer.h"

#include <string.h>

tw_builder *tw_new_builder(tw_program *program, int most_entries) {
    tw_arena *arena = program->arena;
    tw_builder *builder = TW_NEW(arena, tw_builder, 1);
    if (!builder) return NULL;
    *builder = (tw_builder){
        .program = program,
        .crews = TW_NEW(arena, tw_crew_entry, most_entries + 1),
        .rings = TW_NEW(arena, tw_ring_entry, most_entries + 1),
        .tiles = TW_NEW(arena, tw_tile_entry, most_entries + 1),
        .sums = TW_NEW(arena, tw_sums_entry, most_entries + 1),
        .products = TW_NEW(arena, tw_product_entry, most_entries + 1),
    };
    return arena->status == TW_OK ? builder : NULL;
}

/* Every entry starts with its name. Returns the number of the one that is the first `length` bytes of `name`, or -1. */
static int number_of(const void *list, size_t size, int count, const char *name, size_t length) {
    for (int i = 0; i < count; i++) {
        const char *own = *(const char *const *)((const char *)list + (size_t)i * size);
        if (strncmp(own, name, length) == 0 && !own[length]) return i;
    }
    return -1;
}

static int find(tw_builder *builder, const void *list, size_t size, int count, const char *kind, const char *user,
                const char *name, size_t length) {
    int number = name ? number_of(list, size, count, name, length) : -1;
    if (number < 0 && !name) tw_refuse(builder, "%s names no %s", user, kind);
    if (number < 0 && name)
        tw_refuse(builder, "%s names the %s \"%.*s\", and there is none", user, kind, (int)length, name);
    return number < 0 ? count : number;
}

#define FIND_PART(kind, list, user, name, length) \
    (&builder->list[find(builder, builder->list, sizeof *builder->list, builder->kind##_count, #kind, user, name, \
                         length)])
#define FIND(kind, list, user, name) FIND_PART(kind, list, user, name, (name) ? strlen(name) : 0)

tw_crew_entry *tw_add_crew(tw_builder *builder, tw_kernel_crew crew) {
    tw_crew_entry *parent = crew.within ? FIND(crew, crews, crew.name, crew.within) : NULL;
    tw_crew_entry *it = &builder->crews[builder->crew_count];
    if (!crew.copies) crew.copies = 1;
    if (parent && (parent->parent || crew.registers))
        tw_refuse(builder, "crew %s is within another, so it has that one's registers, and no crews within it",
                  crew.name);
    *it = (tw_crew_entry){crew, parent, builder->crew_count++, .barrier = -1, .turns = -1};
    return it;
}

tw_ring_entry *tw_add_ring(tw_builder *builder, tw_kernel_ring ring) {
    tw_ring_entry *it = &builder->rings[builder->ring_count++];
    *it = (tw_ring_entry){.is = ring};
    for (const char *at = ring.route ? ring.route + strspn(ring.route, " ") : ""; *at && it->legs < TW_MOST_LEGS;) {
        size_t length = strcspn(at, " +");
        tw_crew_entry *crew = FIND_PART(crew, crews, ring.name, at, length);
        if (!it->loader) it->loader = crew;
        it->crews[it->legs] |= 1u << crew->id;
        at += length + strspn(at + length, " ");
        if (*at == '+')
            at += 1 + strspn(at + 1, " ");
        else if (++it->legs == TW_MOST_LEGS && *at)
            it->legs++;
    }
    if (it->legs < 2 || it->legs > TW_MOST_LEGS)
        tw_refuse(builder, "the route of ring %s must have 2 to %d legs, as in \"LOAD MATH\"", ring.name, TW_MOST_LEGS);
    return it;
}

tw_sums_entry *tw_add_sums(tw_builder *builder, tw_kernel_sums sums) {
    tw_sums_entry *it = &builder->sums[builder->sums_count++];
    *it = (tw_sums_entry){sums, FIND(crew, crews, sums.name, sums.crew), .atom_id = -1};
    return it;
}

tw_tile_entry *tw_add_tile(tw_builder *builder, tw_kernel_tile tile, const tw_geometry *tensor) {
    tw_tile_entry *reused = tile.reuses ? FIND(tile, tiles, tile.name, tile.reuses) : NULL;
    tw_tile_entry *it = &builder->tiles[builder->tile_count++];
    if (!tile.count) tile.count = 1;
    *it = (tw_tile_entry){
        .is = tile,
        .ring = tile.ring ? FIND(ring, rings, tile.name, tile.ring) : NULL,
        .sums = tile.sums ? FIND(sums, sums, tile.name, tile.sums) : NULL,
        .reused = reused,
        .spec = {tensor, .dtype = tile.dtype, .rows = tile.rows, .columns = tile.columns},
    };
    if (!tensor && (!tile.dtype || tile.sums || tile.is_sent))
        tw_refuse(builder, "tile %s has no tensor, so it needs a dtype, and cannot be stored", tile.name);
    if (tile.sums && (tile.ring || tile.is_sent || tile.count > 1))
        tw_refuse(builder, "tile %s stores sums, so it cannot have a ring, a count or is_sent", tile.name);
    return it;
}

tw_tile_entry *tw_add_shaped_tile(tw_builder *builder, tw_kernel_tile tile, const tw_tile_spec *spec) {
    tw_tile_entry *it = tw_add_tile(builder, tile, spec->geometry);
    it->spec = *spec;
    it->is_shaped = true;
    return it;
}

static tw_operand_entry find_operand(tw_builder *builder, const char *product, const char *name, bool may_be_sums) {
    size_t length = name ? strcspn(name, "^") : 0;
    int sums =
        name && may_be_sums ? number_of(builder->sums, sizeof *builder->sums, builder->sums_count, name, length) : -1;
    bool is_flipped = name && name[length];
    if (is_flipped && (sums >= 0 || strcmp(name + length, "^T") != 0))
        tw_refuse(builder, "%s names \"%s\"; only a tile may be followed, and only by ^T", product, name);
    if (sums >= 0) return (tw_operand_entry){.sums = &builder->sums[sums]};
    return (tw_operand_entry){FIND_PART(tile, tiles, product, name, length), .is_flipped = is_flipped};
}

tw_product_entry *tw_add_product(tw_builder *builder, tw_kernel_product product) {
    tw_product_entry *it = &builder->products[builder->product_count++];
    it->is = product;
    it->sums = FIND(sums, sums, product.name, product.sums);
    it->a = find_operand(builder, product.name, product.a, true);
    it->b = find_operand(builder, product.name, product.b, false);
    return it;
}

static tw_status lay_out(tw_builder *builder, tw_kernel_spec kernel, tw_prelude *prelude) {
    tw_program *program = builder->program;
    TW_TRY(program->arena->status);
    tw_fit_kernel(builder);
    TW_TRY(program->arena->status);
    if (builder->crew_count) kernel.threads = tw_allot_waves(builder) * program->target->wave_size;
    if (builder->sums_count) kernel.sum = builder->sums->atom->operands[TW_ATOM_D].dtype;
    tw_prelude_open(prelude, program, &kernel);
    tw_allot_shared(builder, prelude);
    return program->arena->status;
}

bool tw_try_build(tw_builder *builder) {
    tw_prelude prelude;
    return lay_out(builder, (tw_kernel_spec){0}, &prelude) == TW_OK &&
           prelude.shared_bytes <= builder->program->target->shared_bytes;
}

tw_status tw_build(tw_builder *builder, tw_kernel_spec kernel, tw_prelude *prelude) {
    TW_TRY(lay_out(builder, kernel, prelude));
    tw_describe_kernel(builder, prelude);
    return builder->program->arena->status;
}
