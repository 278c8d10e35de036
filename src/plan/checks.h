/* Check records: which families of kernels have been verified on a model of GPU. docs/check.md has the format.
 *
 * A target's `unproven` capabilities are those that no card has run for us. On a real card, a plan goes without them
 * until its operator's family has passed there. */
#ifndef TW_PLAN_CHECKS_H
#define TW_PLAN_CHECKS_H

#include "device/device.h"

typedef enum tw_check_verdict { TW_NOT_CHECKED, TW_PASSED, TW_FAILED } tw_check_verdict;

/* The last record for this model and these kernel sources. `family` is an operator's name, or any text without tabs. */
tw_check_verdict tw_check_find(const tw_device *device, const char *family, tw_arena *arena);
tw_status tw_check_add(const tw_device *device, const char *family, bool has_passed);

/* NULL, with the reason as the thread's message, if the device keeps none. */
const char *tw_checks_path(const tw_device *device, tw_arena *arena);

/* Whether the device is a card whose unproven capabilities wait for a check. */
bool tw_awaits_checks(const tw_device *device);

/* Why plans of that operator go without them, and what to do; NULL if they do not. A NULL operator is a custom kernel.
 */
const char *tw_check_advice(const tw_device *device, const char *operator_name, tw_arena *arena);

#endif
