/* The example's own plan, as a library that custom_gemm.py can call. */
#include "../examples/custom_gemm.c"

TW_API tw_plan *plan_on_gpu(int size) { return plan_gemm(open_device(2, (char *[]){"", "cuda"}), size); }

TW_API void run_on_gpu(const tw_plan *plan, void *a, void *b, void *out, void *stream) {
    tw_kernel_args args = {sizeof args, (void *[]){a, b, out}, .scalars = (double[]){1}};
    must(tw_kernel_run(plan, &args, stream));
}
