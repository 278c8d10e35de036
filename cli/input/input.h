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
    PACK,
    ALL,
    TOP,
    INSTANCE,
    ONLY,
    MAX_SMS,
    MAX_WORKSPACE,
    NO_COMPILE,
    PACKED_WEIGHTS,
    BATCH_INVARIANT,
    TIME_MS,
    SAMPLES,
    PEAK_TFLOPS,
    PEAK_GBPS,
    STRICT,
    EXPLAIN,
    EMIT,
    JSON,
    CSV,
    REPORT,
    OPTION_COUNT
};

extern const cli_field option_fields[];

typedef struct cli_words {
    const char **items;
    int count;
} cli_words;

void add_word(cli_words *list, const char *word);

/* Adds "--name=3x3", from `count` integers. */
void add_flag(cli_words *list, const char *name, const int64_t *integers, int count);

/* Sorts the words into options, the fields of `problem`, and `others`: words with no dash, and without `problem` any
 * operation's flags, each as one word. Either may be NULL, and then such words are refused. */
tw_status parse_flags(cli_words given, cli_value *options, cli_row *problem, cli_words *others);

/* ---- Problems ---- */

typedef struct cli_rows {
    cli_row *items;
    int count;
    bool has_refusals; /* a log has further problems, which were reported and left out */
} cli_rows;

/* Gives the row its fallbacks, and adds it. A missing field is named as a flag, or as a column. */
tw_status add_row(cli_rows *list, cli_row problem, bool is_from_table);

/* Adds the rows of a table, or of a file of command lines. "-" is standard input. */
tw_status read_rows(const char *path, cli_rows *list);
tw_status parse_rows(const char *bytes, size_t size, cli_rows *list);

static inline bool is_comment(const char *text) { return text[0] == '#' || (text[0] == '/' && text[1] == '/'); }

/* For these, `text` is UTF-8 and its lines end in '\n'. Lines that hold no command are passed over. */
bool is_table(const char *text);
tw_status parse_table(const char *text, cli_rows *list);
tw_status parse_command_lines(const char *text, cli_rows *list);

/* ---- Commands that state problems: "gemm --m 64 ...", "ck gemm 1 0 ...", "miopen convfp16 -n 8 ..." ---- */

bool states_problem(const char *command);

/* `given` starts with the command. */
tw_status parse_command(cli_words given, cli_value *options, cli_rows *list);

enum { MAX_TRANSLATIONS = 3 };

/* Each takes the words after the other program's name, and fills the first few of MAX_TRANSLATIONS empty lists with our
 * commands: an operation, then flags. NO_COUNTERPART is for a sound line that Tilewave cannot express. */
tw_status translate_ck(cli_words given, cli_words *ours);
tw_status translate_miopen(cli_words given, cli_words *ours);

bool is_ck_operation(const char *name);
bool is_miopen_operation(const char *name);

#endif
