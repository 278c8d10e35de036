"""Prepares all our operators' parameters in one kernel: batch norms' scales and shifts, and channels-last filters.

Left alone, each would be a tiny kernel between two of ours, which then could not overlap.
"""

import itertools
from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from . import fused
from .graphs import aten, base, elements, emit, is_pointwise, is_view, value

_MOST_ELEMENTS = 2**22  # a larger one pays for its own kernel, and should not be held for the whole graph


def _from_inputs(graph: Graph) -> set[Node]:
    """The nodes that could run first: pointwise work on the graph's inputs, before anything is overwritten."""
    found = set(graph.find_nodes(op="placeholder"))
    for node in itertools.takewhile(lambda node: node in found or not node.is_impure(), graph.nodes):
        is_light = is_pointwise(node) or is_view(node) or node.target is aten.full.default
        if is_light and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def _with_sources(nodes: Iterable[Node]) -> set[Node]:
    found, pending = set(), list(nodes)
    for node in pending:
        if node not in found and node.op != "placeholder":
            found.add(node)
            pending += node.all_input_nodes
    return found


def rewrite(graph: Graph) -> None:
    early, readers = _from_inputs(graph), {}

    def is_prepared(node: Node) -> bool:
        tensor = value(node)
        is_static = all(isinstance(extent, int) for extent in tensor.shape)
        is_whole = elements(tensor) == elements(value(base(node))) <= _MOST_ELEMENTS
        return node in early and is_pointwise(base(node)) and is_static and is_whole and tensor.is_floating_point()

    for node in graph.nodes:
        if node.target in fused.FUNCTIONS:
            given = fused.Arguments._make(node.args)
            if parameters := list(filter(is_prepared, (given.b, *given.operands))):
                readers[node] = parameters
    if len(readers) < 2:
        return
    first, parameters = next(iter(readers)), list(dict.fromkeys(itertools.chain(*readers.values())))
    moved = _with_sources(parameters)
    for node in sorted(node for node in moved if node > first):
        first.prepend(node)
    # Inductor has no other way to ask for independent work in one kernel. It inlines what makes each tensor.
    gathered = emit(first, lambda tensors: torch._foreach_mul(tensors, 1), parameters)
    for old, new in zip(parameters, gathered, strict=True):
        old.replace_all_uses_with(new, lambda user: user in readers)
