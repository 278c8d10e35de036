/* Transposed convolution as contractions that never multiply an inserted zero.
 *
 * Along one axis, input i and tap t add to output i * stride + t * dilation - pad_low. With g = gcd(stride, dilation),
 * taps that are stride / g apart reach the same outputs, which lie a stride apart: a *phase*. Each phase is an ordinary
 * convolution of x, with stride one, by those taps in reverse. Phases with equally many taps read the same windows of
 * x, so they form one *class*, and become more columns of one contraction:
 *
 *     x      (group, image, *position, *tap, input channel)
 *     w      (group, *phase, output channel, *tap, input channel)
 *     out    (group, image, *position, *phase, output channel)
 *
 * A contraction takes one class of each axis. Outputs that no tap reaches still need their epilogue, and get it from
 * contractions with no depth. */
#include "ops/conv/views.h"

#include "core/integer.h"

enum { MOST_CLASSES = 3 };

/* Phase r has the outputs q * period + r * spacing + offset, for any q, and the taps first_tap + r + j * tap_spacing.
 */
typedef struct phase_class {
    int64_t phases, period, spacing, offset;
    int64_t taps, first_tap, tap_spacing;
    int64_t input_spacing;      /* tap j reads input q - j * input_spacing */
    int64_t first_q, positions; /* those q for which some phase is within the output */
    tw_term run_positions;      /* NULL unless a run chooses them */
} phase_class;

typedef struct part {
    const tw_conv *conv;
    phase_class classes[TW_MAX_SPATIAL_RANK];
} part;

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/* Each further input adds a stride of outputs. So a class that overruns a tensor does so as far at every size. */
static tw_term run_positions_of(tw_arena *arena, const tw_conv_window *window, const phase_class *class) {
    if (!window->run_positions) return NULL;
    int64_t each = window->stride / class->period;
    return tw_term_add(arena, tw_term_mul(arena, window->run_positions, tw_term_constant(arena, each)),
                       tw_term_constant(arena, class->positions - window->positions * each));
}

/* False if the class has no outputs. */
static bool place_class(const tw_conv_window *window, phase_class *class) {
    class->first_q = -floor_div(class->offset + (class->phases - 1) * class->spacing, class->period);
    class->positions = floor_div(window->size - 1 - class->offset, class->period) - class->first_q + 1;
    return class->phases > 0 && class->positions > 0;
}

/* From the most taps down. Together they hold every output once. */
static int list_classes(const tw_conv_window *window, phase_class *classes) {
    int64_t g = tw_gcd(window->stride, window->dilation), phases = window->stride / g;
    int64_t taps = window->filter / phases, longer = window->filter % phases;
    const phase_class all = {
        .period = window->stride,
        .spacing = window->dilation,
        .offset = -window->pad_low,
        .tap_spacing = phases,
        .input_spacing = window->dilation / g,
    };
    phase_class candidates[MOST_CLASSES] = {
        all, all, {.phases = g - 1, .period = g, .spacing = 1, .offset = all.offset + 1}};
    candidates[0].phases = longer;
    candidates[0].taps = taps + 1;
    candidates[1].phases = phases - longer;
    candidates[1].taps = taps;
    candidates[1].first_tap = longer;
    candidates[1].offset += longer * window->dilation;
    int count = 0;
    for (int i = 0; i < MOST_CLASSES; i++)
        if (place_class(window, &candidates[i])) classes[count++] = candidates[i];
    return count;
}

/* Makes `axis` the pair (i, j), at origin + i * steps[0] + j * steps[1], padding it where they reach past its ends. */
static const tw_view *embed_at(tw_arena *arena, const tw_view *view, int axis, int64_t origin, const tw_term *extents,
                               const int64_t *steps) {
    int64_t length = 1;
    for (int i = 0; i < 2; i++) length += tw_max(tw_term_planned(extents[i]) - 1, 0) * steps[i];
    int64_t low = tw_max(-origin, 0), high = tw_max(origin + length - tw_term_planned(tw_extent(view, axis)), 0);
    view = tw_pad(view, axis, tw_term_constant(arena, low), tw_term_constant(arena, high));
    if (origin > 0) view = tw_slice(view, axis, tw_term_constant(arena, origin), tw_term_argument(arena, length));
    return tw_embed(view, axis, 2, extents,
                    (const tw_term[]){tw_term_constant(arena, steps[0]), tw_term_constant(arena, steps[1])});
}

