/* A tensor on a device, with a copy on the host. All else in its allocation is poison: the gaps between its elements,
 * and a guard on each side. Poison is NaN, so reading it spoils a result, and writing over it shows. */
#ifndef TESTS_GUARDED_H
#define TESTS_GUARDED_H

#include "core/tensor.h"

typedef struct guarded_tensor {
    tw_device *device;
    tw_tensor tensor;
    size_t bytes, origin; /* of the allocation, and up to the tensor's pointer */
    char *host, *memory;  /* the allocation on each side */
} guarded_tensor;

/* Set it to zero for a tool that checks accesses against allocations. */
extern size_t guard_bytes;

/* Poison throughout. The pointer has the tensor's alignment, and if that is below 256 bytes, no more. */
bool guarded_create(tw_device *device, const tw_tensor *tensor, guarded_tensor *guarded);
void guarded_destroy(guarded_tensor *guarded);

static inline void *guarded_host(const guarded_tensor *guarded) { return guarded->host + guarded->origin; }
static inline void *guarded_pointer(const guarded_tensor *guarded) { return guarded->memory + guarded->origin; }

/* Sets the host's elements of `part`, a corner of the tensor, to random values from -limit to limit. */
void guarded_randomize(guarded_tensor *guarded, const tw_tensor *part, double limit, bool integers);

bool guarded_upload(const guarded_tensor *guarded);

/* A copy of the device's whole allocation, which the caller frees. NULL on failure. */
char *guarded_download(const guarded_tensor *guarded);

/* Whether `image`, from guarded_download, differs from the host's copy only in the elements of `written`, which may be
 * NULL. Reports the first other byte that differs. */
bool guarded_is_intact(const guarded_tensor *guarded, const char *name, const char *image, const tw_tensor *written);

/* Of the element at that place in row-major order. */
int64_t element_offset(const tw_tensor *tensor, int64_t place);

#endif
