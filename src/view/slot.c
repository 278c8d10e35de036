/* The host's side of argument slots. */
#include "core/integer.h"
#include "view/emit.h"

#include <string.h>

#define TW_DEVICE static inline
#include "../../kernels/tile/index.h"

#define ROW(type) \
    { #type, sizeof(type), _Alignof(type) }
static const struct {
    const char *type;
    size_t size, alignment;
} kinds[] = {
    [TW_SLOT_I32] = ROW(int),
    [TW_SLOT_I64] = ROW(long long),
    [TW_SLOT_DIVISOR32] = ROW(tw_divisor32),
    [TW_SLOT_DIVISOR64] = ROW(tw_divisor64),
    [TW_SLOT_BUFFER] = ROW(char *),
};

const char *tw_slot_type(tw_slot_kind kind) { return kinds[kind].type; }
size_t tw_slot_size(tw_slot_kind kind) { return kinds[kind].size; }
size_t tw_slot_alignment(tw_slot_kind kind) { return kinds[kind].alignment; }

/* The least b such that value <= 2^b. */
static unsigned bits_to_hold(uint64_t value) { return value > 1 ? 64 - (unsigned)__builtin_clzll(value - 1) : 0; }

static tw_divisor32 divisor32(uint64_t value) {
    unsigned shift = 31 + bits_to_hold(value);
    return (tw_divisor32){(unsigned)value, (unsigned)(((1ULL << shift) + value - 1) / value), shift};
}

static tw_divisor64 divisor64(uint64_t value) {
    unsigned shift = bits_to_hold(value);
    return (tw_divisor64){value, (uint64_t)((((__uint128_t)1 << (63 + shift)) + value - 1) / value), shift};
}

void tw_slot_fill(const tw_slot *slot, const int64_t *variables, void *const *buffers, void *to) {
    if (slot->kind == TW_SLOT_BUFFER) {
        memcpy(to, (const void *)&buffers[slot->buffer], sizeof(void *));
        return;
    }
    int64_t value = tw_term_evaluate(slot->term, variables);
    switch (slot->kind) {
    case TW_SLOT_I32: memcpy(to, &(uint32_t){(uint32_t)value}, sizeof(uint32_t)); break;
    case TW_SLOT_I64: memcpy(to, &value, sizeof value); break;
    case TW_SLOT_DIVISOR32:
        memcpy(to, (tw_divisor32[]){divisor32((uint64_t)tw_max(value, 1))}, sizeof(tw_divisor32));
        break;
    default: memcpy(to, (tw_divisor64[]){divisor64((uint64_t)tw_max(value, 1))}, sizeof(tw_divisor64));
    }
}
