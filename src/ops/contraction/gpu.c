/* A contraction on a GPU: every instance of the target's tables is fitted and priced, and the chosen one lowered. */
#include "ops/contraction/arrangement.h"

#include "core/integer.h"
#include "ops/permute/copy.h"
#include "view/emit.h"

static const tw_instance_table *const tables[] = {
    &tw_wgmma_instances,        &tw_wave_instances, &tw_uniform_instances, &tw_cdna_instances,
    &tw_cdna_uniform_instances, &tw_rdna_instances, &tw_tcgen05_instances};

/* A variant is parts * KINDS + kind. A kind is a table, and counts on from their end if it sums the moments. */
enum { TABLES = TW_COUNT(tables), KINDS = 2 * TABLES };

bool tw_contraction_sums_moments(const tw_choice *choice) { return choice->variant % KINDS >= TABLES; }

enum { MOST_SWAPPED_PIXELS = 4096 };

/* If so, finds its atom. */
static bool is_offered(const tw_instance_table *table, const tw_instance *instance, const tw_contraction *contraction,
                       const tw_target *target, tw_atom *atom) {
    if (instance->loader == TW_PATCH && contraction->depth_axes == 1) return false;
    if (instance->group_width && (contraction->depth_axes == 1 || !contraction->batch_axes)) return false;
    if (!(instance->inputs & tw_dtype_size(contraction->a.dtype))) return false;
    if (!instance->is_swapped) return table->find_atom(instance, contraction, target, atom);
    tw_contraction swapped = *contraction; /* two kinds of fp8 change places too */
    swapped.a = contraction->b, swapped.b = contraction->a;
    return table->find_atom(instance, &swapped, target, atom);
}

/* The forms in which instances see a contraction. Each is worked out when it is first needed. */
typedef struct forms {
    tw_arena *arena;
    const tw_contraction *contraction;
    struct form {
        bool is_known;
        const char *refusal;
        tw_operands operands;
    } plain, swapped, merged, in_parts;
    int merged_width;
} forms;

static const struct form *form_for(forms *all, bool is_swapped, int group_width) {
    struct form *form = group_width ? &all->merged : is_swapped ? &all->swapped : &all->plain;
    tw_arena *arena = all->arena;
    if (group_width && all->merged_width != group_width) {
        form->refusal = tw_merge_groups(arena, &form_for(all, false, 0)->operands, group_width, &form->operands);
        all->merged_width = group_width;
    } else if (!group_width && !form->is_known) {
        tw_operands_of(arena, all->contraction, is_swapped, &form->operands);
        form->is_known = true;
    }
    if (arena->status != TW_OK) form->refusal = "planning has failed";
    return form;
}

/* As the launch that adds up parts sees it. A reduction of its own gives a bias gradient. */
static tw_contraction whole_of(const tw_operands *plain) {
    tw_contraction whole = plain->contraction;
    whole.bias.view = NULL;
    return whole;
}

static tw_parts form_parts(forms *all, int64_t count, tw_address address) {
    const struct form *plain = form_for(all, false, 0);
    struct form *form = &all->in_parts;
    tw_contraction whole = whole_of(&plain->operands);
    tw_parts parts = tw_parts_at(all->arena, &whole, count, plain->operands.out.along == TW_COLUMN, address);
    *form = *plain;
    if (plain->operands.out.geometry.planned.varying) form->refusal = "its parts need an output of one size";
    if (whole.skips_padding) form->refusal = "its parts cannot leave out the padding";
    if (!form->refusal) tw_operands_into_parts(all->arena, &parts, &form->operands);
    if (all->arena->status != TW_OK) form->refusal = "planning has failed";
    return parts;
}

static const char *arrange(forms *all, int table, const tw_instance *instance, const tw_target *target,
                           tw_arrangement *arrangement) {
    if (instance->leaves_parts && !all->in_parts.is_known) form_parts(all, 1, (tw_address){TW_WORKSPACE, 0});
    const struct form *form =
        instance->leaves_parts ? &all->in_parts : form_for(all, instance->is_swapped, instance->group_width);
    if (form->refusal) return form->refusal;
    return tw_arrange_atom(all->arena, tables[table], instance, &form->operands, target, arrangement);
}

/* Channels first, a patch would write half sectors, at a tenth of memory's speed. So its output goes to the workspace
 * with its channels last, and a copy moves it from there. */
static bool stages_output(const tw_instance *instance, const tw_operands *plain) {
    return instance->loader == TW_PATCH && plain->out.along == TW_ROW && !plain->out.geometry.planned.is_empty &&
           plain->contraction.batch_axes <= 1 && plain->contraction.column_axes == 1;
}

static int64_t output_bytes(const tw_operands *plain) {
    const tw_geometry *out = &plain->out.geometry;
    const int64_t *sizes = out->planned.sizes;
    return tw_round_up(sizes[TW_BATCH] * sizes[TW_ROW] * sizes[TW_COLUMN] * out->planned.element_bytes, 256);
}

