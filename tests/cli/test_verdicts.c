/* The program must catch a wrong result. Each case runs a real GEMM on the CPU, and then spoils it. */
#include "profile/profile.h"
#include "support/check.h"

#include <math.h>
#include <string.h>

typedef struct spoiler {
    const char *m, *n;
    bool skips_run;
    int64_t first, count; /* of the output's elements, which are raised by 0.01 */
    const char *message;  /* NULL if the result is right */
} spoiler;

static const spoiler spoilers[] = {
    {"20", "30", false, 0, 0, NULL},
    {"20", "30", false, 7 * 30 + 11, 1, "1 of 600 samples differ; out[7, 11]"},
    {"20", "30", true, 0, 0, "600 of 600 samples differ"},
    {"20", "30", false, 600, 1, "past the end of out"},
    {"20", "30", false, -1, 1, "before the start of out"},
    {"2000", "2000", false, 0, 0, NULL},
    {"2000", "2000", false, 2000 * 2000 - 1, 1, "out[1999, 1999]"},
    {"2000", "2000", false, 1998 * 2000 + 100, 1800, "out[1998, "},
    {"2000", "2000", true, 0, 0, "nan"},
};

static const spoiler *current;

static tw_status run_spoilt(const tw_schema *schema, const tw_plan *plan, const void *args, void *stream) {
    if (!current->skips_run) TRY(tw_schema_run(schema, plan, args, stream));
    float *out = ((const tw_gemm_args *)args)->out;
    for (int64_t i = current->first; i < current->first + current->count; i++)
        out[i] = isnan(out[i]) ? 0 : out[i] + 0.01f;
    return TW_OK;
}

int main(void) {
    cli_operation spoilt = *find_operation("gemm");
    spoilt.run = run_spoilt;
    for (current = spoilers; current < spoilers + COUNT(spoilers); current++) {
        const char *words[] = {"gemm", "--dtype=f32", "--k=3", "--m", current->m, "--n", current->n};
        cli_value options[OPTION_COUNT] = {0};
        cli_rows list = {0};
        cli_setup setup = {options, .info.struct_size = sizeof setup.info};
        static cli_job job;
        CHECK_OK(parse_command((cli_words){words, COUNT(words)}, options, &list));
        CHECK_OK(tw_device_open("cpu", &setup.device));
        CHECK_OK(tw_device_get_info(setup.device, &setup.info));
        list.items[0].operation = &spoilt;
        plan_jobs(&setup, list.items, &job, 1);
        measure_job(&setup, &job);
        const char *message = job.trials[0].message ? job.trials[0].message : "";
        CHECK_THAT(job.trials[0].verdict == (current->message ? WRONG_RESULT : RIGHT_RESULT), "%s", message);
        if (current->message)
            CHECK_THAT(strstr(message, current->message), "'%s' lacks '%s'", message, current->message);
        destroy_plans(&job);
        release_kept();
    }
    return check_finish();
}
