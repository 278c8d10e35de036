/* The gated RMS norm's gradients on the CPU, a line at a time in f32. The rows go in a fixed number of parts, each with
 * its own sums for the weight, so the bits do not depend on the threads. */
#include "core/integer.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "ops/gated_norm/gated_norm.h"

#include <math.h>
#include <string.h>

enum { PARTS = 32, LANES = 16 };
enum { OPEN = WEIGHT + 1, ARRAYS }; /* a worker has a line of each input, and of sigmoid(z) */

typedef struct job {
    const tw_gated_norm *norm;
    int max_workers;
    int64_t pitch;       /* the size, in whole vectors */
    const tw_call *call; /* in a run's copy */
} job;

static double *sums_of(const job *j, int64_t part, int64_t group) {
    return (double *)j->call->workspace + (part * j->norm->groups + group) * j->pitch;
}

static tw_matrix line_of(const job *j, int buffer, int64_t row, int64_t group) {
    const int64_t index[] = {row, group, 0};
    return tw_buffer_matrix(j->norm->buffers, buffer, j->call, index + (buffer == WEIGHT || buffer == DWEIGHT), 0);
}

static tw_matrix as_line(float *values) { return (tw_matrix){values, TW_F32, 0, 1}; }

/* Leaves dx in `x`, dz in `z`, and the forward result in `dout`. */
static void differentiate(const job *j, float *restrict x, float *restrict z, float *restrict dout,
                          const float *restrict weight, const float *restrict open, double *restrict dweight) {
    const bool gates_first = j->norm->gates_first;
    const float first = gates_first, last = !gates_first;
    double squares[LANES] = {0}, pulls[LANES] = {0}, square = 0, pull = 0;
    for (int64_t at = 0; at < j->pitch; at += LANES) {
        for (int64_t lane = 0, i = at; lane < LANES; lane++, i++) {
            const float silu = z[i] * open[i], u = x[i] * (first * silu + last);
            squares[lane] += u * u, pulls[lane] += weight[i] * dout[i] * x[i] * silu;
        }
    }
    for (int lane = 0; lane < LANES; lane++) square += squares[lane], pull += pulls[lane];
    const float rstd = (float)(1 / sqrt(square / (double)j->norm->size + j->norm->eps));
    const float mean = (float)(pull / (double)j->norm->size) * rstd;
    for (int64_t at = 0; at < j->pitch; at += LANES) {
        for (int64_t lane = 0, i = at; lane < LANES; lane++, i++) {
            const float silu = z[i] * open[i], before = first * silu + last, g = dout[i] * (last * silu + first);
            const float n = x[i] * before * rstd, du = rstd * (weight[i] * g - n * mean);
            dweight[i] += g * n;
            z[i] = (first * du * x[i] + last * dout[i] * weight[i] * n) * open[i] * (1 + z[i] * (1 - open[i]));
            x[i] = du * before;
            dout[i] = n * weight[i] * (last * silu + first);
        }
    }
}

static void run_part(void *context, int64_t item, int worker) {
    const job *j = context;
    const int64_t part = item / j->norm->groups, group = item % j->norm->groups, rows = j->call->variables[0];
    const int64_t size = j->norm->size, pitch = j->pitch;
    float *lines = (float *)sums_of(j, PARTS, 0) + (int64_t)worker * ARRAYS * pitch;
    memset(sums_of(j, part, group), 0, (size_t)pitch * sizeof(double));
    for (int64_t row = rows * part / PARTS; row < rows * (part + 1) / PARTS; row++) {
        for (int i = DOUT; i <= WEIGHT; i++) {
            memset(lines + i * pitch + size, 0, (size_t)(pitch - size) * sizeof(float));
            tw_matrix_copy(1, size, as_line(lines + i * pitch), line_of(j, i, row, group));
        }
        float *x = lines + X * pitch, *z = lines + Z * pitch, *open = lines + OPEN * pitch;
        TW_FOR_LEVEL(tw_cpu_kernels)->apply_f32(TW_OP_SIGMOID, pitch, open, (const tw_argument[3]){{z, 1}});
        differentiate(j, x, z, lines + DOUT * pitch, lines + WEIGHT * pitch, open, sums_of(j, part, group));
        tw_matrix_copy(1, size, line_of(j, DX, row, group), as_line(x));
        tw_matrix_copy(1, size, line_of(j, DZ, row, group), as_line(z));
        if (j->norm->buffers[OUT].tensor.dtype)
            tw_matrix_copy(1, size, line_of(j, OUT, row, group), as_line(lines + DOUT * pitch));
    }
}

static void run_job(const void *state, const tw_call *call) {
    job j = *(const job *)state;
    j.call = call;
    if (j.pitch == 0) return;
    tw_cpu_parallel_for(PARTS * j.norm->groups, j.max_workers, run_part, &j);
    for (int64_t group = 0; group < j.norm->groups; group++) {
        double *sums = sums_of(&j, 0, group);
        for (int part = 1; part < PARTS; part++)
            for (int64_t i = 0; i < j.norm->size; i++) sums[i] += sums_of(&j, part, group)[i];
        tw_matrix_copy(1, j.norm->size, line_of(&j, DWEIGHT, 0, group), (tw_matrix){sums, TW_F64, 0, 1});
    }
}

tw_status tw_gated_norm_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *cpu_job) {
    const tw_gated_norm *norm = task->detail;
    job *j = TW_NEW(task->arena, job, 1);
    if (!j) return task->arena->status;
    *j = (job){norm, max_threads, .pitch = tw_round_up(norm->size, LANES)};
    const size_t line_bytes =
        PARTS * (size_t)norm->groups * sizeof(double) + (size_t)max_threads * ARRAYS * sizeof(float);
    *cpu_job = (tw_cpu_job){"lines", line_bytes * (size_t)j->pitch, j, .run = run_job};
    return TW_OK;
}