/* One spatial axis of a side, as (position, tap) of x, (phase, tap) of w, or (position, phase) of out. */
static const tw_view *split_axis(tw_arena *arena, const phase_class *class, int side, const tw_view *view, int axis) {
    tw_term positions = tw_extent_term(arena, class->run_positions, class->positions);
    tw_term phases = tw_term_constant(arena, class->phases), taps = tw_term_constant(arena, class->taps);
    if (side == TW_SIDE_OUT)
        return embed_at(arena, view, axis, class->first_q * class->period + class->offset,
                        (const tw_term[]){positions, phases}, (const int64_t[]){class->period, class->spacing});
    const tw_term extents[] = {side == TW_SIDE_A ? positions : phases, taps};
    if (class->taps == 0) return embed_at(arena, view, axis, 0, extents, (const int64_t[]){0, 0});
    if (side == TW_SIDE_A)
        return embed_at(arena, view, axis, class->first_q - (class->taps - 1) * class->input_spacing, extents,
                        (const int64_t[]){1, class->input_spacing});
    view = embed_at(arena, view, axis, class->first_tap, extents, (const int64_t[]){1, class->tap_spacing});
    return tw_reverse(view, axis + 1);
}

/* An operand that is broadcast along an axis is valid all along it, since kernels read such a one at index zero. */
static const tw_view *repeat_axis(tw_arena *arena, const phase_class *class, const tw_view *view, int axis) {
    const tw_term extents[] = {tw_extent_term(arena, class->run_positions, class->positions),
                               tw_term_constant(arena, class->phases)};
    return tw_replicate(tw_freeze(view, axis, tw_term_constant(arena, 0)), axis, 2, extents);
}

static const tw_view *view_side(const void *context, int side, const tw_view *view) {
    const part *own = context;
    const tw_conv *conv = own->conv;
    tw_arena *arena = conv->problem.arena;
    int count = conv->spatial_rank, first = conv->groups > 1;
    tw_affine root;
    bool is_output = side == TW_SIDE_OUT && tw_view_affine(view, &root);
    for (int i = 0; i < count; i++) {
        bool is_broadcast = is_output && tw_term_equals(root.axes[1 + i].stride, 0);
        view = is_broadcast ? repeat_axis(arena, &own->classes[i], view, 1 + 2 * i)
                            : split_axis(arena, &own->classes[i], side, view, 1 + 2 * i);
    }
    view = tw_unzip_axes(view, 1, count);
    view = tw_split_groups(conv, view, side == TW_SIDE_B ? 0 : tw_rank(view) - 1);
    if (side == TW_SIDE_A) return view;

    /* From (input channel, *phase, *tap, output channel). */
    if (side == TW_SIDE_B) view = tw_bring_forward(tw_bring_forward(view, first + 1 + count, 1), first, 2 * count + 1);
    int first_phase = side == TW_SIDE_B ? first : first + 1 + count;
    for (int i = count - 1; i >= 0; i--)
        if (own->classes[i].phases == 1) view = tw_freeze(view, first_phase + i, tw_term_constant(arena, 0));
    return view;
}

static bool reads_past_input(const phase_class *class, const tw_conv_window *window) {
    return class->taps > 0 && (class->first_q < (class->taps - 1) * class->input_spacing ||
                               class->first_q + class->positions > window->positions);
}

static void add_part(const part *own, tw_recipe *recipe) {
    int count = own->conv->spatial_rank;
    tw_contraction modes = {
        .batch_axes = own->conv->groups > 1, .row_axes = 1 + count, .column_axes = 1, .depth_axes = count + 1};
    for (int i = 0; i < count; i++) {
        modes.column_axes += own->classes[i].phases > 1;
        modes.skips_padding |= reads_past_input(&own->classes[i], &own->conv->windows[i]);
    }
    tw_recipe_add(recipe, &own->conv->problem, &(tw_viewer){view_side, own, {count + 1, count + 1, count + 1}}, modes);
}

/* Once an axis has no taps there is nothing to sum, so the later axes need no splitting. */
static void add_parts(part *own, int axis, bool has_taps, tw_recipe *recipe) {
    if (axis == own->conv->spatial_rank) {
        add_part(own, recipe);
        return;
    }
    const tw_conv_window *window = &own->conv->windows[axis];
    phase_class classes[MOST_CLASSES] = {{.phases = 1, .period = 1, .positions = window->size}};
    for (int i = 0, count = has_taps ? list_classes(window, classes) : 1; i < count; i++) {
        own->classes[axis] = classes[i];
        own->classes[axis].run_positions = run_positions_of(own->conv->problem.arena, window, &classes[i]);
        add_parts(own, axis + 1, classes[i].taps > 0, recipe);
    }
}

void tw_contract_transposed(tw_conv conv, tw_recipe *recipe) {
    for (int i = 0; i < conv.spatial_rank; i++) {
        tw_conv_window *window = &conv.windows[i];
        conv.problem.sides[TW_SIDE_B].variables[1 + i] = tw_term_constant(conv.problem.arena, window->filter);
        if (window->positions == 1 && window->stride > window->size)
            window->stride = 1; /* most phases would be empty */
    }
    add_parts(&(part){.conv = &conv}, 0, true, recipe);
}
