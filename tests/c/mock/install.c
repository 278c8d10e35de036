#define _POSIX_C_SOURCE 200809L
#include "mock/nvidia.h"

#include <stdlib.h>

static tw_arena arena;
static const char *cache;

static void remove_cache(void) {
    tw_folder_remove(cache);
    tw_arena_free(&arena);
}

const char *mock_install(void) {
    cache = tw_folder_create_temporary(&arena);
    if (!cache) abort();
    atexit(remove_cache);
    setenv("TILEWAVE_CACHE", cache, 1);
    setenv("TILEWAVE_CUDA_DRIVER", MOCK_LIBRARY, 1);
    setenv("TILEWAVE_NVRTC", MOCK_LIBRARY, 1);
    return cache;
}
