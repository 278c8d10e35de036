"""Finds the pointwise work that a product can take in, and that is cheaper there than in a kernel of Inductor's."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .._policy import DTYPES
from .expressions import CASTS, constant, translate
from .graphs import RESHAPES, are_equal, aten, axis_order, base, elements, is_pointwise, is_view, is_write, users, value

_MOST_OPERANDS = 12
_ANY_OPERAND = "operand"


class Region(NamedTuple):
    """Pointwise nodes that all follow from `source`. Unless it is `branching`, only the last is used outside."""

    source: Node
    axes: dict[Node, tuple[int, ...]]  # for the source, then each node in order: which of the source's axes it has
    text: str = ""

    @property
    def last(self) -> Node:
        return next(reversed(self.axes))

    @property
    def nodes(self) -> list[Node]:
        return list(self.axes)[1:]

    @property
    def operands(self) -> list[Node]:
        inputs = {n: None for node in self.nodes for n in node.all_input_nodes}
        return [n for n in inputs if n not in self.axes and constant(n) is None]

    @property
    def has_function(self) -> bool:
        return bool(re.search(r"\w\(", self.text))

    @staticmethod
    def empty(source: Node) -> "Region":
        return Region(source, {source: tuple(range(value(source).ndim))})


def is_small(operand: Tensor, result: Tensor) -> bool:
    return 2 * elements(operand) <= elements(result)


def without_widening(node: Any) -> Node:
    """An operand may have any type, so it need not be cast first."""
    while node.target in CASTS and value(node.args[0]).dtype in DTYPES:
        if torch.promote_types(value(node.args[0]).dtype, value(node).dtype) is not value(node).dtype:
            break
        node = node.args[0]
    found: Node = node
    return found


def _is_stored(node: Node) -> bool:
    """Whether it is in memory anyway. Otherwise taking it as an operand would add a pass over it."""
    return not is_pointwise(base(node)) or is_read_whole(base(node))


def is_read_whole(node: Node, but_by: Collection[Node] = ()) -> bool:
    return any(
        is_read_whole(user) if is_view(user) or user.target in (*CASTS, aten.clone.default) else not is_pointwise(user)
        for user in users(node)
        if user not in but_by
    )


def feeds_inductor(node: Node) -> bool:
    """Whether only Inductor's own kernels read it."""
    return all(feeds_inductor(user) if is_view(user) else is_pointwise(user) for user in users(node))


def _fits(node: Node, model: Tensor) -> bool:
    """Whether an expression beside `model` can compute or read it. Only a product of f64 evaluates in f64."""
    tensor = value(node)
    if not isinstance(tensor, Tensor) or tensor.dtype not in (*DTYPES, torch.bool):
        return False
    if tensor.device != model.device and constant(node) is None:
        return False
    return tensor.dtype is not torch.float64 or model.dtype is torch.float64


def split_rows(product: Node) -> Node:
    """The view that gives a linear layer's rows their batch axes back, or else the product."""
    view, *others = users(product) or [product]
    result, split = value(product), value(view)
    is_split = not others and view.target in RESHAPES and result.ndim == 2 < split.ndim <= 6
    return view if is_split and are_equal(result.shape[-1:], split.shape[-1:]) else product


def _axes_of(node: Any, axes: dict[Node, tuple[int, ...]], model: Tensor) -> tuple[int, ...] | None:
    """The node's axes if it can join a region after a product, or None."""
    inside = [n for n in node.all_input_nodes if n in axes]
    if node.target is aten.permute.default:
        return tuple(axes[inside[0]][axis] for axis in node.args[1])
    if not all(_fits(n, model) for n in (node, *node.all_input_nodes)) or len({axes[n] for n in inside}) > 1:
        return None
    return axes[inside[0]] if are_equal(value(node).shape, value(inside[0]).shape) else None


def _is_large(node: Node, model: Tensor) -> bool:
    return constant(node) is None and not is_small(value(node), model)


def _with_operands(node: Node, axes: Collection[Node], model: Tensor) -> list[Node] | None:
    """The node, after the work on its operands that would otherwise need a pass of its own. None if some must."""
    found, pending = {node}, [node]
    for reader in pending:
        for operand in reader.all_input_nodes:
            if operand in axes or operand in found or not _is_large(operand, model):
                continue
            if not _is_stored(stored := without_widening(operand)):
                fits = all(_fits(n, model) for n in (operand, *operand.all_input_nodes))
                if not (fits and is_pointwise(operand) and are_equal(value(operand).shape, value(node).shape)):
                    return None
                found.add(operand)
                pending.append(operand)
            elif reader is not node and len(users(stored)) == 1 and base(stored).op != "placeholder":
                return None  # the work belongs in the epilogue of whatever makes this value
    return sorted(found)


