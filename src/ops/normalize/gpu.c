/* The instances of a normalization, and the launches that each makes. docs/norm.md explains their names. */
#include "ops/normalize/gpu.h"
#include "jit/prelude.h"

#include <math.h>

/* clang-format off */
#define ROWS(down, suffix, ...) {"rows_" #down suffix, true, (down) < 256 ? 256 : (down), down, __VA_ARGS__}
#define COLUMNS(across, down, suffix, ...) \
    {"columns_" #across "x" #down suffix, false, (across) * (down), down, __VA_ARGS__}
#define HELD(cluster) TW_HELD_IN_REGISTERS, cluster, false
#define SHARED(cluster) TW_HELD_IN_SHARED, cluster, false
#define TWICE TW_NOT_HELD, 1, false
#define SPLIT TW_NOT_HELD, 1, true

static const tw_normal_instance instances[] = {
    ROWS(1, "", HELD(1)), ROWS(2, "", HELD(1)), ROWS(4, "", HELD(1)), ROWS(8, "", HELD(1)), ROWS(16, "", HELD(1)),
    ROWS(32, "", HELD(1)), ROWS(64, "", HELD(1)), ROWS(128, "", HELD(1)), ROWS(256, "", HELD(1)),
    ROWS(512, "", HELD(1)), ROWS(1024, "", HELD(1)),
    ROWS(256, "_c4", HELD(4)), ROWS(256, "_c8", HELD(8)), ROWS(512, "_c8", HELD(8)), ROWS(1024, "_c8", HELD(8)),
    ROWS(256, "_shared", SHARED(1)), ROWS(256, "_shared_c2", SHARED(2)), ROWS(256, "_shared_c4", SHARED(4)),
    ROWS(256, "_shared_c8", SHARED(8)), ROWS(512, "_shared_c4", SHARED(4)), ROWS(512, "_shared_c8", SHARED(8)),
    ROWS(4, "_twice", TWICE), ROWS(32, "_twice", TWICE), ROWS(256, "_twice", TWICE),
    ROWS(32, "_split", SPLIT), ROWS(256, "_split", SPLIT),

    COLUMNS(256, 1, "", HELD(1)), COLUMNS(32, 8, "", HELD(1)), COLUMNS(8, 32, "", HELD(1)),
    COLUMNS(8, 32, "_shared", SHARED(1)), COLUMNS(2, 256, "_shared", SHARED(1)),
    COLUMNS(4, 128, "_shared_c2", SHARED(2)), COLUMNS(8, 64, "_shared_c4", SHARED(4)),
    COLUMNS(4, 64, "_shared_c4", SHARED(4)), COLUMNS(4, 64, "_shared_c8", SHARED(8)),
    COLUMNS(8, 32, "_shared_c8", SHARED(8)),
    COLUMNS(256, 1, "_twice", TWICE), COLUMNS(32, 8, "_twice", TWICE), COLUMNS(8, 32, "_twice", TWICE),
    COLUMNS(1, 256, "_split", SPLIT), COLUMNS(4, 64, "_split", SPLIT), COLUMNS(8, 32, "_split", SPLIT),
    COLUMNS(16, 16, "_split", SPLIT), COLUMNS(32, 8, "_split", SPLIT),
};
/* clang-format on */

typedef enum splitting { UNSPLIT, SPLITS, EITHER } splitting;

/* For the passes that merge parts or find gradients, none of which holds anything. */
static tw_normal_cover cheapest_cover(const tw_normal_shape *shape, splitting wanted, const tw_target *target) {
    tw_normal_cover best = {.instance = instances, .refusal = "a line is too long for one block", .seconds = INFINITY};
    for (const tw_normal_instance *instance = instances; instance < instances + TW_COUNT(instances); instance++) {
        if (instance->hold != TW_NOT_HELD || (wanted != EITHER && instance->is_split != (wanted == SPLITS))) continue;
        tw_normal_cover cover = tw_normal_cover_of(instance, shape, false, target);
        if (cover.seconds < best.seconds) best = cover;
    }
    return best;
}

/* What all instances share: the pass that applies, unsplit and split, and the one for the gradients. */
typedef struct survey {
    tw_pass passes[3];
    tw_normal_shape shapes[3];
    int64_t gradient_splits;
} survey;

static void take_survey(const tw_task *task, const tw_target *target, const int64_t *variables, survey *s) {
    const tw_normalization *of = task->detail;
    for (int i = 0; i < 3; i++) {
        s->passes[i] = i < 2 ? tw_main_pass(of, i) : tw_gradient_pass(of);
        s->shapes[i] = tw_normal_shape_of(task, &s->passes[i], variables);
    }
    s->gradient_splits = cheapest_cover(&s->shapes[2], EITHER, target).shares;
}

/* A choice's variant: the splits or the accumulators, a bit for `merges_own`, and the splits of the gradients. */
static int64_t variant_of(tw_way way) {
    return (way.splits + way.accumulators) << 32 | (int64_t)way.merges_own << 31 | way.gradient_splits;
}

static tw_way way_of(const tw_normal_instance *instance, int64_t variant) {
    const int64_t count = variant >> 32;
    return (tw_way){instance->is_split ? count : 0, instance->is_split ? 0 : count, variant >> 31 & 1,
                    variant & INT32_MAX};
}

static tw_normal_cover cover_pass(const tw_task *task, const survey *s, const tw_normal_instance *instance,
                                  const tw_pass *pass, const tw_target *target, const int64_t *variables) {
    tw_normal_shape shape =
        pass->merges ? tw_normal_shape_of(task, pass, variables) : s->shapes[pass->is_main ? instance->is_split : 2];
    shape.pass = pass;
    if (!pass->is_main) return cheapest_cover(&shape, pass->splits ? SPLITS : UNSPLIT, target);
    if (pass->of.arrays[TW_X].address.buffer != s->passes[0].of.arrays[TW_X].address.buffer)
        shape = tw_normal_shape_of(task, pass, variables); /* it reads what was kept */
    return tw_normal_cover_of(instance, &shape, pass->accumulators > 0, target);
}

/* Replaces the choice, if that way is cheaper. */
static void try_way(const tw_task *task, const survey *s, tw_way way, const tw_target *target, const int64_t *variables,
                    tw_choice *best) {
    tw_passes passes;
    tw_find_passes(task->detail, way, &passes);
    tw_choice choice = {best->name, .instance = best->instance, .variant = variant_of(way),
                        .workspace_bytes = (size_t)passes.workspace_bytes};
    for (int i = 0; i < passes.count && !choice.refusal; i++) {
        const tw_normal_cover cover = cover_pass(task, s, choice.instance, &passes.items[i], target, variables);
        choice.refusal = cover.refusal;
        choice.seconds += cover.seconds;
    }
    if (best->refusal || (!choice.refusal && choice.seconds < best->seconds)) *best = choice;
}

static tw_choice assess_instance(const tw_task *task, const survey *s, const tw_normal_instance *instance,
                                 const tw_target *target, const int64_t *variables) {
    const tw_normal_shape *shape = &s->shapes[instance->is_split];
    const tw_normal_cover alone = tw_normal_cover_of(instance, shape, false, target);
    tw_choice best = {instance->name, alone.refusal, INFINITY, .instance = instance};
    if (best.refusal) return best;

    /* The instances that read twice are the ones that need no workspace. */
    const int64_t gradient_splits = instance->hold == TW_NOT_HELD && !instance->is_split ? 1 : s->gradient_splits;
    tw_way way = {instance->is_split ? alone.shares : 0, .gradient_splits = gradient_splits};
    try_way(task, s, way, target, variables, &best);

    /* Blocks may merge a few parts themselves, and those that have whole rows may add up the gradients. */
    way.merges_own = instance->is_split && way.splits <= 4 * (int64_t)instance->down;
    if (instance->in_rows && instance->hold == TW_HELD_IN_REGISTERS && instance->cluster == 1 &&
        tw_may_accumulate(task->detail))
        way.accumulators = tw_normal_cover_of(instance, shape, true, target).blocks;
    if (way.merges_own || way.accumulators) try_way(task, s, way, target, variables, &best);
    return best;
}

int tw_normalize_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices) {
    survey s;
    take_survey(task, target, variables, &s);
    for (int i = 0; i < TW_COUNT(instances); i++)
        choices[i] = assess_instance(task, &s, &instances[i], target, variables);
    return TW_COUNT(instances);
}

tw_status tw_normalize_lower(const tw_task *task, const tw_choice *choice, tw_program *program) {
    survey s;
    tw_passes passes;
    take_survey(task, program->target, NULL, &s);
    tw_find_passes(task->detail, way_of(choice->instance, choice->variant), &passes);
    tw_reserve_workspace(program, passes.workspace_bytes);
    for (const tw_pass *pass = passes.items; pass < passes.items + passes.count; pass++) {
        tw_normal_cover cover = cover_pass(task, &s, choice->instance, pass, program->target, NULL);
        if (cover.refusal) return tw_fail(TW_UNSUPPORTED, "%s cannot serve the range: %s", choice->name, cover.refusal);
        if (cover.tiles || pass->accumulators) TW_TRY(tw_normal_launch(task, pass, &cover, program));
    }
    return TW_OK;
}
