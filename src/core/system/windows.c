/* core/system.h on Windows. Its calls take UTF-16, so all text is converted on the way in and out. */
#include "core/system.h"

#include "core/text.h"

#include <cpuid.h>
#include <locale.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

enum { PATH_CAPACITY = 4096 };

typedef struct wide_text {
    wchar_t letters[PATH_CAPACITY];
} wide_text;

/* Text that is too long, or is not UTF-8, gives a name that no file can have. */
static wchar_t *widen(const char *text, wide_text *wide) {
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide->letters, PATH_CAPACITY))
        wcscpy(wide->letters, L"|");
    return wide->letters;
}

/* Absolute, with backslashes, and with the prefix that lifts the limit of 260 letters where it needs that. */
static wchar_t *widen_path(const char *path, wide_text *wide) {
    enum { PREFIX = 4, SHORT = MAX_PATH - 12 };
    wide_text given;
    wchar_t *full = wide->letters + PREFIX;
    DWORD length = GetFullPathNameW(widen(path, &given), PATH_CAPACITY - PREFIX, full, NULL);
    if (!length || length >= PATH_CAPACITY - PREFIX) return widen(path, wide);
    return length > SHORT && full[1] == L':' ? wmemcpy(wide->letters, L"\\\\?\\", PREFIX) : full;
}

#define WIDE(text) widen(text, &(wide_text){{0}})
#define WIDE_PATH(path) widen_path(path, &(wide_text){{0}})

/* "" when memory runs out. */
static const char *narrow(tw_arena *arena, const wchar_t *wide) {
    int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    char *text = TW_NEW(arena, char, size + 1);
    if (text) WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
    return text ? text : "";
}

/* Sets the thread's message from the last error, and gives false. */
static bool cannot(const char *verb, const char *path) {
    wchar_t reason[256] = L"";
    FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK, NULL,
                   GetLastError(), 0, reason, TW_COUNT(reason), NULL);
    for (size_t length = wcslen(reason); length && wcschr(L". ", reason[length - 1]);) reason[--length] = 0;
    tw_arena arena = {0};
    tw_set_error("cannot %s %s: %s", verb, path, narrow(&arena, reason));
    tw_arena_free(&arena);
    return false;
}

/* ---- Forks, of which there are none, and time ---- */

void tw_forks_delay(void) {}
void tw_forks_allow(void) {}
bool tw_is_forked(void) { return false; }

double tw_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

/* ---- The host ---- */

int tw_host_processors(void) {
    DWORD_PTR allowed = 0, present = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    return allowed != present ? __builtin_popcountll(allowed) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

int64_t tw_host_memory_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : 0;
}

int64_t tw_host_cache_bytes(int level) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    if (!GetLogicalProcessorInformation(parts, &bytes)) return 0;
    for (size_t i = 0; i < bytes / sizeof *parts; i++)
        if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == level &&
            parts[i].Cache.Type != CacheInstruction)
            return parts[i].Cache.Size;
    return 0;
}

void tw_host_model(char *name, size_t capacity) {
    unsigned brand[3][4] = {{0}};
    for (unsigned i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &brand[i][0], &brand[i][1], &brand[i][2], &brand[i][3]);
    const char *text = (const char *)brand;
    int length = (int)strnlen(text, sizeof brand);
    while (length && text[length - 1] == ' ') length--;
    snprintf(name, capacity, "%.*s", length, text);
}

/* Each value is converted once, and kept for good. */
const char *tw_environment(const char *name) {
    static tw_lock lock = TW_LOCK_INITIALIZER;
    static tw_arena arena;
    static struct known_value {
        const wchar_t *wide;
        const char *text;
        struct known_value *next;
    } * values;
    wide_text wide;
    DWORD length = GetEnvironmentVariableW(WIDE(name), wide.letters, PATH_CAPACITY);
    if (!length || length >= PATH_CAPACITY) return NULL;
    tw_lock_acquire(&lock);
    struct known_value *value = values;
    while (value && wcscmp(value->wide, wide.letters) != 0) value = value->next;
    wchar_t *copy = value ? NULL : TW_NEW(&arena, wchar_t, length + 1);
    if (copy && (value = TW_NEW(&arena, struct known_value, 1))) {
        *value = (struct known_value){wcscpy(copy, wide.letters), narrow(&arena, wide.letters), values};
        values = value;
    }
    tw_lock_release(&lock);
    return value && *value->text ? value->text : NULL;
}

