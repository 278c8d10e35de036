/* "offline:ARCH[:SMS]": a GPU that is not there. Its plans choose and compile as the real one's would. */
#include "device/device.h"
#include "jit/nvrtc.h"

#include <stdio.h>
#include <string.h>

static tw_status open_offline(const char *rest, tw_device *device) {
    const char *colon = strchr(rest, ':');
    char arch[16];
    snprintf(arch, sizeof arch, "%.*s", (int)strcspn(rest, ":"), rest);
    tw_target *target = &device->target;
    TW_TRY(tw_target_find(arch, target));
    const char *excess = colon ? tw_parse_count(colon + 1, &target->sms) : "";
    if (!excess || *excess || target->sms < 1)
        return tw_fail(TW_INVALID_ARGUMENT,
                       "device \"offline:%s\" is not of the form offline:ARCH[:SMS], with SMS >= 1", rest);
    device->compiler = &tw_nvrtc;
    snprintf(device->name, sizeof device->name, "offline:%s:%d", target->name, target->sms);
    snprintf(device->model, sizeof device->model, "%s with %d SMs, compiled for only", target->name, target->sms);
    return TW_OK;
}

const tw_backend tw_offline_backend = {.name = "offline", .open = open_offline};
