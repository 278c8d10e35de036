"""Convolutions."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from . import _native
from ._dispatch import Operator, Request
from ._gemm import Array, Precision, precision_code, product_dtype
from ._layout import Layout

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]


def _integer(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} has {value!r}, but takes integers") from None
    if number < least:
        raise ValueError(f"{name} is {number}, but must be at least {least}")
    return number


def _spread(name: str, value: Any, axes: int) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, axes):
        raise ValueError(f"{name} is {value}, but x has {axes} spatial axes")
    return values * (axes // len(values))


def _per_axis(name: str, value: PerAxis, axes: int, least: int) -> tuple[int, ...]:
    return tuple(_integer(name, item, least) for item in _spread(name, value, axes))


def _padding_pairs(
    padding: Padding, size: Sequence[int], window: Sequence[int], stride: Sequence[int]
) -> list[tuple[int, ...]]:
    if padding == "same":  # the output has ceil(size / stride) pixels, and an odd one of padding goes last
        totals = [max((-(-n // s) - 1) * s + w - n, 0) for n, w, s in zip(size, window, stride, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding is {padding!r}, but the only names are 'same' and 'valid'")
    pairs = _spread("padding", 0 if padding == "valid" else padding, len(size))
    if any(isinstance(pair, tuple) and len(pair) != 2 for pair in pairs):
        raise ValueError(f"padding is {padding}, but an axis takes an integer or a (low, high) pair")
    return [_per_axis("padding", pair, 2, least=0) for pair in pairs]


def _geometry(
    x: Layout, w: Layout, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> dict[str, Any]:
    if not 3 <= x.rank <= 5 or w.rank != x.rank:
        raise ValueError(f"x has shape {x.shape} and w {w.shape}, but both need two axes and one to three spatial ones")
    axes = x.rank - 2
    strides, dilations = _per_axis("stride", stride, axes, least=1), _per_axis("dilation", dilation, axes, least=1)
    window = [(taps - 1) * step + 1 for taps, step in zip(w.shape[2:], dilations, strict=True)]
    pad_low, pad_high = zip(*_padding_pairs(padding, x.shape[2:], window, strides), strict=True)
    return {
        "x": x,
        "w": w,
        "groups": _integer("groups", groups, least=1),
        "stride": strides,
        "dilation": dilations,
        "pad_low": pad_low,
        "pad_high": pad_high,
    }


def _describe(
    request: Request, geometry: tuple[Any, ...], epilogue: str | None, precision: Precision, out_dtype: object
) -> dict[str, Any]:
    x = request["x"]
    problem = _geometry(x, request["w"], *geometry)
    shape = _native.conv_output_shape(problem)
    return problem | {
        "out": request.output("out", shape, product_dtype(x.dtype), out_dtype, x.memory_format()),
        "operands": request.operands,
        "epilogue": epilogue,
        "precision": precision_code(precision),
    }


_CONV = Operator("conv", ["x", "w"], ["out"], _describe)


def conv(
    x: Array,
    w: Array,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    out: Array | None = None,
    out_dtype: object = None,
    device: str | None = None,
) -> Array:
    """Cross-correlates `x` (N, C, *size) with `w` (K, C / groups, *filter), in one to three dimensions.

    `padding` is an integer, one per axis, a (low, high) pair per axis, or "same". The result follows `x`'s memory
    format. An operand with one axis is per output channel. The other keywords are those of `gemm`.
    """
    options = ((stride, padding, dilation, groups), epilogue, precision, out_dtype)
    result: Array = _CONV((x, w, out), operands, device, options)[0]
    return result
