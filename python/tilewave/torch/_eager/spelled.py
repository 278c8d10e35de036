"""RMS norms that a module spells out in eight of PyTorch's operators, as most language models of transformers do."""

import types
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch._C import _is_any_autocast_enabled

from .._policy import Use
from .core import Outcome, Tensors, take
from .observed import Norm

_NAMES = {"dtype", "to", "torch", "float32", "pow", "mean", "rsqrt", "variance_epsilon", "weight"}
_CONSTANTS = None, 2, -1, True, ("keepdim",)


class SpelledNorm(Norm):
    def observe(self, what: str, tensors: Tensors, use: Use) -> Tensor:
        """A small one wins too, as its rival is not one kernel."""
        return super().observe(f"spelled-out {what}", tensors, use)


def spells_rms_norm(forward: object) -> bool:
    """It uses no other names or numbers than such a norm needs, and gives that norm's result on a sample."""
    if not isinstance(forward, types.FunctionType) or (code := forward.__code__).co_argcount != 2 or code.co_freevars:
        return False
    if set(code.co_names) != _NAMES or any(value not in _CONSTANTS for value in code.co_consts):
        return False
    sample = torch.linspace(-1, 2, 28, dtype=torch.float32, device="cpu").view(7, 4)
    x, module = sample[1:].view(2, 3, 4), types.SimpleNamespace(weight=sample[0], variance_epsilon=0.5)
    try:
        return torch.allclose(forward(module, x), F.rms_norm(x, (4,), module.weight, module.variance_epsilon))
    except (AttributeError, RuntimeError, TypeError):
        return False


def rms_norm(module: Any, x: Tensor) -> Outcome:
    weight, eps = module.weight, module.variance_epsilon
    if not isinstance(weight, Tensor) or weight.dtype != x.dtype or _is_any_autocast_enabled():
        return "it mixes types"
    if weight.shape != x.shape[-1:] or not x.is_contiguous() or not isinstance(eps, float):
        return "it is not a norm of contiguous rows"
    if is_grad_enabled() and (x.requires_grad or weight.requires_grad) and x.dtype != torch.float32:
        x = x.clone()  # the module saves only a copy in f32, so its caller may change x
    return take(SpelledNorm, (x, weight, None, None, None), "rms", tuple(weight.shape), eps, 0)
