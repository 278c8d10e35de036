/* Taking rows through planning, measuring and printing. */
#include "commands.h"
#include "output/output.h"

#include <tilewave/embed.h>

#include <math.h>
#include <string.h>

static tw_status select_rows(const char *only, cli_rows *list) {
    bool *is_wanted = keep(list->count, sizeof(bool));
    for (char *rest = keep_text("%s", only); rest;) {
        const char *pattern = trim(strsep(&rest, ","));
        bool is_found = false;
        for (int i = 0; i < list->count; i++) {
            const char *name = name_of(&list->items[i]);
            if (strcmp(pattern, name) == 0 || matches_pattern(pattern, name)) is_found = is_wanted[i] = true;
        }
        if (!is_found) return fail("--only: no row is called '%s'", pattern);
    }
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if (is_wanted[i]) list->items[kept++] = list->items[i];
    list->count = kept;
    return TW_OK;
}

static tw_status check_options(const cli_value *options) {
    if (options[INSTANCE].text && (options[ALL].integer || options[TOP].text))
        return fail("--instance names one instance, so it cannot go with --all or --top");
    if (!options[ARCH].text && (options[SMS].text || options[STRICT].integer))
        return fail("--sms and --strict need --arch");
    return options[JSON].integer && options[CSV].integer ? fail("choose one of --json and --csv") : TW_OK;
}

enum { MAX_DEVICES = 64 };

/* The one of --device, or an offline one for each entry of --arch. */
static tw_status open_devices(const cli_value *options, tw_device **devices, int *count) {
    const char *sms = options[SMS].text;
    if (!options[ARCH].text) return tw_device_open(options[DEVICE].text, &devices[(*count)++]);
    for (char *rest = keep_text("%s", options[ARCH].text); rest;) {
        const char *arch = strsep(&rest, ",; ");
        if (!*arch && (rest || *count)) continue;
        if (*count == MAX_DEVICES) return fail("--arch has more than %d entries", MAX_DEVICES);
        bool takes_sms = sms && !strchr(arch, ':');
        TRY(tw_device_open(keep_text("offline:%s%s%s", arch, takes_sms ? ":" : "", takes_sms ? sms : ""),
                           &devices[(*count)++]));
    }
    return TW_OK;
}

static tw_status open_setup(const cli_value *options, tw_device *device, cli_rows list, cli_setup *opened) {
    *opened = (cli_setup){.options = options, .device = device, .info.struct_size = sizeof opened->info};
    TRY(tw_device_get_info(opened->device, &opened->info));
    bool is_simulated = strncmp(opened->info.name, "sim:", 4) == 0; /* its time says nothing of a GPU's */
    opened->is_timed = options[TIME_MS].number > 0 && !options[ARCH].text && !is_simulated;
    if (opened->is_timed) opened->peaks = find_peaks(options, &opened->info);
    opened->name_width = (int)strlen("name");
    for (int i = 0; i < list.count; i++)
        opened->name_width = (int)larger(opened->name_width, (int64_t)strnlen(name_of(&list.items[i]), 40));
    return TW_OK;
}

/* Fastest first; the rest keep their order, which is by estimate. */
static void rank_trials(cli_job *job) {
    for (int i = 1; i < job->count; i++) {
        cli_trial moved = job->trials[i];
        int at = i;
        for (; at > 0 && !isnan(moved.seconds) && !(job->trials[at - 1].seconds <= moved.seconds); at--)
            job->trials[at] = job->trials[at - 1];
        job->trials[at] = moved;
    }
}

/* Only right instances have a time. */
static void record_best(cli_job *job) {
    cli_trial *best = &job->trials[0];
    if (isnan(best->seconds)) return;
    tw_status status = tw_plan_record(best->plan, best->seconds);
    best->is_recorded = status == TW_OK;
    if (status != TW_OK) fail_trial(best, status);
}

/* A wrong result outranks a refusal. Returns whether the device still works. */
static bool tally(const cli_job *job, int *exit_status) {
    bool device_works = true;
    for (const cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        if (trial->verdict == REFUSED && *exit_status == EXIT_RIGHT) *exit_status = EXIT_BAD_INPUT;
        if (trial->verdict == WRONG_RESULT || trial->verdict == SLOW_CODE || trial->verdict == FAULT)
            *exit_status = EXIT_WRONG;
        device_works &= trial->status != TW_DEVICE_ERROR;
    }
    return device_works;
}

