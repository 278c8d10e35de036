/* The `tilewave` program: its commands and their help. */
#include "commands.h"
#include "output/output.h"

#include <errno.h>
#include <string.h>

static tw_status list_devices(cli_words given, int *exit_status) {
    (void)exit_status;
    cli_value options[OPTION_COUNT] = {0};
    TRY(parse_flags(given, options, NULL, NULL));
    tw_device *devices[64];
    int32_t count = 1;
    TRY(options[DEVICE].text ? tw_device_open(options[DEVICE].text, devices)
                             : tw_device_list(devices, COUNT(devices), &count));
    for (int i = 0; i < count && i < COUNT(devices); i++) {
        tw_device_info info = {.struct_size = sizeof info};
        TRY(tw_device_get_info(devices[i], &info));
        (options[JSON].integer ? print_device_json : print_device)(&info);
    }
    return TW_OK;
}

/* An operator's flags override every row. */
static tw_status read_tables(cli_words given, cli_value *options, cli_rows *list) {
    cli_words others = {0}, overrides = {0};
    TRY(parse_flags(given, options, NULL, &others));
    complete_values(option_fields, options);
    for (int i = 0; i < others.count; i++) {
        if (strncmp(others.items[i], "--", 2) == 0)
            add_word(&overrides, others.items[i]);
        else
            TRY(read_rows(others.items[i], list));
    }
    for (int i = 0; i < list->count; i++) TRY(parse_flags(overrides, options, &list->items[i], NULL));
    return list->count ? TW_OK : fail("name a table, or - for standard input");
}

static tw_status run_tables(cli_words given, int *exit_status) {
    cli_value options[OPTION_COUNT] = {0};
    cli_rows list = {0};
    TRY(read_tables(given, options, &list));
    return profile_rows(options, list, RUNNING, exit_status);
}

static tw_status tune_tables(cli_words given, int *exit_status) {
    cli_value options[OPTION_COUNT] = {[ALL] = {"true", .integer = 1}};
    cli_rows list = {0};
    TRY(read_tables(given, options, &list));
    if (options[INSTANCE].text) return fail("tune compares instances, so it takes no --instance");
    return profile_rows(options, list, TUNING, exit_status);
}

static tw_status compile_tables(cli_words given, int *exit_status) {
    const char *suffix = given.count ? strrchr(given.items[0], '.') : NULL;
    if (suffix && strcmp(suffix, ".c") == 0) return compile_kernel(given, exit_status);
    cli_value options[OPTION_COUNT] = {0};
    cli_rows list = {0};
    TRY(read_tables(given, options, &list));
    if (!options[ARCH].text) return fail("compile needs --arch, such as --arch sm90");
    return profile_rows(options, list, COMPILING, exit_status);
}

static tw_status run_problem(cli_words given, int *exit_status) {
    cli_value options[OPTION_COUNT] = {0};
    cli_rows list = {0};
    TRY(parse_command(given, options, &list));
    complete_values(option_fields, options);
    return profile_rows(options, list, RUNNING, exit_status);
}

typedef struct command {
    const char *name, *arguments, *help;
    tw_status (*run)(cli_words given, int *exit_status); /* NULL if it states a problem */
} command;

static const command commands[] = {
    {"run", "TABLE...", "verify and time every row of tables, or of files of command lines", run_tables},
    {"tune", "TABLE...", "time every instance, and record the best right one for later plans", tune_tables},
    {"compile", "TABLE... --arch ARCH", "fill the kernel cache, or with --pack write a pack; needs no GPU",
     compile_tables},
    {"compile", "FILE.c --arch ARCH", "report the registers, spills and shared memory of your own kernel",
     compile_tables},
    {"check", "", "verify every family of kernels on this device; a new GPU then uses its fastest", check_device},
    {"layout", "[ATOM] [--svg]", "draw which thread holds which element; with no atom, list them", draw_layout},
    {"ck", "ARGUMENTS", "run a ckProfiler line: gemm or grouped_conv_fwd", NULL},
    {"miopen", "ARGUMENTS", "run an MIOpenDriver line: a convolution, a norm, softmax or pooling", NULL},
    {"devices", "", "list the devices", list_devices},
};

