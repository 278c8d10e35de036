#include "ops/contraction/depthwise.h"

#include "core/integer.h"

#include <math.h>
#include <stdlib.h>

enum { THREADS = 128, SM_REGISTERS = 65536, MOST_REGISTERS = 255, MOST_INPUTS = 62, MOST_UNROLLED = 4096 };
enum { DEPTH, HEIGHT, WIDTH, SIDES };

typedef struct instance {
    const char *name;
    int channels, tile[SIDES];
    bool is_planar; /* for channels-first tensors */
} instance;

/* A thread's outputs: rows, columns and channels. */
static const instance instances[] = {
    {"depthwise_2x4x4", 4, {1, 2, 4}, false},       {"depthwise_4x4x2", 2, {1, 4, 4}, false},
    {"depthwise_2x7x2", 2, {1, 2, 7}, false},       {"depthwise_4x7x1", 1, {1, 4, 7}, false},
    {"depthwise_2x2x1", 1, {1, 2, 2}, false},       {"depthwise_1x16x2", 2, {1, 1, 16}, false},
    {"depthwise_1x8x1", 1, {1, 1, 8}, false},       {"depthwise_7x2x1_planar", 1, {1, 7, 2}, true},
    {"depthwise_8x1x1_planar", 1, {1, 8, 1}, true}, {"depthwise_1x4x1_planar", 1, {1, 1, 4}, true},
};

/* One spatial axis. Every convolution is given three, the missing ones of extent one. */
typedef struct side {
    tw_term size, stride; /* of the input */
    int64_t outputs, taps, step, dilation;
    int64_t first; /* tap 0's distance from the lowest tap */
    int64_t pad;   /* the lowest tap's distance before the input */
} side;

typedef struct shape {
    const tw_operands *operands;
    int missing; /* leading sides */
    side sides[SIDES];
    int64_t channels;
    int vector; /* channels that one read of the input may take */
} shape;

static int64_t inputs_of(side it, int outputs) {
    return (outputs - 1) * it.step + (it.taps - 1) * llabs(it.dilation) + 1;
}

/* A bit for each of them that some tap reads. */
static int64_t used_inputs(side it, int outputs) {
    int64_t used = 0;
    for (int64_t i = 0; i < outputs * it.taps; i++)
        used |= INT64_C(1) << (i / it.taps * it.step + it.first + i % it.taps * it.dilation);
    return used;
}

static bool read_side(const tw_geometry *x, int axis, int tap_axis, side *it) {
    *it = (side){tw_extent(x->access.view, axis),
                 x->strides[axis],
                 x->planned.extents[axis],
                 x->planned.extents[tap_axis],
                 1,
                 1,
                 0,
                 0};
    if (x->planned.varying >> axis & 1) return false;
    if (x->slide_of[axis] < 0) return it->taps == 1;
    const tw_slide *slide = &x->slides[x->slide_of[axis]];
    if (it->taps > 1 && slide->axes[TW_COLUMN] != tap_axis) return false;
    it->size = slide->extent, it->stride = slide->stride;
    it->step = slide->steps[TW_ROW], it->dilation = it->taps > 1 ? slide->steps[TW_COLUMN] : 1;
    it->first = -tw_min(0, (it->taps - 1) * it->dilation);
    it->pad = it->first - slide->origin;
    return it->pad >= 0 && it->step > 0;
}

static bool read_shape(const tw_operands *operands, shape *it) {
    const tw_contraction *contraction = &operands->contraction;
    const tw_geometry *x = &operands->a.geometry;
    int rank = contraction->row_axes - 1, slides = 0;
    if (contraction->batch_axes != 1 || contraction->column_axes != 1 || contraction->depth_axes != rank + 1)
        return false;
    if (rank < 1 || rank > SIDES || contraction->prologue || contraction->segments.view) return false;
    if (!x->is_regular || x->planned.is_empty || !x->slide_count || !tw_term_equals(x->origin, 0) ||
        x->slide_of[1] >= 0)
        return false;
    if (!tw_axis_is_single(x, x->first_axis[3] - 1) || tw_mode_size(&operands->out.geometry, TW_COLUMN, NULL) != 1)
        return false;
    if (contraction->a.dtype > TW_F32) return false;
    *it = (shape){operands, SIDES - rank, .channels = x->planned.extents[0], .vector = tw_access_vector(&x->access, 0)};
    for (int i = 0; i < SIDES; i++) {
        int axis = 2 + i - it->missing;
        it->sides[i] = (side){NULL, NULL, 1, 1, 1, 1, 0, 0};
        if (i >= it->missing && !read_side(x, axis, axis + rank, &it->sides[i])) return false;
        slides += i >= it->missing && x->slide_of[axis] >= 0;
    }
    return slides == x->slide_count;
}

