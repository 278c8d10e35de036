/* An operator with simple costs, for testing the planner apart from any real cost model: y (m) = f(x (m)).
 *
 *   instance  seconds       workspace  blocks
 *   small     m             0          m
 *   twin      1.02 m - 0.5  0          m        the best only below m = 25, and never by much from m = 8
 *   large     100 + m / 2   1024       2, as a cluster that may start early
 *   never     refused
 */
#ifndef TESTS_MOCK_TOY_H
#define TESTS_MOCK_TOY_H

#include "plan/plan.h"

typedef struct toy_problem {
    int64_t min, max;
    const char *salt; /* goes into the source */
    bool in_place;
} toy_problem;

tw_status toy_plan(const char *device, toy_problem problem, tw_plan_options options, tw_plan **plan);

/* On memory that is only fit for a device that does not touch it. */
tw_call toy_call(int64_t m);

#endif
