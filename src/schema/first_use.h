/* No card has run the kernels of some back ends for us. There, the first plan that takes an instance, with a new
 * compiler or on a new model of card, first runs a miniature of its problem against the reference. docs/check.md has
 * the rules.
 */
#ifndef TW_SCHEMA_FIRST_USE_H
#define TW_SCHEMA_FIRST_USE_H

#include "plan/plan.h"

/* For a plan that was just made, from a schema. A wrong result is a TW_DEVICE_ERROR that names the compiler. */
tw_status tw_verify_first_use(tw_device *device, tw_plan *plan);

#endif
