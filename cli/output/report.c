/* One self-contained page: a roofline plot of each row's best instance, and a table of all. */
#include "output/output.h"

#include <errno.h>
#include <math.h>
#include <string.h>

typedef struct report_entry {
    const char *name, *command, *math_dtype;
    cli_trial trial;
    cli_rates rates;
    int number; /* of its row, from 1; 0 for all but the row's first trial */
} report_entry;

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--soft:#5b6575;--line:#dde1e8;--paper:#fff;--mark:#1f62c4;--bad:#b42318}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ef;--soft:#9aa4b4;--line:#333b48;--paper:#14181f;"
    "--mark:#78aefc;--bad:#ff8f85}}"
    "body{font:14px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:1180px;"
    "margin:2em auto;padding:0 1em}h1{font-size:22px;margin:0}p,small,.other{color:var(--soft)}"
    "svg{width:100%;max-width:900px;display:block}svg text{fill:var(--soft);font-size:12px}"
    ".grid{stroke:var(--line)}.roof{stroke:var(--ink);stroke-width:1.5;fill:none}"
    "circle{fill:var(--mark);stroke:var(--paper)}svg a text{fill:var(--paper);font-size:10px;font-weight:600}"
    ".table{overflow-x:auto}table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}"
    "th,td{padding:3px 8px;text-align:left;vertical-align:top}.first td{border-top:1px solid var(--line)}"
    ".figure{text-align:right;white-space:nowrap}.bad{color:var(--bad)}tr:target{background:var(--line)}"
    "small{display:block}meter{width:44px;margin-left:6px}";

tw_status start_report(const char *path, cli_report *report) {
    const char *ending = strrchr(path, '.');
    if (!ending || !is_spelling_of(ending, ".html|.htm")) return fail("--report: '%s' does not end in .html", path);
    FILE *page = open_file(path, "a");
    if (!page) return fail("--report: %s: %s", path, strerror(errno));
    fclose(page);
    *report = (cli_report){.path = path};
    return TW_OK;
}

void add_to_report(cli_report *report, const cli_setup *setup, const cli_job *job) {
    int number = 1;
    for (int i = 0; i < report->count; i++) number += report->entries[i].number > 0;
    const cli_workload *work = &job->work;
    for (int i = 0; i < job->count; i++) {
        report->entries = grow(report->entries, report->count, sizeof *report->entries);
        report->entries[report->count++] = (report_entry){name_of(&work->row),
                                                          command_of(&work->row),
                                                          work->math_dtype,
                                                          job->trials[i],
                                                          rates_of(setup, work, &job->trials[i]),
                                                          i == 0 ? number : 0};
    }
}

static const char *escaped(const char *text) {
    text = printable(text, "\n\t");
    char *safe = keep(6 * strlen(text) + 1, 1), *end = safe;
    for (; *text; text++) end += strchr("<>&\"'", *text) ? sprintf(end, "&#%d;", *text) : sprintf(end, "%c", *text);
    return safe;
}

/* ---- The plot: both axes are logarithmic, and span whole decades ---- */

enum { PLOT_WIDTH = 900, PLOT_HEIGHT = 440, LEFT_MARGIN = 70, RIGHT_MARGIN = 24, TOP_MARGIN = 24, BOTTOM_MARGIN = 48 };

typedef struct axis {
    double low, high; /* exponents of ten */
    double from, to;  /* pixels */
} axis;

static void include(axis *scale, double figure) {
    if (!(figure > 0)) return;
    scale->low = fmin(scale->low, floor(log10(figure) - 0.03));
    scale->high = fmax(scale->high, ceil(log10(figure) + 0.03));
}

static double pixel(const axis *scale, double figure) {
    return scale->from + (log10(figure) - scale->low) / (scale->high - scale->low) * (scale->to - scale->from);
}

static bool is_plotted(const report_entry *entry) { return entry->number && entry->rates.tflops > 0; }
static double flops_per_byte(const report_entry *entry) { return entry->rates.tflops * 1e3 / entry->rates.gbps; }

static double roof_of(const cli_setup *setup, const report_entry *entry) {
    return entry->math_dtype ? peak_tflops(&setup->peaks, entry->math_dtype) : NAN;
}

static void draw_axes(FILE *page, const axis *x, const axis *y) {
    for (int exponent = (int)x->low; exponent <= x->high; exponent++) {
        double figure = pow(10, exponent), at = pixel(x, figure);
        fprintf(page,
                "<path class='grid' d='M%.1f %.1fV%.1f'/><text x='%.1f' y='%.1f' text-anchor='middle'>%g</text>\n", at,
                y->from, y->to, at, y->from + 18, figure);
    }
    for (int exponent = (int)y->low; exponent <= y->high; exponent++) {
        double figure = pow(10, exponent), at = pixel(y, figure);
        fprintf(page, "<path class='grid' d='M%.1f %.1fH%.1f'/><text x='%.1f' y='%.1f' text-anchor='end'>%g</text>\n",
                x->from, at, x->to, x->from - 8, at + 4, figure);
    }
    fprintf(page, "<text x='%.1f' y='%d' text-anchor='middle'>FLOP per byte</text>\n", (x->from + x->to) / 2,
            PLOT_HEIGHT - 8);
    fprintf(page, "<text transform='translate(14 %.1f) rotate(-90)' text-anchor='middle'>TFLOP/s</text>\n",
            (y->from + y->to) / 2);
}

