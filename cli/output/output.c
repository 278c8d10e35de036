#include "output/output.h"

#include <math.h>
#include <unistd.h>

const char *const verdict_names[] = {
    [RIGHT_RESULT] = "right", [WRONG_RESULT] = "wrong", [COMPILED] = "compiled",
    [SLOW_CODE] = "slow",     [REFUSED] = "refused",    [FAULT] = "fault",
};

cli_rates rates_of(const cli_setup *setup, const cli_workload *work, const cli_trial *trial) {
    if (isnan(trial->seconds)) return (cli_rates){NAN, NAN, NAN};
    cli_rates reached = {work->flops / trial->seconds * 1e-12, bytes_moved(work) / trial->seconds * 1e-9};
    double of_memory = reached.gbps / setup->peaks.gbps;
    double of_compute = work->math_dtype ? reached.tflops / peak_tflops(&setup->peaks, work->math_dtype) : 0;
    reached.roofline = isnan(of_memory + of_compute) ? NAN : fmax(of_memory, of_compute);
    return reached;
}

const char *figure_text(double figure) {
    if (isnan(figure)) return "-";
    int decimals = figure >= 1000 || figure <= 0 ? 0 : (int)fmin(fmax(2 - floor(log10(figure)), 1), 6);
    return keep_text("%.*f", decimals, figure);
}

const char *name_of(const cli_row *problem) {
    return problem->values[NAME].text ? problem->values[NAME].text : problem->operation->name;
}

const char *explanation_of(const tw_plan *plan) {
    size_t size = tw_plan_explain(plan, NULL, 0) + 1;
    char *text = keep(size, 1);
    tw_plan_explain(plan, text, size);
    return text;
}

void hide_progress(void) {
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K");
}

void show_progress(const char *doing, int done, int total) {
    static const char bar[] = "##############################";
    const int width = COUNT(bar) - 1;
    hide_progress();
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "[%-*.*s] %d/%d %.32s", width, width * done / total, bar, done, total, printable(doing, ""));
}
