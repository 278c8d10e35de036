/* The passes of a normalization. A line that one worker can take needs one. A line that is split needs three: to fold
 * its parts, to merge them, and to apply the total. The weights' gradients are the same sums along other axes. */
#include "core/integer.h"
#include "ops/axes.h"
#include "ops/normalize/normalize.h"

enum { WORKSPACE_ALIGNMENT = 256 };

/* Those that count. */
static uint32_t long_axes(const tw_normalization *of) {
    uint32_t axes = of->has_range;
    for (int axis = 0; axis < TW_NORMAL_AXES; axis++) axes |= (uint32_t)(of->extents[axis] != 1) << axis;
    return axes;
}

static uint64_t distance_along(const tw_normalization *of, int axis) {
    return axis == 0 && of->has_range ? UINT64_MAX : tw_stride_rank(of->arrays[TW_X].strides[axis]);
}

/* Adds the axes in the order in which x lies in memory. */
static void append(const tw_normalization *of, tw_axis_list *list, uint32_t axes) {
    const int first = list->count;
    for (axes &= long_axes(of); axes; axes &= axes - 1) {
        int axis = __builtin_ctz(axes), place = list->count++;
        for (; place > first && distance_along(of, list->axes[place - 1]) < distance_along(of, axis); place--)
            list->axes[place] = list->axes[place - 1];
        list->axes[place] = axis;
    }
}

static tw_pass pass_along(const tw_normalization *of, uint32_t lines, uint32_t inner_lines, uint32_t depth) {
    tw_pass pass = {.of = *of, .count = tw_volume_of(of, of->reduced, NULL)};
    append(of, &pass.lines, lines);
    append(of, &pass.lines, inner_lines);
    append(of, &pass.depth, depth);
    return pass;
}

/* The channels of a group. Split lines keep them apart until they merge, so that a part has one weight, and so that
 * vectors lie along all the channels where those are innermost. */
static uint32_t members_of(const tw_normalization *of) {
    return of->reduced & ~of->features & long_axes(of) ? of->reduced & of->features & long_axes(of) : 0;
}

static bool wants_gradients(const tw_normalization *of) {
    return tw_has_array(of, TW_DWEIGHT) || tw_has_array(of, TW_DBIAS);
}

bool tw_may_accumulate(const tw_normalization *of) {
    return wants_gradients(of) && !tw_has_array(of, TW_VARIANCE) && !((of->reduced ^ of->features) & long_axes(of));
}

tw_pass tw_main_pass(const tw_normalization *of, bool is_split) {
    uint32_t members = is_split ? members_of(of) : 0;
    tw_pass pass = pass_along(of, ~of->reduced, members, of->reduced & ~members);
    pass.is_main = pass.applies = true;
    pass.folds = !tw_has_array(of, TW_VARIANCE);
    return pass;
}

tw_pass tw_gradient_pass(const tw_normalization *of) {
    tw_pass pass = pass_along(of, of->features, 0, ~of->features);
    pass.folds = pass.gives_gradients = true;
    return pass;
}

bool tw_lies_in_rows(const tw_pass *pass) {
    if (!pass->lines.count || !pass->depth.count) return !pass->lines.count;
    const int64_t *strides = pass->of.arrays[TW_X].strides;
    return tw_stride_rank(strides[pass->depth.axes[pass->depth.count - 1]]) <=
           tw_stride_rank(strides[pass->lines.axes[pass->lines.count - 1]]);
}

/* States along the list, for each of `parts` in turn or with those innermost. */
static tw_array reserve(tw_passes *passes, const tw_normalization *of, const tw_axis_list *list, int64_t parts,
                        bool parts_are_inner) {
    const int64_t words = tw_state_bytes(of) / 4;
    tw_array array = {.dtype = TW_F32, {TW_WORKSPACE, passes->workspace_bytes}, WORKSPACE_ALIGNMENT};
    int64_t stride = parts_are_inner ? words * parts : words;
    for (int i = list->count - 1; i >= 0; stride *= of->extents[list->axes[i--]]) array.strides[list->axes[i]] = stride;
    array.strides[TW_PART_AXIS] = parts_are_inner ? words : stride;
    passes->workspace_bytes += tw_round_up(4 * (parts_are_inner ? stride : stride * parts), WORKSPACE_ALIGNMENT);
    return array;
}

