#include "support/turns.h"

#include "device/device.h"
#include "support/check.h"

const char *instance_in_turn(const tw_device *device, tw_task_builder build, const void *problem, int max_sms,
                             int turn) {
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_target target = device->target;
    if (max_sms && max_sms < target.sms) target.sms = max_sms;
    tw_choice choices[TW_MAX_CHOICES], *choice = NULL;
    if (CHECK_OK(build(problem, &task))) {
        const int64_t sizes[] = {task.variables[0].max, task.variables[1].max};
        choice = &choices[turn % task.op->assess(&task, &target, sizes, choices)];
    }
    tw_arena_free(&arena);
    return choice && !choice->refusal ? choice->name : NULL;
}
