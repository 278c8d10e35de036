/* core/system.h on Linux. */
#define _GNU_SOURCE
#include "core/system.h"

#include "core/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <locale.h>
#include <sched.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Sets the thread's message from errno, and gives false. */
static bool cannot(const char *verb, const char *path) {
    char reason[128];
    tw_set_error("cannot %s %s: %s", verb, path, strerror_r(errno, reason, sizeof reason));
    return false;
}

/* ---- Forks and time ---- */

/* Threads that delay forks share it, and a fork takes it alone. Sharers go first, so they may wait for each other. */
static pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
static _Thread_local int delays;
static atomic_bool is_forked;

void tw_forks_delay(void) {
    if (delays++ == 0) pthread_rwlock_rdlock(&fork_gate);
}

void tw_forks_allow(void) {
    if (--delays == 0) pthread_rwlock_unlock(&fork_gate);
}

/* A driver or a compiler may itself fork, in order to run a program. */
static void before_fork(void) {
    if (!delays) pthread_rwlock_wrlock(&fork_gate);
}

static void resume_parent(void) {
    if (!delays) pthread_rwlock_unlock(&fork_gate);
}

static void start_child(void) {
    is_forked = true;
    pthread_rwlock_init(&fork_gate, NULL);
    if (delays) pthread_rwlock_rdlock(&fork_gate);
}

/* The fork may have come before this library was loaded. The kernel then has it among the main thread's flags. */
__attribute__((constructor)) static void watch_forks(void) {
    enum { FLAGS_FIELD = 7 /* after the name */, FORKED_WITHOUT_EXEC = 0x40 };
    pthread_atfork(before_fork, resume_parent, start_child);
    char line[512];
    FILE *file = fopen("/proc/self/stat", "re");
    const char *at = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    for (int field = 0; at && field < FLAGS_FIELD; field++) at = strchr(at + 1, ' ');
    is_forked = at && strtoul(at, NULL, 10) & FORKED_WITHOUT_EXEC;
    if (file) fclose(file);
}

bool tw_is_forked(void) { return is_forked; }

static double to_seconds(struct timespec time) { return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec; }

double tw_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return to_seconds(now);
}

/* ---- The host ---- */

int tw_host_processors(void) {
    cpu_set_t allowed;
    long count =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 1 ? (int)count : 1;
}

int64_t tw_host_memory_bytes(void) { return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

int64_t tw_host_cache_bytes(int level) {
    static const int names[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
    long bytes = level >= 1 && level <= TW_COUNT(names) ? sysconf(names[level - 1]) : 0;
    return bytes > 0 ? bytes : 0;
}

void tw_host_model(char *name, size_t capacity) {
    char line[256], model[128] = "unnamed processor";
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %127[^\n]", model) != 1) continue;
    if (file) fclose(file);
    snprintf(name, capacity, "%s", model);
}

const char *tw_environment(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

int tw_format(char *buffer, size_t capacity, const char *format, va_list arguments) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), programs = uselocale(plain);
    int length = vsnprintf(buffer, capacity, format, arguments);
    uselocale(programs);
    if (plain) freelocale(plain);
    return length;
}

/* ---- Files ---- */

static char *read_to_end(tw_arena *arena, int file, const char *name, size_t expected, size_t *size) {
    char *room = tw_arena_allocate(arena, expected + 1);
    if (!room) return NULL;
    tw_text text = {arena, room, 0, expected + 1};
    for (;;) {
        char piece[16 * 1024];
        ssize_t length = read(file, piece, sizeof piece);
        if (length < 0 && errno == EINTR) continue;
        if (length < 0) return cannot("read", name), NULL;
        if (length == 0) break;
        tw_text_append(&text, piece, (size_t)length);
    }
    *size = text.length;
    return arena->status == TW_OK ? text.bytes : NULL;
}

static bool write_all(int file, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t length = write(file, bytes, size);
        if (length < 0 && errno == EINTR) continue;
        if (length <= 0) return false;
        bytes += length;
        size -= (size_t)length;
    }
    return true;
}

