/* The library's schemas, as the tuples that _schema.py names. */
#include "native.h"

#include "ops/registry.h"

#include <string.h>

const tw_schema *find_schema(const char *name) {
    for (int i = 0; i < TW_SCHEMA_COUNT; i++)
        if (strcmp(tw_schemas[i]->name, name) == 0) return tw_schemas[i];
    PyErr_Format(PyExc_KeyError, "no operator is named %s", name);
    return NULL;
}

static PyObject *describe_tensor(const tw_schema *schema, int index) {
    const tw_tensor_rule *rule = &schema->tensors[index];
    return Py_BuildValue("szsiiii", rule->name, rule->type, rule->shape, rule->is_optional, rule->is_output,
                         rule->is_updated, rule->has_holes);
}

static PyObject *describe_parameter(const tw_schema *schema, int index) {
    static const char *const kinds[] = {
        [TW_TYPE] = "type",       [TW_AXIS] = "axis",
        [TW_AXES] = "axes",       [TW_INTEGER] = "integer",
        [TW_LIST] = "list",       [TW_ORDER] = "list",
        [TW_NUMBER] = "number",   [TW_SWITCH] = "switch",
        [TW_CHOICE] = "choice",   [TW_EXPRESSION] = "expression",
        [TW_LENGTHS] = "lengths", [TW_AXIS_SET] = "list",
    };
    const tw_parameter *parameter = &schema->parameters[index];
    return Py_BuildValue("sszziizz", parameter->name, kinds[parameter->kind], parameter->help, parameter->fallback,
                         parameter->is_required, parameter->member.size != 0, parameter->range.name,
                         parameter->subject ? schema->tensors[parameter->tensor].name : NULL);
}

static PyObject *describe_each(const tw_schema *schema, int count, PyObject *(*describe)(const tw_schema *, int)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = describe(schema, i);
        if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe_schema(const tw_schema *schema, int index) {
    schema = tw_schemas[index];
    return Py_BuildValue("szzNN", schema->name, schema->help, schema->positional,
                         describe_each(schema, schema->tensor_count, describe_tensor),
                         describe_each(schema, schema->parameter_count, describe_parameter));
}

PyObject *describe_schemas(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return describe_each(NULL, TW_SCHEMA_COUNT, describe_schema);
}
