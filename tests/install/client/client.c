/* Both C and C++. It multiplies on the CPU, and exits with 0 if the result is right. */
#include <tilewave/device.h>

#include <stdio.h>
#include <string.h>

static tw_status square(const float *matrix, float *result) {
    const int64_t extents[] = {2, 2};
    tw_gemm_problem problem;
    tw_gemm_args args;
    memset(&problem, 0, sizeof problem);
    memset(&args, 0, sizeof args);
    problem.struct_size = sizeof problem;
    problem.a = tw_tensor_packed(TW_F32, 2, extents);
    problem.a.alignment = sizeof(float);
    problem.b = problem.out = problem.a;
    args.struct_size = sizeof args;
    args.a = args.b = matrix;
    args.out = result;

    tw_device *device = NULL;
    tw_plan *plan = NULL;
    tw_status status = tw_device_open("cpu", &device);
    if (status == TW_OK) status = tw_gemm_plan(device, &problem, NULL, &plan);
    args.workspace_size = tw_plan_workspace_size(plan);
    if (status == TW_OK) status = tw_device_allocate(device, args.workspace_size, &args.workspace);
    if (status == TW_OK) status = tw_gemm_run(plan, &args, NULL);
    if (args.workspace) tw_device_free(device, args.workspace);
    tw_plan_destroy(plan);
    return status;
}

int main(void) {
    const float matrix[] = {1, 2, 3, 4};
    float result[4] = {0};
    if (square(matrix, result) != TW_OK) fprintf(stderr, "%s\n", tw_last_error());
    return !(result[0] == 7 && result[1] == 10 && result[2] == 15 && result[3] == 22);
}
