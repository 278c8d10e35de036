"""Joins two products of one input, where the epilogue of one reads the other: SwiGLU and its kin."""

import re
from typing import Any

from torch.fx import Graph, Node

from .. import _policy
from . import fused
from .graphs import RESHAPES, are_equal, aten, erase_unused, is_write, users, value

_GEMM = fused.OPERATORS["gemm"]


def _reshaped_from(node: Any) -> list[Node]:
    """The node and those before it that have the same elements in the same order, latest first."""
    is_unpermuted = node.target is aten.permute.default and sorted(node.args[1]) == list(node.args[1])
    is_same = is_unpermuted or node.target in (*RESHAPES, aten.alias.default)
    return [node, *_reshaped_from(node.args[0])] if is_same else [node]


def _gate_of(product: Node, operand: Node) -> Node | None:
    """The plain product that makes the operand, if nothing else reads it and it has the same input."""
    *_, other = chain = _reshaped_from(operand)
    if other.target is not _GEMM or any(len(users(node)) > 1 for node in chain) or fused.expressions(other):
        return None
    own, given = fused.Arguments._make(product.args), fused.Arguments._make(other.args)
    b, gate = value(own.b), value(given.b)
    is_alike = b.ndim == 2 and are_equal([*b.shape, *b.stride()], [*gate.shape, *gate.stride()])
    is_whole = are_equal(value(operand).shape, value(product).shape) and own.operands.count(operand) == 1
    has_bias_at_most = all(value(bias).ndim == 1 for bias in given.operands) and given.dtype is b.dtype
    is_shared = _reshaped_from(own.a)[-1] is _reshaped_from(given.a)[-1]
    is_undisturbed = not any(is_write(node) for node in product.graph.nodes if other < node < product)
    return other if is_alike and is_whole and has_bias_at_most and is_shared and is_undisturbed else None


def _join(product: Node) -> Node | None:
    own, keywords = fused.Arguments._make(product.args), fused.keywords_of(product)
    if "prologue" in keywords or _policy.gate_loss(value(own.a), value(own.b)):
        return None
    operands = dict(zip(keywords["operands"], own.operands, strict=True))
    for name, operand in operands.items():
        if other := _gate_of(product, operand):
            given = fused.Arguments._make(other.args)
            del operands[name]
            operands |= dict(zip(("gate", "gate_bias"), (given.b, *given.operands), strict=False))
            text = re.sub(rf"\b{name}\b", "(gate + gate_bias)" if given.operands else "gate", keywords["epilogue"])
            product.update_arg(2, list(operands.values()))
            product.update_arg(3, repr(keywords | {"epilogue": text, "operands": tuple(operands)}))
            erase_unused(operand)
            return other
    return None


def rewrite(graph: Graph) -> dict[Node, Node]:
    """Returns each product that has gone, and the one that took it in."""
    products = list(graph.find_nodes(op="call_function", target=_GEMM))
    return {gone: product for product in products if not product._erased and (gone := _join(product))}
