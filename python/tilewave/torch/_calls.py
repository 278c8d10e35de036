"""ATen's products as calls of Tilewave's functions. Eager models and compiled graphs both go through these."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor

import tilewave
from tilewave._dispatch import settings

from ._launch import Launcher

_cudnn: Any = torch.backends.cudnn

# Each function, and the schema's names for its inputs.
INPUTS = {"gemm": ("a", "b")} | dict.fromkeys(("conv", "conv_transpose", "conv_filter_gradient"), ("x", "w"))


class Call(NamedTuple):
    """`tilewave.<function>(*inputs, **keywords)`, whose result has `shape`. The tensors may be fake."""

    function: str
    inputs: tuple[Tensor, ...]
    keywords: dict[str, Any]
    shape: Sequence[int]
    depth: int  # products in each element of the result


class Window(NamedTuple):
    """The settings of aten.convolution, in its order."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int

    def spread(self, axes: int) -> "Window":
        """With a plain integer for each axis, where ATen also takes one for all."""

        def each(values: Sequence[int]) -> tuple[int, ...]:
            return tuple(map(int, values)) * (axes // len(values))

        stride, padding, dilation, transposed, extra, groups = self
        return Window(each(stride), each(padding), each(dilation), transposed, each(extra or [0]), int(groups))

    def keywords(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}


def hint(size: Any) -> int:
    """A dynamic size's value in the call that is being compiled. Reading it adds no guard."""
    return cast(int, size.node.hint if isinstance(size, torch.SymInt) else size)


def _reaches(taps: Sequence[int], padding: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """For each axis, how far a filter reaches past the padding."""
    return [(n - 1) * step + 1 - 2 * pad for n, pad, step in zip(taps, padding, dilation, strict=True)]


def _least_size(x: Tensor, w: Tensor, stride: Sequence[int], padding: Any, dilation: Any, **_: Any) -> list[int]:
    """The size of a transposed convolution's result, without output padding."""
    axes = zip(x.shape[2:], stride, _reaches(w.shape[2:], padding, dilation), strict=True)
    return [(extent - 1) * step + reach for extent, step, reach in axes]


def _forward(x: Tensor, w: Tensor, window: Window, shape: Sequence[int]) -> Call:
    return Call("conv", (x, w), window.keywords(), shape, math.prod(w.shape[1:]))


def _transposed(x: Tensor, w: Tensor, window: Window, shape: Sequence[int]) -> Call:
    taps = math.prod(map(hint, w.shape[2:])) / math.prod(window.stride)
    depth = math.ceil(hint(w.shape[0]) // window.groups * taps)
    return Call("conv_transpose", (x, w), window.keywords(), shape, depth)


def convolution(x: Tensor, w: Tensor, window: Window) -> Call:
    if window.transposed:
        size = [a + b for a, b in zip(_least_size(x, w, **window.keywords()), window.output_padding, strict=True)]
        return _transposed(x, w, window, (x.shape[0], w.shape[1] * window.groups, *size))
    axes = zip(x.shape[2:], window.stride, _reaches(w.shape[2:], window.padding, window.dilation), strict=True)
    return _forward(x, w, window, (x.shape[0], w.shape[0], *((n - reach) // step + 1 for n, step, reach in axes)))


def input_gradient(dy: Tensor, x: Tensor, w: Tensor, window: Window) -> Call:
    return (_forward if window.transposed else _transposed)(dy, w, window, x.shape)


def filter_gradient(dy: Tensor, x: Tensor, w: Tensor, window: Window) -> Call:
    image, positions = (dy, x) if window.transposed else (x, dy)
    keywords = window.keywords() | {"filter_size": tuple(map(int, w.shape[2:]))}
    depth = positions.shape[0] * math.prod(positions.shape[2:])
    return Call("conv_filter_gradient", (image, positions), keywords, w.shape, depth)


def product(a: Tensor, b: Tensor) -> Call:
    """`b` is a matrix, or has the batch axes of `a`."""
    return Call("gemm", (a, b), {}, (*a.shape[:-1], b.shape[-1]), a.shape[-1])


def _pooling(op: str, window: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    extents = (_single(values) for values in (window, stride or window, padding))
    return {"op": op, **dict(zip(("filter", "stride", "pad"), extents, strict=True)), "ceil_mode": bool(ceil_mode)}


def _single(values: Any) -> Any:
    """ATen takes a list of one for all axes."""
    return values if isinstance(values, int) else values[0] if len(values) == 1 else tuple(values)


def max_pooling(
    window: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> dict[str, Any]:
    """ATen's settings as the library's."""
    return _pooling("max", window, stride, padding, ceil_mode) | {"dilation": _single(dilation)}


def average_pooling(
    window: Any, stride: Any = (), padding: Any = 0, ceil_mode: bool = False, count_include_pad: bool = True
) -> dict[str, Any]:
    return _pooling("average", window, stride, padding, ceil_mode) | {"excludes_pad": not count_include_pad}


def precision(function: str, x: Tensor) -> Literal["tf32"] | None:
    """What PyTorch's settings allow at this moment."""
    if x.dtype is not torch.float32 or not x.is_cuda:
        return None
    settings = torch.backends.cuda.matmul if function == "gemm" else _cudnn.conv
    return "tf32" if settings.fp32_precision == "tf32" else None


def launcher(
    function: str,
    inputs: Sequence[Tensor],
    keywords: dict[str, Any],
    operands: dict[str, Tensor],
    results: dict[str, Tensor],
) -> Launcher:
    """Beside `out`, the results may be `moments` and those that the epilogue assigns."""
    if function == "conv_transpose":  # with dynamic shapes, only the run knows what the rounding left out
        x, w = inputs
        extra = tuple(a - b for a, b in zip(results["out"].shape[2:], _least_size(x, w, **keywords), strict=True))
        keywords = keywords | {"output_padding": extra}
    names, operands = [*INPUTS[function], *operands, *results], operands | results
    keywords = keywords | {name: operands.pop(name) for name in ("out", "moments", "gate") if name in operands}
    keywords |= {"operands": operands or None, "precision": precision(function, inputs[0])}
    return Launcher(getattr(tilewave, function), inputs, keywords, list(results.values()), names)


def circumstances(x: Tensor) -> tuple[Any, ...]:
    """What a launcher depends on besides its tensors."""
    is_f32 = x.dtype is torch.float32 and x.is_cuda
    return settings.get(), is_f32 and (precision("gemm", x), precision("conv", x))
