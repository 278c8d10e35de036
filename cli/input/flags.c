#include "input/input.h"

#include <inttypes.h>
#include <string.h>

const cli_field option_fields[] = {
    [DEVICE] = {"device", TEXT, "auto, cpu, cuda[:N], hip[:N] or sim:ARCH", "auto"},
    [ARCH] = {"arch", TEXT, "compile for these architectures, and run nothing: sm90, or sm80,sm90:114"},
    [SMS] = {"sms", INTEGER, "with --arch: the multiprocessors of the device to plan for", .least = 1},
    [PACK] = {"pack", TEXT, "a kernel pack: compile writes it, and other commands load it"},
    [ALL] = {"all", SWITCH, "every instance that can serve, ranked"},
    [TOP] = {"top", INTEGER, "only this many instances, the best by estimate", .least = 1},
    [INSTANCE] = {"instance", TEXT, "this instance, instead of the plan's choice"},
    [ONLY] = {"only", TEXT, "only the rows with these names: NAME,NAME; * matches any text"},
    [MAX_SMS] = {"max_sms", INTEGER, "multiprocessors (on the CPU, threads) to occupy at most", .least = 1},
    [MAX_WORKSPACE] = {"max_workspace", INTEGER, "bytes of workspace to use at most"},
    [NO_COMPILE] = {"no_compile", SWITCH, "use only kernels that are in the pack or the cache"},
    [BATCH_INVARIANT] = {"batch_invariant", SWITCH, "give a row or a sequence the same bits in any batch"},
    [PACKED_WEIGHTS] = {"packed_weights", SWITCH, "on the CPU: pack b or w once, ahead of the timed runs"},
    [TIME_MS] = {"time_ms", NUMBER, "milliseconds to spend timing each instance; 0 only verifies", "10"},
    [SAMPLES] = {"samples", INTEGER, "elements of each output to verify; default: by their cost", .least = 1},
    [PEAK_TFLOPS] = {"peak_tflops", NUMBER, "the roofline's compute rate, instead of the device's"},
    [PEAK_GBPS] = {"peak_gbps", NUMBER, "the roofline's memory rate, instead of the device's"},
    [STRICT] = {"strict", SWITCH, "with --arch: fail on a spill, a stack frame or serialised matrix instructions"},
    [EXPLAIN] = {"explain", SWITCH, "print the views, the choice, and why each other instance was refused"},
    [EMIT] = {"emit", SWITCH, "print the source that was compiled"},
    [JSON] = {"json", SWITCH, "print one JSON object a line"},
    [CSV] = {"csv", SWITCH, "print CSV"},
    [REPORT] = {"report", TEXT, "also write FILE.html, a page with the table and a roofline plot"},
    [OPTION_COUNT] = {0},
};

void add_word(cli_words *list, const char *word) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = word;
}

void add_flag(cli_words *list, const char *name, const int64_t *integers, int count) {
    const char *flag = flag_of(name);
    for (int i = 0; i < count; i++) flag = keep_text("%s%c%" PRId64, flag, i ? 'x' : '=', integers[i]);
    add_word(list, flag);
}

static tw_status unknown_flag(const char *name, const cli_row *problem) {
    const char *nearest = problem ? nearest_field(problem->operation->fields, name) : NULL;
    if (!nearest) nearest = nearest_field(option_fields, name);
    if (nearest) return fail("there is no flag --%s; did you mean %s?", name, flag_of(nearest));
    return fail("there is no flag --%s here; --help lists them", name);
}

static const cli_field *fields_with(const char *name, const cli_row *problem, bool of_any_operation) {
    if (find_field(option_fields, name) >= 0) return option_fields;
    for (int i = 0; operation_at(i); i++)
        if ((problem ? problem->operation == operation_at(i) : of_any_operation) &&
            find_field(operation_at(i)->fields, name) >= 0)
            return operation_at(i)->fields;
    return NULL;
}

tw_status parse_flags(cli_words given, cli_value *options, cli_row *problem, cli_words *others) {
    for (int at = 0; at < given.count; at++) {
        const char *word = given.items[at];
        if (strncmp(word, "--", 2) != 0) {
            if (!others || (word[0] == '-' && word[1])) return fail("'%s' is not a flag; flags start with --", word);
            add_word(others, word);
            continue;
        }
        char *after_equals = keep_text("%s", word + 2);
        const char *name = strsep(&after_equals, "="), *text = after_equals;
        const cli_field *fields = fields_with(name, problem, others != NULL);
        if (!fields) return unknown_flag(name, problem);
        int index = find_field(fields, name);

        if (!text && fields[index].kind == SWITCH) text = "true";
        if (!text && at + 1 < given.count && strncmp(given.items[at + 1], "--", 2) != 0) text = given.items[++at];
        if (!text) return fail("--%s needs a value: %s", name, fields[index].help);
        if (fields != option_fields && !problem) {
            add_word(others, keep_text("--%s=%s", name, text));
            continue;
        }
        cli_value *values = fields == option_fields ? options : problem->values;
        if (parse_value(&fields[index], text, &values[index]))
            return fail("--%s: %s", name, failure_message(BAD_INPUT));
    }
    return TW_OK;
}
