/* One launch that copies any access to any other of equal extents. Invalid elements of `from` give zeros, invalid ones
 * of `to` are left alone, and the types may differ. Extents may vary with the plan's range. */
#ifndef TW_OPS_PERMUTE_COPY_H
#define TW_OPS_PERMUTE_COPY_H

#include "plan/operator.h"
#include "view/access.h"

/* With the cheapest instance. The launch awaits its predecessor, and lets its successor start early. */
tw_status tw_add_copy(tw_program *program, const tw_access *to, const tw_access *from);

/* What that launch costs at the given sizes (NULL: the largest). */
double tw_copy_seconds(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                       const int64_t *variables);

/* The same in the form of tw_operator's hooks, for choosing among the instances. */
int tw_copy_assess(tw_arena *arena, const tw_target *target, const tw_access *to, const tw_access *from,
                   const int64_t *variables, tw_choice *choices);
tw_status tw_copy_lower(tw_program *program, const tw_choice *choice, const tw_access *to, const tw_access *from);

#endif
