/* The moments of the output's columns, from the kernel that stores it. Each math wave adds to a part of its own, in a
 * fixed order; a launch before clears the parts, and one after adds them up. kernels/tile/moments.h is the other half.
 */
#include "core/integer.h"
#include "ops/contraction/arrangement.h"
#include "ops/permute/copy.h"

enum { FEW_BYTES = 2 << 20 };

static int64_t part_count(const tw_arrangement *it) {
    return (int64_t)it->schedule.clusters * it->schedule.row_blocks * it->schedule.column_blocks * it->math_waves;
}

static int64_t columns_of(const tw_arrangement *it) {
    return tw_mode_size(&it->operands->out.geometry, TW_COLUMN, NULL);
}

/* The block that finishes a split tile differs from run to run. */
int64_t tw_moments_bytes(const tw_arrangement *it) {
    const tw_instance *instance = it->instance;
    const tw_matrix *out = &it->operands->out;
    const bool splits =
        instance->splits || instance->is_stream_k || instance->splits_in_cluster || instance->leaves_parts;
    const bool lies_in_pairs = out->geometry.planned.element_bytes == 2 && it->out.buffers &&
                               !it->out.box.is_transposed && it->out.columns <= 64 && columns_of(it) % 2 == 0;
    if (!it->operands->contraction.moments.view || splits || instance->is_swapped || !lies_in_pairs) return 0;
    const int64_t bytes = tw_plain_parts_bytes(part_count(it), TW_MOMENTS * columns_of(it));
    return (double)bytes <= FEW_BYTES + tw_distinct_bytes(out, NULL) / 4 ? bytes : 0;
}

double tw_moments_seconds(const tw_arrangement *it, const tw_target *target) {
    return 2 * (target->costs->parts_seconds + (double)tw_moments_bytes(it) / target->memory_bytes_per_second);
}

tw_status tw_open_moments(const tw_arrangement *it, tw_program *program, tw_access *parts) {
    const tw_term zero = tw_term_constant(program->arena, 0);
    *parts = tw_reserve_plain_parts(program, part_count(it), TW_MOMENTS * columns_of(it));
    tw_access nothing = *parts;
    nothing.view = tw_pad(tw_slice(parts->view, 0, zero, zero), 0, zero, tw_extent(parts->view, 0));
    return tw_add_copy(program, parts, &nothing);
}

/* A part is (moment, column in a pair, pair), so that the lanes of one addition are neighbours. */
void tw_bind_moments(tw_prelude *prelude, const tw_arrangement *it, tw_access parts, const tw_view *output) {
    tw_arena *arena = prelude->arena;
    const tw_term digits[] = {tw_term_constant(arena, 2LL * TW_MOMENTS), tw_term_argument(arena, columns_of(it) / 2)};
    tw_access summed = it->operands->contraction.out;
    summed.view = output;
    parts.view = tw_slice(parts.view, 1, tw_term_constant(arena, 0), tw_term_mul(arena, digits[0], digits[1]));
    parts.view = tw_unmerge(parts.view, 1, 2, digits);
    tw_bind_constant(prelude, "TW_HAS_MOMENTS", 1);
    tw_bind_view(prelude, "TW_MOMENTS", &parts);
    tw_bind_view(prelude, "TW_SUMMED", &summed);
    tw_bind_constant(prelude, "TW_MOMENT_WAVES", it->math_waves);
}

tw_status tw_close_moments(const tw_arrangement *it, const tw_access *parts, tw_program *program) {
    tw_access moments = it->operands->contraction.moments;
    const tw_term digits[] = {tw_term_argument(program->arena, columns_of(it) / 2),
                              tw_term_constant(program->arena, 2)};
    moments.view = tw_reorder(tw_unmerge(moments.view, 1, 2, digits), (const int[]){0, 2, 1});
    return tw_add_sum_of_plain_parts(program, parts, moments, &(tw_access){0});
}
