/* The one way to lay out a kernel that has tiles, ours or a user's. Declare its crews, rings, tiles, sums and products,
 * as tilewave/kernel.h describes them, and each after those that it names. tw_build then
 *
 *     fits       picks atoms, teams, orientations and movers, where the caller has not (fit.c)
 *     allots     waves, registers, barriers and shared memory (allot.c), and tensor memory (tensor_memory.c)
 *     describes  writes a constant for each name into the prelude (describe.c)
 *
 * Failures stick in the program's arena. Each tw_add_ call returns an entry even then, so that callers need no check.
 */
#ifndef TW_BUILDER_BUILDER_H
#define TW_BUILDER_BUILDER_H

#include "builder/schedule.h"
#include "builder/tile.h"

#include <tilewave/kernel.h>

enum { TW_MOST_LEGS = 4, TW_MOST_REGISTERS = 240 };
enum { TW_TENSOR_MEMORY_COLUMNS = 512, TW_SUM_BUFFERS = 2 /* of a pipeline with an issuer */ };
enum { TW_LOCKSTEP_STAGES = 2 };
enum { TW_PROMOTED_DEPTH = 128 };  /* fp8 terms that wgmma adds, with 14 bits, before they join a sum in f32 */
enum { TW_BARRIERS_BYTES = 1024 }; /* to leave for a ring's barriers and its crews' */

/* Each entry has what was declared as `is`, and then the fields of its descriptor in kernels/tile/types.h. */
typedef struct tw_crew_entry {
    tw_kernel_crew is;
    struct tw_crew_entry *parent;
    int id, first_wave, spare_waves, inner_waves;
    bool gains_registers;
    bool keeps_registers; /* the caller has decided that none move */
    int barrier, turns;
    bool issues; /* set by the caller */
    int issuer_waves, teams, ledger, ledger_bytes;
} tw_crew_entry;

typedef struct tw_ring_entry {
    tw_kernel_ring is;
    tw_crew_entry *loader;
    int legs;
    unsigned crews[TW_MOST_LEGS];
    int stage_bytes, offset, barriers;
    int load_turns; /* as in tw_ring, if the caller knows that it is safe and TMA loads all the tiles */
    bool gathers, has_tma, is_multicast;
    bool keeps_stages; /* more than two, in lockstep */
    bool is_untouched; /* the caller knows that only TMA and wgmma reach its stages */
} tw_ring_entry;

typedef struct tw_tile_entry {
    tw_kernel_tile is;
    tw_ring_entry *ring;
    struct tw_sums_entry *sums;
    struct tw_tile_entry *reused;
    tw_tile_spec spec;
    bool is_shaped; /* the caller has filled `spec` */
    bool is_absent; /* the kernel names it only in dead code, so it takes no room */
} tw_tile_entry;

typedef struct tw_sums_entry {
    tw_kernel_sums is;
    tw_crew_entry *crew;
    const tw_atom *atom; /* that spreads them. A caller that sets it also sets the teams, and its products' atoms */
    int row_teams, column_teams;
    int atom_id, exchange, exchange_bytes;
    int id, column;
    bool is_unused; /* no multiply reaches them, so they need no tensor memory */
} tw_sums_entry;

typedef struct tw_operand_entry {
    tw_tile_entry *tile;
    tw_sums_entry *sums; /* in place of a tile, for A */
    bool is_flipped;     /* it was named with ^T */
} tw_operand_entry;

typedef struct tw_product_entry {
    tw_kernel_product is;
    tw_sums_entry *sums;
    tw_operand_entry a, b;
    tw_atom atom;
    bool holds_a, is_grouped, reads_ahead;
    tw_tile_spec rounded; /* an A that is made from sums */
    int atom_id, a_column;
} tw_product_entry;

typedef struct tw_builder {
    tw_program *program;
    tw_precision precision;
    int own_shared_bytes;
    bool takes_tensor_memory; /* fitting may choose tcgen05's atoms */

    /* Each list has a spare entry, which is what a failed call returns. */
    tw_crew_entry *crews;
    tw_ring_entry *rings;
    tw_tile_entry *tiles;
    tw_sums_entry *sums;
    tw_product_entry *products;
    int crew_count, ring_count, tile_count, sums_count, product_count;

    /* For tile/pipeline.h, and `cluster_split_barriers` in return. */
    const tw_product_entry *pipeline_product;
    const tw_tile_entry *pipeline_out;
    bool has_cluster_split;
    int cluster_split_barriers;

    bool in_lockstep, has_barriers, is_paired;
    int tensor_columns;
} tw_builder;

