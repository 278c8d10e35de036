/* Devices in detail, for programs that have no GPU runtime of their own: listing, memory and timing. */
#ifndef TILEWAVE_DEVICE_H
#define TILEWAVE_DEVICE_H

#include <tilewave.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tw_device_info {
    size_t struct_size;
    const char *name;  /* as tw_device_open takes it: "cuda:0" */
    const char *model; /* "NVIDIA H100 80GB HBM3" */
    const char *arch;  /* "sm90", "avx2" */
    int32_t sms;       /* multiprocessors; on the CPU, threads */
    bool uses_host_memory;
    int64_t memory_bytes;
    int64_t cache_bytes; /* last level */
} tw_device_info;

/* The devices that can run, GPUs first. Writes at most `capacity` handles, and the number that exist to `count`. */
TW_API tw_status tw_device_list(tw_device **devices, int32_t capacity, int32_t *count);
TW_API tw_status tw_device_get_info(const tw_device *device, tw_device_info *info);

/* Memory is 256-byte aligned. Copies wait for the default stream, and return when they are done. */
TW_API tw_status tw_device_allocate(tw_device *device, size_t bytes, void **memory);
TW_API tw_status tw_device_free(tw_device *device, void *memory);
TW_API tw_status tw_device_write(tw_device *device, void *to, const void *from_host, size_t bytes);
TW_API tw_status tw_device_read(tw_device *device, void *to_host, const void *from, size_t bytes);
TW_API tw_status tw_device_synchronize(tw_device *device, void *stream);

/* Times what `queue` puts on the stream that it is handed, `repeats` times after a warm-up, and writes each time in
 * seconds. A GPU captures the work once and replays it as a graph, so host time is left out. */
typedef tw_status (*tw_queue_function)(void *context, void *stream);
TW_API tw_status tw_device_time(tw_device *device, tw_queue_function queue, void *context, int32_t repeats,
                                double *seconds);

#ifdef __cplusplus
}
#endif
#endif
