/* BLAS has no plans and no status, so each call plans, allocates a workspace, and reports a failure itself. */
#include "tilewave_cblas.h"

#include <tilewave.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The program's error handlers, if it has any. Netlib's renumbers the arguments while RowMajorStrg is set. */
#ifdef _WIN32 /* a DLL cannot see them */
static void (*xerbla_)(const char *routine, const int *position, size_t routine_length);
static void (*cblas_xerbla)(int position, const char *routine, const char *format, ...);
static int *renumbers;
#else
extern void xerbla_(const char *routine, const int *position, size_t routine_length) __attribute__((weak));
extern void cblas_xerbla(int position, const char *routine, const char *format, ...) __attribute__((weak));
extern int RowMajorStrg __attribute__((weak)); // NOLINT(readability-identifier-naming)
static int *renumbers = &RowMajorStrg;
#endif

typedef struct gemm_call {
    const char *routine;
    tw_dtype dtype;
    int layout, transpose_a, transpose_b, m, n, k;
    double alpha;
    const void *a;
    int lda;
    const void *b;
    int ldb;
    double beta;
    void *c;
    int ldc;
} gemm_call;

static bool is_row_major(const gemm_call *call, int transpose) {
    return (call->layout == CblasRowMajor) == (transpose == CblasNoTrans);
}

/* ---- Checking ---- */

typedef struct argument {
    int position; /* in the C interface, from 1 */
    const char *name;
    int value, least, most;
} argument;

static argument leading_dimension(int position, const char *name, int value, int length) {
    return (argument){position, name, value, length > 1 ? length : 1, INT32_MAX};
}

/* The first that breaks its rule, or one of position zero. */
static argument find_invalid(const gemm_call *call) {
    const argument arguments[] = {
        {1, "layout", call->layout, CblasRowMajor, CblasColMajor},
        {2, "transa", call->transpose_a, CblasNoTrans, CblasConjTrans},
        {3, "transb", call->transpose_b, CblasNoTrans, CblasConjTrans},
        {4, "m", call->m, 0, INT32_MAX},
        {5, "n", call->n, 0, INT32_MAX},
        {6, "k", call->k, 0, INT32_MAX},
        leading_dimension(9, "lda", call->lda, is_row_major(call, call->transpose_a) ? call->k : call->m),
        leading_dimension(11, "ldb", call->ldb, is_row_major(call, call->transpose_b) ? call->n : call->k),
        leading_dimension(14, "ldc", call->ldc, is_row_major(call, CblasNoTrans) ? call->n : call->m),
    };
    for (size_t i = 0; i < sizeof arguments / sizeof *arguments; i++)
        if (arguments[i].value < arguments[i].least || arguments[i].value > arguments[i].most) return arguments[i];
    return (argument){0};
}

/* ---- Multiplying ---- */

static tw_tensor matrix(const gemm_call *call, int transpose, int rows, int columns, int leading) {
    bool by_rows = is_row_major(call, transpose);
    return (tw_tensor){.dtype = call->dtype,
                       .rank = 2,
                       .extents = {rows, columns},
                       .strides = {by_rows ? leading : 1, by_rows ? 1 : leading},
                       .alignment = (int64_t)tw_dtype_size(call->dtype)};
}

/* With a zero alpha a and b are not read, and with a zero beta c is not. */
static tw_status plan_call(const gemm_call *call, tw_plan **plan) {
    static const char *const epilogues[2][2] = {{"acc", "acc + y * c"}, {"x * acc", "x * acc + y * c"}};
    int k = call->alpha == 0 ? 0 : call->k;
    tw_tensor c = matrix(call, CblasNoTrans, call->m, call->n, call->ldc);
    const tw_operand operands[] = {{.name = "x"}, {.name = "y"}, {"c", c}};
    const tw_gemm_problem problem = {
        .struct_size = sizeof problem,
        .a = matrix(call, call->transpose_a, call->m, k, call->lda),
        .b = matrix(call, call->transpose_b, k, call->n, call->ldb),
        .out = c,
        .epilogue = epilogues[call->alpha != 1 && k > 0][call->beta != 0],
        .operands = operands,
        .operand_count = 3,
    };
    tw_device *cpu = NULL;
    tw_status status = tw_device_open("cpu", &cpu);
    return status == TW_OK ? tw_gemm_plan(cpu, &problem, NULL, plan) : status;
}

