/* The simulator's place among the devices, where it is not built. */
#include "device/device.h"

static tw_status refuse(const char *rest, tw_device *device) {
    (void)device;
    return tw_fail(TW_NO_DEVICE, "there is no sim:%s here: the simulator runs on Linux only", rest);
}

const tw_backend tw_sim_backend = {.name = "sim", .open = refuse};
