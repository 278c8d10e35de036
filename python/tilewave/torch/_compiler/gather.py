"""Gathers tiny kernels, which would cost a launch each and keep two of ours from overlapping.

Inductor's one way to put independent work in a kernel is an operator on lists. It inlines what makes each tensor.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from . import fused
from .graphs import aten, base, elements, emit, is_pointwise, is_view, is_write, value

_MOST_ELEMENTS = 2**20  # a larger one is faster in a kernel of its own


def _is_tiny_work(node: Any) -> bool:
    if not (isinstance(node, Node) and is_pointwise(node) and isinstance(tensor := value(node), torch.Tensor)):
        return False
    return all(isinstance(extent, int) for extent in tensor.shape) and elements(tensor) <= _MOST_ELEMENTS


def _from_inputs(graph: Graph) -> set[Node]:
    """The nodes that could run first: pointwise work on the graph's inputs, before anything is overwritten."""
    found = set(graph.find_nodes(op="placeholder"))
    for node in itertools.takewhile(lambda node: not is_write(node), graph.nodes):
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


def _gather_parameters(graph: Graph) -> None:
    """Batch norms' scales and shifts, and channels-last filters."""
    early, readers = _from_inputs(graph), {}

    def is_prepared(node: Node) -> bool:
        tensor = value(node)
        is_whole = elements(tensor) == elements(value(base(node)))
        return node in early and _is_tiny_work(base(node)) and is_whole and tensor.is_floating_point()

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
    gathered = emit(first, lambda tensors: torch._foreach_mul(tensors, 1), parameters)
    for old, new in zip(parameters, gathered, strict=True):
        old.replace_all_uses_with(new, lambda user: user in readers)


def _is_private_update(write: Any) -> bool:
    """Whether the old state only leads, element by element, to the new. The updates in one kernel have no order."""
    state, new = write.args[:2]
    if state.op != "placeholder" or not _is_tiny_work(new):
        return False
    if value(new).ndim > 1 or value(new).dtype is not value(state).dtype:
        return False
    node = state
    while node is not new:
        readers = [user for user in node.users if user is not write]
        if len(readers) != 1 or not is_pointwise(node := readers[0]) or value(node).shape != value(state).shape:
            return False
    return len(new.users) == 1


def _gather_updates(graph: Graph) -> None:
    """Batch norms' running statistics and counts, which the graph writes back at its end."""
    end, updates = graph.output_node(), []
    for node in reversed(graph.nodes):
        if node.target is aten.copy_.default and not node.users and _is_private_update(node):
            updates.append(node)
        elif is_write(node):
            break
    if len(updates) < 2:
        return
    with graph.inserting_before(end):
        graph.call_function(aten._foreach_copy_.default, tuple([node.args[i] for node in updates] for i in (0, 1)))
    for node in updates:
        graph.erase_node(node)


def rewrite(graph: Graph) -> None:
    _gather_parameters(graph)
    if graph.find_nodes(op="call_function", target=fused.LAYER):  # without our norms, Inductor fuses these itself
        _gather_updates(graph)
