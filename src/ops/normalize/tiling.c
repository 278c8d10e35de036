/* Cutting a pass into tiles for the CPU's caches. */
#include "core/integer.h"
#include "ops/normalize/worker.h"

enum {
    ROW_TILE = 4096,     /* elements, where rows are shorter */
    LONGEST_ROW = 16384, /* of a tile */
    COLUMN_TILE = 16384,
    WIDEST_COLUMNS = 2048,
    LEAST_ROWS = 8,   /* of a tile in columns */
    CACHED = 1 << 17, /* elements that a second reading finds in the cache */
};

static bool continues(const tw_array *array, const tw_normalization *of, int outer, int inner) {
    return !array->dtype || array->strides[outer] == array->strides[inner] * of->extents[inner];
}

/* `excused` arrays may be uneven. */
static tw_pieces pieces_of(const tw_normalization *of, const tw_axis_list *list, uint32_t excused) {
    tw_pieces s = {list, list->count ? of->extents[list->axes[list->count - 1]] : 1, 0, 0};
    for (int i = list->count - 1; i > 0; i--) {
        const int outer = list->axes[i - 1], inner = list->axes[i];
        uint32_t uneven = 0;
        for (int array = 0; array < TW_ARRAY_COUNT; array++)
            uneven |= (uint32_t)!continues(&of->arrays[array], of, outer, inner) << array;
        bool is_even = !(uneven & ~excused);
        for (int operand = 0; operand < of->operand_count; operand++) {
            is_even &= !of->prologue.program || continues(&of->prologue.operands[operand], of, outer, inner);
            is_even &= !of->epilogue.program || continues(&of->epilogue.operands[operand], of, outer, inner);
        }
        if (!is_even) break;
        s.run *= of->extents[outer], s.uneven |= uneven;
    }
    s.run = tw_max(s.run, 1);
    return s;
}

int64_t tw_piece_count(const tw_pieces *s, int64_t volume) {
    return volume / s->run * tw_ceil_div(s->run, s->piece) + tw_ceil_div(volume % s->run, s->piece);
}

int64_t tw_find_piece(const tw_normalization *of, const tw_pieces *s, int64_t volume, int64_t number, int64_t *index) {
    const int64_t in_run = tw_ceil_div(s->run, s->piece), along = number % in_run * s->piece;
    const int64_t first = number / in_run * s->run + along;
    int64_t rest = first;
    for (int i = s->list->count - 1; i >= 0; rest /= of->extents[s->list->axes[i--]])
        index[s->list->axes[i]] = rest % of->extents[s->list->axes[i]];
    return tw_min(s->piece, tw_min(s->run - along, volume - first));
}

int64_t tw_stride_along(const tw_array *array, const tw_pieces *s) {
    return s->list->count ? array->strides[s->list->axes[s->list->count - 1]] : 0;
}

static bool is_direct(const tw_pass *pass, const tw_pieces *inner) {
    const tw_normalization *of = &pass->of;
    bool is = !of->prologue.program && !tw_has_array(of, TW_KEPT) && !(pass->applies && of->epilogue.program) &&
              !(of->has_range && inner->list->axes[0] == 0);
    for (int i = TW_X; i <= (pass->applies ? TW_OUT : TW_DY); i++) {
        const tw_array *array = &of->arrays[i];
        is &= !array->dtype || (array->dtype == of->arrays[TW_X].dtype && tw_stride_along(array, inner) == 1);
    }
    return is;
}

tw_tiling tw_tiling_of(const tw_pass *pass) {
    const tw_normalization *of = &pass->of;
    const bool has_scales = tw_has_array(of, TW_SCALES); /* a tile has all of a scale's elements */
    uint32_t of_lines = 0;
    for (int i = TW_MEAN; i < TW_ARRAY_COUNT; i++)
        of_lines |= (uint32_t) !(of->arrays[i].axes & tw_axes_in(&pass->depth)) << i;
    tw_tiling t = {tw_lies_in_rows(pass) || has_scales, .lines = pieces_of(of, &pass->lines, of_lines),
                   .depth = pieces_of(of, &pass->depth, 0)};
    if (t.in_rows) {
        const int64_t depth = tw_max(tw_list_volume(of, &pass->depth, NULL), 1);
        t.depth.piece = has_scales ? t.depth.run : tw_min(t.depth.run, LONGEST_ROW);
        t.lines.piece = tw_min(ROW_TILE / tw_round_up(t.depth.piece, TW_WIDEST_LANES), CACHED / depth);
        t.lines.piece = tw_max(1, tw_min(t.lines.piece, t.lines.run));
    } else {
        t.lines.piece =
            tw_min(t.lines.run,
                   tw_round_up(tw_ceil_div(t.lines.run, tw_ceil_div(t.lines.run, WIDEST_COLUMNS)), TW_WIDEST_LANES));
        t.depth.piece =
            tw_min(t.depth.run, tw_max(LEAST_ROWS, COLUMN_TILE / tw_round_up(t.lines.piece, TW_WIDEST_LANES)));
    }
    t.rows = t.in_rows ? t.lines.piece : t.depth.piece;
    t.pitch = tw_round_up(t.in_rows ? t.depth.piece : t.lines.piece, TW_WIDEST_LANES);
    if (t.pitch % 128 == 0 && t.rows > 1)
        t.pitch += TW_WIDEST_LANES; /* so that a column spreads over the cache's sets */
    t.is_direct = is_direct(pass, t.in_rows ? &t.depth : &t.lines);
    return t;
}
