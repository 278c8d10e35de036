"""An operator's Python function, written from its schema."""

import functools
import re
import textwrap
from collections.abc import Callable
from typing import Any

from ._dispatch import Operator, Request
from ._layout import parse_dtype
from ._rows import as_rows
from ._schema import SCHEMAS, Parameter, Schema, Tensor

_READERS: dict[str, Callable[[str], object]] = {
    "integer": int,
    "list": int,
    "number": float,
    "switch": lambda text: text == "true",
}


def default_of(parameter: Parameter) -> object:
    if parameter.kind == "type" or parameter.fallback is None:
        return False if parameter.kind == "switch" else None
    return _READERS.get(parameter.kind, str)(parameter.fallback)


def keywords_of(schema: Schema) -> list[Parameter]:
    """The attributes, the types that no required input has, and the flags' axes that no input has."""
    inputs = [tensor for tensor in schema.tensors.values() if not tensor.is_output]
    given = {tensor.type for tensor in inputs if not tensor.is_optional}
    given.update(name for tensor in inputs for name in re.findall(r"\w+", tensor.shape))
    return [
        parameter
        for parameter in schema.parameters
        if parameter.is_attribute
        or (parameter.kind in ("type", "axis", "axes") and parameter.help and parameter.name not in given)
    ]


def results_of(schema: Schema) -> list[Tensor]:
    return [tensor for tensor in schema.tensors.values() if tensor.is_output and not tensor.is_updated]


def _describe(request: Request, wanted: tuple[bool, ...], *values: Any) -> dict[str, Any]:
    problem: dict[str, Any] = request.arrays | {"operands": request.operands or None}
    for parameter, value in zip(keywords_of(request.schema), values, strict=True):
        problem[parameter.name] = parse_dtype(value) if parameter.kind == "type" and value is not None else value
    results = [tensor.name for tensor, is_wanted in zip(results_of(request.schema), wanted, strict=True) if is_wanted]
    problem = request.complete(problem, *results)
    request.schema.complete(problem)  # so that a refusal is of the caller's own shapes
    return as_rows(problem) if "shape" in (axis.name for axis in request.schema.ranges) else problem


def _signature(schema: Schema) -> str:
    arguments = {
        name: name + "=None" * (tensor.is_optional or tensor in results_of(schema))
        for name, tensor in schema.tensors.items()
    }
    for keyword in keywords_of(schema):
        arguments[keyword.name] = keyword.name + ("" if keyword.is_required else f"={default_of(keyword)!r}")
    flags = [f"return_{tensor.name}=False" for tensor in results_of(schema) if tensor.is_optional]
    operands = ["operands=None"] * any(parameter.subject for parameter in schema.parameters)
    positional = [arguments.pop(name.strip()) for name in (schema.positional or "").split(",") if name]
    return ", ".join([*positional, "*", *arguments.values(), *flags, *operands, "device=None"])


def _docstring(schema: Schema) -> str:
    lines = [f"{tensor.name}: ({tensor.shape})" for tensor in schema.tensors.values()]
    lines += [f"{keyword.name}: {keyword.help}" for keyword in keywords_of(schema) if keyword.help]
    return f"{schema.help[0].upper()}{schema.help[1:]}.\n\n" + textwrap.indent("\n".join(lines), "    ")


@functools.cache
def function(name: str) -> Callable[..., Any]:
    """The operator, with a keyword for each tensor and attribute, and for each type that only results have.

    An optional result is made if `return_NAME` is true. The function returns the results that are there: one alone,
    and several as a tuple. Its source is written out, as a dataclass's is, so that a call spends no time on binding.
    """
    schema = SCHEMAS[name]
    outputs = [tensor for tensor in schema.tensors.values() if tensor.is_output]
    wanted = "".join(f"return_{each.name}, " if each.is_optional else "True, " for each in results_of(schema))
    values = "".join(f"{keyword.name}, " for keyword in keywords_of(schema))
    operands = "operands" if any(parameter.subject for parameter in schema.parameters) else None
    source = f"""def {name}({_signature(schema)}):
        outputs = _run(({", ".join(schema.tensors)},), {operands}, device, (({wanted}), {values}))
        results = [outputs[place] for place in _places if outputs[place] is not None]
        return results[0] if len(results) == 1 else tuple(results)"""
    scope: dict[str, Any] = {
        "__name__": "tilewave",
        "_run": Operator(name, _describe),
        "_places": [outputs.index(tensor) for tensor in results_of(schema)],
    }
    exec(source, scope)
    made: Callable[..., Any] = scope[name]
    made.__doc__ = _docstring(schema)
    return made


EXPORTED = {name: function(name) for name, schema in SCHEMAS.items() if schema.positional}
