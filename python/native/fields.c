/* Writes Python values into the public structs, as the tables in operators.c describe them. */
#include "native.h"

#include <string.h>

const field *find_field(const field *fields, const char *name) {
    for (; fields->name; fields++)
        if (strcmp(fields->name, name) == 0) return fields;
    PyErr_Format(PyExc_KeyError, "no field is named %s", name);
    return NULL;
}

static bool write_integer(void *destination, size_t size, const char *name, PyObject *value) {
    int overflow;
    int64_t wide = PyLong_AsLongLongAndOverflow(value, &overflow);
    int32_t narrow = (int32_t)wide;
    if (PyErr_Occurred()) return false;
    if (overflow || (size == sizeof narrow && narrow != wide)) {
        PyErr_Format(PyExc_ValueError, "%s is %S, which overflows %zu bits", name, value, 8 * size);
        return false;
    }
    memcpy(destination, size == sizeof narrow ? (void *)&narrow : (void *)&wide, size);
    return true;
}

static bool write_integers(int64_t *destination, size_t size, const char *name, PyObject *values) {
    Py_ssize_t count = PyTuple_Size(values);
    if (count < 0) return false;
    if ((size_t)count > size / sizeof *destination) {
        PyErr_Format(PyExc_ValueError, "%s has %zd axes, but the most is %zu", name, count, size / sizeof *destination);
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if (!write_integer(&destination[i], sizeof *destination, name, PyTuple_GetItem(values, i))) return false;
    return true;
}

static bool write_string(const char **destination, const char *name, PyObject *value) {
    if (PyUnicode_Check(value)) return PyArg_Parse(value, "s", destination);
    PyErr_Format(PyExc_TypeError, "%s is %R, but must be a string", name, value);
    return false;
}

/* `value` is a _layout.Layout. */
static bool write_tensor(tw_tensor *tensor, const char *name, PyObject *value) {
    const char *dtype;
    PyObject *extents, *strides;
    if (!PyArg_ParseTuple(value, "sOOL", &dtype, &extents, &strides, &tensor->alignment)) return false;
    tensor->rank = (int32_t)PyTuple_Size(extents);
    return write_integers(tensor->extents, sizeof tensor->extents, name, extents) &&
           write_integers(tensor->strides, sizeof tensor->strides, name, strides) &&
           succeeded(tw_dtype_parse(dtype, &tensor->dtype));
}

/* `values` maps names to a Layout, or to None for a scalar. */
static bool write_operands(tw_operand *operands, int32_t *count, PyObject *values) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; *count < TW_MAX_OPERANDS && PyDict_Next(values, &position, &name, &value);) {
        tw_operand *operand = &operands[(*count)++];
        *operand = (tw_operand){0};
        if (!write_string(&operand->name, "an operand's name", name)) return false;
        if (value != Py_None && !write_tensor(&operand->tensor, operand->name, value)) return false;
    }
    return true;
}

static bool write_field(char *base, const field *entry, PyObject *value, tw_operand *operands) {
    void *destination = base + entry->offset;
    switch (entry->kind) {
    case FIELD_TENSOR: return write_tensor(destination, entry->name, value);
    case FIELD_OPERANDS:
        *(tw_operand **)destination = operands;
        return write_operands(operands, (int32_t *)(base + entry->count_offset), value);
    case FIELD_STRING: return write_string(destination, entry->name, value);
    case FIELD_BOOL: *(bool *)destination = PyObject_IsTrue(value); return !PyErr_Occurred();
    case FIELD_DOUBLE: *(double *)destination = PyFloat_AsDouble(value); return !PyErr_Occurred();
    case FIELD_INT32:
    case FIELD_INT64: return write_integer(destination, entry->size, entry->name, value);
    case FIELD_SIZE:
        ((tw_size *)destination)->is_set = true;
        return write_integer(&((tw_size *)destination)->value, sizeof(int64_t), entry->name, value);
    case FIELD_INT64_ARRAY: return write_integers(destination, entry->size, entry->name, value);
    }
    return false;
}

bool write_fields(void *destination, const field *fields, PyObject *values, tw_operand operands[TW_MAX_OPERANDS]) {
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &key, &value);) {
        const char *name;
        const field *entry = PyArg_Parse(key, "s", &name) ? find_field(fields, name) : NULL;
        if (!entry || (value != Py_None && !write_field(destination, entry, value, operands))) return false;
    }
    return true;
}
