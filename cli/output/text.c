#include "output/output.h"

#include <math.h>
#include <string.h>

void print_device(const tw_device_info *info) {
    printf("%-8s %s (%s), %d %s, %.1f GiB, %.0f MiB of cache\n", info->name, info->model, info->arch, info->sms,
           strcmp(info->name, "cpu") == 0 ? "threads" : "multiprocessors", (double)info->memory_bytes / (1 << 30),
           (double)info->cache_bytes / (1 << 20));
}

void print_heading(const cli_setup *setup) {
    printf("%s: %s\n%-*s", setup->info.name, setup->info.model, setup->name_width, "name");
    if (setup->options[ARCH].text)
        printf(" %9s %9s %9s %9s %9s", "threads", "registers", "shared", "spills", "stack");
    else
        printf(" %11s %11s %9s %8s %8s %8s", "time us", "estimate us", "TFLOP/s", "GB/s", "roofline", "error");
    printf("  %-8s  instance\n", "verdict");
    fflush(stdout);
}

static void print_measurement(const cli_setup *setup, const cli_workload *work, const cli_trial *trial) {
    cli_rates reached = rates_of(setup, work, trial);
    printf(" %11s %11s %9s %8s", figure_text(trial->seconds * 1e6), figure_text(trial->estimated_seconds * 1e6),
           figure_text(reached.tflops), figure_text(reached.gbps));
    printf(" %8s", isnan(reached.roofline) ? "-" : keep_text("%.0f%%", reached.roofline * 100));
    printf(" %8s", isnan(trial->error) ? "-" : keep_text("%.1e", trial->error));
}

static void print_resources(const tw_kernel_info *kernel) {
    const int32_t figures[] = {kernel->threads, kernel->registers, kernel->shared_bytes, kernel->spill_bytes,
                               kernel->stack_bytes};
    for (int i = 0; i < COUNT(figures); i++)
        printf(" %9s", kernel->name && figures[i] >= 0 ? keep_text("%d", figures[i]) : "-");
}

static void print_trial(const cli_setup *setup, const cli_job *job, const cli_trial *trial) {
    bool is_compiling = setup->options[ARCH].text;
    int kernels = trial->plan ? tw_plan_kernel_count(trial->plan) : 0;
    for (int line = 0; line == 0 || (is_compiling && line < kernels); line++) {
        tw_kernel_info kernel = {.struct_size = sizeof kernel};
        if (line < kernels) tw_plan_kernel(trial->plan, line, &kernel);
        printf("%-*s", setup->name_width, printable(name_of(&job->work.row), ""));
        if (is_compiling)
            print_resources(&kernel);
        else
            print_measurement(setup, &job->work, trial);
        printf("  %-8s  %s", verdict_names[trial->verdict], trial->instance ? printable(trial->instance, "") : "-");
        if (is_compiling && kernels > 1) printf(": %s", kernel.name);
        printf("%s%s\n", trial->is_default && job->count > 1 ? " (default)" : "",
               trial->is_recorded ? " (recorded)" : "");
    }
    if (trial->message) print_note("%s: %s", name_of(&job->work.row), trial->message);
}

void print_job(const cli_setup *setup, const cli_job *job) {
    for (const cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        print_trial(setup, job, trial);
        if (!trial->plan) continue;
        if (setup->options[EXPLAIN].integer && (trial->is_default || job->count == 1))
            printf("\n%s\n", printable(explanation_of(trial->plan), "\n\t"));
        for (int i = 0; setup->options[EMIT].integer && i < tw_plan_kernel_count(trial->plan); i++) {
            tw_kernel_info kernel = {.struct_size = sizeof kernel};
            tw_plan_kernel(trial->plan, i, &kernel);
            printf("\n/* Kernel %s, cache key %s */\n%s\n", kernel.name, kernel.cache_key, kernel.source);
        }
    }
}
