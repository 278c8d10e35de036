/* tilewave._native: what a call from Python does every time. What it does once per shape is written in Python.
 * Functions that return bool or a pointer set a Python exception when they fail. */
#ifndef TW_PYTHON_NATIVE_H
#define TW_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "dlpack.h"
#include "schema/task.h"

#include <tilewave/device.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- module.c ---- */

bool succeeded(tw_status status);

/* ---- array.c ---- */

enum { ARRAY_ABSENT = -1, ARRAY_SCALAR = -2 };

typedef struct array {
    PyObject *object, *capsule; /* references that keep the memory alive */
    int64_t framework;          /* an index into _frameworks.FRAMEWORKS, ARRAY_ABSENT or ARRAY_SCALAR */
    const dl_exchange *exchange;
    int32_t device_type, device_id;
    tw_tensor tensor;
    tw_operand_value value;
} array;

typedef enum array_use { ARRAY_READ, ARRAY_WRITTEN, ARRAY_NEW } array_use;

/* `find_route(name, object)` tells, once per type, how its objects are read: see _frameworks.Route. */
PyObject *set_route_finder(PyObject *module, PyObject *find_route);
bool array_open(array *self, PyObject *name, PyObject *object, array_use use);
void array_close(array *self);

/* As DLPack has it, with no checks. `capsule` may be set to a reference that keeps the description alive. */
bool describe_array(PyObject *object, dl_tensor *tensor, PyObject **capsule);

/* ---- schema.c ---- */

const tw_schema *find_schema(const char *name);
PyObject *describe_schemas(PyObject *module, PyObject *unused);

/* ---- problem.c ---- */

/* Checks the problem that a dict of tensors, parameters and operands states, and makes `new_results`, a bit for each
 * tensor. The statement's strings point into the dict. */
bool read_problem(tw_arena *arena, const char *name, PyObject *fields, uint32_t new_results, tw_statement *statement);
bool read_integer(const char *name, PyObject *object, int64_t *integer);
bool read_text(const char *name, PyObject *object, const char **text);
bool read_tensor(const char *name, PyObject *object, tw_tensor *tensor);
PyObject *tuple_of(int count, const int64_t *integers);
PyObject *complete_problem(PyObject *module, PyObject *arguments);
PyObject *find_ranges(PyObject *module, PyObject *arguments);

/* ---- plan.c, call.c ---- */

enum { WORKSPACE_ALIGNMENT = 256 };

typedef struct plan_object {
    PyObject base;
    tw_plan *plan;
    tw_device *device;
    const tw_statement *statement; /* the plan's own; NULL for a user's kernel */
    int tensor_count, operand_count;
} plan_object;

extern PyType_Spec plan_spec, call_spec;
extern PyTypeObject *plan_type, *call_type;

bool read_options(PyObject *settings, tw_plan_options *options);
PyObject *make_plan(PyObject *module, PyObject *arguments);
PyObject *open_call(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
bool run_plan(const plan_object *plan, const tw_call *call, PyObject *sizes, bool waits);
void free_object(PyObject *self);

/* ---- repeat.c ---- */

PyObject *sign_tensors(PyObject *module, PyObject *const *tensors, Py_ssize_t count);
PyObject *repeat_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* ---- pack.c ---- */

PyObject *pack_weights(PyObject *module, PyObject *arguments);

/* ---- kernel.c ---- */

PyObject *make_kernel_plan(PyObject *module, PyObject *arguments);

/* `numbers` has the grid, or 0 for the planned one, and then the sizes. */
bool run_kernel(const plan_object *plan, const tw_call *call, PyObject *numbers, bool waits);

#endif
