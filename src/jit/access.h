/* Memory as a kernel sees it. */
#ifndef TW_JIT_ACCESS_H
#define TW_JIT_ACCESS_H

#include "view/view.h"

enum { TW_WORKSPACE = -1 };

/* `bytes` into the run's buffer of that number, or into its workspace. */
typedef struct tw_address {
    int buffer;
    int64_t bytes;
} tw_address;

typedef struct tw_access {
    const tw_view *view;
    tw_dtype dtype;
    tw_address address;
    int64_t alignment; /* of the address, in bytes */
} tw_access;

#endif