/* The builder, and room for so many of each kind of entry. NULL if the arena has failed. */
tw_builder *tw_new_builder(tw_program *program, int most_entries);

tw_crew_entry *tw_add_crew(tw_builder *builder, tw_kernel_crew crew);
tw_ring_entry *tw_add_ring(tw_builder *builder, tw_kernel_ring ring);
tw_sums_entry *tw_add_sums(tw_builder *builder, tw_kernel_sums sums);
tw_product_entry *tw_add_product(tw_builder *builder, tw_kernel_product product);

/* `tensor` is the operand that the tile travels from or to, and lasts until tw_build; NULL for a scratch tile. */
tw_tile_entry *tw_add_tile(tw_builder *builder, tw_kernel_tile tile, const tw_geometry *tensor);

/* The same for a tile that the caller has shaped. */
tw_tile_entry *tw_add_shaped_tile(tw_builder *builder, tw_kernel_tile tile, const tw_tile_spec *spec);

/* Follows the pipeline's crew. It adds the crew TW_ISSUER, which the ring's route names in place of that one, and a
 * ring of sums between the two: kernels/tile/pipeline_issued.h. */
void tw_add_issuer(tw_builder *builder, tw_crew_entry *crew);

/* Opens the prelude, and binds all that was declared. With crews, it sets the kernel's threads; with sums, their type.
 */
tw_status tw_build(tw_builder *builder, tw_kernel_spec kernel, tw_prelude *prelude);

/* ---- What tw_build would decide ---- */

/* Whether TMA would load a ring's tile, as it is declared, from the tensor. */
bool tw_loads_by_tma(const tw_target *target, tw_kernel_tile tile, const tw_geometry *tensor);

/* Fits and allots in place of tw_build, after which the entries tell their stages. False if the kernel is refused, or
 * overflows the shared memory; so give it a program with an arena of its own. */
bool tw_try_build(tw_builder *builder);

/* What a thread that only drives TMA keeps, beside so many math waves. */
static inline int tw_tma_registers(int math_waves) { return math_waves > 8 ? 32 : 40; }

/* A math thread's, when each load thread keeps `load_registers`, or its even share if that is 0. */
int tw_math_registers(const tw_target *target, int math_waves, int load_waves, int load_registers);

/* After a build. Sums that tensor memory has no room for are multiplied from registers. */
bool tw_is_all_in_tensor_memory(const tw_builder *builder);

/* ---- The steps of tw_build ---- */

// NOLINTBEGIN(bugprone-macro-parentheses): `it` is declared
#define TW_EACH_ENTRY(builder, kind, list, it) \
    for (tw_##kind##_entry *it = (builder)->list; it < (builder)->list + (builder)->kind##_count; it++)
// NOLINTEND(bugprone-macro-parentheses)

#define tw_refuse(builder, ...) tw_arena_fail((builder)->program->arena, TW_INVALID_ARGUMENT, __VA_ARGS__)

void tw_fit_kernel(tw_builder *builder);
int tw_allot_waves(tw_builder *builder); /* returns the block's */
void tw_allot_shared(tw_builder *builder, tw_prelude *prelude);
int tw_allot_columns(tw_builder *builder); /* returns the bytes of shared memory that the crews' ledgers will take */
void tw_place_ledgers(tw_builder *builder, tw_prelude *prelude);
void tw_describe_kernel(tw_builder *builder, tw_prelude *prelude);

bool tw_has_issuers(const tw_builder *builder);

/* Of tensor memory: those of the sums, and those that the product's A would take if it were held there. */
int tw_sums_columns(const tw_sums_entry *it);
int tw_operand_columns(const tw_product_entry *it);

static inline int tw_row_atoms(const tw_sums_entry *sums) { return sums->is.rows / sums->row_teams / sums->atom->m; }

static inline int tw_column_atoms(const tw_sums_entry *sums) {
    return sums->is.columns / sums->column_teams / sums->atom->n;
}

/* As the product sees it: of (rows x depth) or (columns x depth). */
static inline int tw_operand_side(tw_operand_entry operand, bool is_depth) {
    if (operand.sums) return is_depth ? operand.sums->is.columns : operand.sums->is.rows;
    return is_depth != operand.is_flipped ? operand.tile->spec.columns : operand.tile->spec.rows;
}

static inline bool tw_operand_is_transposed(tw_operand_entry operand) {
    return operand.tile && operand.tile->spec.box.is_transposed != operand.is_flipped;
}

#endif
