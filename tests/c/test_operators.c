/* Every operator that has a schema, on variations of the schema's examples: other sizes, types, layouts and ranges,
 * with optional tensors left out, in place, and on each instance in turn.
 *
 *     test_operators DEVICE COUNT [OPERATOR [SEED]]     COUNT problems for each operator whose name starts so */
#include "device/device.h"
#include "input/input.h"
#include "ops/registry.h"
#include "support/check.h"
#include "support/harness.h"
#include "support/layout.h"
#include "support/stress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/device.h>

enum { MOST_ELEMENTS = 200000, MOST_FLOPS = 1 << 23, MOST_TRIES = 400 };

static const double most_simulated_seconds = 30e-6; /* by the estimate */

static bool one_in(int count) { return random_between(1, count) == 1; }

static int64_t varied_extent(int64_t extent) {
    switch (random_between(0, 11)) {
    case 0: return 1;
    case 1: return one_in(4) ? 0 : extent / 2 + 1;
    case 2: return extent + random_between(1, 9);
    case 3: return extent * random_between(2, 5);
    case 4: return extent * random_between(6, 40);
    case 5: return extent / 8 + 1;
    default: return extent;
    }
}

static void vary_flag(const tw_parameter *parameter, cli_value *value) {
    if (parameter->kind == TW_TYPE && one_in(value->text ? 3 : 8)) {
        value->integer = ONE_OF(tw_dtype, TW_F16, TW_BF16, TW_F32, TW_I32);
        value->text = tw_dtype_name((tw_dtype)value->integer);
    }
    if (parameter->kind == TW_SWITCH && one_in(6)) *value = (cli_value){.text = "", .integer = !value->integer};
    if (!value->text) return;
    if (parameter->kind == TW_CHOICE && one_in(4) && parameter->choices[value->integer + 1]) value->integer++;
    const bool is_size = parameter->kind == TW_AXIS || parameter->kind == TW_AXES;
    const bool is_setting = parameter->kind == TW_LIST || parameter->kind == TW_INTEGER;
    for (int i = 0; i < (value->count ? value->count : 1); i++) {
        int64_t *entry = value->count ? &value->list[i] : &value->integer;
        if (is_size) *entry = varied_extent(*entry);
        if (is_setting && one_in(4)) *entry = ONE_OF(int64_t, *entry - 1, *entry + 1, 2 * *entry, 1);
    }
    if (value->count) value->integer = value->list[0];
    if (parameter->range.name && one_in(4)) value->range_start = (tw_size){random_between(0, value->integer), true};
}

static bool draw_flags(const tw_schema *schema, int turn, cli_workload *work) {
    int examples = 1;
    while (schema->examples[examples]) examples++;
    cli_words words = {0};
    add_word(&words, schema->name);
    for (char *rest = keep_text("%s", schema->examples[turn % examples]); rest;) {
        const bool is_quoted = *rest == '\'';
        rest += is_quoted;
        const char *word = strsep(&rest, is_quoted ? "'" : " ");
        if (*word) add_word(&words, word);
    }
    cli_value options[OPTION_COUNT] = {0};
    cli_rows rows = {0};
    if (!CHECK_OK(parse_command(words, options, &rows))) return false;
    cli_value *value = rows.items->values + SHARED_FIELD_COUNT;
    for (int i = 0; i < schema->parameter_count; i++)
        if (schema->parameters[i].help) vary_flag(&schema->parameters[i], value++);
    return describe_workload(rows.items, work) == TW_OK && work->flops <= MOST_FLOPS;
}

static bool vary_tensors(cli_workload *work) {
    const tw_schema *schema = work->statement.schema;
    const bool is_tame = !one_in(3);
    for (int i = 0; i < schema->tensor_count; i++) {
        const tw_tensor_rule *rule = &schema->tensors[i];
        tw_tensor *tensor = tw_tensor_in(&work->statement, i);
        if (element_count(tensor) > MOST_ELEMENTS) return false;
        bool is_shared = work->buffers[i].fill.holder != i;
        for (int other = 0; other < schema->tensor_count; other++)
            is_shared |= other != i && work->buffers[other].fill.holder == i;
        if (!tensor->dtype || is_shared) continue;
        if (rule->types && one_in(6)) tensor->dtype = ONE_OF(tw_dtype, TW_F16, TW_BF16, TW_F32);
        if (!is_tame && tensor->rank && one_in(2)) {
            const bool is_distinct = rule->is_output || work->buffers[i].fill.contents;
            const layout form = layout_draw((layout_kind)random_between(LAYOUT_ALIGNED, LAYOUT_WILD), tensor->rank,
                                            (int)random_between(0, tensor->rank - 1), is_distinct);
            *tensor = layout_apply(&form, tensor->dtype, tensor->extents);
        }
        if (rule->is_optional && one_in(8)) tensor->dtype = TW_DTYPE_NONE;
    }
    return true;
}

