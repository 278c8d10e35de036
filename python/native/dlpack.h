/* The part of the DLPack 1.x ABI that a consumer needs. tests/python/test_dlpack.py holds it against dlpack.h. */
#ifndef TW_PYTHON_DLPACK_H
#define TW_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_ROCM = 10, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_FLOAT = 2, DL_BFLOAT = 4, DL_E4M3FN = 10, DL_E4M3FNUZ = 11, DL_E5M2 = 12 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *extents;
    int64_t *strides; /* in elements; NULL is row-major */
    uint64_t byte_offset;
} dl_tensor;

/* What a capsule named "dltensor_versioned" points at. One named "dltensor" points at a dl_tensor. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A tensor type's __dlpack_c_exchange_api__. Its functions return 0, or set a Python exception. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    void *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, dl_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;

#endif
