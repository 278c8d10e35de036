/* Planning and running, for any operator. */
#ifndef TW_PLAN_PLAN_H
#define TW_PLAN_PLAN_H

#include "plan/operator.h"

/* Validates a caller's problem struct and fills `task`, whose arena is set. */
typedef tw_status (*tw_task_builder)(const void *problem, tw_task *task);

tw_status tw_plan_create(tw_device *device, tw_task_builder build, const void *problem, const tw_plan_options *options,
                         tw_plan **plan);

/* The same, for a variation of the device's target. */
tw_status tw_plan_create_for(tw_device *device, tw_target target, tw_task_builder build, const void *problem,
                             const tw_plan_options *options, tw_plan **plan);

/* Refuses NULL, and a plan that was made for another operator. */
tw_status tw_plan_task(const tw_plan *plan, const tw_operator *op, const tw_task **task);

/* Refuses a size outside the task's range. */
tw_status tw_check_sizes(const tw_task *task, const tw_call *call);

/* Checks the call against the task (sizes, pointers, overlap, workspace), then launches. */
tw_status tw_plan_run(const tw_plan *plan, const tw_call *call);

#endif
