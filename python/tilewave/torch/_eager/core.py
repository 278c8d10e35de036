"""A signature's first call makes a `Layer`, or the reason to leave it to PyTorch. Later calls only look that up."""

import abc
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _get_cudnn_enabled, _get_mkldnn_enabled, _is_any_autocast_enabled
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch._C._functorch import is_legacy_batchedtensor

from .. import _policy
from .._calls import circumstances
from .._launch import SIGNATURES_KEPT, Launcher, signature
from .._library import PLAIN_TYPES, is_eager, is_readable, readable
from .._policy import Use, insists

Outcome: TypeAlias = Tensor | str  # the result, or why the call is left to PyTorch
Tensors: TypeAlias = Sequence[Any]  # an absent one is None

_PLAN_ERRORS = (ValueError, TypeError, RuntimeError, ZeroDivisionError)
_ABSENT_OR_PLAIN = frozenset((type(None), *PLAIN_TYPES))


class Kernel:
    """A launcher that may not be ready. PyTorch stands in while it compiles, or for good if it has a `refusal`."""

    def __init__(self, refusal: str | None, make: Callable[[], Launcher] | None = None) -> None:
        self.refusal, self.is_ready = refusal, False
        if refusal or not make:
            return
        try:
            self.launcher = make()
            if self.launcher.gpu is None or insists.get():
                self.is_ready = bool(self.launcher.finish())
            else:
                self.job = self.launcher.start()
        except _PLAN_ERRORS as error:
            self.refusal = str(error)

    def is_planned(self) -> bool:
        """It waits for the compiler only where a result must not depend on how long that takes."""
        if self.refusal or self.is_ready:
            return self.is_ready
        if self.job.done() or torch.cuda.is_current_stream_capturing() or torch.are_deterministic_algorithms_enabled():
            if error := self.job.exception():
                self.refusal = str(error)
            return not error and bool(self.launcher.finish())
        return False

    def settle(self, tensors: Tensors, theirs: Callable[[], object]) -> bool:
        """Whether it is ready now. A race runs both on these tensors."""
        if not self.is_planned():
            return False
        if _policy.must_race(device := tensors[0].device):
            if torch.cuda.is_current_stream_capturing():
                return False
            self.refusal = _policy.race(device, lambda: self.launcher(*tensors), theirs)
        self.is_ready = not self.refusal
        return self.is_ready

    def __call__(self, theirs: Callable[[], Tensor], *tensors: Tensor) -> Tensor:
        return self.launcher(*tensors)[0] if self.is_ready or self.settle(tensors, theirs) else theirs()


class Layer(abc.ABC):
    """An operator for one signature of its tensors, of which the first is its input.

    It is made from those tensors, a `Use` and the function's other arguments, and raises if we cannot run it.
    """

    kernel: Kernel
    is_arranged = True  # whether its kernel reads the input where it lies
    copies = False  # whether each call first copies tensors that are not readable

    @staticmethod
    def autocast(value: Any) -> Any:
        return value

    def refusal(self, tensors: Tensors) -> str | None:
        """Why this call stays with PyTorch, or None."""
        return self.kernel.refusal

    @abc.abstractmethod
    def forward(self, *tensors: Any) -> Tensor: ...

    @abc.abstractmethod
    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        """The result, and what `gradients` will be given."""

    @abc.abstractmethod
    def gradients(self, needed: Sequence[bool], is_plain: bool, dy: Tensor, *saved: Any) -> Tensors:
        """Unless `is_plain`, the backward pass is itself recorded or transformed, and so is all PyTorch's."""


class TilewaveLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, *tensors: Any) -> Tensor:
        ctx.layer = layer
        ctx.set_materialize_grads(False)
        result, saved = layer.record(ctx.needs_input_grad[1:], *tensors)
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> tuple[Tensor | None, ...]:
        if dy is None:
            return (None,) * len(ctx.needs_input_grad)
        is_plain = is_eager() and not (is_grad_enabled() or _is_any_autocast_enabled())
        is_plain = is_plain and type(dy) is Tensor and not is_legacy_batchedtensor(dy) and _is_in_memory(dy)
        return None, *ctx.layer.gradients(ctx.needs_input_grad[1:], is_plain, dy, *ctx.saved_tensors)


_record = super(torch.autograd.Function, TilewaveLayer).apply  # without functorch's Python checks
_layers: dict[tuple[Any, ...], Layer | str] = {}
os.register_at_fork(after_in_child=_layers.clear)


def _is_in_memory(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.data_ptr() != 0 and is_readable(tensor)


def _autocast_state() -> tuple[Any, ...]:
    return tuple(torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda"))


def _new_layer(kind: Any, tensors: Tensors, use: Use, settings: Any) -> Layer | str:
    try:
        with torch.no_grad():
            tensors = list(map(kind.autocast, tensors))
            layer: Layer = kind(*map(readable, tensors), use, *settings)
    except _PLAN_ERRORS as error:  # if the fault is the caller's, PyTorch will raise its own error
        return str(error)
    unreadable = [tensor for tensor in tensors if tensor is not None and not is_readable(tensor)]
    if any(tensor is not None and tensor.data_ptr() % 16 for tensor in tensors[3:]):  # which it may update
        return "its statistics are misaligned"
    if any(tensors[0].numel() < 64 * tensor.shape[1:].numel() for tensor in unreadable):
        return "a tensor is misaligned, and the input too short to pay for a copy"
    layer.copies = bool(unreadable)
    return layer


def take(kind: type[Layer], tensors: Tensors, *settings: Any) -> Outcome:
    if not _ABSENT_OR_PLAIN.issuperset(map(type, tensors)) or tensors[0] is None:
        return "a tensor is of a subclass"
    if not is_eager():
        return "PyTorch is tracing or transforming it"
    is_recorded = is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
    if is_recorded and _top_saved_tensors_default_hooks(False):  # a checkpoint compares what two runs save
        return "hooks are watching the saved tensors"
    cast = _is_any_autocast_enabled() and _autocast_state()
    try:
        backends = _get_cudnn_enabled(), _get_mkldnn_enabled(), insists.get()
        key = kind, settings, is_recorded, cast, backends, circumstances(tensors[0]), signature(*tensors)
        layer = _layers.get(key)
    except (BufferError, RuntimeError, TypeError):  # sparse, nested and opaque tensors have no strides or no address
        return "a tensor is not strided, or a setting is an array"
    if layer is None:
        if len(_layers) >= SIGNATURES_KEPT:
            _layers.clear()
        layer = _layers[key] = _new_layer(kind, tensors, Use.RECORDED if is_recorded else Use.PLAIN, settings)
    if isinstance(layer, str):
        return layer
    if layer.kernel.is_ready and layer.is_arranged and not (is_recorded or cast or layer.copies):
        return layer.kernel.launcher(*tensors)[0]  # what `forward` comes to
    if refusal := layer.refusal(tensors):
        return refusal
    if cast:
        tensors = list(map(kind.autocast, tensors))
    if layer.copies:
        tensors = list(map(readable, tensors))
    return _record(layer, *tensors) if is_recorded else layer.forward(*tensors)


def require(refusal: str | None) -> None:
    if refusal:
        raise ValueError(refusal)


def frozen(*values: Any) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]