/* ---- Choosing ---- */

static int64_t taps_of(const shape *it) {
    return it->sides[DEPTH].taps * it->sides[HEIGHT].taps * it->sides[WIDTH].taps;
}

/* The filter, the sums, a row of inputs, the next ones in flight, and addresses. */
static int64_t registers_of(const shape *it, const instance *own) {
    int64_t row = inputs_of(it->sides[WIDTH], own->tile[WIDTH]);
    return own->channels * (taps_of(it) + (int64_t)own->tile[HEIGHT] * own->tile[WIDTH] + 2 * tw_min(row, 12)) + 44;
}

static int blocks_per_sm(const shape *it, const instance *own) {
    return (int)tw_max(1, SM_REGISTERS / THREADS / tw_round_up(registers_of(it, own), 8));
}

static const char *refusal_of(const shape *it, const instance *own) {
    if (it->channels > INT32_MAX / 2) return "there are too many channels";
    for (int i = HEIGHT; i < SIDES; i++)
        if (it->sides[i].taps > MOST_INPUTS || tw_max(it->sides[i].step, llabs(it->sides[i].dilation)) > MOST_INPUTS ||
            inputs_of(it->sides[i], own->tile[i]) > MOST_INPUTS)
            return "a tile's inputs lie too far apart";
    if (it->sides[DEPTH].taps > MOST_REGISTERS || registers_of(it, own) > MOST_REGISTERS)
        return "the filter does not fit the registers";
    return taps_of(it) * own->channels * own->tile[HEIGHT] * own->tile[WIDTH] > MOST_UNROLLED
               ? "its code would be too long"
               : NULL;
}

/* An access that is not contiguous across the lanes costs a line each. */
static double lines_touched(const tw_geometry *tensor, const instance *own) {
    bool is_contiguous = own->is_planar ? tw_mode_is_contiguous(tensor, TW_ROW) : tensor->planned.strides[0] == 1;
    return is_contiguous ? 1 : 24;
}

/* Instructions issued, against bytes moved. */
static double seconds_of(const shape *it, const instance *own, const tw_target *target, const int64_t *variables) {
    const tw_geometry *x = &it->operands->a.geometry, *out = &it->operands->out.geometry;
    double images = (double)tw_term_evaluate(tw_extent(x->access.view, 1), variables), channels = (double)it->channels;
    double tiles = images, pixels = images, reads = (double)it->sides[DEPTH].taps,
           outputs = own->tile[HEIGHT] * own->tile[WIDTH];
    for (int i = 0; i < SIDES; i++) {
        tiles *= (double)tw_ceil_div(it->sides[i].outputs, own->tile[i]);
        pixels *= i < it->missing ? 1 : (double)tw_term_planned(it->sides[i].size);
        if (i != DEPTH) reads *= __builtin_popcountll((unsigned long long)used_inputs(it->sides[i], own->tile[i]));
    }
    double pieces = fmax(1, (double)own->channels / it->vector);
    double read = 5 * pieces * pieces * lines_touched(x, own) + own->channels;
    double write = 5 * pieces * pieces * lines_touched(out, own) + own->channels;
    double instructions = (double)taps_of(it) * outputs * own->channels + reads * read + outputs * write + 40 +
                          outputs * own->channels * tw_expression_cost(it->operands->contraction.epilogue);
    double vectors = ceil(channels / own->channels), resident = (double)target->sms * blocks_per_sm(it, own) * THREADS;
    double rounds = ceil(tiles / fmax(1, floor(resident / vectors))) * ceil(vectors / resident);
    double waves = fmax(1, fmin(tiles * vectors, resident) / target->sms / THREADS); /* that share a scheduler */
    double clocks =
        rounds * (instructions * waves + 25 * reads + 600) + (double)taps_of(it) * own->channels * 16 * waves;
    double bytes = channels * (pixels * x->planned.element_bytes +
                               (double)tw_mode_size(out, TW_ROW, variables) * out->planned.element_bytes);
    const double entry_seconds = 1.2e-6; /* a thread reads its filter, then its first inputs */
    return target->costs->launch_seconds + entry_seconds +
           cbrt(pow(clocks / target->clock_hz, 3) + pow(bytes / (0.9 * target->memory_bytes_per_second), 3));
}

