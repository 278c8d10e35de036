/* tw_pack_weights, for arrays on the host. */
#include "native.h"

#include <tilewave/linear.h>

enum { CODES, SCALES, ZEROS, GROUPS, PACKED, ORDER, ARRAYS };

static bool open_on_host(array *arrays, PyObject *objects) {
    static const char *const names[] = {"codes", "scales", "zeros", "groups", "packed", "order"};
    for (int i = 0; i < ARRAYS; i++) {
        PyObject *name = PyUnicode_FromString(names[i]), *object = PyTuple_GetItem(objects, i);
        bool ok = name && object && array_open(&arrays[i], name, object, i < PACKED ? ARRAY_READ : ARRAY_NEW);
        Py_XDECREF(name);
        if (!ok) return false;
        if (arrays[i].device_type == DL_CPU || (arrays[i].framework == ARRAY_ABSENT && i > SCALES)) continue;
        PyErr_Format(PyExc_TypeError, "%s must be an array in host memory", names[i]);
        return false;
    }
    return true;
}

/* pack_weights(format, bits, dtype, group_size, arrays) gives (shape, format, group_size, k, n, is_reordered). The last
 * two arrays are None, or as an earlier call has described them. */
PyObject *pack_weights(PyObject *module, PyObject *arguments) {
    (void)module;
    tw_checkpoint checkpoint = {.struct_size = sizeof checkpoint};
    tw_packed_weights made = {.struct_size = sizeof made};
    int format, dtype;
    PyObject *objects;
    array arrays[ARRAYS] = {0};
    bool ok = PyArg_ParseTuple(arguments, "iiiiO!", &format, &checkpoint.bits, &dtype, &checkpoint.group_size,
                               &PyTuple_Type, &objects) &&
              open_on_host(arrays, objects);
    if (ok) {
        tw_host_tensor *const given[] = {&checkpoint.codes, &checkpoint.scales, &checkpoint.zeros, &checkpoint.groups};
        for (int i = 0; i < PACKED; i++) *given[i] = (tw_host_tensor){arrays[i].tensor, arrays[i].value.data};
        checkpoint.format = (tw_checkpoint_format)format, checkpoint.dtype = (tw_dtype)dtype;
        PyThreadState *thread = PyEval_SaveThread();
        tw_status status =
            tw_pack_weights(&checkpoint, &made, (void *)arrays[PACKED].value.data, (int32_t *)arrays[ORDER].value.data);
        PyEval_RestoreThread(thread);
        ok = succeeded(status);
    }
    for (int i = 0; i < ARRAYS; i++) array_close(&arrays[i]);
    if (!ok) return NULL;
    return Py_BuildValue("NiiLLi", tuple_of(made.tensor.rank, made.tensor.extents), (int)made.format, made.group_size,
                         (long long)made.k, (long long)made.n, (int)made.is_reordered);
}
