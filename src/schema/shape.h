/* Shapes as patterns of named axes. The first tensor that has an axis fixes its extent, and the others must agree.
 *
 *     heads             a TW_AXIS parameter
 *     *size             a TW_AXES parameter: any number of axes, and at most one such in a pattern
 *     heads?  *batch?   the same, but it broadcasts as in NumPy: an extent may be 1, and leading axes may be missing
 *     sequences+1       an axis and a constant
 *     c/groups          an axis divided by a TW_INTEGER attribute
 *     2                 that extent
 *     _slots            any extent
 *
 * Commas part the terms. Bars part several patterns, of which the first that fits applies. One that starts with
 * "TENSOR:" or "ATTRIBUTE=CHOICE:" is the only one if that tensor or choice is there, and else does not count. */
#ifndef TW_SCHEMA_SHAPE_H
#define TW_SCHEMA_SHAPE_H

#include "schema/schema.h"

/* Holds a checked tensor against its rule, and gives the axes that it is the first to have their values. */
tw_status tw_shape_bind(tw_statement *statement, int tensor);

/* Fills the tensor's entry of `shapes` from the values. Its rank is -1 while some axis has no value. */
tw_status tw_shape_resolve(tw_statement *statement, int tensor);

/* For `derive`: gives an axis its value, or refuses the tensor that gave it another. */
tw_status tw_derive_axes(tw_statement *statement, int parameter, tw_value value);

#endif
