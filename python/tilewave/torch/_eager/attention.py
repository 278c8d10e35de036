"""scaled_dot_product_attention."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import _get_flash_sdp_enabled, _get_mem_efficient_sdp_enabled

from .. import _policy, attention
from .._launch import Launcher, named_launcher, signature
from .._library import autocast
from .._policy import Use
from .core import Kernel, Outcome, Tensors, require, take
from .observed import Observed


def _launcher(operator: str, inputs: dict[str, Any], keywords: dict[str, Any], results: dict[str, Tensor]) -> Launcher:
    """PyTorch's tensors are (batch, heads, length, head_dim), and ours have the middle two swapped."""

    def ours(name: str, tensor: Any) -> Any:
        if name == "mask" and tensor is not None:
            return tensor[(None,) * (4 - tensor.ndim)]
        return tensor if name in ("mask", "lse") else tensor.transpose(1, 2)

    described = ({name: ours(name, tensor) for name, tensor in each.items()} for each in (inputs, results))
    return named_launcher(operator, next(described), keywords, next(described), made=list(results.values()))


class Attention(Observed):
    autocast = staticmethod(autocast)

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, mask: Any, use: Use, *settings: Any) -> None:
        is_causal, scale, enable_gqa = settings
        self.keywords = {"is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
        require(attention.refusal(q, k, v, mask, 0, is_causal, enable_gqa))
        if not (q.ndim == k.ndim == v.ndim == 4 and len(q) == len(k) == len(v)):
            raise ValueError("its tensors have not one batch axis")
        require(_policy.attention_loss(q, k, v, mask, use, use is Use.RECORDED))
        out, self.dtype = self.theirs(q, k, v, mask), q.dtype
        inputs, keywords = {"q": q, "k": k, "v": v, "mask": mask}, {"scale": scale, "causal": is_causal and "top_left"}
        saved = {"lse": q.new_empty(q.shape[:3], dtype=torch.float32)} if use is Use.RECORDED else {}
        self.kernel = Kernel(None, lambda: _launcher("attention", inputs, keywords, {"out": out} | saved))
        if saved:
            sources = {"dout": out} | inputs | {"out": out} | saved
            self.signatures = signature(*sources.values())
            gradients = {f"d{name}": torch.empty_like(inputs[name]) for name in "qkv"}
            self.backward = Kernel(None, lambda: _launcher("attention_backward", sources, keywords, gradients))

    def theirs(self, *tensors: Any) -> Tensor:
        q, k, v, mask = tensors
        return F.scaled_dot_product_attention(q, k, v, mask, **self.keywords)

    def arranged(self, tensor: Tensor) -> Tensor:
        return tensor

    def record(self, needed: Sequence[bool], *tensors: Any) -> tuple[Tensor, Tensors]:
        out, lse = self.run(*tensors)
        return out, (*tensors, out, lse)

    def our_gradients(self, dy: Tensor, *saved: Any) -> Tensors | None:
        if dy.stride() != saved[4].stride():
            dy = torch.empty_like(saved[4]).copy_(dy)
        if signature(dy, *saved) != self.signatures:
            return None
        assert self.backward
        return *self.backward.launcher(dy, *saved), None

    def their_gradients(self, needed: Sequence[bool], dy: Tensor, *saved: Any) -> Tensors:
        is_recorded, wanted = torch.is_grad_enabled(), [place for place in range(4) if needed[place]]
        with torch.enable_grad():
            tensors = [tensor.view_as(tensor) for tensor in saved[:3]]  # which may be one and the same
            y = self.theirs(*tensors, saved[3])
        found = iter(torch.autograd.grad(y, [tensors[place] for place in wanted], dy, create_graph=is_recorded))
        return [next(found) if is_needed else None for is_needed in needed]


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Outcome:
    if dropout_p or getattr(attn_mask, "requires_grad", False):
        return "it has dropout, or its mask needs a gradient"
    if not (_get_flash_sdp_enabled() and _get_mem_efficient_sdp_enabled()):
        return "the caller has chosen its kernel"
    return take(Attention, (query, key, value, attn_mask), is_causal, scale, enable_gqa)
