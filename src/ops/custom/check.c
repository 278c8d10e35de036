/* Checking a user's description of a kernel, and copying it into the plan. */
#include "core/tensor.h"
#include "ops/custom/custom.h"
#include "view/chain.h"

#include <ctype.h>
#include <string.h>

enum { DEFAULT_WAVES = 4, MOST_WAVES = 32, MOST_STAGES = 16, MOST_SHARED_BYTES = 1 << 20, LARGEST_TILE_SIDE = 1024 };
enum { MOST_NAMES = TW_MAX_KERNEL_TENSORS + 2 * TW_MAX_OPERANDS + 2 * TW_MAX_KERNEL_PRODUCTS };

static const char identifier_letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

typedef struct checker {
    tw_task *task;
    tw_custom *custom;
    const char *names[MOST_NAMES];
    int name_count;
} checker;

static tw_status check_range(const char *field, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s is %lld; it must be from %lld to %lld", field, (long long)value,
                   (long long)least, (long long)most);
}

static tw_status check_list(const char *field, const void *items, const char *count_field, int count, int most) {
    TW_TRY(check_range(count_field, count, 0, most));
    return items || !count ? TW_OK
                           : tw_fail(TW_INVALID_ARGUMENT, "%s is NULL, but %s is %d", field, count_field, count);
}

static bool is_numbered(const char *name, const char *stem) {
    size_t length = strlen(stem);
    return strncmp(name, stem, length) == 0 && name[length] && !name[length + strspn(name + length, "0123456789")];
}

/* The prelude has these for itself. */
static bool is_reserved(const char *name) {
    static const char *const names[] = {"RING", "TILING", "args", "schedule", "workspace", "unused"};
    for (int i = 0; i < TW_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0) return true;
    return strncmp(name, "tw_", 3) == 0 || strncmp(name, "TW_", 3) == 0 || is_numbered(name, "s") ||
           is_numbered(name, "base") || is_numbered(name, "map");
}

/* Replaces the name by the plan's own copy. */
static tw_status declare(checker *check, const char *kind, const char **name) {
    const char *text = *name;
    if (!text) return tw_fail(TW_INVALID_ARGUMENT, "a %s has no name", kind);
    if (!*text || isdigit((unsigned char)*text) || text[strspn(text, identifier_letters)])
        return tw_fail(TW_INVALID_ARGUMENT, "the name of %s \"%s\" is not a C identifier", kind, text);
    if (is_reserved(text)) return tw_fail(TW_INVALID_ARGUMENT, "the name of %s \"%s\" is reserved", kind, text);
    for (int i = 0; i < check->name_count; i++)
        if (strcmp(check->names[i], text) == 0) return tw_fail(TW_INVALID_ARGUMENT, "\"%s\" is named twice", text);
    *name = check->names[check->name_count++] = tw_arena_string(check->task->arena, text);
    return check->task->arena->status;
}

static tw_status check_source(tw_arena *arena, tw_custom *custom) {
    static const char opening[] = "TW_KERNEL(";
    tw_kernel_problem *problem = &custom->problem;
    TW_REQUIRE(problem->source);
    if (!problem->file) problem->file = "kernel.c";
    if (problem->file[strcspn(problem->file, "\"\\\n\r")])
        return tw_fail(TW_INVALID_ARGUMENT, "file cannot hold a quote, a backslash or a line break");
    problem->source = tw_arena_string(arena, problem->source);
    problem->file = tw_arena_string(arena, problem->file);
    tw_text name = {.arena = arena};
    int count = 0;
    for (const char *at = strstr(problem->source, opening); at; at = strstr(at + 1, opening)) {
        if (at > problem->source && at[-1] != '\n') continue;
        const char *letters = at + strlen(opening) + strspn(at + strlen(opening), " ");
        tw_text_append(&name, letters, strspn(letters, identifier_letters));
        count++;
    }
    TW_TRY(arena->status);
    custom->name = name.bytes;
    if (count == 1 && name.length) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "%s must have one line that starts with TW_KERNEL(name), and has %d",
                   problem->file, name.length ? count : 0);
}

