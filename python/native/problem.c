/* A problem as a dict, by the names of its schema's tensors and parameters, and what the schema makes of it. */
#include "native.h"

#include "core/text.h"
#include "plan/tuning.h"

#include <string.h>

/* ---- From Python's values ---- */

static bool refuse(PyObject *exception, const char *name, PyObject *object, const char *rule) {
    PyErr_Format(exception, "%s is %R, but %s", name, object, rule);
    return false;
}

bool read_integer(const char *name, PyObject *object, int64_t *integer) {
    if (!PyIndex_Check(object)) return refuse(PyExc_TypeError, name, object, "takes integers");
    int overflow;
    *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow ? refuse(PyExc_ValueError, name, object, "that overflows 64 bits") : !PyErr_Occurred();
}

/* A tuple, or one integer. */
static bool read_list(const char *name, PyObject *object, int64_t *list, int *count) {
    *count = PyTuple_Check(object) ? (int)Py_MIN(PyTuple_Size(object), TW_MAX_RANK + 1) : 1;
    if (!PyTuple_Check(object)) return read_integer(name, object, list);
    if (*count > TW_MAX_RANK) return refuse(PyExc_ValueError, name, object, "that has too many axes");
    for (int i = 0; i < *count; i++)
        if (!read_integer(name, PyTuple_GetItem(object, i), &list[i])) return false;
    return true;
}

bool read_text(const char *name, PyObject *object, const char **text) {
    if (PyUnicode_Check(object)) return PyArg_Parse(object, "s", text);
    return refuse(PyExc_TypeError, name, object, "must be a string");
}

/* `object` is a _layout.Layout. */
bool read_tensor(const char *name, PyObject *object, tw_tensor *tensor) {
    const char *dtype;
    PyObject *extents, *strides;
    return PyArg_ParseTuple(object, "sOOL", &dtype, &extents, &strides, &tensor->alignment) &&
           read_list(name, strides, tensor->strides, &tensor->rank) &&
           read_list(name, extents, tensor->extents, &tensor->rank) && succeeded(tw_dtype_parse(dtype, &tensor->dtype));
}

static bool read_choice(tw_arena *arena, const tw_parameter *parameter, PyObject *object, int64_t *index) {
    const char *text = "";
    if (PyUnicode_Check(object) && !PyArg_Parse(object, "s", &text)) return false;
    tw_text rule = {.arena = arena};
    for (int i = 0; parameter->choices[i] && (!parameter->most || i <= parameter->most); i++) {
        int length = (int)strcspn(parameter->choices[i], "|");
        *index = i;
        if (strncmp(parameter->choices[i], text, (size_t)length) == 0 && !text[length]) return true;
        tw_print(&rule, "%s '%.*s'", i ? "," : "must be one of", length, parameter->choices[i]);
    }
    return refuse(PyExc_ValueError, parameter->name, object, tw_text_string(&rule));
}

static bool read_value(tw_arena *arena, const tw_parameter *parameter, PyObject *object, tw_value *value) {
    const char *name = parameter->name, *text = NULL;
    tw_dtype dtype = TW_DTYPE_NONE;
    *value = (tw_value){true, .count = parameter->kind != TW_NUMBER && parameter->kind != TW_EXPRESSION};
    switch (parameter->kind) {
    case TW_TYPE:
        if (!read_text(name, object, &text) || !succeeded(tw_dtype_parse(text, &dtype))) return false;
        value->integer = dtype;
        return true;
    case TW_AXES:
    case TW_LIST:
    case TW_AXIS_SET:
    case TW_ORDER: return read_list(name, object, value->list, &value->count);
    case TW_NUMBER:
        if (!PyNumber_Check(object)) return refuse(PyExc_TypeError, name, object, "must be a number");
        value->number = PyFloat_AsDouble(object);
        return !PyErr_Occurred();
    case TW_SWITCH:
        if (!PyNumber_Check(object)) return refuse(PyExc_TypeError, name, object, "must be True or False");
        return (value->integer = PyObject_IsTrue(object)) >= 0;
    case TW_CHOICE: return read_choice(arena, parameter, object, &value->integer);
    case TW_EXPRESSION: return read_text(name, object, &value->text);
    default: return read_integer(name, object, &value->integer);
    }
}

/* `given` maps names to a Layout, or to None for a scalar. */
static bool read_operands(tw_statement *statement, PyObject *given) {
    tw_operand *operands = TW_NEW(statement->arena, tw_operand, TW_MAX_OPERANDS);
    if (!operands) return succeeded(statement->arena->status);
    *tw_operands_in(statement) = operands;
    int32_t *count = tw_operand_count_in(statement);
    PyObject *name, *layout;
    for (Py_ssize_t position = 0; *count < TW_MAX_OPERANDS && PyDict_Next(given, &position, &name, &layout);) {
        tw_operand *operand = &operands[(*count)++];
        if (!read_text("an operand's name", name, &operand->name)) return false;
        if (layout != Py_None && !read_tensor(operand->name, layout, &operand->tensor)) return false;
    }
    return true;
}

