/* Printing results, for people or as JSON. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "profile/profile.h"

#include <stdio.h>

extern const char *const verdict_names[];

/* Rates follow from a trial's time, and are NAN without one. */
typedef struct cli_rates {
    double tflops, gbps;
} cli_rates;

cli_rates rates_of(const cli_workload *work, const cli_trial *trial);

/* The row's name, or its operation's. */
const char *name_of(const cli_row *problem);

/* What tw_plan_explain says. */
const char *explanation_of(const tw_plan *plan);

/* ---- text.c ---- */

void print_heading(const cli_setup *setup, int name_width);
void print_job(const cli_setup *setup, const cli_job *job, int name_width);
void print_device(const tw_device_info *info);

/* ---- json.c: one object a line ---- */

void print_job_json(const cli_setup *setup, const cli_job *job);
void print_device_json(const tw_device_info *info);

#endif