/* One roof for each peak rate among the rows' types. */
static void draw_roofs(FILE *page, const cli_report *report, const cli_setup *setup, const axis *x, const axis *y) {
    double slope = setup->peaks.gbps * 1e-3, start = fmax(pow(10, x->low), pow(10, y->low) / slope);
    for (const report_entry *entry = report->entries; entry < report->entries + report->count; entry++) {
        double roof = roof_of(setup, entry);
        bool is_new = is_plotted(entry) && !isnan(roof + slope);
        for (const report_entry *earlier = report->entries; is_new && earlier < entry; earlier++)
            is_new = !is_plotted(earlier) || roof_of(setup, earlier) != roof;
        if (!is_new) continue;
        fprintf(page, "<path class='roof' d='M%.1f %.1fL%.1f %.1fH%.1f'/>", pixel(x, start), pixel(y, start * slope),
                pixel(x, roof / slope), pixel(y, roof), x->to);
        fprintf(page, "<text x='%.1f' y='%.1f' text-anchor='end'>%s: %.4g TFLOP/s</text>\n", x->to - 4,
                pixel(y, roof) - 6, entry->math_dtype, roof);
    }
}

static void draw_plot(FILE *page, const cli_report *report, const cli_setup *setup) {
    axis x = {INFINITY, -INFINITY, LEFT_MARGIN, PLOT_WIDTH - RIGHT_MARGIN};
    axis y = {INFINITY, -INFINITY, PLOT_HEIGHT - BOTTOM_MARGIN, TOP_MARGIN};
    const report_entry *first = report->entries, *end = first + report->count;
    for (const report_entry *entry = first; entry < end; entry++) {
        if (!is_plotted(entry)) continue;
        double roof = roof_of(setup, entry), ridge = roof * 1e3 / setup->peaks.gbps;
        include(&x, flops_per_byte(entry)), include(&x, ridge / 2), include(&x, ridge * 2);
        include(&y, entry->rates.tflops), include(&y, roof);
    }
    if (x.low > x.high) return;
    fprintf(page, "<svg viewBox='0 0 %d %d' role='img' aria-label='Roofline plot'>\n", PLOT_WIDTH, PLOT_HEIGHT);
    draw_axes(page, &x, &y);
    draw_roofs(page, report, setup, &x, &y);
    for (const report_entry *entry = first; entry < end; entry++)
        if (is_plotted(entry))
            fprintf(page,
                    "<a href='#row%d' transform='translate(%.1f %.1f)'><title>%s: %.4g TFLOP/s</title><circle r='9'/>"
                    "<text y='3.5' text-anchor='middle'>%d</text></a>\n",
                    entry->number, pixel(&x, flops_per_byte(entry)), pixel(&y, entry->rates.tflops),
                    escaped(entry->name), entry->rates.tflops, entry->number);
    fprintf(page, "</svg>\n<p>Each point is a row's fastest instance.");
    if (!isnan(setup->peaks.gbps)) fprintf(page, " The slope is memory's peak of %.4g GB/s.", setup->peaks.gbps);
    fprintf(page, "</p>\n");
}

/* ---- The table ---- */

static void write_figure(FILE *page, double figure) {
    fprintf(page, "<td class='figure'>%s</td>", figure_text(figure));
}

static void write_entry(FILE *page, const report_entry *entry) {
    const cli_trial *trial = &entry->trial;
    if (entry->number)
        fprintf(page, "<tr class='first' id='row%d'><td class='figure'>%d</td><td>%s<small>%s</small></td>",
                entry->number, entry->number, escaped(entry->name), escaped(entry->command));
    else
        fprintf(page, "<tr class='other'><td></td><td></td>");
    fprintf(page, "<td>%s%s</td>", escaped(trial->instance ? trial->instance : ""),
            trial->instance && trial->is_default ? "&nbsp;(default)" : "");
    write_figure(page, trial->seconds * 1e6);
    write_figure(page, entry->rates.tflops);
    write_figure(page, entry->rates.gbps);
    double share = entry->rates.roofline;
    fprintf(page, "<td class='figure'>%s</td><td class='figure'>%s</td>",
            isnan(share) ? "" : keep_text("%.0f%%<meter value='%.3f'></meter>", share * 100, share),
            isnan(trial->error) ? "" : keep_text("%.1e", trial->error));
    if (trial->message)
        fprintf(page, "<td class='bad'>%s<small>%s</small></td></tr>\n", verdict_names[trial->verdict],
                escaped(trial->message));
    else
        fprintf(page, "<td>%s</td></tr>\n", verdict_names[trial->verdict]);
}

tw_status write_report(const cli_report *report, const cli_setup *setup) {
    FILE *page = open_file(report->path, "w");
    if (!page) return fail("--report: %s: %s", report->path, strerror(errno));
    const char *model = escaped(setup->info.model);
    fprintf(page,
            "<!DOCTYPE html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
            "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
            "<title>Tilewave on %s</title>\n<style>%s</style>\n<h1>%s</h1>\n<p>Tilewave %s on %s (%s)</p>\n",
            model, style, model, tw_version(), escaped(setup->info.name), escaped(setup->info.arch));
    draw_plot(page, report, setup);
    fprintf(page, "<div class='table'><table>\n<tr><th></th><th>Problem</th><th>Instance</th>");
    const char *const figures[] = {"Time, µs", "TFLOP/s", "GB/s", "Roofline", "Error"};
    for (int i = 0; i < COUNT(figures); i++) fprintf(page, "<th class='figure'>%s</th>", figures[i]);
    fprintf(page, "<th>Verdict</th></tr>\n");
    for (int i = 0; i < report->count; i++) write_entry(page, &report->entries[i]);
    fprintf(page, "</table></div>\n</html>\n");
    bool has_failed = ferror(page);
    return fclose(page) != 0 || has_failed ? fail("--report: %s: %s", report->path, strerror(errno)) : TW_OK;
}
