/* Memory as an operator sees it, on any device. */
#ifndef TW_VIEW_ACCESS_H
#define TW_VIEW_ACCESS_H

#include "view/view.h"

enum { TW_MAX_BUFFERS = TW_MAX_OPERANDS + 32, TW_WORKSPACE = -1 };

/* One run's arguments, in the form that all operators share. */
typedef struct tw_call {
    void *buffers[TW_MAX_BUFFERS];
    double scalars[TW_MAX_OPERANDS];
    int64_t variables[TW_MAX_VARIABLES];
    void *workspace;
    size_t workspace_size;
    void *stream;
    int blocks; /* of a user's kernel, in place of the planned grid; or 0 */
} tw_call;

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
