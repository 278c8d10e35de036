#include "core/tensor.h"
#include "support/check.h"

#include <string.h>

enum { MEMORY_BYTES = 1 << 15 };

static char memory[MEMORY_BYTES];

static tw_tensor random_tensor(void) {
    static const tw_dtype dtypes[] = {TW_I8, TW_F16, TW_F16, TW_F32};
    tw_tensor tensor = {.dtype = dtypes[random_between(0, 3)], .rank = (int)random_between(0, 4)};
    int64_t factor = random_between(1, 4);
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.extents[axis] = random_between(0, 30) ? random_between(1, 5) : 0;
        tensor.strides[axis] = random_between(-25, 25) * (random_between(0, 3) ? factor : 1);
    }
    return tensor;
}

/* Marks the tensor's bytes, and says whether any had one of the marks in `seen`. */
static bool paint(const tw_tensor *tensor, char *data, int axis, char mark, char seen) {
    int64_t element = (int64_t)tw_dtype_size(tensor->dtype);
    bool meets = false;
    for (int64_t i = 0; axis < tensor->rank && i < tensor->extents[axis]; i++)
        meets |= paint(tensor, data + i * tensor->strides[axis] * element, axis + 1, mark, seen);
    for (int64_t i = 0; axis == tensor->rank && i < element; i++) {
        meets |= data[i] & seen;
        data[i] = (char)(data[i] | mark);
    }
    return meets;
}

static void test_overlap_against_painting(void) {
    int overlapping = 0;
    for (int i = 0; i < 50000; i++) {
        tw_tensor a = random_tensor(), b = random_tensor();
        char *a_data = memory + MEMORY_BYTES / 2, *b_data = a_data + random_between(-100, 100) * random_between(1, 4);
        memset(memory, 0, sizeof memory);
        CHECK_THAT(tw_tensor_self_overlap(&a) == paint(&a, a_data, 0, 1, 1), "%s by %s", TW_SHAPE(&a), TW_STRIDES(&a));
        bool meets = paint(&b, b_data, 0, 2, 1);
        CHECK_THAT(tw_tensors_overlap(&a, a_data, &b, b_data) == meets, "case %d", i);
        overlapping += meets;
    }
    CHECK(overlapping > 5000 && overlapping < 45000);
}

static tw_tensor slice(tw_tensor tensor, int axis, int64_t extent, int64_t step) {
    tensor.extents[axis] = extent;
    tensor.strides[axis] *= step;
    return tensor;
}

static void test_slices_of_large_tensors(void) {
    const int64_t shape[] = {640, 96, 1080, 1920};
    tw_tensor whole = tw_tensor_channels_last(TW_F16, 4, shape), low = slice(whole, 1, 64, 1);
    tw_tensor high = slice(whole, 1, 32, 1), cropped = slice(slice(high, 2, 1000, 1), 3, 1001, 1);
    CHECK(tw_tensors_overlap(&low, memory, &high, memory + 128) == TW_DISJOINT);
    CHECK(tw_tensors_overlap(&low, memory, &cropped, memory + 128) == TW_DISJOINT);
    CHECK(tw_tensors_overlap(&low, memory, &cropped, memory + 126) == TW_OVERLAPPING);
    tw_tensor even_rows = slice(whole, 2, 540, 2), other_columns = slice(even_rows, 3, 640, 3);
    CHECK(tw_tensors_overlap(&even_rows, memory, &even_rows, (char *)((uintptr_t)memory + 2 * 96 * 1920)) ==
          TW_DISJOINT);
    CHECK(tw_tensors_overlap(&other_columns, memory, &other_columns, memory + 192) == TW_DISJOINT);
    CHECK(tw_tensor_self_overlap(&other_columns) == TW_DISJOINT);
}

