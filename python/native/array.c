/* Reads the address, type and layout of a Python array, without copying it. */
#include "native.h"

enum { ROUTE_FRAMEWORK, ROUTE_ADMIT, ROUTE_EXCHANGE, ROUTE_BUFFER_DTYPE, ROUTE_EXPORT };

/* No kernel gains from more, and a finer count would only multiply the plans. */
enum { USEFUL_ALIGNMENT = 16 };

static const struct {
    uint8_t code, bits;
    tw_dtype dtype;
} dlpack_dtypes[] = {
    {DL_FLOAT, 16, TW_F16},    {DL_BFLOAT, 16, TW_BF16}, {DL_FLOAT, 32, TW_F32},           {DL_FLOAT, 64, TW_F64},
    {DL_E4M3FN, 8, TW_F8E4M3}, {DL_E5M2, 8, TW_F8E5M2},  {DL_E4M3FNUZ, 8, TW_F8E4M3_FNUZ}, {DL_INT, 8, TW_I8},
    {DL_INT, 32, TW_I32},      {DL_INT, 64, TW_I64},
};

static PyObject *route_finder, *routes_by_type;

PyObject *set_route_finder(PyObject *module, PyObject *find_route) {
    (void)module;
    if (!routes_by_type && !(routes_by_type = PyDict_New())) return NULL;
    Py_XDECREF(route_finder);
    route_finder = Py_NewRef(find_route);
    Py_RETURN_NONE;
}

/* Returns a borrowed reference; routes are never removed. */
static PyObject *route_of(PyObject *name, PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    PyObject *route = PyDict_GetItem(routes_by_type, type);
    if (route) return route;
    PyObject *found = PyObject_CallFunctionObjArgs(route_finder, name, object, NULL);
    if (!found) return NULL;
    route = PyObject_CallMethod(routes_by_type, "setdefault", "OO", type, found);
    Py_DECREF(found);
    Py_XDECREF(route);
    return route;
}

static bool refuse(PyObject *exception, PyObject *name, const char *reason) {
    PyErr_Format(exception, "%S %s", name, reason);
    return false;
}

static bool refuse_dtype(const array *self, PyObject *name) {
    PyObject *dtype = PyObject_GetAttrString(self->object, "dtype");
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError,
                 "%S has dtype %S, but only float16, bfloat16, float32, float64, float8, int8, int32 and int64, "
                 "in native byte order, are supported",
                 name, dtype ? dtype : Py_None);
    Py_XDECREF(dtype);
    return false;
}

static bool set_rank(array *self, PyObject *name, int rank) {
    self->tensor.rank = rank;
    if (rank >= 0 && rank <= TW_MAX_RANK) return true;
    PyErr_Format(PyExc_ValueError, "%S has %d axes, but the most is %d", name, rank, TW_MAX_RANK);
    return false;
}

static bool read_dl_tensor(array *self, PyObject *name, const dl_tensor *source) {
    tw_tensor *tensor = &self->tensor;
    for (size_t i = 0; i < COUNT(dlpack_dtypes); i++)
        if (dlpack_dtypes[i].code == source->type_code && dlpack_dtypes[i].bits == source->type_bits)
            tensor->dtype = dlpack_dtypes[i].dtype;
    if (!tensor->dtype || source->type_lanes != 1) return refuse_dtype(self, name);
    if (!set_rank(self, name, source->rank)) return false;
    if (!source->strides) *tensor = tw_tensor_packed(tensor->dtype, source->rank, source->extents);
    for (int axis = 0; source->strides && axis < source->rank; axis++) {
        tensor->extents[axis] = source->extents[axis];
        tensor->strides[axis] = source->strides[axis];
    }
    self->value.data = source->data ? (char *)source->data + source->byte_offset : NULL;

    self->device_id = source->device_id;
    switch (source->device_type) {
    case DL_CPU:
    case DL_CUDA_HOST:
    case DL_ROCM_HOST: self->device_type = DL_CPU, self->device_id = 0; return true;
    case DL_CUDA:
    case DL_CUDA_MANAGED: self->device_type = DL_CUDA; return true;
    case DL_ROCM: self->device_type = DL_ROCM; return true;
    default: return refuse(PyExc_ValueError, name, "is neither in host memory nor on a CUDA or ROCm device");
    }
}

/* The capsule is left unconsumed, so that its own destructor releases the tensor. */
static bool read_capsule(array *self, PyObject *name, PyObject *export, array_use use) {
    if (!(self->capsule = PyObject_CallFunctionObjArgs(export, self->object, NULL))) return false;
    if (PyCapsule_IsValid(self->capsule, "dltensor"))
        return read_dl_tensor(self, name, PyCapsule_GetPointer(self->capsule, "dltensor"));
    if (!PyCapsule_IsValid(self->capsule, "dltensor_versioned"))
        return refuse(PyExc_TypeError, name, "gave no DLPack capsule");
    const dl_versioned *managed = PyCapsule_GetPointer(self->capsule, "dltensor_versioned");
    if (managed->major != DL_MAJOR_VERSION) return refuse(PyExc_TypeError, name, "does not speak DLPack 1");
    if (use != ARRAY_READ && managed->flags & (DL_READ_ONLY | DL_IS_COPIED))
        return refuse(PyExc_ValueError, name, "is read-only");
    return read_dl_tensor(self, name, &managed->tensor);
}

