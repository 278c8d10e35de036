/* Building one launch of a program. Each tw_bind_ call gives the kernel a name, and writes the C behind it into the
 * prelude: constants, descriptors (kernels/tile/types.h), inline functions, and members of the argument struct.
 *
 * Failures stick in the program's arena, and tw_prelude_close reports them. */
#ifndef TW_JIT_PRELUDE_H
#define TW_JIT_PRELUDE_H

#include "epilogue/epilogue.h"
#include "jit/atom.h"
#include "jit/field.h"

typedef struct tw_kernel_spec {
    const char *name; /* of the function */
    const char *file; /* in kernels/ */
    const char *text; /* the kernel's source, in place of a file */
    int threads;
    int cluster;       /* default 1 */
    int joined_blocks; /* so many times as many are launched as a cluster, with no change to the source; default 1 */
    int blocks_per_sm; /* that the compiler leaves registers for; default 1 */
    bool overlaps_predecessor;
    tw_dtype sum;          /* tw_sum; default TW_F32. With TW_F64, tw_real is double too */
    bool has_wide_reals;   /* tw_real is double, whatever tw_sum is */
    bool has_exact_result; /* integer sums are stored as they are, and never pass through a float */
} tw_kernel_spec;

typedef struct tw_prelude {
    tw_program *program;
    tw_arena *arena;
    tw_kernel_spec kernel;
    tw_text constants, members, descriptors;
    tw_text places, boxes, cells, atoms, epilogue; /* the cases of the generated functions */
    tw_slots slots;
    tw_field *fields;
    int field_count, field_capacity, argument_bytes, argument_alignment;
    int view_count, product_count, most_sums, epilogue_tensors;
    int shared_bytes;
    bool has_wide_index;
} tw_prelude;

void tw_prelude_open(tw_prelude *prelude, tw_program *program, const tw_kernel_spec *kernel);

/* Adds the launch to the program. */
tw_status tw_prelude_close(tw_prelude *prelude, tw_term blocks);

/* Returns the offset from tw_shared_base(). */
int tw_reserve_shared(tw_prelude *prelude, int bytes, int alignment);

/* 256-byte aligned, and apart from all else that the program reserves. */
tw_address tw_reserve_workspace(tw_program *program, int64_t bytes);

/* ---- Scalars ---- */

void tw_bind_constant(tw_prelude *prelude, const char *name, int64_t value);               /* #define name */
void tw_bind_slot(tw_prelude *prelude, const char *name, tw_slot_kind kind, tw_term term); /* args->name */
void tw_bind_pointer(tw_prelude *prelude, const char *name, tw_address address);           /* char *args->name */
void tw_bind_real(tw_prelude *prelude, const char *name, double value);                    /* tw_real args->name */
void tw_bind_scalar(tw_prelude *prelude, const char *name, int scalar);                    /* the same, from the run */

/* args->name, a struct whose members are these slots in order. */
void tw_bind_record(tw_prelude *prelude, const char *type, const char *name, const tw_slot *slots, int count);

/* ---- Views and windows ---- */

/* A tw_view of any rank, for tw_locate. */
void tw_bind_view(tw_prelude *prelude, const char *name, const tw_access *access);

/* The elements along `axis` that one access may take: 16 bytes at most. */
int tw_access_vector(const tw_access *access, int axis);

typedef struct tw_window_spec {
    const tw_geometry *geometry;
    const tw_view *view;       /* (batch, row, column), derived from the geometry's */
    int rows, columns;         /* of the tile; for a store, of one piece */
    tw_box_shape box;          /* also gives the tile's orientation and swizzle. `lines` may be left zero */
    bool by_engine;            /* the box must not be refused */
    bool trims;                /* rows past the view's last may be left unloaded, rather than zeroed */
    int sharers;               /* default 1 */
    int offset, buffers, held; /* as in tw_window */
    bool holds_sums;           /* likewise */
    bool streams;              /* as in tw_box; an argument, so it may depend on sizes */
    struct {
        int group_lines, block_lines, box_lines;
    } patches; /* as in tw_patches; zero for a plain tile */
} tw_window_spec;

/* In shared memory, rounded up so that another tile may follow. */
int tw_window_bytes(const tw_window_spec *window);

/* Of one box: what tw_share_of gives in the kernel. */
int tw_box_lines(const tw_window_spec *window);

void tw_bind_window(tw_prelude *prelude, const char *name, const tw_window_spec *window);

/* The widest swizzle that divides a line. */
int tw_swizzle_for(int line_bytes);

/* ---- Pipelines ---- */

typedef struct tw_ring_spec {
    int stages, stage_bytes;
    int load_threads, math_waves;
    int crews; /* default 1 */
    bool is_shared;
    int lead;
    bool always_leads;
    bool fences_reads; /* threads read what TMA loads */
    bool is_joined;    /* it has the barriers of kernels/tile/join.h too */
} tw_ring_spec;

/* Reserves the stages, then their barriers, which take less than TW_BARRIER_BYTES. Bind it after other tiles. */
enum { TW_BARRIER_BYTES = 1024 };
void tw_bind_ring(tw_prelude *prelude, const char *name, const tw_ring_spec *ring);

typedef struct tw_product_spec {
    const tw_atom *atom;
    tw_atom_use use;
    int first_wave;
    int row_teams, column_teams, row_atoms, column_atoms;
    bool promotes, is_grouped;
} tw_product_spec;

void tw_bind_product(tw_prelude *prelude, const char *name, const tw_product_spec *product);

/* For tw_store_epilogue. An operand's view is (batch, row, column); without one, operand i is the run's scalar i. */
void tw_bind_epilogue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count);

/* The same for tw_apply_prologue. In a kernel that loads a window named A, tw_load applies it to that. */
void tw_bind_prologue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count);

/* For the tw_bind_ functions: declares a member of the argument struct, unless `type` is NULL, and lays it out. */
void tw_add_field(tw_prelude *prelude, const char *type, const char *name, tw_field field);

#endif