int tw_format(char *buffer, size_t capacity, const char *format, va_list arguments) {
    if (strcmp(localeconv()->decimal_point, ".") == 0) return vsnprintf(buffer, capacity, format, arguments);
    static tw_lock lock = TW_LOCK_INITIALIZER; /* msvcrt.dll, unlike the UCRT, has no locale for each thread */
    tw_lock_acquire(&lock);
    int sharing = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
    char programs[256];
    snprintf(programs, sizeof programs, "%s", setlocale(LC_NUMERIC, NULL));
    setlocale(LC_NUMERIC, "C");
    int length = vsnprintf(buffer, capacity, format, arguments);
    setlocale(LC_NUMERIC, programs);
    if (sharing != -1) _configthreadlocale(sharing);
    tw_lock_release(&lock);
    return length;
}

/* ---- Files ---- */

static HANDLE open_file(const char *path, DWORD access, DWORD disposition) {
    return CreateFileW(WIDE_PATH(path), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                       disposition, FILE_ATTRIBUTE_NORMAL, NULL);
}

static char *read_to_end(tw_arena *arena, HANDLE file, const char *name, size_t expected, size_t *size) {
    char *room = tw_arena_allocate(arena, expected + 1), piece[16 * 1024];
    if (!room) return NULL;
    tw_text text = {arena, room, 0, expected + 1};
    for (DWORD length = 1; length;) {
        if (!ReadFile(file, piece, sizeof piece, &length, NULL) && GetLastError() != ERROR_BROKEN_PIPE)
            return cannot("read", name), NULL;
        tw_text_append(&text, piece, length);
    }
    *size = text.length;
    return arena->status == TW_OK ? text.bytes : NULL;
}

static bool write_and_close(HANDLE file, const char *path, const void *bytes, size_t size) {
    if (file == INVALID_HANDLE_VALUE) return cannot("write", path);
    DWORD length = 0;
    bool is_written = (WriteFile(file, bytes, (DWORD)size, &length, NULL) && length == size) || cannot("write", path);
    CloseHandle(file);
    return is_written;
}

char *tw_file_read(tw_arena *arena, const char *path, size_t *size) {
    HANDLE file = open_file(path, GENERIC_READ, OPEN_EXISTING);
    if (file == INVALID_HANDLE_VALUE) return cannot("read", path), NULL;
    LARGE_INTEGER expected;
    char *bytes = NULL;
    if (GetFileType(file) != FILE_TYPE_DISK || !GetFileSizeEx(file, &expected))
        tw_set_error("%s is not a plain file", path);
    else
        bytes = read_to_end(arena, file, path, (size_t)expected.QuadPart, size);
    CloseHandle(file);
    return bytes;
}

/* Six letters that differ between processes and calls. */
static void write_unique_name(char *path, const char *start, const char *separator) {
    static atomic_uint serial;
    unsigned number = (GetCurrentProcessId() * 0x9e3779b1u >> 8) + GetTickCount() + 0x10001u * serial++;
    snprintf(path, PATH_CAPACITY, "%s%s%06x", start, separator, number & 0xffffff);
}

bool tw_file_replace(const char *path, const void *bytes, size_t size) {
    char draft[PATH_CAPACITY];
    HANDLE file;
    do write_unique_name(draft, path, ".");
    while ((file = open_file(draft, GENERIC_WRITE, CREATE_NEW)) == INVALID_HANDLE_VALUE &&
           GetLastError() == ERROR_FILE_EXISTS);
    if (write_and_close(file, path, bytes, size)) {
        SetFileAttributesW(WIDE_PATH(path), FILE_ATTRIBUTE_NORMAL); /* a read-only file cannot be replaced */
        if (MoveFileExW(WIDE_PATH(draft), WIDE_PATH(path), MOVEFILE_REPLACE_EXISTING)) return true;
        cannot("write", path);
    }
    tw_file_remove(draft);
    return false;
}

