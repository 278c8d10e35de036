"""Runs a call of torch.nn.functional on Tilewave where nothing but its speed would differ.

A signature's first call makes a `Layer`, or the reason to leave it to PyTorch. Later calls only look that up.
"""

import abc
import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch._C import _get_cudnn_enabled, _get_mkldnn_enabled, _is_any_autocast_enabled
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch._C._functorch import is_legacy_batchedtensor

import tilewave

from . import _calls, _policy, _startup
from ._calls import Call, Window, launch
from ._library import PLAIN_TYPES, aligned, autocast, is_aligned, is_eager
from ._policy import Use

SIGNATURES_KEPT = 4096

Outcome: TypeAlias = Tensor | str  # the result, or why the call is left to PyTorch
_PLAN_ERRORS = (ValueError, TypeError, RuntimeError, ZeroDivisionError)


class Kernel:
    """One call at fixed shapes. PyTorch stands in while it compiles or if it has a `refusal`."""

    def __init__(self, call: Call, use: Use, bias: Tensor | None = None, **layout: Any) -> None:
        first = call.inputs[0]
        self.function, self.refusal = call.function, _policy.loss(call, use)
        self.keywords = call.keywords if bias is None else call.keywords | {"epilogue": "acc + bias"}
        strides = torch.empty(call.shape, device="meta", **layout).stride()
        self.allocate = functools.partial(
            torch.empty_strided, tuple(call.shape), strides, dtype=first.dtype, device=first.device
        )
        self.is_ready, self.job = False, None
        if self.refusal:
            return
        try:
            if first.is_cuda:
                self.job = _startup.start(self.run, call.inputs, bias)
            else:
                self.is_ready = bool(tilewave.plan(self.run, call.inputs, bias))
        except _PLAN_ERRORS as error:
            self.refusal = str(error)

    def run(self, inputs: Sequence[Tensor], bias: Tensor | None) -> Tensor:
        return launch(self.function, inputs, self.keywords, None if bias is None else {"bias": bias}, self.allocate())

    def settle(self, inputs: Sequence[Tensor], bias: Tensor | None, theirs: Callable[[], Tensor]) -> None:
        assert self.job
        device, is_captured = inputs[0].device, torch.cuda.is_current_stream_capturing()
        if not (self.job.done() or is_captured or torch.are_deterministic_algorithms_enabled()):
            return
        if error := self.job.exception():
            self.refusal = str(error)
        elif _policy.must_race(device):
            if is_captured:
                return
            self.refusal = _policy.race(device, lambda: self.run(inputs, bias), theirs)
        self.is_ready = not self.refusal

    def __call__(self, inputs: Sequence[Tensor], bias: Tensor | None, theirs: Callable[[], Tensor]) -> Tensor:
        if not (self.is_ready or self.refusal):
            self.settle(inputs, bias, theirs)
        return self.run(inputs, bias) if self.is_ready else theirs()


class Layer(abc.ABC):
    """An operator of an input, a weight and a bias, for one signature. Making one fails if we cannot run it."""

    kernel: Kernel
    realigns = False  # whether each call first copies tensors that a mapped checkpoint left at odd addresses

    @abc.abstractmethod
    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor: ...

    def saved(self, needed: Sequence[bool], x: Tensor, w: Tensor) -> tuple[Tensor | None, ...]:
        return x, w

    @abc.abstractmethod
    def gradients(self, needed: Sequence[bool], dy: Tensor, x: Any, w: Any, is_plain: bool) -> Sequence[Tensor | None]:
        """Unless `is_plain`, the backward pass is itself recorded or transformed, and so is all PyTorch's."""


