/* "offline:ARCH[:SMS]": a GPU that is not there. Its plans choose and compile as the real one's would. */
#include "device/device.h"
#include "jit/amdgpu.h"
#include "jit/nvrtc.h"

#include <stdio.h>

static tw_status open_offline(const char *rest, tw_device *device) {
    const tw_target *target = &device->target;
    TW_TRY(tw_parse_profile(rest, device, &device->target.sms));
    device->compiler = tw_is_amd(target) ? &tw_amdgpu_compiler : &tw_nvrtc;
    snprintf(device->name, sizeof device->name, "offline:%s:%d", target->name, target->sms);
    snprintf(device->model, sizeof device->model, "%s with %d SMs, compiled for only", target->name, target->sms);
    return TW_OK;
}

const tw_backend tw_offline_backend = {.name = "offline", .open = open_offline};
