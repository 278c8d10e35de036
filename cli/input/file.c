/* From a file's bytes to rows. */
#include "input/input.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tw_status add_row(cli_rows *list, cli_row problem, bool is_from_table) {
    const cli_field *missing = complete_values(problem.operation->fields, problem.values);
    if (missing)
        return fail("%s needs %s (%s)", problem.operation->name, is_from_table ? missing->name : flag_of(missing->name),
                    missing->help);
    if (list->count == MAX_ROWS) return fail("there are more than %d rows", MAX_ROWS);
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = problem;
    return TW_OK;
}

/* Makes each line end in '\n' and each no-break space a space, and drops byte-order marks and zero-width spaces. */
static void normalise(char *text) {
    static const struct {
        const char *from, *to;
    } replacements[] = {{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"},   {"\u00a0", " "},
                        {"\u202f", " "},  {"\ufeff", ""}, {"\u200b", ""}, {"\x1a", ""}};
    char *end = text;
    while (*text) {
        int i = 0;
        while (i < COUNT(replacements) && strncmp(text, replacements[i].from, strlen(replacements[i].from)) != 0) i++;
        if (i == COUNT(replacements)) {
            *end++ = *text++;
            continue;
        }
        text += strlen(replacements[i].from);
        end = mempcpy(end, replacements[i].to, strlen(replacements[i].to));
    }
    *end = 0;
}

static tw_status decode(const char *bytes, size_t size, char **text) {
    bool is_utf16 = size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
    bool is_whole = false;
    size_t length = decode_text(bytes, size, is_utf16, *text = keep(2 * size + 1, 1), &is_whole);
    bool is_text = is_whole && strlen(*text) == length;
    normalise(*text);
    if (is_text) return TW_OK;
    int line = 1;
    for (const char *at = *text; *at; at++) line += *at == '\n';
    return fail("line %d is not UTF-8 text; save the file as UTF-8, or from a spreadsheet as \"CSV UTF-8\"", line);
}

tw_status parse_rows(const char *bytes, size_t size, cli_rows *list) {
    char *text;
    TRY(decode(bytes, size, &text));
    int count_before = list->count;
    if (!is_table(text)) TRY(parse_command_lines(text, list));
    return list->count > count_before ? TW_OK : parse_table(text, list);
}

tw_status read_rows(const char *path, cli_rows *list) {
    FILE *file = strcmp(path, "-") == 0 ? stdin : open_file(path, "rb");
    if (!file) return fail("%s: %s", path, strerror(errno));
    char *bytes = allocate(MAX_FILE_BYTES + 1, 1);
    size_t size = fread(bytes, 1, MAX_FILE_BYTES + 1, file);
    tw_status status = ferror(file)            ? fail("%s", strerror(errno))
                       : size > MAX_FILE_BYTES ? fail("it is larger than %d MiB", MAX_FILE_BYTES >> 20)
                                               : parse_rows(bytes, size, list);
    free(bytes);
    if (file != stdin) fclose(file);
    return status == TW_OK ? TW_OK : fail("%s: %s", path, failure_message(status));
}
