/* Any words, parted by spaces, as the program's arguments: they give a plan or a message. */
#include "devices.h"
#include "input/input.h"

#include <string.h>

static tw_status plan_row(const cli_row *problem, tw_device *device) {
    static cli_workload work;
    tw_plan *plan;
    TRY(describe_workload(problem, &work));
    TRY(tw_schema_plan(work.statement.schema, device, work.statement.problem, &uncompiled, &plan));
    tw_plan_destroy(plan);
    return TW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cli_words given = {0};
    for (char *rest = memcpy(keep(size + 1, 1), data, size); rest;) add_word(&given, strsep(&rest, " \n"));
    if (given.count > 1 && !*given.items[given.count - 1]) given.count--;
    cli_value options[OPTION_COUNT] = {0};
    cli_rows list = {0};
    tw_status status = states_problem(given.items[0]) ? parse_command(given, options, &list) : TW_OK;
    for (int i = 0; i < list.count && status == TW_OK; i++) status = plan_row(&list.items[i], pick_device(size));
    REQUIRE(status == TW_OK || *failure_message(status));
    release_kept();
    return 0;
}
