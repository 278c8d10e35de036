"""Registers operators as torch.ops.tilewave.*, and tells when a call may skip the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

_library = torch.library.Library("tilewave", "DEF")
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_AUTOCAST_KEYS = {"AutocastCPU": torch._C.DispatchKey.AutocastCPU, "AutocastCUDA": torch._C.DispatchKey.AutocastCUDA}


def is_eager() -> bool:
    """Whether nothing is tracing, transforming or intercepting operators."""
    return not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def _is_exporting() -> bool:
    return is_exporting()


# Up to PyTorch 2.11, Dynamo takes is_exporting() for true. The public assume_constant_result would import Dynamo.
vars(_is_exporting)["_dynamo_marked_constant"] = True


def is_transformed() -> bool:
    """Whether torch.func, forward-mode gradients, TorchScript or an export is at work. They know only ATen."""
    is_traced = _is_exporting() if is_compiling() else _is_tracing()
    return is_traced or _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_readable(tensor: Tensor) -> bool:
    """A mapped checkpoint may hold its weights at any address, and a view may be negated lazily."""
    return tensor.data_ptr() % tensor.element_size() == 0 and not tensor.is_neg()


def readable(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) and not is_readable(value) else value


def needs_gradient(*values: object) -> bool:
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in values)


def may_skip_dispatcher(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """The dispatcher's trips through Python take longer than all the rest of a call."""
    if not is_eager() or _is_any_autocast_enabled():
        return False
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        if (
            type(tensor) not in PLAIN_TYPES
            or (tensor.requires_grad and torch.is_grad_enabled())
            or not is_readable(tensor)
        ):
            return False
    return not x.is_meta


def autocast(value: Any) -> Any:
    """What autocast makes of an argument of a matrix product."""
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.dtype == torch.float64:
        return value
    kind = value.device.type
    return value.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else value


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])

    def run_without_gradients(*arguments: Any, **keywords: Any) -> Any:
        if forward_ad._current_level >= 0:  # PyTorch would take the tangent for zero
            raise NotImplementedError(f"tilewave::{name} has no forward-mode gradient")
        with torch.no_grad():
            return run(*arguments, **keywords)

    for backend in "CPU", "CUDA":
        _library.impl(name, run_without_gradients, backend)
    torch.library.register_fake(f"tilewave::{name}", fake, lib=_library)
    return getattr(torch.ops.tilewave, name).default


def define_product(
    schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor], gradients: Callable[..., tuple[Any, ...]]
) -> Callable[..., Tensor]:
    """Defines an operator that multiplies its first two arguments.

    `gradients(needed, gradient, *arguments)` returns those of the tensor arguments, or None where not needed.
    """
    operator: Callable[..., Tensor] = _define(schema, lambda *arguments: run(*map(readable, arguments)), fake)
    name = schema.partition("(")[0]

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.others = [None if isinstance(value, Tensor) else value for value in inputs[2:]]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        found = gradients(ctx.needs_input_grad, gradient, *ctx.saved_tensors, *ctx.others)
        return (*found, *[None] * len(ctx.others))[: 2 + len(ctx.others)]

    def autocast_kernel(key: torch._C.DispatchKey) -> Callable[..., Tensor]:
        def cast_and_run(*arguments: Any) -> Tensor:
            cast = [autocast(value) for value in arguments]
            with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
                return operator(*cast)

        return cast_and_run

    torch.library.register_autograd(f"tilewave::{name}", backward, setup_context=remember, lib=_library)
    for key_name, key in _AUTOCAST_KEYS.items():
        _library.impl(name, autocast_kernel(key), key_name)
    return operator


def define_without_backward(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """Defines an operator whose results join the autograd graph only to raise an error if a gradient reaches them."""
    operator: Callable[..., Any] = _define(schema, run, fake)
    name = schema.partition("(")[0]

    def below_autograd(keywords: dict[str, Any], *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments, **keywords)

    class NoBackward(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            results = below_autograd(*arguments)
            return tuple(results) if isinstance(results, list) else results

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            raise NotImplementedError(f"tilewave::{name} has no backward; use it under torch.no_grad()")

    def autograd_kernel(*arguments: Any, **keywords: Any) -> Any:
        return (NoBackward.apply if needs_gradient(*arguments) else below_autograd)(keywords, *arguments)

    _library.impl(name, autograd_kernel, "Autograd")
    return operator
