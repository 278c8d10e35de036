/* The bones of an inference runtime: requests of any size, from a kernel pack, in CUDA graphs where there are any.
 *
 *     runtime pack model.pack offline:sm80 offline:sm90    when building: needs a compiler, and no GPU
 *     runtime serve model.pack auto                        where it is shipped: no compiler, and no writable disk */
#include "graph.h"
#include "model.h"

#include <tilewave/embed.h>
#include <tilewave/inspect.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 96, MOST_SIDE = 24, MOST_DEVICES = 16 };
enum { TOKEN_VALUES = MOST_TOKENS * WIDTH, VALUES = TOKEN_VALUES + MOST_SIDE * MOST_SIDE * CHANNELS };

static const shape least = {1, 8, 8}, largest = {MOST_TOKENS, MOST_SIDE, MOST_SIDE};
static const shape requests[] = {{96, 24, 24}, {1, 8, 8}, {37, 13, 22}, {37, 13, 22}, {64, 24, 9}};
enum { REQUESTS = sizeof requests / sizeof *requests };

static int pack(const char *path, int count, char **names) {
    tw_device *devices[MOST_DEVICES];
    for (int i = 0; i < count; i++) {
        must(tw_device_open(names[i], &devices[i]));
        model planned = {devices[i], .options = {.struct_size = sizeof(tw_plan_options)}, least, largest};
        model_open(&planned);
        model_close(&planned);
    }
    must(tw_write_pack(devices, count, path));
    return 0;
}

/* Moves a request's tokens, and then each row of its image, between packed f16 on the host and the model's buffers. */
static size_t transfer(const model *it, shape now, uint16_t *host, bool is_input) {
    size_t moved = 0;
    for (int64_t row = -1; row < now.height; row++) {
        void *data = row < 0 ? it->tokens.data : (uint16_t *)it->image.data + row * it->image.tensor.strides[2];
        size_t count = (size_t)(row < 0 ? now.tokens * WIDTH : now.width * CHANNELS), bytes = count * sizeof *host;
        must(is_input ? tw_device_write(it->device, data, host + moved, bytes)
                      : tw_device_read(it->device, host + moved, data, bytes));
        moved += count;
    }
    return moved;
}

static void write_inputs(const model *it, shape now, int request) {
    static uint16_t halves[VALUES];
    for (int i = 0; i < VALUES; i++)
        must(tw_convert_from_f64(TW_F16, &(double){noise(request + 1000ULL * i)}, &halves[i], 1));
    transfer(it, now, halves, true);
}

static size_t read_outputs(const model *it, shape now, double *values) {
    static uint16_t halves[VALUES];
    size_t count = transfer(it, now, halves, false);
    must(tw_convert_to_f64(TW_F16, halves, values, count));
    return count;
}

/* Against the CPU, with plans for just this shape. */
static bool is_right(const model *served, shape now, int request) {
    static double got[VALUES], wanted[VALUES];
    model exact = {.options = {.struct_size = sizeof(tw_plan_options)}, now, now};
    must(tw_device_open("cpu", &exact.device));
    model_open(&exact);
    write_inputs(&exact, now, request);
    model_run(&exact, now, NULL);
    size_t count = read_outputs(&exact, now, wanted), wrong = 0;
    model_close(&exact);
    read_outputs(served, now, got);
    for (size_t i = 0; i < count; i++) wrong += !(fabs(got[i] - wanted[i]) <= 0x1p-8 * fmax(1, fabs(wanted[i])));
    printf("%d tokens, %d x %d pixels: %zu of %zu values are wrong\n", (int)now.tokens, (int)now.height, (int)now.width,
           wrong, count);
    return wrong == 0;
}

/* A graph holds its sizes, so each shape is captured once, the first time that it comes. */
static void *graph_for(const model *it, int request, void **graphs, void *stream) {
    for (int earlier = 0; earlier < request; earlier++)
        if (memcmp(&requests[earlier], &requests[request], sizeof(shape)) == 0) return graphs[earlier];
    graph_begin(stream);
    model_run(it, requests[request], stream);
    return graphs[request] = graph_end(stream);
}

static int serve(const char *path, const char *name) {
    model served = {.options = {sizeof(tw_plan_options), .no_compile = true}, least, largest};
    must(tw_device_create(name, &(tw_device_options){sizeof(tw_device_options), .cache_folder = ""}, &served.device));
    must(tw_device_load_pack(served.device, path));
    model_open(&served);

    tw_device_info info = {.struct_size = sizeof info};
    must(tw_device_get_info(served.device, &info));
    int gpu = strncmp(info.name, "cuda:", 5) == 0 ? (int)strtol(info.name + 5, NULL, 10) : -1, failures = 0;
    void *stream = gpu < 0 ? NULL : stream_open(gpu), *graphs[REQUESTS] = {0};
    for (int request = 0; request < REQUESTS; request++) {
        write_inputs(&served, requests[request], request);
        if (stream)
            graph_launch(graph_for(&served, request, graphs, stream), stream);
        else
            model_run(&served, requests[request], NULL);
        failures += !is_right(&served, requests[request], request);
    }

    for (int request = 0; request < REQUESTS; request++)
        if (graphs[request]) graph_destroy(graphs[request]);
    if (stream) stream_close(stream, gpu);
    model_close(&served);
    must(tw_device_destroy(served.device));
    return failures > 0;
}

int main(int argc, char **argv) {
    if (argc > 3 && argc <= 3 + MOST_DEVICES && strcmp(argv[1], "pack") == 0) return pack(argv[2], argc - 3, argv + 3);
    if (argc == 4 && strcmp(argv[1], "serve") == 0) return serve(argv[2], argv[3]);
    fprintf(stderr, "usage: runtime pack FILE DEVICE... | runtime serve FILE DEVICE\n");
    return 2;
}