static bool is_trusted(const struct stat *status) {
    return (status->st_uid == geteuid() || status->st_uid == 0) && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

char *tw_file_read(tw_arena *arena, const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return cannot("read", path), NULL;
    struct stat status;
    char *bytes = NULL;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
        tw_set_error("%s is not a plain file", path);
    else
        bytes = read_to_end(arena, file, path, (size_t)status.st_size, size);
    close(file);
    return bytes;
}

bool tw_file_replace(const char *path, const void *bytes, size_t size) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0) return cannot("write", path);
    char folder[PATH_MAX];
    struct stat status;
    snprintf(folder, sizeof folder, "%.*s", (int)tw_folder_length(path), path);
    if (stat(folder, &status) == 0) fchmod(file, S_IRUSR | S_IWUSR | (status.st_mode & (S_IRGRP | S_IROTH)));
    bool is_written = write_all(file, bytes, size);
    if (close(file) == 0 && is_written && rename(draft, path) == 0) return true;
    cannot("write", path);
    unlink(draft);
    return false;
}

bool tw_file_append(const char *path, const void *bytes, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (file < 0) return cannot("write", path);
    bool is_written = write_all(file, bytes, size);
    return (close(file) == 0 && is_written) || cannot("write", path);
}

bool tw_file_make_public(const char *path) {
    return chmod(path, S_IRUSR | S_IRGRP | S_IROTH) == 0 || cannot("set the permissions of", path);
}

void tw_file_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }
void tw_file_remove(const char *path) { unlink(path); }

bool tw_file_get_info(const char *path, tw_file_info *info) {
    struct stat status;
    if (stat(path, &status) != 0) return cannot("find", path);
    *info = (tw_file_info){status.st_size, to_seconds(status.st_mtim), is_trusted(&status)};
    return true;
}

const char **tw_files_matching(tw_arena *arena, const char *folder, const char *pattern) {
    static const char *none[] = {NULL};
    tw_text whole = {.arena = arena};
    for (const char *letter = folder; *letter; letter++) {
        if (strchr("*?[\\", *letter)) tw_print(&whole, "\\");
        tw_text_append(&whole, letter, 1);
    }
    tw_print(&whole, "/%s", pattern);
    glob_t found;
    if (arena->status != TW_OK || glob(whole.bytes, GLOB_BRACE, NULL, &found) != 0) return none;
    const char **paths = TW_NEW(arena, const char *, found.gl_pathc + 1);
    for (size_t i = 0; paths && i < found.gl_pathc; i++) paths[i] = tw_arena_string(arena, found.gl_pathv[i]);
    globfree(&found);
    return arena->status == TW_OK ? paths : none;
}

size_t tw_folder_length(const char *path) { return strrchr(path, '/') ? (size_t)(strrchr(path, '/') - path) : 0; }

const tw_place tw_cache_places[] = {{"XDG_CACHE_HOME", "tilewave"}, {"HOME", ".cache/tilewave"}, {0}};

bool tw_folder_create(const char *path) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, S_IRWXU);
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST || cannot("create", path);
}

const char *tw_folder_create_temporary(tw_arena *arena) {
    const char *parent = tw_environment("TMPDIR");
    tw_text path = {.arena = arena};
    tw_print(&path, "%s/tilewave-XXXXXX", parent ? parent : "/tmp");
    if (arena->status != TW_OK) return NULL;
    return mkdtemp(path.bytes) || cannot("create", path.bytes) ? path.bytes : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
    (void)status, (void)kind, (void)position;
    remove(path);
    return 0;
}

void tw_folder_remove(const char *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

/* ---- Shared libraries ---- */

/* A library that a fully static program loads brings a second C library with it, and the two crash. */
static bool is_fully_static(void) {
    const ElfW(Phdr) *segments = (const ElfW(Phdr) *)getauxval(AT_PHDR); // NOLINT(performance-no-int-to-ptr)
    for (unsigned long i = 0; i < getauxval(AT_PHNUM); i++)
        if (segments[i].p_type == PT_INTERP) return false;
    return true;
}

const char *tw_library_obstacle(void) {
    return is_fully_static() ? "a fully static program cannot load libraries; link the C library dynamically" : NULL;
}

void *tw_library_open(const char *path) {
    if (tw_library_obstacle()) return tw_set_error("%s", tw_library_obstacle()), NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) tw_set_error("%s", dlerror());
    return library;
}

void *tw_library_open_bytes(const void *bytes, size_t size) {
    static atomic_int serial; /* the loader takes a path that it has seen for the library that it loaded then */
    tw_arena arena = {0};
    void *library = NULL;
    const char *folder = tw_folder_create_temporary(&arena);
    if (folder) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%d.so", folder, serial++);
        if (tw_file_replace(path, bytes, size)) library = tw_library_open(path);
        tw_folder_remove(folder);
    }
    tw_arena_free(&arena);
    return library;
}