def is_storable(node: Node, region: Region) -> bool:
    """Not a cast to a wider type, which the kernel that reads the result can do for nothing."""
    model = value(region.source)
    large = [value(without_widening(n)) for n in region.operands if not is_small(value(n), model)]
    widest = max(tensor.dtype.itemsize for tensor in (model, *large))
    is_narrow = value(node).dtype.itemsize <= widest or all(user.op == "output" for user in users(node))
    # A copy in another order is not: kernels store fastest along their own innermost axis.
    innermost = {region.axes[n][axis] for n in (region.source, node) for axis in _innermost(value(n))}
    return is_narrow and value(node).dtype in DTYPES and len(innermost) <= 1


def _has_side_effect_between(first: Node, last: Node) -> bool:
    """A product that takes in later nodes moves down to them, and must not pass a write to its inputs."""
    while first is not last:
        first = first.next
        if is_write(first):
            return True
    return False


def _write(nodes: Sequence[Node], texts: dict[Node, str]) -> bool:
    """Adds each node's text. False if the language cannot say one."""
    for node in nodes:
        texts[node] = translate(node, lambda n: texts.get(n, _ANY_OPERAND)) or ""
        if not texts[node]:
            return False
    return True


def epilogue(source: Node) -> Region:
    """The longest region after `source`."""
    best, has_operand_work = Region.empty(source), False
    axes, texts, pending = dict(best.axes), {source: "(acc + bias)"}, set(users(source))
    while pending:
        pending.remove(node := min(pending))
        is_permute = node.target is aten.permute.default
        own_axes = _axes_of(node, axes, value(source))
        joining = own_axes and _with_operands(node, axes, value(source))
        if not own_axes or not joining or _has_side_effect_between(min(joining[0], max(axes)), node):
            break
        if is_permute:
            texts[node] = texts[node.all_input_nodes[0]]
        elif not _write(joining, texts):
            break
        axes |= dict.fromkeys(joining, own_axes)
        pending = {*pending, *(user for n in joining[:-1] for user in users(n))} - axes.keys()
        region = Region(source, dict(axes), texts[node])
        if len(region.operands) > _MOST_OPERANDS:
            break
        is_closed = not pending and node is max(axes) and not is_permute
        has_operand_work |= len(joining) > 1  # which would cost nothing in a kernel of Inductor's that runs anyway
        if is_closed and is_storable(node, region) and not (has_operand_work and feeds_inductor(node)):
            best = region
        pending |= set(users(node)) - axes.keys()
    return best


def branching(source: Node) -> Iterator[Region]:
    """Ever longer regions after `source`, of which any value may be used outside."""
    axes, texts, pending = dict(Region.empty(source).axes), {source: "(acc + bias)"}, set(users(source))
    while pending:
        pending.remove(node := min(pending))
        fits = is_pointwise(node) and _axes_of(node, axes, value(source))
        joining = fits and _with_operands(node, axes, value(source))
        if not joining or not _write(joining, texts):
            continue
        if _has_side_effect_between(min(joining[0], max(axes)), node):
            return
        axes |= dict.fromkeys(joining, axes[source])
        region = Region(
            source, dict(sorted(axes.items(), key=lambda item: (item[0] is not source, item[0]))), texts[node]
        )
        if len(region.operands) > _MOST_OPERANDS:
            return
        yield region
        pending = {*pending, *users(node)} - axes.keys()


def _innermost(tensor: Tensor) -> Sequence[int]:
    return [axis for axis in axis_order(tensor) if not are_equal([tensor.shape[axis]], [1])][-1:]


def _upstream(top: Node, reader: Node) -> tuple[list[Node], list[Node]]:
    """The pointwise nodes up to `top` that only `reader` needs, in order, and the large values that they start from."""
    inside, pending, sources, model = [reader], {top}, [], value(top)
    while pending:
        pending.remove(node := max(pending))
        is_inside = all(user in inside for user in node.users) and translate(node, lambda _: _ANY_OPERAND)
        fits = is_inside and all(_fits(n, model) for n in (node, *node.all_input_nodes))
        if fits and are_equal(value(node).shape, model.shape):
            inside.append(node)
            pending |= {n for n in node.all_input_nodes if _is_large(n, model)}
        else:
            sources.append(node)
    return sorted(inside[1:]), sources


def prologue(top: Node, reader: Node, products: Any) -> Region:
    """The region that ends in `top`, if `reader` alone uses it and it starts at one input or result of `products`."""
    nothing, model = Region.empty(top), value(top)
    nodes, sources = _upstream(top, reader)
    if len(sources) != 1 or not nodes:
        return nothing
    source = sources[0]
    is_stored = source.op == "placeholder" or source.target in products
    is_alike = value(source).dtype is model.dtype and are_equal(value(source).stride(), model.stride())
    # A norm reads its input for the statistics too, and Inductor then applies it in that same kernel.
    is_normalised = any(user.target in (aten.var_mean.correction, aten.pow.Tensor_Scalar) for user in source.users)
    if not is_stored or not is_alike or is_normalised or _has_side_effect_between(nodes[0], reader):
        return nothing
    texts = {source: "x"}
    if not are_equal(value(source).shape, model.shape) or not _write(nodes, texts):
        return nothing
    region = Region(source, dict.fromkeys(texts, nothing.axes[top]), texts[top])
    return region if len(region.operands) <= _MOST_OPERANDS else nothing
