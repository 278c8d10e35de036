/* Checking a user's description of a kernel, and copying it into the plan. */
#include "core/integer.h"
#include "core/tensor.h"
#include "ops/custom/custom.h"
#include "view/chain.h"

#include <ctype.h>
#include <string.h>

enum { DEFAULT_WAVES = 4, MOST_WAVES = 32, MOST_STAGES = 16, MOST_SHARED_BYTES = 1 << 20, LARGEST_TILE_SIDE = 1024 };
enum { MOST_NAMES = TW_MAX_KERNEL_TENSORS + 2 * TW_MAX_OPERANDS + TW_MAX_KERNEL_SIZES + 5 * TW_MAX_KERNEL_PARTS };
enum { MOST_TILES = 256, LONGEST_TABLE = 16384, MOST_PARTS = 64 };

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
    static const char *const names[] = {"TILING", "args", "schedule", "workspace", "partials", "counters", "unused"};
    for (int i = 0; i < TW_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0) return true;
    return strncmp(name, "tw_", 3) == 0 || strncmp(name, "TW_", 3) == 0 || is_numbered(name, "s") ||
           is_numbered(name, "base") || is_numbered(name, "map") || is_numbered(name, "rows") ||
           is_numbered(name, "columns") || is_numbered(name, "buffer");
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

static tw_status find_size(const checker *check, const tw_kernel_tensor *given, int axis, tw_term *extent) {
    const tw_kernel_problem *problem = &check->custom->problem;
    const char *name = given->sizes[axis];
    for (int i = 0; i < problem->size_count; i++) {
        const tw_kernel_size *size = &problem->sizes[i];
        if (strcmp(size->name, name) != 0) continue;
        if (given->view || axis >= given->tensor.rank || given->tensor.extents[axis] != size->max)
            return tw_fail(TW_INVALID_ARGUMENT,
                           "axis %d of %s is the size %s, so its extent must be %lld, with no view", axis, given->name,
                           name, (long long)size->max);
        *extent = tw_term_variable(check->task->arena, i, size->min, size->max);
        return TW_OK;
    }
    return tw_fail(TW_INVALID_ARGUMENT, "%s names the size \"%s\", and there is none", given->name, name);
}

static tw_status add_tensor(checker *check, int number, tw_kernel_tensor given) {
    tw_arena *arena = check->task->arena;
    TW_TRY(declare(check, "tensor", &given.name));
    tw_tensor tensor = given.view ? given.view->tensor : given.tensor;
    TW_TRY((given.is_output ? tw_tensor_check_output : tw_tensor_check)(given.name, &tensor));
    tw_buffer *buffer = &check->task->buffers[number];
    *buffer = (tw_buffer){given.name, tensor, .is_output = given.is_output};
    for (int axis = 0; axis < TW_MAX_RANK; axis++)
        if (given.sizes[axis]) TW_TRY(find_size(check, &given, axis, &buffer->variables[axis]));
    const tw_view *view = given.view ? tw_chain_view(given.view, arena, check->custom->problem.tensor_count)
                                     : tw_tensor_view(arena, &tensor, buffer->variables);
    check->custom->tensors[number] = (tw_access){view, tensor.dtype, {.buffer = number}, tensor.alignment};
    TW_TRY(arena->status);
    return given.view ? add_tables(check, given.view) : TW_OK;
}

int tw_custom_tensor(const tw_task *task, const char *name) {
    for (int i = 0; name && i < ((const tw_custom *)task->detail)->problem.tensor_count; i++)
        if (strcmp(task->buffers[i].name, name) == 0) return i;
    return -1;
}

/* ---- The lists. Each check replaces an entry's strings by the plan's own copies; the builder resolves them. ---- */

static void keep(const checker *check, const char **text) {
    if (*text) *text = tw_arena_string(check->task->arena, *text);
}

static tw_status check_number(checker *check, tw_kernel_number *it) { return declare(check, "number", &it->name); }
static tw_status check_scalar(checker *check, const char **it) { return declare(check, "scalar", it); }

