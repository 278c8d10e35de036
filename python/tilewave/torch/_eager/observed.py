"""Norms, softmax and pooling. PyTorch runs each signature once, to check it and show its result's type and strides."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _policy
from .._calls import average_pooling, max_pooling
from .._launch import named_launcher, signature
from .._policy import Use
from .core import Kernel, Layer, Outcome, Tensors, frozen, require, take

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Observed(Layer):
    """Its whole call stays with PyTorch until both its kernels are ready."""

    backward: Kernel | None = None

    @abc.abstractmethod
    def theirs(self, *tensors: Any) -> Tensor: ...

    @abc.abstractmethod
    def our_gradients(self, dy: Tensor, *saved: Any) -> Tensors | None:
        """None if a saved tensor is not as it was."""

    def observe(self, what: str, tensors: Tensors, use: Use) -> Tensor:
        require(_policy.unfit_layer(*tensors) or _policy.layer_loss(what, tensors[0], use))
        out = self.theirs(*self.expendable(tensors))
        self.dtype, self.format = out.dtype, torch.contiguous_format
        if not out.is_contiguous():
            self.format = _FORMATS.get(out.ndim, self.format)
        require(None if out.is_contiguous(memory_format=self.format) else "its result is in no memory format")
        self.is_arranged = self.arranged(tensors[0]) is tensors[0]
        return out

    def expendable(self, tensors: Tensors) -> Tensors:
        """For a call whose effects must not last."""
        return tensors

    def arranged(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=self.format)

    def refusal(self, tensors: Tensors) -> str | None:
        if self.kernel.is_ready:
            return None
        if self.backward and not self.backward.is_planned():
            return self.backward.refusal or "its kernels are compiling"
        x, *others = tensors = self.expendable(tensors)
        is_ready = self.kernel.settle((self.arranged(x), *others), lambda: self.theirs(*tensors))
        return None if is_ready else self.kernel.refusal or "its kernels are compiling"

    def run(self, x: Tensor, *others: Any) -> list[Tensor]:
        return self.kernel.launcher(x if self.is_arranged else self.arranged(x), *others)

    def forward(self, *tensors: Any) -> Tensor:
        return self.run(*tensors)[0]

    def gradients(self, needed: Sequence[bool], is_plain: bool, dy: Tensor, *saved: Any) -> Tensors:
        if is_plain and (dy := self.arranged(dy)).data_ptr() % 16 == 0 and (found := self.our_gradients(dy, *saved)):
            return found
        return self.their_gradients(needed, dy, *saved)

    def their_gradients(self, needed: Sequence[bool], dy: Tensor, *saved: Any) -> Tensors:
        """From PyTorch's own forward pass. Autocast may have widened the first one."""
        tensors, is_recorded = self.inputs(*saved), torch.is_grad_enabled()
        wanted = [tensor for tensor, is_needed in zip(tensors, needed, strict=True) if is_needed]
        with torch.enable_grad():
            y = self.theirs(*(t.float() if t is not None and self.dtype is torch.float32 else t for t in tensors))
        gradients = iter(torch.autograd.grad(y, wanted, dy, create_graph=is_recorded))
        return [next(gradients) if is_needed else None for is_needed in needed]

    def inputs(self, *saved: Any) -> Tensors:
        """Tensors that give the forward pass's gradients."""
        return saved[:1]


