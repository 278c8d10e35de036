/* Compiles every instance with NVRTC, and fails on a spill, a stack frame or serialised matrix instructions.
 *
 * Each instance takes the first problem that it serves; with TILEWAVE_TEST_FULL, all of them.
 * usage: test_resources [ARCH [FIFTH]]    (default sm90. Unless in full, it takes a third of the instances, or that
 * fifth) */
#include "core/system.h"
#include "device/device.h"
#include "ops/contraction/instance.h"
#include "ops/conv/conv.h"
#include "ops/gemm/gemm.h"
#include "support/check.h"
#include "support/examples.h"
#include "support/raw_kernel.h"

#include <tilewave/inspect.h>

#include <stdio.h>
#include <string.h>

enum { PROBLEMS = 13, MOST_JOBS = PROBLEMS * TW_MAX_CHOICES };

typedef struct problem {
    const char *name;
    tw_gemm_problem gemm;
    tw_conv_problem conv; /* if it has its size */
} problem;

typedef struct job {
    const char *instance;
    const problem *problem; /* NULL while none is found that the instance serves */
} job;

static tw_arena arena;
static tw_device *device;
static job jobs[MOST_JOBS];
static int job_count;
static _Atomic bool lacks_compiler;

static void add_jobs(const problem *source, bool is_full) {
    tw_task task = {.arena = &arena};
    if (!CHECK_OK(source->conv.struct_size ? tw_schema_task(&tw_conv_schema, &source->conv, &task)
                                           : tw_schema_task(&tw_gemm_schema, &source->gemm, &task)))
        return;
    tw_choice choices[TW_MAX_CHOICES];
    int count =
        task.op->assess(&task, &device->target, (int64_t[]){task.variables[0].max, task.variables[1].max}, choices);
    for (int i = 0; i < count; i++) {
        int at = 0;
        while (at < job_count && strcmp(jobs[at].instance, choices[i].name) != 0) at++;
        if (at < job_count && jobs[at].problem && (!is_full || choices[i].refusal)) continue;
        if (at == job_count || jobs[at].problem) at = job_count++;
        jobs[at] = (job){choices[i].name, choices[i].refusal ? NULL : source};
    }
}

static void compile_job(void *context, int index) {
    const job *work = (const job *)context + index;
    if (!CHECK_THAT(work->problem, "%s serves none of this test's problems", work->instance) || lacks_compiler) return;
    tw_plan_options options = {.struct_size = sizeof options, .instance = work->instance};
    tw_plan *plan = NULL;
    tw_status status = work->problem->conv.struct_size ? tw_conv_plan(device, &work->problem->conv, &options, &plan)
                                                       : tw_gemm_plan(device, &work->problem->gemm, &options, &plan);
    if (status == TW_NO_COMPILER)
        lacks_compiler = true;
    else
        CHECK_THAT(status == TW_OK, "%s on %s: %s", work->instance, work->problem->name, tw_last_error());
    tw_kernel_info kernel = {.struct_size = sizeof kernel};
    for (int i = 0; i < tw_plan_kernel_count(plan) && CHECK_OK(tw_plan_kernel(plan, i, &kernel)); i++)
        CHECK_THAT(kernel.spill_bytes == 0 && kernel.stack_bytes == 0 && !kernel.is_serialized,
                   "%s on %s: %s spills %d bytes, has a stack of %d%s", work->instance, work->problem->name,
                   kernel.name, kernel.spill_bytes, kernel.stack_bytes,
                   kernel.is_serialized ? ", and is serialised" : "");
    tw_plan_destroy(plan);
}

static tw_conv_problem gradient_of(tw_conv_problem forward) {
    tw_conv_problem gradient = forward;
    gradient.kind = TW_CONV_FILTER_GRADIENT, gradient.w = forward.out, gradient.out = forward.w;
    return gradient;
}

/* No operator has block-scaled atoms, so the simulator's test of them shows that they assemble. */
static void compile_block_scales(void) {
    raw_kernel kernel = {.device = device,
                         .launch = {.name = "tensor_scales", .threads = 160, .cluster = 1},
                         .defines = "#define TW_TENSOR_COLUMNS 64\n#define TW_PAIRED 0\n"};
    raw_kernel_load(&kernel);
    raw_kernel_unload(&kernel);
}

