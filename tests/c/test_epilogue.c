#include "epilogue/epilogue.h"
#include "support/check.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static tw_arena arena;
static const tw_operand operands[] = {{.name = "s"}, {.name = "t_1", .tensor.dtype = TW_F32}};

static tw_status try_parse(const char *source, const tw_expression **expression) {
    return tw_expression_parse(&arena, source, "acc", operands, TW_COUNT(operands), expression);
}

static const tw_expression *parse(const char *source) {
    const tw_expression *expression = NULL;
    if (!CHECK_OK(try_parse(source, &expression))) try_parse("", &expression);
    return expression;
}

static const char *spell(void (*write)(tw_text *, const tw_expression *), const char *source) {
    tw_text text = {.arena = &arena};
    write(&text, parse(source));
    return tw_text_string(&text);
}

static void test_meaning(void) {
    static const struct {
        const char *source, *printed;
        double value; /* with acc = -2, s = 3 and t_1 = 5 */
    } cases[] = {
        {" \t\n", "acc", -2},
        {"acc-s-t_1", "acc - s - t_1", -10},
        {"acc-(s-t_1)", "acc - (s - t_1)", 0},
        {"((acc))+s*t_1/2", "acc + s * t_1 / 2", 5.5},
        {"t_1*s", "s * t_1", 15},
        {"12/(acc*s)", "12 / (acc * s)", -2},
        {"--acc*+-s", "-(-acc) * -s", 6},
        {"-(acc+1)", "-(acc + 1)", 1},
        {".5 + 2. + 1.25e2 + 5E-1", "0.5 + 2 + 125 + 0.5", 128},
        {"0.30000000000000004", "0.30000000000000004", 0.1 + 0.2},
        {"1.5e300", "1.5e+300", 1.5e300},
        {"clamp (acc, min(s, -1), max(1, 2))", "clamp(acc, min(s, -1), max(1, 2))", -1},
        {"clamp(acc, 5, 1)", "clamp(acc, 5, 1)", 1},
        {"leaky_relu(acc) + relu(acc)", "leaky_relu(acc, 0.01) + relu(acc)", -0.02},
        {"gelu(acc)", "gelu(acc)", -0.04550026389635842},
        {"gelu_tanh(acc)", "gelu_tanh(acc)", -0.04540230591222494},
        {"silu(acc)", "silu(acc)", -0.2384058440442351},
        {"sigmoid(acc)", "sigmoid(acc)", 0.11920292202211755},
        {"tanh(acc)", "tanh(acc)", -0.9640275800758169},
        {"exp(acc)", "exp(acc)", 0.1353352832366127},
        {"gelu_slope(acc)", "gelu_slope(acc)", -0.08523180107819692},
        {"where(less(acc,-2),1,s)", "where(less(acc, -2), 1, s)", 3},
        {"where(less_equal(acc,-2),1,0/0)", "where(less_equal(acc, -2), 1, 0 / 0)", 1},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) {
        double value = tw_expression_evaluate(parse(cases[i].source), -2, (double[]){3, 5});
        const char *printed = spell(tw_expression_print, cases[i].source);
        CHECK_THAT(fabs(value - cases[i].value) < 1e-15, "%s is %.17g", cases[i].source, value);
        CHECK_THAT(strcmp(printed, cases[i].printed) == 0, "%s prints as %s", cases[i].source, printed);
    }
    const char *code = spell(tw_expression_emit, "relu(acc * s + 0.5) - s * t_1");
    CHECK_THAT(!strcmp(code, "tw_relu(value * operand[0] + (tw_real)0.5) - tw_scaled(operand[0], operand[1])"), "%s",
               code);
}

static void test_nan(void) {
    static const char *const spoiled[] = {"relu(t_1)", "min(1, t_1)", "max(t_1, 1)", "clamp(1, t_1, 2)", "acc * t_1"};
    const double values[] = {0, NAN};
    for (int i = 0; i < TW_COUNT(spoiled); i++) CHECK(isnan(tw_expression_evaluate(parse(spoiled[i]), 0, values)));
    CHECK(tw_expression_evaluate(parse("acc + s * t_1 + t_1 * 0"), 7, values) == 7);
    CHECK(tw_expression_gate(parse("acc + t_1 * s"), 1) == 0);
    CHECK(tw_expression_gate(parse("t_1 + s * t_1"), 1) == -1 && tw_expression_gate(parse("2 * t_1"), 1) == -1);
}

static void refuses(const char *source, const char *mention) {
    const tw_expression *expression = NULL;
    CHECK_FAILS(try_parse(source, &expression), TW_INVALID_ARGUMENT, mention);
}

static const char *repeat(const char *before, int count, const char *middle, const char *after) {
    tw_text text = {.arena = &arena};
    for (int i = 0; i < count; i++) tw_print(&text, "%s", before);
    tw_print(&text, "%s", middle);
    for (int i = 0; i < count; i++) tw_print(&text, "%s", after);
    return tw_text_string(&text);
}

static void test_refusals(void) {
    refuses("acc + bias", "column 7: unknown name \"bias\"; the names are acc, s, t_1");
    refuses("cos(acc)", "column 1: unknown function \"cos\"; there are min, max");
    refuses("acc +", "column 6: expected a name, a number or '(', but the text ends");
    refuses("(acc", "expected an operator or ')'");
    refuses("acc; exit(1)", "column 4: expected an operator, not ';'");
    refuses("acc \xc3\x97 2", "byte 0xc3");
    refuses("1 + relu(acc, 1)", "column 5: relu takes 1 argument, not 2");
    refuses("leaky_relu(1, 2, 3)", "1 or 2 arguments");
    refuses("1e", "exponent");
    refuses("1.2.3", "column 4");
    refuses("1e999999999999", "too large");
    refuses(repeat("1", 65, "", ""), "64 digits");
    refuses(repeat("n", 100, "", ""), "unknown name");
    refuses(repeat("(", 33, "acc", ")"), "32 levels");
    refuses(repeat("-", 4000, "acc", ""), "32 levels");
    refuses(repeat("s+", 256, "acc", ""), "512");
    refuses(repeat(" ", 4094, "acc", ""), "4096 bytes");

    const tw_expression *deepest = parse(repeat("1+2*clamp(1,2,", 32, "1+2*acc", ")"));
    CHECK(deepest->stack_size <= TW_MAX_EXPRESSION_STACK && tw_expression_evaluate(deepest, 1, NULL) == 5);

    static const char *const names[][3] = {
        {"s", NULL, "is NULL"},  {"s", "", "letters"},     {"s", "2x", "letters"},
        {"s", "a-b", "letters"}, {"s", "s", "both named"}, {"s", "acc", "reserved"},
    };
    for (int i = 0; i < TW_COUNT(names); i++) {
        const tw_operand pair[] = {{.name = names[i][0]}, {.name = names[i][1]}};
        CHECK_FAILS(tw_expression_parse(&arena, "acc", "acc", pair, 2, &deepest), TW_INVALID_ARGUMENT, names[i][2]);
    }
}

int main(void) {
    test_meaning();
    test_nan();
    test_refusals();
    if (setlocale(LC_ALL, "de_DE.UTF-8"))
        test_meaning();
    else
        printf("not tried with a decimal comma: the locale de_DE.UTF-8 is not installed\n");
    tw_arena_free(&arena);
    return check_finish();
}
