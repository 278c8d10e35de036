/* Fibers: threads of control that hand the processor to one another. */
#ifndef TW_SIM_FIBER_H
#define TW_SIM_FIBER_H

#include "core/status.h"

/* Zero stands for the caller's own stack, and is filled in when the caller first switches away. */
typedef struct tw_fiber {
    void *saved; /* the stack pointer, while the fiber is not running */
    const void *stack;
    size_t stack_bytes;
    void (*start)(void);
} tw_fiber;

/* Stacks with a guard page below each. */
typedef struct tw_stacks {
    char *memory;
    int count;
} tw_stacks;

tw_status tw_stacks_create(int count, tw_stacks *stacks);
void tw_stacks_destroy(tw_stacks *stacks);

/* `start` runs on the first switch to the fiber, and must end in tw_fiber_leave. */
void tw_fiber_prepare(tw_fiber *fiber, const tw_stacks *stacks, int index, void (*start)(void));

void tw_fiber_switch(tw_fiber *from, tw_fiber *to);
_Noreturn void tw_fiber_leave(tw_fiber *from, tw_fiber *to);

#endif
