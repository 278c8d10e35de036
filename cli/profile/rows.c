/* Taking rows through planning, measuring and printing. */
#include "commands.h"
#include "output/output.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static tw_status select_rows(const char *only, cli_rows *list) {
    bool *is_wanted = keep(list->count, sizeof(bool));
    for (char *rest = keep_text("%s", only); rest;) {
        const char *pattern = trim(strsep(&rest, ","));
        bool is_found = false;
        for (int i = 0; i < list->count; i++) {
            const char *name = name_of(&list->items[i]);
            if (strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0) is_found = is_wanted[i] = true;
        }
        if (!is_found) return fail("--only: no row is called '%s'", pattern);
    }
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if (is_wanted[i]) list->items[kept++] = list->items[i];
    list->count = kept;
    return TW_OK;
}

static tw_status open_setup(const cli_value *options, cli_rows list, cli_setup *opened) {
    const char *name = options[DEVICE].text, *arch = options[ARCH].text, *sms = options[SMS].text;
    if (options[INSTANCE].text && (options[ALL].integer || options[TOP].text))
        return fail("--instance names one instance, so it cannot go with --all or --top");
    if (!arch && (sms || options[STRICT].integer)) return fail("--sms and --strict need --arch");
    if (options[JSON].integer && options[CSV].integer) return fail("choose one of --json and --csv");
    if (arch) name = keep_text("offline:%s%s%s", arch, sms ? ":" : "", sms ? sms : "");
    *opened = (cli_setup){.options = options, .info.struct_size = sizeof opened->info};
    TRY(tw_device_open(name, &opened->device));
    TRY(tw_device_get_info(opened->device, &opened->info));
    bool is_simulated = strncmp(opened->info.name, "sim:", 4) == 0; /* its time says nothing of a GPU's */
    opened->is_timed = options[TIME_MS].number > 0 && !arch && !is_simulated;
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

tw_status profile_rows(const cli_value *options, cli_rows list, bool is_tuning, int *exit_status) {
    if (options[ONLY].text) TRY(select_rows(options[ONLY].text, &list));
    cli_setup setup;
    cli_report report = {0};
    TRY(open_setup(options, list, &setup));
    if (is_tuning && !setup.is_timed) return fail("tune needs times: a real device, no --arch, and --time-ms above 0");
    if (options[REPORT].text) TRY(start_report(options[REPORT].text, &report));
    if (list.has_refusals) *exit_status = EXIT_BAD_INPUT;
    if (options[CSV].integer)
        print_heading_csv();
    else if (!options[JSON].integer)
        print_heading(&setup);

    /* Rows are planned a batch at a time: every processor compiles, and none does while a row is timed. */
    int batch = processor_count() * (options[ARCH].text ? 8 : 1);
    cli_job *jobs = allocate(batch, sizeof *jobs);
    bool device_works = true;
    for (int first = 0; first < list.count && device_works; first += batch) {
        int count = (int)smaller(batch, list.count - first);
        show_progress("compiling", first, list.count);
        plan_jobs(&setup, list.items + first, jobs, count);
        for (cli_job *job = jobs; job < jobs + count; destroy_plans(job++)) {
            if (!device_works) continue;
            show_progress(name_of(&job->work.row), first + (int)(job - jobs), list.count);
            if (!options[ARCH].text) measure_job(&setup, job);
            rank_trials(job);
            if (is_tuning) record_best(job);
            hide_progress();
            (options[JSON].integer ? print_job_json : options[CSV].integer ? print_job_csv : print_job)(&setup, job);
            fflush(stdout);
            if (report.path) add_to_report(&report, &setup, job);
            device_works = tally(job, exit_status);
        }
    }
    free(jobs);
    if (!device_works) print_note("nothing more can run after a device fault");
    return report.path ? write_report(&report, &setup) : TW_OK;
}
