"""The operators that scaled_dot_product_attention comes to, and their gradients, as our attention."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .. import _policy
from . import fused
from .expressions import constant
from .graphs import RESHAPES, are_equal, aten, axis_order, results, value

_KINDS = ("cudnn_attention", "flash_attention", "efficient_attention", "flash_attention_for_cpu")
BACKWARD_OF = {
    getattr(aten, f"_scaled_dot_product_{kind}").default: getattr(aten, f"_scaled_dot_product_{kind}_backward").default
    for kind in _KINDS
}
_FLASH = aten._scaled_dot_product_flash_attention.default
_NAMES = {"query": "q", "key": "k", "value": "v", "attn_bias": "mask", "attn_mask": "mask", "logsumexp": "lse"}
_NAMES |= {"grad_out": "dout", "grad_out_": "dout"}


def _arguments(node: Any) -> dict[str, Any]:
    """Those that are given, with tensors by our names."""
    names = (argument.name for argument in node.target._schema.arguments)
    return {_NAMES.get(name, name): item for name, item in (*zip(names, node.args, strict=False), *node.kwargs.items())}


def gradients(forward: Node) -> list[Node]:
    """The nodes that read more than its output."""
    others = [node for place, nodes in results(forward).items() if place for node in nodes]
    return list(dict.fromkeys(user for node in others for user in node.users))


def refusal(forward: Node) -> str | None:
    given, readers = _arguments(forward), gradients(forward)
    q, k, v = (value(given[name]) for name in "qkv")
    if given.get("dropout_p") or isinstance(given.get("scale"), Node):
        return "it has dropout, or a dynamic scale"
    if 0 not in results(forward) or any(node.target is not BACKWARD_OF[forward.target] for node in readers):
        return "the graph reads its log-sum-exp"
    if any(place > 2 for node in readers for place in results(node)):
        return "its mask needs a gradient"
    mask = given.get("mask") and value(given["mask"])
    return _policy.unfit(q, k, v) or _policy.attention_loss(q, k, v, mask, _policy.Use.FUSED, bool(readers))


def _repeated(node: Any) -> Node | None:
    """The view (batch, heads, repeats, length, head_dim), if the node is a copy of it that gives each query a head."""
    if node.target not in RESHAPES or node.args[0].target is not aten.clone.default:
        return None
    source: Node = node.args[0].args[0]
    view, (batch, _, *rest) = value(source), value(node).shape
    is_repeated = view.ndim == 5 and are_equal([view.stride(2)], [0])
    return source if is_repeated and are_equal([view.shape[0], *view.shape[3:]], [batch, *rest]) else None


def _as_booleans(mask: Node) -> Node:
    """SDPA has made a mask of booleans additive, for cuDNN with -65504, which hides nothing from our survey."""
    node: Any = mask
    while node.target is aten.expand.default or _is_unpadding(node):
        node = node.args[0] if node.target is aten.expand.default else node.args[0].args[0]
    if node.target is not aten.where.self or constant(node.args[1]) != 0:
        return mask
    _, source = (node.meta.get("source_fn_stack") or [("", None)])[-1]
    hides = constant(node.args[2]) == -math.inf or source is torch.nn.functional.scaled_dot_product_attention
    return node.args[0] if hides else mask


def _is_unpadding(node: Any) -> bool:
    """Which aligns a mask's rows for one of ATen's kernels."""
    if node.target is not aten.slice.Tensor or node.args[0].target is not aten.constant_pad_nd.default:
        return False
    source, padding = node.args[0].args[:2]
    starts_alike = len(padding) == 2 and padding[0] == 0 and node.args[2:3] == (0,)
    return starts_alike and are_equal(value(node).shape, value(source).shape)


def inputs(node: Node, may_share_heads: bool) -> dict[str, Node]:
    given = _arguments(node)
    found = {name: given[name] for name in ("q", "k", "v", "mask", "out", "lse", "dout") if given.get(name)}
    if "mask" in found:
        found["mask"] = _as_booleans(found["mask"])
    k, v = _repeated(found["k"]), _repeated(found["v"])
    if may_share_heads and k and v and are_equal(value(k).shape[:3], value(v).shape[:3]):
        return found | {"k": k, "v": v}
    return found


def run(node: Node, is_saved: bool, tensors: dict[str, Tensor]) -> list[Tensor]:
    """ATen's tensors are (batch, heads, length, head_dim), and ours have the middle two swapped."""
    given, tensors, is_backward = _arguments(node), dict(tensors), "dout" in tensors
    alignment = "bottom_right" if node.target in (_FLASH, BACKWARD_OF[_FLASH]) else "top_left"
    keywords = {"scale": given.get("scale"), "causal": given.get("is_causal", False) and alignment}
    if is_backward and not are_equal([tensors["dout"].stride(-1)], [1]):
        tensors["dout"] = tensors["dout"].contiguous()
    for name in tensors.keys() - {"mask", "lse"}:
        tensors[name] = (tensors[name][:, :, 0] if tensors[name].ndim == 5 else tensors[name]).transpose(1, 2)
    if "mask" in tensors:
        tensors["mask"] = tensors["mask"][(None,) * (4 - tensors["mask"].ndim)]
    made = {}
    for name, old in zip(("dq", "dk", "dv") if is_backward else ("out",), value(node), strict=False):
        (batch, heads, length, width), order = old.shape, [(0, 2, 1, 3)[axis] for axis in axis_order(old)]
        made[name] = fused.Result((batch, length, heads, width), order, old.dtype)
    saved = {"lse": fused.Result(value(node)[0].shape[:3], range(3), torch.float32)} if is_saved else {}
    new = fused.call_layer("attention_backward" if is_backward else "attention", tensors, {}, keywords, made | saved)
    return [tensor.transpose(1, 2) if tensor.ndim == 4 else tensor for tensor in new]
