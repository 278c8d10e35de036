#include "support/guarded.h"

#include "core/integer.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>
#include <tilewave/device.h>

enum { ALLOCATION_ALIGNMENT = 256 };

size_t guard_bytes = 1024;

int64_t element_offset(const tw_tensor *tensor, int64_t place) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; place /= tensor->extents[axis--])
        offset += place % tensor->extents[axis] * tensor->strides[axis];
    return offset;
}

bool guarded_create(tw_device *device, const tw_tensor *tensor, guarded_tensor *guarded) {
    *guarded = (guarded_tensor){.device = device, .tensor = *tensor};
    if (!CHECK_OK(tw_tensor_check("a test's tensor", &guarded->tensor))) return false;
    tw_span span = tw_tensor_span(&guarded->tensor);
    int64_t alignment = guarded->tensor.alignment, origin = tw_round_up((int64_t)guard_bytes - span.begin, alignment);
    if (alignment < ALLOCATION_ALIGNMENT && origin % (2 * alignment) == 0) origin += alignment;
    guarded->origin = (size_t)origin;
    guarded->bytes = (size_t)tw_max(origin + span.end, 8) + guard_bytes;

    void *memory = NULL;
    guarded->host = malloc(guarded->bytes);
    if (!CHECK(guarded->host) || !CHECK_OK(tw_device_allocate(device, guarded->bytes, &memory))) return false;
    guarded->memory = memory;
    const tw_dtype_info *type = tw_dtype_get(tensor->dtype);
    memset(guarded->host, !type->is_float ? 0x6b : type->bits == 8 ? (int)type->nan : 0xff, guarded->bytes);
    return true;
}

void guarded_destroy(guarded_tensor *guarded) {
    if (guarded->memory) tw_device_free(guarded->device, guarded->memory);
    free(guarded->host);
    *guarded = (guarded_tensor){0};
}

void guarded_randomize(guarded_tensor *guarded, const tw_tensor *part, double limit, bool integers) {
    for (int64_t place = 0, count = tw_tensor_count(part); place < count; place++) {
        double value = integers ? (double)random_between(-(int64_t)limit, (int64_t)limit)
                                : limit * ((double)(random_bits() >> 11) * 0x1p-52 - 1);
        tw_dtype_store(part->dtype, guarded_host(guarded), element_offset(part, place), value);
    }
}

bool guarded_upload(const guarded_tensor *guarded) {
    return CHECK_OK(tw_device_write(guarded->device, guarded->memory, guarded->host, guarded->bytes));
}

char *guarded_download(const guarded_tensor *guarded) {
    char *image = malloc(guarded->bytes);
    if (CHECK(image) && CHECK_OK(tw_device_read(guarded->device, image, guarded->memory, guarded->bytes))) return image;
    free(image);
    return NULL;
}

bool guarded_is_intact(const guarded_tensor *guarded, const char *name, const char *image, const tw_tensor *written) {
    char *expected = malloc(guarded->bytes);
    if (!expected) return CHECK(expected);
    memcpy(expected, guarded->host, guarded->bytes);
    int64_t element = (int64_t)tw_dtype_size(guarded->tensor.dtype);
    for (int64_t place = 0, count = written ? tw_tensor_count(written) : 0; place < count; place++) {
        int64_t byte = (int64_t)guarded->origin + element_offset(written, place) * element;
        memcpy(expected + byte, image + byte, (size_t)element);
    }
    size_t byte = memcmp(expected, image, guarded->bytes) ? 0 : guarded->bytes;
    while (byte < guarded->bytes && expected[byte] == image[byte]) byte++;
    free(expected);
    return CHECK_THAT(byte == guarded->bytes, "a stray write, %lld bytes from the pointer of %s",
                      (long long)byte - (long long)guarded->origin, name);
}