class Convolution(Layer):
    def __init__(self, x: Tensor, w: Tensor, bias: Tensor | None, use: Use, axes: int, *settings: Any) -> None:
        if x.ndim != axes + 2 or w.ndim != axes + 2:
            raise ValueError("its input has no batch axis")
        self.window = window = _window(w, *settings)
        backend = torch._C._select_conv_backend(x, w, bias, *window)  # it also makes PyTorch's own checks
        if reason := _policy.unfit_window(window):
            raise ValueError(reason)
        # PyTorch runs a 1-D layer as a 2-D one, on a contiguous copy of the input.
        images = (x.contiguous().unsqueeze(2), w.unsqueeze(2)) if axes == 1 else (x, w)
        self.format = torch._C._conv_determine_backend_memory_format(*images, backend)
        if axes == 1 and self.format is not torch.contiguous_format:
            raise ValueError("its 1-D filter is channels-last")
        self.kernel = Kernel(_calls.convolution(x, w, window), use, bias, memory_format=self.format)
        self.bias_shape = None if bias is None else bias.shape
        self.backward: dict[int, Kernel] = {}

    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return self.kernel((x, w), bias, lambda: torch.convolution(x, w, bias, *self.window))

    def gradients(self, needed: Sequence[bool], dy: Tensor, x: Any, w: Any, is_plain: bool) -> Sequence[Tensor | None]:
        def theirs(mask: Sequence[bool]) -> Any:
            return torch.ops.aten.convolution_backward.default(dy, x, w, self.bias_shape, *self.window, mask)

        if not is_plain:
            return list(theirs(needed))
        dy = dy.contiguous(memory_format=self.format)
        ours: list[Tensor | None] = [None, None, None]
        for index, describe in enumerate((_calls.input_gradient, _calls.filter_gradient)):
            kernel = self.backward.get(index)
            if needed[index] and not (kernel and kernel.refusal):
                call = describe(dy, x, w, self.window)
                kernel = self.backward[index] = kernel or Kernel(call, Use.PLAIN, memory_format=self.format)
                ours[index] = kernel(call.inputs, None, lambda i=index: theirs([i == 0, i == 1, False])[i])  # type: ignore[misc]
        if needed[2]:
            ours[2] = dy.sum((0, *range(2, dy.ndim)))
        rest = [need and found is None for need, found in zip(needed, ours, strict=True)]
        if not any(rest):
            return ours
        return [other if is_left else found for is_left, found, other in zip(rest, ours, theirs(rest), strict=True)]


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