/* Any slice, with a step, of any axis. Returns its offset in bytes. */
static int64_t slice_at_random(tw_tensor *tensor) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (random_between(0, 2) == 0) continue;
        int64_t extent = tensor->extents[axis], begin = random_between(0, extent - 1), step = random_between(1, 4);
        offset += begin * tensor->strides[axis] * (int64_t)tw_dtype_size(tensor->dtype);
        *tensor = slice(*tensor, axis, random_between(1, (extent - 1 - begin) / step + 1), step);
    }
    return offset;
}

static void test_slices_are_decided(void) {
    for (int i = 0; i < 20000; i++) {
        int64_t shape[5];
        for (int axis = 0; axis < 5; axis++) shape[axis] = random_between(1, random_between(0, 1) ? 8 : 1500);
        tw_tensor a = tw_tensor_packed(TW_F16, (int)random_between(2, 5), shape), b = a;
        const void *a_data = (const void *)(uintptr_t)slice_at_random(&a),
                   *b_data = (const void *)(uintptr_t)slice_at_random(&b);
        CHECK(tw_tensor_self_overlap(&a) == TW_DISJOINT);
        CHECK_THAT(tw_tensors_overlap(&a, a_data, &b, b_data) != TW_UNDECIDED, "%s by %s, and %s by %s", TW_SHAPE(&a),
                   TW_STRIDES(&a), TW_SHAPE(&b), TW_STRIDES(&b));
    }
}

static void test_constructors(void) {
    const int64_t shape[] = {2, 3, 4, 5};
    tw_tensor packed = tw_tensor_packed(TW_F32, 4, shape), last = tw_tensor_channels_last(TW_F32, 4, shape);
    CHECK(strcmp(TW_STRIDES(&packed), "(60, 20, 5, 1)") == 0 && strcmp(TW_STRIDES(&last), "(60, 1, 15, 3)") == 0);
    CHECK(tw_tensor_check("t", &packed) == TW_OK && packed.alignment == 16);
    CHECK(tw_tensor_span(&last).begin == 0 && tw_tensor_span(&last).end == 480);
    last.strides[0] = -60;
    CHECK(tw_tensor_span(&last).begin == -240 && tw_tensor_span(&last).end == 240);
    CHECK(tw_tensor_same_layout(&packed, &packed) && !tw_tensor_same_layout(&packed, &last));
}

static void refuses(tw_tensor tensor, const char *mention) {
    CHECK_FAILS(tw_tensor_check_output("t", &tensor), TW_INVALID_ARGUMENT, mention);
}

static void test_refusals(void) {
    const int64_t huge[] = {INT64_MAX, INT64_MAX, 0, 1, 1, 1, 1, 1, 1};
    refuses((tw_tensor){0}, "t has no dtype");
    refuses((tw_tensor){.dtype = (tw_dtype)77}, "dtype 77");
    refuses(tw_tensor_packed(TW_F16, 9, huge), "rank 9");
    refuses(tw_tensor_channels_last(TW_F16, 2, NULL), "rank -1");
    refuses(tw_tensor_packed(TW_F16, 3, huge), "overflow");
    refuses((tw_tensor){.dtype = TW_F16, .rank = 1, .extents = {-1}}, "negative");
    refuses((tw_tensor){.dtype = TW_F16, .rank = 1, .extents = {2}, .strides = {INT64_MIN}}, "overflow");
    refuses((tw_tensor){.dtype = TW_F16, .rank = 1, .extents = {1 << 30}, .strides = {1ll << 40}}, "overflow");
    refuses((tw_tensor){.dtype = TW_F32, .alignment = 2}, "alignment 2");
    refuses((tw_tensor){.dtype = TW_F32, .alignment = 24}, "alignment 24");
    refuses((tw_tensor){.dtype = TW_F32, .reserved = {0, 1}}, "reserved");
    refuses((tw_tensor){.dtype = TW_F32, .rank = 2, .extents = {4, 4}, .strides = {3, 1}}, "overlaps itself");
}

int main(void) {
    test_overlap_against_painting();
    test_slices_of_large_tensors();
    test_slices_are_decided();
    test_constructors();
    test_refusals();
    return check_finish();
}
