/* The ways to a checked statement: from a C struct, from inputs alone, and from flags. */
#ifndef TW_SCHEMA_STATEMENT_H
#define TW_SCHEMA_STATEMENT_H

#include "schema/schema.h"

/* An empty problem, with no value set. */
tw_status tw_statement_open(tw_arena *arena, const tw_schema *schema, tw_statement *statement);

/* A copy of the caller's problem, which may be of an older release. */
tw_status tw_statement_import(tw_arena *arena, const tw_schema *schema, const void *problem, tw_statement *statement);

/* Checks the problem, and gives every parameter its value. It makes the results in `new_results`, a bit for each
 * tensor, from the others. A type or an axis that is set beforehand must hold. */
tw_status tw_statement_check(tw_statement *statement, uint32_t new_results);

/* The same for an open statement whose tensors are set, and whose attributes are values or take their defaults. */
tw_status tw_statement_complete(tw_statement *statement, uint32_t new_results);

/* Fills the problem of an open statement from the values of its flags. Those that are not set take their defaults. */
tw_status tw_statement_build(tw_statement *statement);

/* For a statement that was built. The caller may have changed its tensors since, or left optional ones out. */
tw_status tw_statement_workload(tw_statement *statement, tw_workload *work);

/* The type that a tensor has unless it is given another. */
tw_dtype tw_usual_dtype(const tw_statement *statement, int tensor);

/* The command that reproduces a checked statement: "gemm --m 64 ...". Equal problems give equal text, so it also keys
 * tuning records, and must not change once released. */
const char *tw_statement_command(const tw_statement *statement);

/* The values of that command's flags, one for each parameter. Those that it leaves out are not set. */
void tw_statement_flags(const tw_statement *statement, tw_value *values);

/* For `spell`: whether the tensor, broadcast to the shape of `usual`, has its strides. */
bool tw_is_stored_as(const tw_tensor *tensor, const tw_tensor *usual);

/* The problem's operands, and their count. Only for a schema that has them. */
static inline const tw_operand **tw_operands_in(const tw_statement *statement) {
    return (const tw_operand **)((char *)statement->problem + statement->schema->operands_offset);
}

static inline int32_t *tw_operand_count_in(const tw_statement *statement) {
    return (int32_t *)((char *)statement->problem + statement->schema->operand_count_offset);
}

static inline int tw_operand_count(const tw_statement *statement) {
    return statement->schema->operands_offset ? *tw_operand_count_in(statement) : 0;
}

#endif
