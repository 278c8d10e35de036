/* A user's kernel: a tw_kernel_problem from the objects of _kernel.py, whose attributes have its members' names. */
#include "native.h"

#include <tilewave/kernel.h>

typedef enum member_kind { TEXT, INTEGER, WIDE_INTEGER, SWITCH, DTYPE, LAYOUT, AXIS_NAMES } member_kind;

typedef struct member {
    const char *name;
    member_kind kind;
    size_t offset;
} member;

/* clang-format off */
#define MEMBER(type, name, kind) {#name, kind, offsetof(tw_kernel_##type, name)}
static const member size_members[] = {
    MEMBER(size, name, TEXT), MEMBER(size, min, WIDE_INTEGER), MEMBER(size, max, WIDE_INTEGER), {0}};
static const member tensor_members[] = {
    MEMBER(tensor, name, TEXT), MEMBER(tensor, tensor, LAYOUT), MEMBER(tensor, is_output, SWITCH),
    MEMBER(tensor, sizes, AXIS_NAMES), {0}};
static const member number_members[] = {
    MEMBER(number, name, TEXT), {"value", WIDE_INTEGER, offsetof(tw_kernel_number, number.value)},
    {"is_constant", SWITCH, offsetof(tw_kernel_number, number.is_constant)}, {0}};
static const member crew_members[] = {
    MEMBER(crew, name, TEXT), MEMBER(crew, waves, INTEGER), MEMBER(crew, copies, INTEGER),
    MEMBER(crew, registers, INTEGER), MEMBER(crew, alternates, SWITCH), MEMBER(crew, takes_turns, SWITCH),
    MEMBER(crew, within, TEXT), {0}};
static const member ring_members[] = {
    MEMBER(ring, name, TEXT), MEMBER(ring, route, TEXT), MEMBER(ring, stages, INTEGER),
    MEMBER(ring, in_lockstep, SWITCH), {0}};
static const member tile_members[] = {
    MEMBER(tile, name, TEXT), MEMBER(tile, tensor, TEXT), MEMBER(tile, ring, TEXT), MEMBER(tile, rows, INTEGER),
    MEMBER(tile, columns, INTEGER), MEMBER(tile, dtype, DTYPE), MEMBER(tile, count, INTEGER), MEMBER(tile, sums, TEXT),
    MEMBER(tile, reuses, TEXT), MEMBER(tile, adds, SWITCH), MEMBER(tile, is_sent, SWITCH),
    MEMBER(tile, is_clipped, SWITCH), MEMBER(tile, is_direct, SWITCH), MEMBER(tile, strip_rows, INTEGER), {0}};
static const member sums_members[] = {
    MEMBER(sums, name, TEXT), MEMBER(sums, crew, TEXT), MEMBER(sums, rows, INTEGER), MEMBER(sums, columns, INTEGER),
    MEMBER(sums, joins_rows, SWITCH), MEMBER(sums, joins_columns, SWITCH), {0}};
static const member product_members[] = {
    MEMBER(product, name, TEXT), MEMBER(product, sums, TEXT), MEMBER(product, a, TEXT), MEMBER(product, b, TEXT), {0}};
static const member schedule_members[] = {
    MEMBER(schedule, out, TEXT), MEMBER(schedule, product, TEXT), MEMBER(schedule, row_blocks, INTEGER),
    MEMBER(schedule, column_blocks, INTEGER), MEMBER(schedule, parts, INTEGER), MEMBER(schedule, stagger, INTEGER),
    MEMBER(schedule, deferred, INTEGER), {0}};
static const member problem_members[] = {
    MEMBER(problem, source, TEXT), MEMBER(problem, file, TEXT), MEMBER(problem, precision, INTEGER),
    MEMBER(problem, waves, INTEGER), MEMBER(problem, shared_bytes, INTEGER),
    MEMBER(problem, workspace_bytes, WIDE_INTEGER), {0}};
/* clang-format on */

static bool read_narrow(const char *name, PyObject *object, int32_t *integer) {
    int64_t wide;
    if (!read_integer(name, object, &wide)) return false;
    *integer = (int32_t)wide;
    if (*integer != wide) PyErr_Format(PyExc_ValueError, "%s is %R, but that overflows 32 bits", name, object);
    return *integer == wide;
}

/* A tuple of strings and Nones, of which only the first `most` are read. */
static bool read_names(const char *name, PyObject *tuple, const char **names, Py_ssize_t most) {
    for (Py_ssize_t i = 0; i < Py_MIN(PyTuple_Size(tuple), most); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (item != Py_None && !read_text(name, item, &names[i])) return false;
    }
    return !PyErr_Occurred();
}

static bool read_member(const member *it, PyObject *object, void *to) {
    const char *text;
    if (object == Py_None) return true;
    switch (it->kind) {
    case TEXT: return read_text(it->name, object, (const char **)to);
    case INTEGER: return read_narrow(it->name, object, to);
    case WIDE_INTEGER: return read_integer(it->name, object, to);
    case SWITCH: *(bool *)to = PyObject_IsTrue(object) > 0; return !PyErr_Occurred();
    case DTYPE: return read_text(it->name, object, &text) && succeeded(tw_dtype_parse(text, to));
    case LAYOUT: return read_tensor(it->name, object, to);
    default: return read_names(it->name, object, (const char **)to, TW_MAX_RANK);
    }
}

