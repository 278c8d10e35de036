#include "core/status.h"

#include "core/system.h"

#include <string.h>

enum { LARGEST_STRUCT = 1 << 16 };

static _Thread_local char message[TW_MESSAGE_CAPACITY];

#define SPELL(number) #number
#define VERSION(major, minor, patch) SPELL(major) "." SPELL(minor) "." SPELL(patch)

const char *tw_version(void) { return VERSION(TW_VERSION_MAJOR, TW_VERSION_MINOR, TW_VERSION_PATCH); }

const char *tw_last_error(void) { return message; }

const char *tw_status_name(tw_status status) {
    static const char *const names[] = {
        [TW_OK] = "ok",
        [TW_INVALID_ARGUMENT] = "invalid argument",
        [TW_UNSUPPORTED] = "unsupported",
        [TW_NO_DEVICE] = "no device",
        [TW_NO_COMPILER] = "no compiler",
        [TW_COMPILE_FAILED] = "compile failed",
        [TW_OUT_OF_MEMORY] = "out of memory",
        [TW_DEVICE_ERROR] = "device error",
    };
    return (unsigned)status < (unsigned)TW_COUNT(names) ? names[status] : "unknown status";
}

void tw_set_error(const char *format, ...) {
    char composed[TW_MESSAGE_CAPACITY]; /* apart from `message`, which may be among the arguments */
    va_list arguments;
    va_start(arguments, format);
    tw_format(composed, sizeof composed, format, arguments);
    va_end(arguments);
    memcpy(message, composed, strlen(composed) + 1);
}

static tw_status read_size(const char *name, const void *theirs, size_t least_size, size_t *size) {
    if (!theirs) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", name);
    memcpy(size, theirs, sizeof *size);
    if (*size < least_size || *size > LARGEST_STRUCT)
        return tw_fail(TW_INVALID_ARGUMENT, "%s.struct_size is %zu; set it to the sizeof of the struct", name, *size);
    return TW_OK;
}

tw_status tw_import_struct(const char *name, void *ours, size_t our_size, size_t least_size, const void *theirs) {
    size_t size = 0;
    TW_TRY(read_size(name, theirs, least_size, &size));
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return tw_fail(TW_UNSUPPORTED, "%s sets a field at byte %zu, which Tilewave %s does not know", name, i,
                           tw_version());
    size_t common = size < our_size ? size : our_size;
    memcpy(ours, theirs, common);
    memset((char *)ours + common, 0, our_size - common);
    memcpy(ours, &our_size, sizeof our_size);
    return TW_OK;
}

tw_status tw_export_struct(const char *name, const void *ours, size_t our_size, void *theirs) {
    size_t size = 0;
    TW_TRY(read_size(name, theirs, sizeof size, &size));
    size_t common = size < our_size ? size : our_size;
    memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size, common - sizeof size);
    return TW_OK;
}
