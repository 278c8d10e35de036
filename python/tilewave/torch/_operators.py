"""torch.ops.tilewave.NAME, written from the library's schema of that name: its signature, its shapes and its call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewave._functions import default_of, function, keywords_of, results_of
from tilewave._layout import COMMON_NAMES, Layout, parse_dtype
from tilewave._schema import SCHEMAS, Parameter, Schema

from ._calls import hint
from ._library import define_without_backward, readable

_TYPES = {"type": "ScalarType", "number": "float", "switch": "bool", "choice": "str", "list": "int[]", "axes": "int[]"}
_TYPES |= dict.fromkeys(("integer", "axis"), "int")


def inputs_of(name: str) -> list[str]:
    tensors = SCHEMAS[name].tensors.values()
    return [each.name for each in tensors if not each.is_output]


def tensor_arguments(name: str, names: Sequence[str]) -> str:
    """As PyTorch's schemas spell these tensors of an operator."""
    tensors = (SCHEMAS[name].tensors[each] for each in names)
    return ", ".join(f"Tensor{'?' * t.is_optional} {t.name}" for t in tensors)


def _settings_of(schema: Schema) -> list[Parameter]:
    """Without expressions, whose operands no signature can name."""
    return [parameter for parameter in keywords_of(schema) if parameter.kind != "expression"]


def _setting(parameter: Parameter) -> str:
    kind, default = _TYPES[parameter.kind], default_of(parameter)
    if parameter.is_required:
        return f"{kind} {parameter.name}"
    is_plain = default is not None and kind != "int[]"
    return f"{kind} {parameter.name}={default!r}" if is_plain else f"{kind}? {parameter.name}=None"


def _signature(schema: Schema) -> str:
    flags = [f"bool return_{result.name}=False" for result in results_of(schema) if result.is_optional]
    keywords = ", ".join([*map(_setting, _settings_of(schema)), *flags])
    return f"{schema.name}({tensor_arguments(schema.name, inputs_of(schema.name))}, *, {keywords}) -> Tensor[]"


def _order(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _layout(tensor: Tensor) -> Layout:
    shape, strides = ([hint(size) or 0 for size in sizes] for sizes in (tensor.shape, tensor.stride()))
    return Layout.packed(parse_dtype(tensor.dtype), shape, _order(strides))


def _new_results(schema: Schema, tensors: dict[str, Tensor], keywords: dict[str, Any]) -> dict[str, Tensor]:
    """An axis that an input has too stays dynamic. Any other follows from today's sizes, which it therefore fixes."""
    problem: dict[str, Any] = {name: _layout(tensor) for name, tensor in tensors.items()}
    for parameter in _settings_of(schema):
        if (value := keywords.get(parameter.name)) is not None:
            spell = parse_dtype if parameter.kind == "type" else tuple if isinstance(value, list) else None
            problem[parameter.name] = spell(value) if spell else value
    wanted = [t.name for t in results_of(schema) if not t.is_optional or keywords.get(f"return_{t.name}")]
    described = schema.complete(problem, wanted)
    known: dict[tuple[str | None, int], Any] = {
        (axis, index): size - plus
        for name, tensor in tensors.items()
        for (axis, index, plus), size in zip(described[name].axes[::-1], tensor.shape[::-1], strict=False)
        if axis and hint(size) != 1
    }

    def extent(today: int, axis: str | None, index: int, plus: int) -> Any:
        if (axis, index) not in known and axis not in keywords:
            [int(size) for tensor in tensors.values() for size in tensor.shape]  # each adds a guard
        return known.get((axis, index), today - plus) + plus

    made, device = {}, next(iter(tensors.values())).device
    for name in wanted:
        (dtype, shape, strides, _), axes = described[name]
        sizes = [extent(today, *axis) for today, axis in zip(shape, axes, strict=True)]
        tensor = torch.empty_permuted(sizes, _order(strides), dtype=getattr(torch, COMMON_NAMES[dtype]), device=device)
        made[name] = tensor.zero_() if schema.tensors[name].has_holes else tensor
    return made


def _define(name: str) -> Callable[..., list[Tensor]]:
    """It takes every input in the schema's order, and returns a list of the results that were asked for."""
    schema, inputs = SCHEMAS[name], inputs_of(name)

    def given(tensors: Sequence[Tensor | None]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in zip(inputs, tensors, strict=True) if tensor is not None}

    def run(*tensors: Tensor | None, **keywords: Any) -> list[Tensor]:
        named = {name: readable(tensor) for name, tensor in given(tensors).items()}
        made = _new_results(schema, named, keywords)
        function(name)(**named, **made, **keywords)
        return list(made.values())

    def fake(*tensors: Tensor | None, **keywords: Any) -> list[Tensor]:
        return list(_new_results(schema, given(tensors), keywords).values())

    return define_without_backward(_signature(schema), run, fake)


_WITH_OWN_FUNCTIONS = ("norm", "norm_backward", "pool", "pool_backward", "quantize")
OPERATORS = {
    name: _define(name) for name, schema in SCHEMAS.items() if schema.positional or name in _WITH_OWN_FUNCTIONS
}
