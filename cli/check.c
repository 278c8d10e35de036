/* `tilewave check`: verifies each family of instances, which is an operator's, on the device at hand. A kernel that no
 * card has run may hang or spoil its context, so each family has a child process, which ends itself at a time limit. */
#include "commands.h"
#include "core/system.h"
#include "input/own_flags.h"
#include "output/output.h"
#include "plan/checks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CHECKED_DEVICE, FAMILIES, SECONDS, CHILD, FIELDS };
enum { EXIT_TIMED_OUT = 3, MOST_SHOWN_LINES = 40 };

const char *program_name;

const cli_field check_fields[] = {
    [CHECKED_DEVICE] = {"device", TEXT, "auto, cpu, cuda[:N], hip[:N] or sim:ARCH", "auto"},
    [FAMILIES] = {"only", TEXT, "only these operators: NAME,NAME; * matches any text", "*"},
    [SECONDS] = {"seconds", NUMBER, "the time limit of each operator, compiling included", "900"},
    [CHILD] = {"here", SWITCH, "in this process, with a line for each result and no record: for a debugger"},
    [FIELDS] = {0},
};

/* Besides each schema's examples. These reach every kind of atom, operand and loader, and take several rounds of tiles
 * on a large GPU, where a slip in a barrier's phases shows. Devices in host memory leave out the large ones. */
static const struct {
    const char *operation;
    bool is_large;
    const char *flags;
} problems[] = {
    {"gemm", false, "--m 300 --n 264 --k 200 --dtype bf16 --layout nt"},
    {"gemm", false, "--m 264 --n 136 --k 330 --dtype f16 --layout tn --epilogue 'relu(acc + bias + residual)'"},
    {"gemm", false, "--m 130 --n 72 --k 136 --dtype tf32 --layout nt"},
    {"gemm", false, "--m 130 --n 144 --k 400 --dtype f8e4m3 --layout nt"},
    {"gemm", false, "--m 130 --n 144 --k 400 --dtype i8 --layout nt"},
    {"gemm", true, "--m 5000 --n 4200 --k 1100 --dtype bf16 --layout nt"},
    {"gemm", true, "--m 200 --n 520 --k 9000 --dtype f16 --layout tn --epilogue 'relu(acc + bias + residual)'"},
    {"conv", false, "--n 2 --c 64 --k 72 --size 13x11 --filter 3x3 --pad 1 --kind data_gradient"},
    {"conv", false, "--n 2 --c 64 --k 72 --size 13x11 --filter 3x3 --pad 1 --kind filter_gradient"},
    {"conv", false, "--n 2 --c 128 --k 128 --groups 8 --size 13x11 --filter 3x3 --pad 1"},
    {"conv", false, "--n 2 --c 128 --k 128 --groups 4 --size 13x11 --filter 3x3 --pad 1"},
    {"conv", true, "--n 32 --c 128 --k 264 --size 57x55 --filter 3x3 --pad 1 --stride 1x2"},
    {"attention", true, "--batch 3 --heads 16 --kv-heads 4 --q-length 2100 --head-dim 128 --mask causal"},
    {"attention_backward", true, "--batch 2 --heads 16 --q-length 1300 --head-dim 128 --mask causal"},
    {"ssd", false, "--length 300 --heads 2 --head-dim 80 --state 128 --dtype f16 --initial-states"},
    {"ssd", false, "--sequences 200,1,70 --heads 2 --head-dim 64 --state 256"},
    {"ssd", true, "--length 4000 --heads 4 --head-dim 64 --state 128"},
    {"ssd", true, "--batch 5 --length 700 --heads 80 --head-dim 64 --state 128"},
    {"ssd_backward", true, "--batch 5 --length 700 --heads 24 --groups 8 --head-dim 64 --state 128"},
};

static bool is_chosen(const cli_value *values, const char *name) {
    for (char *rest = keep_text("%s", values[FAMILIES].text); rest;)
        if (matches_pattern(trim(strsep(&rest, ",")), name)) return true;
    return false;
}

/* ---- The child ---- */

static void *end_at_limit(void *seconds) {
    const struct timespec tick = {.tv_nsec = 20000000};
    for (double end = tw_seconds() + *(const double *)seconds; tw_seconds() < end;) nanosleep(&tick, NULL);
    _Exit(EXIT_TIMED_OUT);
}

static tw_status list_problems(const cli_operation *operation, bool takes_large, cli_rows *list) {
    for (const char *const *example = operation->schema->examples; *example; example++)
        TRY(parse_command_lines(keep_text("tilewave %s %s\n", operation->name, *example), list));
    for (int i = 0; i < COUNT(problems); i++)
        if (strcmp(problems[i].operation, operation->name) == 0 && (takes_large || !problems[i].is_large))
            TRY(parse_command_lines(keep_text("tilewave %s %s\n", operation->name, problems[i].flags), list));
    return TW_OK;
}

/* Something other than the device's types has kept a problem from running: a lack of memory, or of a compiler. */
static bool is_incomplete;

/* A line each, which starts with the verdict. */
void print_checked(const cli_job *job) {
    for (const cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        printf("%s: tilewave %s --instance %s\n", verdict_names[trial->verdict], command_of(&job->work.row),
               trial->instance ? trial->instance : "-");
        is_incomplete |= trial->verdict == REFUSED && trial->status != TW_UNSUPPORTED;
        if (trial->message && trial->status != TW_UNSUPPORTED) printf("  %s\n", printable(trial->message, "\n"));
    }
}

