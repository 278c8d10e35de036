/* Tables as people save them. The header is the first line that names every column which some operation needs. */
#include "input/input.h"

#include <ctype.h>
#include <string.h>

enum { MAX_TITLE_LINES = 100 };

typedef struct scanner {
    const char *at;
    int line;
    char delimiter;
} scanner;

typedef struct record {
    const char *cells[MAX_COLUMNS];
    int count; /* without the empty cells at its end */
    int line;
} record;

/* A quoted cell may hold delimiters, line breaks and doubled quotes. */
static tw_status scan_cell(scanner *text, const char **cell) {
    const char stops[] = {text->delimiter, '\n', 0};
    char contents[MAX_CELL_BYTES + 1];
    const char *at = text->at + strspn(text->at, " ");
    bool is_quoted = *at == '"';
    size_t length = 0;
    for (at += is_quoted; is_quoted ? at[0] != '"' || at[1] == '"' : !strchr(stops, *at); at++) {
        if (!*at) return fail("a quote is never closed");
        if (length == MAX_CELL_BYTES) return fail("a cell is longer than %d bytes", MAX_CELL_BYTES);
        at += is_quoted && *at == '"';
        text->line += *at == '\n';
        contents[length++] = *at;
    }
    if (is_quoted) at += 1 + strspn(at + 1, " ");
    if (!strchr(stops, *at)) return fail("text follows a closing quote; write a quote inside quotes twice");
    contents[length] = 0;
    *cell = length ? keep_text("%s", trim(contents)) : "";
    text->at = at;
    return TW_OK;
}

static void skip_line(scanner *text) {
    text->at += strcspn(text->at, "\n");
    text->at += *text->at == '\n';
    text->line++;
}

static bool is_at_comment(const scanner *text) {
    return is_comment(text->at + strspn(text->at, text->delimiter == '\t' ? " " : " \t"));
}

static tw_status scan_record(scanner *text, record *found) {
    found->line = text->line;
    found->count = 0;
    for (int column = 0;; column++) {
        if (column == MAX_COLUMNS) return fail("line %d has more than %d columns", found->line, MAX_COLUMNS);
        if (scan_cell(text, &found->cells[column]))
            return fail("line %d, column %d: %s", found->line, column + 1, failure_message(BAD_INPUT));
        if (*found->cells[column]) found->count = column + 1;
        if (*text->at != text->delimiter) break;
        text->at++;
    }
    if (*text->at) text->at++, text->line++;
    return TW_OK;
}

static int find_column(const record *header, const char *name) {
    for (int column = 0; column < header->count; column++)
        if (is_spelling_of(header->cells[column], name)) return column;
    return -1;
}

/* How well a line serves as an operation's header. */
typedef struct match {
    const cli_operation *operation;
    record header;
    scanner rest;
    int known;
    bool is_commented;
    bool has_required; /* at least one */
    const char *missing;
} match;

static bool is_better(const match *a, const match *b) {
    return !a->missing != !b->missing ? !a->missing : a->known > b->known;
}

static void match_line(scanner text, match *best) {
    match tried = {.rest = text};
    if (scan_record(&tried.rest, &tried.header) != TW_OK) return;
    for (int i = 0; operation_at(i); i++) {
        tried.operation = operation_at(i), tried.known = 0, tried.has_required = false, tried.missing = NULL;
        int required = 0;
        for (const cli_field *field = operation_at(i)->fields; field->name; field++) {
            required += field->is_required;
            bool is_there = find_column(&tried.header, field->name) >= 0;
            tried.known += is_there;
            tried.has_required |= is_there && field->is_required;
            if (!is_there && field->is_required && !tried.missing) tried.missing = field->name;
        }
        if (required < 2) continue; /* so little tells no operation; the column `op` may name it */
        if (is_better(&tried, best)) *best = tried;
    }
}

/* A comment is the header, as NumPy writes one, only if no other line is. */
static tw_status find_header(const char *text, match *best) {
    *best = (match){.known = 1, .missing = ""};
    for (int takes_comments = 0; takes_comments <= 1; takes_comments++) {
        for (scanner line = {text, 1}; *line.at && line.line <= MAX_TITLE_LINES; skip_line(&line)) {
            if (is_at_comment(&line) != takes_comments) continue;
            const char *start = line.at + (takes_comments ? strspn(line.at, " #/") : 0);
            for (const char *delimiter = ",;\t|"; *delimiter; delimiter++)
                match_line((scanner){start, line.line, *delimiter}, best);
            best->is_commented = takes_comments;
            if (!best->missing) return TW_OK;
        }
    }
    if (!best->operation)
        return fail("no header found: a table needs a line of column names such as m,n,k, parted by commas, "
                    "semicolons or tabs");
    return fail("line %d looks like the header of a %s table, but has no column '%s'", best->header.line,
                best->operation->name, best->missing);
}

/* A header that lacks a column still makes a table, if rows follow it to the end. So does one in a comment. */
bool is_table(const char *text) {
    match table;
    if (find_header(text, &table) == TW_OK && !table.is_commented) return true;
    if (!table.has_required) return false;
    for (record cells; *table.rest.at;) {
        if (is_at_comment(&table.rest))
            skip_line(&table.rest);
        else if (scan_record(&table.rest, &cells) != TW_OK || cells.count == 1)
            return false;
    }
    return true;
}

