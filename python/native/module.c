/* The module itself: its exceptions, and what it tells about devices and the cache. */
#include "native.h"

PyTypeObject *plan_type, *call_type;
static PyObject *unsupported_error;

bool succeeded(tw_status status) {
    if (status == TW_OK) return true;
    PyObject *exception = status == TW_INVALID_ARGUMENT ? PyExc_ValueError
                          : status == TW_UNSUPPORTED    ? unsupported_error
                          : status == TW_OUT_OF_MEMORY  ? PyExc_MemoryError
                                                        : PyExc_RuntimeError;
    PyErr_Format(exception, "%s", tw_last_error());
    return false;
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *describe_device(const tw_device *device) {
    tw_device_info info = {.struct_size = sizeof info};
    if (!succeeded(tw_device_get_info(device, &info))) return NULL;
    return Py_BuildValue("sssiNLL", info.name, info.model, info.arch, info.sms, PyBool_FromLong(info.uses_host_memory),
                         (long long)info.memory_bytes, (long long)info.cache_bytes);
}

static PyObject *device_info(PyObject *module, PyObject *name) {
    (void)module;
    const char *text;
    tw_device *device;
    return PyArg_Parse(name, "s", &text) && succeeded(tw_device_open(text, &device)) ? describe_device(device) : NULL;
}

static PyObject *device_advice(PyObject *module, PyObject *name) {
    (void)module;
    const char *text;
    tw_device *device;
    bool is_open = PyArg_Parse(name, "s", &text) && succeeded(tw_device_open(text, &device));
    return is_open ? PyUnicode_FromString(tw_device_advice(device)) : NULL;
}

static PyObject *list_devices(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    tw_device *devices[256];
    int32_t count, capacity = COUNT(devices);
    if (!succeeded(tw_device_list(devices, capacity, &count))) return NULL;
    PyObject *list = PyList_New(Py_MIN(count, capacity));
    for (int32_t i = 0; list && i < Py_MIN(count, capacity); i++) {
        PyObject *info = describe_device(devices[i]);
        if (!info || PyList_SetItem(list, i, info)) Py_CLEAR(list);
    }
    return list;
}

static PyObject *cache_counters(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    tw_cache_counters counters = {.struct_size = sizeof counters};
    if (!succeeded(tw_cache_get_counters(&counters))) return NULL;
    return Py_BuildValue("LLL", (long long)counters.compiled, (long long)counters.read_from_disk,
                         (long long)counters.already_loaded);
}

static PyObject *dtype_code(PyObject *module, PyObject *name) {
    (void)module;
    const char *text;
    tw_dtype dtype;
    return PyArg_Parse(name, "s", &text) && succeeded(tw_dtype_parse(text, &dtype)) ? PyLong_FromLong(dtype) : NULL;
}

static PyMethodDef functions[] = {
    {"set_route_finder", set_route_finder, METH_O, NULL},
    {"open_call", (PyCFunction)(void (*)(void))open_call, METH_FASTCALL, NULL},
    {"launch", (PyCFunction)(void (*)(void))repeat_launch, METH_FASTCALL, NULL},
    {"signature", (PyCFunction)(void (*)(void))sign_tensors, METH_FASTCALL, NULL},
    {"make_plan", make_plan, METH_VARARGS, NULL},
    {"make_kernel_plan", make_kernel_plan, METH_VARARGS, NULL},
    {"pack_weights", pack_weights, METH_VARARGS, NULL},
    {"schemas", describe_schemas, METH_NOARGS, NULL},
    {"complete", complete_problem, METH_VARARGS, NULL},
    {"ranges", find_ranges, METH_VARARGS, NULL},
    {"device_info", device_info, METH_O, NULL},
    {"device_advice", device_advice, METH_O, NULL},
    {"list_devices", list_devices, METH_NOARGS, NULL},
    {"cache_counters", cache_counters, METH_NOARGS, NULL},
    {"dtype_code", dtype_code, METH_O, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilewave._native", .m_size = -1,
                                        .m_methods = functions};

static bool populate(PyObject *module) {
    return (plan_type = (PyTypeObject *)PyType_FromSpec(&plan_spec)) &&
           (call_type = (PyTypeObject *)PyType_FromSpec(&call_spec)) &&
           (unsupported_error = PyErr_NewExceptionWithDoc(
                "tilewave.UnsupportedError", "The problem is valid, but the device has no instance for it.",
                PyExc_ValueError, NULL)) &&
           PyModule_AddType(module, plan_type) == 0 && PyModule_AddType(module, call_type) == 0 &&
           PyModule_AddObjectRef(module, "UnsupportedError", unsupported_error) == 0 &&
           PyModule_AddStringConstant(module, "version", tw_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module)) Py_CLEAR(module);
    return module;
}
