/* What views promise to their users: sound and sharp analyses, lean code, and clear refusals. */
#include "support/check.h"
#include "support/view_model.h"
#include "view/emit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TW_DEVICE static inline
#include "../../kernels/tile/index.h"

static tw_arena arena;

static tw_term constant(int64_t value) { return tw_term_constant(&arena, value); }
static tw_term argument(int64_t value) { return tw_term_argument(&arena, value); }

static const tw_view *strided(int rank, const int64_t *extents, const int64_t *strides) {
    tw_tensor tensor = {.rank = rank};
    memcpy(tensor.extents, extents, (size_t)rank * sizeof *extents);
    memcpy(tensor.strides, strides, (size_t)rank * sizeof *strides);
    return tw_tensor_view(&arena, &tensor, NULL);
}

static void show(const tw_view *view) {
    tw_text text = {.arena = &arena};
    tw_view_print(&text, view);
    fputs(tw_text_string(&text), stderr);
}

/* ---- Division ---- */

static void test_divisors(void) {
    for (int i = 0; i < 200000; i++) {
        int bits = i % 2 ? 31 : 63;
        uint64_t top = (1ULL << bits) - 1, power = 1ULL << random_between(0, bits - 1);
        uint64_t divisors[] = {1, top, power, power + 1, (random_bits() & (power - 1)) + 1};
        uint64_t d = divisors[i % 5], dividends[] = {top, top / d * d, top / d * d - 1, random_bits() & top};
        tw_divisor32 narrow;
        tw_divisor64 wide;
        tw_slot slot = {.kind = bits == 31 ? TW_SLOT_DIVISOR32 : TW_SLOT_DIVISOR64, .term = argument((int64_t)d)};
        tw_slot_fill(&slot, NULL, NULL, bits == 31 ? (void *)&narrow : (void *)&wide);
        for (int k = 0; k < 4; k++) {
            uint64_t n = dividends[k];
            if (!CHECK((bits == 31 ? tw_divide32((unsigned)n, narrow) : tw_divide64(n, wide)) == n / d)) return;
        }
    }
    tw_arena_free(&arena);
}

/* ---- Soundness, on random chains ---- */

static bool has_runs_of(const model *m, int axis, int width) {
    for (int64_t position = 0; position < m->count; position++) {
        int64_t index[MODEL_MAX_RANK];
        model_index(m, position, index);
        if (index[axis] % width) continue;
        int64_t first = m->offsets[position];
        if (first != MODEL_INVALID && first % width) return false;
        for (int t = 1; t < width; t++) {
            index[axis]++;
            if (model_offset(m, index) != (first == MODEL_INVALID ? first : first + t)) return false;
        }
    }
    return m->extents[axis] % width == 0;
}

static bool affine_agrees(const chain *c, const tw_affine *affine) {
    for (int64_t position = 0; position < c->model.count; position++) {
        int64_t index[MODEL_MAX_RANK], offset = 0;
        bool valid = true, is_inside = true;
        model_index(&c->model, position, index);
        for (int k = 0; k < affine->rank; k++) {
            const struct tw_affine_axis *row = &affine->axes[k];
            int64_t at = tw_term_evaluate(row->origin, c->variables);
            for (int i = 0; i < c->model.rank; i++) at += index[i] * tw_term_evaluate(row->steps[i], c->variables);
            *(row->is_padded ? &valid : &is_inside) &= at >= 0 && at < tw_term_evaluate(row->extent, c->variables);
            offset += at * tw_term_evaluate(row->stride, c->variables);
        }
        if ((valid && !is_inside) || c->model.offsets[position] != (valid ? offset : MODEL_INVALID)) return false;
    }
    return true;
}

static void test_soundness(int count) {
    int vectors = 0, affines = 0;
    for (int i = 0; i < count; i++) {
        chain c = random_chain(&arena, (chain_options){.favours_vectors = i % 4 != 0});
        for (int axis = 0; axis < c.model.rank; axis++) {
            int width = tw_view_vector(c.view, axis, 16);
            vectors += width > 1;
            if (width > 1 && !CHECK_THAT(has_runs_of(&c.model, axis, width), "axis %d, width %d", axis, width))
                show(c.view);
        }
        tw_affine affine;
        bool is_affine = tw_view_affine(c.view, &affine);
        affines += is_affine;
        if (is_affine && !CHECK(affine_agrees(&c, &affine))) show(c.view);
        CHECK_OK(arena.status);
        tw_arena_free(&arena);
    }
    CHECK_THAT(vectors > count / 10 && affines > count / 10, "only %d vectors and %d affine views", vectors, affines);
}

