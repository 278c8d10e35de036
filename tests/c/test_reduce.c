#include "support/check.h"
#include "support/layout.h"
#include "support/unary.h"

#include <math.h>

/* Small integers make sums exact and ties common. Products get signs, and a few other factors. */
static void fill_randomly(const unary *test, guarded_tensor *x) {
    int64_t count = tw_tensor_count(&test->x), outputs = tw_tensor_count(&test->out);
    guarded_randomize(x, &test->x, random_between(0, 1) ? 3 : 100, random_between(0, 2));
    for (int64_t place = 0; test->op == TW_REDUCE_PROD && place < count; place++) {
        double size = random_between(0, count) < 4 * outputs ? 1.5 : 1;
        tw_dtype_store(test->x.dtype, guarded_host(x), element_offset(&test->x, place),
                       random_between(0, 1) ? size : -size);
    }
    static const double specials[] = {NAN, NAN, INFINITY, -INFINITY};
    for (int i = 0; count && i < 4 && !tw_dtype_get(test->x.dtype)->saturates && random_between(0, 2) == 0; i++)
        tw_dtype_store(test->x.dtype, guarded_host(x), element_offset(&test->x, random_between(0, count - 1)),
                       specials[random_between(0, 3)]);
}

static unary draw(int64_t elements) {
    int rank = random_between(0, 3) ? (int)random_between(1, 3) : (int)random_between(0, TW_MAX_RANK);
    unary test = {.is_reduce = true,
                  .op = (tw_reduce_op)random_between(0, TW_REDUCE_ARGMAX),
                  .fill = fill_randomly,
                  .max_sms = (int)random_between(0, 6)};
    int64_t extents[TW_MAX_RANK], kept[TW_MAX_RANK];
    random_extents(rank, elements, extents);
    for (int i = 0; i < rank; i++) {
        kept[i] = random_between(0, 4) < 2 ? extents[i] : 1;
        if (extents[i] == 0 && kept[i] == 1) test.op = (tw_reduce_op)(test.op % 3);
    }
    layout from = layout_draw((layout_kind)random_between(LAYOUT_ALIGNED, LAYOUT_WILD), rank, rank - 1, false);
    layout to = layout_draw((layout_kind)random_between(LAYOUT_ALIGNED, LAYOUT_WILD), rank, rank - 1, true);
    test.x = layout_apply(&from, random_dtype(), extents);
    tw_dtype out = test.op >= TW_REDUCE_ARGMIN ? (tw_dtype)random_between(TW_I32, TW_I64)
                   : random_between(0, 1)      ? TW_F32
                                               : random_dtype();
    test.out = layout_apply(&to, out, kept);
    return test;
}

/* ---- Values that NumPy gives ---- */

static void fill_rows(const unary *test, guarded_tensor *x) {
    static const double rows[] = {1,         -2,        2,         -4,     /**/ 2, NAN, 5, NAN, /**/ -INFINITY,
                                  -INFINITY, -INFINITY, -INFINITY, /**/ 0, 3,      3,   0};
    for (int i = 0; i < TW_COUNT(rows); i++) tw_dtype_store(test->x.dtype, guarded_host(x), i, rows[i]);
}

static void fill_neighbours(const unary *test, guarded_tensor *x) {
    for (int i = 0; i < test->x.extents[0]; i++) ((int64_t *)guarded_host(x))[i] = INT64_MAX - 9 + (i == 2);
}

static void fill_ones(const unary *test, guarded_tensor *x) { tw_dtype_store(test->x.dtype, guarded_host(x), 0, 1); }

static void test_fixed(tw_device *device) {
    static const struct {
        tw_reduce_op op;
        double expected[4];
    } cases[] = {
        {TW_REDUCE_MEAN, {-0.75, NAN, -INFINITY, 1.5}},
        {TW_REDUCE_PROD, {16, NAN, INFINITY, 0}},
        {TW_REDUCE_MIN, {-4, NAN, -INFINITY, 0}},
        {TW_REDUCE_AMAX, {4, NAN, INFINITY, 3}},
        {TW_REDUCE_NORM2, {5, NAN, INFINITY, 4.25}},
        {TW_REDUCE_ARGMIN, {3, 1, 0, 0}},
        {TW_REDUCE_ARGMAX, {2, 1, 0, 1}},
    };
    unary test = {.is_reduce = true, .x = tw_tensor_packed(TW_BF16, 2, (int64_t[]){4, 4}), .fill = fill_rows};
    for (int i = 0; i < TW_COUNT(cases); i++) {
        test.op = cases[i].op;
        test.out = tw_tensor_packed(test.op >= TW_REDUCE_ARGMIN ? TW_I64 : TW_BF16, 2, (int64_t[]){4, 1});
        test.expected = cases[i].expected;
        unary_run(device, &test, NULL);
    }

    /* A double cannot tell these apart. */
    test = (unary){.is_reduce = true,
                   .op = TW_REDUCE_ARGMAX,
                   .x = tw_tensor_packed(TW_I64, 1, (int64_t[]){5}),
                   .out = tw_tensor_packed(TW_I64, 1, (int64_t[]){1}),
                   .fill = fill_neighbours,
                   .expected = (double[]){2}};
    unary_run(device, &test, NULL);

    /* f16 itself would stop counting at 2048. */
    test = (unary){.is_reduce = true,
                   .x = {.dtype = TW_F16, .rank = 1, .extents = {300001}},
                   .out = tw_tensor_packed(TW_F32, 1, (int64_t[]){1}),
                   .fill = fill_ones,
                   .expected = (double[]){300001},
                   .max_sms = 2};
    unary_run(device, &test, NULL);

    test = (unary){.is_reduce = true,
                   .op = TW_REDUCE_MEAN,
                   .x = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 0}),
                   .out = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 1}),
                   .fill = fill_randomly,
                   .expected = (double[]){NAN, NAN}};
    unary_run(device, &test, NULL);
}

static void test_refusals(void) {
    tw_device *cpu;
    tw_plan *plan = NULL;
    if (!CHECK_OK(tw_device_open("cpu", &cpu))) return;
    tw_reduce_problem problem = {sizeof problem, tw_tensor_packed(TW_F32, 2, (int64_t[]){4, 0}),
                                 tw_tensor_packed(TW_F32, 1, (int64_t[]){4}), TW_REDUCE_MAX};
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT,
                "out has shape (4), but must be (*kept of rank 2)");
    problem.out = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 1});
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "out has shape (2, 1)");
    problem.out.extents[0] = 4;
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "max over an empty axis");
    problem.x = tw_tensor_packed(TW_F32, 2, (int64_t[]){4, (int64_t)1 << 32});
    problem.op = TW_REDUCE_ARGMAX;
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "gives i64 or i32");
    problem.out.dtype = TW_I32;
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "needs i64");
    problem.op = (tw_reduce_op)10;
    CHECK_FAILS(tw_reduce_plan(cpu, &problem, NULL, &plan), TW_INVALID_ARGUMENT, "op is 10");
    CHECK_FAILS(tw_reduce_op_parse("median", &problem.op), TW_INVALID_ARGUMENT, "norm2, argmin");
    CHECK(tw_reduce_op_parse(tw_reduce_op_name(TW_REDUCE_AMAX), &problem.op) == TW_OK && problem.op == TW_REDUCE_AMAX);
}

int main(int count, char **arguments) {
    test_refusals();
    unary_sweep(count, arguments, draw, test_fixed);
    return check_finish();
}
