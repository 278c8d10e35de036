#include "system.h"

#include <fnmatch.h>
#include <iconv.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

const char **start_program(int *count, char **arguments) { // NOLINT(readability-non-const-parameter)
    (void)count;
    return (const char **)arguments;
}

FILE *open_file(const char *path, const char *mode) { return fopen(path, mode); }

size_t decode_text(const char *bytes, size_t size, bool is_utf16, char *text, bool *is_whole) {
    iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");
    size_t room = 2 * size;
    char *from = (char *)bytes, *end = text;
    if ((intptr_t)converter != -1) {
        iconv(converter, &from, &size, &end, &room);
        iconv_close(converter);
    }
    *is_whole = size == 0;
    return (size_t)(end - text);
}

bool matches_pattern(const char *pattern, const char *name) { return fnmatch(pattern, name, 0) == 0; }

int processor_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

int64_t host_memory_bytes(void) { return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

void *allocate_pages(size_t bytes) {
    enum { HUGE_PAGE = 2 << 20 }; /* page faults would otherwise take longer than filling */
    size_t unit = bytes < HUGE_PAGE ? 256 : HUGE_PAGE, size = (bytes + unit - 1) / unit * unit;
    void *block = aligned_alloc(unit, size);
    if (block && unit == HUGE_PAGE) madvise(block, size, MADV_HUGEPAGE);
    return block;
}

void free_pages(void *block) { free(block); }
