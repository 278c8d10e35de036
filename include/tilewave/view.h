/* Views built by hand: a tensor seen through a chain of coordinate transforms. docs/views.md has each one's law.
 *
 * A view maps an index to an element offset and a validity. Each transform changes the chain in place, replacing some
 * axes and passing the rest through; one that fails leaves the chain as it was. Many threads may read one chain while
 * none changes it. */
#ifndef TILEWAVE_VIEW_H
#define TILEWAVE_VIEW_H

#include <tilewave.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_MAX_CHAIN_RANK 16

typedef struct tw_chain tw_chain;

/* A constant is written into the emitted code, which it may simplify. An argument is read when the code runs, so
 * another value needs no other code. */
typedef struct tw_number {
    int64_t value;
    bool is_constant;
} tw_number;

static inline tw_number tw_constant(int64_t value) {
    tw_number number = {value, true};
    return number;
}

static inline tw_number tw_argument(int64_t value) {
    tw_number number = {value, false};
    return number;
}

/* Bit i of `constant_extents` or `constant_strides` makes that of axis i a constant. Strides of 0 and 1 always are. */
TW_API tw_status tw_chain_create(const tw_tensor *tensor, uint32_t constant_extents, uint32_t constant_strides,
                                 tw_chain **chain);
TW_API void tw_chain_destroy(tw_chain *chain);

/* -1 for no chain, or no such axis. */
TW_API int32_t tw_chain_rank(const tw_chain *chain);
TW_API int64_t tw_chain_extent(const tw_chain *chain, int32_t axis);

/* ---- Transforms. Each comment gives the old coordinate in terms of the new ones. ---- */

/* New axis i is old axis order[i]. */
TW_API tw_status tw_chain_reorder(tw_chain *chain, const int32_t *order);

/* i - low, valid within the old axis. */
TW_API tw_status tw_chain_pad(tw_chain *chain, int32_t axis, tw_number low, tw_number high);

/* The same, but in any mode other than zeros the new elements are valid, and repeat the old ones. */
TW_API tw_status tw_chain_extend(tw_chain *chain, int32_t axis, tw_number low, tw_number high, tw_padding_mode mode);

/* extent - 1 - i. */
TW_API tw_status tw_chain_reverse(tw_chain *chain, int32_t axis);

/* i + shift, valid within the old axis. */
TW_API tw_status tw_chain_offset(tw_chain *chain, int32_t axis, tw_number shift);

/* i + begin. */
TW_API tw_status tw_chain_slice(tw_chain *chain, int32_t axis, tw_number begin, tw_number extent);

/* `at`; the axis goes. */
TW_API tw_status tw_chain_freeze(tw_chain *chain, int32_t axis, tw_number at);

/* One new axis, or several, that the offset ignores. */
TW_API tw_status tw_chain_insert(tw_chain *chain, int32_t axis, tw_number extent);
TW_API tw_status tw_chain_replicate(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents);

/* The sum of i[k] * steps[k], over `count` new axes. */
TW_API tw_status tw_chain_embed(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents,
                                const tw_number *steps);

/* Row-major digits: `count` neighbours become one axis, or one axis becomes `count`. */
TW_API tw_status tw_chain_merge(tw_chain *chain, int32_t axis, int32_t count);
TW_API tw_status tw_chain_unmerge(tw_chain *chain, int32_t axis, int32_t count, const tw_number *extents);

/* i % the old extent. */
TW_API tw_status tw_chain_modulo(tw_chain *chain, int32_t axis, tw_number extent);

/* i ^ j % the extent, which is a power of two; j is the coordinate on `with_axis`. */
TW_API tw_status tw_chain_xor(tw_chain *chain, int32_t axis, int32_t with_axis);

/* tables[table][i], valid within the old axis. The table has `extent` entries of TW_I32 or TW_I64, and its number is
 * below TW_MAX_OPERANDS. */
TW_API tw_status tw_chain_lookup(tw_chain *chain, int32_t axis, tw_number extent, int32_t table, tw_dtype dtype);

/* The axis becomes (g below `count`, i): i, valid where tables[table][g] <= i < tables[table][g + 1]. */
TW_API tw_status tw_chain_segments(tw_chain *chain, int32_t axis, tw_number count, int32_t table, tw_dtype dtype);

/* ---- Reading a view. `tables` may be NULL if the chain uses none. ---- */

/* An index outside the view's extents is invalid. `offset` is in elements, and 0 unless the element is valid. */
TW_API tw_status tw_chain_locate(const tw_chain *chain, const int64_t *index, const void *const *tables,
                                 int64_t *offset, bool *valid);

/* These two write as snprintf does, and set `length` to the whole text's. */
TW_API tw_status tw_chain_print(const tw_chain *chain, char *buffer, size_t capacity, size_t *length);

/* Source that stands alone, as C or C++, and defines
 *
 *     TW_DEVICE int NAME(const struct NAME_arguments *args, const long long *at, long long *offset);
 *
 * which returns whether the element at that index is valid. No coordinate may be negative. TW_DEVICE is `static inline`
 * unless it is defined already. */
TW_API tw_status tw_chain_emit(const tw_chain *chain, const char *name, char *buffer, size_t capacity, size_t *length);

/* Fills that struct, whose sizeof is `size`. Tables are only pointed to, so they may be on a device. */
TW_API tw_status tw_chain_fill_arguments(const tw_chain *chain, const void *const *tables, void *arguments,
                                         size_t size);

#ifdef __cplusplus
}
#endif
#endif
