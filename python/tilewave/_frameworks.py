"""How each array library's arrays are read and made, and which stream it works on. None is imported before use."""

import contextlib
import functools
import importlib
import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._layout import COMMON_NAMES, Layout

Allocator: TypeAlias = Callable[[Any], Any]  # given the call's first array, returns a new one beside it

ABSENT, SCALAR = -1, -2  # stand in a signature where an array has its framework's index
DLPACK_DEVICES = {1: "cpu", 2: "cuda", 10: "hip"}


class Route(NamedTuple):
    """How native/array.c reads the objects of one type: by the first of the last three fields that serves."""

    framework: int
    admit: Callable[[str, Any, bool], Any] | None = None  # (name, array, is it written) -> the array to use
    exchange: object = None
    buffer_dtype: Callable[[Any], int] | None = None
    export: Callable[[Any], object] | None = None


def _to_capsule(array: Any, **keywords: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 1), **keywords)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(**keywords)


def _is_mutable(array: Any) -> bool:
    """JAX and TensorFlow export their immutable arrays without DLPack's read-only flag, so ask the array itself."""
    if not hasattr(array, "__setitem__"):  # before DLPack 1.0 there was no flag, and NumPy takes that for read-only
        return "dltensor_versioned" in repr(_to_capsule(array))
    try:
        with contextlib.suppress(IndexError):  # it has no axes
            array[0:0, ...] = 0
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


def _admit_foreign(name: str, array: Any, is_written: bool) -> Any:
    if is_written and not _is_mutable(array):
        raise ValueError(f"{name} is read-only: a {type(array).__name__} does not allow assignment")
    return array


def _admit_masked(name: str, array: Any, is_written: bool) -> Any:
    if array.mask.any():
        raise ValueError(
            f"{name} has masked elements, which no operator skips: pass {name}.filled(value) or {name}.data"
        )
    return array


class Framework:
    """Any DLPack producer. Results come from its array-API namespace; without one they are NumPy arrays."""

    has_strides = False  # the array API cannot ask for a memory order

    def route(self, index: int, array_type: type) -> Route:
        return Route(index, _admit_foreign, getattr(array_type, "__dlpack_c_exchange_api__", None), export=_to_capsule)

    def allocator(self, layout: Layout, device: str, zeroed: bool) -> Allocator:
        def allocate(model: Any) -> Any:
            if not hasattr(model, "__array_namespace__"):
                if device == "cpu":
                    return NumPy().allocator(layout, device, zeroed)(model)
                raise TypeError(f"{type(model).__name__} has no __array_namespace__ to allocate from on {device}")
            namespace, name = model.__array_namespace__(), COMMON_NAMES[layout.dtype]
            if hasattr(namespace, name):
                make = namespace.zeros if zeroed else namespace.empty
                array = make(layout.shape, dtype=getattr(namespace, name), device=model.device)
                if array.dtype == getattr(namespace, name):
                    return array
            raise TypeError(f"{namespace.__name__} cannot make an array of {name}")

        return allocate

    def stream_finder(self, device: str) -> Callable[[], int] | None:
        """Used where the type has no exchange API. With None, the call runs on the default stream and waits."""
        return None


def _numpy_dtype(dtype: str) -> Any:
    numpy, name = importlib.import_module("numpy"), COMMON_NAMES[dtype]
    return numpy.dtype(getattr(numpy, name, None) or getattr(importlib.import_module("ml_dtypes"), name))


class NumPy(Framework):
    has_strides = True

    def route(self, index: int, array_type: type) -> Route:
        codes = {common_name: _native.dtype_code(name) for name, common_name in COMMON_NAMES.items()}
        code_of = functools.cache(lambda dtype: codes.get(dtype.name, 0) if dtype.isnative else 0)
        return Route(
            index,
            _admit_masked if hasattr(array_type, "mask") else None,
            buffer_dtype=lambda array: code_of(array.dtype),
        )

    def allocator(self, layout: Layout, device: str, zeroed: bool) -> Allocator:
        numpy, dtype = importlib.import_module("numpy"), _numpy_dtype(layout.dtype)
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        if zeroed:
            return lambda _: numpy.ndarray(layout.shape, dtype, numpy.zeros(layout.shape, dtype), strides=strides)
        return lambda _: numpy.ndarray(layout.shape, dtype, strides=strides)


class CuPy(Framework):
    has_strides = True

    def route(self, index: int, array_type: type) -> Route:
        return Route(index, export=functools.partial(_to_capsule, stream=-1))  # -1: we stay on its stream

    def allocator(self, layout: Layout, device: str, zeroed: bool) -> Allocator:
        cupy, dtype = sys.modules["cupy"], _numpy_dtype(layout.dtype)
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        make = cupy.zeros if zeroed else cupy.empty

        def allocate(model: Any) -> Any:
            with model.device:
                return cupy.ndarray(layout.shape, dtype, make(layout.shape, dtype).data, strides)

        return allocate

    def stream_finder(self, device: str) -> Callable[[], int]:
        cupy, ordinal = sys.modules["cupy"], int(device.partition(":")[2])
        return lambda: cupy.cuda.get_current_stream(ordinal).ptr


class Torch(Framework):
    has_strides = True

    def route(self, index: int, array_type: type) -> Route:
        torch = sys.modules["torch"]
        forward_ad, is_tracing = torch.autograd.forward_ad, torch._C._is_tracing
        is_wrapper = array_type.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]

        def admit(name: str, tensor: Any, is_written: bool) -> Any:
            """DLPack carries only memory: no mask or shard, no autograd state, no flag of a lazily negated view."""
            if is_wrapper:
                raise TypeError(
                    f"{name} is a {array_type.__name__}, which is more than its memory: pass a plain tensor"
                )
            if is_tracing():
                raise ValueError(
                    f"{name} is being traced, and torch.jit would not record this call: use tilewave.torch"
                )
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
                raise ValueError(f"{name} has a forward-mode tangent: use tilewave.torch or detach()")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name} requires a gradient: use tilewave.torch, torch.no_grad() or detach()")
            if tensor.is_neg():
                if is_written:
                    raise ValueError(f"{name} is a lazily negated view, which cannot be written")
                return tensor.resolve_neg()
            if is_written and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
            return tensor

        return super().route(index, array_type)._replace(admit=admit, export=torch.utils.dlpack.to_dlpack)

    def allocator(self, layout: Layout, device: str, zeroed: bool) -> Allocator:
        torch = sys.modules["torch"]
        empty, shape, strides = torch.empty_strided, layout.shape, layout.strides
        dtype, place = getattr(torch, COMMON_NAMES[layout.dtype]), torch.device(device.replace("hip", "cuda"))
        if zeroed:
            return lambda _: empty(shape, strides, dtype=dtype, device=place).zero_()
        return lambda _: empty(shape, strides, dtype=dtype, device=place)

    def stream_finder(self, device: str) -> Callable[[], int]:
        torch, ordinal = sys.modules["torch"], int(device.partition(":")[2])
        return lambda: torch.cuda.current_stream(ordinal).cuda_stream


FRAMEWORKS = (NumPy(), Torch(), CuPy(), Framework())
_ARRAY_TYPES = (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray"))


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _find_route(name: str, value: object) -> Route:
    if isinstance(value, numbers.Real):
        return Route(SCALAR)
    for index, array_type in enumerate(_ARRAY_TYPES):
        if is_instance(value, *array_type):
            return FRAMEWORKS[index].route(index, type(value))
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be an array that supports DLPack")
    return FRAMEWORKS[-1].route(len(FRAMEWORKS) - 1, type(value))


_native.set_route_finder(_find_route)