/* ---- Sharpness ---- */

/* (N, H, W, C) as a convolution's (row, depth). */
static const tw_view *im2col(const tw_view *view, int64_t filter, int64_t pad) {
    for (int axis = 2; axis >= 1; axis--) {
        view = tw_pad(view, axis, constant(pad), constant(pad));
        tw_term outputs = tw_term_sub(&arena, tw_extent(view, axis), constant(filter - 1));
        view = tw_embed(view, axis, 2, (tw_term[]){outputs, constant(filter)}, (tw_term[]){constant(1), constant(1)});
    }
    return tw_merge(tw_merge(tw_reorder(view, (int[]){0, 1, 3, 2, 4, 5}), 3, 3), 0, 3);
}

static const tw_view *image(int64_t n, int64_t h, int64_t w, int64_t c) {
    return strided(4, (int64_t[]){n, h, w, c}, (int64_t[]){h * w * c, w * c, c, 1});
}

static void test_vector_widths(void) {
    CHECK(tw_view_vector(im2col(image(2, 7, 7, 24), 3, 1), 1, 16) == 8);
    CHECK(tw_view_vector(im2col(image(2, 7, 7, 24), 3, 1), 0, 16) == 1);
    CHECK(tw_view_vector(im2col(image(2, 7, 7, 3), 3, 1), 1, 8) == 1);
    CHECK(tw_view_vector(tw_merge(image(5, 2, 2, 6), 1, 3), 1, 8) == 8);
    CHECK(tw_view_vector(tw_merge(image(5, 3, 3, 8), 1, 3), 1, 16) == 8);

    const tw_view *channels_first = strided(4, (int64_t[]){3, 6, 6, 5}, (int64_t[]){180, 6, 1, 36});
    CHECK(tw_view_vector(im2col(channels_first, 1, 0), 0, 8) == 4);
    CHECK(tw_view_vector(im2col(channels_first, 3, 1), 0, 8) == 1);

    const tw_view *padded = tw_pad(image(2, 3, 3, 40), 3, constant(0), argument(24));
    padded = tw_unmerge(padded, 3, 2, (tw_term[]){argument(2), constant(32)});
    CHECK(tw_view_vector(tw_merge(tw_reorder(padded, (int[]){0, 3, 1, 2, 4}), 1, 4), 1, 16) == 8);

    CHECK(tw_view_vector(strided(2, (int64_t[]){4, 12}, (int64_t[]){16, 1}), 1, 8) == 4);
    CHECK(tw_view_vector(strided(2, (int64_t[]){4, 16}, (int64_t[]){18, 1}), 1, 8) == 2);
    CHECK(tw_view_vector(tw_merge(strided(3, (int64_t[]){1, 16, 1}, (int64_t[]){17, 1, 5}), 1, 2), 1, 8) == 8);

    tw_term m = tw_term_variable(&arena, 0, 1, 64), strides[] = {constant(1)};
    CHECK(tw_view_vector(tw_strided(&arena, 1, &m, strides), 0, 8) == 1);
    CHECK(tw_view_vector(tw_strided(&arena, 1, (tw_term[]){tw_term_mul(&arena, m, argument(12))}, strides), 0, 8) == 4);
}

static const char *emitted(const tw_view *view) {
    tw_term index[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < tw_rank(view); axis++) index[axis] = tw_term_index(&arena, axis, tw_extent(view, axis));
    tw_location location = tw_view_lower(view, index);
    tw_text text = {.arena = &arena};
    tw_emit(&text, &(tw_slots){.arena = &arena}, (tw_result[]){{"offset", location.offset}, {"valid", location.valid}},
            2);
    return tw_text_string(&text);
}

