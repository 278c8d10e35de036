/* What GEMM and convolution share: types, and expressions with their operands. */
#ifndef CLI_PRODUCT_H
#define CLI_PRODUCT_H

#include "operators/operation.h"

enum {
    IN_DTYPE = SHARED_FIELD_COUNT,
    OUT_DTYPE,
    LEFT_PROLOGUE,
    RIGHT_PROLOGUE,
    EPILOGUE,
    OPERANDS,
    PRODUCT_FIELD_COUNT
};
/* clang-format off */
#define PRODUCT_FIELDS(left, right) \
    SHARED_FIELDS, \
    [IN_DTYPE] = {"dtype", DTYPE, "of the inputs; tf32 is f32 at TF32 precision", "f16"}, \
    [OUT_DTYPE] = {"out_dtype", DTYPE, "default: bf16 for fp8, i32 for i8, else the inputs'"}, \
    [LEFT_PROLOGUE] = {"prologue_" left, TEXT, "an expression such as '" left " * scale + shift'"}, \
    [RIGHT_PROLOGUE] = {"prologue_" right, TEXT, "the same for " right}, \
    [EPILOGUE] = {"epilogue", TEXT, "an expression such as 'gelu(acc + bias)'"}, \
    [OPERANDS] = {"operands", TEXT, "the expressions' names: alpha=0.5,bias=f32:4096"}
/* clang-format on */

/* Slots: the two factors, the output, then one for each operand. */
enum { LEFT, RIGHT, PRODUCT, FIRST_OPERAND };

tw_dtype product_dtype(const cli_value *values);
tw_precision product_precision(const cli_value *values);

typedef struct cli_side {
    const char *name;
    tw_tensor *tensor;
    int channel_axis; /* along which an operand of rank 1 lies */
} cli_side;

/* Fills every slot, from the sides LEFT, RIGHT and PRODUCT. An output is a sum of `depth` products, on average. */
tw_status add_product(cli_workload *work, const cli_side *sides, double depth);

/* Writes work->operand_count values, and returns them. */
const tw_operand_value *operand_values(const cli_workload *work, const cli_call *call, tw_operand_value *values);

#endif
