"""Drop-in replacements for functions of torch.nn.functional."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

import tilewave

from . import _products
from ._calls import precision
from ._library import is_transformed, may_skip_dispatcher
from ._products import Geometry

PerAxis: TypeAlias = int | Sequence[int]


class Conv(Protocol):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> Tensor: ...


class ConvTranspose(Protocol):
    def __call__(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
    ) -> Tensor: ...


def is_channels_last(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return strides[1] == 1 and strides[2] != 1


def to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def follow_weight(x: Tensor, weight: Tensor) -> Tensor:
    """As in PyTorch, a result is channels-last if the input or the weight is."""
    return x if is_channels_last(x) or not is_channels_last(weight) else to_channels_last(x)


def _per_axis(name: str, value: PerAxis, axes: int, least: int) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if len(values) not in (1, axes) or min(values) < least:
        raise ValueError(f"{name} is {value}, but takes one or {axes} integers of at least {least}")
    return values * (axes // len(values))


def make_geometry(
    x: Tensor, weight: Tensor, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis, groups: int
) -> Geometry:
    axes = weight.ndim - 2
    strides, dilations = _per_axis("stride", stride, axes, 1), _per_axis("dilation", dilation, axes, 1)
    if not isinstance(padding, str) or padding == "valid":
        low = high = _per_axis("padding", 0 if isinstance(padding, str) else padding, axes, 0)
    elif padding == "same" and max(strides) == 1:
        totals = [(taps - 1) * step for taps, step in zip(weight.shape[2:], dilations, strict=True)]
        low, high = [total // 2 for total in totals], [total - total // 2 for total in totals]
    else:
        raise ValueError(f"padding is {padding!r}, but the only names are 'valid' and, with stride 1, 'same'")
    return Geometry(strides, low, high, dilations, groups, is_channels_last(x))


def _check_shapes(axes: int, x: Tensor, weight: Tensor, bias: Tensor | None, bias_axis: int, groups: int) -> None:
    if x.ndim - axes not in (1, 2) or weight.ndim != axes + 2:
        raise ValueError(
            f"input is {tuple(x.shape)} and weight {tuple(weight.shape)}, but there are {axes} spatial axes"
        )
    if bias is not None and bias.shape != (weight.shape[bias_axis] * groups,):
        raise ValueError(f"bias has shape {tuple(bias.shape)}, but needs one value for each output channel")


def _is_pytorchs(x: Tensor) -> bool:
    return x.is_complex() or is_transformed()


def _make_conv(axes: int) -> Conv:
    theirs: Conv = getattr(F, f"conv{axes}d")

    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> Tensor:
        """As torch.nn.functional's function of this name."""
        if _is_pytorchs(input):
            return theirs(input, weight, bias, stride, padding, dilation, groups)
        _check_shapes(axes, input, weight, bias, 0, 1)
        if input.ndim == axes + 1:
            return conv(input[None], weight, bias, stride, padding, dilation, groups)[0]
        x = follow_weight(input, weight)
        if isinstance(padding, str) or not may_skip_dispatcher(x, weight, bias):
            return _products.conv(x, weight, bias, *make_geometry(x, weight, stride, padding, dilation, groups))
        return tilewave.conv(
            x,
            weight,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            epilogue=None if bias is None else "acc + bias",
            operands=None if bias is None else {"bias": bias},
            precision=precision("conv", x),
        )

    conv.__name__ = conv.__qualname__ = f"conv{axes}d"
    return conv


def _make_conv_transpose(axes: int) -> ConvTranspose:
    theirs: ConvTranspose = getattr(F, f"conv_transpose{axes}d")

    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
    ) -> Tensor:
        """As torch.nn.functional's function of this name."""
        if _is_pytorchs(input):
            return theirs(input, weight, bias, stride, padding, output_padding, groups, dilation)
        _check_shapes(axes, input, weight, bias, 1, groups)
        if input.ndim == axes + 1:
            return conv_transpose(input[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
        x = follow_weight(input, weight)
        geometry = make_geometry(x, weight, stride, padding, dilation, groups)
        least = geometry.transposed_size(x.shape[2:], weight.shape[2:])
        extra = _per_axis("output_padding", output_padding, axes, 0)
        size = [torch.sym_max(a + b, 0) for a, b in zip(least, extra, strict=True)]
        return _products.conv_transpose(x, weight, bias, size, *geometry)

    conv_transpose.__name__ = conv_transpose.__qualname__ = f"conv_transpose{axes}d"
    return conv_transpose


conv1d, conv2d, conv3d = (_make_conv(axes) for axes in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (_make_conv_transpose(axes) for axes in (1, 2, 3))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch.nn.functional.linear."""
    if _is_pytorchs(input):
        return F.linear(input, weight, bias)
    if weight.ndim not in (1, 2):
        raise ValueError(f"weight has shape {tuple(weight.shape)}, but needs one or two axes")
    if weight.ndim == 1 or (bias is not None and bias.shape != weight.shape[:1]):
        product = linear(input, weight[None])[..., 0] if weight.ndim == 1 else linear(input, weight)
        return product if bias is None else product + bias.to(product.dtype)
    run = _products.run_linear if may_skip_dispatcher(input, weight, bias) else _products.linear
    return run(input, weight, bias)
