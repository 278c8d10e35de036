"""Machine-learning operators on NumPy arrays, PyTorch tensors and any other DLPack array, without copies."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _functions, _native
from ._conv import conv, conv_filter_gradient, conv_transpose
from ._devices import CacheCounters, Device, cache_counters, device, devices
from ._gemm import gemm
from ._memory import permute, reduce
from ._native import Plan, UnsupportedError
from ._plans import plan, plan_async, plan_options, precompile
from ._ssd import ssd, ssd_step

__version__ = _native.version

__all__ = [
    "CacheCounters",
    "Device",
    "Plan",
    "UnsupportedError",
    "cache_counters",
    "conv",
    "conv_filter_gradient",
    "conv_transpose",
    "device",
    "devices",
    "gemm",
    "permute",
    "plan",
    "plan_async",
    "plan_options",
    "precompile",
    "reduce",
    "ssd",
    "ssd_step",
]

globals().update(_functions.EXPORTED)
__all__ += list(_functions.EXPORTED)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
