/* Moving attributes between a statement's values and its C struct. */
#ifndef TW_SCHEMA_ATTRIBUTE_H
#define TW_SCHEMA_ATTRIBUTE_H

#include "schema/schema.h"

/* Reads and checks either the lists, whose lengths the shapes decide, or the others, which may decide the shapes. */
tw_status tw_attributes_load(tw_statement *statement, bool lists);

/* Checks and writes each attribute and range that is set. A list of one entry serves every axis. */
tw_status tw_attributes_store(tw_statement *statement);

/* Gives a list an entry for each axis that it is `along`, or refuses its length. */
tw_status tw_spread(tw_statement *statement, int parameter);

/* For `derive`: a bit for each axis that a TW_AXIS_SET names. Its value becomes those, in order and from the end. */
tw_status tw_resolve_axis_set(tw_statement *statement, int parameter, int rank, uint32_t *axes);

#endif
