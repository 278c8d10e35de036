"""The differentiable operators. Each one's gradients are made of the same operators, so any order of them works."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewave

from ._calls import precision
from ._library import define_product

_GEOMETRY = "int[] stride, SymInt[] pad_low, SymInt[] pad_high, int[] dilation, int groups, bool channels_last"


class Geometry(NamedTuple):
    stride: Sequence[int]
    pad_low: Sequence[int]
    pad_high: Sequence[int]
    dilation: Sequence[int]
    groups: int
    channels_last: bool  # the memory format of the result

    def axes(self, size: Sequence[int], filter_size: Sequence[int]) -> list[tuple[int, int, int]]:
        """For each axis: the extent, the stride, and how far the window reaches past the padding."""
        axes = zip(size, filter_size, self.stride, self.pad_low, self.pad_high, self.dilation, strict=True)
        return [(extent, stride, (taps - 1) * step + 1 - low - high) for extent, taps, stride, low, high, step in axes]

    def output_size(self, size: Sequence[int], filter_size: Sequence[int]) -> list[Any]:
        return [
            torch.sym_max((extent - reach) // stride + 1, 0) for extent, stride, reach in self.axes(size, filter_size)
        ]

    def transposed_size(self, size: Sequence[int], filter_size: Sequence[int]) -> list[int]:
        """The least size that a convolution turns into `size`."""
        return [(extent - 1) * stride + reach for extent, stride, reach in self.axes(size, filter_size)]

    def new_result(self, model: Tensor, batch: int, channels: int, size: Sequence[int]) -> Tensor:
        rank = 2 + len(size)
        order = (0, *range(2, rank), 1) if self.channels_last else tuple(range(rank))
        return torch.empty_permuted((batch, channels, *size), order, dtype=model.dtype, device=model.device)

    def keywords(self, model: Tensor) -> dict[str, Any]:
        return {
            "stride": tuple(self.stride),
            "padding": tuple(zip(self.pad_low, self.pad_high, strict=True)),
            "dilation": tuple(self.dilation),
            "groups": self.groups,
            "precision": precision("conv", model),
        }


def _with_bias(bias: Tensor | None) -> dict[str, Any]:
    return {} if bias is None else {"epilogue": "acc + bias", "operands": {"bias": bias}}


def _bias_gradient(gradient: Tensor) -> Tensor:
    return gradient.sum((0, *range(2, gradient.ndim)))


# ---- linear ----


def run_linear(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    return tilewave.gemm(x, w.t(), precision=precision("gemm", x), **_with_bias(bias))


def _fake_linear(x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], len(w)))


def _linear_gradients(needed: Sequence[bool], dy: Tensor, x: Tensor, w: Tensor, _: None) -> tuple[Any, ...]:
    dy_rows, x_rows = (tensor[None].flatten(0, -2) for tensor in (dy, x))
    return (
        linear(dy, w.t(), None) if needed[0] else None,
        linear(dy_rows.t(), x_rows.t(), None) if needed[1] else None,
        dy_rows.sum(0) if needed[2] else None,
    )


linear = define_product(
    "linear(Tensor x, Tensor w, Tensor? bias) -> Tensor", run_linear, _fake_linear, _linear_gradients
)


# ---- conv ----


def _new_conv(x: Tensor, w: Tensor, bias: Tensor | None, *fields: Any) -> Tensor:
    geometry = Geometry(*fields)
    return geometry.new_result(x, x.shape[0], w.shape[0], geometry.output_size(x.shape[2:], w.shape[2:]))


def _run_conv(x: Tensor, w: Tensor, bias: Tensor | None, *fields: Any) -> Tensor:
    return tilewave.conv(x, w, out=_new_conv(x, w, bias, *fields), **Geometry(*fields).keywords(x), **_with_bias(bias))


def _conv_gradients(needed: Sequence[bool], dy: Tensor, x: Tensor, w: Tensor, _: None, *fields: Any) -> tuple[Any, ...]:
    return (
        conv_transpose(dy, w, None, x.shape[2:], *fields) if needed[0] else None,
        conv_filter_gradient(x, dy, w.shape[2:], *fields) if needed[1] else None,
        _bias_gradient(dy) if needed[2] else None,
    )


conv = define_product(
    f"conv(Tensor x, Tensor w, Tensor? bias, {_GEOMETRY}) -> Tensor", _run_conv, _new_conv, _conv_gradients
)


# ---- conv_transpose ----


def _new_transpose(x: Tensor, w: Tensor, bias: Tensor | None, size: Sequence[int], *fields: Any) -> Tensor:
    geometry = Geometry(*fields)
    return geometry.new_result(x, x.shape[0], w.shape[1] * geometry.groups, size)


def _run_transpose(x: Tensor, w: Tensor, bias: Tensor | None, size: Sequence[int], *fields: Any) -> Tensor:
    geometry, out = Geometry(*fields), _new_transpose(x, w, bias, size, *fields)
    extra = tuple(a - b for a, b in zip(size, geometry.transposed_size(x.shape[2:], w.shape[2:]), strict=True))
    return tilewave.conv_transpose(x, w, output_padding=extra, out=out, **geometry.keywords(x), **_with_bias(bias))


def _transpose_gradients(
    needed: Sequence[bool], dy: Tensor, x: Tensor, w: Tensor, _: None, size: Sequence[int], *fields: Any
) -> tuple[Any, ...]:
    # An output padding of a stride or more, which a dilation permits, adds windows that x does not have.
    geometry = Geometry(*fields)
    least = geometry.transposed_size(x.shape[2:], w.shape[2:])
    pad_high = [high - (extent - need) for high, extent, need in zip(geometry.pad_high, size, least, strict=True)]
    window = dy
    for axis, (extent, high) in enumerate(zip(size, pad_high, strict=True), start=2):
        window = window.narrow(axis, 0, extent + min(high, 0))
    exact = geometry._replace(pad_high=[max(high, 0) for high in pad_high])
    return (
        conv(window, w, None, *exact) if needed[0] else None,
        conv_filter_gradient(window, x, w.shape[2:], *exact) if needed[1] else None,
        _bias_gradient(dy) if needed[2] else None,
    )


conv_transpose = define_product(
    f"conv_transpose(Tensor x, Tensor w, Tensor? bias, SymInt[] size, {_GEOMETRY}) -> Tensor",
    _run_transpose,
    _new_transpose,
    _transpose_gradients,
)


# ---- conv_filter_gradient ----


def _new_filter_gradient(x: Tensor, dy: Tensor, filter_size: Sequence[int], *fields: Any) -> Tensor:
    geometry = Geometry(*fields)
    return geometry.new_result(x, dy.shape[1], x.shape[1] // geometry.groups, filter_size)


def _run_filter_gradient(x: Tensor, dy: Tensor, filter_size: Sequence[int], *fields: Any) -> Tensor:
    out = _new_filter_gradient(x, dy, filter_size, *fields)
    return tilewave.conv_filter_gradient(x, dy, tuple(filter_size), out=out, **Geometry(*fields).keywords(x))


def _filter_gradient_gradients(
    needed: Sequence[bool], ddw: Tensor, x: Tensor, dy: Tensor, _: Sequence[int], *fields: Any
) -> tuple[Any, ...]:
    return (
        conv_transpose(dy, ddw, None, x.shape[2:], *fields) if needed[0] else None,
        conv(x, ddw, None, *fields) if needed[1] else None,
    )


conv_filter_gradient = define_product(
    f"conv_filter_gradient(Tensor x, Tensor dy, SymInt[] filter_size, {_GEOMETRY}) -> Tensor",
    _run_filter_gradient,
    _new_filter_gradient,
    _filter_gradient_gradients,
)
