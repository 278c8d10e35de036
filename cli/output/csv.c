#include "output/output.h"

#include <math.h>
#include <string.h>

/* Quoted, and with an apostrophe before what a spreadsheet would run as a formula. */
static void print_cell(const char *text, char end) {
    if (text) {
        printf("\"%s", *text && strchr("=+-@\t\r", *text) ? "'" : "");
        for (text = printable(text, "\n\t"); *text; text++) printf("%s%c", *text == '"' ? "\"" : "", *text);
        putchar('"');
    }
    putchar(end);
}

void print_heading_csv(void) {
    printf("name,instance,verdict,is_default,time_us,estimate_us,tflops,gbps,roofline,error,message,command\n");
}

void print_job_csv(const cli_setup *setup, const cli_job *job) {
    for (const cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        cli_rates reached = rates_of(setup, &job->work, trial);
        const double figures[] = {trial->seconds * 1e6, trial->estimated_seconds * 1e6,
                                  reached.tflops,       reached.gbps,
                                  reached.roofline,     trial->error};
        print_cell(name_of(&job->work.row), ',');
        print_cell(trial->instance, ',');
        printf("%s,%s,", verdict_names[trial->verdict], trial->is_default ? "true" : "false");
        for (int i = 0; i < COUNT(figures); i++) printf("%s,", isnan(figures[i]) ? "" : keep_text("%.6g", figures[i]));
        print_cell(trial->message, ',');
        print_cell(command_of(&job->work.row), '\n');
    }
}
