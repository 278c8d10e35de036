#include "ops/gemm/gemm.h"

#include <inttypes.h>

/* Axes are counted from the right, where broadcasting lines them up: N or K is 1, M is 2, and batches follow. */
static int64_t extent_from_right(const tw_tensor *tensor, int place) {
    return place <= tensor->rank ? tensor->extents[tensor->rank - place] : 1;
}

static tw_status check_shapes(const tw_tensor *a, const tw_tensor *b, const tw_tensor *out) {
    if (a->rank < 2 || b->rank < 2)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s; a matrix needs at least two axes",
                       a->rank < 2 ? "a" : "b", TW_SHAPE(a->rank < 2 ? a : b));
    if (extent_from_right(a, 1) != extent_from_right(b, 2))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "a has shape %s and b has shape %s; a's K (%" PRId64 ") must equal b's (%" PRId64 ")",
                       TW_SHAPE(a), TW_SHAPE(b), extent_from_right(a, 1), extent_from_right(b, 2));

    int rank = a->rank > b->rank ? a->rank : b->rank;
    int64_t extents[TW_MAX_RANK];
    extents[rank - 1] = extent_from_right(b, 1);
    extents[rank - 2] = extent_from_right(a, 2);
    for (int place = 3; place <= rank; place++) {
        int64_t of_a = extent_from_right(a, place), of_b = extent_from_right(b, place);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return tw_fail(TW_INVALID_ARGUMENT,
                           "a has shape %s and b has shape %s; batch extents %" PRId64 " and %" PRId64
                           " do not broadcast",
                           TW_SHAPE(a), TW_SHAPE(b), of_a, of_b);
        extents[rank - place] = of_a == 1 ? of_b : of_a;
    }
    if (!tw_tensor_has_shape(out, rank, extents))
        return tw_fail(TW_INVALID_ARGUMENT, "out has shape %s, but the product of %s and %s has shape %s",
                       TW_SHAPE(out), TW_SHAPE(a), TW_SHAPE(b), TW_TUPLE(rank, extents));
    return TW_OK;
}

/* Gives a and out a first axis of groups, along which they do not move. */
static tw_status check_groups(tw_problem *problem, const tw_gemm_problem *given) {
    tw_tensor *offsets = &problem->group_offsets;
    const tw_tensor *a = &given->a, *b = &given->b, *out = &given->out;
    TW_TRY(tw_tensor_check("group_offsets", offsets));
    if (a->rank != 2 || b->rank != 3 || out->rank != 2 || b->extents[0] < 1 || a->extents[1] != b->extents[1] ||
        a->extents[0] != out->extents[0] || b->extents[2] != out->extents[1])
        return tw_fail(
            TW_INVALID_ARGUMENT,
            "a, b and out have shapes %s, %s and %s; a grouped GEMM needs (M, K), (G, K, N) and (M, N), with G > 0",
            TW_SHAPE(a), TW_SHAPE(b), TW_SHAPE(out));
    if (offsets->dtype != TW_I32 && offsets->dtype != TW_I64)
        return tw_fail(TW_INVALID_ARGUMENT, "group_offsets is %s; it must be i32 or i64",
                       tw_dtype_name(offsets->dtype));
    if (offsets->rank != 1 || offsets->extents[0] != b->extents[0] + 1 || offsets->strides[0] != 1)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "group_offsets has shape %s and strides %s; for b's %" PRId64
                       " groups it must be one more, contiguous",
                       TW_SHAPE(offsets), TW_STRIDES(offsets), b->extents[0]);
    if (given->min_batch.is_set)
        return tw_fail(TW_INVALID_ARGUMENT, "min_batch is set, but a grouped GEMM has no batch; groups may be empty");
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side_broadcast(problem, &problem->sides[i], &problem->sides[TW_SIDE_B], 1);
        TW_TRY(tw_tensor_check(problem->sides[i].name, &problem->sides[i].tensor));
    }
    return TW_OK;
}

static tw_status declare_ranges(tw_problem *problem, const tw_gemm_problem *given) {
    const tw_tensor *out = &problem->sides[TW_SIDE_OUT].tensor;
    if (given->min_batch.is_set && out->rank == 2)
        return tw_fail(TW_INVALID_ARGUMENT, "min_batch is set, but out has shape %s, with no batch axis",
                       TW_SHAPE(out));
    int64_t batches = out->rank > 2 && !given->group_offsets.dtype ? out->extents[0] : 1;
    tw_term batch = NULL, m = NULL;
    TW_TRY(tw_problem_range(problem, TW_VARIABLE_BATCH, "batch", given->min_batch, batches, &batch));
    TW_TRY(tw_problem_range(problem, TW_VARIABLE_M, "m", given->min_m, extent_from_right(out, 2), &m));
    for (int i = 0; i < TW_SIDE_COUNT; i++) {
        tw_side *side = &problem->sides[i];
        if (side->tensor.rank == out->rank && side->tensor.extents[0] == batches) side->variables[0] = batch;
        if (i != TW_SIDE_B) side->variables[side->tensor.rank - 2] = m;
    }
    return TW_OK;
}

tw_status tw_gemm_check(tw_arena *arena, const tw_gemm_problem *theirs, tw_problem *problem) {
    tw_gemm_problem given;
    TW_TRY(tw_import_struct("problem", &given, sizeof given, TW_SIZE_THROUGH(tw_gemm_problem, group_offsets), theirs));
    *problem = (tw_problem){
        .arena = arena,
        .sides = {{.name = "a", .tensor = given.a},
                  {.name = "b", .tensor = given.b},
                  {.name = "out", .tensor = given.out}},
        .group_offsets = given.group_offsets,
        .operands = given.operands,
        .operand_count = given.operand_count,
        .precision = given.precision,
    };
    TW_TRY(tw_problem_check(problem));
    TW_TRY(given.group_offsets.dtype ? check_groups(problem, &given) : check_shapes(&given.a, &given.b, &given.out));
    const char *const expressions[] = {given.prologue_a, given.prologue_b, given.epilogue};
    for (int side = 0; side < TW_SIDE_COUNT; side++)
        TW_TRY(tw_problem_bind(problem, side, expressions[side], problem->sides[side].tensor.rank - 1));
    return declare_ranges(problem, &given);
}
