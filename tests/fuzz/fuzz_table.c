/* Any bytes as a table or a log: they give rows that can be described, or a message. */
#include "fuzz.h"
#include "input/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static cli_workload work;
    cli_rows list = {0};
    tw_status status = parse_rows((const char *)data, size, &list);
    REQUIRE(status == TW_OK ? list.count > 0 : *failure_message(status));
    for (int i = 0; i < list.count; i++) describe_workload(&list.items[i], &work);
    release_kept();
    return 0;
}
