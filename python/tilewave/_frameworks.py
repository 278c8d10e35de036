"""How each array library's arrays are read and made, and which stream it works on. None is imported before use."""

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


class Framework:
    """Any DLPack producer. Results come from its array-API namespace; without one they are NumPy arrays."""

    has_strides = False  # the array API cannot ask for a memory order

    def route(self, index: int, array_type: type) -> Route:
        return Route(index, exchange=getattr(array_type, "__dlpack_c_exchange_api__", None), export=_to_capsule)

    def allocator(self, layout: Layout, device: str) -> Allocator:
        def allocate(model: Any) -> Any:
            if not hasattr(model, "__array_namespace__"):
                if device == "cpu":
                    return NumPy().allocator(layout, device)(model)
                raise TypeError(f"{type(model).__name__} has no __array_namespace__ to allocate from on {device}")
            namespace, name = model.__array_namespace__(), COMMON_NAMES[layout.dtype]
            if hasattr(namespace, name):
                array = namespace.empty(layout.shape, dtype=getattr(namespace, name), device=model.device)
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
        return Route(index, buffer_dtype=lambda array: code_of(array.dtype))

    def allocator(self, layout: Layout, device: str) -> Allocator:
        numpy, dtype = importlib.import_module("numpy"), _numpy_dtype(layout.dtype)
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        return lambda _: numpy.ndarray(layout.shape, dtype, strides=strides)


class CuPy(Framework):
    has_strides = True

    def route(self, index: int, array_type: type) -> Route:
        return Route(index, export=functools.partial(_to_capsule, stream=-1))  # -1: we stay on its stream

    def allocator(self, layout: Layout, device: str) -> Allocator:
        cupy, dtype = sys.modules["cupy"], _numpy_dtype(layout.dtype)
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)

        def allocate(model: Any) -> Any:
            with model.device:
                return cupy.ndarray(layout.shape, dtype, cupy.empty(layout.shape, dtype).data, strides)

        return allocate

    def stream_finder(self, device: str) -> Callable[[], int]:
        cupy, ordinal = sys.modules["cupy"], int(device.partition(":")[2])
        return lambda: cupy.cuda.get_current_stream(ordinal).ptr


class Torch(Framework):
    has_strides = True

    def route(self, index: int, array_type: type) -> Route:
        torch = sys.modules["torch"]

        def admit(name: str, tensor: Any, is_written: bool) -> Any:
            """DLPack carries neither autograd's state nor the flag of a lazily negated view."""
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

    def allocator(self, layout: Layout, device: str) -> Allocator:
        torch = sys.modules["torch"]
        empty, shape, strides = torch.empty_strided, layout.shape, layout.strides
        dtype, place = getattr(torch, COMMON_NAMES[layout.dtype]), torch.device(device.replace("hip", "cuda"))
        return lambda _: empty(shape, strides, dtype=dtype, device=place)

    def stream_finder(self, device: str) -> Callable[[], int]:
        torch, ordinal = sys.modules["torch"], int(device.partition(":")[2])
        return lambda: torch.cuda.current_stream(ordinal).cuda_stream


FRAMEWORKS = (NumPy(), Torch(), CuPy(), Framework())
_ARRAY_TYPES = (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray"))


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _find_route(name: str, value: object) -> Route:
    if isinstance(value, numbers.Real):
        return Route(SCALAR)
    for index, array_type in enumerate(_ARRAY_TYPES):
        if _is_instance(value, *array_type):
            return FRAMEWORKS[index].route(index, type(value))
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be an array that supports DLPack")
    return FRAMEWORKS[-1].route(len(FRAMEWORKS) - 1, type(value))


_native.set_route_finder(_find_route)