static tw_status check_size(checker *check, tw_kernel_size *it) {
    TW_TRY(declare(check, "size", &it->name));
    TW_TRY(check_range("a size's max", it->max, 0, TW_MAX_SIZE));
    return check_range("a size's min", it->min, 0, it->max);
}

static tw_status check_crew(checker *check, tw_kernel_crew *it) {
    keep(check, &it->within);
    TW_TRY(declare(check, "crew", &it->name));
    TW_TRY(check_range("a crew's waves", it->waves, 1, MOST_WAVES));
    TW_TRY(check_range("a crew's registers", it->registers, 0, 256));
    return check_range("a crew's copies", it->copies, 0, MOST_WAVES);
}

static tw_status check_ring(checker *check, tw_kernel_ring *it) {
    keep(check, &it->route);
    TW_TRY(declare(check, "ring", &it->name));
    return check_range("a ring's stages", it->stages, 0, MOST_STAGES);
}

static tw_status check_sums(checker *check, tw_kernel_sums *it) {
    keep(check, &it->crew);
    TW_TRY(declare(check, "tile of sums", &it->name));
    TW_TRY(check_range("the rows of sums", it->rows, 1, LARGEST_TILE_SIDE));
    return check_range("the columns of sums", it->columns, 1, LARGEST_TILE_SIDE);
}

static tw_status check_product(checker *check, tw_kernel_product *it) {
    keep(check, &it->sums), keep(check, &it->a), keep(check, &it->b);
    return declare(check, "product", &it->name);
}

/* A tile may take its tensor's name, once. */
static tw_status check_tile(checker *check, tw_kernel_tile *it) {
    const tw_task *task = check->task;
    int own = tw_custom_tensor(task, it->name), tensor = it->tensor ? tw_custom_tensor(task, it->tensor) : own;
    if (it->tensor && tensor < 0)
        return tw_fail(TW_INVALID_ARGUMENT, "a tile names the tensor \"%s\", and there is none", it->tensor);
    for (int i = 0; own >= 0 && own == tensor && i < check->name_count; i++)
        if (check->names[i] == task->buffers[own].name) check->names[i] = "";
    TW_TRY(declare(check, "tile", &it->name));
    it->tensor = tensor < 0 ? NULL : task->buffers[tensor].name;
    keep(check, &it->ring), keep(check, &it->sums), keep(check, &it->reuses);
    if (tensor >= 0 && (it->sums || it->is_sent) && !task->buffers[tensor].is_output)
        return tw_fail(TW_INVALID_ARGUMENT, "tile %s stores to %s, which lacks is_output", it->name, it->tensor);
    if ((it->adds && !it->sums) || (it->sums && (it->rows || it->columns || it->dtype)))
        return tw_fail(TW_INVALID_ARGUMENT, "only a tile with sums adds, and it has no rows, columns or dtype: %s",
                       it->name);
    if (it->dtype && !tw_dtype_size(it->dtype))
        return tw_fail(TW_INVALID_ARGUMENT, "tile %s has no known dtype", it->name);
    TW_TRY(check_range("a tile's rows", it->rows, !it->sums, LARGEST_TILE_SIDE));
    TW_TRY(check_range("a tile's columns", it->columns, !it->sums, it->rows == 1 ? LONGEST_TABLE : LARGEST_TILE_SIDE));
    return check_range("a tile's count", it->count, 0,
                       tw_min(MOST_TILES, MOST_SHARED_BYTES / tw_max(it->rows * it->columns, 1)));
}