static tw_status check_here(const cli_value *values, const tw_device_info *info, int *exit_status) {
    static double seconds;
    pthread_t watchdog;
    seconds = values[SECONDS].number;
    if (pthread_create(&watchdog, NULL, end_at_limit, &seconds) != 0) return fail("no thread can keep the time limit");
    pthread_detach(watchdog);
    cli_value options[OPTION_COUNT] = {
        [DEVICE] = values[CHECKED_DEVICE], [ALL] = {"true", .integer = 1}, [TIME_MS] = {"0"}};
    cli_rows list = {0};
    for (int i = 0; operation_at(i); i++)
        if (is_chosen(values, operation_at(i)->name))
            TRY(list_problems(operation_at(i), !info->uses_host_memory, &list));
    TRY(profile_rows(options, list, CHECKING, exit_status));
    if (*exit_status == EXIT_BAD_INPUT && !is_incomplete) *exit_status = EXIT_RIGHT;
    return TW_OK;
}

/* ---- The parent ---- */

static bool starts_with_verdict(const char *line, cli_verdict verdict) {
    const char *start = keep_text("%s: ", verdict_names[verdict]);
    return strncmp(line, start, strlen(start)) == 0;
}

/* Prints the family's lines of the report. */
static tw_check_verdict check_family(const cli_value *values, const char *device, const char *family) {
    const char *arguments[] = {program_name, "check", "--here",    "--device",           device,
                               "--only",     family,  "--seconds", values[SECONDS].text, NULL};
    const char *output = NULL, *details = "";
    double start = tw_seconds();
    int status = tw_program_run(kept_arena(), arguments, &output), right = 0, shown = 0;
    const char *ending = status < 0 ? keep_text("%s", tw_last_error()) : NULL;
    if (status == EXIT_TIMED_OUT) ending = keep_text("it was stopped after %s s", values[SECONDS].text);
    for (char *rest = keep_text("%s", output); rest;) {
        const char *line = strsep(&rest, "\n");
        if (starts_with_verdict(line, RIGHT_RESULT))
            right++;
        else if (*line && !starts_with_verdict(line, REFUSED) && shown++ < MOST_SHOWN_LINES)
            details = keep_text("%s    %s\n", details, printable(line, "\r"));
    }
    /* With no compiler, say, nothing has been tried, and so nothing has failed. */
    tw_check_verdict verdict = status == EXIT_RIGHT && right                      ? TW_PASSED
                               : status == EXIT_RIGHT || status == EXIT_BAD_INPUT ? TW_NOT_CHECKED
                                                                                  : TW_FAILED;
    static const char *const names[] = {[TW_NOT_CHECKED] = "not run", [TW_PASSED] = "passed", "FAILED"};
    printf("%-20s %-8s %5d right, in %.0f s\n%s", family, names[verdict], right, tw_seconds() - start, details);
    if (ending) printf("    %s\n", ending);
    fflush(stdout);
    return verdict;
}

static tw_status check_in_children(const cli_value *values, const tw_device *device, int *exit_status) {
    /* Naming the tier makes a card take its unproven kernels. */
    const char *name = tw_awaits_checks(device) ? keep_text("%s:%s", device->name, device->target.name) : device->name;
    const char *path = device->backend->allocate ? tw_checks_path(device, kept_arena()) : NULL;
    printf("tilewave %s on %s: %s (%s, %d %s)\n", tw_version(), device->name, device->model,
           tw_device_target(device).name, tw_device_target(device).sms,
           device->compiler ? "multiprocessors" : "threads");
    fflush(stdout);
    for (int i = 0; operation_at(i); i++) {
        const char *family = operation_at(i)->name;
        if (!is_chosen(values, family)) continue;
        tw_check_verdict verdict = check_family(values, name, family);
        if (verdict != TW_PASSED && *exit_status != EXIT_WRONG)
            *exit_status = verdict == TW_FAILED ? EXIT_WRONG : EXIT_BAD_INPUT;
        if (path && verdict != TW_NOT_CHECKED) TRY(tw_check_add(device, family, verdict == TW_PASSED));
    }
    if (path) printf("The verdicts are in %s.\n", path);
    if (!path && tw_awaits_checks(device)) printf("Records are turned off, so plans will not know of this check.\n");
    if (*exit_status == EXIT_WRONG) printf("Please send us this report.\n");
    return TW_OK;
}

tw_status check_device(cli_words given, int *exit_status) {
    cli_value values[FIELDS] = {0};
    for (int at = 0, field = 0; at < given.count;) TRY(take_flag(given, &at, check_fields, values, &field));
    complete_values(check_fields, values);
    if (!(values[SECONDS].number > 0)) return fail("--seconds is %s; it must be above 0", values[SECONDS].text);
    for (char *rest = keep_text("%s", values[FAMILIES].text); rest;) {
        const char *pattern = trim(strsep(&rest, ","));
        int i = 0;
        while (operation_at(i) && !matches_pattern(pattern, operation_at(i)->name)) i++;
        if (!operation_at(i)) return fail("--only: no operator is called '%s'; `tilewave --help` lists them", pattern);
    }
    tw_device *device = NULL;
    tw_device_info info = {.struct_size = sizeof info};
    TRY(tw_device_open(values[CHECKED_DEVICE].text, &device));
    TRY(tw_device_get_info(device, &info));
    if (device->compiler && !device->backend->launch)
        return fail("%s only compiles, so it cannot be checked", info.name);
    return values[CHILD].integer ? check_here(values, &info, exit_status)
                                 : check_in_children(values, device, exit_status);
}
