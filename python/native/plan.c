/* tilewave.Plan: makes a tw_plan from dicts of fields, and shows what it chose. */
#include "native.h"

static const tw_plan *plan_of(PyObject *self) { return ((plan_object *)self)->plan; }

static void plan_dealloc(PyObject *self) {
    if (plan_of(self)) tw_plan_destroy(((plan_object *)self)->plan);
    free_object(self);
}

/* Notes where in the args struct each of a call's arrays goes. */
static bool locate_arguments(plan_object *self, PyObject *names, PyObject *values) {
    const field *fields = self->binding->fields;
    for (; self->array_count < Py_MIN(PyTuple_Size(names), MAX_ARRAYS); self->array_count++) {
        const char *name;
        if (!PyArg_Parse(PyTuple_GetItem(names, self->array_count), "s", &name)) return false;
        const field *entry = find_field(fields, name);
        if (!entry) return false;
        self->pointer_offsets[self->array_count] = entry->args_offset;
    }
    PyObject *operands = PyDict_GetItemString(values, "operands");
    if (!operands) return true;
    self->operand_count = PyDict_Size(operands);
    self->operands_offset = find_field(fields, "operands")->args_offset;
    return true;
}

static bool build(plan_object *self, const char *device, PyObject *values, PyObject *option_values) {
    size_t *problem = PyMem_Calloc(1, self->binding->problem_size);
    if (!problem) return PyErr_NoMemory();
    *problem = self->binding->problem_size; /* struct_size */
    tw_plan_options options = {.struct_size = sizeof options};
    tw_operand operands[TW_MAX_OPERANDS];
    bool ok = write_fields(problem, self->binding->fields, values, operands) &&
              write_fields(&options, plan_option_fields, option_values, NULL);
    if (ok) {
        PyThreadState *thread = PyEval_SaveThread();
        tw_status status = tw_device_open(device, &self->device);
        if (status == TW_OK) status = self->binding->plan(self->device, problem, &options, &self->plan);
        PyEval_RestoreThread(thread);
        ok = succeeded(status);
    }
    PyMem_Free(problem);
    return ok;
}

/* make_plan(operator, device, problem, options, array_names) */
PyObject *make_plan(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name, *device;
    PyObject *values, *options, *names;
    if (!PyArg_ParseTuple(arguments, "ssO!O!O!", &name, &device, &PyDict_Type, &values, &PyDict_Type, &options,
                          &PyTuple_Type, &names))
        return NULL;
    plan_object *self = (plan_object *)PyType_GenericAlloc(plan_type, 0);
    if (!self) return NULL;
    self->binding = find_operator(name);
    if (!self->binding || !build(self, device, values, options) || !locate_arguments(self, names, values))
        Py_CLEAR(self);
    return (PyObject *)self;
}

PyObject *conv_output_shape(PyObject *module, PyObject *values) {
    (void)module;
    tw_conv_problem problem = {.struct_size = sizeof problem};
    tw_operand operands[TW_MAX_OPERANDS];
    int64_t extents[TW_MAX_RANK];
    if (!write_fields(&problem, find_operator("conv")->fields, values, operands)) return NULL;
    if (!succeeded(tw_conv_output_extents(&problem, extents))) return NULL;
    PyObject *shape = PyTuple_New(problem.x.rank);
    for (int axis = 0; shape && axis < problem.x.rank; axis++) {
        PyObject *extent = PyLong_FromLongLong(extents[axis]);
        if (!extent || PyTuple_SetItem(shape, axis, extent)) Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *plan_instance(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(tw_plan_instance(plan_of(self)));
}

static PyObject *plan_workspace_size(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromSize_t(tw_plan_workspace_size(plan_of(self)));
}

static PyObject *plan_candidates(PyObject *self, void *unused) {
    (void)unused;
    PyObject *refusals = PyDict_New();
    for (int32_t i = 0; refusals && i < tw_plan_candidate_count(plan_of(self)); i++) {
        tw_candidate candidate = {.struct_size = sizeof candidate};
        bool ok = succeeded(tw_plan_candidate(plan_of(self), i, &candidate));
        PyObject *refusal = ok ? Py_BuildValue("z", candidate.refusal) : NULL;
        if (!refusal || PyDict_SetItemString(refusals, candidate.instance, refusal)) Py_CLEAR(refusals);
        Py_XDECREF(refusal);
    }
    return refusals;
}

static PyObject *plan_explain(PyObject *self, PyObject *unused) {
    (void)unused;
    size_t capacity = tw_plan_explain(plan_of(self), NULL, 0) + 1;
    char *buffer = PyMem_Malloc(capacity);
    if (!buffer) return PyErr_NoMemory();
    tw_plan_explain(plan_of(self), buffer, capacity);
    PyObject *text = PyUnicode_FromString(buffer);
    PyMem_Free(buffer);
    return text;
}

static PyMethodDef methods[] = {{"explain", plan_explain, METH_NOARGS, "The views, the choice and each refusal."}, {0}};

static PyGetSetDef properties[] = {
    {.name = "instance", .get = plan_instance, .doc = "The name of the chosen instance."},
    {.name = "workspace_size", .get = plan_workspace_size, .doc = "Bytes that each run takes from the allocator."},
    {.name = "candidates", .get = plan_candidates, .doc = "Each instance, cheapest first, and its refusal or None."},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, plan_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec plan_spec = {
    .name = "tilewave.Plan",
    .basicsize = sizeof(plan_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
