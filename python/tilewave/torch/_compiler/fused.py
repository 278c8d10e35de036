"""torch.ops.tilewave.fused_*: Tilewave's functions inside a compiled graph, with their prologues and epilogues.

They come after autograd, so they have no gradient. Each is told its result's shape, so it needs no rule for one.
"""

import ast
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph

from .. import _calls, _startup
from .._launch import SIGNATURES_KEPT, Launcher, signature
from .._library import is_readable, readable
from .graphs import real, value, values

# Each function, and what a prologue calls its first input.
INPUT_NAMES = {"gemm": "a", "conv": "x", "conv_transpose": "x", "conv_filter_gradient": "x"}

_SCHEMA = (
    "(Tensor a, Tensor b, Tensor[] operands, str keywords, SymInt[] shape, int[] order, ScalarType dtype) -> Tensor"
)
_library = torch.library.Library("tilewave", "FRAGMENT")

parse = functools.cache(ast.literal_eval)


class Arguments(NamedTuple):
    a: Any
    b: Any
    operands: Sequence[Any]
    keywords: str  # the function's, as a literal. "operands" lists their names
    shape: Sequence[Any]
    order: Sequence[int]  # the result's axes in memory, outermost first
    dtype: torch.dtype

    def expressions(self) -> str:
        """For the report. A bias alone is part of the product."""
        found = [parse(self.keywords).get(name) for name in ("prologue", "epilogue")]
        return " and ".join(text for text in found if text not in (None, "acc + bias"))


def _new_result(a: Tensor, b: Tensor, operands: Any, keywords: str, shape: Any, order: Any, dtype: Any) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device=a.device)


def _new_launcher(function: str, a: Tensor, b: Tensor, operands: Sequence[Tensor], text: str, *result: Any) -> Launcher:
    keywords = dict(parse(text))
    operands = [operand.view(torch.int8) if operand.dtype is torch.bool else operand for operand in operands]
    named = dict(zip(keywords.pop("operands"), operands, strict=True))
    return _calls.launcher(function, (a, b), keywords, named, _new_result(a, b, operands, text, *result))


def _define(function: str) -> Any:
    launchers: dict[tuple[Any, ...], Launcher] = {}
    os.register_at_fork(after_in_child=launchers.clear)

    def run(a: Tensor, b: Tensor, operands: list[Tensor], text: str, shape: Any, order: Any, dtype: Any) -> Tensor:
        tensors = a, b, *operands
        key = text, dtype, *shape, *order, _calls.circumstances(a), *map(signature, tensors)
        if not (launcher := launchers.get(key)):
            if not all(map(is_readable, tensors)):
                a, b, *operands = map(readable, tensors)
                return run(a, b, operands, text, shape, order, dtype)
            _startup.finish()
            if len(launchers) >= SIGNATURES_KEPT:
                launchers.clear()
            with torch.no_grad():
                launcher = launchers[key] = _new_launcher(function, a, b, operands, text, shape, order, dtype).finish()
        return launcher(*tensors)[0]

    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order
    name = _library.define(f"fused_{function}{_SCHEMA}", tags=tags)
    for backend in "CPU", "CUDA":
        _library.impl(name, run, backend)
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"tilewave::{name}", _new_result, lib=_library)
    return getattr(torch.ops.tilewave, name).default


OPERATORS = {function: _define(function) for function in INPUT_NAMES}
FUNCTIONS = {operator: function for function, operator in OPERATORS.items()}


def call(
    function: str, inputs: Sequence[Tensor], operands: dict[str, Tensor], keywords: dict[str, Any], *result: Any
) -> Tensor:
    """`result` is the shape, the order and the dtype."""
    text = repr(keywords | {"operands": tuple(operands)})
    out: Tensor = OPERATORS[function](*inputs, list(operands.values()), text, *result)
    return out


def start_compiling(graph: Graph) -> None:
    """Our kernels compile on all cores while Inductor compiles its own."""
    for node in graph.nodes:
        if node.target in FUNCTIONS and value(node).is_cuda:
            with real(values(node.args)) as arguments:
                _new_launcher(FUNCTIONS[node.target], *arguments).start()
