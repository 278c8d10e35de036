/* The host's processors. Operators run on them as ordinary functions, so there is nothing to compile or launch. */
#include "core/integer.h"
#include "core/system.h"
#include "cpu/level.h"
#include "device/device.h"

#include <stdio.h>
#include <string.h>

static int count_cpus(void) { return 1; }

static tw_status open_cpu(const char *rest, tw_device *device) {
    if (*rest && strcmp(rest, "0") != 0)
        return tw_fail(TW_INVALID_ARGUMENT, "there is no device \"cpu:%s\": \"cpu\" is all the processors", rest);
    TW_TRY(tw_cpu_configure());
    snprintf(device->name, sizeof device->name, "cpu");
    tw_host_model(device->model, sizeof device->model);
    device->target.cache_bytes = tw_max(tw_host_cache_bytes(2), tw_host_cache_bytes(3));
    return TW_OK;
}

static void refresh(tw_target *target) { target->name = tw_cpu_level_name(tw_cpu_level()); }

const tw_backend tw_cpu_backend = {.name = "cpu", .count = count_cpus, .open = open_cpu, .refresh = refresh};
