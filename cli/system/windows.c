#include "system.h"

#include "support.h"

#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include <shellapi.h>

static const wchar_t *widened(const char *text) {
    int count = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
    wchar_t *wide = keep((size_t)count + 1, sizeof *wide);
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    return wide;
}

static UINT consoles_code_page;
static void restore_console(void) { SetConsoleOutputCP(consoles_code_page); }

const char **start_program(int *count, char **arguments) {
    (void)arguments; /* they are in the user's code page, which lacks most letters */
    _setmode(_fileno(stdin), _O_BINARY);
    consoles_code_page = GetConsoleOutputCP();
    if (SetConsoleOutputCP(CP_UTF8)) atexit(restore_console);
    DWORD mode = 0;
    HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    if (GetConsoleMode(errors, &mode)) SetConsoleMode(errors, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);

    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), count);
    const char **words = keep((size_t)*count + 1, sizeof *words);
    for (int i = 0; i < *count; i++) {
        int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
        char *word = keep((size_t)size + 1, 1);
        WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, word, size, NULL, NULL);
        words[i] = word;
    }
    LocalFree(wide);
    return words;
}

FILE *open_file(const char *path, const char *mode) { return _wfopen(widened(path), widened(mode)); }

/* The conversions put U+FFFD for what is not valid. */
size_t decode_text(const char *bytes, size_t size, bool is_utf16, char *text, bool *is_whole) {
    wchar_t *wide = keep(size + 1, sizeof *wide);
    int count = is_utf16 ? (int)size / 2 : MultiByteToWideChar(CP_UTF8, 0, bytes, (int)size, wide, (int)size);
    if (is_utf16) memcpy(wide, bytes, size);
    if (is_utf16 && *wide == 0xfffe) _swab((char *)bytes, (char *)wide, 2 * count);
    *is_whole = is_utf16 ? size % 2 == 0
                         : !size || MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, bytes, (int)size, NULL, 0);
    const wchar_t *invalid = *is_whole ? NULL : wmemchr(wide, 0xfffd, (size_t)count);
    if (invalid) count = (int)(invalid - wide);
    return (size_t)WideCharToMultiByte(CP_UTF8, 0, wide, count, text, 2 * (int)size, NULL, NULL);
}

bool matches_pattern(const char *pattern, const char *name) {
    const char *after_star = NULL, *retry = NULL;
    while (*name) {
        if (*pattern == '*')
            after_star = ++pattern, retry = name;
        else if (*pattern == *name || *pattern == '?')
            pattern++, name++;
        else if (after_star)
            pattern = after_star, name = ++retry;
        else
            return false;
    }
    return !pattern[strspn(pattern, "*")];
}

int processor_count(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

int64_t host_memory_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : 0;
}

void *allocate_pages(size_t bytes) { return _aligned_malloc(bytes, 256); }
void free_pages(void *block) { _aligned_free(block); }

char *strsep(char **rest, const char *separators) {
    char *first = *rest, *end = first ? strpbrk(first, separators) : NULL;
    if (end) *end++ = 0;
    *rest = end;
    return first;
}

char *stpcpy(char *to, const char *from) { return strcpy(to, from) + strlen(from); }
