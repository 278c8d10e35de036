/* A field is one named setting. Flags, table columns, help and JSON keys all come from tables of fields. */
#ifndef CLI_FIELD_H
#define CLI_FIELD_H

#include "support.h"

typedef enum cli_field_kind {
    INTEGER, /* 4096 */
    LIST,    /* 8x28x28, 8,28,28 or (8, 28, 28) */
    NUMBER,  /* 0.5 */
    DTYPE,   /* f16 */
    CHOICE,  /* one of `choices` */
    SWITCH,  /* a flag without a value; in a table, yes or no */
    TEXT,
} cli_field_kind;

typedef struct cli_field {
    const char *name; /* as a column has it; NULL ends a table */
    cli_field_kind kind;
    const char *help;
    const char *fallback; /* the text that stands in when none is given */
    bool is_required;
    bool may_be_range;          /* "1..8192": the first integer may vary from run to run */
    int64_t least;              /* of each integer */
    const char *const *choices; /* each as "usual|other|spellings"; NULL ends them */
} cli_field;

typedef struct cli_value {
    const char *text; /* in its usual spelling; NULL if the field is not set */
    int64_t integer;  /* also a list's first entry, a tw_dtype, a choice's index, or a switch's 0 or 1 */
    int64_t list[TW_MAX_RANK];
    int count; /* of the list */
    tw_size range_start;
    double number;
} cli_value;

/* The field's index, or -1. */
int find_field(const cli_field *fields, const char *name);
int count_fields(const cli_field *fields);

/* The name of the field that `name` is probably a slip for, or NULL. */
const char *nearest_field(const cli_field *fields, const char *name);

/* "head_dim" gives "--head-dim". */
const char *flag_of(const char *name);

/* A failure's message quotes the text and states the rule; the caller says where the text came from. */
tw_status parse_value(const cli_field *field, const char *text, cli_value *value);

/* A spreadsheet may group a number's digits. Unless commas part its cells, it may also have a decimal comma. */
typedef enum cli_notation { TYPED, CELL, DECIMAL_COMMA_CELL } cli_notation;
tw_status parse_notated(const cli_field *field, const char *text, cli_notation notation, cli_value *value);

/* Gives each unset value its fallback. Returns the first required field that is unset, or NULL. */
const cli_field *complete_values(const cli_field *fields, cli_value *values);

#endif