bool tw_file_append(const char *path, const void *bytes, size_t size) {
    return write_and_close(open_file(path, FILE_APPEND_DATA, OPEN_ALWAYS), path, bytes, size);
}

bool tw_file_make_public(const char *path) {
    return SetFileAttributesW(WIDE_PATH(path), FILE_ATTRIBUTE_READONLY) || cannot("set the attributes of", path);
}

void tw_file_touch(const char *path) {
    HANDLE file = open_file(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING);
    if (file == INVALID_HANDLE_VALUE) return;
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    SetFileTime(file, NULL, NULL, &now);
    CloseHandle(file);
}

void tw_file_remove(const char *path) {
    SetFileAttributesW(WIDE_PATH(path), FILE_ATTRIBUTE_NORMAL);
    DeleteFileW(WIDE_PATH(path));
}

/* Access lists are not examined: a user's own folders are private unless that user has shared them. */
bool tw_file_get_info(const char *path, tw_file_info *info) {
    const double seconds_from_1601_to_1970 = 11644473600;
    WIN32_FILE_ATTRIBUTE_DATA found;
    if (!GetFileAttributesExW(WIDE_PATH(path), GetFileExInfoStandard, &found)) return cannot("find", path);
    int64_t ticks = (int64_t)found.ftLastWriteTime.dwHighDateTime << 32 | found.ftLastWriteTime.dwLowDateTime;
    *info = (tw_file_info){(int64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow,
                           1e-7 * (double)ticks - seconds_from_1601_to_1970, true};
    return true;
}

/* ---- Folders ---- */

typedef struct matches {
    tw_arena *arena;
    const char **paths;
    int count, capacity;
} matches;

static void add_match(matches *found, const char *path) {
    const char **paths =
        tw_arena_grow(found->arena, (void *)found->paths, sizeof path, found->count + 1, &found->capacity);
    if (paths) (found->paths = paths)[found->count++] = path;
}

static const char *joined(tw_arena *arena, const char *folder, const char *name, size_t length) {
    tw_text path = {.arena = arena};
    tw_print(&path, "%s/%.*s", folder, (int)length, name);
    return tw_text_string(&path);
}

/* The pattern has no braces. */
static void match_below(matches *found, const char *folder, const char *pattern) {
    size_t length = strcspn(pattern, "/");
    const char *path = joined(found->arena, folder, pattern, length), *rest = pattern + length + (pattern[length] != 0);
    if (!*pattern) {
        if (GetFileAttributesW(WIDE_PATH(folder)) != INVALID_FILE_ATTRIBUTES) add_match(found, folder);
        return;
    }
    if (strcspn(pattern, "*?") > length) {
        match_below(found, path, rest);
        return;
    }
    WIN32_FIND_DATAW entry;
    HANDLE listing = FindFirstFileW(WIDE_PATH(path), &entry);
    if (listing == INVALID_HANDLE_VALUE) return;
    do {
        const char *name = narrow(found->arena, entry.cFileName);
        if (*name && *name != '.') match_below(found, joined(found->arena, folder, name, strlen(name)), rest);
    } while (FindNextFileW(listing, &entry));
    FindClose(listing);
}

/* Expands the innermost braces first. */
static void match_choices(matches *found, const char *folder, const char *pattern) {
    const char *close = strchr(pattern, '}'), *open = close;
    if (!close) {
        match_below(found, folder, pattern);
        return;
    }
    while (*open != '{') open--;
    for (const char *choice = open + 1; choice <= close; choice += strcspn(choice, ",}") + 1) {
        tw_text chosen = {.arena = found->arena};
        tw_print(&chosen, "%.*s%.*s%s", (int)(open - pattern), pattern, (int)strcspn(choice, ",}"), choice, close + 1);
        match_choices(found, folder, tw_text_string(&chosen));
    }
}

static int by_name(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

const char **tw_files_matching(tw_arena *arena, const char *folder, const char *pattern) {
    static const char *none[] = {NULL};
    matches found = {.arena = arena};
    match_choices(&found, folder, pattern);
    if (!found.count || arena->status != TW_OK) return none;

    /* A '?' also matches nothing here, so that two choices may find one file. */
    qsort((void *)found.paths, (size_t)found.count, sizeof *found.paths, by_name);
    int kept = 1;
    for (int i = 1; i < found.count; i++)
        if (strcmp(found.paths[i], found.paths[kept - 1]) != 0) found.paths[kept++] = found.paths[i];
    found.paths[kept] = NULL;
    return found.paths;
}

size_t tw_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && path[length] != '/' && path[length] != '\\') length--;
    return length;
}