int main(int count, char **words) {
    char name[64];
    snprintf(name, sizeof name, "offline:%s", count > 1 ? words[1] : "sm90");
    if (!CHECK_OK(tw_device_open(name, &device))) return check_finish();
    tw_conv_problem grouped = example_conv(TW_F16, 8, 128, 56);
    grouped.groups = 32;
    grouped.w = tw_tensor_channels_last(TW_F16, 4, (int64_t[]){128, 4, 3, 3});
    tw_conv_problem depthwise = grouped;
    depthwise.groups = 128;
    depthwise.w = tw_tensor_channels_last(TW_F16, 4, (int64_t[]){128, 1, 3, 3});
    tw_gemm_problem bytes = example_gemm(TW_I8, 4096, 4096, 4096);
    bytes.out.dtype = TW_I32;
    tw_gemm_problem turned = example_gemm(TW_F32, 1024, 1024, 1024);
    turned.a.strides[0] = turned.b.strides[1] = 1, turned.a.strides[1] = turned.b.strides[0] = 1024;
    const problem problems[PROBLEMS] = {
        {"a bf16 GEMM", .gemm = example_gemm(TW_BF16, 4096, 4096, 4096)},
        {"a flat f16 GEMM", .gemm = example_gemm(TW_F16, 16, 4096, 4096)},
        {"a convolution of 256 channels", .conv = example_conv(TW_F16, 8, 256, 56)},
        {"a convolution of 64 channels", .conv = example_conv(TW_BF16, 8, 64, 56)},
        {"a depthwise convolution", .conv = depthwise},
        {"a convolution of 32 groups", .conv = grouped},
        {"a shallow GEMM", .gemm = example_gemm(TW_BF16, 4096, 64, 32)},
        {"a filter gradient", .conv = gradient_of(example_conv(TW_BF16, 8, 64, 56))},
        {"a depthwise filter gradient", .conv = gradient_of(depthwise)},
        {"an int8 GEMM", .gemm = bytes},
        {"an f32 GEMM", .gemm = example_gemm(TW_F32, 1024, 1024, 1024)},
        {"an f32 GEMM, contiguous along m and n", .gemm = turned},
        {"an f64 GEMM", .gemm = example_gemm(TW_F64, 1024, 1024, 1024)},
    };
    problem fused = {"a GEMM with a bias and a residual", .gemm = problems[0].gemm};
    const tw_operand operands[] = {{"bias", tw_tensor_packed(TW_BF16, 1, (int64_t[]){4096})},
                                   {"residual", fused.gemm.out}};
    fused.gemm.epilogue = "relu(acc + bias + residual)";
    fused.gemm.operands = operands, fused.gemm.operand_count = TW_COUNT(operands);
    /* A problem lists only the instances that are meant for its kind, so none of this table may go unseen. */
    for (int i = 0; tw_has(&device->target, TW_HAS_WGMMA) && i < tw_wgmma_instances.count; i++)
        jobs[job_count++].instance = tw_wgmma_instances.instances[i].name;
    for (int i = 0; tw_has(&device->target, TW_HAS_TCGEN05) && i < tw_tcgen05_instances.count; i++)
        jobs[job_count++].instance = tw_tcgen05_instances.instances[i].name;
    for (int i = 0; i < PROBLEMS; i++) add_jobs(&problems[i], tw_environment("TILEWAVE_TEST_FULL"));
    if (tw_has(&device->target, TW_HAS_WGMMA))
        jobs[job_count++] = (job){"128x256_2x1", &fused}; /* beside held results */
    if (!tw_environment("TILEWAVE_TEST_FULL")) {          /* a share, counted from the last job */
        int all = job_count;
        job_count = 0;
        const int every = count > 2 ? 5 : 3, share = count > 2 ? words[2][0] - '0' : 0;
        for (int i = (all - 1 + share) % every; i < all; i += every) jobs[job_count++] = jobs[i];
    }
    problem widened = {"a GEMM with a result of 32 bits", .gemm = problems[0].gemm};
    widened.gemm.out.dtype = TW_F32;
    if (tw_has(&device->target, TW_HAS_WGMMA)) /* whose sums leave as they are */
        jobs[job_count++] = (job){"128x256_2x1", &widened}, jobs[job_count++] = (job){"128x256_split", &widened};
    tw_run_in_parallel(job_count, compile_job, jobs);
    tw_arena_free(&arena);
    if (lacks_compiler) return check_skip("NVRTC is not installed");
    if (tw_has(&device->target, TW_HAS_TCGEN05)) compile_block_scales();
    printf("%d plans for %s\n", job_count, name);
    return check_finish();
}