class Norm(Observed):
    """Of x, a weight, a bias, and a batch norm's mean and variance. `detail` is the shape, the groups or `training`."""

    def __init__(self, *arguments: Any) -> None:
        *tensors, use, self.op, self.detail, self.eps, self.momentum = arguments
        x, weight, bias, mean, variance = tensors
        self.is_updating = self.op == "batch" and bool(self.detail)
        out, x = self.observe(f"{self.op} norm", tensors, use), self.arranged(x)
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        keywords, shape = self.axes(x)
        inputs = {"x": x, "weight": weight, "bias": bias}
        if self.is_updating:
            inputs |= {"running_mean": mean, "running_variance": variance}
        given = {} if self.is_updating or mean is None else {"mean": mean, "variance": variance}
        kept = [] if given or use is not Use.RECORDED else ["rstd"] if self.op == "rms" else ["mean", "rstd"]
        statistics = {name: x.new_empty(shape, dtype=torch.float32) for name in kept}
        results = {"out": out} | {f"saved_{name}": tensor for name, tensor in statistics.items()}
        settings = keywords | {"eps": eps, "momentum": self.momentum}
        self.kernel = Kernel(None, lambda: named_launcher("norm", inputs | given, settings, results))
        if use is Use.RECORDED:
            self.bias = None if bias is None else (bias.shape, bias.dtype)
            self.signatures = signature(tensors[0], weight, *(given | statistics).values())
            sources = {"dy": out, "x": x, "weight": weight} | given | statistics
            gradients = {"out": x, "dweight": weight, "dbias": bias}
            gradients = {name: torch.empty_like(like) for name, like in gradients.items() if like is not None}
            self.backward = Kernel(
                None, lambda: named_launcher("norm_backward", sources, keywords | {"eps": eps}, gradients)
            )

    def axes(self, x: Tensor) -> tuple[dict[str, Any], Sequence[int]]:
        """The keywords that say what is normalized, and the shape of the statistics."""
        if self.op == "batch":
            return {"op": "batch"}, x.shape[1:2]
        if self.op == "group":
            return {"op": "group", "groups": self.detail}, (len(x), self.detail)
        count = len(self.detail)
        return {"op": self.op, "axes": tuple(range(-count, 0))}, (*x.shape[:-count], *[1] * count)

    def theirs(self, *tensors: Any) -> Tensor:
        x, weight, bias, mean, variance = tensors
        if self.op == "batch":
            return F.batch_norm(x, mean, variance, weight, bias, self.detail, self.momentum, self.eps)
        if self.op == "rms":
            return F.rms_norm(x, self.detail, weight, self.eps)
        return (F.group_norm if self.op == "group" else F.layer_norm)(x, self.detail, weight, bias, self.eps)

    def expendable(self, tensors: Tensors) -> Tensors:
        copies = (None if tensor is None else tensor.clone() for tensor in tensors[3:])
        return (*tensors[:3], *copies) if self.is_updating else tensors

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        out, *statistics = self.run(*tensors)
        return out, (*tensors[:2], *(statistics or tensors[3:]))

    def our_gradients(self, dy: Tensor, *saved: Any) -> Tensors | None:
        if signature(*saved) != self.signatures:
            return None
        assert self.backward
        dx, *others = self.backward.launcher(dy, self.arranged(saved[0]), *saved[1:])
        return dx, None if saved[1] is None else others[0], others[-1] if self.bias else None, None, None

    def inputs(self, *saved: Any) -> Tensors:
        x, weight, *statistics = saved
        bias = self.bias and x.new_zeros(self.bias[0], dtype=self.bias[1], requires_grad=True)
        return x, weight, bias, *(statistics if self.op == "batch" and not self.is_updating else (None, None))


class Pool(Observed):
    def __init__(self, x: Tensor, use: Use, function: Callable[..., Tensor], *settings: Any) -> None:
        self.function, self.settings = function, settings
        axes, is_max = int(function.__name__[-2]), "max" in function.__name__
        require(None if x.ndim == axes + 2 else "its input has no batch axis")
        out, x = self.observe("max pooling" if is_max else "average pooling", (x,), use), self.arranged(x)
        keywords = (max_pooling if is_max else average_pooling)(*settings)
        kept = {"indices": torch.empty_like(out, dtype=torch.int32)} if is_max and use is Use.RECORDED else {}
        self.kernel = Kernel(None, lambda: named_launcher("pool", {"x": x}, keywords, {"out": out} | kept))
        if use is Use.RECORDED:
            sources, dx = {"dy": out} | kept, {"out": torch.empty_like(x)}
            sized = keywords | {"size": tuple(x.shape[2:])}
            self.backward = Kernel(None, lambda: named_launcher("pool_backward", sources, sized, dx))

    def theirs(self, *tensors: Any) -> Tensor:
        return self.function(*tensors, *self.settings)

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        out, *indices = self.run(*tensors)
        return out, (*tensors, *indices)

    def our_gradients(self, dy: Tensor, *saved: Any) -> Tensors | None:
        assert self.backward
        return self.backward.launcher(dy, *saved[1:])


