"""Machine-learning operators on NumPy arrays, PyTorch tensors and any other DLPack array, without copies."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _functions, _native, kernel
from ._attention import attention, attention_backward
from ._causal_conv import causal_conv, causal_conv_backward, causal_conv_step
from ._conv import conv, conv_filter_gradient, conv_transpose
from ._devices import CacheCounters, Device, cache_counters, device, devices
from ._experts import experts
from ._gemm import gemm
from ._memory import permute, reduce
from ._native import Plan, UnsupportedError
from ._norm import (
    batch_norm,
    batch_norm_backward,
    group_norm,
    group_norm_backward,
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from ._plans import plan, plan_async, plan_options, precompile
from ._pool import average_pool, average_pool_backward, max_pool, max_pool_backward
from ._quantised import PackedWeights, pack_weights, quantize
from ._ssd import ssd, ssd_backward, ssd_step

__version__ = _native.version

__all__ = [
    "CacheCounters",
    "Device",
    "PackedWeights",
    "Plan",
    "UnsupportedError",
    "attention",
    "attention_backward",
    "average_pool",
    "average_pool_backward",
    "batch_norm",
    "batch_norm_backward",
    "cache_counters",
    "causal_conv",
    "causal_conv_backward",
    "causal_conv_step",
    "conv",
    "conv_filter_gradient",
    "conv_transpose",
    "device",
    "devices",
    "experts",
    "gemm",
    "group_norm",
    "group_norm_backward",
    "kernel",
    "layer_norm",
    "layer_norm_backward",
    "max_pool",
    "max_pool_backward",
    "pack_weights",
    "permute",
    "plan",
    "plan_async",
    "plan_options",
    "precompile",
    "quantize",
    "reduce",
    "rms_norm",
    "rms_norm_backward",
    "ssd",
    "ssd_backward",
    "ssd_step",
]

globals().update(_functions.EXPORTED)
__all__ += list(_functions.EXPORTED)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
