#include "output/output.h"

#include <inttypes.h>
#include <math.h>

static void print_string(const char *text) {
    if (!text) {
        printf("null");
        return;
    }
    putchar('"');
    for (const char *at = text; *at; at++) {
        int length = control_length(at);
        if (*at == '"' || *at == '\\')
            printf("\\%c", *at);
        else if (length)
            printf("\\u%04x", (unsigned char)*(at += length - 1));
        else
            putchar(*at);
    }
    putchar('"');
}

static void open_object(const char *name) {
    printf("{\"name\": ");
    print_string(name);
}

static void add_string(const char *key, const char *text) {
    printf(", \"%s\": ", key);
    print_string(text);
}

static void add_integer(const char *key, int64_t integer) { printf(", \"%s\": %" PRId64, key, integer); }
static void add_switch(const char *key, bool is_on) { printf(", \"%s\": %s", key, is_on ? "true" : "false"); }

static void add_number(const char *key, double number) {
    if (isfinite(number))
        printf(", \"%s\": %.6g", key, number);
    else
        add_string(key, NULL);
}

void print_device_json(const tw_device_info *info) {
    open_object(info->name);
    add_string("model", info->model);
    add_string("arch", info->arch);
    add_integer("sms", info->sms);
    add_integer("memory_bytes", info->memory_bytes);
    add_integer("cache_bytes", info->cache_bytes);
    printf("}\n");
}

static void add_fields(const cli_row *problem) {
    const cli_field *fields = problem->operation->fields;
    for (int i = NAME + 1; fields[i].name; i++) {
        const cli_value *given = &problem->values[i];
        if (!given->text) continue;
        if (fields[i].kind == INTEGER && !given->range_start.is_set)
            add_integer(fields[i].name, given->integer);
        else if (fields[i].kind == SWITCH)
            add_switch(fields[i].name, given->integer);
        else
            add_string(fields[i].name, given->text);
    }
}

static void add_kernels(const tw_plan *plan, bool with_source) {
    printf(", \"kernels\": [");
    for (int i = 0; i < tw_plan_kernel_count(plan); i++) {
        tw_kernel_info kernel = {.struct_size = sizeof kernel};
        tw_plan_kernel(plan, i, &kernel);
        if (i) printf(", ");
        open_object(kernel.name);
        add_string("cache_key", kernel.cache_key);
        add_integer("threads", kernel.threads);
        add_integer("registers", kernel.registers);
        add_integer("shared_bytes", kernel.shared_bytes);
        add_integer("spill_bytes", kernel.spill_bytes);
        add_integer("stack_bytes", kernel.stack_bytes);
        add_switch("is_serialized", kernel.is_serialized);
        if (with_source) add_string("source", kernel.source);
        printf("}");
    }
    printf("]");
}

void print_job_json(const cli_setup *setup, const cli_job *job) {
    const cli_value *options = setup->options;
    for (const cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        cli_rates reached = rates_of(setup, &job->work, trial);
        open_object(name_of(&job->work.row));
        add_string("instance", trial->instance);
        add_switch("is_default", trial->is_default);
        if (trial->is_recorded) add_switch("is_recorded", true);
        add_string("verdict", verdict_names[trial->verdict]);
        add_number("time_us", trial->seconds * 1e6);
        add_number("estimate_us", trial->estimated_seconds * 1e6);
        add_number("tflops", reached.tflops);
        add_number("gbps", reached.gbps);
        add_number("roofline", reached.roofline);
        add_number("error", trial->error);
        add_integer("samples", trial->samples);
        if (trial->message) add_string("message", trial->message);
        add_string("device", setup->info.name);
        add_string("operator", job->work.row.operation->name);
        add_fields(&job->work.row);
        if (trial->plan) {
            add_integer("workspace_bytes", (int64_t)tw_plan_workspace_size(trial->plan));
            if (options[ARCH].text || options[EMIT].integer) add_kernels(trial->plan, options[EMIT].integer);
            if (options[EXPLAIN].integer) add_string("explanation", explanation_of(trial->plan));
        }
        printf("}\n");
    }
}
