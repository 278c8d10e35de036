"""What the passes need of ATen graphs. Each node's `val` is a fake tensor, and the passes keep it true."""

import contextlib
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._calls import hint
from .expressions import WHOLE_FUNCTIONS

aten = torch.ops.aten

RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
# The rest of a node's meta says where it came from: its module, its half of the graph, its checkpoint.
_INHERITED = (
    *("nn_module_stack", "fwd_nn_module_stack", "source_fn_stack", "stack_trace", "seq_nr", "custom"),
    *("partitioner_tag", "recompute", "ac_graph_id"),
)


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {target: parts for target, parts in select_decomp_table().items() if target not in WHOLE_FUNCTIONS}


def value(node: Node) -> Any:
    return node.meta.get("val")


def values(arguments: Any) -> Any:
    return map_arg(arguments, value)


def users(node: Node) -> list[Node]:
    """Those that read its elements."""
    return [user for user in node.users if user.target is not aten.sym_size.int]


def are_equal(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whatever the dynamic sizes are."""
    return len(sizes) == len(others) and all(statically_known_true(a == b) for a, b in zip(sizes, others, strict=True))


def elements(tensor: Tensor) -> int:
    return math.prod(hint(extent) or 0 for extent in tensor.shape)


def is_view(node: Node) -> bool:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False) or source.target in RESHAPES


def base(node: Node) -> Node:
    return base(node.all_input_nodes[0]) if is_view(node) else node


def is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_write(node: Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def axis_order(tensor: Tensor) -> list[int]:
    """Its axes as they lie in memory, outermost first."""
    strides, shape = tensor.stride(), tensor.shape
    return sorted(range(tensor.ndim), key=lambda axis: (-(hint(strides[axis]) or 0), hint(shape[axis]) == 1))


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """A dense tensor whose axes lie in `order`. Inductor writes such a copy from the kernel that computes it."""
    permuted = tensor.permute(*order)
    dense = torch._prims_common.make_contiguous_strides_for(permuted.shape)
    if are_equal(permuted.stride(), dense):
        return tensor
    axes = zip(permuted.shape, permuted.stride(), dense, strict=True)
    if all(are_equal([extent], [1]) or are_equal([stride], [wanted]) for extent, stride, wanted in axes):
        return permuted.flatten().view(permuted.shape).permute(inverse(order))
    return permuted.clone(memory_format=torch.contiguous_format).permute(inverse(order))


@contextlib.contextmanager
def faking(arguments: Any) -> Iterator[None]:
    with detect_fake_mode(arguments) or contextlib.nullcontext(), enable_python_dispatcher(), torch.no_grad():
        yield


@contextlib.contextmanager
def real(arguments: Any) -> Iterator[Any]:
    """The arguments with real, unwritten tensors, at the sizes of the call that is being compiled."""

    def make(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return hint(item)
        shape, strides = ([hint(size) for size in sizes] for sizes in (item.shape, item.stride()))
        return torch.empty_strided(shape, strides, dtype=item.dtype, device=device_of[id(item)])

    leaves = torch.utils._pytree.tree_leaves(arguments)
    device_of = {id(leaf): leaf.device for leaf in leaves if isinstance(leaf, Tensor)}
    with unset_fake_temporarily(), torch.no_grad():
        yield torch.fx.node.map_aggregate(arguments, make)


def emit(
    before: Node, function: Callable[..., Any], *arguments: Any, table: Any = None, like: Node | None = None
) -> Any:
    """Traces `function(*arguments)` into the graph. Nodes go in as tensors, and tensors come back as nodes."""
    found: dict[Node, None] = {}
    map_arg(arguments, found.setdefault)

    def traced(*inputs: Any) -> Any:
        return function(*map_arg(arguments, dict(zip(found, inputs, strict=True)).__getitem__))

    with faking(inputs := [value(node) for node in found]):
        inputs = [item.detach() if isinstance(item, Tensor) else item for item in inputs]  # nodes may share a `val`
        part = make_fx(traced, table or decompositions())(*inputs).graph
    part.eliminate_dead_code()
    copies = dict(zip(part.find_nodes(op="placeholder"), found, strict=True))
    with before.graph.inserting_before(before):
        results = before.graph.graph_copy(part, copies)
    source = (like or before).meta
    for copy in set(copies.values()) - found.keys():
        copy.meta.update({key: source[key] for key in _INHERITED if key in source})
    return results


def erase_unused(node: Node) -> None:
    """At once, since the next product's regions depend on who else uses a value."""
    if node.users or node.op != "call_function" or node.is_impure():
        return
    sources = node.all_input_nodes
    node.graph.erase_node(node)
    for source in sources:
        if not source._erased:
            erase_unused(source)


def descendants(nodes: Iterable[Node], end: Node) -> list[Node]:
    """These nodes and all that follow from them, up to `end`, in order."""
    found, pending = set(), list(nodes)
    for node in pending:
        if node < end and node not in found:
            found.add(node)
            pending += node.users
    return sorted(found)


def results(node: Node) -> dict[int, list[Node]]:
    """The nodes that stand for each result that is used."""
    if not isinstance(value(node), list | tuple):
        return {0: [node]}
    found: dict[Any, list[Node]] = {}
    for user in node.users:
        assert user.target is operator.getitem
        found.setdefault(user.args[1], []).append(user)
    return found


def module_name(node: Node) -> str:
    """As `named_modules` has it, where Dynamo says L['self']._modules['layers'][0].conv."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {"": ("", None)}
    path, _ = list(stack.values())[-1]
    words = re.findall(r"\w+", re.sub(r"[LG]\['\w+'\]|\bgetattr\b|\b_modules\b|\b_orig_mod\b", "", path))
    return ".".join(words)
