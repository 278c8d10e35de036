/* tilewave._native: what a call from Python does every time. What it does once per shape is written in Python.
 * Functions that return bool or a pointer set a Python exception when they fail. */
#ifndef TW_PYTHON_NATIVE_H
#define TW_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <tilewave.h>
#include <tilewave/device.h>
#include <tilewave/inspect.h>

#include "dlpack.h"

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

/* ---- operators.c: the public structs as tables ---- */

typedef enum field_kind {
    FIELD_TENSOR,
    FIELD_OPERANDS,
    FIELD_STRING,
    FIELD_BOOL,
    FIELD_INT32,
    FIELD_INT64,
    FIELD_DOUBLE,
    FIELD_SIZE,
    FIELD_INT64_ARRAY,
} field_kind;

typedef struct field {
    const char *name; /* NULL ends a table */
    field_kind kind;
    size_t offset, size;
    size_t args_offset;  /* of a tensor's pointer, or of the operands' values */
    size_t count_offset; /* of the number of operands */
} field;

typedef struct operator_binding {
    const char *name;
    const field *fields;
    size_t problem_size, args_size;
    size_t workspace_offset, workspace_size_offset;
    tw_status (*plan)(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **plan);
    tw_status (*run)(const tw_plan *plan, const void *args, void *stream);
} operator_binding;

enum { MAX_ARRAYS = 16, MAX_ARGS_SIZE = 512 };

extern const field plan_option_fields[];
const operator_binding *find_operator(const char *name);

/* ---- fields.c ---- */

const field *find_field(const field *fields, const char *name);

/* Fills a struct from a dict. Its strings point into `values`, and its operands at `operands`. */
bool write_fields(void *destination, const field *fields, PyObject *values, tw_operand operands[TW_MAX_OPERANDS]);

/* ---- plan.c, call.c ---- */

typedef struct plan_object {
    PyObject base;
    tw_plan *plan;
    tw_device *device;
    const operator_binding *binding;
    Py_ssize_t array_count, operand_count;
    size_t pointer_offsets[MAX_ARRAYS], operands_offset; /* in the args struct */
} plan_object;

extern PyType_Spec plan_spec, call_spec;
extern PyTypeObject *plan_type, *call_type;

PyObject *make_plan(PyObject *module, PyObject *arguments);
PyObject *conv_output_shape(PyObject *module, PyObject *values);
PyObject *open_call(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
void free_object(PyObject *self);

#endif
