/* core/system.h means the same on every system, with paths that have spaces and letters beyond ASCII. */
#include "core/system.h"
#include "core/text.h"
#include "support/check.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>

static tw_arena arena;

static const char *below(const char *folder, const char *name) {
    tw_text path = {.arena = &arena};
    tw_print(&path, "%s/%s", folder, name);
    return path.bytes;
}

static bool holds(const char *path, const char *expected) {
    size_t size = 0;
    const char *bytes = tw_file_read(&arena, path, &size);
    return bytes && size == strlen(expected) && strcmp(bytes, expected) == 0;
}

static int count_matches(const char *folder, const char *pattern) {
    int count = 0;
    for (const char **path = tw_files_matching(&arena, folder, pattern); *path; path++) count++;
    return count;
}

static void test_files(const char *folder) {
    const char *path = below(folder, "模型 1.kernel");
    tw_file_info info = {0};
    CHECK(!holds(path, "") && strstr(tw_last_error(), path));
    CHECK(tw_file_replace(path, "old", 3) && tw_file_make_public(path) && tw_file_replace(path, "a\n", 2));
    CHECK(tw_file_append(path, "b\r\n\x1a", 4) && holds(path, "a\nb\r\n\x1a"));
    CHECK(tw_file_get_info(path, &info) && info.bytes == 6 && info.is_trusted && info.modified > 1.7e9);
    CHECK(count_matches(folder, "*") == 1 && strcmp(tw_files_matching(&arena, folder, "*.kernel")[0], path) == 0);
    CHECK(tw_file_append(below(folder, "2.kernel.abcdef"), "", 0) &&
          tw_file_append(below(folder, "tuning.txt"), "", 0));
    CHECK(count_matches(folder, "*.kernel{,.??????}") == 2);
    CHECK(tw_folder_length(path) == strlen(folder) && tw_folder_length("name") == 0);
}

static void test_folders(const char *root) {
    char deep[320] = "größe/v12.8/bin/";
    for (size_t at = strlen(deep); at < sizeof deep - 1; at++) deep[at] = at % 100 ? 'd' : '/';
    CHECK(tw_folder_create(below(root, deep)) && tw_folder_create(below(root, deep)));
    test_files(below(root, deep));
    CHECK(count_matches(root, "{none,größe/v*}/{b{in,out},lib}") == 1);
    tw_folder_remove(root);
    CHECK(!tw_file_get_info(root, &(tw_file_info){0}));
}

static void test_programs(const char *self) {
    const char *output = NULL;
    const char *const arguments[] = {self, "two words", "", "a\"b", "ends in\\", "\\\\\"", NULL};
    CHECK(tw_program_run(&arena, arguments, &output) == 3);
    CHECK_THAT(strcmp(output, "[two words][][a\"b][ends in\\][\\\\\"]") == 0, "%s", output);
    CHECK(tw_program_run(&arena, (const char *[]){"no such program", NULL}, &output) == -1);
}

/* CI has one of these locales on each system. */
static void test_decimal_point(void) {
    tw_text text = {.arena = &arena};
    char local[16];
    if (!setlocale(LC_ALL, "de_DE.UTF-8") && !setlocale(LC_ALL, "German")) {
        puts("skipped the decimal point: there is no German locale");
        return;
    }
    tw_print(&text, "%s %g, %zu, %.1f", "a,b", 0.001, (size_t)1 << 40, 2.5);
    CHECK_THAT(strcmp(text.bytes, "a,b 0.001, 1099511627776, 2.5") == 0, "%s", text.bytes);
    snprintf(local, sizeof local, "%.1f", 2.5);
    CHECK(strcmp(local, "2,5") == 0);
}

int main(int count, char **words) {
    for (int i = 1; i < count; i++) printf("[%s]", words[i]);
    if (count > 1) return 3;
    const char *root = tw_folder_create_temporary(&arena);
    if (CHECK(root)) test_folders(root);
    test_programs(words[0]);
    test_decimal_point();
    CHECK(!tw_library_open("no such library") && strstr(tw_last_error(), "no such library"));
    CHECK(tw_host_processors() >= 1 && tw_host_memory_bytes() > 1 << 28 && *tw_own_folder(&arena));
    tw_arena_free(&arena);
    return check_finish();
}