static int occurrences(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

static void test_emitted_code_is_lean(void) {
    const char *window = emitted(im2col(image(2, 7, 9, 24), 3, 1));
    CHECK(occurrences(window, "tw_divide32") == 3 && occurrences(window, " < ") == 4 && !strstr(window, "long"));
    CHECK(strcmp(window, emitted(im2col(image(8, 8, 8, 8), 3, 1))) == 0);
    CHECK(occurrences(emitted(im2col(image(2, 7, 9, 24), 1, 0)), " < ") == 2);

    const char *huge = emitted(im2col(image(4096, 128, 128, 256), 3, 1));
    CHECK(occurrences(huge, "const unsigned long long") == 1 && !strstr(huge, "tw_divide64"));

    const tw_view *root = image(2, 3, 4, 5);
    tw_term extents[] = {tw_extent(root, 0), tw_extent(root, 1), tw_extent(root, 2), tw_extent(root, 3)};
    CHECK(strcmp(emitted(tw_unmerge(tw_merge(root, 0, 4), 0, 4, extents)), emitted(root)) == 0);
    CHECK(!strstr(emitted(tw_unmerge(tw_merge(tw_merge(root, 2, 2), 0, 3), 0, 4, extents)), "divide"));
    const tw_view *line = strided(1, (int64_t[]){120}, (int64_t[]){3});
    CHECK(!strstr(emitted(tw_merge(tw_unmerge(line, 0, 4, extents), 0, 4)), "divide"));

    CHECK(occurrences(emitted(tw_pad(line, 0, constant(0), argument(8))), " < ") == 1);
    const tw_view *fixed = tw_strided(&arena, 1, (tw_term[]){constant(8)}, (tw_term[]){constant(1)});
    CHECK(occurrences(emitted(tw_slice(tw_pad(fixed, 0, constant(2), constant(2)), 0, constant(3), constant(7))),
                      " < ") == 1);
}

/* Copy engines rely on it to fill the rows past the end with zeros. */
static void test_outermost_digit_is_not_reduced(void) {
    const tw_view *root =
        tw_strided(&arena, 2, (tw_term[]){constant(1), constant(8)}, (tw_term[]){constant(8), constant(1)});
    tw_term digits[2];
    tw_view_descend(tw_merge(root, 0, 2), root, (tw_term[]){tw_term_index(&arena, 0, constant(8))}, digits);
    tw_text text = {.arena = &arena};
    tw_term_print(&text, digits[0]);
    CHECK(strcmp(tw_text_string(&text), "(i0 / 8)") == 0);
}

static void test_narrowness(void) {
    tw_term index = tw_term_index(&arena, 0, tw_term_variable(&arena, 0, 1, 1 << 16));
    tw_term greatest = tw_term_add(&arena, tw_term_mul(&arena, index, argument(1 << 15)), argument((1 << 15) - 1));
    CHECK(tw_term_is_narrow(greatest));
    CHECK(!tw_term_is_narrow(tw_term_add(&arena, greatest, constant(1))));
    CHECK(!tw_term_is_narrow(tw_term_div(&arena, tw_term_mul(&arena, index, argument(1 << 20)), argument(1 << 20))));
}

/* ---- Refusals ---- */

#define CHECK_REFUSED(call, mention) \
    do { \
        const tw_view *v = image(2, 3, 4, 6); \
        emitted(tw_merge(call, 0, 2)); \
        CHECK_FAILS(arena.status, TW_INVALID_ARGUMENT, mention); \
        tw_arena_free(&arena); \
    } while (0)

static void test_refusals(void) {
    CHECK_OK(arena.status);
    CHECK_REFUSED(tw_pad(v, 4, constant(1), constant(1)), "rank 4");
    CHECK_REFUSED(tw_pad(v, 0, constant(-1), constant(1)), "negative");
    CHECK_REFUSED(tw_pad(v, 0, argument(INT64_MAX), constant(1)), "overflows");
    CHECK_REFUSED(tw_extend(v, 1, constant(3), constant(0), TW_PADDING_REFLECT), "too short for 3 elements of reflect");
    CHECK_REFUSED(tw_slice(v, 1, constant(1), constant(3)), "leave axis 1");
    CHECK_REFUSED(tw_freeze(v, 1, constant(3)), "leave axis 1");
    CHECK_REFUSED(tw_reorder(v, (int[]){0, 1, 1, 2}), "once");
    CHECK_REFUSED(tw_merge(v, 3, 2), "rank 4");
    CHECK_REFUSED(tw_unmerge(v, 3, 2, (tw_term[]){constant(2), constant(4)}), "leave axis 3");
    CHECK_REFUSED(tw_xor(v, 3, 0), "power of two");
    CHECK_REFUSED(tw_lookup(v, 0, constant(2), 0, TW_F32), "i32");
    CHECK_REFUSED(tw_insert(v, 0, argument(INT64_MAX)), "overflows");
    CHECK_REFUSED(tw_replicate(v, 0, 13, NULL), "13 axes");
}

int main(void) {
    random_seed(2);
    test_divisors();
    test_soundness(getenv("TILEWAVE_TEST_FULL") ? 200000 : 10000);
    test_vector_widths();
    test_emitted_code_is_lean();
    test_outermost_digit_is_not_reduced();
    test_narrowness();
    test_refusals();
    return check_finish();
}