class Linear(Layer):
    def __init__(self, x: Tensor, w: Tensor, bias: Tensor | None, use: Use) -> None:
        if w.ndim != 2 or x.ndim == 0 or (bias is not None and bias.shape != w.shape[:1]):
            raise ValueError("its weight is no matrix, or its bias no vector")
        if use is Use.RECORDED and not (x.stride(-1) == 1 and w.is_contiguous()):
            raise ValueError("its gradients would be strided")
        self.kernel, self.shape = Kernel(_calls.product(x, w.t()), use, bias), x.shape
        self.backward: dict[int, Kernel] = {}

    def forward(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        return self.kernel((x, w.t()), bias, lambda: F.linear(x, w, bias).detach())  # autograd must not see a view

    def saved(self, needed: Sequence[bool], x: Tensor, w: Tensor) -> tuple[Tensor | None, ...]:
        return x if needed[1] else None, w if needed[0] else None

    def gradients(self, needed: Sequence[bool], dy: Tensor, x: Any, w: Any, is_plain: bool) -> Sequence[Tensor | None]:
        def product(index: int, a: Tensor, b: Tensor) -> Tensor:
            if not is_plain:
                return a @ b
            if index not in self.backward:
                self.backward[index] = Kernel(_calls.product(a, b), Use.PLAIN)
            return self.backward[index]((a, b), None, lambda: a @ b)

        rows = dy.reshape(-1, dy.shape[-1]).contiguous()
        return (
            product(0, rows, w).view(self.shape) if needed[0] else None,
            product(1, rows.t(), x.reshape(-1, self.shape[-1])) if needed[1] else None,
            rows.sum(0) if needed[2] else None,
        )


class TilewaveLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
        ctx.layer = layer
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*layer.saved(ctx.needs_input_grad, x, w))
        return layer.forward(x, w, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return None, None, None, None
        is_plain = is_eager() and not (is_grad_enabled() or _is_any_autocast_enabled())
        is_plain = is_plain and type(dy) is Tensor and not is_legacy_batchedtensor(dy) and _is_in_memory(dy)
        return *ctx.layer.gradients(ctx.needs_input_grad[:3], dy, *ctx.saved_tensors, is_plain), None


_record = super(torch.autograd.Function, TilewaveLayer).apply  # without functorch's Python checks
_layers: dict[tuple[Any, ...], Layer | str] = {}
os.register_at_fork(after_in_child=_layers.clear)


def _is_in_memory(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.data_ptr() != 0 and is_aligned(tensor)


def unfit(*tensors: Tensor | None) -> str | None:
    given = [tensor for tensor in tensors if tensor is not None]
    for tensor in given:
        if type(tensor) not in PLAIN_TYPES:
            return f"a tensor is a {type(tensor).__name__}"
    return _policy.unfit(*given)


def _new_layer(kind: Callable[..., Layer], tensors: Sequence[Any], use: Use, settings: Any) -> Layer | str:
    try:
        with torch.no_grad():
            tensors = list(map(autocast, tensors))
            if reason := unfit(*tensors):
                return reason
            x, w, bias = copies = list(map(aligned, tensors))
            realigns = any(map(operator.is_not, copies, tensors))
            if realigns and x.numel() < 64 * w.shape[1]:
                return "a tensor is misaligned, and the input too short to pay for a copy"
            layer = kind(x, w, bias, use, *settings)
            layer.realigns = realigns
            return layer
    except _PLAN_ERRORS as error:  # if the fault is the caller's, PyTorch will raise its own error
        return str(error)


def take(kind: Callable[..., Layer], x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Outcome:
    if type(x) not in PLAIN_TYPES or type(w) not in PLAIN_TYPES or not (bias is None or type(bias) in PLAIN_TYPES):
        return "a tensor is of a subclass"
    if not is_eager():
        return "PyTorch is tracing or transforming it"
    is_recorded = is_grad_enabled() and (
        x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
    )
    if is_recorded and _top_saved_tensors_default_hooks(False):  # a checkpoint compares what two runs save
        return "hooks are watching the saved tensors"
    cast = _is_any_autocast_enabled() and (torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu"), *_autocasts())
    try:
        key = (
            *(kind, settings, is_recorded, cast, _get_cudnn_enabled(), _get_mkldnn_enabled()),
            *(x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % 16),
            *(w.shape, w.stride(), w.dtype, w.device, w.data_ptr() % 16),
            bias is not None and (bias.shape, bias.dtype, bias.device, bias.data_ptr() % 16),
        )
        layer = _layers.get(key)
    except (RuntimeError, TypeError):  # sparse, nested and opaque tensors have no strides or no address
        return "a tensor is not strided, or a setting is an array"
    if layer is None:
        if len(_layers) >= SIGNATURES_KEPT:
            _layers.clear()
        layer = _layers[key] = _new_layer(kind, (x, w, bias), Use.RECORDED if is_recorded else Use.PLAIN, settings)
    if isinstance(layer, str):
        return layer
    if layer.kernel.refusal:
        return layer.kernel.refusal
    if cast:
        x, w, bias = autocast(x), autocast(w), autocast(bias)
    if layer.realigns:
        x, w, bias = aligned(x), aligned(w), aligned(bias)
    return _record(x, w, bias, layer) if is_recorded else layer.forward(x, w, bias)


def _autocasts() -> tuple[bool, bool]:
    return torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")


def _frozen(*values: Any) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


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
    return take(Convolution, input, weight, bias, axes, *_frozen(stride, padding, dilation), False, 0, groups)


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
        Convolution, input, weight, bias, axes, *_frozen(stride, padding, dilation, True, output_padding, groups)
    )


def _linear(input: Any, weight: Any, bias: Any = None, out: Any = None) -> Outcome:
    return take(Linear, input, weight, bias) if out is None else "it is given `out`"


def _addmm(*args: Any, **kwargs: Any) -> Outcome:
    """How GPT-2's layers are written."""
    if kwargs or [type(item) in PLAIN_TYPES and item.layout is torch.strided and item.ndim for item in args] != [
        1,
        2,
        2,
    ]:
        return "it is not a plain linear layer"
    bias, x, w = args
    return take(Linear, x, w.t(), bias)


# One row for each function that we take. A row has that function's parameters.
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
