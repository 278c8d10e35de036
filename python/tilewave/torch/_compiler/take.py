"""Turns ATen's operators into ours. One more product is one more row of ROWS."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Graph, Node, map_arg

from .. import _calls, _policy
from .._calls import Call, Window, hint
from .._policy import Use
from . import attention, fused, graphs, layers, regions
from .graphs import aten, channels_last, emit, faking, in_order, real, value, values
from .layout import Layouts

NOTES = "tilewave"  # in a node's meta: (what, refusal) pairs for the report


class Part(NamedTuple):
    """One result of an ATen operator, as a call of ours."""

    what: str
    call: Call
    order: tuple[int, ...]  # of the result's axes in memory
    bias: Tensor | None = None
    place: int = 0  # among the operator's results


class Row(NamedTuple):
    # From the operator's arguments: its parts, or why there are none.
    parts: Callable[..., list[Part] | str]
    # For an operator with several results: `rest(taken, *arguments)` has ATen compute those not taken.
    rest: Callable[..., Any] | None = None


def _image(x: Tensor) -> Tensor:
    """With few channels, such as a picture's three, the library stages it anyway."""
    return x if hint(x.shape[1]) < 8 else in_order(x, channels_last(x.ndim))


def _filter(w: Tensor) -> Tensor:
    """The CPU packs a filter from any strides."""
    return _image(w) if w.is_cuda else w


def _window(x: Tensor, w: Tensor, bias: Tensor | None, settings: Any) -> Window | str:
    window = Window(*settings).spread(w.ndim - 2)
    return (
        _policy.unfit(x, w, bias) or _policy.unfit_window(window) or (window if x.ndim == w.ndim else "it is unbatched")
    )


def _convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> list[Part] | str:
    if isinstance(window := _window(x, w, bias, settings), str):
        return window
    return [Part("convolution", _calls.convolution(_image(x), _filter(w), window), channels_last(x.ndim), bias)]


def _convolution_backward(dy: Tensor, x: Tensor, w: Tensor, bias_shape: Any, *settings: Any) -> list[Part] | str:
    if isinstance(window := _window(x, w, dy, settings[:-1]), str):
        return window
    dy, order = _image(dy), channels_last(x.ndim)
    parts = [
        Part("input gradient", _calls.input_gradient(dy, x, _filter(w), window), order, place=0),
        Part("filter gradient", _calls.filter_gradient(dy, _image(x), w, window), order, place=1),
    ]
    return [part for part in parts if settings[-1][part.place]]


def _other_gradients(taken: Collection[int], dy: Tensor, x: Tensor, *others: Any) -> list[Tensor | None]:
    *middle, mask = others
    dw = None
    if (mask[0] and 0 not in taken) or (mask[1] and 1 not in taken):
        left = [mask[0] and 0 not in taken, mask[1] and 1 not in taken, False]
        images = (in_order(image, channels_last(x.ndim)) for image in (dy, x))  # or cuDNN would convert both
        dx, dw, _ = aten.convolution_backward(*images, *middle, left)
    else:
        dx = None
    return [dx, dw, dy.sum((0, *range(2, dy.ndim))) if mask[2] else None]


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> list[Part] | str:
    return _policy.unfit(a, b, bias) or [Part("product", _calls.product(a, b), tuple(range(a.ndim)), bias)]


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> list[Part] | str:
    return _product(a, b, bias) if alpha == beta == 1 else "it has an alpha or a beta"


ROWS: dict[Any, Row] = {
    aten.convolution.default: Row(_convolution),
    aten.convolution_backward.default: Row(_convolution_backward, _other_gradients),
    aten.mm.default: Row(_product),
    aten.bmm.default: Row(_product),
    aten.addmm.default: Row(_addmm),
}


def _run(row: Row, taken: Collection[int], kwargs: dict[str, Any], *args: Any) -> list[Tensor | None]:
    results = row.rest(taken, *args, **kwargs) if row.rest else [None]
    for part in row.parts(*args, **kwargs):
        assert isinstance(part, Part)
        if part.place in taken:
            function, inputs, keywords, shape, _ = part.call
            operands = {} if part.bias is None else {"bias": part.bias}
            keywords = keywords | ({"epilogue": "acc + bias"} if operands else {})
            results[part.place] = fused.call(function, inputs, operands, keywords, shape, part.order, inputs[0].dtype)
    return results


def _use(part: Part, result: Node) -> Use:
    """Inductor adds a residual to a product in the norm that follows, for nothing."""
    region = regions.epilogue(regions.split_rows(result))
    is_free = part.call.function == "gemm" and not region.has_function and regions.feeds_inductor(region.last)
    saves_kernel = region.nodes and not is_free
    return Use.FUSED if saves_kernel else Use.COMPILED


_races: dict[str, str | None] = {}


