#include "core/dtype.h"
#include "support/check.h"

#include <math.h>
#include <string.h>
#include <tilewave/inspect.h>

static const tw_dtype small_floats[] = {TW_F16, TW_BF16, TW_F8E4M3, TW_F8E5M2, TW_F8E4M3_FNUZ};

static void test_known_values(void) {
    static const struct {
        tw_dtype dtype;
        uint64_t bits;
        double value;
    } known[] = {
        {TW_F16, 0x3c00, 1},           {TW_F16, 0x7bff, 65504},
        {TW_F16, 0x0001, 0x1p-24},     {TW_F16, 0xfc00, -INFINITY},
        {TW_BF16, 0xc049, -3.140625},  {TW_BF16, 0x0001, 0x1p-133},
        {TW_F8E4M3, 0x7e, 448},        {TW_F8E4M3, 0x01, 0x1p-9},
        {TW_F8E4M3, 0x38, 1},          {TW_F8E5M2, 0x7b, 57344},
        {TW_F8E5M2, 0x3c, 1},          {TW_F8E4M3_FNUZ, 0x7f, 240},
        {TW_F8E4M3_FNUZ, 0x40, 1},     {TW_F8E4M3_FNUZ, 0x81, -0x1p-10},
        {TW_I8, 0x80, -128},           {TW_I32, 0xffffffff, -1},
        {TW_I64, 1ull << 63, -0x1p63},
    };
    for (int i = 0; i < TW_COUNT(known); i++) {
        CHECK_THAT(tw_dtype_decode(known[i].dtype, known[i].bits) == known[i].value, "decoding row %d", i);
        CHECK_THAT(tw_dtype_encode(known[i].dtype, known[i].value) == known[i].bits, "encoding row %d", i);
    }
    CHECK(isnan(tw_dtype_decode(TW_F8E4M3, 0xff)) && isnan(tw_dtype_decode(TW_F8E4M3_FNUZ, 0x80)));
    CHECK(tw_dtype_decode(TW_F8E5M2, 0x7c) == INFINITY);
}

/* Every value encodes as itself, every midpoint as its even neighbour, and anything beside one as the nearer. */
static void test_every_rounding(tw_dtype dtype) {
    for (uint64_t bits = 0; tw_dtype_decode(dtype, bits) < tw_dtype_get(dtype)->largest; bits++) {
        double low = tw_dtype_decode(dtype, bits), middle = (low + tw_dtype_decode(dtype, bits + 1)) / 2;
        CHECK(tw_dtype_encode(dtype, low) == bits);
        CHECK(tw_dtype_decode(dtype, tw_dtype_encode(dtype, -low)) == -low);
        CHECK(tw_dtype_encode(dtype, middle) == bits + bits % 2);
        CHECK(tw_dtype_encode(dtype, nextafter(middle, 0)) == bits);
        CHECK(tw_dtype_encode(dtype, nextafter(middle, INFINITY)) == bits + 1);
    }
    CHECK(isnan(tw_dtype_decode(dtype, tw_dtype_encode(dtype, NAN))));
}

static void test_runs(tw_dtype dtype) {
    for (uint32_t bits = 0; bits < 1 << 16; bits++) {
        double value = 0, expected = tw_dtype_load(dtype, &bits, 0);
        tw_dtype_load_run(dtype, &bits, 0, 1, 1, &value);
        CHECK(value == expected || (isnan(value) && isnan(expected)));
    }
}

static double rounded(tw_dtype dtype, double value) { return tw_dtype_decode(dtype, tw_dtype_encode(dtype, value)); }

static void test_out_of_range(void) {
    CHECK(rounded(TW_F16, 65519.99) == 65504 && rounded(TW_F16, 65520) == INFINITY);
    CHECK(rounded(TW_F16, -1e300) == -INFINITY && rounded(TW_BF16, 1e39) == INFINITY);
    CHECK(rounded(TW_F8E4M3, 1e9) == 448 && rounded(TW_F8E5M2, -INFINITY) == -57344);
    CHECK(rounded(TW_F8E4M3_FNUZ, 250) == 240 && tw_dtype_encode(TW_F8E4M3_FNUZ, -1e-9) == 0);
    CHECK(rounded(TW_I8, 127.6) == 127 && rounded(TW_I8, -1e9) == -128 && rounded(TW_I8, NAN) == 0);
    CHECK(rounded(TW_I8, 2.5) == 2 && rounded(TW_I8, -3.5) == -4 && rounded(TW_I32, 3e9) == INT32_MAX);
    CHECK(tw_dtype_encode(TW_I64, 1e30) == INT64_MAX);
}

static void test_f32_against_the_processor(void) {
    for (int i = 0; i < 100000; i++) {
        double value = ldexp((double)(int64_t)random_bits(), (int)random_between(-220, 70));
        CHECK_THAT(rounded(TW_F32, value) == (float)value, "%a", value);
    }
}

static void test_public_functions(void) {
    tw_dtype dtype = TW_DTYPE_NONE;
    for (int i = 1; i < TW_DTYPE_COUNT; i++)
        CHECK(tw_dtype_parse(tw_dtype_name(i), &dtype) == TW_OK && (int)dtype == i);
    CHECK(tw_dtype_parse("Half", &dtype) == TW_OK && dtype == TW_F16);
    CHECK(tw_dtype_parse("float8_e4m3fn", &dtype) == TW_OK && dtype == TW_F8E4M3);
    CHECK_FAILS(tw_dtype_parse("f1", &dtype), TW_INVALID_ARGUMENT, "\"f1\"");
    CHECK_FAILS(tw_dtype_parse("", &dtype), TW_INVALID_ARGUMENT, "unknown dtype");
    CHECK_FAILS(tw_dtype_parse(NULL, &dtype), TW_INVALID_ARGUMENT, "NULL");
    CHECK(tw_dtype_size((tw_dtype)99) == 0 && strcmp(tw_dtype_name((tw_dtype)-1), "none") == 0);

    uint16_t halves[2];
    double back[2];
    CHECK_OK(tw_convert_from_f64(TW_F16, (double[]){0.5, -2}, halves, 2));
    CHECK_OK(tw_convert_to_f64(TW_F16, halves, back, 2));
    CHECK(halves[0] == 0x3800 && halves[1] == 0xc000 && back[0] == 0.5 && back[1] == -2);
    CHECK_FAILS(tw_convert_to_f64(TW_DTYPE_NONE, halves, back, 2), TW_INVALID_ARGUMENT, "dtype");
    CHECK_FAILS(tw_convert_to_f64(TW_F16, NULL, back, 2), TW_INVALID_ARGUMENT, "from is NULL");
}

int main(void) {
    test_known_values();
    for (int i = 0; i < TW_COUNT(small_floats); i++) {
        test_every_rounding(small_floats[i]);
        test_runs(small_floats[i]);
    }
    test_out_of_range();
    test_f32_against_the_processor();
    test_public_functions();
    return check_finish();
}
