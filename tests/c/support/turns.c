#include "support/turns.h"

#include "device/device.h"
#include "support/check.h"

const char *instance_in_turn(const tw_device *device, const tw_schema *schema, const void *problem, int max_sms,
                             int turn) {
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_target target = device->target;
    if (max_sms && max_sms < target.sms) target.sms = max_sms;
    tw_choice choices[TW_MAX_CHOICES], *choice = NULL;
    if (CHECK_OK(tw_schema_task(schema, problem, &task))) {
        int64_t sizes[TW_MAX_VARIABLES];
        for (int i = 0; i < TW_MAX_VARIABLES; i++) sizes[i] = task.variables[i].max;
        choice = &choices[turn % task.op->assess(&task, &target, sizes, choices)];
    }
    tw_arena_free(&arena);
    return choice && !choice->refusal ? choice->name : NULL;
}