class Softmax(Observed):
    def __init__(self, x: Tensor, use: Use, function: Callable[..., Tensor], axis: int, dtype: Any) -> None:
        self.function = functools.partial(function, dim=axis, dtype=dtype)
        require(None if dtype in (None, x.dtype, torch.float32) else "its input is rounded first")
        out, x = self.observe("softmax", (x,), use), self.arranged(x)
        keywords = {"axis": axis, "log": function is F.log_softmax}
        self.kernel = Kernel(None, lambda: named_launcher("softmax", {"x": x}, keywords, {"out": out}))
        if use is Use.RECORDED:
            sources, dx = {"dy": out, "y": out}, {"out": torch.empty_like(x)}
            self.backward = Kernel(None, lambda: named_launcher("softmax_backward", sources, keywords, dx))

    def theirs(self, *tensors: Any) -> Tensor:
        return self.function(*tensors)

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        out = self.forward(*tensors)
        return out, (out,)

    def our_gradients(self, dy: Tensor, *saved: Any) -> Tensors | None:
        assert self.backward
        return self.backward.launcher(dy, *saved)

    def their_gradients(self, needed: Sequence[bool], dy: Tensor, *saved: Any) -> Tensors:
        is_log = self.function.func is F.log_softmax
        backward = torch._log_softmax_backward_data if is_log else torch._softmax_backward_data
        return [backward(dy, saved[0], self.function.keywords["dim"], dy.dtype)]


def softmax(function: Callable[..., Tensor]) -> Callable[..., Outcome]:
    def row(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Outcome:
        return "it names no axis" if dim is None else take(Softmax, (input,), function, dim, dtype)

    return row


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Outcome:
    return take(Norm, (input, weight, bias, None, None), "layer", *frozen(normalized_shape), eps, 0)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Outcome:
    return take(Norm, (input, weight, None, None, None), "rms", *frozen(normalized_shape), eps, 0)


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Outcome:
    return take(Norm, (input, weight, bias, None, None), "group", num_groups, eps, 0)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Outcome:
    if not isinstance(momentum, float | int) or (
        training and abs((momentum * 1e4 + 0.5) % 1 - 0.5) > 1e-8
    ):  # 1 / steps
        return "its momentum seems to change with each step"
    if getattr(running_mean, "requires_grad", False) or getattr(running_var, "requires_grad", False):
        return "its statistics require a gradient"
    return take(
        Norm, (input, weight, bias, running_mean, running_var), "batch", training, eps, momentum if training else 0
    )


def max_pool(
    function: Callable[..., Tensor],
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Outcome:
    if return_indices:
        return "it returns indices"
    return take(Pool, (input,), function, *frozen(kernel_size, stride or kernel_size, padding, dilation), ceil_mode)


def average_pool(
    function: Callable[..., Tensor],
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Outcome:
    if divisor_override is not None:
        return "it has its own divisor"
    window = frozen(kernel_size, stride or kernel_size, padding)
    return take(Pool, (input,), function, *window, ceil_mode, count_include_pad)


# Softmax is not among them: every attention layer names it, and watching one costs more than it gains.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Outcome]] = {
    F.layer_norm: layer_norm,
    F.rms_norm: rms_norm,
    F.group_norm: group_norm,
    F.batch_norm: batch_norm,
    **{function: functools.partial(max_pool, function) for function in (F.max_pool1d, F.max_pool2d, F.max_pool3d)},
    **{function: functools.partial(average_pool, function) for function in (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)},
}
