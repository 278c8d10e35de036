/* Sharing out what a block has to spend: shared memory, registers, and the last-level cache. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

enum { MOST_STAGES = 16, ENOUGH_STAGES = 4, MOST_BUFFERS = 4 };
enum { SYSTEM_SHARED_BYTES = 1024 }; /* that each block costs besides its own */
enum { LOOP_REGISTERS = 24 };        /* that the math waves' loop needs besides its sums */
enum { TENSOR_REGISTERS = 32 };      /* and an epilogue whose lanes read global memory */
enum { WIDE_RESULT_REGISTERS = 16 }; /* and results of 32 bits, and again for each way to split a tile */
enum { LEAD_DEPTH_BYTES = 384 };     /* that a team multiplies in about the time of its store */
enum { LONG_EPILOGUE = 8 };          /* instructions for each sum, as for an activation with an exponential */

/* What one load wave takes to start a stage, and what a multiprocessor takes in and multiplies in a clock. They shape
 * the kernel, so they are measured and not fitted. */
enum { STAGE_CLOCKS = 390, BOX_CLOCKS = 15, DIVISION_CLOCKS = 90, RECEIVED_BYTES = 64, MULTIPLIED_BYTES = 3600 };

static int subtiles_of(const tw_arrangement *it) {
    return it->product.row_atoms * it->product.column_atoms * it->atom.n / it->out.columns;
}

static bool loads_directly(const tw_tile_spec *tile, const tw_matrix *matrix) {
    return !tile->turns && tw_reads_chunks(matrix);
}

/* Loads in flight wait in registers, so two stages are enough; but direct ones wait in stages of their own. */
static const char *spend_in_lockstep(tw_arrangement *it, const tw_target *target) {
    it->product.reads_ahead = !it->atom.is_plain_c;
    it->out.buffers = !it->instance->stores_directly;
    int room = target->shared_bytes - it->out.buffers * it->math_waves * tw_layout_bytes(&it->out);
    bool is_direct = tw_has(target, TW_HAS_DIRECT_LOADS) && it->load_waves && !it->operands->contraction.prologue &&
                     loads_directly(&it->a, &it->operands->a) && loads_directly(&it->b, &it->operands->b);
    it->ring.stages = (int)tw_min(room / it->ring.stage_bytes, is_direct ? ENOUGH_STAGES : TW_LOCKSTEP_STAGES);
    return it->ring.stages < 2 ? "two stages and the output's buffers do not fit in shared memory" : NULL;
}

static bool can_box_residual(const tw_arrangement *it) {
    bool is_im2col = false;
    return it->atom.is_async && !it->atom.kind && it->out.by_tma && it->operands->boxable >= 0 &&
           !tw_map_refusal(&it->operands->residual, &it->out.box, &is_im2col);
}

static int boxes_of(const tw_tile_spec *tile) { return tw_tile_line_bytes(tile) / tile->box.slab_bytes; }

/* An im2col box takes divisions to find its tap, and if transposed its pixel too. */
int tw_issue_clocks(const tw_arrangement *it) {
    int clocks = STAGE_CLOCKS;
    for (const tw_tile_spec *tile = &it->a; tile; tile = tile == &it->a ? &it->b : NULL) {
        int divisions = tile->geometry->slide_count ? 1 + tile->box.is_transposed : 0;
        clocks += boxes_of(tile) * (BOX_CLOCKS + divisions * DIVISION_CLOCKS);
    }
    return clocks;
}

/* Turns delay the first stage, so there are only as many as keep up with the stages' bytes and multiplies.
 *
 * A wave that skips stages must not get two laps ahead of one, since a barrier shows only its phase's parity. It cannot
 * if the stages are left in order; in ping-pong they need not be, so each wave keeps to its own. */
int tw_load_turns(const tw_arrangement *it) {
    const tw_instance *instance = it->instance;
    if (!it->atom.is_async || it->atom.kind || instance->loader != TW_TMA || !it->b.by_tma) return 0;
    int step = (int)tw_max(it->ring.stage_bytes / RECEIVED_BYTES,
                           instance->rows * instance->columns * instance->depth_bytes / MULTIPLIED_BYTES);
    double load = (double)tw_issue_clocks(it) / step;
    int turns = (int)tw_min(load > 1.6 ? it->load_waves : load > 0.9 ? 2 : 1, it->ring.stages);
    while (it->ring.crews > 1 && it->ring.stages % turns) turns--;
    return turns > 1 ? turns : 0;
}

/* Stages come first, up to enough of them; then a second buffer for TMA's stores; then more of each. A residual gets a
 * buffer for every subtile, if that costs no more than the fourth stage. */
static const char *spend_shared_memory(tw_arrangement *it, const tw_target *target) {
    tw_ring_budget *filters = &it->patching.filters;
    int rings = filters->stages ? 2 : 1;
    int blocks = (int)tw_max(it->instance->blocks_per_sm, 1) + it->instance->leaves_room;
    int share = (target->shared_bytes + SYSTEM_SHARED_BYTES) / blocks - SYSTEM_SHARED_BYTES;
    int room = share - rings * TW_BARRIERS_BYTES - filters->stages * filters->stage_bytes, stage = it->ring.stage_bytes;
    int buffer = (int)tw_round_up((int64_t)it->math_waves * tw_layout_bytes(&it->out), 1024);
    int most_buffers = it->out.by_tma ? (int)tw_min(subtiles_of(it), MOST_BUFFERS) : 1;
    bool streams_filter = it->instance->loader == TW_PATCH && !it->instance->filter_stays;
    int stages = (int)tw_min((room - buffer) / stage, streams_filter ? 2 : ENOUGH_STAGES);
    if (stages < 2) return "two stages do not fit in shared memory";
    int buffers = (int)tw_min((room - stages * stage) / buffer, tw_min(most_buffers, 2));
    it->boxes_residual =
        can_box_residual(it) && subtiles_of(it) * buffer + tw_min(stages, ENOUGH_STAGES - 1) * stage <= room;
    if (it->boxes_residual) buffers = most_buffers = subtiles_of(it);
    it->ring.stages = streams_filter ? stages : (int)tw_min((room - buffers * buffer) / stage, MOST_STAGES);
    if (streams_filter) {
        int more = (int)tw_min((room - buffers * buffer - stages * stage) / filters->stage_bytes,
                               MOST_STAGES - filters->stages);
        filters->stages += more;
        room -= more * filters->stage_bytes;
    }
    it->out.buffers = (int)tw_min((room - it->ring.stages * stage) / buffer, most_buffers);
    return NULL;
}

