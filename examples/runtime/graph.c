#include "graph.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int result, const char *call) {
    if (result == 0) return;
    fprintf(stderr, "%s gave error %d\n", call, result);
    exit(2);
}

/* Tilewave has loaded the driver already. */
static void *driver(const char *name) {
    static void *library;
    if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = dlsym(library, name);
    check(!function, "dlsym");
    return function;
}

#define CUDA(name, parameters, ...) check(((int(*) parameters)driver(#name))(__VA_ARGS__), #name)

void *stream_open(int gpu) {
    void *context = NULL, *stream = NULL;
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, gpu);
    CUDA(cuCtxSetCurrent, (void *), context);
    CUDA(cuStreamCreate, (void **, unsigned), &stream, 0);
    return stream;
}

void stream_close(void *stream, int gpu) {
    CUDA(cuStreamDestroy_v2, (void *), stream);
    CUDA(cuDevicePrimaryCtxRelease_v2, (int), gpu);
}

void graph_begin(void *stream) { CUDA(cuStreamBeginCapture_v2, (void *, int), stream, 0); }

void *graph_end(void *stream) {
    void *captured = NULL, *graph = NULL;
    CUDA(cuStreamEndCapture, (void *, void **), stream, &captured);
    CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &graph, captured, 0);
    CUDA(cuGraphDestroy, (void *), captured);
    return graph;
}

void graph_launch(void *graph, void *stream) { CUDA(cuGraphLaunch, (void *, void *), graph, stream); }
void graph_destroy(void *graph) { CUDA(cuGraphExecDestroy, (void *), graph); }