/* NULL, or why it failed. */
static const char *run_call(const gemm_call *call, const tw_plan *plan) {
    const tw_operand_value values[] = {{.scalar = call->alpha}, {.scalar = call->beta}, {.data = call->c}};
    size_t bytes = tw_plan_workspace_size(plan);
    char *memory = malloc(bytes + 256);
    if (!memory) return "out of memory for the workspace";
    const tw_gemm_args args = {.struct_size = sizeof args,
                               .a = call->a,
                               .b = call->b,
                               .out = call->c,
                               .operands = values,
                               .workspace = memory + (0 - (uintptr_t)memory) % 256,
                               .workspace_size = bytes};
    tw_status status = tw_gemm_run(plan, &args, NULL);
    free(memory);
    return status == TW_OK ? NULL : tw_last_error();
}

static void multiply(const gemm_call *call) {
    if (call->m == 0 || call->n == 0 || ((call->alpha == 0 || call->k == 0) && call->beta == 1)) return;
    tw_plan *plan = NULL;
    const char *failure = plan_call(call, &plan) == TW_OK ? run_call(call, plan) : tw_last_error();
    if (failure) fprintf(stderr, "%s: %s; c is unchanged\n", call->routine, failure);
    tw_plan_destroy(plan);
}

/* ---- The two interfaces ---- */

static void report(const gemm_call *call, argument invalid) {
    fprintf(stderr, "%s: argument %d, %s, is invalid; c is unchanged\n", call->routine, invalid.position, invalid.name);
}

static void call_from_c(const gemm_call *call) {
    argument invalid = find_invalid(call);
    if (!invalid.position) {
        multiply(call);
    } else if (cblas_xerbla) {
        if (renumbers) *renumbers = 0;
        cblas_xerbla(invalid.position, call->routine, "%s is %d\n", invalid.name, invalid.value);
    } else {
        report(call, invalid);
    }
}

static void call_from_fortran(const gemm_call *call) {
    argument invalid = find_invalid(call);
    invalid.position--; /* there is no layout */
    if (!invalid.name)
        multiply(call);
    else if (xerbla_)
        xerbla_(call->routine, &invalid.position, strlen(call->routine));
    else
        report(call, invalid);
}

static int transpose_of(char letter) {
    switch (letter) {
    case 'N':
    case 'n': return CblasNoTrans;
    case 'T':
    case 't': return CblasTrans;
    case 'C':
    case 'c': return CblasConjTrans;
    default: return 0;
    }
}

void cblas_sgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transpose_a, CBLAS_TRANSPOSE transpose_b, int m, int n, int k,
                 float alpha, const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    call_from_c(&(gemm_call){"cblas_sgemm", TW_F32, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb,
                             beta, c, ldc});
}

void cblas_dgemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transpose_a, CBLAS_TRANSPOSE transpose_b, int m, int n, int k,
                 double alpha, const double *a, int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    call_from_c(&(gemm_call){"cblas_dgemm", TW_F64, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb,
                             beta, c, ldc});
}

void sgemm_(const char *transpose_a, const char *transpose_b, const int *m, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *b, const int *ldb, const float *beta,
            float *c, const int *ldc) {
    call_from_fortran(&(gemm_call){"SGEMM ", TW_F32, CblasColMajor, transpose_of(*transpose_a),
                                   transpose_of(*transpose_b), *m, *n, *k, *alpha, a, *lda, b, *ldb, *beta, c, *ldc});
}

void dgemm_(const char *transpose_a, const char *transpose_b, const int *m, const int *n, const int *k,
            const double *alpha, const double *a, const int *lda, const double *b, const int *ldb, const double *beta,
            double *c, const int *ldc) {
    call_from_fortran(&(gemm_call){"DGEMM ", TW_F64, CblasColMajor, transpose_of(*transpose_a),
                                   transpose_of(*transpose_b), *m, *n, *k, *alpha, a, *lda, b, *ldb, *beta, c, *ldc});
}
