/* A first GEMM: describe, plan, run.    cc first_gemm.c -ltilewave && ./a.out [DEVICE] */
#include <tilewave/device.h>

#include <stdio.h>
#include <stdlib.h>

static void must(tw_status status) {
    if (status == TW_OK) return;
    fprintf(stderr, "%s: %s\n", tw_status_name(status), tw_last_error());
    exit(2);
}

int main(int argc, char **argv) {
    float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 0}, {0, 1}, {1, 1}}, out[2][2];
    tw_gemm_problem problem = {.struct_size = sizeof problem,
                               .a = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 3}),
                               .b = tw_tensor_packed(TW_F32, 2, (int64_t[]){3, 2}),
                               .out = tw_tensor_packed(TW_F32, 2, (int64_t[]){2, 2})};
    tw_device *device;
    tw_plan *plan;
    must(tw_device_open(argc > 1 ? argv[1] : "auto", &device));
    must(tw_gemm_plan(device, &problem, NULL, &plan));

    char *memory; /* a, b, out and the workspace, 256 bytes apart */
    size_t workspace_size = tw_plan_workspace_size(plan);
    must(tw_device_allocate(device, 768 + workspace_size, (void **)&memory));
    must(tw_device_write(device, memory, a, sizeof a));
    must(tw_device_write(device, memory + 256, b, sizeof b));
    tw_gemm_args args = {.struct_size = sizeof args, .a = memory, .b = memory + 256, .out = memory + 512};
    args.workspace = memory + 768, args.workspace_size = workspace_size;
    must(tw_gemm_run(plan, &args, NULL));
    must(tw_device_read(device, out, args.out, sizeof out));

    printf("%g %g\n%g %g\n", out[0][0], out[0][1], out[1][0], out[1][1]);
    must(tw_device_free(device, memory));
    tw_plan_destroy(plan);
    return !(out[0][0] == 4 && out[0][1] == 5 && out[1][0] == 10 && out[1][1] == 11);
}