static void print_fields(const char *title, const cli_field *fields, int first, int end) {
    printf("%s", title);
    for (const cli_field *field = fields + first; field < fields + end; field++) {
        printf("  %-18s %s", flag_of(field->name), field->help);
        if (field->may_be_range) printf("; may be a range such as 1..64");
        if (field->fallback) printf("; default: %s", field->fallback);
        printf("%s\n", field->is_required ? " (required)" : "");
    }
}

static void print_help(const cli_operation *chosen) {
    if (chosen) {
        printf("usage: tilewave %s FLAGS: %s, verify the result and time it\n", chosen->name, chosen->schema->help);
        print_fields("\nThe problem:\n", chosen->fields, SHARED_FIELD_COUNT, count_fields(chosen->fields));
        print_fields("", chosen->fields, 0, SHARED_FIELD_COUNT);
        for (const char *const *example = chosen->schema->examples; *example; example++)
            printf("%s  tilewave %s %s\n", example == chosen->schema->examples ? "\nFor example:\n" : "", chosen->name,
                   *example);
    } else {
        printf("usage: tilewave COMMAND [FLAGS]\n\nCommands:\n");
        for (int i = 0; operation_at(i); i++)
            printf("  %-30s %s\n", keep_text("%s FLAGS", operation_at(i)->name), operation_at(i)->schema->help);
        for (int i = 0; i < COUNT(commands); i++)
            printf("  %-30s %s\n", keep_text("%s %s", commands[i].name, commands[i].arguments), commands[i].help);
        printf("\n`tilewave gemm --help` lists an operator's flags, which are also the columns of its tables.\n");
    }
    print_fields("\nCommon flags:\n", option_fields, 0, OPTION_COUNT);
    printf("\nExit status: 0 right, 1 a wrong result or a fault, 2 bad input.\n");
}

static tw_status dispatch(cli_words given, int *exit_status) {
    const char *name = given.count ? given.items[0] : "";
    const cli_operation *operation = find_operation(name);
    if (strcmp(name, "--version") == 0) {
        printf("tilewave %s\n", tw_version());
        return TW_OK;
    }
    bool wants_help = strcmp(name, "help") == 0 || strcmp(name, "-h") == 0;
    for (int i = 0; i < given.count; i++) wants_help |= strcmp(given.items[i], "--help") == 0;
    if (wants_help && strcmp(name, "layout") == 0) {
        print_fields("usage: tilewave layout [ATOM] FLAGS\n\n", layout_fields, 0, count_fields(layout_fields));
        return TW_OK;
    }
    if (wants_help && strcmp(name, "check") == 0) {
        print_fields("usage: tilewave check FLAGS\n\n", check_fields, 0, count_fields(check_fields));
        return TW_OK;
    }
    if (wants_help) {
        print_help(operation);
        if (strcmp(name, "compile") == 0)
            print_fields("\nFor FILE.c, these instead:\n", kernel_fields, 0, count_fields(kernel_fields));
        return TW_OK;
    }
    if (!given.count) return fail("name a command; `tilewave --help` lists them");
    cli_words rest = {given.items + 1, given.count - 1};
    if (states_problem(name)) return run_problem(given, exit_status);
    for (int i = 0; i < COUNT(commands); i++)
        if (strcmp(name, commands[i].name) == 0) return commands[i].run(rest, exit_status);
    return fail("there is no command '%s'; `tilewave --help` lists them", name);
}

int main(int argc, char **argv) {
    int exit_status = EXIT_RIGHT;
    const char **words = start_program(&argc, argv);
    program_name = words[0];
    tw_status status = dispatch((cli_words){words + 1, argc - 1}, &exit_status);
    if (status == TW_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = fail("the results could not be written: %s", strerror(errno));
    if (status != TW_OK) {
        print_note("%s", failure_message(status));
        exit_status = exit_status_of(status);
    }
    release_kept();
    return exit_status;
}