const tw_place tw_cache_places[] = {{"LOCALAPPDATA", "tilewave"}, {0}};

static bool is_folder(const char *path) {
    DWORD attributes = GetFileAttributesW(WIDE_PATH(path));
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

bool tw_folder_create(const char *path) {
    if (is_folder(path)) return true;
    char parent[PATH_CAPACITY];
    for (const char *slash = strpbrk(path + 1, "/\\"); slash; slash = strpbrk(slash + 1, "/\\")) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        CreateDirectoryW(WIDE_PATH(parent), NULL);
    }
    return CreateDirectoryW(WIDE_PATH(path), NULL) || GetLastError() == ERROR_ALREADY_EXISTS || cannot("create", path);
}

const char *tw_folder_create_temporary(tw_arena *arena) {
    wide_text parent = {{0}};
    GetTempPathW(PATH_CAPACITY, parent.letters);
    char path[PATH_CAPACITY];
    do {
        write_unique_name(path, narrow(arena, parent.letters), "tilewave-");
        if (CreateDirectoryW(WIDE_PATH(path), NULL)) return tw_arena_string(arena, path);
    } while (GetLastError() == ERROR_ALREADY_EXISTS);
    return cannot("create", path), NULL;
}

void tw_folder_remove(const char *path) {
    tw_arena arena = {0};
    bool is_link = GetFileAttributesW(WIDE_PATH(path)) & FILE_ATTRIBUTE_REPARSE_POINT;
    for (const char **entry = tw_files_matching(&arena, path, "*"); !is_link && *entry; entry++)
        (is_folder(*entry) ? tw_folder_remove : tw_file_remove)(*entry);
    tw_arena_free(&arena);
    RemoveDirectoryW(WIDE_PATH(path));
}

/* ---- Shared libraries ---- */

const char *tw_library_obstacle(void) { return NULL; }

/* A bare name is never looked for in the current folder, where anyone might have put a file. */
void *tw_library_open(const char *path) {
    DWORD flags = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    HMODULE library = tw_folder_length(path)
                          ? LoadLibraryExW(WIDE_PATH(path), NULL, flags | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR)
                          : LoadLibraryExW(WIDE(path), NULL, flags);
    if (!library) cannot("load", path);
    return library;
}

bool tw_library_is_loaded(const char *name) { return GetModuleHandleW(WIDE(name)); }
void tw_library_close(void *library) { FreeLibrary(library); }

