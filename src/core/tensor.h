/* Tensor descriptions: checking them, and what memory they cover. */
#ifndef TW_CORE_TENSOR_H
#define TW_CORE_TENSOR_H

#include "core/dtype.h"

enum { TW_DEFAULT_ALIGNMENT = 16 };

/* The most elements that a tensor may have, and the most bytes that it may span. Sums of a few such cannot overflow. */
#define TW_MAX_SIZE ((int64_t)1 << 56)

/* Refuses a description that is malformed or too large, and fills in the default alignment. The other functions here
 * take only tensors that have passed. */
tw_status tw_tensor_check(const char *name, tw_tensor *tensor);

/* The same, and refuses a tensor two of whose indices may share an element. */
tw_status tw_tensor_check_output(const char *name, tw_tensor *tensor);

int64_t tw_tensor_count(const tw_tensor *tensor);
bool tw_tensor_has_shape(const tw_tensor *tensor, int rank, const int64_t *extents);

/* The bytes from the lowest element to just past the highest, relative to the pointer. Both zero if it is empty. */
typedef struct tw_span {
    int64_t begin, end;
} tw_span;

tw_span tw_tensor_span(const tw_tensor *tensor);

/* Whether, at one pointer, equal indices name the same bytes. Axes of extent one do not count. */
bool tw_tensor_same_layout(const tw_tensor *a, const tw_tensor *b);

/* Both tests are exact and take bounded time. Only strides that interleave irregularly, as no slices or transposes of
 * a packed array do, can leave one undecided. Refuse those. */
typedef enum tw_overlap { TW_DISJOINT = 0, TW_OVERLAPPING, TW_UNDECIDED } tw_overlap;

tw_overlap tw_tensor_self_overlap(const tw_tensor *tensor);
tw_overlap tw_tensors_overlap(const tw_tensor *a, const void *a_data, const tw_tensor *b, const void *b_data);

/* "(2, 3, 4)", for messages: pass TW_SHAPE(tensor) to a %s. */
typedef struct tw_tuple {
    char text[TW_MAX_RANK * 22 + 3];
} tw_tuple;

const char *tw_tuple_format(tw_tuple *tuple, int count, const int64_t *values);
#define TW_TUPLE(count, values) tw_tuple_format(&(tw_tuple){""}, count, values)
#define TW_SHAPE(tensor) TW_TUPLE((tensor)->rank, (tensor)->extents)
#define TW_STRIDES(tensor) TW_TUPLE((tensor)->rank, (tensor)->strides)

#endif
