/* The differential sweep: seeded random GEMMs and convolutions, element by element against the references. */
#include "core/system.h"
#include "device/device.h"
#include "ops/conv/conv.h"
#include "ops/gemm/gemm.h"
#include "plan/plan.h"
#include "support/check.h"
#include "support/draw.h"
#include "support/stress.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: test_sweep [--OPTION VALUE]...\n"
    "  --device NAME     default cpu\n"
    "  --seed N          default 1\n"
    "  --count N         random structures to run, each on a random instance; a compile each (default 300)\n"
    "  --instances N     instead, run every instance on N structures that it serves, starting with ragged sizes\n"
    "                    (six times as many with TILEWAVE_TEST_FULL)\n"
    "  --sizes N         to run of each structure (default 4; with TILEWAVE_TEST_FULL, 1 means 2)\n"
    "  --shard I/N       run only every Nth structure, from the Ith (0 to N-1)\n"
    "  --dtypes A,B      only these input types\n"
    "  --operator WORD   only gemm, grouped, conv, transposed, gradient, padded (not with zeros), prologue or ranged\n"
    "  --match TEXT      only instances whose name contains it\n"
    "  --work N          millions of products in one problem, at most (default 2, or 24 with --instances)\n"
    "  --repeats N       further runs of each problem, which must give the same bits (default: support/stress.h)\n"
    "  --case S:Z        run only size Z of structure S, on the instance that --instance names\n"
    "  --verbose 1       print each problem before it runs\n";

enum { SEARCHED_STRUCTURES = 4000, MOST_INSTANCES = 1024, NAME_BYTES = 96 };

static struct {
    const char *device, *shard, *dtypes, *only, *match, *only_case, *instance;
    int seed, count, instances, sizes, work, repeats, verbose;
} settings = {.device = "cpu", .shard = "0/1", .match = "", .seed = 1, .count = 300, .sizes = 4, .repeats = -1};

static tw_device *device;
static int shard, shard_count, jobs, problems;

static bool read_settings(int count, char **words) {
    const struct {
        const char *flag, **text;
        int *number;
    } flags[] = {
        {"--device", &settings.device, NULL},     {"--shard", &settings.shard, NULL},
        {"--dtypes", &settings.dtypes, NULL},     {"--operator", &settings.only, NULL},
        {"--match", &settings.match, NULL},       {"--case", &settings.only_case, NULL},
        {"--instance", &settings.instance, NULL}, {"--seed", NULL, &settings.seed},
        {"--count", NULL, &settings.count},       {"--instances", NULL, &settings.instances},
        {"--sizes", NULL, &settings.sizes},       {"--work", NULL, &settings.work},
        {"--repeats", NULL, &settings.repeats},   {"--verbose", NULL, &settings.verbose},
    };
    for (int i = 1; i < count; i += 2) {
        int flag = 0;
        while (flag < TW_COUNT(flags) && strcmp(flags[flag].flag, words[i]) != 0) flag++;
        if (flag == TW_COUNT(flags) || i + 1 == count) return false;
        char *end = NULL;
        if (flags[flag].text) *flags[flag].text = words[i + 1];
        if (flags[flag].number) *flags[flag].number = (int)strtol(words[i + 1], &end, 10);
        if (end && *end) return false;
    }
    if (tw_environment("TILEWAVE_TEST_FULL")) {
        settings.instances *= 6;
        if (settings.sizes == 1) settings.sizes = 2;
    }
    if (!settings.work) settings.work = settings.instances ? 24 : 2;
    return true;
}

static bool read_pair(const char *text, char separator, int *first, int *second) {
    char *end = NULL;
    *first = (int)strtol(text, &end, 10);
    if (*end != separator) return false;
    *second = (int)strtol(end + 1, &end, 10);
    return !*end;
}

static drawn_trial draw(int structure, int size) {
    drawn_trial drawn = draw_trial((uint64_t)settings.seed, structure, size, settings.work * 1e6);
    drawn.test.repeats = settings.repeats < 0 ? stress_repeats : settings.repeats;
    return drawn;
}

