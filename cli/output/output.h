/* Printing results, for people or as JSON. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "profile/profile.h"

#include <stdio.h>

extern const char *const verdict_names[];

/* Rates follow from a trial's time, and are NAN without one. */
typedef struct cli_rates {
    double tflops, gbps;
    double roofline; /* the share of the rate that the peaks allow, from 0 to 1 */
} cli_rates;

cli_rates rates_of(const cli_setup *setup, const cli_workload *work, const cli_trial *trial);

/* At least three significant digits, and no exponent. "-" for NAN. */
const char *figure_text(double figure);

/* The row's name, or its operation's. */
const char *name_of(const cli_row *problem);

/* What tw_plan_explain says. */
const char *explanation_of(const tw_plan *plan);

/* A bar on standard error, if that is a terminal. */
void show_progress(const char *doing, int done, int total);
void hide_progress(void);

/* ---- Standard output. Each form prints a row's results as soon as it has them. ---- */

void print_heading(const cli_setup *setup);
void print_job(const cli_setup *setup, const cli_job *job);
void print_device(const tw_device_info *info);

void print_job_json(const cli_setup *setup, const cli_job *job);
void print_device_json(const tw_device_info *info);

void print_checked(const cli_job *job); /* check.c */

void print_heading_csv(void);
void print_job_csv(const cli_setup *setup, const cli_job *job);

/* ---- The HTML report ---- */

typedef struct cli_report {
    const char *path;
    struct report_entry *entries;
    int count;
} cli_report;

/* Checks that the page can be written, before any time is spent on it. */
tw_status start_report(const char *path, cli_report *report);
void add_to_report(cli_report *report, const cli_setup *setup, const cli_job *job);
tw_status write_report(const cli_report *report, const cli_setup *setup);

#endif