/* NumPy exports the types of ml_dtypes in only one way: as a buffer without a format. */
static bool read_buffer(array *self, PyObject *name, PyObject *dtype_of, array_use use) {
    PyObject *code = PyObject_CallFunctionObjArgs(dtype_of, self->object, NULL);
    if (!code) return false;
    self->tensor.dtype = (tw_dtype)PyLong_AsLong(code);
    Py_DECREF(code);
    if (!self->tensor.dtype) return refuse_dtype(self, name);

    Py_buffer buffer;
    if (PyObject_GetBuffer(self->object, &buffer, PyBUF_STRIDES)) return false;
    bool ok = set_rank(self, name, buffer.ndim);
    if (ok && use != ARRAY_READ && buffer.readonly) ok = refuse(PyExc_ValueError, name, "is read-only");
    for (int axis = 0; ok && axis < buffer.ndim; axis++) {
        self->tensor.extents[axis] = buffer.shape[axis];
        self->tensor.strides[axis] = buffer.strides[axis] / buffer.itemsize;
        if (buffer.shape[axis] > 1 && buffer.strides[axis] % buffer.itemsize)
            ok = refuse(PyExc_ValueError, name, "has a stride that is not a whole number of elements");
    }
    self->value.data = buffer.buf;
    self->device_type = DL_CPU;
    PyBuffer_Release(&buffer);
    return ok;
}

static const dl_exchange *exchange_in(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return NULL;
    const dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (exchange && exchange->major != DL_MAJOR_VERSION) exchange = exchange->older;
    return exchange && exchange->describe ? exchange : NULL;
}

static bool read_layout(array *self, PyObject *name, PyObject *route, array_use use) {
    if ((self->exchange = exchange_in(PyTuple_GetItem(route, ROUTE_EXCHANGE)))) {
        dl_tensor source;
        return self->exchange->describe(self->object, &source) == 0 && read_dl_tensor(self, name, &source);
    }
    PyObject *dtype_of = PyTuple_GetItem(route, ROUTE_BUFFER_DTYPE);
    if (dtype_of != Py_None) return read_buffer(self, name, dtype_of, use);
    return read_capsule(self, name, PyTuple_GetItem(route, ROUTE_EXPORT), use);
}

bool describe_array(PyObject *object, dl_tensor *tensor, PyObject **capsule) {
    PyObject *route = route_of((PyObject *)Py_TYPE(object), object);
    const dl_exchange *exchange = route ? exchange_in(PyTuple_GetItem(route, ROUTE_EXCHANGE)) : NULL;
    if (exchange || !route) return exchange && exchange->describe(object, tensor) == 0;
    *capsule = PyObject_CallFunctionObjArgs(PyTuple_GetItem(route, ROUTE_EXPORT), object, NULL);
    const dl_tensor *exported = *capsule ? PyCapsule_GetPointer(*capsule, "dltensor") : NULL;
    if (exported) *tensor = *exported;
    return exported;
}

/* A framework's own refusal (a sparse tensor, one with no memory) becomes a TypeError that names the operand. */
static bool blame(PyObject *name) {
    if (!PyErr_ExceptionMatches(PyExc_BufferError) && !PyErr_ExceptionMatches(PyExc_RuntimeError)) return false;
    PyObject *type, *cause, *traceback;
    PyErr_Fetch(&type, &cause, &traceback);
    PyErr_Format(PyExc_TypeError, "%S is not a strided array in memory: %.200S", name, cause ? cause : type);
    Py_XDECREF(type);
    Py_XDECREF(cause);
    Py_XDECREF(traceback);
    return false;
}

bool array_open(array *self, PyObject *name, PyObject *object, array_use use) {
    *self = (array){.framework = ARRAY_ABSENT};
    if (object == Py_None) return true;
    PyObject *route = route_of(name, object);
    if (!route) return false;
    self->framework = PyLong_AsLong(PyTuple_GetItem(route, ROUTE_FRAMEWORK));
    if (self->framework == ARRAY_SCALAR) {
        self->value.scalar = PyFloat_AsDouble(object);
        return !PyErr_Occurred();
    }

    PyObject *admit = PyTuple_GetItem(route, ROUTE_ADMIT);
    PyObject *is_written = use == ARRAY_WRITTEN ? Py_True : Py_False;
    self->object = admit == Py_None || use == ARRAY_NEW
                       ? Py_NewRef(object)
                       : PyObject_CallFunctionObjArgs(admit, name, object, is_written, NULL);
    if (!self->object) return false;
    if (!read_layout(self, name, route, use)) return blame(name);

    uintptr_t address = (uintptr_t)self->value.data | USEFUL_ALIGNMENT;
    self->tensor.alignment = (int64_t)(address & -address);
    return true;
}

void array_close(array *self) {
    Py_CLEAR(self->capsule);
    Py_CLEAR(self->object);
}
