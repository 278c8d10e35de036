#include "ops/registry.h"

#define OPERATOR(name) extern const tw_schema tw_##name##_schema;
#include "ops/registry.inc"
#undef OPERATOR

const tw_schema *const tw_schemas[] = {
#define OPERATOR(name) &tw_##name##_schema,
#include "ops/registry.inc" // NOLINT(readability-duplicate-include)
};