static bool is_wanted(const trial *test) {
    bool is_conv = test->conv.struct_size;
    const tw_conv_problem *conv = &test->conv;
    const char *const words[] = {
        is_conv ? "conv" : "gemm",
        test->gemm.group_offsets.dtype ? "grouped" : "",
        conv->kind == TW_CONV_TRANSPOSED        ? "transposed"
        : conv->kind == TW_CONV_FILTER_GRADIENT ? "gradient"
                                                : "",
        conv->padding_mode ? "padded" : "",
        test->n.is_set || test->k.is_set || test->size[0].is_set || test->size[1].is_set ? "ranged" : "",
        conv->prologue_x || conv->prologue_w || test->gemm.prologue_a || test->gemm.prologue_b ? "prologue" : "",
    };
    bool is_named = !settings.only;
    for (int i = 0; i < TW_COUNT(words) && !is_named; i++) is_named = strcmp(words[i], settings.only) == 0;
    if (!is_named) return false;
    char list[256], name[32];
    snprintf(list, sizeof list, ",%s,", settings.dtypes ? settings.dtypes : "");
    snprintf(name, sizeof name, ",%s,", tw_dtype_name(is_conv ? test->conv.x.dtype : test->gemm.a.dtype));
    return !settings.dtypes || strstr(list, name);
}

typedef struct instance_list {
    int count, serving; /* those that serve come first */
    char names[TW_MAX_CHOICES][NAME_BYTES];
} instance_list;

/* The matching instances of those that tw_plan_candidate would list, asked of the operator so as to compile nothing. */
static void list_instances(drawn_trial *drawn, instance_list *list) {
    list->count = list->serving = 0;
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    const tw_schema *schema = drawn->test.conv.struct_size ? &tw_conv_schema : &tw_gemm_schema;
    if (device->compiler && CHECK_OK(tw_schema_task(schema, trial_problem(&drawn->test), &task))) {
        tw_target target = device->target;
        if (drawn->max_sms && drawn->max_sms < target.sms) target.sms = drawn->max_sms;
        tw_choice choices[TW_MAX_CHOICES];
        int64_t largest[TW_MAX_VARIABLES];
        for (int i = 0; i < TW_MAX_VARIABLES; i++) largest[i] = task.variables[i].max;
        int count = task.op->assess(&task, &target, largest, choices);
        for (int refused = 0; refused < 2; refused++) {
            list->serving = list->count;
            for (int i = 0; i < count; i++)
                if ((choices[i].refusal != NULL) == refused && strstr(choices[i].name, settings.match))
                    snprintf(list->names[list->count++], NAME_BYTES, "%s", choices[i].name);
        }
    }
    tw_arena_free(&arena);
}

static bool serves(const instance_list *list, const char *instance) {
    for (int i = 0; i < list->serving; i++)
        if (strcmp(list->names[i], instance) == 0) return true;
    return false;
}

static void print_case(int structure, int size, const char *instance, const drawn_trial *drawn) {
    fprintf(stderr, "  test_sweep --device %s --seed %d --work %d --case %d:%d%s%s\n", settings.device, settings.seed,
            settings.work, structure, size, instance ? " --instance " : "", instance ? instance : "");
    trial_print(stderr, &drawn->test);
}

static bool run_case(int structure, int size, const char *instance) {
    drawn_trial drawn = draw(structure, size);
    if (settings.verbose) print_case(structure, size, instance, &drawn);
    tw_plan_options options = {.struct_size = sizeof options, .max_sms = drawn.max_sms, .instance = instance};
    tw_plan *plan = NULL;
    bool passes = CHECK_OK(trial_plan(device, &drawn.test, &options, &plan)) &&
                  (only_compiles(device) || trial_run_plan(device, &drawn.test, plan));
    if (!passes) print_case(structure, size, instance, &drawn);
    if (!passes && plan) fprintf(stderr, "  on %s, with max_sms %d\n", tw_plan_instance(plan), drawn.max_sms);
    tw_plan_destroy(plan);
    problems++;
    if (tw_device_synchronize(device, NULL) != TW_OK) exit(check_finish() | 1); /* a fault spoils all that follows */
    return passes;
}

