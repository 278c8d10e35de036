/* Sharing out a block's waves, registers, barriers and shared memory. Only what the kernel uses is reserved. */
#include "builder/builder.h"

#include "core/dtype.h"
#include "core/integer.h"

enum { WARPGROUP = 4 }; /* waves that multiply, and move registers, together */
enum { MOST_THREADS = 1024, SM_REGISTERS = 65536, REGISTER_GRAIN = 8, FEWEST_REGISTERS = 24, THREAD_REGISTERS = 256 };
enum { MOST_STAGES = 8, BARRIER_BYTES = 8, TABLE_ALIGNMENT = 128 };
enum { LAST_CREW_BARRIER = 14 }; /* 0 is the block's, and 15 the pipeline's */

/* ---- Waves and registers ---- */

static int all_waves(const tw_crew_entry *crew) { return crew->is.waves * crew->is.copies + crew->spare_waves; }

/* Then one wave is enough. */
static bool only_drives_tma(const tw_builder *builder, const tw_crew_entry *crew) {
    bool drives = false;
    TW_EACH_ENTRY(builder, sums, sums, it) if (it->crew == crew) return false;
    TW_EACH_ENTRY(builder, ring, rings, it) {
        if (it->loader == crew && (it->gathers || !it->has_tma || it->load_turns)) return false;
        drives |= it->loader == crew;
        for (int leg = it->loader == crew; leg < it->legs; leg++)
            if (it->crews[leg] >> crew->id & 1) return false;
    }
    return drives && crew->is.copies == 1;
}

static int even_share(const tw_target *target, int waves) {
    return SM_REGISTERS / ((waves ? waves : 1) * target->wave_size) / REGISTER_GRAIN * REGISTER_GRAIN;
}

int tw_math_registers(const tw_target *target, int math_waves, int load_waves, int load_registers) {
    int each = even_share(target, math_waves + load_waves);
    int math = load_registers ? (each * (math_waves + load_waves) - load_registers * load_waves) / math_waves : each;
    return (int)tw_min(math / REGISTER_GRAIN * REGISTER_GRAIN, TW_MOST_REGISTERS);
}

/* A launch gives every thread the same share. Where that is short, crews that only drive TMA give up theirs. */
static void choose_registers(tw_builder *builder, int waves) {
    const tw_target *target = builder->program->target;
    int load_waves = 0;
    TW_EACH_ENTRY(builder, crew, crews, it) {
        if (it->is.registers || it->keeps_registers) return;
        if (!it->parent && only_drives_tma(builder, it)) load_waves += all_waves(it);
    }
    if (!load_waves || load_waves == waves || waves % WARPGROUP || even_share(target, waves) >= TW_MOST_REGISTERS)
        return;
    int load = tw_tma_registers(waves - load_waves);
    TW_EACH_ENTRY(builder, crew, crews, it) {
        if (it->parent) continue;
        it->is.registers =
            only_drives_tma(builder, it) ? load : tw_math_registers(target, waves - load_waves, load_waves, load);
    }
}

static void check_registers(tw_builder *builder, int waves) {
    int each = (int)tw_min(even_share(builder->program->target, waves), THREAD_REGISTERS - REGISTER_GRAIN), total = 0;
    TW_EACH_ENTRY(builder, crew, crews, it) {
        int registers = it->is.registers;
        if (!it->parent) total += all_waves(it) * (registers ? registers : each);
        it->gains_registers = registers >= each;
        if (registers && (registers % REGISTER_GRAIN || registers < FEWEST_REGISTERS || registers > THREAD_REGISTERS ||
                          all_waves(it) % WARPGROUP))
            tw_refuse(builder,
                      "crew %s has registers, so its waves must come in fours, and those in eights from %d to %d",
                      it->is.name, FEWEST_REGISTERS, THREAD_REGISTERS);
    }
    if (total > each * waves)
        tw_refuse(builder, "the crews' registers average over %d, which is a thread's share among %d waves", each,
                  waves);
}

/* As wgmma needs, and so does moving registers where that is the builder's to choose. */
static bool comes_in_fours(const tw_builder *builder) {
    bool may_move = tw_has(builder->program->target, TW_HAS_SETMAXNREG);
    TW_EACH_ENTRY(builder, crew, crews, it) may_move &= !it->keeps_registers;
    return (may_move || tw_has(builder->program->target, TW_HAS_WGMMA)) && builder->sums_count &&
           builder->crew_count > 1;
}