static tw_pass *add(tw_passes *passes, tw_pass pass) {
    passes->items[passes->count] = pass;
    return &passes->items[passes->count++];
}

/* Merges, into one state for each index of `lines`, the parts that a pass left along `depth` and the parts' axis. */
static tw_pass *add_merge(tw_passes *passes, const tw_pass *earlier, uint32_t lines, uint32_t depth) {
    tw_normalization of = earlier->of;
    of.extents[TW_PART_AXIS] = tw_max(earlier->splits, earlier->accumulators);
    tw_pass *merge = add(passes, pass_along(&of, lines & ~(1U << TW_PART_AXIS), 0, depth & ~(1U << TW_PART_AXIS)));
    append(&of, &merge->depth, 1U << TW_PART_AXIS);
    merge->folds = merge->merges = true;
    merge->parts = earlier->parts;
    return merge;
}

/* First of all passes, as dx may overwrite dy. */
static void add_gradient_passes(tw_passes *passes, const tw_normalization *of, int64_t splits) {
    tw_pass *pass = add(passes, tw_gradient_pass(of));
    if (splits < 2) return;
    pass->splits = splits;
    pass->parts = reserve(passes, of, &pass->lines, splits, true);
    add_merge(passes, pass, of->features, 0)->gives_gradients = true;
}

/* Once the prologue's result is kept, later passes read that. */
static void read_what_was_kept(tw_normalization *of) {
    if (!tw_has_array(of, TW_KEPT)) return;
    of->arrays[TW_X] = of->arrays[TW_KEPT];
    of->arrays[TW_KEPT].dtype = TW_DTYPE_NONE;
    of->prologue.program = NULL;
}

void tw_find_passes(const tw_normalization *of, tw_way way, tw_passes *passes) {
    passes->count = 0, passes->workspace_bytes = 0;
    const uint32_t members = way.splits ? members_of(of) : 0, axes = long_axes(of);
    tw_pass whole = tw_main_pass(of, way.splits > 0);
    whole.splits = way.splits, whole.accumulators = way.accumulators;

    const bool weights_are_of_lines = !(of->features & of->reduced & ~members & axes);
    const bool lines_are_of_weights = !((of->features ^ ~of->reduced) & axes);
    const bool parts_give_gradients = way.splits && weights_are_of_lines;
    if (tw_has_array(of, TW_DY) && tw_has_array(of, TW_WEIGHT))
        whole.weighing = !weights_are_of_lines ? TW_WEIGHS_ELEMENTS : members ? TW_WEIGHS_PARTS : TW_WEIGHS_TOTALS;
    whole.gives_gradients = wants_gradients(of) && whole.folds && lines_are_of_weights && !way.accumulators;
    const bool gradients_remain = wants_gradients(of) && !whole.gives_gradients;
    if (gradients_remain && !(whole.folds && (way.accumulators || parts_give_gradients)))
        add_gradient_passes(passes, of, way.gradient_splits);
    whole.reads_early = passes->count > 0;

    if (!whole.folds || !way.splits) {
        if (way.accumulators) whole.parts = reserve(passes, of, &whole.depth, way.accumulators, false);
        add(passes, whole);
        if (way.accumulators) add_merge(passes, &whole, of->features, 0)->gives_gradients = true;
        return;
    }

    tw_pass *fold = add(passes, whole);
    fold->applies = false;
    fold->parts = reserve(passes, of, &whole.lines, way.splits, true);
    if (!members && way.merges_own) {
        whole.merges_own = true, whole.parts = fold->parts;
    } else {
        tw_pass *merge = add_merge(passes, fold, ~of->reduced, members);
        merge->weighing = whole.weighing, merge->gives_gradients = whole.gives_gradients;
        merge->totals = reserve(passes, of, &merge->lines, 1, true);
        merge->totals.strides[TW_PART_AXIS] = 0;
        whole.totals = merge->totals;
    }
    whole.folds = false, whole.reads_early = !tw_has_array(of, TW_KEPT);
    read_what_was_kept(&whole.of);
    add(passes, whole);
    if (!gradients_remain || !parts_give_gradients) return;
    tw_pass *last = add_merge(passes, fold, of->features, ~of->features & ~of->reduced);
    last->gives_gradients = last->reads_early = true;
}
