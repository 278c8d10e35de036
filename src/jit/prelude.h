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
    bool overlaps_predecessor, reads_early;
    tw_dtype sum;        /* tw_sum; default TW_F32. With TW_F64, tw_real is double too */
    bool has_wide_reals; /* tw_real is double, whatever tw_sum is */
} tw_kernel_spec;

typedef struct tw_prelude {
    tw_program *program;
    tw_arena *arena;
    tw_kernel_spec kernel;
    tw_text constants, members, maps, descriptors;
    tw_text places, boxes, cells, atoms, epilogue; /* the cases of the generated functions */
    tw_slots slots;
    tw_field *fields;
    int field_count, field_capacity, argument_bytes, argument_alignment;
    int view_count, atom_count, most_values, epilogue_tensors;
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

/* ---- Views ---- */

/* A tw_view of any rank, for tw_locate. */
void tw_bind_view(tw_prelude *prelude, const char *name, const tw_access *access);

/* The elements along `axis` that one access may take: 16 bytes at most. */
int tw_access_vector(const tw_access *access, int axis);

/* ---- Atoms and expressions ---- */

/* Returns the number that tw_mma and tw_atom_cell know it by. */
int tw_bind_atom(tw_prelude *prelude, const tw_atom *atom, tw_atom_use use);

/* For the tile that stores with an expression. An operand's view is (batch, row, column); without one, operand i is the
 * run's scalar i. The last may instead have only a dtype: it is then a second product (tw_gate_of). */
void tw_bind_epilogue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count);

/* The same for the tile that loads with an expression, and for tw_read_prologue. */
void tw_bind_prologue(tw_prelude *prelude, const tw_expression *expression, const tw_access *operands, int count);

/* ---- For the tw_bind_ functions ---- */

/* Declares a member of the argument struct, unless `type` is NULL, and lays it out. */
void tw_add_field(tw_prelude *prelude, const char *type, const char *name, tw_field field);

const char *tw_numbered(tw_prelude *prelude, const char *stem, int number);

/* A view gets a number, and then a case of tw_view_place, whose offset is returned. */
int tw_add_view(tw_prelude *prelude, const tw_view *view);
tw_term tw_emit_place(tw_prelude *prelude, const char *name, int id, const tw_access *access);
void tw_print_view(tw_text *text, int id, tw_dtype dtype, int vector, int step, bool ignores_rows);

typedef struct tw_named_value {
    const char *name;
    int value;
} tw_named_value;

/* Prints `opening`, then ".name = value" for those that are not zero, then `closing`; nothing if all are zero. */
void tw_print_fields(tw_text *text, const char *opening, const char *closing, const tw_named_value *fields);
#define TW_PRINT_FIELDS(text, opening, closing, ...) \
    tw_print_fields(text, opening, closing, (const tw_named_value[]){__VA_ARGS__, {NULL, 0}})

#endif
