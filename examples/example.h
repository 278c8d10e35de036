/* What the examples share: stopping on an error, and moving numbers to and from a device. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static inline void must(tw_status status) {
    if (status == TW_OK) return;
    fprintf(stderr, "%s: %s\n", tw_status_name(status), tw_last_error());
    exit(2);
}

/* The one that the first argument names, or the best there is. */
static inline tw_device *open_device(int argc, char **argv) {
    tw_device *device = NULL;
    must(tw_device_open(argc > 1 ? argv[1] : "auto", &device));
    return device;
}

/* The same elements on the device, on the host, and as doubles. */
typedef struct array {
    tw_device *device;
    tw_dtype dtype;
    size_t count;
    void *data, *host;
    double *values;
} array;

/* From -1 to 1. */
static inline array random_array(tw_device *device, tw_dtype dtype, size_t count) {
    size_t bytes = count * tw_dtype_size(dtype);
    array made = {device, dtype, count, NULL, malloc(bytes), calloc(count, sizeof(double))};
    if (!made.host || !made.values) abort();
    for (size_t i = 0; i < count; i++) made.values[i] = 2.0 * rand() / RAND_MAX - 1;
    must(tw_convert_from_f64(dtype, made.values, made.host, count));
    must(tw_convert_to_f64(dtype, made.host, made.values, count));
    must(tw_device_allocate(device, bytes, &made.data));
    must(tw_device_write(device, made.data, made.host, bytes));
    return made;
}

/* Waits for the default stream, and brings the host's copies up to date. */
static inline void download(const array *from) {
    must(tw_device_read(from->device, from->host, from->data, from->count * tw_dtype_size(from->dtype)));
    must(tw_convert_to_f64(from->dtype, from->host, from->values, from->count));
}

static inline void free_arrays(const array *arrays, int count) {
    for (int i = 0; i < count; i++) {
        must(tw_device_free(arrays[i].device, arrays[i].data));
        free(arrays[i].host);
        free(arrays[i].values);
    }
}

/* The text stays valid until the next call. */
static inline const char *read_kernel(const char *path) {
    static char text[1 << 14];
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        exit(2);
    }
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

/* What main returns. */
static inline int verdict(int wrong, int checked) {
    printf("%d of %d elements checked are wrong\n", wrong, checked);
    return wrong != 0;
}

#endif
