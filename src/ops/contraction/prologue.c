/* Binding a copy to kernels/prologue.c. */
#include "ops/contraction/recipe.h"

#include "jit/prelude.h"

enum { THREADS = 256, PIECE_BYTES = 16 };

/* As (1, piece, element). With `walks_across`, neighbouring pieces come from neighbouring rows. */
static tw_access in_pieces(tw_arena *arena, tw_access access, int vector, bool walks_across) {
    if (!access.view) return access;
    int last = tw_rank(access.view) - 1, order[TW_MAX_VIEW_RANK];
    tw_term length = tw_extent(access.view, last), width = tw_term_constant(arena, vector);
    const tw_term digits[] = {tw_term_ceil_div(arena, length, width), width};
    if (tw_term_alignment(length, vector) < vector)
        access.view = tw_pad(access.view, last, tw_term_constant(arena, 0),
                             tw_term_sub(arena, tw_term_mul(arena, digits[0], width), length));
    access.view = tw_unmerge(access.view, last, 2, digits);
    for (int axis = 0; axis <= last + 1; axis++) order[axis] = axis;
    if (walks_across) order[last - 1] = last, order[last] = last - 1;
    access.view = tw_merge(tw_merge(tw_reorder(access.view, order), 0, last + 1), 0, 0);
    return access;
}

static bool is_contiguous(const tw_view *view) {
    int64_t index[TW_MAX_VIEW_RANK] = {0}, first = 0, second = 0;
    tw_view_locate(view, index, NULL, NULL, &first);
    index[tw_rank(view) - 1] = 1;
    return !tw_view_locate(view, index, NULL, NULL, &second) || second == first + 1;
}

tw_status tw_lower_prologue(const tw_staging *copy, tw_program *program) {
    tw_arena *arena = program->arena;
    int vector = PIECE_BYTES / (int)tw_dtype_size(copy->to.dtype);
    bool walks_across = !is_contiguous(copy->from.view);
    tw_access from = in_pieces(arena, copy->from, vector, walks_across), operands[TW_MAX_OPERANDS];
    tw_access to = in_pieces(arena, copy->to, vector, walks_across);
    for (int i = 0; i < copy->operand_count; i++)
        operands[i] = in_pieces(arena, copy->operands[i], vector, walks_across);

    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){
                        .name = "prologue",
                        .file = "prologue.c",
                        .threads = THREADS,
                        .overlaps_predecessor = true,
                        .sum = to.dtype == TW_F64 ? TW_F64 : TW_F32,
                    });
    tw_bind_view(&prelude, "FROM", &from);
    tw_bind_view(&prelude, "TO", &to);
    tw_bind_prologue(&prelude, copy->prologue, operands, copy->operand_count);
    return tw_prelude_close(&prelude,
                            tw_term_ceil_div(arena, tw_extent(to.view, TW_ROW), tw_term_constant(arena, THREADS)));
}
