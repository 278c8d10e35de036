/* One call: its arrays, opened. Their signature finds the plan, and their pointers run it. */
#include "native.h"

enum { SIGNATURE_HEADER = 6 };

typedef struct call_object {
    PyVarObject base;
    Py_ssize_t array_count, operand_count;
    unsigned long written; /* a bit for each array */
    array arrays[];        /* the operator's arrays, then the operands */
} call_object;

static void call_dealloc(PyObject *object) {
    call_object *self = (call_object *)object;
    for (Py_ssize_t i = 0; i < self->array_count + self->operand_count; i++) array_close(&self->arrays[i]);
    free_object(object);
}

static bool open_arrays(call_object *self, PyObject *names, PyObject *arrays, PyObject *operands, PyObject *assigned) {
    for (Py_ssize_t i = 0; i < self->array_count; i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        array_use use = self->written >> i & 1 ? ARRAY_WRITTEN : ARRAY_READ;
        if (!name || !array_open(&self->arrays[i], name, PyTuple_GetItem(arrays, i), use)) return false;
    }
    PyObject *name, *value;
    array *operand = self->arrays + self->array_count;
    for (Py_ssize_t i = 0, position = 0; i < self->operand_count && PyDict_Next(operands, &position, &name, &value);
         i++) {
        const int is_assigned = PySet_Contains(assigned, name);
        if (is_assigned < 0 || !array_open(&operand[i], name, value, is_assigned ? ARRAY_WRITTEN : ARRAY_READ))
            return false;
    }
    return true;
}

/* open_call(names, written, arrays, operands, assigned), where the last is a set of the operands' names. */
PyObject *open_call(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (count != 5 || !PyTuple_Check(arguments[2]) || PyTuple_Size(arguments[2]) > TW_MAX_TENSORS)
        return PyErr_Format(PyExc_TypeError, "open_call takes names, a mask, a tuple of arrays, operands and a set");
    PyObject *names = arguments[0], *arrays = arguments[2], *operands = arguments[3];
    if (operands != Py_None && !PyDict_Check(operands))
        return PyErr_Format(PyExc_TypeError, "operands is a %S, but must be a dict", Py_TYPE(operands));
    Py_ssize_t array_count = PyTuple_Size(arrays), operand_count = operands == Py_None ? 0 : PyDict_Size(operands);
    if (operand_count > TW_MAX_OPERANDS)
        return PyErr_Format(PyExc_ValueError, "there are %zd operands, but the most is %d", operand_count,
                            TW_MAX_OPERANDS);

    call_object *self = (call_object *)PyType_GenericAlloc(call_type, array_count + operand_count);
    if (!self) return NULL;
    self->array_count = array_count;
    self->operand_count = operand_count;
    self->written = PyLong_AsUnsignedLong(arguments[1]);
    if (PyErr_Occurred() || !open_arrays(self, names, arrays, operands, arguments[4])) Py_CLEAR(self);
    return (PyObject *)self;
}

/* All that a plan depends on, as 64-bit words. _dispatch.decode reads them. */
static PyObject *call_signature(PyObject *object, void *unused) {
    (void)unused;
    const call_object *self = (call_object *)object;
    int64_t words[(TW_MAX_TENSORS + TW_MAX_OPERANDS) * (SIGNATURE_HEADER + 2 * TW_MAX_RANK)], *next = words;
    for (Py_ssize_t i = 0; i < self->array_count + self->operand_count; i++) {
        const array *item = &self->arrays[i];
        const tw_tensor *tensor = &item->tensor;
        *next++ = item->framework;
        if (!item->object) continue;
        *next++ = item->device_type;
        *next++ = item->device_id;
        *next++ = tensor->dtype;
        *next++ = tensor->alignment;
        *next++ = tensor->rank;
        for (int axis = 0; axis < tensor->rank; axis++) *next++ = tensor->extents[axis];
        for (int axis = 0; axis < tensor->rank; axis++) *next++ = tensor->strides[axis];
    }
    return PyBytes_FromStringAndSize((char *)words, (char *)next - (char *)words);
}

/* Fills an absent array from its framework's allocator, which is handed the call's first array as a model. */
static bool allocate(const call_object *self, array *absent, PyObject *allocator) {
    PyObject *made = PyObject_CallFunctionObjArgs(allocator, self->arrays[0].object, NULL);
    bool ok = made && array_open(absent, allocator, made, ARRAY_NEW);
    Py_XDECREF(made);
    return ok;
}

