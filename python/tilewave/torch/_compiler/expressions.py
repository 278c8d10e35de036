"""ATen's pointwise operators in Tilewave's expression language. One more function is one more row."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

aten, prims = torch.ops.aten, torch.ops.prims

CASTS = (prims.convert_element_type.default,)
# Inductor would take these apart into operators that the language lacks, so they stay whole until `fold` has run.
WHOLE_FUNCTIONS = (aten.gelu.default, aten.silu.default, aten.leaky_relu.default)

# Well within the parser's limits, of 512 terms and 32 levels.
_LONGEST, _DEEPEST = 700, 28


class _Untranslatable(Exception):
    pass


def _term(item: Any) -> str:
    if isinstance(item, str):
        return item
    if not isinstance(item, int | float) or not math.isfinite(item) or not (item == 0 or 1e-37 < abs(item) < 1e38):
        raise _Untranslatable
    return repr(float(item))


def _times(a: Any, b: Any) -> str:
    if 0 in (a, b):  # as in BLAS, a zero factor hides a NaN in the language, and in PyTorch it does not
        raise _Untranslatable
    return _term(a) if b == 1 else f"({_term(a)} * {_term(b)})"


def _add(a: Any, b: Any, alpha: Any = 1) -> str:
    return f"({_term(a)} + {_times(b, alpha) if alpha != 1 else _term(b)})"


def _subtract(a: Any, b: Any, alpha: Any = 1) -> str:
    return f"({_term(a)} - {_times(b, alpha) if alpha != 1 else _term(b)})"


def _divide(a: Any, b: Any) -> str:
    return f"({_term(a)} / {b})" if isinstance(b, str) else _times(a, 1 / b if b else math.inf)


def _power(a: Any, exponent: Any) -> str:
    if exponent not in (2, 3):
        raise _Untranslatable
    return f"({' * '.join([a] * int(exponent))})"


def _function(name: str) -> Callable[..., str]:
    return lambda *arguments: f"{name}({', '.join(map(_term, arguments))})"


def _same(a: str, *_: Any, **__: Any) -> str:
    return a


_ROWS: dict[Any, Callable[..., str]] = {
    **dict.fromkeys([aten.add.Tensor, aten.add.Scalar], _add),
    **dict.fromkeys([aten.sub.Tensor, aten.sub.Scalar], _subtract),
    **dict.fromkeys([aten.mul.Tensor, aten.mul.Scalar], _times),
    **dict.fromkeys([aten.div.Tensor, aten.div.Scalar], _divide),
    **dict.fromkeys([aten.maximum.default, aten.clamp_min.default], _function("max")),
    **dict.fromkeys([aten.minimum.default, aten.clamp_max.default], _function("min")),
    # Expressions keep full precision throughout, as Inductor's kernels do. Dropout leaves a copy in eval mode.
    **dict.fromkeys([*CASTS, aten.clone.default], _same),
    aten.neg.default: lambda a: f"(-{a})",
    aten.abs.default: lambda a: f"max({a}, -{a})",
    aten.reciprocal.default: lambda a: f"(1 / {a})",
    aten.pow.Tensor_Scalar: _power,
    aten.relu.default: _function("relu"),
    aten.leaky_relu.default: _function("leaky_relu"),
    aten.sigmoid.default: _function("sigmoid"),
    aten.silu.default: _function("silu"),
    aten.tanh.default: _function("tanh"),
    aten.gelu.default: lambda a, approximate="none": f"{'gelu' if approximate == 'none' else 'gelu_tanh'}({a})",
}


def translate(node: Node, text_of: Callable[[Node], str]) -> str | None:
    """The node as an expression over its inputs' texts, or None if the language cannot say it."""
    if node.target not in _ROWS or not all(isinstance(n.meta.get("val"), torch.Tensor) for n in node.all_input_nodes):
        return None
    try:
        text = _ROWS[node.target](*torch.fx.map_arg(node.args, text_of), **node.kwargs)
    except _Untranslatable:
        return None
    depth = deepest = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        deepest = max(deepest, depth)
    return text if len(text) <= _LONGEST and deepest + text.count("-") <= _DEEPEST else None