/* NULL if that instance cannot serve. */
static tw_plan *plan_in_turn(tw_device *device, const tw_statement *statement, int turn) {
    tw_plan_options options = {.struct_size = sizeof options, .max_sms = (int32_t)random_between(0, 3)};
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_plan *plan = NULL;
    bool serves = tw_schema_task(statement->schema, statement->problem, &task) == TW_OK;
    if (serves && device->compiler && turn >= 0) {
        tw_target target = device->target;
        if (options.max_sms && options.max_sms < target.sms) target.sms = options.max_sms;
        tw_choice choices[TW_MAX_CHOICES];
        int64_t sizes[TW_MAX_VARIABLES];
        for (int i = 0; i < TW_MAX_VARIABLES; i++) sizes[i] = task.variables[i].max;
        const int count = task.op->assess(&task, &target, sizes, choices);
        serves = count && !choices[turn % count].refusal &&
                 (!target.is_simulated || choices[turn % count].seconds < most_simulated_seconds);
        if (serves) options.instance = choices[turn % count].name;
    }
    tw_status status = serves ? tw_schema_plan(statement->schema, device, statement->problem, &options, &plan) : TW_OK;
    if (status != TW_UNSUPPORTED && !CHECK_OK(status)) fprintf(stderr, "  tilewave %s\n", task.command);
    tw_arena_free(&arena);
    return plan;
}

static void share_with_a_result(harness *test, int input) {
    const tw_buffer *buffers = test->task.buffers, *own = &buffers[input];
    for (int i = 0; i < test->schema->tensor_count; i++) {
        bool is_taken = false;
        for (int other = 0; other < input; other++) is_taken |= other != i && test->holders[other] == i;
        if (is_taken || !buffers[i].is_output || buffers[i].tensor.dtype != own->tensor.dtype ||
            buffers[i].tensor.alignment != own->tensor.alignment ||
            !tw_tensor_has_shape(&buffers[i].tensor, own->tensor.rank, own->tensor.extents) ||
            !tw_tensor_same_layout(&buffers[i].tensor, &own->tensor) || one_in(2))
            continue;
        harness_share(test, input, i);
        return;
    }
}

static void run(tw_device *device, const cli_workload *work, const tw_plan *plan) {
    static harness test;
    const tw_schema *schema = work->statement.schema;
    bool is_open = harness_open(&test, device, schema, work->statement.problem);
    memcpy(test.call.scalars, work->scalars, sizeof work->scalars);
    bool has_contents = false; /* which suit only the greatest sizes */
    for (int i = 0; i < schema->tensor_count; i++) has_contents |= work->buffers[i].fill.contents != NULL;
    for (int i = 0; i < TW_MAX_VARIABLES && !has_contents; i++) {
        const int64_t multiple = test.task.multiples[i] ? test.task.multiples[i] : 1;
        const tw_variable *range = &test.task.variables[i];
        test.call.variables[i] -= random_between(0, (range->max - range->min) / multiple) * multiple;
    }
    for (int i = 0; is_open && i < test.task.buffer_count; i++) {
        if (!test.tensors[i].host) continue;
        if (work->buffers[i].fill.holder != i) harness_share(&test, i, work->buffers[i].fill.holder);
        if (test.holders[i] == i && test.task.buffers[i].may_be_output && one_in(2)) share_with_a_result(&test, i);
    }
    for (int i = 0; is_open && i < test.task.buffer_count; i++)
        if (test.task.buffers[i].tensor.dtype && work->buffers[i].fill.is_read)
            harness_fill(&test, i, &work->buffers[i].fill);
    if (is_open && !only_compiles(device)) harness_run(&test, plan, stress_repeats);
    harness_close(&test);
}

static void sweep(tw_device *device, const tw_schema *schema, int count, int seed) {
    static cli_workload work;
    int ran = 0;
    for (int turn = seed * count; turn < (seed + 1) * count; turn++) {
        tw_plan *plan = NULL;
        random_seed((uint64_t)turn);
        for (int attempt = 0; !plan && attempt < MOST_TRIES; attempt++) {
            release_kept();
            if (draw_flags(schema, (int)random_between(0, 1000), &work) && vary_tensors(&work))
                plan = plan_in_turn(device, &work.statement, attempt < MOST_TRIES / 2 ? turn * 13 : -1);
        }
        if (plan) run(device, &work, plan), ran++;
        tw_plan_destroy(plan);
    }
    release_kept();
    CHECK_THAT(ran == count, "only %d of %d problems of %s could be planned", ran, count, schema->name);
    printf("%s: %d problems\n", schema->name, ran);
}

int main(int count, char **arguments) {
    tw_device *device = NULL;
    const tw_status status = tw_device_open(count > 1 ? arguments[1] : "cpu", &device);
    if (status == TW_NO_DEVICE) return check_skip(tw_last_error());
    if (!CHECK_OK(status)) return check_finish();
    stress_begin(device);
    const int problems =
        (count > 2 ? (int)strtol(arguments[2], NULL, 10) : 50) * (getenv("TILEWAVE_TEST_FULL") ? 10 : 1);
    const char *wanted = count > 3 ? arguments[3] : "";
    for (int i = 0; i < TW_SCHEMA_COUNT; i++) {
        if (strncmp(tw_schemas[i]->name, wanted, strlen(wanted)) != 0) continue;
        const bool has_many_kernels = !*wanted && strcmp(tw_schemas[i]->name, "ssd_backward") == 0;
        sweep(device, tw_schemas[i], has_many_kernels ? (problems + 2) / 3 : problems,
              count > 4 ? (int)strtol(arguments[4], NULL, 10) : 0);
    }
    return check_finish();
}
