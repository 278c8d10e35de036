"""Lets one epilogue store several values, as training needs: an activation's input beside its result, say."""

from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from .. import _policy
from .._calls import INPUTS
from . import fused, regions
from .fold import Writer, so_far
from .graphs import RESHAPES, aten, descendants, emit, erase_unused, users, value
from .regions import Region
from .take import NOTES

_MOST_SIDES = 2
_MOST_READS = 1  # TMA brings one whole tensor. With a second, the epilogue is slower than a kernel of its own


def _stored(region: Region) -> list[Node]:
    return [node for node in region.axes if any(user not in region.axes for user in users(node))]


def _pays(region: Region) -> bool:
    """Whether every value that leaves it would be in memory anyway, and can lie as the product's result does."""
    stored = _stored(region)
    is_whole = all(regions.is_read_whole(node, region.axes) and regions.is_storable(node, region) for node in stored)
    moved = descendants([user for node in stored for user in users(node) if user not in region.axes], region.last)
    is_free = not any(node.is_impure() or node in region.axes or node in region.operands for node in moved)
    reads = sum(not regions.is_small(value(operand), value(region.source)) for operand in region.operands)
    return (
        reads <= _MOST_READS
        and 1 < len(stored) <= 1 + _MOST_SIDES
        and stored[-1] is region.last
        and is_whole
        and is_free
    )


def _read_through_rows(product: Node) -> None:
    """A linear layer's other users take its result from the view that has the batch axes."""
    view, *others = sorted(users(product)) or [product]
    if others and view.target in RESHAPES:
        flat = emit(view.next, aten.view.default, view, fused.Arguments._make(product.args).shape)
        for user in others:
            user.replace_input_with(product, flat)


def _fold(product: Node) -> None:
    function, given = fused.FUNCTIONS[product.target], fused.Arguments._make(product.args)
    keywords = fused.keywords_of(product)
    if "gate" in keywords["operands"] or _policy.side_result_loss(value(product)):
        return
    source = product
    if function == "gemm" and all(value(operand).ndim < 2 for operand in given.operands):
        _read_through_rows(product)
        source = regions.split_rows(product)
    paying = [region for region in regions.branching(source) if _pays(region)]
    if not paying:
        return
    region = paying[-1]
    *sides, last = stored = _stored(region)

    def build(a: Tensor, b: Tensor, operands: list[Tensor], shape: Any, tensors: list[Tensor]) -> list[Tensor]:
        named = dict(zip(keywords.pop("operands"), operands, strict=True))
        writer = Writer(named, dict(zip(region.operands, tensors, strict=True)))
        names = {node: f"s{number}" for number, node in enumerate(sides)}
        keywords["epilogue"] = writer.write(region, so_far(keywords), names)
        if source is not product:
            a, shape = a.reshape(*shape[:-1], a.shape[-1]), [*shape[:-1], b.shape[-1]]
        made = {name: fused.like(value(node))._replace(shape=shape) for node, name in (names | {last: "out"}).items()}
        return fused.call_layer(function, dict(zip(INPUTS[function], (a, b), strict=True)), named, keywords, made)

    shape = given.shape if source is product else source.args[1]
    tensors = [regions.without_widening(node) for node in region.operands]
    moved = descendants([user for node in sides for user in users(node) if user not in region.axes], last)
    new = emit(last, build, given.a, given.b, given.operands, shape, tensors, like=product)
    new[0].args[0].meta[NOTES] = product.meta.get(NOTES, ())
    for node in moved:
        last.prepend(node)
    for old, result in zip(stored, new, strict=True):
        old.replace_all_uses_with(result, lambda user: user not in region.axes)
    for old in reversed(region.axes):
        if not old._erased:
            erase_unused(old)


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in fused.FUNCTIONS and not node._erased:
            _fold(node)