bool tw_library_function(void *library, const char *name, void *function) {
    FARPROC address = GetProcAddress(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static HMODULE own_module(DWORD flags) {
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags, (const void *)tw_cache_places, &module);
    return module;
}

const char *tw_own_folder(tw_arena *arena) {
    wide_text path = {{0}};
    GetModuleFileNameW(own_module(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT), path.letters, PATH_CAPACITY);
    wchar_t *separator = wcsrchr(path.letters, L'\\');
    if (separator) *separator = 0;
    return narrow(arena, path.letters);
}

void tw_stay_loaded(void) { own_module(GET_MODULE_HANDLE_EX_FLAG_PIN); }

/* ---- The vendors' libraries. The drivers put theirs in the system's folder, which the loader searches. ---- */

#define CUDA_WHEELS "{nvidia/cu13/bin/x86_64,nvidia/cuda_nvrtc/bin,torch/lib}"
#define CUDA_FOLDERS "bin{,/x64}"
#define ROCM_WHEELS "{_rocm_sdk_core/bin,torch/lib}"
#define SITE_PACKAGES "Lib/site-packages/"

static const tw_place cuda_places[] = {
    {NULL, "."},
    {NULL, "../{," SITE_PACKAGES "}" CUDA_WHEELS},
    {"VIRTUAL_ENV", SITE_PACKAGES CUDA_WHEELS},
    {"CONDA_PREFIX", "Library/" CUDA_FOLDERS},
    {"CONDA_PREFIX", SITE_PACKAGES CUDA_WHEELS},
    {"CUDA_PATH", CUDA_FOLDERS},
    {"CUDA_HOME", CUDA_FOLDERS},
    {"ProgramFiles", "NVIDIA GPU Computing Toolkit/CUDA/v*/" CUDA_FOLDERS},
    {"APPDATA", "Python/Python3*/site-packages/" CUDA_WHEELS},
    {0},
};

static const tw_place rocm_places[] = {
    {NULL, "."},
    {NULL, "../{," SITE_PACKAGES "}" ROCM_WHEELS},
    {"VIRTUAL_ENV", SITE_PACKAGES ROCM_WHEELS},
    {"CONDA_PREFIX", SITE_PACKAGES ROCM_WHEELS},
    {"HIP_PATH", "bin"},
    {"ROCM_PATH", "bin"},
    {"ProgramFiles", "AMD/ROCm/*/bin"},
    {0},
};

const char tw_cuda_driver_file[] = "nvcuda.dll";

const tw_library_search tw_nvrtc_releases[] = {
    {"nvrtc64_130_0.dll", cuda_places, .companions = "nvrtc-builtins64_*.dll"},
    {"nvrtc64_120_0.dll", cuda_places, .companions = "nvrtc-builtins64_*.dll"},
    {0},
};

const tw_library_search tw_hip_runtime_releases[] = {
    {"amdhip64_7.dll", .places = rocm_places},
    {"amdhip64_6.dll", .places = rocm_places},
    {0},
};

/* Its name has the minor version too: hiprtc0604.dll. */
const tw_library_search tw_hiprtc_releases[] = {
    {"hiprtc07??.dll", rocm_places, "{hiprtc-builtins,amd_comgr}*.dll", .skips_loaders_path = true},
    {"hiprtc06??.dll", rocm_places, "{hiprtc-builtins,amd_comgr}*.dll", .skips_loaders_path = true},
    {0},
};

/* ---- Programs ---- */

/* A C program splits its command line at spaces outside quotes. Backslashes are special only before a quote. */
static void add_argument(tw_text *line, const char *argument) {
    tw_print(line, line->length ? " \"" : "\"");
    for (size_t run; *argument; argument += run) {
        run = *argument == '\\' ? strspn(argument, "\\") : 1;
        if (*argument == '"') tw_print(line, "\\");
        if (*argument == '\\' && (argument[run] == '"' || !argument[run])) tw_text_append(line, argument, run);
        tw_text_append(line, argument, run);
    }
    tw_print(line, "\"");
}

int tw_program_run(tw_arena *arena, const char *const *arguments, const char **output) {
    static tw_lock lock =
        TW_LOCK_INITIALIZER; /* else another thread's child would inherit the pipe, and hold it open */
    *output = "";
    tw_text line = {.arena = arena};
    for (const char *const *argument = arguments; *argument; argument++) add_argument(&line, *argument);
    HANDLE reading, writing;
    if (!CreatePipe(&reading, &writing, NULL, 0)) return cannot("start", arguments[0]), -1;
    STARTUPINFOW start = {sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdOutput = writing, .hStdError = writing};
    PROCESS_INFORMATION child;
    tw_lock_acquire(&lock);
    SetHandleInformation(writing, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    bool has_started = CreateProcessW(NULL, WIDE(tw_text_string(&line)), NULL, NULL, TRUE, CREATE_NO_WINDOW, NULL, NULL,
                                      &start, &child) ||
                       cannot("start", arguments[0]);
    CloseHandle(writing);
    tw_lock_release(&lock);
    size_t size = 0;
    const char *written = has_started ? read_to_end(arena, reading, arguments[0], 0, &size) : NULL;
    CloseHandle(reading);
    if (!has_started) return -1;
    if (written) *output = written;

    DWORD status = 1;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    CloseHandle(child.hThread);
    CloseHandle(child.hProcess);
    if (status <= INT32_MAX) return (int)status;
    tw_set_error("%s crashed with status 0x%lx", arguments[0], status);
    return -1;
}
