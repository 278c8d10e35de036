/* A problem as the `tilewave` command that reproduces it. Equal problems give equal text, so it also keys tuning. */
#ifndef TW_PLAN_COMMAND_H
#define TW_PLAN_COMMAND_H

#include "ops/operator.h"

/* "gemm --m 64 ...", in the task's arena, from the caller's problem that the task was built from. NULL if the program
 * has no command for the problem. */
const char *tw_command(const tw_task *task, const void *problem, const tw_plan_options *options);

#endif