/* Where neither DLPack nor `find_stream` knows the framework's stream, the run takes the default one and waits. */
static bool choose_stream(const array *first, PyObject *find_stream, void **stream, bool *waits) {
    if (first->device_type == DL_CPU) return true;
    if (first->exchange) return first->exchange->current_stream(first->device_type, first->device_id, stream) == 0;
    if ((*waits = find_stream == Py_None)) return true;
    PyObject *handle = PyObject_CallNoArgs(find_stream);
    if (handle) *stream = PyLong_AsVoidPtr(handle);
    Py_XDECREF(handle);
    return !PyErr_Occurred();
}

/* `sizes` has a size or None for each of the schema's ranges, or is empty. */
static void choose_sizes(const tw_schema *schema, PyObject *sizes, tw_any_args *args) {
    for (Py_ssize_t i = 0, next = 0; i < schema->parameter_count && next < PyTuple_Size(sizes); i++) {
        if (!schema->parameters[i].range.name) continue;
        PyObject *size = PyTuple_GetItem(sizes, next++);
        if (size != Py_None) tw_args_set_size(args, &schema->parameters[i].range, PyLong_AsLongLong(size));
    }
}

bool run_plan(const plan_object *plan, const tw_call *call, PyObject *sizes, bool waits) {
    if (!plan->statement) return run_kernel(plan, call, sizes, waits);
    tw_any_args args;
    tw_statement_args(plan->statement, call, &args);
    choose_sizes(plan->statement->schema, sizes, &args);
    PyThreadState *thread = PyEval_SaveThread();
    tw_status status = tw_schema_run(plan->statement->schema, plan->plan, &args, call->stream);
    if (status == TW_OK && waits) status = tw_device_synchronize(plan->device, call->stream);
    PyEval_RestoreThread(thread);
    return succeeded(status);
}

static bool launch(const call_object *self, const plan_object *plan, const array *workspace, PyObject *find_stream,
                   PyObject *sizes) {
    tw_call call = {0};
    for (Py_ssize_t i = 0; i < self->array_count + self->operand_count; i++) {
        const array *item = &self->arrays[i];
        if (item->object) call.buffers[i] = (void *)item->value.data;
        if (item->framework == ARRAY_SCALAR) call.scalars[i - self->array_count] = item->value.scalar;
    }
    if (workspace->object) {
        size_t skipped = -(uintptr_t)workspace->value.data % WORKSPACE_ALIGNMENT;
        call.workspace = (char *)workspace->value.data + skipped;
        call.workspace_size = (size_t)workspace->tensor.extents[0] - skipped;
    }
    bool waits = false;
    return choose_stream(&self->arrays[0], find_stream, &call.stream, &waits) && run_plan(plan, &call, sizes, waits);
}

static PyObject *written_arrays(const call_object *self) {
    PyObject *results = PyTuple_New(__builtin_popcountl(self->written));
    for (Py_ssize_t i = 0, next = 0; results && i < self->array_count; i++) {
        PyObject *object = self->arrays[i].object;
        if (self->written >> i & 1) PyTuple_SetItem(results, next++, Py_NewRef(object ? object : Py_None));
    }
    return results;
}

/* run(plan, allocators, find_stream, sizes), with an allocator or None for each array and then for the workspace. */
static PyObject *call_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    call_object *self = (call_object *)object;
    const plan_object *plan = count == 4 && Py_IS_TYPE(arguments[0], plan_type) ? (plan_object *)arguments[0] : NULL;
    if (!plan || plan->tensor_count != self->array_count || plan->operand_count != self->operand_count)
        return PyErr_Format(PyExc_TypeError,
                            "run takes a plan for these arrays, allocators, a stream finder and sizes");

    array workspace = {0};
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i <= self->array_count; i++) {
        PyObject *allocator = PyTuple_GetItem(arguments[1], i);
        array *target = i < self->array_count ? &self->arrays[i] : &workspace;
        ok = allocator && (allocator == Py_None || allocate(self, target, allocator));
    }
    ok = ok && launch(self, plan, &workspace, arguments[2], arguments[3]);
    array_close(&workspace); /* a GPU framework's allocator reuses it only behind our work, on the same stream */
    return ok ? written_arrays(self) : NULL;
}

static PyMethodDef methods[] = {{"run", (PyCFunction)(void (*)(void))call_run, METH_FASTCALL, NULL}, {0}};
static PyGetSetDef properties[] = {{.name = "signature", .get = call_signature}, {0}};
static PyType_Slot slots[] = {{Py_tp_dealloc, call_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec call_spec = {
    .name = "tilewave._native.Call",
    .basicsize = sizeof(call_object),
    .itemsize = sizeof(array),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
