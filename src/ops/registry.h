/* The operators, for the command, the Python package and the tests. */
#ifndef TW_OPS_REGISTRY_H
#define TW_OPS_REGISTRY_H

#include "schema/schema.h"

enum {
#define OPERATOR(name) TW_OPERATOR_##name,
#include "ops/registry.inc"
#undef OPERATOR
    TW_SCHEMA_COUNT
};

extern const tw_schema *const tw_schemas[TW_SCHEMA_COUNT];

#endif
