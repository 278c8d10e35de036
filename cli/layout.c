/* `tilewave layout`: which thread holds which element of a matrix atom's operand, or of a whole tile of sums. */
#include "commands.h"
#include "input/own_flags.h"

#include <tilewave/kernel.h>

#include <stdio.h>

enum { OPERAND, TEAMS, ATOMS, SVG, FIELDS };
enum { MOST_CELLS = 1 << 17 };

const cli_field layout_fields[] = {
    [OPERAND] = {"operand", CHOICE, "a (m x k), b (n x k) or d (m x n)", "d",
                 .choices = (const char *const[]){"a", "b", "d|c", NULL}},
    [TEAMS] = {"teams", LIST, "for d, a whole tile: the grid of teams of waves", "1x1", .least = 1},
    [ATOMS] = {"atoms", LIST, "and the grid of atoms that each team repeats", "1x1", .least = 1},
    [SVG] = {"svg", SWITCH, "print an SVG picture instead of text"},
    [FIELDS] = {0},
};

/* An FMA atom's input is held by several threads: `thread` is the first of them. */
typedef struct cell {
    int thread, element, holders;
} cell;

typedef struct picture {
    const char *title;
    tw_distribution_info info;
    cell *cells; /* row-major */
} picture;

static const char *label_of(const cell *held, char *label, size_t capacity) {
    snprintf(label, capacity, "%d%s:%d", held->thread, held->holders > 1 ? "+" : "", held->element);
    return label;
}

static void print_text(const picture *drawn) {
    const tw_distribution_info *info = &drawn->info;
    char label[32];
    int width = (int)strlen(
        label_of(&(cell){info->threads - 1, info->elements - 1, drawn->cells[0].holders}, label, sizeof label));
    printf("%s\n\n    ", drawn->title);
    for (int column = 0; column < info->columns; column++) printf(" %*d", width, column);
    for (int at = 0; at < info->rows * info->columns; at++) {
        if (at % info->columns == 0) printf("\n%4d", at / info->columns);
        printf(" %*s", width, label_of(&drawn->cells[at], label, sizeof label));
    }
    printf("\n");
}

/* Neighbouring lanes differ in hue, and neighbouring waves in lightness. */
static void print_svg(const picture *drawn) {
    enum { WIDTH = 46, HEIGHT = 18, MARGIN = 44, LETTER = 7 };
    const tw_distribution_info *info = &drawn->info;
    char label[32];
    printf(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"monospace\" font-size=\"11\" text-anchor=\"middle\">\n",
        (int)larger(MARGIN + WIDTH * info->columns + 4, LETTER * (int64_t)strlen(drawn->title)),
        MARGIN + HEIGHT * info->rows + 4);
    printf(
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n<text x=\"4\" y=\"14\" text-anchor=\"start\">%s</text>\n",
        drawn->title);
    for (int at = 0; at < info->rows * info->columns; at++) {
        const cell *held = &drawn->cells[at];
        int row = at / info->columns, column = at % info->columns, x = MARGIN + WIDTH * column,
            y = MARGIN + HEIGHT * row;
        if (row == 0) printf("<text x=\"%d\" y=\"%d\">%d</text>\n", x + WIDTH / 2, y - 5, column);
        if (column == 0) printf("<text x=\"%d\" y=\"%d\">%d</text>\n", x - WIDTH / 2, y + HEIGHT - 5, row);
        printf("<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" stroke=\"white\" fill=\"hsl(%d,70%%,%d%%)\"/>", x, y,
               WIDTH, HEIGHT, held->thread % info->wave_size * 137 % 360, held->thread / info->wave_size % 2 ? 72 : 86);
        printf("<text x=\"%d\" y=\"%d\">%s</text>\n", x + WIDTH / 2, y + HEIGHT - 5,
               label_of(held, label, sizeof label));
    }
    printf("</svg>\n");
}

static tw_status compose(const tw_distribution_query *query, picture *drawn) {
    tw_distribution_info *info = &drawn->info;
    TRY(tw_distribution_describe(query, info, NULL, 0));
    if (!info->elements)
        return fail("%s reads operand %c from shared memory, so no thread holds it", query->atom, query->operand);
    if ((int64_t)info->rows * info->columns > MOST_CELLS)
        return fail("a tile of %dx%d is too large to draw", info->rows, info->columns);
    int count = info->threads * info->elements;
    tw_position *positions = keep((size_t)count, sizeof *positions);
    TRY(tw_distribution_describe(query, info, positions, (size_t)count));
    drawn->cells = keep((size_t)info->rows * (size_t)info->columns, sizeof *drawn->cells);
    for (int at = count - 1; at >= 0; at--) {
        cell *held = &drawn->cells[positions[at].row * info->columns + positions[at].column];
        *held = (cell){at / info->elements, at % info->elements, held->holders + 1};
    }
    drawn->title = keep_text("%s, operand %c: %dx%d %s over %d threads, as thread:element%s", query->atom,
                             query->operand, info->rows, info->columns, tw_dtype_name(info->dtype), info->threads,
                             drawn->cells[0].holders > 1 ? " (+ other threads hold it too)" : "");
    return TW_OK;
}

static tw_status list_atoms(void) {
    char name[64];
    for (int i = 0; tw_atom_name(i, name, sizeof name); i++) {
        tw_distribution_info info = {.struct_size = sizeof info};
        TRY(tw_distribution_describe(&(tw_distribution_query){sizeof(tw_distribution_query), name}, &info, NULL, 0));
        printf("%-32s %s\n", name, info.instruction);
    }
    return TW_OK;
}

tw_status draw_layout(cli_words given, int *exit_status) {
    (void)exit_status;
    if (!given.count) return list_atoms();
    cli_value values[FIELDS] = {0};
    tw_distribution_query query = {.struct_size = sizeof query};
    for (int at = 0, field = 0; at < given.count;) {
        if (!query.atom && given.items[at][0] != '-')
            query.atom = given.items[at++];
        else
            TRY(take_flag(given, &at, layout_fields, values, &field));
    }
    if (!query.atom) return fail("name an atom; `tilewave layout` lists them");
    complete_values(layout_fields, values);
    if (values[TEAMS].count != 2 || values[ATOMS].count != 2) return fail("--teams and --atoms take ROWSxCOLUMNS");
    query.operand = "ABD"[values[OPERAND].integer];
    int32_t *const counts[] = {&query.row_teams, &query.column_teams, &query.row_atoms, &query.column_atoms};
    for (int i = 0; i < COUNT(counts); i++)
        *counts[i] = (int32_t)smaller(values[i < 2 ? TEAMS : ATOMS].list[i % 2], INT32_MAX);
    picture drawn = {.info.struct_size = sizeof drawn.info};
    TRY(compose(&query, &drawn));
    (values[SVG].integer ? print_svg : print_text)(&drawn);
    return TW_OK;
}
