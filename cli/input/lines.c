/* Commands that state problems, on the command line or anywhere in the lines of a log. */
#include "input/input.h"

#include <ctype.h>
#include <string.h>

typedef struct dialect {
    const char *command, *program;
    bool (*has_operation)(const char *name);
    tw_status (*translate)(cli_words given, cli_words *ours);
} dialect;

static const dialect dialects[] = {{"ck", "ckProfiler", is_ck_operation, translate_ck},
                                   {"miopen", "MIOpenDriver", is_miopen_operation, translate_miopen}};

static const dialect *find_dialect(const char *word) {
    for (int i = 0; i < COUNT(dialects); i++)
        if (strcmp(word, dialects[i].command) == 0) return &dialects[i];
    return NULL;
}

static size_t word_length(const char *word) { return strcspn(word, " \t"); }
static const char *kept_word(const char *word) { return keep_text("%.*s", (int)word_length(word), word); }

/* Whether the word names the program, with any path, quotes or ".exe". */
static bool is_program(const char *word, const char *program) {
    size_t end = word_length(word), length = strlen(program);
    while (end && strchr("\"'\\", word[end - 1])) end--;
    if (end > 4 && strncasecmp(word + end - 4, ".exe", 4) == 0) end -= 4;
    return end >= length && strncasecmp(word + end - length, program, length) == 0 &&
           (end == length || strchr("/\\\"'`([=:,;|>$", word[end - length - 1]));
}

static cli_words after_first(cli_words given) { return (cli_words){given.items + 1, given.count - 1}; }

bool states_problem(const char *command) { return find_operation(command) || find_dialect(command); }

/* `given` starts with the operation, ours or the dialect's. */
static tw_status add_command(const dialect *foreign, cli_words given, cli_value *options, cli_rows *list) {
    cli_words ours[MAX_TRANSLATIONS] = {foreign ? (cli_words){0} : given};
    tw_status status = foreign ? foreign->translate(given, ours) : TW_OK;
    if (status != TW_OK) return set_failure("%s: %s", foreign->program, failure_message(status)), status;
    for (int i = 0; i < MAX_TRANSLATIONS && ours[i].count; i++) {
        cli_row problem = new_row(find_operation(ours[i].items[0]));
        TRY(parse_flags(after_first(ours[i]), options, &problem, NULL));
        TRY(add_row(list, problem, false));
    }
    return TW_OK;
}

tw_status parse_command(cli_words given, cli_value *options, cli_rows *list) {
    const dialect *foreign = find_dialect(given.items[0]);
    if (foreign) given = after_first(given);
    if (foreign && given.count && strstr(given.items[0], foreign->program)) given = after_first(given);
    return add_command(foreign, given, options, list);
}

/* ---- Logs ---- */

/* Whether an unquoted command ends here: at a shell's operator, or where a quote around the whole of it closes. */
static bool ends_command(const char *at, bool starts_word) {
    if (strchr("|;&<>`", *at) || strncmp(at, "\\n\"", 3) == 0) return true;
    if (starts_word && (*at == '#' || strncmp(at, "2>", 2) == 0)) return true;
    if (*at == ',') return !at[strspn(at, ", ")];
    if (*at != '"' && *at != '\'') return false;
    return strchr(" \t,;.)]}", at[1]) && (!at[1] || (!starts_word && at[-1] != '='));
}

/* Splits as a shell does, but expands nothing. Moves `line` past the command; `list` may be NULL. */
static tw_status split_words(const char **line, cli_words *list) {
    const char *at = *line;
    for (bool is_over = false; !is_over && !ends_command(at, true); at += strspn(at, " \t")) {
        char word[MAX_CELL_BYTES], *end = word, quote = 0;
        for (const char *start = at; *at && (quote || !(strchr(" \t", *at) || ends_command(at, at == start))); at++) {
            if (at - *line >= MAX_CELL_BYTES) return fail("the command is longer than %d bytes", MAX_CELL_BYTES);
            if (*at == quote)
                quote = 0;
            else if (!quote && (*at == '\'' || *at == '"'))
                quote = *at;
            else
                *end++ = *(*at == '\\' && quote != '\'' && at[1] ? ++at : at);
        }
        if (quote) return fail("a quote is never closed");
        if (list) add_word(list, keep_text("%.*s", (int)(end - word), word));
        is_over = !strchr(" \t", *at);
    }
    *line = at;
    return TW_OK;
}

