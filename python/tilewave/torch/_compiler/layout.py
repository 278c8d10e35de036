"""Lets channels-last results flow through the graph, and gives PyTorch's strides back where they are relied on."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .graphs import RESHAPES, are_equal, aten, axis_order, emit, faking, in_order, is_pointwise, is_view, value, values

# Besides pointwise operators, these give the same values for any strides. Any other sees its traced strides.
_ANY_STRIDES = {
    *("alias", "permute", "expand", "squeeze", "unsqueeze", "slice", "select", "split", "split_with_sizes", "sym_size"),
    *("sum", "mean", "var", "var_mean", "amax", "amin", "cat", "constant_pad_nd", "_unsafe_index", "index"),
    *("convolution", "convolution_backward", "mm", "addmm", "bmm"),
    *("avg_pool2d", "avg_pool2d_backward", "avg_pool3d", "_adaptive_avg_pool2d"),
    *("max_pool2d_with_indices", "max_pool2d_with_indices_backward", "max_pool3d_with_indices"),
    *("_low_memory_max_pool_with_offsets", "_low_memory_max_pool_offsets_to_indices"),
}
_COMMUTATIVE = (aten.add.Tensor, aten.mul.Tensor)


def _takes_any_strides(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target is operator.getitem
    if node.target.namespace not in ("aten", "prims") or node.target._schema.is_mutable:
        return False
    return is_pointwise(node) or node.target in RESHAPES or node.target.overloadpacket.__name__ in _ANY_STRIDES


def _have_same_strides(new: Any, old: Any) -> bool:
    if isinstance(old, list | tuple):
        return all(map(_have_same_strides, new, old))
    return not isinstance(old, Tensor) or not isinstance(new, Tensor) or are_equal(new.stride(), old.stride())


class Layouts:
    """Follows one sweep over a graph."""

    def __init__(self) -> None:
        self.traced: dict[Node, Any] = {}  # what a node's value was, if its strides have changed
        self.restored: dict[Node, Node] = {}

    def replace(self, old: Node, new: Node) -> None:
        if not _have_same_strides(value(new), value(old)):
            self.traced[new] = value(old)
        old.replace_all_uses_with(new)

    def update(self, node: Node) -> None:
        """Makes a node agree with its inputs."""
        moved = [source for source in node.all_input_nodes if source in self.traced]
        if not moved:
            return
        if not _takes_any_strides(node):
            for source in moved:
                node.replace_input_with(source, self.as_traced(source))
            return
        if node.target in RESHAPES:
            node.target = aten.reshape.default
        if (
            node.target in _COMMUTATIVE
            and not node.kwargs
            and moved == [node.args[1]]
            and isinstance(node.args[0], Node)
        ):
            node.args = node.args[
                ::-1
            ]  # a result takes its first operand's order, so `x + conv(x)` stays channels-last
        args, kwargs = values((node.args, node.kwargs))
        with faking((args, kwargs)):
            new = node.target(*args, **kwargs)  # type: ignore[operator]
        if not _have_same_strides(new, value(node)) or is_view(node):  # a view's offset and base have changed too
            self.traced[node], node.meta["val"] = value(node), new
            node.meta.pop("tensor_meta", None)
        node.meta.pop("eager_input_vals", None)

    def as_traced(self, node: Node) -> Node:
        if node not in self.traced:
            return node
        if node not in self.restored:
            if is_view(node):  # so that views still share their base
                arguments = {source: self.as_traced(source) for source in node.all_input_nodes}
                with node.graph.inserting_after(node):
                    copy = node.graph.node_copy(node, arguments.__getitem__)
                copy.meta["val"] = self.traced[node]
            else:
                copy = emit(node.next, in_order, node, axis_order(self.traced[node]), like=node)
            self.restored[node] = copy
        return self.restored[node]
