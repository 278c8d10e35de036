#include "profile/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const cli_trial untried = {.verdict = COMPILED, .estimated_seconds = NAN, .seconds = NAN, .error = NAN};

void fail_trial(cli_trial *trial, tw_status status) {
    trial->status = status;
    trial->verdict = exit_status_of(status) == EXIT_WRONG ? FAULT : REFUSED;
    trial->message = keep_text("%s", failure_message(status));
}

static void refuse_slow_code(cli_trial *trial) {
    for (int i = 0; i < tw_plan_kernel_count(trial->plan); i++) {
        tw_kernel_info kernel = {.struct_size = sizeof kernel};
        tw_plan_kernel(trial->plan, i, &kernel);
        const char *flaw = kernel.spill_bytes > 0   ? "spills registers"
                           : kernel.stack_bytes > 0 ? "has a stack frame"
                           : kernel.is_serialized   ? "has serialised matrix instructions"
                                                    : NULL;
        if (!flaw) continue;
        trial->verdict = SLOW_CODE;
        trial->message = keep_text("%s %s", kernel.name, flaw);
    }
}

typedef struct request {
    const cli_setup *setup;
    const cli_workload *work;
    cli_trial *trial;
} request;

/* A row's own line may set a plan's options, but the flags of the whole run come first. */
static const cli_value *plan_option(const cli_setup *setup, const cli_row *problem, int index) {
    return setup->options[index].text || !problem->options ? &setup->options[index] : &problem->options[index];
}

static void plan_request(void *requests, int64_t index) {
    const request *asked = (request *)requests + index;
    const cli_value *options = asked->setup->options;
    const cli_value *max_sms = plan_option(asked->setup, &asked->work->row, MAX_SMS);
    const cli_value *max_workspace = plan_option(asked->setup, &asked->work->row, MAX_WORKSPACE);
    cli_trial *trial = asked->trial;
    tw_plan_options plan_options = {.struct_size = sizeof plan_options,
                                    .no_compile = options[NO_COMPILE].integer,
                                    .max_sms = (int32_t)smaller(max_sms->integer, INT32_MAX),
                                    .max_workspace = {max_workspace->integer, max_workspace->text != NULL},
                                    .instance = trial->instance,
                                    .packed_weights = options[PACKED_WEIGHTS].integer,
                                    .batch_invariant = options[BATCH_INVARIANT].integer};
    const tw_statement *statement = &asked->work->statement;
    tw_status status =
        tw_schema_plan(statement->schema, asked->setup->device, statement->problem, &plan_options, &trial->plan);
    if (status != TW_OK)
        fail_trial(trial, status);
    else if (options[STRICT].integer)
        refuse_slow_code(trial);
}

static int64_t wanted_count(const cli_value *options) {
    return options[TOP].text ? options[TOP].integer : options[ALL].integer ? INT32_MAX : 1;
}

/* The first plan knows the other instances that can serve, cheapest first. */
static void list_trials(const cli_value *options, cli_job *job) {
    const tw_plan *plan = job->trials[0].plan;
    job->trials[0].instance = keep_text("%s", tw_plan_instance(plan));
    for (int i = 0; i < tw_plan_candidate_count(plan); i++) {
        tw_candidate candidate = {.struct_size = sizeof candidate};
        if (tw_plan_candidate(plan, i, &candidate) != TW_OK || candidate.refusal) continue;
        if (strcmp(candidate.instance, job->trials[0].instance) == 0) {
            if (candidate.estimated_seconds > 0) job->trials[0].estimated_seconds = candidate.estimated_seconds;
        } else if (job->count < wanted_count(options)) {
            job->trials = grow(job->trials, job->count, sizeof(cli_trial));
            cli_trial *added = &job->trials[job->count++];
            *added = untried;
            added->instance = keep_text("%s", candidate.instance);
            added->estimated_seconds = candidate.estimated_seconds;
        }
    }
}

void plan_jobs(const cli_setup *setup, const cli_row *problems, cli_job *jobs, int count) {
    request *requests = allocate(count, sizeof *requests);
    int firsts = 0, others = 0;
    for (cli_job *job = jobs; job < jobs + count; job++) {
        job->trials = grow(NULL, 0, sizeof(cli_trial));
        job->count = 1;
        job->trials[0] = untried;
        job->trials[0].instance =
            wanted_count(setup->options) == 1 ? plan_option(setup, &problems[job - jobs], INSTANCE)->text : NULL;
        job->trials[0].is_default = !job->trials[0].instance;
        tw_status status = describe_workload(&problems[job - jobs], &job->work);
        if (status != TW_OK)
            fail_trial(&job->trials[0], status);
        else
            requests[firsts++] = (request){setup, &job->work, &job->trials[0]};
    }
    in_parallel(firsts, plan_request, requests);
    free(requests);

    for (cli_job *job = jobs; job < jobs + count; job++) {
        if (job->trials[0].plan) list_trials(setup->options, job);
        others += job->count - 1;
    }
    request *next = requests = allocate(others, sizeof *requests);
    for (cli_job *job = jobs; job < jobs + count; job++)
        for (int i = 1; i < job->count; i++) *next++ = (request){setup, &job->work, &job->trials[i]};
    in_parallel(others, plan_request, requests);
    free(requests);
}

void destroy_plans(cli_job *job) {
    for (cli_trial *trial = job->trials; trial < job->trials + job->count; trial++) {
        if (trial->plan) tw_plan_destroy(trial->plan);
        trial->plan = NULL;
    }
}
