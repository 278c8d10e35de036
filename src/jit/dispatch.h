/* What a device, or the simulator, is handed to launch a kernel. */
#ifndef TW_JIT_DISPATCH_H
#define TW_JIT_DISPATCH_H

#include "jit/launch.h"

/* Memory that a run was given: the bytes from a tensor's lowest element to its highest, or the workspace. */
typedef struct tw_region {
    const char *name;
    uintptr_t begin, end;
    bool is_writable;
} tw_region;

/* One launch of one run. */
typedef struct tw_dispatch {
    const tw_launch *launch;
    void *code;     /* from the device's `load` */
    int64_t blocks; /* at least one, and a multiple of the cluster */
    void *arguments;
    void *stream;
    const tw_region *regions; /* all that the kernel may touch; some are empty */
    int region_count;
} tw_dispatch;

#endif