typedef struct session {
    cli_purpose purpose;
    cli_rows list;
    cli_report report;
    int device_count, devices_done;
    int *exit_status;
} session;

/* Returns whether the device still works. */
static bool finish_job(session *whole, const cli_setup *setup, cli_job *job) {
    const cli_value *options = setup->options;
    if (!options[ARCH].text) measure_job(setup, job);
    rank_trials(job);
    if (whole->purpose == TUNING) record_best(job);
    hide_progress();
    if (whole->purpose == CHECKING)
        print_checked(job);
    else
        (options[JSON].integer ? print_job_json : options[CSV].integer ? print_job_csv : print_job)(setup, job);
    fflush(stdout);
    if (whole->report.path) add_to_report(&whole->report, setup, job);
    return tally(job, whole->exit_status);
}

/* Rows are planned a batch at a time: every processor compiles, and none does while a row is timed. */
static tw_status profile_device(session *whole, const cli_setup *setup) {
    const cli_value *options = setup->options;
    const cli_rows *list = &whole->list;
    int batch = processor_count() * (options[ARCH].text ? 8 : 1);
    int before = whole->devices_done++ * list->count, total = whole->device_count * list->count;
    cli_job *jobs = keep(batch, sizeof *jobs);
    bool device_works = true;
    tw_status status = TW_OK;
    for (int first = 0; first < list->count && device_works && status == TW_OK; first += batch) {
        int count = (int)smaller(batch, list->count - first);
        show_progress(keep_text("compiling for %s", setup->info.arch), before + first, total);
        plan_jobs(setup, list->items + first, jobs, count);
        if (whole->purpose == COMPILING && !options[PACK].text) status = tw_device_save_kernels(setup->device);
        for (cli_job *job = jobs; job < jobs + count; destroy_plans(job++)) {
            if (!device_works || status != TW_OK) continue;
            show_progress(name_of(&job->work.row), before + first + (int)(job - jobs), total);
            device_works = finish_job(whole, setup, job);
        }
    }
    hide_progress();
    if (!device_works) print_note("nothing more can run after a device fault");
    return status;
}

static tw_status write_pack(const char *path, tw_device *const *devices, int count, int exit_status) {
    if (exit_status != EXIT_RIGHT) {
        print_note("%s is not written, as not every row compiled; --only picks rows", path);
        return TW_OK;
    }
    TRY(tw_write_pack(devices, count, path));
    print_note("wrote %s", path);
    return TW_OK;
}

tw_status profile_rows(const cli_value *options, cli_rows list, cli_purpose purpose, int *exit_status) {
    TRY(check_options(options));
    if (options[ONLY].text) TRY(select_rows(options[ONLY].text, &list));
    session whole = {purpose, list, .exit_status = exit_status};
    tw_device *devices[MAX_DEVICES];
    cli_setup setup = {0};
    const char *pack = options[PACK].text;
    TRY(open_devices(options, devices, &whole.device_count));
    if (options[REPORT].text && whole.device_count > 1) return fail("--report takes one architecture");
    for (int i = 0; i < whole.device_count; i++) {
        TRY(open_setup(options, devices[i], list, &setup));
        if (purpose == TUNING && !setup.is_timed)
            return fail("tune needs times: a real device, no --arch, and --time-ms above 0");
        if (pack && purpose != COMPILING) TRY(tw_device_load_pack(devices[i], pack));
        if (options[REPORT].text) TRY(start_report(options[REPORT].text, &whole.report));
        if (options[CSV].integer && i == 0) print_heading_csv();
        if (!options[CSV].integer && !options[JSON].integer && purpose != CHECKING) print_heading(&setup);
        TRY(profile_device(&whole, &setup));
    }
    if (pack && purpose == COMPILING) TRY(write_pack(pack, devices, whole.device_count, *exit_status));
    if (list.has_refusals && *exit_status == EXIT_RIGHT) *exit_status = EXIT_BAD_INPUT;
    return whole.report.path ? write_report(&whole.report, &setup) : TW_OK;
}
