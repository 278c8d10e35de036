#include "core/dtype.h"
#include "ops/contraction/recipe.h"

static void explain_mode(tw_text *text, const char *name, const tw_view *view, int first, int count) {
    tw_print(text, "%s %s", name, count ? "" : "1");
    for (int i = 0; i < count; i++)
        tw_print(text, "%s%lld", i ? " x " : "", (long long)tw_term_planned(tw_extent(view, first + i)));
}

static void explain_access(tw_text *text, const tw_task *task, const tw_access *access) {
    const char *name =
        access->address.buffer == TW_WORKSPACE ? "workspace" : task->buffers[access->address.buffer].name;
    tw_print(text, "%s: %s, aligned to %lld bytes\n", name, tw_dtype_name(access->dtype), (long long)access->alignment);
    tw_view_print(text, access->view);
    if (text->length && text->bytes[text->length - 1] != '\n') tw_print(text, "\n");
}

static void explain_expression(tw_text *text, const char *role, const tw_expression *expression) {
    if (!expression) return;
    tw_print(text, "%s: ", role);
    tw_expression_print(text, expression);
    tw_print(text, "\n");
}

void tw_contraction_explain(const tw_task *task, tw_text *text) {
    const tw_contraction *contraction = task->detail;
    const tw_view *a = contraction->a.view, *b = contraction->b.view;
    int batch_axes = contraction->batch_axes;
    explain_mode(text, "batch", a, 0, batch_axes);
    explain_mode(text, ", rows", a, batch_axes, contraction->row_axes);
    explain_mode(text, ", columns", b, batch_axes, contraction->column_axes);
    explain_mode(text, ", depth", a, batch_axes + contraction->row_axes, contraction->depth_axes);
    tw_print(text, "%s\n", contraction->precision == TW_PRECISION_TF32 ? ", in tf32" : "");
    explain_access(text, task, &contraction->a);
    explain_access(text, task, &contraction->b);
    explain_access(text, task, &contraction->out);
    for (int i = 0; i < contraction->operand_count; i++)
        if (contraction->operands[i].view) explain_access(text, task, &contraction->operands[i]);
    explain_expression(text, "prologue", contraction->prologue);
    explain_expression(text, "prologue", contraction->b_prologue);
    explain_expression(text, "epilogue", contraction->epilogue);
}

static void explain_copy(tw_text *text, const tw_task *task, const tw_staging *copy) {
    tw_print(text, "copy to byte %lld of the workspace", (long long)copy->to.address.bytes);
    if (copy->prologue) tw_print(text, ", as ");
    if (copy->prologue) tw_expression_print(text, copy->prologue);
    tw_print(text, ", from ");
    explain_access(text, task, &copy->from);
}

void tw_recipes_explain(const tw_task *task, tw_text *text) {
    const tw_recipes *recipes = task->detail;
    const tw_recipe *shown = &recipes->direct;
    for (int i = 0; i < shown->part_count; i++) {
        if (shown->part_count > 1) tw_print(text, "part %d of %d: ", i + 1, shown->part_count);
        tw_task part = tw_task_of_part(task, &shown->parts[i]);
        tw_contraction_explain(&part, text);
    }
    for (int i = 0; i < recipes->staged.copy_count; i++) {
        tw_print(text, "staged instances first ");
        explain_copy(text, task, &recipes->staged.copies[i]);
    }
}