int tw_depthwise_assess(const tw_operands *operands, const tw_target *target, const int64_t *variables,
                        tw_choice *choices) {
    shape it;
    if (!read_shape(operands, &it)) return 0;
    for (int i = 0; i < TW_COUNT(instances); i++) {
        choices[i] = (tw_choice){
            .name = instances[i].name, .refusal = refusal_of(&it, &instances[i]), .instance = &instances[i]};
        if (!choices[i].refusal) choices[i].seconds = seconds_of(&it, &instances[i], target, variables);
    }
    return TW_COUNT(instances);
}

/* ---- Views ---- */

/* (image, depth, height, width, channel), each side cut in (tile, within), to (tile, *within, channel). Depth is the
 * innermost digit of a tile's number, so that the cache holds the planes that neighbours share, unless lanes take
 * neighbouring tiles. */
static const tw_view *gather_tiles(const tw_view *view, const instance *own) {
    static const int orders[2][8] = {{0, 3, 5, 1, 2, 4, 6, 7}, {0, 1, 3, 5, 2, 4, 6, 7}};
    return tw_merge(tw_reorder(view, orders[own->is_planar]), 0, 4);
}

static tw_access input_access(tw_arena *arena, const shape *it, const instance *own, const tw_term *tiles) {
    const tw_geometry *x = &it->operands->a.geometry;
    tw_access access = x->access;
    tw_term zero = tw_term_constant(arena, 0), one = tw_term_constant(arena, 1);
    tw_term extents[] = {tw_extent(access.view, 1), one, one, one, tw_extent(access.view, 0)};
    tw_term strides[] = {x->strides[1], zero, zero, zero, x->planned.strides[0] == 1 ? one : x->strides[0]};
    for (int i = it->missing; i < SIDES; i++) extents[1 + i] = it->sides[i].size, strides[1 + i] = it->sides[i].stride;
    access.view = tw_strided(arena, TW_COUNT(extents), extents, strides);
    for (int i = SIDES - 1; i >= 0; i--) {
        side along = it->sides[i];
        int64_t inputs = inputs_of(along, own->tile[i]), pitch = own->tile[i] * along.step;
        int64_t overrun =
            (tw_term_planned(tiles[i]) - 1) * pitch + inputs - along.pad - tw_term_planned(extents[1 + i]);
        if (i >= it->missing || inputs > 1)
            access.view = tw_pad(access.view, 1 + i, tw_term_constant(arena, along.pad),
                                 tw_term_argument(arena, tw_max(overrun, 0)));
        access.view = tw_embed(access.view, 1 + i, 2, (const tw_term[]){tiles[i], tw_term_constant(arena, inputs)},
                               (const tw_term[]){tw_term_constant(arena, pitch), one});
    }
    access.view = gather_tiles(access.view, own);
    return access;
}

/* A view of (channel, first, *sides, one) as (first, depth, height, width, channel). */
static const tw_view *channel_last(tw_arena *arena, const shape *it, const tw_view *view) {
    view = tw_freeze(view, tw_rank(view) - 1, tw_term_constant(arena, 0));
    for (int i = 0; i < it->missing; i++) view = tw_insert(view, 2, tw_term_constant(arena, 1));
    return tw_reorder(view, (const int[]){1, 2, 3, 4, 0});
}

static tw_access output_access(tw_arena *arena, const shape *it, const instance *own, const tw_term *tiles,
                               tw_access access) {
    if (!access.view) return access;
    tw_term zero = tw_term_constant(arena, 0);
    const tw_view *view = channel_last(arena, it, access.view);
    for (int i = SIDES - 1; i >= 0; i--) {
        const tw_term digits[] = {tiles[i], tw_term_constant(arena, own->tile[i])};
        tw_term padding = tw_term_sub(arena, tw_term_mul(arena, digits[0], digits[1]), tw_extent(view, 1 + i));
        view = tw_unmerge(tw_pad(view, 1 + i, zero, padding), 1 + i, 2, digits);
    }
    access.view = tw_freeze(gather_tiles(view, own), 1, zero);
    return access;
}

