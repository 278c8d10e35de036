/* Packing a checkpoint's weights, on the host. */
#include "core/tensor.h"
#include "cpu/threads.h"
#include "ops/linear/packed.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct packer {
    tw_checkpoint from;
    const char *name; /* of its format */
    int expert_axes;
    int64_t experts, k, n, groups, group_size;
    tw_packing packing;
    const int32_t *order; /* NULL unless act-order moves the depth */
    bool has_orders;      /* one for each expert */
    uint32_t *to;
} packer;

static bool is_mx(const packer *it) { return it->from.format == TW_CHECKPOINT_MXFP4; }
static bool is_awq(const packer *it) { return it->from.format == TW_CHECKPOINT_AWQ; }

/* ---- Checking ---- */

static tw_status check_tensor(const packer *it, const char *name, tw_host_tensor *given, int rank, tw_dtype dtype) {
    tw_tensor *tensor = &given->tensor;
    TW_TRY(tw_tensor_check(name, tensor));
    if (dtype ? tensor->dtype != dtype : !tw_dtype_is_float(tensor->dtype))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has dtype %s, but %s stores %s", name, tw_dtype_name(tensor->dtype),
                       it->name,
                       dtype == TW_I8 ? "bytes"
                       : dtype        ? tw_dtype_name(dtype)
                                      : "floats");
    if (tensor->rank != rank + it->expert_axes || (it->expert_axes && tensor->extents[0] != it->experts))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, but in %s it has %d axes%s", name, TW_SHAPE(tensor),
                       it->name, rank, it->expert_axes ? " after the codes' experts" : "");
    if (!tw_tensor_count(tensor))
        return tw_fail(TW_INVALID_ARGUMENT, "%s has shape %s, which is empty", name, TW_SHAPE(tensor));
    return given->data ? TW_OK : tw_fail(TW_INVALID_ARGUMENT, "%s.data is NULL", name);
}

static int64_t extent(const packer *it, const tw_host_tensor *given, int axis) {
    return given->tensor.extents[it->expert_axes + axis];
}

static tw_status check_extents(const packer *it, const char *name, const tw_host_tensor *given, int64_t rows,
                               int64_t columns) {
    if (extent(it, given, 0) == rows && extent(it, given, 1) == columns) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT,
                   "%s has shape %s, but must end in (%lld, %lld): in %d-bit %s, codes of %s are K = %lld by N = %lld",
                   name, TW_SHAPE(&given->tensor), (long long)rows, (long long)columns, it->from.bits, it->name,
                   TW_SHAPE(&it->from.codes.tensor), (long long)it->k, (long long)it->n);
}

static tw_status check_mx(packer *it) {
    tw_checkpoint *from = &it->from;
    TW_TRY(check_tensor(it, "codes", &from->codes, 3, TW_I8));
    TW_TRY(check_tensor(it, "scales", &from->scales, 2, TW_I8));
    if (extent(it, &from->codes, 2) != TW_MX_GROUP / 2)
        return tw_fail(TW_INVALID_ARGUMENT, "codes has shape %s, but MXFP4's blocks are 16 bytes",
                       TW_SHAPE(&from->codes.tensor));
    if (from->zeros.tensor.dtype || from->groups.tensor.dtype || (from->group_size && from->group_size != TW_MX_GROUP))
        return tw_fail(TW_INVALID_ARGUMENT, "MXFP4 has no zeros, and its groups are 32 neighbours");
    it->n = extent(it, &from->codes, 0), it->groups = extent(it, &from->codes, 1);
    it->group_size = TW_MX_GROUP, it->k = it->groups * TW_MX_GROUP;
    return check_extents(it, "scales", &from->scales, it->n, it->groups);
}