static bool read_field(tw_statement *statement, const char *name, PyObject *object) {
    const tw_schema *schema = statement->schema;
    if (schema->operands_offset && strcmp(name, "operands") == 0) return read_operands(statement, object);
    int tensor = tw_find_tensor(schema, name);
    if (tensor >= 0) return read_tensor(name, object, tw_tensor_in(statement, tensor));
    for (int i = 0; i < schema->parameter_count && strncmp(name, "min_", 4) == 0; i++) {
        const tw_range *range = &schema->parameters[i].range;
        if (!range->name || strcmp(range->name, name + 4) != 0) continue;
        statement->values[i].min.is_set = true;
        return read_integer(name, object, &statement->values[i].min.value);
    }
    int found = tw_find_parameter(schema, name);
    if (found < 0) found = tw_find_axis(schema, name);
    for (int i = 0; i < schema->parameter_count && found < 0; i++) /* an attribute whose flag has a tensor's name */
        if (schema->parameters[i].member.name && strcmp(schema->parameters[i].member.name, name) == 0) found = i;
    if (found >= 0) return read_value(statement->arena, &schema->parameters[found], object, &statement->values[found]);
    PyErr_Format(PyExc_KeyError, "%s has no field named %s", schema->name, name);
    return false;
}

bool read_problem(tw_arena *arena, const char *name, PyObject *fields, uint32_t new_results, tw_statement *statement) {
    const tw_schema *schema = find_schema(name);
    if (!schema || !succeeded(tw_statement_open(arena, schema, statement))) return false;
    PyObject *key, *object;
    for (Py_ssize_t position = 0; PyDict_Next(fields, &position, &key, &object);)
        if (!PyArg_Parse(key, "s", &name) || (object != Py_None && !read_field(statement, name, object))) return false;
    for (int i = 0; i < schema->tensor_count; i++) {
        if (schema->tensors[i].is_optional || new_results >> i & 1 || tw_tensor_in(statement, i)->dtype) continue;
        return refuse(PyExc_TypeError, schema->tensors[i].name, Py_None, "must be an array");
    }
    return succeeded(tw_statement_complete(statement, new_results));
}

/* ---- Back to Python ---- */

PyObject *tuple_of(int count, const int64_t *integers) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
    }
    return tuple;
}

/* A _schema.Described. */
static PyObject *describe_tensor(const tw_statement *statement, int index) {
    const tw_tensor *tensor = tw_tensor_in(statement, index);
    const tw_shape *shape = &statement->shapes[index];
    PyObject *axes = PyTuple_New(tensor->rank);
    for (int own = 0, axis = shape->rank - tensor->rank; axes && own < tensor->rank; own++, axis++) {
        struct tw_named_axis named = shape->axes[axis];
        bool is_named = named.parameter >= 0 && tensor->extents[own] == shape->extents[axis];
        const char *name = is_named ? statement->schema->parameters[named.parameter].name : NULL;
        PyObject *item = Py_BuildValue("zii", name, named.index, named.plus);
        if (!item || PyTuple_SetItem(axes, own, item)) Py_CLEAR(axes);
    }
    return Py_BuildValue("(sNN)N", tw_dtype_name(tensor->dtype), tuple_of(tensor->rank, tensor->extents),
                         tuple_of(tensor->rank, tensor->strides), axes);
}

/* complete(operator, problem, new_results) describes each tensor that is there or new. */
PyObject *complete_problem(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    PyObject *fields;
    unsigned new_results;
    if (!PyArg_ParseTuple(arguments, "sO!I", &name, &PyDict_Type, &fields, &new_results)) return NULL;
    tw_arena arena = {0};
    tw_statement statement;
    PyObject *tensors = read_problem(&arena, name, fields, new_results, &statement) ? PyDict_New() : NULL;
    for (int i = 0; tensors && i < statement.schema->tensor_count; i++) {
        if (!tw_tensor_in(&statement, i)->dtype) continue;
        PyObject *described = describe_tensor(&statement, i);
        if (!described || PyDict_SetItemString(tensors, statement.schema->tensors[i].name, described))
            Py_CLEAR(tensors);
        Py_XDECREF(described);
    }
    tw_arena_free(&arena);
    return tensors;
}

static PyObject *sizes_of(const tw_task *task, const tw_device *device) {
    const tw_schema *schema = task->statement->schema;
    tw_tuning_key key = {device->target.name, device->target.sms, task->command, NULL};
    bool is_tuned = device->compiler && tw_tuning_find(device, &key, task->arena);
    PyObject *sizes = PyList_New(0);
    for (int i = 0; sizes && i < schema->parameter_count; i++) {
        const tw_range *range = &schema->parameters[i].range;
        if (!range->name) continue;
        const tw_variable *variable = &task->variables[range->variable];
        bool may_vary = variable->name == range->name && !is_tuned;
        PyObject *size = may_vary ? PyLong_FromLongLong(variable->max) : Py_NewRef(Py_None);
        if (!size || PyList_Append(sizes, size)) Py_CLEAR(sizes);
        Py_XDECREF(size);
    }
    return sizes;
}

/* ranges(operator, device, problem) gives, for each of the schema's ranges, the problem's size, or None if a run
 * cannot choose it. A problem that has a tuning record keeps its own plan, so it has no such size. */
PyObject *find_ranges(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name, *device_name;
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "ssO!", &name, &device_name, &PyDict_Type, &fields)) return NULL;
    tw_arena arena = {0};
    tw_task task = {.arena = &arena};
    tw_statement statement;
    tw_device *device;
    bool is_valid = read_problem(&arena, name, fields, 0, &statement) &&
                    succeeded(tw_schema_task(statement.schema, statement.problem, &task)) &&
                    succeeded(tw_device_open(device_name, &device));
    PyObject *sizes = is_valid ? sizes_of(&task, device) : NULL;
    tw_arena_free(&arena);
    return sizes;
}
