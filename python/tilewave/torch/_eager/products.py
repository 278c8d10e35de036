"""Convolutions and linear layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _calls, _policy
from .._calls import Call, Window, circumstances
from .._launch import Launcher, signature
from .._library import PLAIN_TYPES, autocast
from .._policy import Use
from .core import Kernel, Layer, Outcome, Tensors, frozen, require, take

_UNNEEDED = Kernel("no gradient is needed")


def _kernel(call: Call, use: Use, bias: Tensor | None = None, **layout: Any) -> Kernel:
    def make() -> Launcher:
        out = torch.empty(call.shape, dtype=call.inputs[0].dtype, device=call.inputs[0].device, **layout)
        keywords = call.keywords if bias is None else call.keywords | {"epilogue": "acc + bias"}
        return _calls.launcher(
            call.function, call.inputs, keywords, {} if bias is None else {"bias": bias}, {"out": out}
        )

    return Kernel(_policy.loss(call, use), make)


def _window(w: Tensor, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int) -> Window:
    def listed(value: Any) -> Any:
        return value if isinstance(value, tuple) else (0 if isinstance(value, str) else value,)

    window = Window(listed(stride), listed(padding), listed(dilation), transposed, listed(extra), groups)
    window = window.spread(w.ndim - 2)
    if not isinstance(padding, str) or padding == "valid":
        return window
    totals = [(taps - 1) * step for taps, step in zip(w.shape[2:], window.dilation, strict=True)]
    if padding != "same" or max(window.stride) > 1 or any(total % 2 for total in totals):
        raise ValueError("its padding is uneven")
    return window._replace(padding=tuple(total // 2 for total in totals))


class Convolution(Layer):
    autocast = staticmethod(autocast)

    def __init__(self, x: Tensor, w: Tensor, bias: Tensor | None, use: Use, axes: int, *settings: Any) -> None:
        require(_policy.unfit(x, w, bias))
        if w is None or x.ndim != axes + 2 or w.ndim != axes + 2:
            raise ValueError("its input has no batch axis")
        self.window = window = _window(w, *settings)
        backend = torch._C._select_conv_backend(x, w, bias, *window)  # it also makes PyTorch's own checks
        require(_policy.unfit_window(window))
        # PyTorch runs a 1-D layer as a 2-D one, on a contiguous copy of the input.
        images = (x.contiguous().unsqueeze(2), w.unsqueeze(2)) if axes == 1 else (x, w)
        self.format = torch._C._conv_determine_backend_memory_format(*images, backend)
        if axes == 1 and self.format is not torch.contiguous_format:
            raise ValueError("its 1-D filter is channels-last")
        self.kernel = _kernel(_calls.convolution(x, w, window), use, bias, memory_format=self.format)
        self.bias_shape = None if bias is None else bias.shape
        self.backward: dict[tuple[Any, ...], list[Kernel]] = {}

    def forward(self, *tensors: Any) -> Tensor:
        x, w, bias = tensors
        return self.kernel(lambda: torch.convolution(x, w, bias, *self.window), *tensors)

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        return self.forward(*tensors), tensors[:2]

    def gradients(self, needed: Sequence[bool], is_plain: bool, dy: Tensor, *saved: Any) -> Tensors:
        def theirs(*mask: bool) -> Any:
            return torch.ops.aten.convolution_backward.default(dy, x, w, self.bias_shape, *self.window, mask)

        x, w = saved
        if not is_plain:
            return list(theirs(*needed))
        dy = dy.contiguous(memory_format=self.format)
        key = needed, circumstances(x), signature(dy, x, w)
        if not (kernels := self.backward.get(key)):
            calls = (describe(dy, x, w, self.window) for describe in (_calls.input_gradient, _calls.filter_gradient))
            kernels = self.backward[key] = [
                _kernel(call, Use.PLAIN, memory_format=self.format) if is_needed else _UNNEEDED
                for call, is_needed in zip(calls, needed, strict=False)
            ]
        if kernels[0].refusal and kernels[1].refusal:
            return list(theirs(*needed))
        images = (dy, x) if self.window.transposed else (x, dy)
        return (
            kernels[0](lambda: theirs(True, False, False)[0], dy, w) if needed[0] else None,
            kernels[1](lambda: theirs(False, True, False)[1], *images) if needed[1] else None,
            dy.sum((0, *range(2, dy.ndim))) if needed[2] else None,
        )


class Linear(Layer):
    """A launcher reads only addresses, so the views that describe a product are made once."""

    autocast = staticmethod(autocast)

    def __init__(self, x: Tensor, w: Tensor, bias: Tensor | None, use: Use) -> None:
        require(_policy.unfit(x, w, bias))
        if w is None or w.ndim != 2 or x.ndim == 0 or (bias is not None and bias.shape != w.shape[:1]):
            raise ValueError("its weight is no matrix, or its bias no vector")
        if use is Use.RECORDED and not (x.stride(-1) == 1 and w.is_contiguous()):
            raise ValueError("its gradients would be strided")
        self.kernel = _kernel(_calls.product(x, w.t()), use, bias)
        self.backward: dict[tuple[Any, ...], list[Kernel]] = {}

    def forward(self, *tensors: Any) -> Tensor:
        return self.kernel(lambda: F.linear(*tensors).detach(), *tensors)  # autograd must not see a view

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        x, w, _ = tensors
        return self.forward(*tensors), (x if needed[1] else None, w if needed[0] else None)

    def gradients(self, needed: Sequence[bool], is_plain: bool, dy: Tensor, *saved: Any) -> Tensors:
        def rows(tensor: Tensor) -> Tensor:
            return tensor.reshape(-1, tensor.shape[-1])

        x, w = saved
        bias_gradient = rows(dy).sum(0) if needed[2] else None
        if not is_plain:
            return dy @ w if needed[0] else None, rows(dy).t() @ rows(x) if needed[1] else None, bias_gradient
        dy = dy.contiguous()
        x = x.contiguous() if needed[1] else x
        key = circumstances(dy), signature(dy, x, w)
        if not (kernels := self.backward.get(key)):
            kernels = self.backward[key] = [
                _kernel(_calls.product(dy, w), Use.PLAIN) if needed[0] else _UNNEEDED,
                _kernel(_calls.product(rows(dy).t(), rows(x)), Use.PLAIN) if needed[1] else _UNNEEDED,
            ]
        return (
            kernels[0](lambda: dy @ w, dy, w) if needed[0] else None,
            kernels[1](lambda: rows(dy).t() @ rows(x), dy, x) if needed[1] else None,
            bias_gradient,
        )


def _conv(
    axes: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Outcome:
    return take(Convolution, (input, weight, bias), axes, *frozen(stride, padding, dilation), False, 0, groups)


def _conv_transpose(
    axes: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Outcome:
    return take(
        Convolution, (input, weight, bias), axes, *frozen(stride, padding, dilation, True, output_padding, groups)
    )


def _linear(input: Any, weight: Any, bias: Any = None, out: Any = None) -> Outcome:
    return take(Linear, (input, weight, bias)) if out is None else "it is given `out`"


def _addmm(*args: Any, **kwargs: Any) -> Outcome:
    """How GPT-2's layers are written."""
    ranks = [type(item) in PLAIN_TYPES and item.layout is torch.strided and item.ndim for item in args]
    if kwargs or ranks != [1, 2, 2]:
        return "it is not a plain linear layer"
    bias, x, w = args
    return take(Linear, (x, w.t(), bias))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Outcome]] = {
    F.linear: _linear,
    torch.addmm: _addmm,
    F.conv1d: functools.partial(_conv, 1),
    F.conv2d: functools.partial(_conv, 2),
    F.conv3d: functools.partial(_conv, 3),
    F.conv_transpose1d: functools.partial(_conv_transpose, 1),
    F.conv_transpose2d: functools.partial(_conv_transpose, 2),
    F.conv_transpose3d: functools.partial(_conv_transpose, 3),
}
