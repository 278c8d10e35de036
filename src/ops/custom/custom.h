/* A user's kernel as an operator, with a single instance. */
#ifndef TW_OPS_CUSTOM_H
#define TW_OPS_CUSTOM_H

#include "builder/builder.h"
#include "plan/operator.h"

/* A run's buffers are the tensors, then the tables. Its variables are the sizes. */
typedef struct tw_custom {
    tw_kernel_problem problem; /* a copy in the task's arena, with `tensors` replaced by those below */
    const char *name;
    tw_access tensors[TW_MAX_KERNEL_TENSORS];
} tw_custom;

extern const tw_operator tw_custom_operator;

tw_status tw_custom_task(const void *theirs, tw_task *task);

/* The tensor's number, or -1. */
int tw_custom_tensor(const tw_task *task, const char *name);

#endif
