"""Max and average pooling, and their gradients. docs/pool.md has the details."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ._dispatch import Array
from ._functions import function

PerAxis: TypeAlias = int | Sequence[int]

_forward, _backward = function("pool"), function("pool_backward")


def _positive(name: str, value: PerAxis | None) -> PerAxis | None:
    if value == 0 or (isinstance(value, Sequence) and 0 in value):  # which C takes for the default
        raise ValueError(f"{name} is {value}, but must be at least 1")
    return value


def max_pool(
    x: Any,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    index_dtype: object = None,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """The greatest of each window of `x`, (N, C, *size), and if asked its place in the image, by default as int64."""
    return _forward(
        op="max", x=x, filter=window, stride=_positive("stride", stride), pad=padding, dilation=dilation,
        ceil_mode=ceil_mode, return_indices=return_indices, index_dtype=index_dtype, out=out, device=device,
    )  # fmt: skip


def average_pool(
    x: Array,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """The mean of each window of `x`, (N, C, *size)."""
    result: Array = _forward(
        op="average", x=x, filter=window, stride=_positive("stride", stride), pad=padding,
        ceil_mode=ceil_mode, excludes_pad=not count_include_pad, out=out, device=device,
    )  # fmt: skip
    return result


def max_pool_backward(
    dy: Array,
    indices: Array,
    size: Sequence[int],
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """The gradient of `max_pool` for an `x` of that `size`, which is `x.shape[2:]`."""
    result: Array = _backward(
        op="max", dy=dy, indices=indices, size=tuple(size), filter=window, stride=_positive("stride", stride),
        pad=padding, dilation=dilation, ceil_mode=ceil_mode, out=out, device=device,
    )  # fmt: skip
    return result


def average_pool_backward(
    dy: Array,
    size: Sequence[int],
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """The gradient of `average_pool` for an `x` of that `size`, which is `x.shape[2:]`."""
    result: Array = _backward(
        op="average", dy=dy, size=tuple(size), filter=window, stride=_positive("stride", stride), pad=padding,
        ceil_mode=ceil_mode, excludes_pad=not count_include_pad, out=out, device=device,
    )  # fmt: skip
    return result