bool tw_library_is_loaded(const char *name) {
    void *library = is_fully_static() ? NULL : dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library;
}

void tw_library_close(void *library) { dlclose(library); }

bool tw_library_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

const char *tw_own_folder(tw_arena *arena) {
    Dl_info info;
    char path[PATH_MAX];
    if (!dladdr(&fork_gate, &info) || !realpath(strchr(info.dli_fname, '/') ? info.dli_fname : "/proc/self/exe", path))
        return "";
    *strrchr(path, '/') = '\0';
    return tw_arena_string(arena, path);
}

void tw_stay_loaded(void) {
    Dl_info info;
    if (!is_fully_static() && dladdr(&fork_gate, &info))
        dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/* ---- The vendors' libraries ---- */

#define PIP_FOLDERS "nvidia/{cu13,cuda_nvrtc}/lib"
#define PYTHON_FOLDERS "lib/python3*/{site,dist}-packages/" PIP_FOLDERS

static const tw_place cuda_places[] = {
    {NULL, "{..,../..}/" PIP_FOLDERS},
    {NULL, "../" PYTHON_FOLDERS}, /* from the bin folder of an environment that is not active */
    {"VIRTUAL_ENV", PYTHON_FOLDERS},
    {"CONDA_PREFIX", "{lib," PYTHON_FOLDERS "}"},
    {"CUDA_HOME", "lib{64,}"},
    {"CUDA_PATH", "lib{64,}"},
    {"", "{usr/local,opt}/cuda*/lib{64,}"},
    {"HOME", ".local/" PYTHON_FOLDERS},
    {"", "usr/local/" PYTHON_FOLDERS},
    {0},
};

#define ROCM_WHEELS "{torch,_rocm_sdk_core}/lib"
#define ROCM_FOLDERS "{,core/,core-*/}lib" /* ROCm 7.9 and later have a folder for each release */
#define SITE_PACKAGES "lib/python3*/site-packages/"

static const tw_place rocm_places[] = {
    {NULL, "{..,../..}/" ROCM_WHEELS},
    {"ROCM_PATH", ROCM_FOLDERS},
    {"VIRTUAL_ENV", SITE_PACKAGES ROCM_WHEELS},
    {"CONDA_PREFIX", "{lib," SITE_PACKAGES ROCM_WHEELS "}"},
    {"", "opt/rocm*/" ROCM_FOLDERS},
    {0},
};

/* PyTorch's wheels drop a file's number. Elsewhere, one without it may be of ROCm 5. */
static const tw_place pytorch_places[] = {
    {NULL, "{..,../..}/torch/lib"},
    {"VIRTUAL_ENV", SITE_PACKAGES "torch/lib"},
    {"CONDA_PREFIX", SITE_PACKAGES "torch/lib"},
    {0},
};

const char tw_cuda_driver_file[] = "libcuda.so.1";

const tw_library_search tw_nvrtc_releases[] = {
    {"libnvrtc.so.13", cuda_places, .companions = "libnvrtc-builtins.so.*"},
    {"libnvrtc.so.12", cuda_places, .companions = "libnvrtc-builtins.so.*"},
    {0},
};

const tw_library_search tw_hip_runtime_releases[] = {
    {"libamdhip64.so.7", .places = rocm_places},
    {"libamdhip64.so.6", .places = rocm_places},
    {"libamdhip64.so", pytorch_places, .skips_loaders_path = true},
    {0},
};

const tw_library_search tw_hiprtc_releases[] = {
    {"libhiprtc.so.7", .places = rocm_places},
    {"libhiprtc.so.6", .places = rocm_places},
    {"libhiprtc.so", pytorch_places, .skips_loaders_path = true},
    {0},
};

/* ---- Programs ---- */

int tw_program_run(tw_arena *arena, const char *const *arguments, const char **output) {
    *output = "";
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return cannot("start", arguments[0]), -1;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child = 0;
    int failure = posix_spawnp(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t size = 0;
    const char *written = failure ? NULL : read_to_end(arena, ends[0], arguments[0], 0, &size);
    close(ends[0]);
    if (failure) return errno = failure, cannot("start", arguments[0]), -1;
    if (written) *output = written;

    int status = 0;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR) return cannot("wait for", arguments[0]), -1;
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    tw_set_error("%s was killed by signal %d", arguments[0], WTERMSIG(status));
    return -1;
}