def _race(node: Node, taken: Collection[int]) -> str | None:
    with real(values(node.args)) as args:
        tensors = [item.fill_(2**-6) for item in args if isinstance(item, Tensor)]
        problem = [
            (item.shape, item.stride(), item.dtype, item.device) if isinstance(item, Tensor) else item for item in args
        ]
        key = repr((node.target, taken, problem))
        if key not in _races:
            ours = functools.partial(_run, ROWS[node.target], taken, node.kwargs, *args)
            try:
                _races[key] = _policy.race(tensors[0].device, ours, lambda: node.target(*args, **node.kwargs))  # type: ignore[operator]
            except ValueError as error:  # the card has no instance for it
                _races[key] = str(error)
    return _races[key]


def _take(node: Node, layouts: Layouts) -> bool:
    row, results = ROWS[node.target], graphs.results(node)
    with faking(args := values(node.args)):
        parts = row.parts(*args, **node.kwargs)
    if isinstance(parts, str):
        node.meta[NOTES] = [(node.target.overloadpacket.__name__, parts)]  # type: ignore[union-attr]
        return False
    parts = [part for part in parts if part.place in results]
    refusals = [_policy.loss(part.call, _use(part, results[part.place][0])) for part in parts]
    taken = [part.place for part, refusal in zip(parts, refusals, strict=True) if not refusal]
    if taken and _policy.must_race(parts[0].call.inputs[0].device) and (lost := _race(node, taken)):
        refusals, taken = [refusal or lost for refusal in refusals], []
    notes = {part.place: [(part.what, refusal or "")] for part, refusal in zip(parts, refusals, strict=True)}
    if not taken:
        node.meta[NOTES] = [note for part_notes in notes.values() for note in part_notes]
        return False
    new = emit(node, functools.partial(_run, row, taken, node.kwargs), *node.args)
    for index, olds in results.items():
        if new[index] is not None:
            new[index].meta[NOTES] = notes.get(index, ())
        for old in olds:
            layouts.replace(old, new[index])
    return True


def _note_layer(replaced: Node, what: str) -> None:
    made = replaced.prev
    while made.target is not fused.LAYER:
        made = made.prev
    made.meta[NOTES] = [(what, "")]


def _take_attention(node: Node, is_saved: bool, layouts: Layouts) -> None:
    """An operator that may draw random numbers never counts as dead, so `rewrite` erases it."""
    layouts.update(node)
    is_forward = node.target in attention.BACKWARD_OF
    inputs = attention.inputs(node, may_share_heads=is_forward and not is_saved)
    new = emit(node, functools.partial(attention.run, node, is_saved), inputs)
    _note_layer(node, "attention" if is_forward else "attention's gradient")
    for place, nodes in graphs.results(node).items():
        for old in nodes if place < len(new) else ():
            old.replace_all_uses_with(new[place])


def _take_layer(node: Node, layouts: Layouts) -> None:
    row, results = layers.ROWS[node.target], graphs.results(node)
    olds = {place: value(nodes[0]) for place, nodes in results.items()}

    def run(*args: Any) -> dict[int, Tensor]:
        made: Any = row.run([place in olds for place in range(5)], *args)
        return {place: made[place].to(old.dtype) for place, old in olds.items()}

    new = emit(node, run, *map_arg(node.args, layers.source))
    _note_layer(node, row.what)
    for place, nodes in results.items():
        for old in nodes:
            layouts.replace(old, new[place])


def _take_apart(node: Node, refusal: str) -> None:
    """As Inductor would have done."""
    new = emit(node, node.target, *node.args)  # type: ignore[arg-type]
    node.prev.meta[NOTES] = [(layers.ROWS[node.target].what, refusal)]
    for place, nodes in graphs.results(node).items():
        for old in nodes:
            old.replace_all_uses_with(new if old is node else new[place])


def _attentions(graph: Graph) -> dict[Node, bool]:
    """Those that we take, forward and backward, and whether each saves its log-sum-exp."""
    found: dict[Node, bool] = {}
    for node in graph.nodes:
        if node.target not in attention.BACKWARD_OF:
            continue
        if refusal := attention.refusal(node):
            node.meta[NOTES] = [("attention", refusal)]
        else:
            gradients = attention.gradients(node)
            found |= {node: bool(gradients)} | dict.fromkeys(gradients, False)
    return found


def rewrite(graph: Graph) -> None:
    refusals = {node: layers.refusal(node) for node in graph.nodes if node.target in layers.ROWS}
    for node, refusal in refusals.items():  # first, while all strides are the traced ones
        if refusal:
            _take_apart(node, refusal)
    graph.eliminate_dead_code()
    layouts, attentions = Layouts(), _attentions(graph)
    for node in list(graph.nodes):
        if node in attentions:
            _take_attention(node, attentions[node], layouts)
            continue
        if node in refusals:
            _take_layer(node, layouts)
            continue
        is_taken = node.target in ROWS and node.users and value(node) is not None and _take(node, layouts)
        if not is_taken and (node.users or node.is_impure()):
            layouts.update(node)
    for node in sorted(attentions, reverse=True):
        for old in *node.users, node:
            graph.erase_node(old)
    graph.eliminate_dead_code()
