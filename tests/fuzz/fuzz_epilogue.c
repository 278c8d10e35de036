/* Any text as an epilogue: it is refused with a message, or the CPU gives the reference's value. */
#include "fuzz.h"

#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include <math.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *source = calloc(size + 1, 1);
    REQUIRE(source);
    memcpy(source, data, size);
    tw_tensor one = tw_tensor_packed(TW_F64, 2, (int64_t[]){1, 1});
    one.alignment = sizeof(double);
    const tw_operand operands[] = {{.name = "bias", .tensor = one}, {.name = "scale"}};
    tw_gemm_problem problem = {.struct_size = sizeof problem,
                               .a = one,
                               .b = one,
                               .out = one,
                               .epilogue = source,
                               .operands = operands,
                               .operand_count = 2};
    tw_device *cpu;
    tw_plan *plan;
    REQUIRE(tw_device_open("cpu", &cpu) == TW_OK);
    tw_status status = tw_gemm_plan(cpu, &problem, NULL, &plan);
    REQUIRE(status == TW_OK || (status == TW_INVALID_ARGUMENT && strstr(tw_last_error(), "epilogue")));
    if (status == TW_OK) {
        double a = 1.5, b = -0.5, bias = 2, out = 0;
        const tw_operand_value values[] = {{.data = &bias}, {.scalar = 0.25}};
        tw_gemm_args args = {.struct_size = sizeof args,
                             .a = &a,
                             .b = &b,
                             .out = &out,
                             .operands = values,
                             .workspace_size = tw_plan_workspace_size(plan)};
        tw_sample sample = {0};
        REQUIRE(tw_device_allocate(cpu, args.workspace_size + 1, &args.workspace) == TW_OK);
        REQUIRE(tw_gemm_run(plan, &args, NULL) == TW_OK);
        REQUIRE(tw_gemm_reference(&problem, &args, &sample, 1) == TW_OK);
        REQUIRE(!(fabs(out - sample.value) > sample.tolerance));
        tw_device_free(cpu, args.workspace);
        tw_plan_destroy(plan);
    }
    free(source);
    return 0;
}
