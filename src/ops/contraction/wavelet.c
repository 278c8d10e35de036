/* Binding an arrangement to kernels/wavelet.c. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"

enum { SM_REGISTERS = 65536, REGISTER_GRAIN = 8, MOST_REGISTERS = 240 };

/* (batch, row, depth), the depth in the order (block of channels, *tap, channel) if the window asks for blocks. */
static const tw_view *input_view(tw_arena *arena, const tw_window_spec *window) {
    if (!window->box.column_block) return tw_merge_modes(window->geometry);
    tw_geometry blocked = *window->geometry;
    const tw_view *view = blocked.access.view;
    int first = blocked.first_axis[TW_COLUMN], last = blocked.first_axis[3]++ - 1, order[TW_MAX_VIEW_RANK + 1];
    tw_term block = tw_term_constant(arena, window->box.column_block), channels = tw_extent(view, last);
    const tw_term digits[] = {tw_term_ceil_div(arena, channels, block), block};
    tw_term padding = tw_term_sub(arena, tw_term_mul(arena, digits[0], block), channels);
    view = tw_unmerge(tw_pad(view, last, tw_term_constant(arena, 0), padding), last, 2, digits);
    for (int axis = 0; axis <= last + 1; axis++)
        order[axis] = axis == first ? last : axis > first && axis <= last ? axis - 1 : axis;
    blocked.access.view = tw_reorder(view, order);
    return tw_merge_modes(&blocked);
}

static void bind_epilogue(tw_prelude *prelude, const tw_operands *operands) {
    const tw_contraction *contraction = &operands->contraction;
    tw_access merged[TW_MAX_OPERANDS];
    tw_geometry like_out = operands->out.geometry;
    for (int i = 0; i < contraction->operand_count; i++) {
        like_out.access = merged[i] = contraction->operands[i];
        if (merged[i].view) merged[i].view = tw_merge_modes(&like_out);
    }
    tw_bind_epilogue(prelude, contraction->epilogue, merged, contraction->operand_count);
}

/* A launch gives every thread the same share of the registers. Where that is short, the load waves give up theirs. */
static void bind_registers(tw_prelude *prelude, const tw_arrangement *it) {
    int waves = it->load_waves + it->math_waves,
        each = SM_REGISTERS / prelude->kernel.threads / REGISTER_GRAIN * REGISTER_GRAIN;
    int sums = it->sums * (1 + it->product.promotes);
    if (!it->atom.is_async || each >= MOST_REGISTERS || (!it->a.by_engine && 2 * sums < each)) return;
    int load = !it->a.by_engine ? 120 : it->math_waves > 8 ? 32 : 40;
    int math = (each * waves - load * it->load_waves) / it->math_waves / REGISTER_GRAIN * REGISTER_GRAIN;
    tw_bind_constant(prelude, "TW_LOAD_REGISTERS", load);
    tw_bind_constant(prelude, "TW_MATH_REGISTERS", tw_min(math, MOST_REGISTERS));
}

tw_status tw_lower_wavelet(const tw_arrangement *it, tw_program *program) {
    const tw_contraction *contraction = &it->operands->contraction;
    tw_arena *arena = program->arena;
    tw_dtype sum = it->atom.operands[TW_ATOM_D].dtype;
    tw_prelude prelude;
    tw_prelude_open(&prelude, program,
                    &(tw_kernel_spec){
                        .name = "wavelet",
                        .file = "wavelet.c",
                        .threads = (it->load_waves + it->math_waves) * program->target->wave_size,
                        .cluster = it->schedule.row_blocks * it->schedule.column_blocks,
                        .overlaps_predecessor = true,
                        .sum = sum,
                        .has_exact_result = sum == TW_I32 && contraction->out.dtype == TW_I32 &&
                                            tw_expression_is_identity(contraction->epilogue),
                    });
    tw_window_spec a = it->a, b = it->b, out = it->out;
    a.view = input_view(arena, &a);
    b.view = input_view(arena, &b);
    out.view = tw_merge_modes(out.geometry);
    out.offset = tw_reserve_shared(&prelude, it->math_waves * out.buffers * tw_window_bytes(&out), 1024);
    tw_bind_window(&prelude, "A", &a);
    tw_bind_window(&prelude, "B", &b);
    tw_bind_window(&prelude, "OUT", &out);
    tw_bind_ring(&prelude, "RING", &it->ring);
    tw_bind_product(&prelude, "PRODUCT", &it->product);
    bind_epilogue(&prelude, it->operands);
    bind_registers(&prelude, it);
    tw_bind_pointer(&prelude, "partials", tw_reserve_workspace(program, tw_partials_bytes(it)));
    tw_bind_pointer(&prelude, "counters", tw_reserve_workspace(program, tw_counters_bytes(it)));
    const tw_term extents[] = {tw_extent(out.view, TW_BATCH), tw_extent(out.view, TW_ROW),
                               tw_extent(out.view, TW_COLUMN)};
    return tw_prelude_close(&prelude,
                            tw_bind_schedule(&prelude, &it->schedule, extents, tw_term_argument(arena, it->steps)));
}