/* A column that may be a misspelt field would change the problem without a word, so it is refused. */
static tw_status check_header(const record *header, const cli_field *fields) {
    for (int column = 0; column < header->count; column++) {
        const char *name = header->cells[column], *nearest = nearest_field(fields, name);
        if (find_field(fields, name) >= 0) {
            if (find_column(header, name) == column) continue;
            return fail("line %d, column %d: '%s' is there twice", header->line, column + 1, name);
        }
        if (nearest && find_column(header, nearest) < 0)
            return fail("line %d, column %d: '%s' is not a field; did you mean '%s'?", header->line, column + 1, name,
                        nearest);
        if (*name && !is_spelling_of(name, "op")) print_note("ignoring the column '%s'", name);
    }
    return TW_OK;
}

static bool repeats_header(const record *cells, const record *header) {
    for (int column = 0; column < cells->count && cells->count == header->count; column++)
        if (strcasecmp(cells->cells[column], header->cells[column]) != 0) return false;
    return cells->count == header->count;
}

/* A spreadsheet may have quoted a comment, or moved it right. Markdown has fences, and a rule below the header. */
static bool is_problem(const record *cells, const record *header) {
    if (cells->count == 0) return false;
    int column = 0;
    while (!*cells->cells[column]) column++;
    const char *first = cells->cells[column], *last = cells->cells[cells->count - 1];
    if (first == last && (is_comment(first) || *first == '`')) return false;
    if (strstr(first, "--") && !first[strspn(first, "-:")] && !last[strspn(last, "-:")]) return false;
    if (!is_spelling_of(first, "total|totals|grand total")) return !repeats_header(cells, header);
    print_note("ignoring the totals on line %d", cells->line);
    return false;
}

/* A '#' ends a row, but for one in text. */
static void cut_comment(record *cells, const match *table) {
    const cli_field *fields = table->operation->fields;
    for (int column = 0; column < cells->count; column++) {
        const char *cell = cells->cells[column], *mark = *cell == '#' ? cell : strstr(cell, " #");
        int index = column < table->header.count ? find_field(fields, table->header.cells[column]) : -1;
        if (!mark || (mark == cell && isupper((unsigned char)cell[1]))) continue; /* as in a spreadsheet's #REF! */
        if (column < table->header.count && (index < 0 || fields[index].kind == TEXT)) continue;
        cells->cells[column] = trim(keep_text("%.*s", (int)(mark - cell), cell));
        cells->count = column + 1;
    }
    while (cells->count && !*cells->cells[cells->count - 1]) cells->count--;
}

/* A row may be commented out, or have a name such as #1. */
static void skip_comment(match *table) {
    scanner probe = table->rest;
    record cells;
    if (scan_record(&probe, &cells) == TW_OK && cells.count > 2 &&
        isdigit((unsigned char)*cells.cells[cells.count - 1]))
        print_note("ignoring line %d, which is commented out; quote a name that starts with #", cells.line);
    skip_line(&table->rest);
}

static bool has_op(const cli_operation *operation, const char *name) {
    int field = find_field(operation->fields, "op");
    return field >= 0 && parse_value(&operation->fields[field], name, &(cli_value){0}) == TW_OK;
}

/* The column `op` may name another operation, or an op of another, so that one table holds reductions and permutes. */
static const cli_operation *operation_for(const cli_operation *usual, const char *op) {
    if (find_operation(op)) return find_operation(op);
    for (int i = 0; find_field(usual->fields, "op") >= 0 && !has_op(usual, op) && operation_at(i); i++)
        if (has_op(operation_at(i), op)) return operation_at(i);
    return usual;
}

static tw_status parse_record(const record *cells, const match *table, cli_rows *list) {
    const record *header = &table->header;
    if (cells->count > header->count)
        return fail("line %d, column %d: '%s' has no header; quote a cell that holds a delimiter", cells->line,
                    cells->count, cells->cells[cells->count - 1]);

    int op = find_column(header, "op");
    cli_row problem =
        new_row(op >= 0 && op < cells->count ? operation_for(table->operation, cells->cells[op]) : table->operation);
    cli_notation notation = table->rest.delimiter == ',' ? CELL : DECIMAL_COMMA_CELL;
    for (int column = 0; column < cells->count; column++) {
        int index = find_field(problem.operation->fields, header->cells[column]);
        if (index < 0 || !*cells->cells[column]) continue;
        if (parse_notated(&problem.operation->fields[index], cells->cells[column], notation, &problem.values[index]))
            return fail("line %d, column %d (%s): %s", cells->line, column + 1, header->cells[column],
                        failure_message(BAD_INPUT));
    }
    if (!problem.values[NAME].text) problem.values[NAME].text = keep_text("line %d", cells->line);
    if (add_row(list, problem, true)) return fail("line %d: %s", cells->line, failure_message(BAD_INPUT));
    return TW_OK;
}

tw_status parse_table(const char *text, cli_rows *list) {
    match table;
    TRY(find_header(text, &table));
    TRY(check_header(&table.header, table.operation->fields));
    int count_before = list->count;
    for (record cells; *table.rest.at;) {
        if (is_at_comment(&table.rest)) {
            skip_comment(&table);
            continue;
        }
        TRY(scan_record(&table.rest, &cells));
        cut_comment(&cells, &table);
        if (is_problem(&cells, &table.header)) TRY(parse_record(&cells, &table, list));
    }
    return list->count > count_before ? TW_OK : fail("no rows follow the header on line %d", table.header.line);
}
