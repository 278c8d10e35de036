/* Verifying kernels at their first use, on a simulated card whose back end asks for that as HIP's does.
 *
 * usage: test_first_use [OPERATOR...]    also on the examples of those operators; with TILEWAVE_TEST_FULL, of all */
#define _POSIX_C_SOURCE 200809L
#include "core/system.h"
#include "input/input.h"
#include "ops/registry.h"
#include "plan/checks.h"
#include "plan/layout.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static int trials, lost_launches;
static tw_backend backend;
static tw_device card;

static void count_trial(void (*work)(void *context), void *context) { trials++, work(context); }

/* A launch that is lost stands for a miscompiled kernel. */
static tw_status launch_most(const tw_device *device, const tw_dispatch *dispatch) {
    return lost_launches-- > 0 ? TW_OK : tw_sim_backend.launch(device, dispatch);
}

static tw_status plan_line(const char *line) {
    cli_rows rows = {0};
    cli_workload work;
    tw_plan *plan = NULL;
    if (!CHECK_OK(parse_command_lines(keep_text("tilewave %s\n", line), &rows)) ||
        !CHECK_OK(describe_workload(rows.items, &work)))
        return TW_INVALID_ARGUMENT;
    tw_status status = tw_schema_plan(work.statement.schema, &card, work.statement.problem, NULL, &plan);
    CHECK_THAT(status == TW_OK ? !plan->advice : !plan, "%s was not verified", line);
    tw_plan_destroy(plan);
    return status;
}

static void test_a_family_is_tried_until_it_passes(void) {
    const char *line = "gemm --m 4096 --n 4096 --k 4096 --dtype bf16 --layout tn --epilogue 'gelu(acc + bias)'";
    lost_launches = 1;
    CHECK_FAILS(plan_line(line), TW_DEVICE_ERROR, "kernels built by");
    CHECK_THAT(strstr(tw_last_error(), "of out is") && strstr(tw_last_error(), "--layout tn"), "%s", tw_last_error());
    CHECK_OK(plan_line(line));
    CHECK_OK(plan_line(line));
    CHECK(trials == 2);

    card.target.processor = "another process"; /* which has only the file */
    CHECK_OK(plan_line(line));
    CHECK(trials == 2);
    strcpy(card.model, "another card");
    lost_launches = 1;
    CHECK_FAILS(plan_line(line), TW_DEVICE_ERROR, "another card");
    card.target.processor = "gfx942";
}

static void test_large_problems_have_miniatures(bool is_full) {
    static const char *const lines[] = {
        "conv --n 64 --c 96 --k 96 --groups 96 --size 56x56 --filter 3x3 --pad 1",
        "attention --heads 8 --kv-heads 2 --sequences 700,300x9 --kv-sequences 700,500x9 --head-dim 32 --mask causal",
        "conv --n 64 --c 256 --k 256 --size 56x56 --filter 3x3 --pad 1 --kind filter_gradient",
        "conv --n 64 --c 256 --k 512 --size 56x56 --filter 3x3 --pad 1 --stride 2 --kind data_gradient",
        "conv --n 64 --c 3 --k 64 --size 224x224 --filter 7x7 --pad 3 --stride 2 --layout nchw",
        "gemm --m 1..4096 --n 4096 --k 11008 --dtype f16 --layout nt",
        "attention --batch 64 --heads 32 --kv-heads 8 --q-length 1 --kv-length 8192 --page-size 16 --head-dim 128",
        "attention_backward --batch 4 --heads 16 --q-length 4096 --head-dim 128 --mask causal",
        "ssd --batch 8 --length 4096 --heads 80 --head-dim 64 --state 128",
        "norm --op group --shape 8x320x64x64 --groups 32 --dtype f16",
        "reduce --op sum --shape 100000x300 --axes 0",
    };
    for (int i = 0; i < (is_full ? TW_COUNT(lines) : 2); i++) CHECK_OK(plan_line(lines[i]));
}

static void test_examples_pass(const tw_schema *schema) {
    for (const char *const *example = schema->examples; *example; example++) {
        tw_status status = plan_line(keep_text("%s %s", schema->name, *example));
        if (status != TW_UNSUPPORTED) CHECK_OK(status);
    }
}

int main(int count, char **words) {
    tw_arena arena = {0};
    const char *folder = tw_folder_create_temporary(&arena);
    setenv("TILEWAVE_TUNING", keep_text("%s/tuning.txt", folder), true);
    tw_device *device = NULL;
    if (!CHECK_OK(tw_device_open("sim:gfx942", &device))) return check_finish();
    backend = tw_sim_backend, backend.run_aside = count_trial, backend.launch = launch_most;
    card = *device, card.backend = &backend;
    test_a_family_is_tried_until_it_passes();
    bool is_full = tw_environment("TILEWAVE_TEST_FULL");
    test_large_problems_have_miniatures(is_full);
    for (int i = 0; i < TW_SCHEMA_COUNT; i++) {
        bool is_named = is_full;
        for (int word = 1; word < count; word++) is_named |= !strcmp(words[word], tw_schemas[i]->name);
        if (is_named) test_examples_pass(tw_schemas[i]);
    }
    tw_folder_remove(folder);
    tw_arena_free(&arena);
    return check_finish();
}
