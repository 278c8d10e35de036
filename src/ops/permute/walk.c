#include "ops/permute/walk.h"

#include "core/integer.h"
#include "jit/prelude.h"

enum {
    SHORT_EXTENT = 32,    /* up to here an extent is worth compiling in */
    LONG_EXTENT = 1024,   /* from here up a ragged last tile wastes little */
    SHORT_RUN_BYTES = 64, /* reads of less waste memory's bursts */
    PATCH_BYTES = 256,
};

#define EACH_SIDE(pair, transform, ...) \
    for (int side = 0; side < 2; side++) (pair)->sides[side].view = transform((pair)->sides[side].view, __VA_ARGS__)

static tw_term extent_of(const tw_pair *pair, int axis) { return tw_extent(pair->sides[TW_OUTPUT].view, axis); }
static int rank_of(const tw_pair *pair) { return tw_rank(pair->sides[TW_OUTPUT].view); }

/* The axis becomes (tile, element of `size`). */
static void cut(tw_pair *pair, int axis, int64_t size) {
    tw_arena *arena = pair->arena;
    tw_term length = tw_term_constant(arena, size), tiles = tw_term_ceil_div(arena, extent_of(pair, axis), length);
    for (int side = 0; side < 2; side++) {
        const tw_view *view = pair->sides[side].view;
        tw_term excess = tw_term_sub(arena, tw_term_mul(arena, tiles, length), tw_extent(view, axis));
        view = tw_pad(view, axis, tw_term_constant(arena, 0), excess);
        pair->sides[side].view = tw_unmerge(view, axis, 2, (tw_term[]){tiles, length});
    }
}

/* A view that is not affine is taken to be row-major. */
static void rank_strides(const tw_view *view, uint64_t *ranks) {
    tw_affine affine;
    bool is_affine = tw_view_affine(view, &affine);
    for (int axis = 0; axis < tw_rank(view); axis++) {
        uint64_t stride = is_affine ? 0 : (uint64_t)(tw_rank(view) - axis);
        for (int k = 0; is_affine && k < affine.rank; k++)
            stride += (uint64_t)tw_term_planned(affine.axes[k].steps[axis]) *
                      (uint64_t)tw_term_planned(affine.axes[k].stride);
        ranks[axis] = tw_stride_rank((int64_t)stride);
    }
}

tw_walk tw_walk_of(tw_arena *arena, const tw_access *to, const tw_access *from) {
    tw_walk walk = {.pair = {arena, {*from, *to}}};
    for (int side = 0; side < 2; side++) {
        uint64_t ranks[TW_MAX_VIEW_RANK];
        int *order = walk.orders[side];
        rank_strides(walk.pair.sides[side].view, ranks);
        walk.count = 0;
        for (int axis = tw_rank(walk.pair.sides[side].view) - 1; axis >= 0; axis--) {
            if (tw_term_planned(extent_of(&walk.pair, axis)) <= 1) continue;
            int i = walk.count++;
            for (; i > 0 && ranks[order[i - 1]] > ranks[axis]; i--) order[i] = order[i - 1];
            order[i] = axis;
        }
    }
    return walk;
}

int tw_walk_shared_axes(const tw_walk *walk) {
    int count = 0;
    while (count < walk->count && walk->orders[TW_INPUT][count] == walk->orders[TW_OUTPUT][count]) count++;
    return count;
}

int64_t tw_walk_shared_run(const tw_walk *walk) {
    int64_t run = 1;
    for (int i = tw_walk_shared_axes(walk) - 1; i >= 0; i--)
        run *= tw_term_planned(extent_of(&walk->pair, walk->orders[TW_OUTPUT][i]));
    return run;
}

/* Gives both sides the same extent terms, so that they share their divisions, and makes a short innermost axis a
 * constant. Then moves the axes in `inner`, which lists them from the innermost, to the end. */
static tw_pair arrange(const tw_walk *walk, const int *inner, int count) {
    tw_pair pair = walk->pair;
    int order[TW_MAX_VIEW_RANK], rank = rank_of(&pair), others = 0;
    for (int axis = 0; axis < rank; axis++) {
        tw_term extent = extent_of(&pair, axis);
        if (count > 1 && axis == inner[0] && !tw_term_varies(extent) && tw_term_planned(extent) <= SHORT_EXTENT)
            extent = tw_term_constant(pair.arena, tw_term_planned(extent));
        EACH_SIDE(&pair, tw_slice, axis, tw_term_constant(pair.arena, 0), extent);
        int i = 0;
        while (i < count && inner[i] != axis) i++;
        order[i < count ? rank - 1 - i : others++] = axis;
    }
    EACH_SIDE(&pair, tw_reorder, order);
    return pair;
}