/* ---- Tensors ---- */

static tw_status add_tables(checker *check, const tw_chain *chain) {
    tw_task *task = check->task;
    for (int i = 0; i < TW_MAX_OPERANDS; i++) {
        const tw_tensor *table = &chain->tables[i];
        int number = check->custom->problem.tensor_count + i;
        tw_buffer *buffer = &task->buffers[number];
        if (!table->dtype) continue;
        if (buffer->tensor.dtype && buffer->tensor.dtype != table->dtype)
            return tw_fail(TW_INVALID_ARGUMENT, "table %d is %s in one view and %s in another", i,
                           tw_dtype_name(buffer->tensor.dtype), tw_dtype_name(table->dtype));
        tw_text name = {.arena = task->arena};
        tw_print(&name, "table %d", i);
        if (table->extents[0] >= buffer->tensor.extents[0])
            *buffer = (tw_buffer){tw_text_string(&name), .tensor = *table};
        if (number >= task->buffer_count) task->buffer_count = number + 1;
    }
    return TW_OK;
}

static tw_status add_tensor(checker *check, int number, tw_kernel_tensor given) {
    tw_arena *arena = check->task->arena;
    TW_TRY(declare(check, "tensor", &given.name));
    tw_tensor tensor = given.view ? given.view->tensor : given.tensor;
    TW_TRY((given.is_output ? tw_tensor_check_output : tw_tensor_check)(given.name, &tensor));
    check->task->buffers[number] = (tw_buffer){given.name, tensor, .is_output = given.is_output};
    const tw_view *view = given.view ? tw_chain_view(given.view, arena, check->custom->problem.tensor_count)
                                     : tw_tensor_view(arena, &tensor, NULL);
    check->custom->tensors[number] = (tw_access){view, tensor.dtype, {.buffer = number}, tensor.alignment};
    TW_TRY(arena->status);
    return given.view ? add_tables(check, given.view) : TW_OK;
}

/* ---- Products ---- */

static int find_tensor(const checker *check, const char *name) {
    for (int i = 0; name && i < check->custom->problem.tensor_count; i++)
        if (strcmp(check->task->buffers[i].name, name) == 0) return i;
    return TW_NO_TENSOR;
}

static tw_status use_tensor(checker *check, const char *product, const char *role, const char **name, int *number) {
    *number = find_tensor(check, *name);
    if (*number == TW_NO_TENSOR)
        return tw_fail(TW_INVALID_ARGUMENT, "%s of product %s is \"%s\", which names no tensor", role, product,
                       *name ? *name : "");
    *name = check->task->buffers[*number].name;
    int rank = tw_rank(check->custom->tensors[*number].view);
    if (rank != 2 && rank != 3)
        return tw_fail(TW_INVALID_ARGUMENT, "%s has rank %d, but a product needs 2 or 3", *name, rank);
    check->custom->is_window[*number] = true;
    return TW_OK;
}

static tw_status add_product(checker *check, tw_custom_product *product) {
    tw_kernel_product *spec = &product->spec;
    TW_TRY(declare(check, "product", &spec->name));
    TW_TRY(check_range("a product's rows", spec->rows, 1, LARGEST_TILE_SIDE));
    TW_TRY(check_range("a product's columns", spec->columns, 1, LARGEST_TILE_SIDE));
    TW_TRY(check_range("a product's depth", spec->depth, 1, LARGEST_TILE_SIDE));
    product->a = product->out = TW_NO_TENSOR;
    TW_TRY(use_tensor(check, spec->name, "b", &spec->b, &product->b));
    TW_TRY(find_tensor(check, spec->a) == TW_NO_TENSOR ? declare(check, "scratch tile", &spec->a)
                                                       : use_tensor(check, spec->name, "a", &spec->a, &product->a));
    if (!spec->out) return TW_OK;
    TW_TRY(use_tensor(check, spec->name, "out", &spec->out, &product->out));
    if (check->task->buffers[product->out].is_output) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "product %s stores to %s, which lacks is_output", spec->name, spec->out);
}

