"""Moves the regions around each of our operators into its prologue and epilogue."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .._calls import INPUTS
from . import fused, regions
from .expressions import constant, translate
from .graphs import (
    RESHAPES,
    are_equal,
    aten,
    axis_order,
    descendants,
    emit,
    erase_unused,
    inverse,
    results,
    users,
    value,
)
from .regions import Region
from .take import NOTES, ROWS

_AFFINE = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor)


def _affine_run(first: Node, region: Region) -> list[Node]:
    """The nodes from `first` on that each scale or shift the one before, by small operands of one shape."""
    run: list[Any] = []
    node: Any = first
    while node in region.axes and node.target in _AFFINE and not node.kwargs:
        before, operand = node.args
        if before not in region.axes or not isinstance(operand, Node) or operand in region.axes:
            break
        if constant(operand) is not None or not regions.is_small(value(operand), value(node)):
            break
        if run and not are_equal(value(operand).shape, value(run[0].args[1]).shape):
            break
        run.append(node)
        node = users(node)[0] if len(users(node)) == 1 else None
    return run


class Writer:
    """Writes regions as text, and gathers the operands that the text names."""

    def __init__(self, operands: dict[str, Tensor], tensors: dict[Node, Tensor]) -> None:
        self.operands, self.tensors = operands, tensors

    def name(self, tensor: Tensor, axes: tuple[int, ...]) -> str:
        """An operand gets every axis, in the product's order. A convolution takes a vector per channel."""
        name = f"t{len(self.operands)}"
        self.operands[name] = tensor[(None,) * (len(axes) - tensor.ndim)].permute(inverse(axes))
        return name

    def scale_and_shift(self, run: list[Any], text: str, axes: tuple[int, ...]) -> str:
        """A batch norm's four operands become two."""
        dtype = torch.promote_types(value(run[0]).dtype, torch.float32)
        model = self.tensors[run[0].args[1]]
        scale, shift = torch.ones_like(model, dtype=dtype), torch.zeros_like(model, dtype=dtype)
        for node in run:
            operand = self.tensors[node.args[1]].to(dtype)
            scale, shift = scale * operand if node.target is aten.mul.Tensor else scale, node.target(shift, operand)
        return f"({text} * {self.name(scale, axes)} + {self.name(shift, axes)})"

    def write(self, region: Region, source: str, sides: dict[Node, str] | None = None) -> str:
        """`sides` names the nodes that are stored besides the last."""
        texts, statements = {region.source: source}, []
        names: dict[tuple[Node, tuple[int, ...]], str] = {}
        for node, axes in region.axes.items():
            if node in texts:
                pass
            elif node.target is aten.permute.default:
                texts[node] = texts[node.all_input_nodes[0]]
            elif len(run := _affine_run(node, region)) > 2:
                texts |= dict.fromkeys(run, self.scale_and_shift(run, texts[node.all_input_nodes[0]], axes))
            else:
                for operand in node.all_input_nodes:
                    if operand in self.tensors and operand not in region.axes and (operand, axes) not in names:
                        names[operand, axes] = self.name(self.tensors[operand], axes)
                known = texts | {operand: name for (operand, along), name in names.items() if along == axes}
                texts[node] = translate(node, known.__getitem__) or ""
            if sides and node in sides:
                statements.append(f"{sides[node]} = {_bare(texts[node])}")
                texts[node] = sides[node]
        return "; ".join([*statements, _bare(texts[region.last])])


def _bare(text: str) -> str:
    """`translate` puts every operation that starts with a parenthesis in a pair of them."""
    return text[1:-1] if text.startswith("(") else text


def so_far(keywords: dict[str, Any]) -> str:
    """A product's result, as a term."""
    return f"({keywords['epilogue']})" if "epilogue" in keywords else "acc"


def _unflattened(rows: Any, like: Tensor) -> Any:
    """What a linear layer flattened into `rows`, if that has the batch axes of `like`."""
    if rows.target in RESHAPES and are_equal(value(rows.args[0]).shape[:-1], like.shape[:-1]):
        return rows.args[0]
    return None