/* Where the sides share only a short run, walks a patch of the next axis of each, so that a block finds the rest of the
 * input's bursts in its cache: (..., input's, ..., output's, run) becomes (..., output's tiles, input's, tile, run). */
static void go_in_patches(const tw_walk *walk, tw_pair *pair) {
    int shared = tw_walk_shared_axes(walk), rank = rank_of(pair), behind = shared;
    int64_t run_bytes = tw_walk_shared_run(walk) * (int64_t)tw_dtype_size(pair->sides[TW_INPUT].dtype);
    if (shared == walk->count || run_bytes >= SHORT_RUN_BYTES || rank == TW_MAX_VIEW_RANK) return;
    int64_t size = PATCH_BYTES;
    while (size * run_bytes >= 2 * PATCH_BYTES) size /= 2;
    int output_axis = rank - 1 - shared;
    if (tw_term_planned(extent_of(pair, output_axis)) < 4 * size) return;
    while (walk->orders[TW_OUTPUT][behind] != walk->orders[TW_INPUT][shared]) behind++;
    int input_axis = rank - 1 - behind, order[TW_MAX_VIEW_RANK];
    cut(pair, output_axis, size);
    for (int i = 0; i <= rank; i++)
        order[i] = i < input_axis || i > output_axis ? i : i < output_axis ? i + 1 : input_axis;
    EACH_SIDE(pair, tw_reorder, order);
}

tw_pair tw_walk_pieces(const tw_walk *walk) {
    tw_pair pair = arrange(walk, walk->orders[TW_OUTPUT], walk->count);
    go_in_patches(walk, &pair);
    tw_access flat = pair.sides[TW_OUTPUT];
    flat.view = tw_merge(flat.view, 0, rank_of(&pair));
    int64_t vector = tw_min(tw_access_vector(&flat, 0), 16 / (int64_t)tw_dtype_size(pair.sides[TW_INPUT].dtype));

    /* Pieces are cut from as few axes as hold whole ones, so that their elements share the other digits. */
    if (rank_of(&pair) == 0) EACH_SIDE(&pair, tw_merge, 0, 0);
    for (int last = rank_of(&pair) - 1; last > 0 && tw_term_alignment(extent_of(&pair, last), vector) < vector; last--)
        EACH_SIDE(&pair, tw_merge, last - 1, 2);
    tw_term length = tw_term_constant(pair.arena, vector);
    int last = rank_of(&pair) - 1;
    tw_term extents[] = {tw_term_div(pair.arena, extent_of(&pair, last), length), length};
    EACH_SIDE(&pair, tw_unmerge, last, 2, extents);
    EACH_SIDE(&pair, tw_merge, 0, last + 1);
    return pair;
}

tw_pair tw_walk_matrices(const tw_walk *walk) {
    /* The shorter mode takes its side's next axis, until both are long or have run into the other. */
    int counts[2] = {0, 0};
    int64_t sizes[2] = {1, 1};
    uint32_t taken = 0;
    for (;;) {
        int growing = -1;
        for (int side = 0; side < 2; side++) {
            bool can_grow = counts[side] < walk->count && !(taken >> walk->orders[side][counts[side]] & 1);
            if (can_grow && sizes[side] < LONG_EXTENT && (growing < 0 || sizes[side] < sizes[growing])) growing = side;
        }
        if (growing < 0) break;
        int axis = walk->orders[growing][counts[growing]++];
        taken |= 1U << axis;
        sizes[growing] *= tw_term_planned(extent_of(&walk->pair, axis));
    }
    int inner[TW_MAX_VIEW_RANK], count = 0;
    for (int side = TW_OUTPUT; side >= TW_INPUT; side--)
        for (int i = 0; i < counts[side]; i++) inner[count++] = walk->orders[side][i];
    tw_pair pair = arrange(walk, inner, count);
    int batch_axes = rank_of(&pair) - count;
    EACH_SIDE(&pair, tw_merge, batch_axes + counts[TW_INPUT], counts[TW_OUTPUT]);
    EACH_SIDE(&pair, tw_merge, batch_axes, counts[TW_INPUT]);
    EACH_SIDE(&pair, tw_merge, 0, batch_axes);
    return pair;
}

/* Tiles that follow each other are neighbours in the output, so that the sectors which they share are written whole. */
tw_pair tw_pair_tiles(tw_pair matrices, int rows, int columns) {
    static const int orders[2][5] = {[TW_INPUT] = {0, 1, 3, 4, 2}, [TW_OUTPUT] = {0, 1, 3, 2, 4}};
    cut(&matrices, 2, columns);
    cut(&matrices, 1, rows);
    EACH_SIDE(&matrices, tw_reorder, orders[side]);
    EACH_SIDE(&matrices, tw_merge, 0, 3);
    return matrices;
}
