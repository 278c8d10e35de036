/* What callers of BLAS rely on, and netlib's programs do not check. */
#include "support/check.h"

#include <math.h>
#include <string.h>
#include <tilewave_cblas.h>

static void test_zero_factors_hide_nan(void) {
    float a[] = {1, 2, 3, 4}, nans[] = {NAN, NAN, NAN, NAN}, c[] = {NAN, NAN, NAN, NAN};
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 2, 2, 2, 2, a, 2, a, 2, 0, c, 2);
    CHECK(c[0] == 14 && c[1] == 20 && c[2] == 30 && c[3] == 44);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 2, 2, 2, 0, nans, 2, NULL, 2, 0.5F, c, 2);
    CHECK(c[0] == 7 && c[1] == 10 && c[2] == 15 && c[3] == 22);
}

/* An LU factorisation's update: three interleaved blocks of one array. */
static void test_blocks_of_one_matrix(void) {
    enum { SIZE = 301, PANEL = 37 };
    static double matrix[SIZE][SIZE], expected[SIZE][SIZE];
    for (int i = 0; i < SIZE * SIZE; i++) matrix[i / SIZE][i % SIZE] = (double)random_between(-9, 9);
    memcpy(expected, matrix, sizeof matrix);
    for (int column = PANEL; column < SIZE; column++)
        for (int k = 0; k < PANEL; k++)
            for (int row = PANEL; row < SIZE; row++) expected[column][row] -= matrix[k][row] * matrix[column][k];

    const int rest = SIZE - PANEL, depth = PANEL, leading = SIZE;
    dgemm_("n", "N", &rest, &rest, &depth, &(double){-1}, &matrix[0][PANEL], &leading, &matrix[PANEL][0], &leading,
           &(double){1}, &matrix[PANEL][PANEL], &leading);
    int wrong = 0;
    for (int i = 0; i < SIZE * SIZE; i++) wrong += matrix[i / SIZE][i % SIZE] != expected[i / SIZE][i % SIZE];
    CHECK_THAT(wrong == 0, "%d elements are wrong", wrong);
}

/* This program has no xerbla. */
static void test_bad_argument_writes_nothing(void) {
    double a[] = {1, 2, 3, 4}, c[] = {5, 5, 5, 5};
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, 2, 2, 2, 1, a, 1, a, 2, 0, c, 2);
    CHECK(c[0] == 5 && c[1] == 5 && c[2] == 5 && c[3] == 5);
}

int main(void) {
    test_zero_factors_hide_nan();
    test_blocks_of_one_matrix();
    test_bad_argument_writes_nothing();
    return check_finish();
}
