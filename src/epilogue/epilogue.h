/* Elementwise expressions: parsed into a tree, then evaluated, printed or emitted. The user's text goes no further. */
#ifndef TW_EPILOGUE_EPILOGUE_H
#define TW_EPILOGUE_EPILOGUE_H

#include "core/text.h"

typedef struct tw_expression tw_expression;

/* `subject` names the value that is transformed: "acc". NULL or blank `source` is that value alone. */
tw_status tw_expression_parse(tw_arena *arena, const char *source, const char *subject, const tw_operand *operands,
                              int operand_count, const tw_expression **expression);

bool tw_expression_is_identity(const tw_expression *expression);
bool tw_expression_uses(const tw_expression *expression, int operand);

/* Roughly the instructions that one element costs on a GPU. */
int tw_expression_cost(const tw_expression *expression);

double tw_expression_evaluate(const tw_expression *expression, double subject, const double *operands);

void tw_expression_print(tw_text *text, const tw_expression *expression);

/* Writes one C expression of type tw_real over `value` and `operand[i]`, calling kernels/tile/activation.h. */
void tw_expression_emit(tw_text *text, const tw_expression *expression);

#endif