/* Sizes that the instance refuses get the default one. */
static void run_structure(int structure, const char *instance) {
    if (jobs++ % shard_count != shard) return;
    for (int size = 0; size < settings.sizes; size++) {
        instance_list list;
        drawn_trial drawn = draw(structure, size);
        list_instances(&drawn, &list);
        bool is_served = instance && serves(&list, instance);
        if (!is_served && (settings.instances || *settings.match)) continue;
        if (!run_case(structure, size, is_served ? instance : NULL)) return;
    }
}

static void sweep_structures(void) {
    for (int structure = 0; jobs < settings.count && structure < 1000 * settings.count; structure++) {
        instance_list list;
        drawn_trial drawn = draw(structure, 0);
        if (!is_wanted(&drawn.test)) continue;
        list_instances(&drawn, &list);
        if (!list.serving && *settings.match) continue;
        bool is_pinned = list.serving && (drawn.choice % 8 || *settings.match);
        run_structure(structure, is_pinned ? list.names[drawn.choice / 8 % (uint64_t)list.serving] : NULL);
    }
}

/* Each operator's instances count apart. One structure takes only a few instances, so that they see many.
 * The shortest sweep counts NAME+staged as NAME, which is the same kernel behind a copy. */
static void sweep_instances(void) {
    static struct {
        char name[NAME_BYTES];
        int runs[2];
    } seen[MOST_INSTANCES];
    int seen_count = 0;
    for (int structure = 0; structure < SEARCHED_STRUCTURES; structure++) {
        instance_list list;
        drawn_trial drawn = draw(structure, 0);
        if (!is_wanted(&drawn.test)) continue;
        list_instances(&drawn, &list);
        for (int i = 0, taken = 0; i < list.count; i++) {
            int at = 0;
            char name[NAME_BYTES];
            memcpy(name, list.names[i], NAME_BYTES);
            if (settings.instances == 1) name[strcspn(name, "+")] = 0;
            while (at < seen_count && strcmp(seen[at].name, name) != 0) at++;
            if (!CHECK(at < MOST_INSTANCES)) return;
            if (at == seen_count) memcpy(seen[seen_count++].name, name, NAME_BYTES);
            int *runs = &seen[at].runs[drawn.test.conv.struct_size != 0];
            if (i >= list.serving || *runs == settings.instances || taken == 2) continue;
            ++*runs;
            taken++;
            run_structure(structure, list.names[i]);
        }
    }
    bool is_filtered = settings.dtypes || settings.only;
    int covered = 0;
    for (int i = 0; i < seen_count; i++) {
        bool has_run = seen[i].runs[0] || seen[i].runs[1];
        covered += has_run;
        CHECK_THAT(has_run || is_filtered, "%s serves no problem that support/draw.c draws", seen[i].name);
    }
    printf("%d of %d instances, in %d structures over all shards\n", covered, seen_count, jobs);
}

int main(int count, char **words) {
    int structure = 0, size = 0;
    if (!read_settings(count, words) || !read_pair(settings.shard, '/', &shard, &shard_count) || shard < 0 ||
        shard >= shard_count || (settings.only_case && !read_pair(settings.only_case, ':', &structure, &size))) {
        fputs(usage, stderr);
        return 2;
    }
    tw_status opened = tw_device_open(settings.device, &device);
    if (opened == TW_NO_DEVICE) return check_skip(tw_last_error());
    if (!CHECK_OK(opened)) return check_finish();
    stress_begin(device);

    if (settings.only_case)
        run_case(structure, size, settings.instance);
    else if (settings.instances)
        sweep_instances();
    else
        sweep_structures();
    tw_cache_counters kernels = {.struct_size = sizeof kernels};
    CHECK_OK(tw_cache_get_counters(&kernels));
    printf("%d problems on %s, %d kernels compiled\n", problems, settings.device, (int)kernels.compiled);
    return check_finish();
}