static tw_status check_integers(packer *it) {
    tw_checkpoint *from = &it->from;
    const int per_word = 32 / from->bits;
    if (from->dtype != TW_F16 && from->dtype != TW_BF16)
        return tw_fail(TW_INVALID_ARGUMENT, "dtype is %s, but the activations must be f16 or bf16",
                       tw_dtype_name(from->dtype));
    TW_TRY(check_tensor(it, "codes", &from->codes, 2, TW_I32));
    TW_TRY(check_tensor(it, "scales", &from->scales, 2, TW_DTYPE_NONE));
    it->k = extent(it, &from->codes, 0) * (is_awq(it) ? 1 : per_word);
    it->n = extent(it, &from->codes, 1) * (is_awq(it) ? per_word : 1);
    it->groups = extent(it, &from->scales, 0);
    TW_TRY(check_extents(it, "scales", &from->scales, it->groups, it->n));
    it->group_size = it->groups == 1        ? tw_round_up(it->k, TW_BRICK_DEPTH)
                     : from->group_size > 0 ? from->group_size
                                            : it->k / it->groups;
    if (!it->group_size || it->group_size % TW_LEAST_GROUP || tw_ceil_div(it->k, it->group_size) != it->groups ||
        (from->group_size > 0 && tw_ceil_div(it->k, from->group_size) != it->groups))
        return tw_fail(TW_INVALID_ARGUMENT,
                       "scales has %lld groups, and in %d-bit %s K is %lld, which they do not cut into %s",
                       (long long)it->groups, from->bits, it->name, (long long)it->k,
                       from->group_size > 0 ? "group_size, a multiple of 16"
                                            : "equal multiples of 16; if the last is short, give group_size");
    if (!from->zeros.tensor.dtype) return TW_OK;
    TW_TRY(check_tensor(it, "zeros", &from->zeros, 2, TW_I32));
    return check_extents(it, "zeros", &from->zeros, it->groups, tw_ceil_div(it->n, per_word));
}

static tw_status check(packer *it) {
    static const char *const names[] = {"GPTQ", "GPTQ", "AWQ", "MXFP4"};
    tw_checkpoint *from = &it->from;
    if ((unsigned)from->format > TW_CHECKPOINT_MXFP4)
        return tw_fail(TW_INVALID_ARGUMENT, "format is %d, which is no tw_checkpoint_format", (int)from->format);
    it->name = names[from->format];
    if (!from->bits) from->bits = 4;
    if (from->bits != 4 && (from->bits != 8 || from->format > TW_CHECKPOINT_GPTQ_V2))
        return tw_fail(TW_INVALID_ARGUMENT, "bits is %d, but must be 4, or for GPTQ 8", from->bits);
    it->expert_axes = from->codes.tensor.rank == 3 + is_mx(it);
    it->experts = it->expert_axes ? from->codes.tensor.extents[0] : 1;
    TW_TRY((is_mx(it) ? check_mx : check_integers)(it));
    if (it->k > INT32_MAX) return tw_fail(TW_UNSUPPORTED, "K is %lld, but must be below 2^31", (long long)it->k);
    it->packing = tw_packing_of(is_mx(it)         ? TW_WEIGHTS_MXFP4
                                : from->bits == 4 ? TW_WEIGHTS_I4
                                                  : TW_WEIGHTS_I8,
                                it->group_size);
    return TW_OK;
}

/* Sorts one row of g_idx by group, stably. `order` may be NULL. `counts` has room for each group. */
static tw_status sort_depth(const packer *it, int64_t row, int64_t *counts, int32_t *order, bool *moves) {
    const tw_tensor *groups = &it->from.groups.tensor;
    memset(counts, 0, sizeof *counts * (size_t)it->groups);
    for (int64_t depth = 0; depth < it->k; depth++) {
        const int64_t offset = row * groups->strides[0] + depth * groups->strides[groups->rank - 1];
        const double given = tw_dtype_load(groups->dtype, it->from.groups.data, offset);
        const int64_t group = given >= 0 && given < (double)it->groups ? (int64_t)given : -1;
        const int64_t place = group < 0 ? it->k : group * it->group_size + counts[group]++;
        if (place >= it->k || counts[group] > it->group_size)
            return tw_fail(TW_INVALID_ARGUMENT,
                           "groups (g_idx) has %.0f at %lld, but each of 0 to %lld may come only %lld times", given,
                           (long long)depth, (long long)it->groups - 1, (long long)it->group_size);
        *moves |= place != depth;
        if (order) order[row * it->k + place] = (int32_t)depth;
    }
    return TW_OK;
}

