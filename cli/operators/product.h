/* What GEMM and convolution share: types, and an epilogue with its operands. */
#ifndef CLI_PRODUCT_H
#define CLI_PRODUCT_H

#include "operators/operation.h"

enum { IN_DTYPE = SHARED_FIELD_COUNT, OUT_DTYPE, EPILOGUE, OPERANDS, PRODUCT_FIELD_COUNT };
/* clang-format off */
#define PRODUCT_FIELDS \
    SHARED_FIELDS, \
    [IN_DTYPE] = {"dtype", DTYPE, "of the inputs; tf32 is f32 at TF32 precision", "f16"}, \
    [OUT_DTYPE] = {"out_dtype", DTYPE, "default: bf16 for fp8, i32 for i8, else the inputs'"}, \
    [EPILOGUE] = {"epilogue", TEXT, "an expression such as 'gelu(acc + bias)'"}, \
    [OPERANDS] = {"operands", TEXT, "the epilogue's names: alpha=0.5,bias=f32:4096"}
/* clang-format on */

/* Slots: the two factors, the output, then one for each of the epilogue's operands. */
enum { LEFT, RIGHT, PRODUCT, FIRST_OPERAND };

tw_dtype product_dtype(const cli_value *values);
tw_precision product_precision(const cli_value *values);

/* Fills every slot. Each element of `out` is a sum of `depth` products; a bias lies along its `channel_axis`. */
tw_status add_product(cli_workload *work, const char *left_name, tw_tensor *left, const char *right_name,
                      tw_tensor *right, tw_tensor *out, double depth, int channel_axis);

/* Writes work->operand_count values, and returns them. */
const tw_operand_value *operand_values(const cli_workload *work, const cli_call *call, tw_operand_value *values);

#endif