/* A launch gives every thread the same share. Where that is short, the load waves give up theirs. */
static void spend_registers(tw_arrangement *it, const tw_target *target) {
    int each = tw_math_registers(target, it->math_waves, it->load_waves, 0);
    if (tw_has(target, TW_HAS_SETMAXNREG) && each < TW_MOST_REGISTERS &&
        (it->a.by_tma || 2 * tw_sum_registers(it) >= each))
        it->load_registers = !it->a.by_tma ? 120 : !it->b.by_tma ? 72 : tw_tma_registers(it->math_waves);
    it->math_registers = tw_math_registers(target, it->math_waves, it->load_waves, it->load_registers);
}

/* With no second crew to multiply meanwhile, spare registers hold a tile's results until the next is under way, and in
 * the last tile one team leads. A long epilogue is put off with them, and makes a team lead in every tile. A kernel
 * that leaves room for another has no registers to spare, and one that splits every tile has seldom a next tile. */
static void hide_stores(tw_arrangement *it, const tw_target *target) {
    const tw_instance *instance = it->instance;
    const tw_operands *operands = it->operands;
    if (!it->atom.is_async || it->ring.crews > 1 || instance->loader == TW_PATCH) return;
    if (instance->leaves_room || instance->splits_in_cluster || instance->leaves_parts) return;
    bool is_long = tw_expression_cost(operands->contraction.epilogue) >= LONG_EPILOGUE && !it->product.promotes;
    if (it->math_waves > it->atom.waves) {
        it->schedule.stagger = (int)tw_min(LEAD_DEPTH_BYTES / instance->depth_bytes, it->ring.stages - 1);
        it->schedule.always_staggers = is_long;
    }
    if (!it->out.by_tma || it->boxes_residual) return;

    int spare = it->math_registers - tw_sum_registers(it) - LOOP_REGISTERS;
    if (it->product.promotes && it->b.columns > TW_PROMOTED_DEPTH) spare -= it->sums; /* a second group of terms */
    if (tw_cached_tensors(it) || operands->side_bytes || operands->contraction.moments.view) spare -= TENSOR_REGISTERS;
    if (it->out.geometry->planned.element_bytes == 4)
        spare -= WIDE_RESULT_REGISTERS * (1 + instance->splits + instance->is_stream_k);
    int values = it->out.rows * it->out.columns / target->wave_size; /* of a thread, in one subtile */
    /* The loop cannot wait for a whole tensor's reads, and the epilogue reads in runs of 16 sums. Beside a
     * split tile's parts, ptxas would spill them. */
    it->out.defers_sums =
        is_long && !instance->splits && !operands->epilogue_bytes && values % 16 == 0 && spare >= values;
    if (!it->out.defers_sums)
        spare -= operands->held_tensors * (int)tw_ceil_div(instance->columns, 2LL * target->wave_size);
    /* A held run takes whole registers, and may be only two values long, or one if it is transposed. */
    int least_bytes = it->out.defers_sums || it->out.box.is_transposed ? 4 : 2;
    int subtile_registers = values * (int)tw_max(it->out.geometry->planned.element_bytes, least_bytes) / 4;
    it->out.deferred = (int)tw_min(subtiles_of(it), tw_max(spare, 0) / subtile_registers);
}

const char *tw_spend(tw_arrangement *it, const tw_target *target) {
    if (!tw_has(target, TW_HAS_MBARRIER)) return spend_in_lockstep(it, target);
    const char *refusal = spend_shared_memory(it, target);
    if (refusal) return refusal;
    if (it->atom.kind)
        return NULL; /* a second buffer of sums hides the stores, and the issuer has the crew's registers */
    spend_registers(it, target);
    hide_stores(it, target);
    return NULL;
}

/* What cannot stay in the cache should not push out what can: an output far larger than the cache, or a large input
 * that is read once beside a small rest, as a layer's weights are in decoding. */
void tw_spend_cache(tw_arrangement *it, const tw_target *target) {
    const tw_operands *operands = it->operands;
    const int64_t *sizes = operands->out.geometry.planned.sizes;
    double half = (double)target->cache_bytes / 2, a = tw_distinct_bytes(&operands->a, NULL);
    double b = tw_distinct_bytes(&operands->b, NULL), out = tw_distinct_bytes(&operands->out, NULL);
    bool reads_a_once = operands->a.reuse == 1 && sizes[TW_COLUMN] <= it->schedule.columns * it->schedule.column_blocks;
    bool reads_b_once = operands->b.reuse == 1 && sizes[TW_ROW] <= it->schedule.rows * it->schedule.row_blocks;
    it->a.evicts_first = reads_a_once && a > half && b + out < half;
    it->b.evicts_first = reads_b_once && b > half && a + out < half;
    it->out.evicts_first = out > 3 * half;
}
