"""Mixtures of experts with gradients, and `experts_implementation="tilewave"` for transformers."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

import tilewave

from ._library import PLAIN_TYPES, autocast, is_eager, needs_gradient, readable
from ._operators import OPERATORS

_HOST = "transformers.integrations.moe"
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "ReLU": "relu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}


@torch.library.custom_op("tilewave::grouped_mm", mutates_args=())
def _grouped_mm(a: Tensor, b: Tensor, group_offsets: Tensor) -> Tensor:
    return tilewave.gemm(readable(a), readable(b), group_offsets=group_offsets.contiguous())


@_grouped_mm.register_fake
def _(a: Tensor, b: Tensor, group_offsets: Tensor) -> Tensor:
    return a.new_empty(a.shape[0], b.shape[2])


def _expert_gradient(a: Tensor, dy: Tensor, group_offsets: Tensor) -> Tensor:
    return OPERATORS["expert_gradient"](a, dy, group_offsets)[0]


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    """The weights' gradient lies in memory as they do."""
    a, b, offsets = ctx.saved_tensors
    da, db, dy = None, None, dy.contiguous()
    if ctx.needs_input_grad[0]:
        da = _grouped_mm(dy, b.mT, offsets)
    if ctx.needs_input_grad[1]:
        db = _expert_gradient(a, dy, offsets) if b.stride(2) == 1 else _expert_gradient(dy, a, offsets).mT
    return da, db, None


_grouped_mm.register_autograd(_backward, setup_context=_save)


def grouped_mm(a: Tensor, b: Tensor, group_offsets: Tensor) -> Tensor:
    """`tilewave.gemm(a, b, group_offsets=...)`, with both gradients. It follows autocast, and compiles."""
    result: Tensor = _grouped_mm(autocast(a), autocast(b), group_offsets)
    return result


def _fused_activation(module: Any) -> str | None:
    """The module's activation as an epilogue, if it is one that transformers defines."""
    function = _ACTIVATIONS.get(type(getattr(module, "act_fn", None)).__name__)
    is_usual = type(module)._apply_gate is sys.modules[_HOST]._default_apply_gate
    if not function or not is_usual or module.has_bias or getattr(module, "has_post_expert_norm", False):
        return None
    return f"{function}(gate) * acc" if module.has_gate else f"{function}(acc)"


def _unfused(module: Any, x: Tensor, choices: Tensor, weights: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Our grouped GEMMs, between PyTorch's operators, which autograd and Dynamo know."""
    count, top_k = up.shape[0], choices.shape[1]
    experts, order = choices.flatten().sort(stable=True)
    offsets = torch.searchsorted(experts, torch.arange(count + 1, device=x.device), out_int32=True)
    is_here, experts = experts < count, experts.clamp(max=count - 1)

    def project(rows: Tensor, matrices: Tensor, name: str) -> Tensor:
        product = grouped_mm(rows, matrices, offsets)
        return product + getattr(module, f"{name}_proj_bias")[experts] if module.has_bias else product

    hidden = project(x[order // top_k], up, "gate_up" if module.has_gate else "up")
    y = project(module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden), down, "down")
    if getattr(module, "has_post_expert_norm", False):
        y = module._apply_post_expert_norm(y, experts)
    y = (y * is_here[:, None])[order.argsort()].unflatten(0, choices.shape)
    result: Tensor = (y * weights[..., None].float()).sum(1).to(x.dtype)
    return result


def experts_forward(module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    experts: Any = module
    up, down = experts.gate_up_proj if experts.has_gate else experts.up_proj, experts.down_proj
    given = hidden_states, top_k_index, top_k_weights
    if up.dtype not in (torch.float16, torch.bfloat16, torch.float32) or type(up) not in PLAIN_TYPES:
        theirs: Tensor = sys.modules[_HOST].grouped_mm_experts_forward(module, *given)
        return theirs
    up, down = (up, down) if experts.is_transposed else (up.mT, down.mT)
    is_plain = is_eager() and not torch.is_autocast_enabled(up.device.type) and not needs_gradient(*given, up, down)
    if not (activation := is_plain and _fused_activation(experts)):
        return _unfused(experts, *given, up, down)
    gate, up = readable(up).chunk(2, -1) if experts.has_gate else (None, readable(up))
    return tilewave.experts(*given, up, readable(down), gate=gate, activation=activation)
