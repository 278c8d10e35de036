/* An instance fitted to a contraction: how each operand travels, and how shared memory is spent. */
#ifndef TW_OPS_CONTRACTION_ARRANGEMENT_H
#define TW_OPS_CONTRACTION_ARRANGEMENT_H

#include "builder/builder.h"
#include "ops/contraction/instance.h"
#include "ops/contraction/parts.h"

/* One operand, as every instance sees it. */
typedef struct tw_matrix {
    tw_geometry geometry;
    tw_mode along; /* the mode to lay along the lines of a tile: the contiguous one, if either is */
    int vector;    /* elements along it that one access may take */

    /* For the cost model. */
    int pitch;     /* bytes, a power of two up to 128, that its lines start at multiples of */
    double reuse;  /* elements of the view for each one in memory */
    double inside; /* the share of them that are not padding */
} tw_matrix;

/* Whether one access may take 16 bytes. */
static inline bool tw_reads_chunks(const tw_matrix *matrix) {
    return matrix->vector * matrix->geometry.planned.element_bytes == 16;
}

/* A contraction with its operands read. */
typedef struct tw_operands {
    tw_contraction contraction;
    tw_matrix a, b, out;

    /* The epilogue's tensors, by the ways of kernels/tile/inbox.h. */
    int epilogue_tensors, held_tensors;
    int epilogue_bytes;   /* read for each output, from those that are not broadcast */
    int side_bytes;       /* written for each output, to side results */
    int boxable;          /* the number among them of one that has the output's element size, or -1 */
    tw_geometry residual; /* that one's */
} tw_operands;

/* At these sizes; NULL for the largest. */
double tw_distinct_bytes(const tw_matrix *matrix, const int64_t *variables);

/* With `swap`, of the transposed contraction: out^T = b * a^T. They mean nothing once the arena has failed. */
void tw_operands_of(tw_arena *arena, const tw_contraction *contraction, bool swap, tw_operands *operands);

/* The same operands, with `parts` for their output and no epilogue. */
void tw_operands_into_parts(tw_arena *arena, const tw_parts *parts, tw_operands *operands);

typedef struct tw_ring_budget {
    int stages, stage_bytes;
    int crews, math_waves; /* the copies of the math crew, and the waves of each */
    bool is_multicast;
} tw_ring_budget;

/* What an instance with patches has besides. Taps are counted in one plane of the filter, and placed in lines. */
typedef struct tw_patching {
    tw_ring_budget filters;
    int sides; /* of a block of 64 rows: 8x8 pixels, or in one dimension a run of them */
    int patch_box[TW_MAX_VIEW_RANK], subtile_box[TW_MAX_VIEW_RANK];
    int tap_rows, tap_columns;
    int first_tap, tap_down, tap_right;
} tw_patching;

typedef struct tw_arrangement {
    tw_atom atom; /* first: fitting keeps it, and clears the rest */
    const tw_instance *instance;
    const tw_operands *operands;
    struct {
        int row_atoms, column_atoms; /* of a team */
        bool promotes, is_grouped, reads_ahead;
    } product;
    tw_tile_spec a, b, out; /* without their views */
    bool boxes_residual;    /* TMA loads it into the output's buffers */
    tw_ring_budget ring;
    tw_schedule_spec schedule;
    int load_waves, math_waves;
    int sums;                           /* of a thread, in registers */
    int load_registers, math_registers; /* of a thread; none for the first unless they move between the roles */
    int64_t steps;                      /* of a tile */
    tw_patching patching;
} tw_arrangement;

/* Returns why the instance cannot serve, or NULL. It allocates only for a refusal. */
const char *tw_arrange(tw_arena *arena, const tw_instance_table *table, const tw_instance *instance,
                       const tw_operands *operands, const tw_target *target, tw_arrangement *it);

/* The same, for an arrangement that has its atom already. */
const char *tw_arrange_atom(tw_arena *arena, const tw_instance_table *table, const tw_instance *instance,
                            const tw_operands *operands, const tw_target *target, tw_arrangement *it);

/* Sums that are promoted take as many registers again. */
static inline int tw_sum_registers(const tw_arrangement *it) { return it->sums * (1 + it->product.promotes); }

/* The epilogue's tensors that its lanes read from global memory. */
static inline int tw_cached_tensors(const tw_arrangement *it) {
    return it->operands->epilogue_tensors - (it->atom.is_async && !it->atom.kind) * it->operands->held_tensors -
           it->boxes_residual;
}

/* The last step of fitting: sets the stages, the output's buffers and the registers. Returns why not, or NULL. */
const char *tw_spend(tw_arrangement *it, const tw_target *target);

/* That one load wave takes to start a stage by TMA. */
int tw_issue_clocks(const tw_arrangement *it);

/* The load waves that take turns at the ring, or 0 if one takes all its stages. */
int tw_load_turns(const tw_arrangement *it);

/* Sets which tiles stream. Only lowering needs that. */
void tw_spend_cache(tw_arrangement *it, const tw_target *target);

/* The clusters' tiles at these sizes; NULL for the largest. */
int64_t tw_arrangement_tiles(const tw_arrangement *it, const int64_t *variables);

/* For the partial sums of split tiles, and their counters. */
int64_t tw_partials_bytes(const tw_arrangement *it);
int64_t tw_counters_bytes(const tw_arrangement *it);

/* Returns the estimated seconds, and sets `schedule.parts` to the best for these sizes. */
double tw_arrangement_seconds(tw_arrangement *it, const tw_target *target, const int64_t *variables);

/* Of one step of one block, where the waves multiply from registers. */
double tw_wave_step_clocks(const tw_arrangement *it, const tw_target *target);

tw_status tw_lower_arrangement(const tw_arrangement *it, tw_program *program);

/* ---- moments.c ---- */

/* Of the workspace in which it adds up the contraction's moments; or 0 if there are none, or it leaves them. */
int64_t tw_moments_bytes(const tw_arrangement *it);
double tw_moments_seconds(const tw_arrangement *it, const tw_target *target);

/* The launch before the product's, what the product reads, and the launch after. */
tw_status tw_open_moments(const tw_arrangement *it, tw_program *program, tw_access *parts);
void tw_bind_moments(tw_prelude *prelude, const tw_arrangement *it, tw_access parts, const tw_view *output);
tw_status tw_close_moments(const tw_arrangement *it, const tw_access *parts, tw_program *program);

/* ---- Shared by arrangement.c, lower.c and patch.c ---- */

enum { TW_PATCH_SIDE = 8, TW_PATCH_ROWS = 64 }; /* wgmma reads a block of rows as eight groups of eight */

/* The output's rows, with those that fill up its last patches, if it has any. NULL is the largest size. */
int64_t tw_patched_rows(const tw_arrangement *it, const int64_t *variables);

tw_tile_spec tw_input_tile(const tw_arrangement *it, const tw_matrix *matrix, int rows, int atom_rows, int depth_bytes,
                           int sharers);
const char *tw_refuse_tma(tw_arena *arena, const char *operand, const char *reason);

/* Sets the input tiles, the rings and the steps, as far as they do not depend on the room in shared memory. */
const char *tw_arrange_patches(tw_arena *arena, tw_arrangement *it, const tw_target *target);

/* For a grouped convolution, the same one with its groups merged into blocks of `width` channels, in which B is
 * block-diagonal and has only `width` channels. Returns why there is none, or NULL. */
const char *tw_merge_groups(tw_arena *arena, const tw_operands *operands, int width, tw_operands *merged);

#endif
