"""Takes a batch norm's statistics from the convolution before it, which spares a pass over that one's result."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _policy
from . import fused
from .expressions import CASTS
from .graphs import aten, emit, erase_unused, results, users, value
from .take import NOTES


def _is_our_norm(node: Node, x: Node) -> bool:
    keywords: dict[str, Any] = fused.keywords_of(node)
    is_batch_norm = (keywords.get("operator"), keywords.get("op")) == ("norm", "batch")
    return is_batch_norm and "mean" not in keywords["inputs"] and node.args[0][0] is x  # type: ignore[index]


def _is_inductors_norm(node: Node, x: Node) -> bool:
    axes = [0, *range(2, value(x).ndim)]
    is_reduction = node.target is aten.var_mean.correction and node.args[1:] == (axes,)
    return is_reduction and node.kwargs == {"correction": 0, "keepdim": True} and value(node)[0].dtype is torch.float32


def _norm_of(x: Node) -> Node | None:
    readers = [reader for user in users(x) for reader in (users(user) if user.target in CASTS else [user])]
    return next((node for node in readers if _is_our_norm(node, x) or _is_inductors_norm(node, x)), None)


def _replace(norm: Node, new: list[Node]) -> None:
    for place, nodes in results(norm).items():
        for old in nodes:
            old.replace_all_uses_with(new[place])
            erase_unused(old)


def _give_to_ours(norm: Node, mean: Node, variance: Node) -> None:
    keywords = fused.keywords_of(norm)
    operator, inputs, operands, layouts = map(keywords.pop, ("operator", "inputs", "operands", "results"))
    order, dtype = layouts["out"]

    def build(tensors: list[Tensor], mean: Tensor, variance: Tensor) -> list[Tensor]:
        given = dict(zip(inputs, tensors, strict=False)) | {"mean": mean, "variance": variance}
        named = dict(zip(operands, tensors[len(inputs) :], strict=True))
        made = {"out": fused.Result(tensors[0].shape, order, getattr(torch, dtype))}
        return [*fused.call_layer(operator, given, named, keywords, made), mean, (variance + keywords["eps"]).rsqrt()]

    new = emit(norm, build, norm.args[0], mean, variance)
    new[0].args[0].meta[NOTES] = norm.meta.get(NOTES, ())
    _replace(norm, new)


def _give_to_inductors(norm: Node, mean: Node, variance: Node) -> None:
    _replace(norm, [emit(norm, aten.view.default, each, value(norm)[0].shape) for each in (variance, mean)])


def _fold(conv: Node) -> None:
    given, keywords = fused.Arguments._make(conv.args), fused.keywords_of(conv)
    norm = _norm_of(conv)
    if not norm or _policy.moments_loss(value(conv), value(given.b), keywords["groups"]):
        return

    def build(x: Tensor, w: Tensor, operands: list[Tensor], shape: Any) -> tuple[Tensor, ...]:
        named = dict(zip(keywords.pop("operands"), operands, strict=True))
        made = {
            "out": fused.Result(shape, given.order, given.dtype),
            "moments": fused.Result((2, shape[1]), (0, 1), torch.float32),
        }
        out, moments = fused.call_layer("conv", {"x": x, "w": w}, named, keywords, made)
        mean, square = (moments[row] / math.prod([shape[0], *shape[2:]]) for row in (0, 1))
        return out, mean, (square - mean * mean).clamp_min(0)

    out, mean, variance = emit(conv, build, given.a, given.b, given.operands, given.shape)
    out.args[0].meta[NOTES] = conv.meta.get(NOTES, ())
    conv.replace_all_uses_with(out)
    erase_unused(conv)
    (_give_to_ours if norm.target is fused.LAYER else _give_to_inductors)(norm, mean, variance)


def rewrite(graph: Graph) -> None:
    for conv in graph.find_nodes(op="call_function", target=fused.OPERATORS["conv"]):
        _fold(conv)