static tw_status sort_groups(packer *it, int32_t *order, bool *moves) {
    tw_tensor *groups = &it->from.groups.tensor;
    if (!groups->dtype) return TW_OK;
    TW_TRY(tw_tensor_check("groups", groups));
    it->has_orders = it->expert_axes && tw_tensor_has_shape(groups, 2, (int64_t[]){it->experts, it->k});
    if (!(it->has_orders || tw_tensor_has_shape(groups, 1, &it->k)) || tw_dtype_is_float(groups->dtype) ||
        !it->from.groups.data)
        return tw_fail(TW_INVALID_ARGUMENT, "groups (g_idx) is %s of shape %s, but must be K = %lld integers%s",
                       tw_dtype_name(groups->dtype), TW_SHAPE(groups), (long long)it->k,
                       it->expert_axes ? ", for all experts or for each" : "");
    int64_t *counts = calloc((size_t)it->groups, sizeof *counts);
    tw_status status = counts ? TW_OK : tw_fail(TW_OUT_OF_MEMORY, "out of host memory while sorting groups");
    for (int64_t row = 0; counts && row < (it->has_orders ? it->experts : 1) && status == TW_OK; row++)
        status = sort_depth(it, row, counts, order, moves);
    free(counts);
    return status;
}

/* ---- Reading ---- */

static int64_t offset_of(const packer *it, const tw_host_tensor *given, int64_t expert, int64_t row, int64_t column) {
    const int64_t *strides = given->tensor.strides;
    return expert * it->expert_axes * strides[0] + row * strides[it->expert_axes] +
           column * strides[it->expert_axes + 1];
}

/* Of a tensor whose words hold neighbouring channels. AWQ has the even ones first. */
static uint32_t across_channels(const packer *it, const tw_host_tensor *given, int64_t expert, int64_t row,
                                int64_t channel) {
    const int bits = it->from.bits, within = (int)(channel & (32 / bits - 1));
    const uint32_t word = ((const uint32_t *)given->data)[offset_of(it, given, expert, row, channel * bits / 32)];
    return word >> (is_awq(it) ? within / 2 + within % 2 * 4 : within) * bits & ((1U << bits) - 1);
}

static uint32_t code_at(const packer *it, int64_t expert, int64_t channel, int64_t depth) {
    const tw_host_tensor *codes = &it->from.codes;
    if (is_awq(it)) return across_channels(it, codes, expert, depth, channel);
    if (is_mx(it)) {
        const int64_t block = offset_of(it, codes, expert, channel, depth / TW_MX_GROUP);
        return ((const uint8_t *)
                    codes->data)[block + depth % TW_MX_GROUP / 2 * codes->tensor.strides[it->expert_axes + 2]] >>
                   depth % 2 * 4 &
               15;
    }
    const int64_t bit = depth * it->from.bits;
    return ((const uint32_t *)codes->data)[offset_of(it, codes, expert, bit / 32, channel)] >> bit % 32 &
           ((1U << it->from.bits) - 1);
}

/* GPTQ's first form stores a zero of 0 as all ones. */
static uint32_t scale_at(const packer *it, int64_t expert, int64_t channel, int64_t group) {
    const tw_checkpoint *from = &it->from;
    if (is_mx(it)) return ((const uint8_t *)from->scales.data)[offset_of(it, &from->scales, expert, channel, group)];
    const uint32_t mask = (1U << from->bits) - 1, bias = from->format == TW_CHECKPOINT_GPTQ;
    const uint32_t zero = from->zeros.tensor.dtype
                              ? (across_channels(it, &from->zeros, expert, group, channel) + bias) & mask
                              : mask / 2 + 1;
    const double scale = tw_dtype_load(from->scales.tensor.dtype, from->scales.data,
                                       offset_of(it, &from->scales, expert, group, channel));
    return (uint32_t)tw_dtype_encode(from->dtype, scale) | zero << 16;
}

