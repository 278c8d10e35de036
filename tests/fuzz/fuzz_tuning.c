/* Any bytes as a file of tuning records: whatever comes first, a whole record that is added to them is found. */
#include "fuzz.h"
#include "plan/tuning.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char record[] = "\ntilewave-tuning-1\tsm90\t132\tgemm\tH100\tadded\t7 ns";
    const tw_tuning_key key = {"sm90", 132, "gemm", "H100"};
    tw_arena arena = {0};
    int others = 0;
    const char *found = tw_tuning_search(tw_tuning_parse((const char *)data, size, &arena, &others), &key, &arena);
    REQUIRE(!found || !strpbrk(found, "\t\n"));

    char *records = TW_NEW(&arena, char, size + sizeof record);
    REQUIRE(records);
    memcpy(records, data, size);
    memcpy(records + size, record, sizeof record);
    found = tw_tuning_search(tw_tuning_parse(records, size + strlen(record), &arena, &others), &key, &arena);
    REQUIRE(found && strcmp(found, "added") == 0);
    tw_arena_free(&arena);
    return 0;
}
