/* The disk cache: whatever is wrong with it costs a compile, and nothing more. */
#define _DEFAULT_SOURCE
#include "jit/cache.h"
#include "jit/nvrtc.h"
#include "mock/nvidia.h"
#include "mock/toy.h"
#include "support/check.h"

#include <tilewave/inspect.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static tw_arena arena;
static const char *folder;
static char entry[512]; /* the path of the last plan's kernel */

/* Plans as a new process would, and returns how many kernels that compiled. */
static int compiles(const char *salt) {
    int before = mock.compiles;
    tw_plan *plan = NULL;
    tw_device *device = NULL;
    tw_kernel_info info = {.struct_size = sizeof info};
    if (CHECK_OK(toy_plan("cuda", (toy_problem){1000, 1000, salt, false}, (tw_plan_options){0}, &plan)) &&
        CHECK_OK(tw_plan_kernel(plan, 0, &info)) && CHECK(info.registers == 42 && strstr(info.compiler_log, "ptxas")))
        snprintf(entry, sizeof entry, "%s/%s.kernel", folder, info.cache_key);
    tw_plan_destroy(plan);
    CHECK_OK(tw_device_open("cuda", &device));
    CHECK_OK(tw_device_release_kernels(device));
    return mock.compiles - before;
}

static int count_files(void) {
    int count = 0;
    for (const char **path = tw_files_matching(&arena, folder, "*"); *path; path++) count++;
    return count;
}

static void empty_cache(void) {
    tw_folder_remove(folder);
    CHECK(tw_folder_create(folder));
}

