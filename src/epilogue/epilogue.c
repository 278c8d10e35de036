#include "epilogue/operations.h"

const tw_operation_info tw_operations[TW_OPERATION_COUNT] = {
    [TW_OP_SUBJECT] = {NULL, TW_ATOM, 0, NULL, 0},
    [TW_OP_OPERAND] = {NULL, TW_ATOM, 0, NULL, 1},
    [TW_OP_NUMBER] = {NULL, TW_ATOM, 0, NULL, 0},
    [TW_OP_RECALL] = {NULL, TW_ATOM, 0, NULL, 0},
    [TW_OP_ASSIGN] = {NULL, TW_ATOM, 1, NULL, 2},
    [TW_OP_NEGATE] = {"-", TW_SIGN, 1, NULL, 0},
    [TW_OP_ADD] = {"+", TW_SUM, 2, NULL, 1},
    [TW_OP_SUBTRACT] = {"-", TW_SUM, 2, NULL, 1},
    [TW_OP_MULTIPLY] = {"*", TW_PRODUCT, 2, NULL, 1},
    [TW_OP_DIVIDE] = {"/", TW_PRODUCT, 2, NULL, 9},
    [TW_OP_MIN] = {"min", TW_ATOM, 2, "tw_real_min", 1},
    [TW_OP_MAX] = {"max", TW_ATOM, 2, "tw_real_max", 1},
    [TW_OP_CLAMP] = {"clamp", TW_ATOM, 3, "tw_clamp", 2},
    [TW_OP_RELU] = {"relu", TW_ATOM, 1, "tw_relu", 1},
    [TW_OP_LEAKY_RELU] = {"leaky_relu", TW_ATOM, 2, "tw_leaky_relu", 2},
    [TW_OP_GELU] = {"gelu", TW_ATOM, 1, "tw_gelu", 9},
    [TW_OP_GELU_TANH] = {"gelu_tanh", TW_ATOM, 1, "tw_gelu_tanh", 12},
    [TW_OP_SILU] = {"silu", TW_ATOM, 1, "tw_silu", 11},
    [TW_OP_SIGMOID] = {"sigmoid", TW_ATOM, 1, "tw_sigmoid", 11},
    [TW_OP_TANH] = {"tanh", TW_ATOM, 1, "tw_tanh", 13},
    [TW_OP_EXP] = {"exp", TW_ATOM, 1, "tw_real_exp", 5},
    [TW_OP_GELU_SLOPE] = {"gelu_slope", TW_ATOM, 1, "tw_gelu_slope", 16},
    [TW_OP_LESS] = {"less", TW_ATOM, 2, "tw_real_less", 1},
    [TW_OP_LESS_EQUAL] = {"less_equal", TW_ATOM, 2, "tw_real_less_equal", 1},
    [TW_OP_WHERE] = {"where", TW_ATOM, 3, "tw_real_where", 1},
    [TW_OP_SCALED] = {"*", TW_PRODUCT, 2, "tw_scaled", 2},
};

int tw_operation_arity(tw_operation operation) { return tw_operations[operation].arity; }

bool tw_expression_is_identity(const tw_expression *expression) {
    return !expression || (expression->step_count == 1 && expression->steps[0].operation == TW_OP_SUBJECT);
}

static bool reads(const tw_step *step, int operand) {
    return step->operation == TW_OP_OPERAND && step->operand == operand;
}

bool tw_expression_uses(const tw_expression *expression, int operand) {
    for (int i = 0; i < expression->step_count; i++)
        if (reads(&expression->steps[i], operand)) return true;
    return false;
}

bool tw_expression_assigns(const tw_expression *expression, int operand) {
    for (int i = 0; expression && i < expression->step_count; i++)
        if (expression->steps[i].operation == TW_OP_ASSIGN && expression->steps[i].operand == operand) return true;
    return false;
}

int tw_side_result_count(const tw_expression *expression) {
    int count = 0;
    for (int i = 0; expression && i < expression->step_count; i++)
        count += expression->steps[i].operation == TW_OP_ASSIGN;
    return count;
}

int tw_expression_gate(const tw_expression *expression, int operand) {
    int gate = -1;
    const tw_step *steps = expression->steps;
    for (int i = 0; i < expression->step_count; i++) {
        if (!reads(&steps[i], operand)) continue;
        bool is_scaled = i + 1 < expression->step_count && steps[i + 1].operation == TW_OP_SCALED;
        if (!is_scaled || steps[i - 1].operation != TW_OP_OPERAND) return -1;
        if (gate >= 0 && gate != steps[i - 1].operand) return -1;
        gate = steps[i - 1].operand;
    }
    return gate;
}

int tw_expression_cost(const tw_expression *expression) {
    if (!expression) return 0;
    int cost = 0;
    for (int i = 0; i < expression->step_count; i++) cost += tw_operations[expression->steps[i].operation].cost;
    return cost;
}