static tw_contraction with_staged_output(tw_arena *arena, const tw_operands *plain, tw_address address) {
    tw_contraction staged = plain->contraction;
    const tw_view *view = staged.out.view;
    int groups = staged.batch_axes, rows = staged.row_axes;
    tw_term extents[TW_MAX_VIEW_RANK], strides[TW_MAX_VIEW_RANK];
    const tw_term channels[] = {tw_extent(view, 0), tw_extent(view, groups + rows)};
    extents[rows] = groups ? tw_term_mul(arena, channels[0], channels[1]) : channels[1];
    strides[rows] = tw_term_constant(arena, 1);
    for (int axis = rows - 1; axis >= 0; axis--) {
        extents[axis] = tw_extent(view, groups + axis);
        strides[axis] =
            tw_term_argument(arena, tw_term_planned(strides[axis + 1]) * tw_term_planned(extents[axis + 1]));
    }
    view = tw_strided(arena, rows + 1, extents, strides);
    if (groups) {
        int order[TW_MAX_VIEW_RANK] = {rows};
        for (int axis = 1; axis <= rows + 1; axis++) order[axis] = axis - (axis <= rows);
        view = tw_reorder(tw_unmerge(view, rows, 2, channels), order);
    }
    staged.out = (tw_access){view, staged.out.dtype, address, 256};
    return staged;
}

/* A convolution of many pixels with its channels last gains nothing from a swap, and weighing one slows its plan. */
static bool is_worth_swapping(const tw_operands *plain, const int64_t *variables) {
    return !plain->a.geometry.slide_count || plain->out.along == TW_ROW || plain->a.along == TW_ROW ||
           tw_mode_size(&plain->out.geometry, TW_ROW, variables) <= MOST_SWAPPED_PIXELS;
}

/* An arrangement counts the steps of the deepest problem in its range. */
static int64_t steps_at(const tw_arrangement *it, const int64_t *variables) {
    const tw_geometry *b = &it->operands->b.geometry;
    int64_t depth = tw_mode_size(b, TW_COLUMN, variables), deepest = tw_mode_size(b, TW_COLUMN, NULL);
    return depth == deepest ? it->steps : 1 + (int64_t)((double)(it->steps - 1) * (double)depth / (double)deepest);
}

/* The launch that adds up parts also moves the epilogue's tensors, one element at a time. */
static double late_epilogue_seconds(const tw_operands *plain, const tw_target *target) {
    const double outputs = tw_distinct_bytes(&plain->out, NULL) / plain->out.geometry.planned.element_bytes;
    return 2 * outputs * (plain->epilogue_bytes + plain->side_bytes) / target->memory_bytes_per_second;
}

/* With one kind of instruction and a whole depth, every tile adds a sum's terms alike. TMA rounds ties to tf32
 * otherwise than lanes do. */
static const char *refuse_variance(const tw_arrangement *it, const tw_atom *usual) {
    const tw_atom *atom = &it->atom;
    if (it->instance->is_stream_k || it->instance->splits_in_cluster || it->instance->leaves_parts)
        return "it cuts sums, and batch_invariant is set";
    const bool rounds_by_lanes = it->a.box.rounds_to_tf32 && !(it->a.by_tma && it->b.by_tma);
    const bool is_alike = atom->m == usual->m && atom->k == usual->k && atom->is_async == usual->is_async;
    return is_alike && !rounds_by_lanes ? NULL : "it rounds unlike the others, and batch_invariant is set";
}

int tw_contraction_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    forms all = {.arena = task->arena, .contraction = task->detail};
    const tw_operands *plain = &form_for(&all, false, 0)->operands;
    if (task->arena->status != TW_OK) return 0;
    bool swaps = is_worth_swapping(plain, variables);
    tw_contraction staged;
    forms of_staged = {.arena = task->arena};
    double copy_seconds = 0;
    int count = 0;
    tw_atom first_atom;
    for (int t = 0; t < TABLES; t++) {
        for (int i = 0; i < tables[t]->count && count < TW_MAX_CHOICES; i++) {
            const tw_instance *instance = &tables[t]->instances[i];
            tw_arrangement arrangement;
            if (instance->is_swapped && !swaps) continue;
            if (!is_offered(tables[t], instance, task->detail, target, &arrangement.atom)) continue;
            if (!count) first_atom = arrangement.atom;
            tw_choice *choice = &choices[count++];
            *choice = (tw_choice){.name = instance->name, .instance = instance};
            bool is_staged = stages_output(instance, plain);
            if (is_staged && !of_staged.contraction) {
                staged = with_staged_output(task->arena, plain, (tw_address){TW_WORKSPACE, 0});
                of_staged.contraction = &staged;
                copy_seconds = tw_copy_seconds(task->arena, target, &plain->contraction.out, &staged.out, variables);
            }
            choice->refusal = arrange(is_staged ? &of_staged : &all, t, instance, target, &arrangement);
            if (!choice->refusal && task->is_batch_invariant)
                choice->refusal = refuse_variance(&arrangement, &first_atom), arrangement.schedule.parts = 0;
            if (choice->refusal) continue;
            arrangement.steps = steps_at(&arrangement, variables);
            choice->seconds = tw_arrangement_seconds(&arrangement, target, variables);
            choice->variant = arrangement.schedule.parts * KINDS + t;
            choice->workspace_bytes = (size_t)(tw_partials_bytes(&arrangement) + tw_counters_bytes(&arrangement));
            if (instance->leaves_parts) {
                choice->seconds += late_epilogue_seconds(plain, target);
                choice->workspace_bytes =
                    (size_t)tw_parts_bytes(&arrangement.operands->contraction, arrangement.schedule.parts);
            }
            if (is_staged) choice->seconds += copy_seconds, choice->workspace_bytes += (size_t)output_bytes(plain);
            if (!tw_moments_bytes(&arrangement)) continue;
            choice->variant += TABLES, choice->seconds += tw_moments_seconds(&arrangement, target);
            choice->workspace_bytes += (size_t)tw_moments_bytes(&arrangement);
        }
    }
    return count;
}

