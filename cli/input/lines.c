/* Commands that state problems, on the command line or anywhere in the lines of a log. */
#include "input/input.h"

#include <ctype.h>
#include <string.h>

typedef struct dialect {
    const char *command, *program;
    tw_status (*translate)(cli_words given, cli_words *ours);
} dialect;

static const dialect dialects[] = {{"ck", "ckProfiler", translate_ck}, {"miopen", "MIOpenDriver", translate_miopen}};

static const dialect *find_dialect(const char *word) {
    for (int i = 0; i < COUNT(dialects); i++)
        if (strcmp(word, dialects[i].command) == 0 || strcmp(word, dialects[i].program) == 0) return &dialects[i];
    return NULL;
}

static const char *base_name(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

static cli_words after_first(cli_words given) { return (cli_words){given.items + 1, given.count - 1}; }

bool states_problem(const char *command) { return find_operation(command) || find_dialect(command); }

tw_status parse_command(cli_words given, cli_value *options, cli_rows *list) {
    const dialect *foreign = find_dialect(given.items[0]);
    cli_words ours[MAX_TRANSLATIONS] = {foreign ? (cli_words){0} : given};
    if (foreign) {
        cli_words theirs = after_first(given);
        if (theirs.count && strcmp(base_name(theirs.items[0]), foreign->program) == 0) theirs = after_first(theirs);
        if (foreign->translate(theirs, ours)) return fail("%s: %s", foreign->program, failure_message(BAD_INPUT));
    }
    for (int i = 0; i < MAX_TRANSLATIONS && ours[i].count; i++) {
        cli_row problem = new_row(find_operation(ours[i].items[0]));
        TRY(parse_flags(after_first(ours[i]), options, &problem, NULL));
        TRY(add_row(list, problem, false));
    }
    return TW_OK;
}

/* Splits as a shell does, up to a comment, a pipe or a redirection, but expands nothing. */
static tw_status split_words(const char *at, cli_words *list) {
    char *end = keep(strlen(at) + 1, 1);
    for (at += strspn(at, " \t"); *at && !strchr("#|;&<>", *at) && strncmp(at, "2>", 2) != 0; at += strspn(at, " \t")) {
        add_word(list, end);
        char quote = 0;
        for (; *at && (quote || (*at != ' ' && *at != '\t')); at++) {
            if (*at == quote)
                quote = 0;
            else if (!quote && (*at == '\'' || *at == '"'))
                quote = *at;
            else
                *end++ = *at == '\\' && quote != '\'' && at[1] ? *++at : *at;
        }
        if (quote) return fail("a quote is never closed");
        end++;
    }
    return TW_OK;
}

/* A command is a program's name and an operation, then a flag or a number. Gives it from its first word that
 * parse_command takes, or NULL. */
static const char *find_command(const char *line) {
    enum { LOOK_AHEAD = 4 };
    const char *words[LOOK_AHEAD] = {"", "", "", ""}; /* the latest first */
    char *copy = keep_text("%s", line), *rest = copy;
    for (const char *word; (word = strsep(&rest, " \t")) && *word != '#';) {
        if (!*word) continue;
        memmove(words + 1, words, (LOOK_AHEAD - 1) * sizeof *words);
        words[0] = word;
        if (*word != '-' && !isdigit((unsigned char)*word)) continue;
        const char *program = base_name(words[2]);
        const dialect *foreign = find_dialect(program);
        if (strcmp(program, "tilewave") == 0 && find_operation(words[1])) return line + (words[1] - copy);
        if (foreign && (strcmp(program, foreign->program) == 0 || strcmp(base_name(words[3]), "tilewave") == 0))
            return line + (program - copy);
    }
    return NULL;
}

static tw_status parse_line(const char *command, int line, cli_rows *list) {
    if (strlen(command) > MAX_CELL_BYTES) return fail("the command is longer than %d bytes", MAX_CELL_BYTES);
    cli_words given = {0};
    cli_value *options = keep(OPTION_COUNT, sizeof *options);
    TRY(split_words(command, &given));
    if (!given.count || !states_problem(given.items[0])) return fail("the command is cut short");
    int first = list->count;
    TRY(parse_command(given, options, list));
    for (cli_row *added = list->items + first; added < list->items + list->count; added++) {
        added->options = options;
        const char **name = &added->values[NAME].text;
        if (!*name || list->count > first + 1)
            *name = keep_text("line %d%s%s", line, *name ? " " : "", *name ? *name : "");
    }
    return TW_OK;
}

tw_status parse_command_lines(const char *text, cli_rows *list) {
    cli_words seen = {0}; /* a log repeats itself */
    char *rest = keep_text("%s", text);
    for (int line = 1, joined = 0; rest; line += 1 + joined) {
        char *end = strchr(rest, '\n');
        for (joined = 0; end && end > rest && end[-1] == '\\'; end = strchr(end, '\n'), joined++)
            end[-1] = end[0] = ' ';
        const char *command = find_command(trim(strsep(&rest, "\n")));
        for (int i = 0; command && i < seen.count; i++)
            if (strcmp(command, seen.items[i]) == 0) command = NULL;
        if (!command) continue;
        add_word(&seen, command);
        if (parse_line(command, line, list)) return fail("line %d: %s", line, failure_message(BAD_INPUT));
    }
    return TW_OK;
}
