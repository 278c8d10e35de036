/* What the PyTorch layer does on every call, for tensors that it has vetted once. Eager models are bound by this. */
#include "native.h"

enum { MOST_TENSORS = TW_MAX_TENSORS + TW_MAX_OPERANDS, MOST_WORDS = 24 * MOST_TENSORS };

static PyObject *call_method(PyObject *object, PyObject **name, const char *text) {
    if (!*name && !(*name = PyUnicode_InternFromString(text))) return NULL;
    return PyObject_CallMethodObjArgs(object, *name, NULL);
}

/* Returns the end of what it wrote, or NULL. */
static int64_t *sign(PyObject *object, int64_t *next, const int64_t *end) {
    static PyObject *is_neg;
    PyObject *capsule = NULL, *is_negated = call_method(object, &is_neg, "is_neg");
    dl_tensor tensor;
    bool ok = is_negated && describe_array(object, &tensor, &capsule);
    if (ok && 3 + 2 * (int64_t)tensor.rank > end - next) ok = PyErr_Format(PyExc_TypeError, "there are too many axes");
    if (ok) {
        const int64_t offset = (int64_t)(((uintptr_t)tensor.data + tensor.byte_offset) % 16);
        *next++ = (int64_t)tensor.rank << 8 | offset << 1 | (is_negated == Py_True);
        *next++ = (int64_t)tensor.device_type << 32 | (uint32_t)tensor.device_id;
        *next++ = (int64_t)tensor.type_lanes << 16 | tensor.type_code << 8 | tensor.type_bits;
        for (int axis = 0; axis < tensor.rank; axis++)
            *next++ = tensor.extents[axis], *next++ = tensor.strides ? tensor.strides[axis] : -1;
    }
    Py_XDECREF(is_negated);
    Py_XDECREF(capsule);
    return ok ? next : NULL;
}

/* signature(*tensors): all that a launch assumes of them, as bytes. Any may be None. */
PyObject *sign_tensors(PyObject *module, PyObject *const *tensors, Py_ssize_t count) {
    (void)module;
    if (count > 2 * MOST_TENSORS) return PyErr_Format(PyExc_TypeError, "there are too many tensors");
    int64_t words[MOST_WORDS + 2 * MOST_TENSORS], *next = words;
    for (Py_ssize_t i = 0; next && i < count; i++) {
        if (tensors[i] == Py_None)
            *next++ = -1;
        else
            next = sign(tensors[i], next, words + MOST_WORDS);
    }
    return next ? PyBytes_FromStringAndSize((char *)words, (char *)next - (char *)words) : NULL;
}

static bool find_address(PyObject *tensor, void **address) {
    static PyObject *data_ptr;
    PyObject *number = call_method(tensor, &data_ptr, "data_ptr");
    if (number) *address = PyLong_AsVoidPtr(number);
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

/* launch(plan, sizes, places, allocators, stream, tensors), for a caller that vouches for the tensors' signature.
 * `places` has a buffer's number for each tensor that is not None, and then for each result. There is an allocator for
 * each result, and a last one if the plan has a workspace. Returns the results. */
PyObject *repeat_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    enum { PLAN, SIZES, PLACES, ALLOCATORS, STREAM, TENSORS, ARGUMENTS };
    if (count != ARGUMENTS || !Py_IS_TYPE(arguments[PLAN], plan_type) || !PyBytes_Check(arguments[PLACES]) ||
        !PyTuple_Check(arguments[ALLOCATORS]) || !PyTuple_Check(arguments[TENSORS]))
        return PyErr_Format(PyExc_TypeError, "launch takes a plan, sizes, places, allocators, a stream and tensors");
    const plan_object *plan = (plan_object *)arguments[PLAN];
    const unsigned char *places = (unsigned char *)PyBytes_AsString(arguments[PLACES]);
    tw_call call = {.stream = PyLong_AsVoidPtr(arguments[STREAM]),
                    .workspace_size = tw_plan_workspace_size(plan->plan)};

    PyObject *given[MOST_TENSORS] = {0};
    Py_ssize_t inputs = 0, made = PyTuple_Size(arguments[ALLOCATORS]) - (call.workspace_size > 0);
    for (Py_ssize_t i = 0; i < PyTuple_Size(arguments[TENSORS]) && inputs < MOST_TENSORS; i++)
        inputs += (given[inputs] = PyTuple_GetItem(arguments[TENSORS], i)) != Py_None;
    if (made < 0 || inputs + made != PyBytes_Size(arguments[PLACES]))
        return PyErr_Format(PyExc_TypeError, "launch needs a place for each tensor and result");

    PyObject *results = PyList_New(made), *workspace = NULL;
    bool ok = results;
    for (Py_ssize_t i = 0; ok && i < inputs + made; i++) {
        PyObject *tensor =
            i < inputs ? given[i] : PyObject_CallNoArgs(PyTuple_GetItem(arguments[ALLOCATORS], i - inputs));
        if (tensor && i >= inputs) PyList_SetItem(results, i - inputs, tensor);
        ok = tensor && (places[i] >= COUNT(call.buffers) || find_address(tensor, &call.buffers[places[i]]));
    }
    if (ok && call.workspace_size) {
        workspace = PyObject_CallNoArgs(PyTuple_GetItem(arguments[ALLOCATORS], made));
        ok = workspace && find_address(workspace, &call.workspace);
        if (ok) call.workspace = (char *)call.workspace + -(uintptr_t)call.workspace % WORKSPACE_ALIGNMENT;
    }
    if (!ok || !run_plan(plan, &call, arguments[SIZES], false)) Py_CLEAR(results);
    Py_XDECREF(workspace);
    return results;
}