/* Runs `body` in processes that start together, and checks that each passes. */
static void in_processes(int count, void (*body)(void)) {
    int gate[2], status = 0;
    char nothing = 0;
    if (!CHECK(pipe(gate) == 0)) return;
    fflush(NULL);
    for (int i = 0; i < count; i++) {
        if (fork() != 0) continue;
        close(gate[1]);
        CHECK(read(gate[0], &nothing, 1) == 0);
        body();
        _exit(check_finish());
    }
    close(gate[0]);
    close(gate[1]);
    for (int i = 0; i < count; i++) CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void test_sha256(void) { /* the examples of FIPS 180-4 */
    static const char two_blocks[] = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    static char million[1000000];
    memset(million, 'a', sizeof million);
    CHECK(strcmp(tw_sha256("abc", 3).hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad") == 0);
    CHECK(strcmp(tw_sha256(two_blocks, 56).hex, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1") ==
          0);
    CHECK(strcmp(tw_sha256(million, sizeof million).hex,
                 "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0") == 0);
}

static void test_resources(void) {
    tw_resources found = tw_ptxas_resources("ptxas info : (C7510) Potential Performance Loss: too few registers\n"
                                            "    16 bytes stack frame, 24 bytes spill stores, 32 bytes spill loads\n"
                                            "ptxas info : Used 168 registers, used 1 barriers, 512 bytes smem\n");
    CHECK(found.registers == 168 && found.static_shared_bytes == 512 && found.is_serialized);
    CHECK(found.stack_bytes == 16 && found.spill_bytes == 24);
    CHECK(tw_ptxas_resources("").registers == -1 && tw_ptxas_resources("").spill_bytes == -1);
}

static void test_keys(void) {
    tw_target sm90, sm80;
    tw_compiler other = {.options = "other options"};
    tw_digest keys[4];
    CHECK_OK(tw_target_find("sm90", &sm90));
    CHECK_OK(tw_target_find("sm80", &sm80));
    CHECK_OK(tw_cache_key(&tw_nvrtc, &sm90, "a", &keys[0]));
    CHECK_OK(tw_cache_key(&tw_nvrtc, &sm90, "b", &keys[1]));
    CHECK_OK(tw_cache_key(&tw_nvrtc, &sm80, "a", &keys[2]));
    CHECK_OK(tw_cache_key(&other, &sm90, "a", &keys[3]));
    for (int i = 1; i < TW_COUNT(keys); i++) CHECK(strcmp(keys[0].hex, keys[i].hex) != 0);
}

static void fill_offline(void) {
    tw_plan *plan = NULL;
    CHECK_OK(toy_plan("offline:sm90", (toy_problem){100, 100, "shipped", false}, (tw_plan_options){0}, &plan));
    tw_plan_destroy(plan);
}

/* This comes first: a compiler that has opened stays open. */
static void test_shipped_cache(void) {
    in_processes(1, fill_offline);
    setenv("TILEWAVE_NVRTC", "no-such-nvrtc.so", 1);
    tw_plan *plan = NULL;
    char text[2048];
    CHECK_OK(toy_plan("cuda", (toy_problem){1, 1000, "shipped", false}, (tw_plan_options){0}, &plan));
    CHECK(strcmp(tw_plan_instance(plan), "small") == 0 && tw_plan_kernel_count(plan) == 1);
    CHECK(tw_plan_explain(plan, text, sizeof text) > 0 && strstr(text, "built by NVRTC 12.6"));
    tw_plan_destroy(plan);
    setenv("TILEWAVE_NVRTC", MOCK_LIBRARY, 1);
}

static void plan_with_nvrtc(int version, const char *built_by) {
    tw_plan *plan = NULL;
    char text[2048];
    mock.nvrtc_version = version;
    CHECK_OK(toy_plan("cuda", (toy_problem){1000, 1000, "upgraded", false}, (tw_plan_options){0}, &plan));
    CHECK_THAT(tw_plan_explain(plan, text, sizeof text) > 0 && strstr(text, built_by), "%s", text);
    tw_plan_destroy(plan);
}

static void use_older_compiler(void) { plan_with_nvrtc(1206, "NVRTC 12.6"); }
static void use_newer_compiler(void) { plan_with_nvrtc(1208, "NVRTC 12.8"); }
static void go_back_to_older_compiler(void) { plan_with_nvrtc(1206, "NVRTC 12.8"); }

static void use_compiler_beyond_driver(void) {
    tw_plan *plan = NULL;
    mock.driver_version = 12080;
    plan_with_nvrtc(1300, "NVRTC 12.8");
    CHECK_FAILS(
        toy_plan("cuda", (toy_problem){1, 1, "new", false}, (tw_plan_options){0}, &plan), TW_NO_COMPILER,
        "cannot load the code of NVRTC 13.0: for this driver, run `pip install --upgrade nvidia-cuda-nvrtc-cu12`");
}

static void use_too_old_compiler(void) {
    tw_plan *plan = NULL;
    mock.nvrtc_version = 1200;
    CHECK_FAILS(toy_plan("cuda", (toy_problem){1, 1, "new", false}, (tw_plan_options){0}, &plan), TW_NO_COMPILER,
                "12.1 or later is needed: for this driver, run `pip install --upgrade nvidia-cuda-nvrtc`");
}

static void use_unknown_gpus(void) {
    static const struct {
        const char *device, *architecture;
        int capability;
    } gpus[] = {{"cuda:1", "sm_100", 103}, {"cuda:2", "sm_120", 121}, {"cuda:3", "compute_100", 110}};
    for (int i = 0; i < TW_COUNT(gpus); i++) {
        tw_plan *plan = NULL;
        mock.capabilities[1 + i] = gpus[i].capability;
        CHECK_OK(toy_plan(gpus[i].device, (toy_problem){1, 1, "kin", false}, (tw_plan_options){0}, &plan));
        CHECK(strcmp(mock_last_architecture, gpus[i].architecture) == 0);
        tw_plan_destroy(plan);
    }
}

/* Each step has a process of its own, which has opened neither the driver nor the compiler. */
static void test_compiler_versions(void) {
    void (*const steps[])(void) = {use_older_compiler,         use_newer_compiler,   go_back_to_older_compiler,
                                   use_compiler_beyond_driver, use_too_old_compiler, use_unknown_gpus};
    for (int i = 0; i < TW_COUNT(steps); i++) in_processes(1, steps[i]);
}

static void test_damage(void) {
    CHECK(compiles("other") == 1);
    size_t size = 0, other_size = 0;
    char *other = tw_file_read(&arena, entry, &other_size);
    CHECK(compiles("damage") == 1);
    CHECK(compiles("damage") == 0);
    char *sound = tw_file_read(&arena, entry, &size);
    if (!CHECK(sound && other)) return;
    for (size_t at = 0; at < size; at += at < 200 ? 1 : 97) {
        CHECK(tw_file_replace(entry, sound, at) && compiles("damage") == 1);
        sound[at] ^= 1;
        CHECK(tw_file_replace(entry, sound, size) && compiles("damage") == 1);
        sound[at] ^= 1;
    }
    CHECK(tw_file_append(entry, "x", 1) && compiles("damage") == 1);
    CHECK(tw_file_replace(entry, other, other_size) && compiles("damage") == 1);
    CHECK(unlink(entry) == 0 && mkfifo(entry, 0600) == 0 && compiles("damage") == 1);
    CHECK(compiles("damage") == 0);
    mock.refuses_next_load = true; /* as a driver that is older than the entry's compiler would */
    CHECK(compiles("damage") == 1);
}

static void test_privacy(void) {
    struct stat status;
    tw_folder_remove(folder);
    mode_t mask = umask(0);
    CHECK(compiles("private") == 1);
    umask(mask);
    CHECK(stat(folder, &status) == 0 && (status.st_mode & 0777) == 0700);
    CHECK(stat(entry, &status) == 0 && (status.st_mode & 0777) == 0600);
    CHECK(chmod(entry, 0620) == 0 && compiles("private") == 1 && compiles("private") == 0);
    if (geteuid() == 0) CHECK(chown(entry, 12345, 0) == 0 && compiles("private") == 1);

    tw_plan *plan = NULL;
    CHECK(chmod(folder, 0707) == 0 && compiles("private") == 1 && compiles("new") == 1 && count_files() == 1);
    CHECK_FAILS(
        toy_plan("cuda", (toy_problem){1000, 1000, "private", false}, (tw_plan_options){.no_compile = true}, &plan),
        TW_NO_COMPILER, "other users can write to");
    CHECK(chmod(folder, 0755) == 0 && compiles("public") == 1);
    CHECK(stat(entry, &status) == 0 && (status.st_mode & 0777) == 0644 && chmod(folder, 0700) == 0);
}

/* Root may write anywhere, so it takes another user's part, and the cache is then root's and read-only. */
static void use_read_only(void) {
    CHECK(geteuid() != 0 || seteuid(65534) == 0);
    CHECK(compiles("kept") == 0 && compiles("not kept") == 1 && compiles("not kept") == 1);
}

static void use_full_disk(void) {
    signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0);
    CHECK(compiles("too large") == 1 && compiles("too large") == 1 && count_files() == 1);
}

static void test_unwritable(void) {
    empty_cache();
    CHECK(compiles("kept") == 1 && chmod(entry, 0444) == 0 && chmod(folder, 0555) == 0);
    in_processes(1, use_read_only);
    CHECK(chmod(folder, 0700) == 0);
    in_processes(1, use_full_disk);
}

static void race(void) {
    for (char salt[] = "a"; *salt <= 'z'; ++*salt) compiles(salt);
}

static void test_race(void) {
    tw_folder_remove(folder);
    in_processes(8, race);
    int before = mock.compiles;
    race();
    CHECK(mock.compiles == before && count_files() == 26);
}

static void age_entry(long seconds) { CHECK(utimes(entry, (struct timeval[]){{seconds, 0}, {seconds, 0}}) == 0); }

static void test_cap(void) {
    tw_file_info info = {0};
    char cap[32], records[512];
    empty_cache();
    snprintf(records, sizeof records, "%s/notes.txt", folder);
    CHECK(tw_file_replace(records, "", 0));
    CHECK(compiles("1") == 1 && tw_file_get_info(entry, &info));
    age_entry(1000);
    snprintf(cap, sizeof cap, "%f", 2.5 * (double)info.bytes / 0x1p20);
    setenv("TILEWAVE_CACHE_MB", cap, 1);
    CHECK(compiles("2") == 1);
    age_entry(2000);
    CHECK(compiles("1") == 0 && compiles("3") == 1); /* "2" is now the least recently used */
    CHECK(count_files() == 3 && tw_file_get_info(records, &info));
    CHECK(compiles("1") == 0 && compiles("3") == 0 && compiles("2") == 1);
    unsetenv("TILEWAVE_CACHE_MB");
}

static void *plan_slowly(void *unused) {
    compiles("slow");
    return unused;
}

static void plan_in_child(void) {
    alarm(20);
    CHECK(compiles("slow") == 0);
}

static void test_fork_during_compile(void) {
    pthread_t thread;
    int before = mock.slow_compiles_begun;
    if (!CHECK(pthread_create(&thread, NULL, plan_slowly, NULL) == 0)) return;
    while (mock.slow_compiles_begun == before) usleep(100);
    in_processes(1, plan_in_child);
    pthread_join(thread, NULL);
}

static void test_folders(void) {
    unsetenv("TILEWAVE_CACHE");
    setenv("XDG_CACHE_HOME", folder, 1);
    CHECK(compiles("folders") == 1 && *tw_files_matching(&arena, folder, "tilewave/*.kernel"));
    unsetenv("XDG_CACHE_HOME");
    setenv("HOME", folder, 1);
    CHECK(compiles("folders") == 1 && *tw_files_matching(&arena, folder, ".cache/tilewave/*.kernel"));
    unsetenv("HOME");
    CHECK(compiles("folders") == 1 && compiles("folders") == 1);
}

int main(void) {
    folder = mock_install();
    test_compiler_versions();
    test_shipped_cache();
    test_sha256();
    test_resources();
    test_keys();
    test_damage();
    test_privacy();
    test_unwritable();
    test_race();
    test_cap();
    test_fork_during_compile();
    test_folders();
    tw_arena_free(&arena);
    return check_finish();
}