/* Only a scale of a wider range than the activations' can overflow. */
static tw_status check_scales(const packer *it) {
    const tw_host_tensor *scales = &it->from.scales;
    const double largest = tw_dtype_get(it->from.dtype)->largest;
    if (is_mx(it) || tw_dtype_get(scales->tensor.dtype)->largest <= largest) return TW_OK;
    for (int64_t i = 0; i < tw_tensor_count(&scales->tensor); i++) {
        const int64_t offset = offset_of(it, scales, i / it->n / it->groups, i / it->n % it->groups, i % it->n);
        const double scale = tw_dtype_load(scales->tensor.dtype, scales->data, offset);
        if (scale > largest || scale < -largest)
            return tw_fail(TW_INVALID_ARGUMENT, "scales has %g, which %s cannot hold", scale,
                           tw_dtype_name(it->from.dtype));
    }
    return TW_OK;
}

/* What lies past the weights has a scale, or a code, of zero. */
static void pack_panel(void *context, int64_t item, int worker) {
    (void)worker;
    const packer copy = *(const packer *)context, *it = &copy;
    int64_t extents[2];
    tw_packed_extents(it->packing, it->k, it->n, extents);
    const int64_t expert = item / extents[0], first = item % extents[0] * TW_PANEL;
    const int channels = (int)tw_min(TW_PANEL, it->n - first);
    uint32_t *panel = memset(it->to + item * extents[1], 0, sizeof *panel * (size_t)extents[1]);
    tw_bit_field fields[TW_PANEL]; /* a code's field is the sum of its channel's and its depth's */
    for (int channel = 0; channel < TW_PANEL; channel++) fields[channel] = tw_code_field(it->packing, channel, 0);
    for (int64_t depth = 0; depth < it->k; depth++) {
        uint32_t *brick = panel + depth / TW_BRICK_DEPTH * it->packing.brick_words;
        const int within = (int)(depth % TW_BRICK_DEPTH);
        const tw_bit_field field = tw_code_field(it->packing, 0, within);
        const int64_t source = it->order ? it->order[it->has_orders * expert * it->k + depth] : depth;
        for (int i = 0; i < channels; i++)
            brick[field.word + fields[i].word] |= code_at(it, expert, first + i, source)
                                                  << (field.shift + fields[i].shift);
        for (int i = 0; i < channels && within % it->packing.group == 0; i++) {
            const tw_bit_field place = tw_scale_field(it->packing, i, within);
            brick[place.word] |= scale_at(it, expert, first + i, depth / it->group_size) << place.shift;
        }
    }
}

tw_status tw_pack_weights(const tw_checkpoint *checkpoint, tw_packed_weights *description, void *packed,
                          int32_t *order) {
    packer it = {.to = packed};
    tw_packed_weights result;
    TW_TRY(tw_import_struct("checkpoint", &it.from, sizeof it.from, sizeof it.from, checkpoint));
    TW_TRY(tw_import_struct("description", &result, sizeof result, sizeof result, description));
    TW_TRY(check(&it));
    bool moves = false;
    TW_TRY(sort_groups(&it, NULL, &moves));
    int64_t extents[3] = {it.experts};
    tw_packed_extents(it.packing, it.k, it.n, extents + 1);
    *description = (tw_packed_weights){description->struct_size,
                                       tw_tensor_packed(TW_I32, 2 + it.expert_axes, extents + 1 - it.expert_axes),
                                       it.packing.format,
                                       it.packing.group,
                                       it.k,
                                       it.n,
                                       moves};
    if (!packed) return TW_OK;
    if (moves) TW_REQUIRE(order);
    TW_TRY(check_scales(&it));
    if (moves) TW_TRY(sort_groups(&it, order, &moves));
    it.order = moves ? order : NULL;
    tw_cpu_parallel_for(it.experts * extents[1], INT_MAX, pack_panel, &it);
    return TW_OK;
}
