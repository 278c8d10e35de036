/* A first GEMM: describe, plan, run. */
#include "example.h"

enum { M = 100, N = 72, K = 64 };

int main(int argc, char **argv) {
    tw_device *device = open_device(argc, argv);
    tw_gemm_problem problem = {
        .struct_size = sizeof problem,
        .a = tw_tensor_packed(TW_F16, 2, (int64_t[]){M, K}),
        .b = tw_tensor_packed(TW_F16, 2, (int64_t[]){K, N}),
        .out = tw_tensor_packed(TW_F32, 2, (int64_t[]){M, N}),
    };
    tw_plan *plan = NULL;
    must(tw_gemm_plan(device, &problem, NULL, &plan));
    printf("instance %s\n", tw_plan_instance(plan));

    array a = random_array(device, TW_F16, M * K), b = random_array(device, TW_F16, K * N);
    array out = random_array(device, TW_F32, M * N);
    tw_gemm_args args = {.struct_size = sizeof args, .a = a.data, .b = b.data, .out = out.data};
    args.workspace_size = tw_plan_workspace_size(plan);
    must(tw_device_allocate(device, args.workspace_size, &args.workspace));
    must(tw_gemm_run(plan, &args, NULL));
    download(&out);

    int wrong = 0;
    for (int i = 0; i < M * N; i++) {
        double sum = 0;
        for (int k = 0; k < K; k++) sum += a.values[i / N * K + k] * b.values[k * N + i % N];
        wrong += !(fabs(out.values[i] - sum) < 1e-4);
    }
    must(tw_device_free(device, args.workspace));
    free_arrays((array[]){a, b, out}, 3);
    tw_plan_destroy(plan);
    return verdict(wrong, M * N);
}