static void bind_side(tw_prelude *prelude, side it, int outputs, const char *const *names) {
    const int64_t values[] = {
        outputs, it.taps, it.step, it.dilation, it.first, inputs_of(it, outputs), used_inputs(it, outputs)};
    for (int i = 0; i < TW_COUNT(values); i++) tw_bind_constant(prelude, names[i], values[i]);
}

tw_status tw_depthwise_lower(const tw_operands *operands, const tw_choice *choice, tw_program *program) {
    const tw_contraction *contraction = &operands->contraction;
    const instance *own = choice->instance;
    tw_arena *arena = program->arena;
    shape it;
    if (!read_shape(operands, &it))
        return tw_fail(TW_UNSUPPORTED, "instance %s is for depthwise convolutions", own->name);
    int blocks = blocks_per_sm(&it, own);
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){.name = "depthwise",
                                      .file = "depthwise.c",
                                      .threads = THREADS,
                                      .blocks_per_sm = blocks,
                                      .overlaps_predecessor = true});
    tw_bind_constant(&prelude, "CHANNELS", own->channels);
    tw_bind_constant(&prelude, "IS_PLANAR", own->is_planar);
    tw_bind_constant(&prelude, "SKIPS_PADDING", contraction->skips_padding);
    tw_bind_constant(&prelude, "PLANES", it.sides[DEPTH].taps);
    bind_side(&prelude, it.sides[HEIGHT], own->tile[HEIGHT],
              (const char *const[]){"TILE_Y", "TAPS_Y", "STRIDE_Y", "DILATION_Y", "FIRST_Y", "INPUTS_Y", "USED_Y"});
    bind_side(&prelude, it.sides[WIDTH], own->tile[WIDTH],
              (const char *const[]){"TILE_X", "TAPS_X", "STRIDE_X", "DILATION_X", "FIRST_X", "INPUTS_X", "USED_X"});
    tw_bind_constant(&prelude, "FIRST_PLANE", it.sides[DEPTH].first);
    tw_bind_constant(&prelude, "PLANE_STEP", it.sides[DEPTH].dilation);

    tw_term tiles[SIDES];
    for (int i = 0; i < SIDES; i++)
        tiles[i] = i < it.missing ? tw_term_constant(arena, 1)
                                  : tw_term_argument(arena, tw_ceil_div(it.sides[i].outputs, own->tile[i]));
    tw_access x = input_access(arena, &it, own, tiles), w = contraction->b, extras[TW_MAX_OPERANDS];
    tw_access out = output_access(arena, &it, own, tiles, contraction->out);
    w.view = tw_freeze(channel_last(arena, &it, w.view), 0, tw_term_constant(arena, 0));
    for (int i = 0; i < contraction->operand_count; i++)
        extras[i] = output_access(arena, &it, own, tiles, contraction->operands[i]);
    TW_TRY(arena->status);
    tw_bind_view(&prelude, "X", &x);
    tw_bind_view(&prelude, "W", &w);
    tw_bind_view(&prelude, "OUT", &out);
    tw_bind_epilogue(&prelude, contraction->epilogue, extras, contraction->operand_count);

    /* A walker is one thread for each vector of channels. As many as are resident share the tiles evenly. */
    int64_t vectors = tw_ceil_div(it.channels, own->channels),
            resident = (int64_t)program->target->sms * blocks * THREADS;
    tw_term count = tw_extent(out.view, 0), width = tw_term_argument(arena, vectors);
    tw_term rounds = tw_term_ceil_div(arena, count, tw_term_argument(arena, tw_max(1, resident / vectors)));
    tw_term walkers = tw_term_ceil_div(arena, count, rounds);
    tw_bind_slot(&prelude, "tiles", tw_term_planned(count) > INT32_MAX ? TW_SLOT_I64 : TW_SLOT_I32, count);
    tw_bind_slot(&prelude, "walkers", TW_SLOT_I32, walkers);
    tw_bind_slot(&prelude, "neighbours", TW_SLOT_DIVISOR32, own->is_planar ? walkers : width);
    prelude.has_wide_index |= tw_term_planned(count) > INT32_MAX / 2;
    return tw_prelude_close(
        &prelude, tw_term_ceil_div(arena, tw_term_mul(arena, walkers, width), tw_term_constant(arena, THREADS)));
}
