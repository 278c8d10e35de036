#include "core/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <tilewave/inspect.h>

static const tw_dtype_info dtypes[TW_DTYPE_COUNT] = {
    /* name, bits, is_float, fraction bits, exponent bias, largest, infinity, NaN, saturates */
    [TW_DTYPE_NONE] = {"none", 0, false, 0, 0, 0, 0, 0, false},
    [TW_F16] = {"f16", 16, true, 10, 15, 65504, 0x7c00, 0x7e00, false},
    [TW_BF16] = {"bf16", 16, true, 7, 127, 0x1.fep127, 0x7f80, 0x7fc0, false},
    [TW_F32] = {"f32", 32, true, 23, 127, FLT_MAX, 0x7f800000, 0x7fc00000, false},
    [TW_F64] = {"f64", 64, true, 52, 1023, DBL_MAX, 0x7ff0000000000000, 0x7ff8000000000000, false},
    [TW_F8E4M3] = {"f8e4m3", 8, true, 3, 7, 448, 0, 0x7f, true},
    [TW_F8E5M2] = {"f8e5m2", 8, true, 2, 15, 57344, 0x7c, 0x7f, true},
    [TW_F8E4M3_FNUZ] = {"f8e4m3fnuz", 8, true, 3, 8, 240, 0, 0x80, true},
    [TW_I8] = {"i8", 8, false, 0, 0, INT8_MAX, 0, 0, true},
    [TW_I32] = {"i32", 32, false, 0, 0, INT32_MAX, 0, 0, true},
    [TW_I64] = {"i64", 64, false, 0, 0, 0x1p63, 0, 0, true},
};

/* Each type's other spellings, in lower case and without underscores. */
static const char *const aliases[TW_DTYPE_COUNT][6] = {
    [TW_F16] = {"fp16", "float16", "half"},
    [TW_BF16] = {"bfloat16", "bfp16"},
    [TW_F32] = {"fp32", "float32", "float", "single"},
    [TW_F64] = {"fp64", "float64", "double"},
    [TW_F8E4M3] = {"fp8", "e4m3", "fp8e4m3", "float8e4m3fn"},
    [TW_F8E5M2] = {"bf8", "e5m2", "fp8e5m2", "float8e5m2"},
    [TW_F8E4M3_FNUZ] = {"e4m3fnuz", "fp8e4m3fnuz", "float8e4m3fnuz"},
    [TW_I8] = {"int8", "s8"},
    [TW_I32] = {"int32", "s32"},
    [TW_I64] = {"int64", "s64"},
};

const tw_dtype_info *tw_dtype_get(tw_dtype dtype) { return &dtypes[tw_dtype_is_valid(dtype) ? dtype : TW_DTYPE_NONE]; }
const char *tw_dtype_name(tw_dtype dtype) { return tw_dtype_get(dtype)->name; }
size_t tw_dtype_size(tw_dtype dtype) { return (size_t)tw_dtype_bytes(dtype, 1); }

tw_dtype tw_dtype_accumulator(tw_dtype input) {
    if (!tw_dtype_is_float(input)) return TW_I32;
    return input == TW_F64 ? TW_F64 : TW_F32;
}

static bool spells(const char *text, const char *word) {
    for (; *text; text++) {
        if (*text == '_') continue;
        int lower = *text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text;
        if (lower != *word++) return false;
    }
    return !*word;
}

tw_status tw_dtype_parse(const char *name, tw_dtype *dtype) {
    if (!name || !dtype) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", name ? "dtype" : "the dtype's name");
    for (int type = TW_DTYPE_NONE + 1; type < TW_DTYPE_COUNT; type++) {
        bool found = spells(name, dtypes[type].name);
        for (const char *const *alias = aliases[type]; *alias; alias++) found |= spells(name, *alias);
        if (!found) continue;
        *dtype = (tw_dtype)type;
        return TW_OK;
    }
    return tw_fail(TW_INVALID_ARGUMENT,
                   "unknown dtype \"%.40s\"; use f16, bf16, f32, f64, f8e4m3, f8e5m2, f8e4m3fnuz, i8, i32 or i64",
                   name);
}

typedef union {
    double value;
    uint64_t bits;
} f64_bits;

typedef union {
    float value;
    uint32_t bits;
} f32_bits;

static double power_of_two(int exponent) { return (f64_bits){.bits = (uint64_t)(exponent + 1023) << 52}.value; }
static uint64_t sign_bit(const tw_dtype_info *type) { return (uint64_t)1 << (type->bits - 1); }

/* The exponent of the type's binade that holds `magnitude`. Subnormals count as part of the lowest. */
static int binade(const tw_dtype_info *type, double magnitude) {
    int exponent = (int)((f64_bits){.value = magnitude}.bits >> 52) - 1023;
    return exponent > 1 - type->exponent_bias ? exponent : 1 - type->exponent_bias;
}

static double decode_float(const tw_dtype_info *type, uint64_t bits) {
    uint64_t magnitude = bits & (sign_bit(type) - 1), leading_one = (uint64_t)1 << type->fraction_bits;
    int field = (int)(magnitude >> type->fraction_bits);
    uint64_t significand = field ? leading_one | (magnitude & (leading_one - 1)) : magnitude;
    double value =
        (double)(int64_t)significand * power_of_two(field + !field - type->exponent_bias - type->fraction_bits);
    if (value > type->largest) value = magnitude == type->infinity ? INFINITY : NAN;
    if (bits == type->nan) return NAN;
    return bits & sign_bit(type) ? -value : value;
}

