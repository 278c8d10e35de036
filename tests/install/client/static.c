/* Linked with -static, a program gets an error where it would have to load a compiler or a driver. */
#include <tilewave.h>

#include <stdio.h>
#include <string.h>

static bool names_the_cause(void) {
    puts(tw_last_error());
    return strstr(tw_last_error(), "fully static");
}

int main(void) {
    tw_device *device = NULL;
    tw_plan *plan = NULL;
    tw_tensor matrix = tw_tensor_packed(TW_F16, 2, (int64_t[]){64, 64});
    tw_gemm_problem problem = {sizeof problem, .a = matrix, .b = matrix, .out = matrix};
    if (tw_device_open("cuda", &device) != TW_NO_DEVICE || !names_the_cause()) return 1;
    if (tw_device_open("auto", &device) != TW_OK || tw_device_open("offline:sm90", &device) != TW_OK) return 1;
    return tw_gemm_plan(device, &problem, NULL, &plan) != TW_NO_COMPILER || !names_the_cause();
}