/* ---- The whole ---- */

static tw_status import_problem(const void *theirs, tw_kernel_problem *problem) {
    TW_TRY(tw_import_struct("problem", problem, sizeof *problem, TW_SIZE_THROUGH(tw_kernel_problem, workspace_bytes),
                            theirs));
    if (problem->version != TW_TILE_API_VERSION)
        return tw_fail(TW_UNSUPPORTED, "the kernel is for version %d of the tile API, and this library has version %d",
                       problem->version, TW_TILE_API_VERSION);
    TW_TRY(check_list("tensors", problem->tensors, "tensor_count", problem->tensor_count, TW_MAX_KERNEL_TENSORS));
    TW_TRY(check_list("numbers", problem->numbers, "number_count", problem->number_count, TW_MAX_OPERANDS));
    TW_TRY(
        check_list("scalars", (const void *)problem->scalars, "scalar_count", problem->scalar_count, TW_MAX_OPERANDS));
    TW_TRY(check_list("products", problem->products, "product_count", problem->product_count, TW_MAX_KERNEL_PRODUCTS));
    TW_TRY(check_range("precision", problem->precision, TW_PRECISION_DEFAULT, TW_PRECISION_TF32));
    TW_TRY(check_range("waves", problem->waves, 0, MOST_WAVES));
    TW_TRY(check_range("stages", problem->stages, 0, MOST_STAGES));
    TW_TRY(check_range("blocks", problem->blocks, 0, INT32_MAX));
    TW_TRY(check_range("shared_bytes", problem->shared_bytes, 0, MOST_SHARED_BYTES));
    if (!problem->waves) problem->waves = DEFAULT_WAVES;
    return check_range("workspace_bytes", problem->workspace_bytes, 0, TW_MAX_SIZE);
}

static tw_status add_numbers_and_scalars(checker *check) {
    tw_kernel_problem *problem = &check->custom->problem;
    tw_kernel_number *numbers = TW_NEW(check->task->arena, tw_kernel_number, problem->number_count);
    const char **scalars = TW_NEW(check->task->arena, const char *, problem->scalar_count);
    if (!numbers || !scalars) return check->task->arena->status;
    for (int i = 0; i < problem->number_count; i++) {
        numbers[i] = problem->numbers[i];
        TW_TRY(declare(check, "number", &numbers[i].name));
    }
    for (int i = 0; i < problem->scalar_count; i++) {
        scalars[i] = problem->scalars[i];
        TW_TRY(declare(check, "scalar", &scalars[i]));
    }
    problem->numbers = numbers;
    problem->scalars = scalars;
    return TW_OK;
}

tw_status tw_custom_task(const void *theirs, tw_task *task) {
    tw_custom *custom = TW_NEW(task->arena, tw_custom, 1);
    task->buffers = TW_NEW(task->arena, tw_buffer, TW_MAX_BUFFERS);
    if (!custom || !task->buffers) return task->arena->status;
    tw_kernel_problem *problem = &custom->problem;
    TW_TRY(import_problem(theirs, problem));
    TW_TRY(check_source(task->arena, custom));
    task->op = &tw_custom_operator;
    task->detail = custom;
    task->buffer_count = problem->tensor_count;
    task->variables[TW_VARIABLE_BLOCKS] = (tw_variable){"blocks", 0, INT32_MAX};

    checker check = {.task = task, .custom = custom};
    for (int i = 0; i < problem->tensor_count; i++) TW_TRY(add_tensor(&check, i, problem->tensors[i]));
    for (int i = 0; i < problem->product_count; i++) {
        custom->products[i].spec = problem->products[i];
        TW_TRY(add_product(&check, &custom->products[i]));
    }
    problem->tensors = NULL;
    problem->products = NULL;
    return add_numbers_and_scalars(&check);
}