/* Checks the problem's list, and leaves it pointing to a copy. */
#define IMPORT_LIST(type, list, count, most, check_entry) \
    do { \
        TW_TRY(check_list(#list, (const void *)problem->list, #count, problem->count, most)); \
        __typeof__(type) *copy = TW_NEW(check->task->arena, __typeof__(type), problem->count); \
        if (!copy) return check->task->arena->status; \
        for (int i = 0; i < problem->count; i++) { \
            copy[i] = problem->list[i]; \
            TW_TRY(check_entry(check, &copy[i])); \
        } \
        problem->list = copy; \
    } while (0)

static tw_status import_lists(checker *check, tw_kernel_problem *problem) {
    IMPORT_LIST(tw_kernel_size, sizes, size_count, TW_MAX_KERNEL_SIZES, check_size);
    TW_TRY(check_list("tensors", problem->tensors, "tensor_count", problem->tensor_count, TW_MAX_KERNEL_TENSORS));
    check->task->buffer_count = problem->tensor_count;
    for (int i = 0; i < problem->tensor_count; i++) TW_TRY(add_tensor(check, i, problem->tensors[i]));
    problem->tensors = NULL;
    IMPORT_LIST(tw_kernel_number, numbers, number_count, TW_MAX_OPERANDS, check_number);
    IMPORT_LIST(const char *, scalars, scalar_count, TW_MAX_OPERANDS, check_scalar);
    IMPORT_LIST(tw_kernel_crew, crews, crew_count, TW_MAX_KERNEL_PARTS, check_crew);
    IMPORT_LIST(tw_kernel_ring, rings, ring_count, TW_MAX_KERNEL_PARTS, check_ring);
    IMPORT_LIST(tw_kernel_sums, sums, sums_count, TW_MAX_KERNEL_PARTS, check_sums);
    IMPORT_LIST(tw_kernel_tile, tiles, tile_count, TW_MAX_KERNEL_PARTS, check_tile);
    IMPORT_LIST(tw_kernel_product, products, product_count, TW_MAX_KERNEL_PARTS, check_product);
    return TW_OK;
}

/* ---- The whole ---- */

static tw_status check_schedule(const checker *check, tw_kernel_schedule *it) {
    keep(check, &it->out), keep(check, &it->product);
    if ((it->product && !it->out) ||
        (!it->product && (it->row_blocks || it->column_blocks || it->parts || it->stagger || it->deferred)))
        return tw_fail(TW_INVALID_ARGUMENT, "a schedule's product needs its out, and its numbers need its product");
    TW_TRY(check_range("schedule.row_blocks", it->row_blocks, 0, 2));
    TW_TRY(check_range("schedule.column_blocks", it->column_blocks, 0, it->row_blocks > 1 ? 1 : 2));
    TW_TRY(check_range("schedule.parts", it->parts, 0, MOST_PARTS));
    TW_TRY(check_range("schedule.stagger", it->stagger, 0, MOST_STAGES));
    return check_range("schedule.deferred", it->deferred, 0, MOST_PARTS);
}

/* The version comes first, since another's struct has another size. */
static tw_status import_problem(const void *theirs, tw_kernel_problem *problem) {
    const tw_kernel_problem *given = theirs;
    if (given && given->struct_size >= TW_SIZE_THROUGH(tw_kernel_problem, version) &&
        given->version != TW_TILE_API_VERSION)
        return tw_fail(TW_UNSUPPORTED, "the kernel is for version %d of the tile API, and this library has version %d",
                       given->version, TW_TILE_API_VERSION);
    TW_TRY(tw_import_struct("problem", problem, sizeof *problem, TW_SIZE_THROUGH(tw_kernel_problem, workspace_bytes),
                            theirs));
    TW_TRY(check_range("precision", problem->precision, TW_PRECISION_DEFAULT, TW_PRECISION_TF32));
    TW_TRY(check_range("waves", problem->waves, 0, MOST_WAVES));
    if (problem->waves && problem->crew_count)
        return tw_fail(TW_INVALID_ARGUMENT, "waves is for a kernel without crews; this one's crews have their own");
    TW_TRY(check_range("blocks", problem->blocks, 0, INT32_MAX));
    TW_TRY(check_range("shared_bytes", problem->shared_bytes, 0, MOST_SHARED_BYTES));
    if (!problem->waves) problem->waves = DEFAULT_WAVES;
    return check_range("workspace_bytes", problem->workspace_bytes, 0, TW_MAX_SIZE);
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
    checker check = {.task = task, .custom = custom};
    TW_TRY(import_lists(&check, problem));
    TW_TRY(check_schedule(&check, &problem->schedule));
    for (int i = 0; i < problem->size_count; i++)
        task->variables[i] = (tw_variable){problem->sizes[i].name, problem->sizes[i].min, problem->sizes[i].max};
    return task->arena->status;
}