/* The entry's strings point into the object's attributes. */
static bool read_entry(PyObject *object, const member *members, void *entry) {
    bool ok = true;
    for (const member *it = members; ok && it->name; it++) {
        PyObject *value = PyObject_GetAttrString(object, it->name);
        ok = value && read_member(it, value, (char *)entry + it->offset);
        Py_XDECREF(value);
    }
    return ok;
}

/* Without `members`, the entries are names. Returns NULL with an exception, or if there are none. */
static void *read_entries(tw_arena *arena, PyObject *description, const char *name, const member *members, size_t size,
                          int32_t *count) {
    PyObject *tuple = PyErr_Occurred() ? NULL : PyObject_GetAttrString(description, name);
    *count = tuple ? (int32_t)Py_MIN(PyTuple_Size(tuple), INT32_MAX) : 0;
    char *entries = *count > 0 ? tw_arena_allocate(arena, size * (size_t)*count) : NULL;
    bool ok = succeeded(arena->status) && entries;
    if (ok && !members) read_names(name, tuple, (const char **)entries, *count);
    for (int32_t i = 0; ok && members && i < *count; i++)
        ok = read_entry(PyTuple_GetItem(tuple, i), members, entries + (size_t)i * size);
    Py_XDECREF(tuple);
    return entries;
}

static bool read_kernel(tw_arena *arena, PyObject *description, tw_kernel_problem *problem) {
    *problem = (tw_kernel_problem){sizeof *problem, .version = TW_TILE_API_VERSION};
    PyObject *schedule = PyObject_GetAttrString(description, "schedule");
    bool ok = schedule && (schedule == Py_None || read_entry(schedule, schedule_members, &problem->schedule)) &&
              read_entry(description, problem_members, problem);
    Py_XDECREF(schedule);
#define READ_ENTRIES(list, members, count) \
    problem->list = read_entries(arena, description, #list, members, sizeof *problem->list, &problem->count)
    READ_ENTRIES(tensors, tensor_members, tensor_count);
    READ_ENTRIES(numbers, number_members, number_count);
    READ_ENTRIES(scalars, NULL, scalar_count);
    READ_ENTRIES(sizes, size_members, size_count);
    READ_ENTRIES(crews, crew_members, crew_count);
    READ_ENTRIES(rings, ring_members, ring_count);
    READ_ENTRIES(tiles, tile_members, tile_count);
    READ_ENTRIES(sums, sums_members, sums_count);
    READ_ENTRIES(products, product_members, product_count);
    return ok && !PyErr_Occurred();
}

static bool build(plan_object *self, const char *device, const tw_kernel_problem *problem,
                  const tw_plan_options *options) {
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_device_open(device, &self->device);
    if (status == TW_OK) status = tw_kernel_plan(self->device, problem, options, &self->plan);
    PyEval_RestoreThread(thread);
    self->tensor_count = problem->tensor_count, self->operand_count = problem->scalar_count;
    return succeeded(status);
}

/* make_kernel_plan(device, description, settings) */
PyObject *make_kernel_plan(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *device;
    PyObject *description, *settings;
    if (!PyArg_ParseTuple(arguments, "sOO!", &device, &description, &PyTuple_Type, &settings)) return NULL;
    tw_arena arena = {0};
    tw_kernel_problem problem;
    tw_plan_options options;
    plan_object *self = (plan_object *)PyType_GenericAlloc(plan_type, 0);
    if (self && !(read_options(settings, &options) && read_kernel(&arena, description, &problem) &&
                  build(self, device, &problem, &options)))
        Py_CLEAR(self);
    tw_arena_free(&arena);
    return (PyObject *)self;
}

bool run_kernel(const plan_object *plan, const tw_call *call, PyObject *numbers, bool waits) {
    int64_t sizes[TW_MAX_KERNEL_SIZES] = {0};
    tw_kernel_args args = {sizeof args,
                           .tensors = call->buffers,
                           .scalars = call->scalars,
                           .workspace = call->workspace,
                           .workspace_size = call->workspace_size,
                           .sizes = sizes};
    if (PyTuple_Size(numbers) < 1 || !read_narrow("blocks", PyTuple_GetItem(numbers, 0), &args.blocks)) return false;
    for (Py_ssize_t i = 0; i < Py_MIN(PyTuple_Size(numbers) - 1, TW_MAX_KERNEL_SIZES); i++)
        if (!read_integer("a size", PyTuple_GetItem(numbers, 1 + i), &sizes[i])) return false;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_kernel_run(plan->plan, &args, call->stream);
    if (status == TW_OK && waits) status = tw_device_synchronize(plan->device, call->stream);
    PyEval_RestoreThread(thread);
    return succeeded(status);
}