int tw_allot_waves(tw_builder *builder) {
    const tw_target *target = builder->program->target;
    int waves = 0;
    TW_EACH_ENTRY(builder, crew, crews, it) {
        if (only_drives_tma(builder, it)) it->spare_waves = it->is.waves - 1, it->is.waves = 1;
        if (!tw_has(target, TW_HAS_SETMAXNREG)) it->is.registers = 0;
        if (it->parent) {
            it->first_wave = it->parent->first_wave + it->parent->inner_waves;
            it->parent->inner_waves += all_waves(it);
            if (it->parent->inner_waves > it->parent->is.waves)
                tw_refuse(builder, "the crews within %s have more waves than it has", it->parent->is.name);
            continue;
        }
        if (comes_in_fours(builder)) it->spare_waves += -all_waves(it) & (WARPGROUP - 1);
        it->first_wave = waves;
        waves += all_waves(it);
    }
    if (waves * target->wave_size > MOST_THREADS)
        tw_arena_fail(builder->program->arena, TW_UNSUPPORTED, "the crews have %d threads, and a block holds %d",
                      waves * target->wave_size, MOST_THREADS);
    if (!tw_has(target, TW_HAS_SETMAXNREG) || builder->program->arena->status != TW_OK) return waves;
    choose_registers(builder, waves);
    check_registers(builder, waves);
    return waves;
}

/* ---- Shared memory ---- */

static int room_of(const tw_tile_entry *it) {
    const tw_crew_entry *crew = it->sums ? it->sums->crew : NULL;
    int count = it->is_absent ? 0 : crew ? crew->is.waves * crew->is.copies * it->spec.buffers : it->is.count;
    return count * tw_layout_bytes(&it->spec);
}

static int alignment_of(const tw_tile_entry *it) { return it->spec.rows == 1 ? TABLE_ALIGNMENT : TW_TILE_ALIGNMENT; }

static void place_tiles(tw_builder *builder, tw_prelude *prelude) {
    TW_EACH_ENTRY(builder, tile, tiles, it) {
        if (it->reused || !room_of(it)) continue;
        if (!it->ring) {
            it->spec.offset = tw_reserve_shared(prelude, room_of(it), alignment_of(it));
            continue;
        }
        it->spec.offset = (int)tw_round_up(it->ring->stage_bytes, alignment_of(it));
        it->ring->stage_bytes = it->spec.offset + room_of(it);
    }
    TW_EACH_ENTRY(builder, product, products, it) {
        if (!it->a.sums || it->holds_a) continue;
        int bytes = it->sums->crew->is.copies * tw_layout_bytes(&it->rounded);
        it->rounded.offset = tw_reserve_shared(prelude, bytes, TW_TILE_ALIGNMENT);
    }
}

static void place_reusers(tw_builder *builder) {
    TW_EACH_ENTRY(builder, tile, tiles, it) {
        const tw_tile_entry *other = it->reused;
        if (!other) continue;
        bool leaves_ring = !it->ring && other->ring && other->ring->is.stages == 1;
        it->spec.offset = other->spec.offset + (leaves_ring ? other->ring->offset : 0);
        if (it->ring != other->ring && !leaves_ring)
            tw_refuse(builder, "tile %s can reuse %s only in the same ring, or if that one's has one stage",
                      it->is.name, other->is.name);
        if (room_of(it) > room_of(other) || alignment_of(it) > alignment_of(other))
            tw_refuse(builder, "tile %s, of %d bytes, does not fit in %s, of %d", it->is.name, room_of(it),
                      other->is.name, room_of(other));
    }
}

/* Each wave leaves a value for every row, or column, that it has a part of, unless it has all of it. */
static int exchange_bytes(const tw_sums_entry *it) {
    int across = it->column_teams, down = it->row_teams * it->atom->waves;
    int64_t values = tw_max(it->is.joins_rows && across > 1 ? across * it->is.rows : 0,
                            it->is.joins_columns && down > 1 ? down * it->is.columns : 0);
    return (int)values * (int)tw_dtype_size(it->atom->operands[TW_ATOM_D].dtype);
}

