/* Like the tuning records beside it, the file is only appended to, and the last line for a family counts. */
#include "plan/checks.h"

#include "core/integer.h"
#include "core/system.h"
#include "jit/embedded.h"
#include "plan/tuning.h"

#include <string.h>

/* The operators that have kernels with unproven capabilities. */
static const char *const gated[] = {"gemm", "conv", "attention", "attention_backward", "ssd"};

const char *tw_checks_path(const tw_device *device, tw_arena *arena) {
    const char *tuning = tw_tuning_path(device, arena);
    if (!tuning) return NULL;
    tw_text path = {.arena = arena};
    size_t folder = tw_folder_length(tuning);
    tw_text_append(&path, tuning, folder + (folder || *tuning == '/'));
    tw_print(&path, "checks.txt");
    return arena->status == TW_OK ? path.bytes : NULL;
}

/* All of a record but its verdict. A release that changes the kernels' sources starts anew. */
static void print_head(tw_text *text, const tw_device *device, const char *family) {
    tw_print(text, "tilewave-check-1\t%s\t%s\t%s-%.12s\t%s\t", device->target.name, device->model, tw_version(),
             tw_embedded_digest, family);
}

tw_check_verdict tw_check_find(const tw_device *device, const char *family, tw_arena *arena) {
    tw_text head = {.arena = arena};
    print_head(&head, device, family);
    size_t size = 0;
    const char *path = tw_checks_path(device, arena), *bytes = path ? tw_file_read(arena, path, &size) : NULL;
    tw_check_verdict verdict = TW_NOT_CHECKED;
    for (const char *at = bytes ? tw_plain_text(bytes, size, arena) : NULL; at && *at; at += strcspn(at, "\r\n")) {
        at += strspn(at, " \r\n");
        if (strncmp(at, head.bytes, head.length) == 0)
            verdict = strncmp(at + head.length, "passed", strlen("passed")) == 0 ? TW_PASSED : TW_FAILED;
    }
    return verdict;
}

tw_status tw_check_add(const tw_device *device, const char *family, bool has_passed) {
    tw_arena arena = {0};
    tw_text record = {.arena = &arena};
    tw_print(&record, "\n");
    print_head(&record, device, family);
    tw_print(&record, has_passed ? "passed" : "failed");
    tw_status status = tw_append_record(tw_checks_path(device, &arena), &record, "check's");
    tw_arena_free(&arena);
    return status;
}

bool tw_awaits_checks(const tw_device *device) {
    return device->target.unproven && device->backend->allocate && !device->is_forced;
}

/* A custom kernel counts on all that ours use between them. */
const char *tw_check_advice(const tw_device *device, const char *operator_name, tw_arena *arena) {
    if (!tw_awaits_checks(device)) return NULL;
    for (int i = 0; i < TW_COUNT(gated); i++) {
        if (operator_name && strcmp(operator_name, gated[i]) != 0) continue;
        tw_check_verdict verdict = tw_check_find(device, gated[i], arena);
        if (verdict == TW_FAILED)
            return "some of this card's fastest kernels failed their check, so slower ones run in their place; "
                   "please send us what `tilewave check` prints";
        if (verdict != TW_PASSED)
            return "this card's fastest kernels have not been checked on it, so slower ones run in their place; "
                   "run `tilewave check` once to use them";
    }
    return NULL;
}