def _fold(product: Node) -> None:
    function, given = fused.FUNCTIONS[product.target], fused.Arguments._make(product.args)
    has_plain_bias = all(value(operand).ndim < 2 for operand in given.operands)
    result = regions.split_rows(product) if has_plain_bias else product
    after = regions.epilogue(result)

    unflattened = _unflattened(given.a, value(result)) if result is not product and len(given.a.users) == 1 else None
    top, reader = (unflattened, given.a) if unflattened else (given.a, product)
    is_read_once = given.a is not given.b and given.a not in given.operands
    before = regions.prologue(top, reader, {*fused.FUNCTIONS, *ROWS}) if is_read_once else Region.empty(top)
    if not before.nodes and not after.nodes:
        return
    last, axes = after.last, after.axes[after.last]
    if not before.nodes:
        before = Region.empty(top)  # Inductor cannot see through a flattening and its inverse
    outside = [*before.operands, *after.operands]

    def build(a: Tensor, b: Tensor, operands: list[Tensor], shape: Any, batch: Any, tensors: list[Tensor]) -> Tensor:
        keywords = fused.keywords_of(product)
        named = dict(zip(keywords.pop("operands"), operands, strict=True))
        writer = Writer(named, dict(zip(outside, tensors, strict=True)))
        if before.nodes:
            keywords["prologue"] = writer.write(before, INPUTS[function][0])
        text = writer.write(after, so_far(keywords))
        if text != "acc":
            keywords["epilogue"] = text
        if result is not product:
            a = a.reshape(*batch, a.shape[-1])
            shape = (*a.shape[:-1], shape[-1])
        order = [axes[axis] for axis in axis_order(value(last))]
        out = fused.call(function, (a, b), named, keywords, shape, order, value(last).dtype)
        return out if list(axes) == sorted(axes) else out.permute(axes)

    batch = result.args[1][:-1] if result is not product else ()  # type: ignore[index]
    tensors = [regions.without_widening(node) for node in outside]
    new = emit(last, build, before.source, given.b, given.operands, given.shape, batch, tensors, like=product)
    (new if new.target in fused.FUNCTIONS else new.args[0]).meta[NOTES] = product.meta.get(NOTES, ())
    last.replace_all_uses_with(new)
    erase_unused(last)


def _fold_norm(norm: Node) -> None:
    made = results(norm)
    if len(made.get(0, ())) != 1:
        return
    after = regions.epilogue(made.pop(0)[0])
    last, axes = after.last, after.axes[after.last]
    statistics = [node for nodes in made.values() for node in nodes]
    moved = descendants(statistics, last)  # the norm moves down to `last`, and these with it
    is_free = not any(node.is_impure() or node in after.axes or node in after.operands for node in moved)
    if not after.nodes or not is_free or list(axes) != sorted(axes):
        return

    def build(inputs: list[Tensor], tensors: list[Tensor], extents: Any) -> list[Tensor]:
        keywords, rest = fused.keywords_of(norm), iter(extents)
        operator, names, _, layouts = map(keywords.pop, ("operator", "inputs", "operands", "results"))
        writer = Writer({}, dict(zip(after.operands, tensors, strict=True)))
        keywords["epilogue"] = writer.write(after, "acc")
        wanted = {
            name: fused.Result([next(rest) for _ in order], order, getattr(torch, dtype))
            for name, (order, dtype) in layouts.items()
        }
        wanted["out"] = wanted["out"]._replace(order=axis_order(value(last)), dtype=value(last).dtype)
        return fused.call_layer(operator, dict(zip(names, inputs, strict=True)), writer.operands, keywords, wanted)

    new = emit(last, build, norm.args[0], [*map(regions.without_widening, after.operands)], norm.args[2], like=norm)
    new[0].args[0].meta[NOTES] = norm.meta.get(NOTES, ())
    for node in moved:
        last.prepend(node)
    for old in *statistics, last:
        old.replace_all_uses_with(new[0 if old is last else old.args[1]])
        erase_unused(old)


def _free_sizes(graph: Graph) -> None:
    """With dynamic shapes, nodes ask values for their sizes, which would keep folded ones alive. Ask earlier nodes."""
    known: dict[Any, Node] = {}
    for node in list(graph.nodes):
        size = value(node)
        if isinstance(size, torch.SymInt):
            earlier = known.setdefault(size.node.expr, node)
            if earlier is not node and node.target is aten.sym_size.int:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)


def rewrite(graph: Graph) -> None:
    _free_sizes(graph)
    for node in list(graph.nodes):
        if node.target in fused.FUNCTIONS:
            _fold(node)
        elif fused.keywords_of(node).get("operator") == "norm":
            _fold_norm(node)
