/* Kernel packs, and devices whose caches, records and logs are their own. */
#include "core/system.h"
#include "core/text.h"
#include "jit/sha256.h"
#include "mock/nvidia.h"
#include "support/check.h"
#include "support/examples.h"

#include <tilewave/embed.h>
#include <tilewave/inspect.h>

#include <string.h>

static tw_arena arena;
static const char *folder;

static const char *path_of(const char *name) {
    tw_text path = {.arena = &arena};
    tw_print(&path, "%s/%s", folder, name);
    return path.bytes;
}

static tw_device *bare_device(const char *name) {
    tw_device *device = NULL;
    CHECK_OK(tw_device_create(name, &(tw_device_options){sizeof(tw_device_options), .cache_folder = ""}, &device));
    return device;
}

static tw_status plan_range(tw_device *device, bool no_compile) {
    tw_plan *plan = NULL;
    tw_gemm_problem problem = example_gemm(TW_F16, 2048, 1024, 1024);
    problem.min_m = (tw_size){1, true};
    tw_status status =
        tw_gemm_plan(device, &problem, &(tw_plan_options){sizeof(tw_plan_options), .no_compile = no_compile}, &plan);
    tw_plan_destroy(plan);
    return status;
}

static void write_pack(const char *path) {
    tw_device *devices[] = {bare_device("offline:sm90"), bare_device("offline:sm86:132"), bare_device("cpu")};
    for (int i = 0; i < TW_COUNT(devices); i++) CHECK_OK(plan_range(devices[i], false));
    CHECK_OK(tw_write_pack(devices, 1, path));
    CHECK_OK(tw_write_pack(devices, TW_COUNT(devices), path));
    CHECK_FAILS(tw_device_save_kernels(devices[0]), TW_INVALID_ARGUMENT, "the device has no cache");
    for (int i = 0; i < TW_COUNT(devices); i++) CHECK_OK(tw_device_destroy(devices[i]));
}

/* The second GPU is an 8.7, which takes the kernels of its family. */
static void test_loading(const char *path, const char *bytes, size_t size) {
    static const char *const names[] = {"cuda:0", "cuda:2"};
    int compiles = mock.compiles;
    for (int i = 0; i < TW_COUNT(names); i++) {
        tw_device *device = bare_device(names[i]);
        CHECK_FAILS(plan_range(device, true), TW_NO_COMPILER, "not in the cache");
        CHECK_OK(i ? tw_device_load_pack(device, path) : tw_device_load_pack_bytes(device, bytes, size));
        CHECK_OK(plan_range(device, true));
        CHECK_OK(tw_device_destroy(device));
    }
    CHECK(mock.compiles == compiles && mock.libraries == 0);
}

static void test_damage(char *bytes, size_t size) {
    enum { CHECKSUM = 16, CHECKED = 80, VERSION = 88, COUNT = 176 };
    tw_device *device = bare_device("cuda");
    for (size_t at = 0; at < size; at += at < 300 ? 7 : size / 20) {
        bool is_in_magic = at < sizeof "tilewave pack\n";
        CHECK_FAILS(tw_device_load_pack_bytes(device, bytes, at), TW_INVALID_ARGUMENT,
                    is_in_magic ? "not a" : "damaged");
        bytes[at] ^= 1;
        CHECK_FAILS(tw_device_load_pack_bytes(device, bytes, size), TW_INVALID_ARGUMENT,
                    is_in_magic ? "not a" : "damaged");
        bytes[at] ^= 1;
    }
    bytes[COUNT]++;
    memcpy(bytes + CHECKSUM, tw_sha256(bytes + CHECKED, size - CHECKED).hex, CHECKED - CHECKSUM);
    CHECK_FAILS(tw_device_load_pack_bytes(device, bytes, size), TW_INVALID_ARGUMENT, "do not add up");
    bytes[VERSION] = '9';
    memcpy(bytes + CHECKSUM, tw_sha256(bytes + CHECKED, size - CHECKED).hex, CHECKED - CHECKSUM);
    CHECK_FAILS(tw_device_load_pack_bytes(device, bytes, size), TW_UNSUPPORTED, "from another release, 9.");
    CHECK_FAILS(tw_device_load_pack(device, path_of("missing")), TW_INVALID_ARGUMENT, "missing");
    CHECK_OK(tw_device_destroy(device));
}

static void keep_line(void *log, const char *line) { tw_print(log, "%s\n", line); }

static void test_settings_stay_apart(void) {
    tw_text logs[2] = {{.arena = &arena}, {.arena = &arena}};
    const tw_device_options options[] = {
        {sizeof *options, .cache_folder = path_of("first"), .log = keep_line, .log_context = &logs[0]},
        {sizeof *options, path_of("second"), path_of("records"), keep_line, .log_context = &logs[1]},
    };
    tw_device *devices[2] = {0};
    tw_plan *plan = NULL, *other = NULL;
    tw_gemm_problem problem = example_gemm(TW_BF16, 512, 512, 512);
    tw_candidate second = {.struct_size = sizeof second};
    for (int i = 0; i < 2; i++) CHECK_OK(tw_device_create("auto", &options[i], &devices[i]));
    CHECK_OK(tw_gemm_plan(devices[0], &problem, NULL, &plan));
    CHECK(*tw_files_matching(&arena, folder, "first/*.kernel") &&
          !*tw_files_matching(&arena, folder, "{second,*.kernel}"));
    CHECK(strncmp(tw_text_string(&logs[0]), "tilewave gemm --dtype bf16", 26) == 0 && !logs[1].length);

    CHECK_OK(tw_plan_candidate(plan, 1, &second));
    CHECK_OK(tw_gemm_plan(devices[1], &problem,
                          &(tw_plan_options){sizeof(tw_plan_options), .instance = second.instance}, &other));
    CHECK_OK(tw_plan_record(other, 1e-6));
    CHECK(*tw_files_matching(&arena, folder, "records"));
    for (int i = 0; i < 2; i++) {
        tw_plan_destroy(other);
        CHECK_OK(tw_gemm_plan(devices[i], &problem, NULL, &other));
        CHECK(strcmp(tw_plan_instance(other), i ? second.instance : tw_plan_instance(plan)) == 0);
    }
    CHECK_FAILS(tw_device_destroy(devices[0]), TW_INVALID_ARGUMENT, "still has plans");
    tw_plan_destroy(plan);
    tw_plan_destroy(other);
    for (int i = 0; i < 2; i++) CHECK_OK(tw_device_destroy(devices[i]));
    CHECK_OK(tw_device_open("cuda", &devices[0]));
    CHECK_FAILS(tw_device_destroy(devices[0]), TW_INVALID_ARGUMENT, "lasts as long as the process");
}

int main(void) {
    folder = mock_install();
    const char *path = path_of("größe 1.pack");
    size_t size = 0;
    write_pack(path);
    char *bytes = tw_file_read(&arena, path, &size);
    if (!CHECK(bytes)) return check_finish();
    test_loading(path, bytes, size);
    test_damage(bytes, size);
    test_settings_stay_apart();
    tw_arena_free(&arena);
    return check_finish();
}
