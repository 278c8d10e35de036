/* Giving an operator's instances problems in turn. */
#ifndef TESTS_TURNS_H
#define TESTS_TURNS_H

#include "schema/task.h"

/* The name of instance number `turn`, counting round, or NULL if that refuses the problem. It compiles nothing. */
const char *instance_in_turn(const tw_device *device, const tw_schema *schema, const void *problem, int max_sms,
                             int turn);

#endif
