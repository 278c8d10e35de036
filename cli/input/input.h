/* Reading what the user asks for: flags, tables, and files of command lines. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "operators/operation.h"

enum { MAX_FILE_BYTES = 16 << 20, MAX_ROWS = 10000, MAX_COLUMNS = 256, MAX_CELL_BYTES = 16384 };

/* ---- Flags ---- */

enum {
    DEVICE,
    ARCH,
    SMS,
    ALL,
    TOP,
    INSTANCE,
    ONLY,
    MAX_SMS,
    MAX_WORKSPACE,
    NO_COMPILE,
    TIME_MS,
    SAMPLES,
    STRICT,
    EXPLAIN,
    EMIT,
    JSON,
    OPTION_COUNT
};

extern const cli_field option_fields[];

typedef struct cli_words {
    const char **items;
    int count;
} cli_words;

void add_word(cli_words *list, const char *word);

/* Sorts the words into options, the fields of `problem` and `others`, which start with no dash. Without `problem`
 * or `others`, such words are refused. */
tw_status parse_flags(cli_words given, cli_value *options, cli_row *problem, cli_words *others);

/* ---- Problems ---- */

typedef struct cli_rows {
    cli_row *items;
    int count;
} cli_rows;

/* Gives the row its fallbacks, and adds it. A missing field is named as a flag, or as a column. */
tw_status add_row(cli_rows *list, cli_row problem, bool is_from_table);

/* Adds the rows of a table, or of a file of command lines. "-" is standard input. */
tw_status read_rows(const char *path, cli_rows *list);
tw_status parse_rows(const char *bytes, size_t size, cli_rows *list);

/* `text` is UTF-8, and its lines end in '\n'. */
tw_status parse_table(const char *text, cli_rows *list);

#endif
