/* A stand-in for the HIP runtime. It has host memory, checks what it is given, and runs nothing. */
#ifndef TESTS_MOCK_HIP_H
#define TESTS_MOCK_HIP_H

#include <stdbool.h>

enum { MOCK_HIP_GPUS = 3 }; /* a gfx942, a gfx1102, and a gfx700 */

typedef struct mock_hip_state {
    int current_device, modules, events;
    int launches, launch_device;
    unsigned blocks, threads;
    void *stream;
    const void *first_argument; /* the pointer that the kernel's struct starts with */
    int launch_error;           /* what launches return */
    int last_error, capture_mode, launch_capture_mode, allocations;
} mock_hip_state;

extern __attribute__((visibility("default"))) mock_hip_state mock_hip;

#endif