/* A command is a program's name and an operation, then a flag or a number. Gives it from its operation, or NULL. */
static const char *find_command(const char *at, const dialect **foreign) {
    enum { LOOK_AHEAD = 4 };
    const char *words[LOOK_AHEAD] = {"", "", "", ""}; /* the latest first */
    for (; *(at += strspn(at, " \t")) && strncmp(at, "# ", 2) != 0; at += word_length(at)) {
        memmove(words + 1, words, (LOOK_AHEAD - 1) * sizeof *words);
        words[0] = at;
        if (*at != '-' && !isdigit((unsigned char)*at)) continue;
        if (!isalpha((unsigned char)*words[1]) || strncmp(at, "--help", 6) == 0) continue;
        *foreign = is_program(words[3], "tilewave") ? find_dialect(kept_word(words[2])) : NULL;
        for (int i = 0; i < COUNT(dialects); i++)
            if (is_program(words[2], dialects[i].program)) *foreign = &dialects[i];
        if (*foreign || (*at == '-' && is_program(words[2], "tilewave") && find_operation(kept_word(words[1]))))
            return words[1];
    }
    return NULL;
}

/* Programs colour their logs. */
static char *without_colours(char *line) {
    char *end = line;
    for (const char *at = line; *at; at++) {
        size_t length = strncmp(at, "\033[", 2) == 0 ? 2 + strspn(at + 2, "0123456789;?") : 0;
        if (length && isalpha((unsigned char)at[length]))
            at += length;
        else
            *end++ = *at;
    }
    *end = 0;
    return line;
}

static bool is_first_sight(cli_words *seen, const char *text, size_t length) {
    for (int i = 0; i < seen->count; i++)
        if (strncmp(text, seen->items[i], length) == 0 && !seen->items[i][length]) return false;
    add_word(seen, keep_text("%.*s", (int)length, text));
    return true;
}

static tw_status add_logged(const dialect *foreign, cli_words given, int line, cli_rows *list) {
    cli_value *options = keep(OPTION_COUNT, sizeof *options);
    int first = list->count;
    tw_status status = add_command(foreign, given, options, list);
    if (status == NO_COUNTERPART) {
        print_note("line %d: %s", line, failure_message(status));
        list->has_refusals = true;
        return TW_OK;
    }
    for (int i = first; i < list->count; i++) {
        list->items[i].options = options;
        const char **name = &list->items[i].values[NAME].text;
        if (!*name || list->count > first + 1)
            *name = keep_text("line %d%s%s", line, *name ? " " : "", *name ? *name : "");
    }
    return status;
}

/* A log repeats itself, so `seen` has its commands so far, and the operations that were passed over. */
static tw_status parse_line(const char *text, int line, cli_words *seen, cli_rows *list) {
    const dialect *foreign = NULL;
    for (const char *command; (text = command = find_command(text, &foreign));) {
        if (foreign && !foreign->has_operation(kept_word(command))) {
            if (seen->count < MAX_ROWS && is_first_sight(seen, command, word_length(command)))
                print_note("ignoring the lines of %s %s, from line %d on", foreign->program, kept_word(command), line);
            continue;
        }
        TRY(split_words(&text, NULL));
        if (!is_first_sight(seen, command, (size_t)(text - command))) continue;
        cli_words given = {0};
        TRY(split_words(&command, &given));
        TRY(add_logged(foreign, given, line, list));
    }
    return TW_OK;
}

tw_status parse_command_lines(const char *text, cli_rows *list) {
    cli_words seen = {0};
    int count_before = list->count;
    char *rest = keep_text("%s", text);
    for (int line = 1, joined = 0; rest; line += 1 + joined) {
        char *end = strchr(rest, '\n');
        for (joined = 0; end && end > rest && end[-1] == '\\'; end = strchr(end, '\n'), joined++)
            end[-1] = end[0] = ' ';
        const char *whole = trim(without_colours(strsep(&rest, "\n")));
        if (!is_comment(whole + (*whole == '"')) && parse_line(whole, line, &seen, list))
            return fail("line %d: %s", line, failure_message(BAD_INPUT));
    }
    return list->count == count_before && seen.count ? fail("none of its commands can run here") : TW_OK;
}