static tw_status lower_instance(forms *all, const tw_choice *choice, tw_program *program) {
    tw_arrangement arrangement;
    int table = (int)(choice->variant % TABLES);
    const char *refusal =
        is_offered(tables[table], choice->instance, all->contraction, program->target, &arrangement.atom)
            ? arrange(all, table, choice->instance, program->target, &arrangement)
            : "it is not offered for these operands";
    if (refusal) return tw_fail(TW_UNSUPPORTED, "instance %s: %s", choice->name, refusal);
    arrangement.schedule.parts = (int)(choice->variant / KINDS);
    tw_spend_cache(&arrangement, program->target);
    return tw_lower_arrangement(&arrangement, program);
}

static tw_status lower_choice(const tw_task *task, const tw_choice *choice, tw_program *program) {
    forms all = {.arena = task->arena, .contraction = task->detail};
    const tw_operands *plain = &form_for(&all, false, 0)->operands;
    TW_TRY(task->arena->status);
    if (((const tw_instance *)choice->instance)->leaves_parts) {
        tw_contraction whole = whole_of(plain);
        int64_t count = choice->variant / KINDS;
        tw_parts parts = form_parts(&all, count, tw_reserve_workspace(program, tw_parts_bytes(&whole, count)));
        TW_TRY(lower_instance(&all, choice, program));
        return tw_add_sum_of_parts(program, &whole, &parts);
    }
    if (!stages_output(choice->instance, plain)) return lower_instance(&all, choice, program);
    tw_contraction staged = with_staged_output(task->arena, plain, tw_reserve_workspace(program, output_bytes(plain)));
    TW_TRY(lower_instance(&(forms){.arena = task->arena, .contraction = &staged}, choice, program));
    return tw_add_copy(program, &plain->contraction.out, &staged.out);
}

/* The same contraction with no depth, whose output is the epilogue of zero. */
static tw_status lower_empty(const tw_task *task, tw_program *program) {
    tw_contraction empty = *(const tw_contraction *)task->detail;
    tw_term zero = tw_term_constant(task->arena, 0);
    empty.a.view = tw_slice(empty.a.view, empty.batch_axes + empty.row_axes, zero, zero);
    empty.b.view = tw_slice(empty.b.view, empty.batch_axes + empty.column_axes, zero, zero);
    tw_task own = *task;
    own.detail = &empty;
    tw_choice choices[TW_MAX_CHOICES];
    int count = tw_contraction_assess(&own, program->target, NULL, choices);
    for (const tw_choice *choice = choices; choice < choices + count; choice++)
        if (!choice->refusal && !choice->workspace_bytes) return lower_choice(&own, choice, program);
    TW_TRY(task->arena->status);
    return tw_fail(TW_UNSUPPORTED, "no instance serves a batch of 0");
}

/* A filter gradient's depth counts its images, of which a run may have none. A tensor map cannot be empty, so such a
 * run takes another launch. */
tw_status tw_contraction_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    const tw_contraction *contraction = task->detail;
    tw_arena *arena = task->arena;
    int first = program->launch_count;
    TW_TRY(lower_choice(task, choice, program));
    tw_term images = tw_extent(contraction->b.view, contraction->batch_axes + contraction->column_axes);
    int64_t least, most;
    tw_term_bounds(images, &least, &most);
    if (least > 0 || !tw_term_varies(images) || !tw_has(program->target, TW_HAS_TMA)) return TW_OK;

    int first_empty = program->launch_count;
    TW_TRY(lower_empty(task, program));
    tw_term one = tw_term_constant(arena, 1), has_images = tw_term_min(arena, images, one);
    for (int i = first; i < program->launch_count; i++)
        program->launches[i]->blocks = tw_term_mul(arena, program->launches[i]->blocks,
                                                   i < first_empty ? has_images : tw_term_sub(arena, one, has_images));
    return arena->status;
}