/* Rings that name no number of stages get the same one: as many as fit. */
static void place_rings(tw_builder *builder, tw_prelude *prelude, int ledger_bytes) {
    int room = builder->program->target->shared_bytes - (int)tw_round_up(prelude->shared_bytes, TW_TILE_ALIGNMENT);
    int open_bytes = 0;
    if (!builder->in_lockstep) room -= TW_BARRIERS_BYTES;
    if (ledger_bytes > TW_BARRIERS_BYTES / 2) room -= ledger_bytes;
    TW_EACH_ENTRY(builder, sums, sums, it) room -= it->crew->is.copies * exchange_bytes(it);
    TW_EACH_ENTRY(builder, ring, rings, it) {
        it->stage_bytes = (int)tw_round_up(it->stage_bytes, TW_TILE_ALIGNMENT);
        if (builder->in_lockstep && it->is.stages != 1 && !it->keeps_stages) it->is.stages = TW_LOCKSTEP_STAGES;
        room -= it->is.stages * it->stage_bytes;
        if (!it->is.stages) open_bytes += it->stage_bytes;
    }
    TW_EACH_ENTRY(builder, ring, rings, it) {
        if (!it->is.stages) it->is.stages = (int)tw_max(1, tw_min(room / tw_max(open_bytes, 1), MOST_STAGES));
        it->offset = tw_reserve_shared(prelude, it->is.stages * it->stage_bytes, TW_TILE_ALIGNMENT);
    }
}

static int reserve_barriers(tw_builder *builder, tw_prelude *prelude, int count) {
    builder->has_barriers = true;
    return tw_reserve_shared(prelude, count * BARRIER_BYTES, BARRIER_BYTES);
}

static void place_barriers(tw_builder *builder, tw_prelude *prelude) {
    const tw_target *target = builder->program->target;
    int named = 1;
    TW_EACH_ENTRY(builder, ring, rings, it) it->barriers = reserve_barriers(builder, prelude, it->legs * it->is.stages);
    TW_EACH_ENTRY(builder, crew, crews, it) {
        int copies = it->is.copies;
        if (copies > 1 && it->is.takes_turns) it->turns = reserve_barriers(builder, prelude, copies);
        if (it->is.waves == 1 || it->is.waves * target->wave_size == prelude->kernel.threads) continue;
        it->barrier = tw_has(target, TW_HAS_NAMED_BARRIERS) ? named : reserve_barriers(builder, prelude, copies);
        named += copies;
    }
    if (named - 1 > LAST_CREW_BARRIER)
        tw_refuse(builder, "the crews of several waves have %d copies, and there are barriers for %d", named - 1,
                  LAST_CREW_BARRIER);
    if (builder->has_cluster_split)
        builder->cluster_split_barriers =
            reserve_barriers(builder, prelude, 1 + builder->pipeline_product->sums->crew->is.waves);
}

static void check_lockstep(tw_builder *builder) {
    const tw_ring_entry *ring = builder->rings;
    bool is_simple = builder->ring_count == 1 && ring->legs == 2;
    TW_EACH_ENTRY(builder, crew, crews, it)
    is_simple = is_simple && it->is.copies == 1 && (ring->crews[0] | ring->crews[1]) >> it->id & 1;
    if (!is_simple)
        tw_refuse(builder, "in lockstep there is one ring, of two legs, and each crew is on it and has one copy");
}

void tw_allot_shared(tw_builder *builder, tw_prelude *prelude) {
    TW_EACH_ENTRY(builder, ring, rings, it)
    builder->in_lockstep |= it->is.in_lockstep && !tw_has(builder->program->target, TW_HAS_MBARRIER);
    if (builder->in_lockstep) check_lockstep(builder);
    if (builder->own_shared_bytes)
        tw_bind_constant(prelude, "TW_OWN_SHARED",
                         tw_reserve_shared(prelude, builder->own_shared_bytes, TW_TILE_ALIGNMENT));
    place_tiles(builder, prelude);
    place_rings(builder, prelude, tw_allot_columns(builder));
    place_reusers(builder);
    TW_EACH_ENTRY(builder, sums, sums, it) {
        it->exchange_bytes = exchange_bytes(it);
        if (it->exchange_bytes) it->exchange = tw_reserve_shared(prelude, it->crew->is.copies * it->exchange_bytes, 16);
    }
    if (!builder->in_lockstep) place_barriers(builder, prelude);
    tw_place_ledgers(builder, prelude);
}
