/* tilewave.Plan: makes a tw_plan from a dict of fields, and shows what it chose. */
#include "native.h"

static const tw_plan *plan_of(PyObject *self) { return ((plan_object *)self)->plan; }

static void plan_dealloc(PyObject *self) {
    if (plan_of(self)) tw_plan_destroy(((plan_object *)self)->plan);
    free_object(self);
}

/* `settings` is a _dispatch.Settings. */
bool read_options(PyObject *settings, tw_plan_options *options) {
    PyObject *sms, *workspace;
    int no_compile, batch_invariant = false;
    int64_t max_sms = 0;
    *options = (tw_plan_options){.struct_size = sizeof *options};
    if (!PyArg_ParseTuple(settings, "zOOp|p:plan_options", &options->instance, &sms, &workspace, &no_compile,
                          &batch_invariant) ||
        (sms != Py_None && !read_integer("max_sms", sms, &max_sms)))
        return false;
    options->max_sms = (int32_t)Py_MAX(Py_MIN(max_sms, INT32_MAX), INT32_MIN);
    options->no_compile = no_compile, options->batch_invariant = batch_invariant;
    options->max_workspace.is_set = workspace != Py_None;
    return workspace == Py_None || read_integer("max_workspace", workspace, &options->max_workspace.value);
}

static bool build(plan_object *self, const char *device, const tw_statement *asked, const tw_plan_options *options) {
    const tw_task *task = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_device_open(device, &self->device);
    if (status == TW_OK) status = tw_schema_plan(asked->schema, self->device, asked->problem, options, &self->plan);
    if (status == TW_OK) status = tw_plan_task(self->plan, asked->schema->op, &task);
    PyEval_RestoreThread(thread);
    if (task) self->statement = task->statement;
    self->tensor_count = asked->schema->tensor_count, self->operand_count = tw_operand_count(asked);
    return succeeded(status);
}

/* make_plan(operator, device, problem, settings) */
PyObject *make_plan(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name, *device;
    PyObject *fields, *settings;
    if (!PyArg_ParseTuple(arguments, "ssO!O!", &name, &device, &PyDict_Type, &fields, &PyTuple_Type, &settings))
        return NULL;
    tw_arena arena = {0};
    tw_statement statement;
    tw_plan_options options;
    plan_object *self = (plan_object *)PyType_GenericAlloc(plan_type, 0);
    if (self && !(read_options(settings, &options) && read_problem(&arena, name, fields, 0, &statement) &&
                  build(self, device, &statement, &options)))
        Py_CLEAR(self);
    tw_arena_free(&arena);
    return (PyObject *)self;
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
