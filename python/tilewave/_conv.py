"""Convolutions."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ._dispatch import Array, Operator, Request
from ._product import Precision, Prologue, product_dtype, product_fields, side_results

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]
PaddingMode: TypeAlias = Literal["zeros", "replicate", "reflect", "circular"]

_FORWARD, _TRANSPOSED, _FILTER_GRADIENT = "forward", "transposed", "filter_gradient"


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


def _describe(
    request: Request,
    kind: str,
    extents: PerAxis,  # the output padding or the filter's size, by kind
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    padding_mode: PaddingMode,
    out_dtype: object,
    *expressions: Any,
) -> dict[str, Any]:
    x, w = request["x"], request["w"]
    if not 3 <= x.rank <= 5 or w.rank != x.rank:
        raise ValueError(f"x has shape {x.shape} and w {w.shape}, but both need two axes and one to three spatial ones")
    axes, groups = x.rank - 2, _integer("groups", groups, least=1)
    strides, dilations = _per_axis("stride", stride, axes, least=1), _per_axis("dilation", dilation, axes, least=1)
    filter_size = _per_axis("filter_size", extents, axes, least=1) if kind == _FILTER_GRADIENT else w.shape[2:]
    window = [(taps - 1) * step + 1 for taps, step in zip(filter_size, dilations, strict=True)]
    size = [n * step for n, step in zip(x.shape[2:], strides, strict=True)] if kind == _TRANSPOSED else x.shape[2:]
    pad_low, pad_high = zip(*_padding_pairs(padding, size, window, strides), strict=True)
    output_padding = _per_axis("output_padding", extents, axes, least=0) if kind == _TRANSPOSED else None
    if output_padding and padding == "same":  # a window narrower than the stride falls short of `size`
        output_padding = tuple(
            n + max(s - reach, 0) for n, s, reach in zip(output_padding, strides, window, strict=True)
        )
    problem = {
        "kind": kind,
        "x": x,
        "w": w,
        "groups": groups,
        "stride": strides,
        "dilation": dilations,
        "pad": pad_low,
        "pad_high": pad_high,
        "padding_mode": padding_mode,
        "output_padding": output_padding,
    }
    if kind == _FILTER_GRADIENT:
        shape = (w.shape[1], x.shape[1] // groups, *filter_size)
    else:
        shape = request.schema.complete(problem, ["out"])["out"].layout.shape
    out = request.output("out", shape, product_dtype(x.dtype), out_dtype, x.memory_format())
    problem |= {name: request[name] for name in ("bias_gradient", "moments") if name in request.arrays}
    return problem | {"out": out} | product_fields(request, ("x", "w"), *expressions)


_CONV = Operator("conv", _describe)


def conv(
    x: Array,
    w: Array,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    prologue: Prologue = None,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    moments: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    device: str | None = None,
) -> Array:
    """Cross-correlates `x` (N, C, *size) with `w` (K, C / groups, *filter), in one to three dimensions.

    `padding` is an integer, one per axis, a (low, high) pair per axis, or "same". The result follows `x`'s memory
    format. An operand with one axis is per channel. `moments`, a float32 array of shape (2, K), is filled with each
    channel's sum and sum of squares. The other keywords are those of `gemm`.
    """
    options = (
        _FORWARD,
        None,
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        out_dtype,
        prologue,
        epilogue,
        precision,
    )
    result: Array = _CONV((x, w, out, None, moments), operands, device, options, side_results(epilogue))[0]
    return result


def conv_transpose(
    x: Array,
    w: Array,
    *,
    output_padding: PerAxis = 0,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    prologue: Prologue = None,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    moments: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    device: str | None = None,
) -> Array:
    """The transpose of `conv`, which is also its gradient for x: from (N, K, *positions) to (N, C, *size).

    `w` is (K, C / groups, *filter), as in PyTorch. `output_padding` adds outputs at the high end of each axis.
    """
    options = (
        _TRANSPOSED,
        output_padding,
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        out_dtype,
        prologue,
        epilogue,
        precision,
    )
    result: Array = _CONV((x, w, out, None, moments), operands, device, options, side_results(epilogue))[0]
    return result


def conv_filter_gradient(
    x: Array,
    dy: Array,
    filter_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    prologue: Prologue = None,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    out: Array | None = None,
    out_dtype: object = None,
    bias_gradient: Array | None = None,
    device: str | None = None,
) -> Array:
    """The gradient for `w` of `conv(x, w, ...)`, given that of its result. Prologues and errors call `dy` "w".

    `bias_gradient`, an array of shape (K,), is filled with the sum of `dy` over its other axes.
    """
    options = (
        _FILTER_GRADIENT,
        filter_size,
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        out_dtype,
        prologue,
        epilogue,
        precision,
    )
    result: Array = _CONV((x, dy, out, bias_gradient, None), operands, device, options, side_results(epilogue))[0]
    return result
