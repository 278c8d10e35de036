/* Running a test's body on each device that its command line names. */
#ifndef TESTS_DEVICES_H
#define TESTS_DEVICES_H

#include "support/check.h"

#include <stdio.h>

/* With no names: the CPU, the simulator, and the first NVIDIA GPU if there is one. */
static inline void on_each_device(int count, char **words, void (*body)(tw_device *device)) {
    const char *const usual[] = {"cpu", "sim:sm90", "cuda"}, *const *names =
                                                                 count > 1 ? (const char *const *)words + 1 : usual;
    for (int i = 0; i < (count > 1 ? count - 1 : 3); i++) {
        tw_device *device = NULL;
        tw_status status = tw_device_open(names[i], &device);
        if (status == TW_NO_DEVICE && count == 1)
            printf("not run on %s: %s\n", names[i], tw_last_error());
        else if (CHECK_OK(status))
            body(device);
    }
}

#endif