static uint64_t encode_float(const tw_dtype_info *type, double value) {
    if (isnan(value)) return type->nan;
    uint64_t sign = signbit(value) ? sign_bit(type) : 0;
    double magnitude = fabs(value), limit = type->saturates ? type->largest : 2 * type->largest;
    if (magnitude > limit) magnitude = limit;

    /* A significand that rounds up to the next binade carries into the exponent, and at last into infinity. */
    int exponent = binade(type, magnitude);
    uint64_t significand = (uint64_t)llrint(magnitude * power_of_two(type->fraction_bits - exponent));
    uint64_t bits = ((uint64_t)(exponent + type->exponent_bias - 1) << type->fraction_bits) + significand;
    if (type->infinity && bits > type->infinity) bits = type->infinity;
    return (sign | bits) == type->nan ? 0 : sign | bits; /* FNUZ has its NaN where others have minus zero */
}

static uint64_t encode_integer(const tw_dtype_info *type, double value) {
    uint64_t sign = sign_bit(type);
    if (isnan(value)) return 0;
    if (value >= type->largest) return sign - 1;
    if (value <= -(double)sign) return sign;
    return (uint64_t)llrint(value) & (sign | (sign - 1));
}

double tw_dtype_decode(tw_dtype dtype, uint64_t bits) {
    const tw_dtype_info *type = tw_dtype_get(dtype);
    if (dtype == TW_F64) return (f64_bits){.bits = bits}.value;
    if (type->is_float) return decode_float(type, bits);
    return (double)(int64_t)((bits ^ sign_bit(type)) - sign_bit(type));
}

uint64_t tw_dtype_encode(tw_dtype dtype, double value) {
    const tw_dtype_info *type = tw_dtype_get(dtype);
    if (dtype == TW_F64) return (f64_bits){.value = value}.bits;
    return type->is_float ? encode_float(type, value) : encode_integer(type, value);
}

/* Hosts are little-endian. Each size has its own memcpy, which the compiler turns into one move. */
static inline void copy_element(void *to, const void *from, int bytes) {
    switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8); break;
    }
}

double tw_dtype_load(tw_dtype dtype, const void *array, int64_t index) {
    int bytes = (int)tw_dtype_size(dtype);
    uint64_t bits = 0;
    copy_element(&bits, (const char *)array + index * bytes, bytes);
    return tw_dtype_decode(dtype, bits);
}

/* Rounding to odd, at the bit that a double always holds, makes the two roundings one. */
double tw_dtype_load_for(tw_dtype to, tw_dtype dtype, const void *array, int64_t index) {
    const double near = tw_dtype_load(dtype, array, index);
    if (dtype != TW_I64 || tw_dtype_size(to) == 8 || fabs(near) < 0x1p53) return near;
    int64_t x = 0;
    copy_element(&x, (const int64_t *)array + index, sizeof x);
    return (double)(x & 0x7ff ? (x & ~0x7ff) | 0x800 : x);
}

void tw_dtype_store(tw_dtype dtype, void *array, int64_t index, double value) {
    int bytes = (int)tw_dtype_size(dtype);
    uint64_t bits = tw_dtype_encode(dtype, value);
    copy_element((char *)array + index * bytes, &bits, bytes);
}

/* References spend their time here. An f16's bits, moved to an f32's places, are 2^112 times too small. */
void tw_dtype_load_run(tw_dtype dtype, const void *array, int64_t first, int64_t stride, int64_t count,
                       double *values) {
    const uint16_t *halves = array;
    for (int64_t i = 0, at = first; i < count; i++, at += stride) {
        if (dtype == TW_F32)
            values[i] = ((const float *)array)[at];
        else if (dtype == TW_BF16)
            values[i] = (f32_bits){.bits = (uint32_t)halves[at] << 16}.value;
        else if (dtype == TW_F16 && (halves[at] & 0x7c00) != 0x7c00)
            values[i] = (f32_bits){.bits = (halves[at] & 0x8000u) << 16 | (halves[at] & 0x7fffu) << 13}.value * 0x1p112;
        else
            values[i] = tw_dtype_load(dtype, array, at);
    }
}

double tw_dtype_rounding(tw_dtype dtype, double magnitude) {
    const tw_dtype_info *type = tw_dtype_get(dtype);
    return type->is_float ? ldexp(0.5, binade(type, fabs(magnitude)) - type->fraction_bits) : 0.5;
}

static tw_status check_conversion(tw_dtype dtype, const void *from, const void *to, size_t count) {
    if (!tw_dtype_is_valid(dtype)) return tw_fail(TW_INVALID_ARGUMENT, "dtype is %d, which is no tw_dtype", (int)dtype);
    if (count && (!from || !to)) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", from ? "to" : "from");
    return TW_OK;
}

tw_status tw_convert_to_f64(tw_dtype dtype, const void *from, double *to, size_t count) {
    TW_TRY(check_conversion(dtype, from, to, count));
    for (size_t i = 0; i < count; i++) to[i] = tw_dtype_load(dtype, from, (int64_t)i);
    return TW_OK;
}

tw_status tw_convert_from_f64(tw_dtype dtype, const double *from, void *to, size_t count) {
    TW_TRY(check_conversion(dtype, from, to, count));
    for (size_t i = 0; i < count; i++) tw_dtype_store(dtype, to, (int64_t)i, from[i]);
    return TW_OK;
}
