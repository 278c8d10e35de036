"""torch.ops.tilewave.fused_*: Tilewave's functions inside a compiled graph, with their prologues and epilogues.

They come after autograd, so they have no gradient. Each is told its results' shapes, so it needs no rule for one.
"""

import ast
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _calls, _startup
from .._calls import INPUTS
from .._launch import SIGNATURES_KEPT, Launcher, named_launcher, signature
from .._library import is_readable, readable
from .graphs import axis_order, real, values

_library = torch.library.Library("tilewave", "FRAGMENT")
_launchers: dict[tuple[Any, ...], Launcher] = {}
os.register_at_fork(after_in_child=_launchers.clear)

parse = functools.cache(ast.literal_eval)


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))
    for backend in "CPU", "CUDA":
        _library.impl(name, run, backend)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"tilewave::{name}", fake, lib=_library)
    return getattr(torch.ops.tilewave, name).default


def _launch(make: Callable[..., Launcher], tensors: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    key = make, settings, _calls.circumstances(tensors[0]), signature(*tensors)
    if not (launcher := _launchers.get(key)):
        if not all(map(is_readable, tensors)):
            return _launch(make, list(map(readable, tensors)), *settings)
        _startup.finish()
        if len(_launchers) >= SIGNATURES_KEPT:
            _launchers.clear()
        with torch.no_grad():
            launcher = _launchers[key] = make(tensors, *settings).finish()
    return launcher(*tensors)


def _named(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name: t.view(torch.int8) if t.dtype is torch.bool else t for name, t in zip(names, tensors, strict=True)}


# ---- Products ----


class Arguments(NamedTuple):
    a: Any
    b: Any
    operands: Sequence[Any]
    keywords: str  # the function's, as a literal. "operands" lists their names
    shape: Sequence[Any]
    order: Sequence[int]  # the result's axes in memory, outermost first
    dtype: torch.dtype


def _new_product(a: Tensor, b: Tensor, operands: Any, keywords: str, shape: Any, order: Any, dtype: Any) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device=a.device)


def _product_launcher(tensors: Sequence[Tensor], function: str, text: str, *result: Any) -> Launcher:
    (a, b, *operands), keywords = tensors, dict(parse(text))
    named = _named(keywords.pop("operands"), operands)
    return _calls.launcher(function, (a, b), keywords, named, {"out": _new_product(a, b, operands, text, *result)})


def _define_product(function: str) -> Any:
    def run(a: Tensor, b: Tensor, operands: list[Tensor], text: str, shape: Any, order: Any, dtype: Any) -> Tensor:
        return _launch(_product_launcher, (a, b, *operands), function, text, tuple(shape), tuple(order), dtype)[0]

    arguments = "Tensor a, Tensor b, Tensor[] operands, str keywords, SymInt[] shape, int[] order, ScalarType dtype"
    return _define(f"fused_{function}({arguments}) -> Tensor", run, _new_product)


OPERATORS = {function: _define_product(function) for function in INPUTS}
FUNCTIONS = {operator: function for function, operator in OPERATORS.items()}


def call(
    function: str, inputs: Sequence[Tensor], operands: dict[str, Tensor], keywords: dict[str, Any], *result: Any
) -> Tensor:
    """`result` is the shape, the order and the dtype."""
    text = repr(keywords | {"operands": tuple(operands)})
    out: Tensor = OPERATORS[function](*inputs, list(operands.values()), text, *result)
    return out


# ---- Any other operator, or a product with several results, by the names in its schema ----


class Result(NamedTuple):
    shape: Sequence[Any]
    order: Sequence[int]
    dtype: torch.dtype


def like(tensor: Tensor) -> Result:
    return Result(tensor.shape, axis_order(tensor), tensor.dtype)


def _new_results(tensors: Sequence[Tensor], text: str, extents: Sequence[int]) -> list[Tensor]:
    """`extents` are those of all the results, end to end."""
    rest, device = iter(extents), tensors[0].device
    return [
        torch.empty_permuted([*itertools.islice(rest, len(order))], order, dtype=getattr(torch, dtype), device=device)
        for order, dtype in parse(text)["results"].values()
    ]


def _layer_launcher(tensors: Sequence[Tensor], text: str, extents: Sequence[int]) -> Launcher:
    keywords = dict(parse(text))
    operator, inputs, operands, results = map(keywords.pop, ("operator", "inputs", "operands", "results"))
    made = _named(results, _new_results(tensors, text, extents))
    if operator == "pool_backward":
        keywords["size"] = tuple(made["out"].shape[2:])
    count = len(inputs)
    if operator in INPUTS:
        return _calls.launcher(operator, tensors[:count], keywords, _named(operands, tensors[count:]), made)
    return named_launcher(operator, _named(inputs, tensors[:count]), keywords, made, _named(operands, tensors[count:]))


LAYER = _define(
    "fused_layer(Tensor[] tensors, str keywords, SymInt[] extents) -> Tensor[]",
    lambda tensors, text, extents: _launch(_layer_launcher, tensors, text, tuple(extents)),
    _new_results,
)


def call_layer(
    operator: str,
    inputs: dict[str, Any],
    operands: dict[str, Tensor],
    keywords: dict[str, Any],
    results: dict[str, Result],
) -> list[Tensor]:
    inputs = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    layouts = {name: (tuple(order), str(dtype).removeprefix("torch.")) for name, (_, order, dtype) in results.items()}
    names = {"operator": operator, "inputs": tuple(inputs), "operands": tuple(operands), "results": layouts}
    extents = [extent for result in results.values() for extent in result.shape]
    made: list[Tensor] = LAYER([*inputs.values(), *operands.values()], repr(keywords | names), extents)
    return made


# ---- Both ----


def keywords_of(node: Node) -> dict[str, Any]:
    """Those of one of our nodes; any other has none."""
    if node.target is not LAYER and node.target not in FUNCTIONS:
        return {}
    return dict(parse(str(node.args[1 if node.target is LAYER else 3])))


def expressions(node: Node) -> str:
    """For the report. A bias alone is part of the product."""
    keywords = keywords_of(node)
    found = (
        keywords.get("prologue"),
        keywords.get("epilogue"),
        "moments" if "moments" in keywords.get("results", ()) else None,
    )
    return " and ".join(text for text in found if text not in (None, "acc + bias"))


def start_compiling(graph: Graph) -> None:
    """Our kernels compile on all cores while Inductor compiles its own."""
    for node in graph.nodes:
        if keywords_of(node) and values(node.all_input_nodes)[0].is_cuda:
            with real(values(node.args)) as arguments:
                if node.target is LAYER:
                    _layer_launcher(*arguments).start()
                else:
                    a, b, operands, *others = arguments
                    _product_launcher((a, b, *operands), FUNCTIONS[node.target], *others).start()
