"""ATen's pointwise operators in Tilewave's expression language. One more function is one more row."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

aten, prims = torch.ops.aten, torch.ops.prims

CASTS = (prims.convert_element_type.default,)
# Inductor would take these apart into slower operators, or ones that the language lacks, so they wait for `fold`.
WHOLE_FUNCTIONS = (aten.gelu.default, aten.gelu_backward.default, aten.silu.default, aten.silu_backward.default)

# Well within the parser's limits, of 512 terms and 32 levels.
_LONGEST, _DEEPEST = 700, 28


class _Untranslatable(Exception):
    pass


def constant(node: Node) -> Any:
    """The number that fills a tensor, or None."""
    if node.target not in (aten.full.default, aten.scalar_tensor.default) or isinstance(node.args[-1], Node):
        return None
    with unset_fake_temporarily(), disable_proxy_modes_tracing():
        return torch.scalar_tensor(node.args[-1], dtype=node.meta["val"].dtype, device="cpu").item()  # type: ignore[arg-type]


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
    if exponent not in (1, 2, 3):
        raise _Untranslatable
    return f"({' * '.join([_term(a)] * int(exponent))})"


def _function(name: str) -> Callable[..., str]:
    return lambda *arguments: f"{name}({', '.join(map(_term, arguments))})"


def _same(a: Any, *_: Any, **__: Any) -> str:
    return _term(a)


def _gelu_backward(dy: Any, x: Any, approximate: str = "none") -> str:
    if approximate == "none":
        return _times(dy, f"gelu_slope({x})")
    s = f"sigmoid({x} * (1.5957691216057308 + 0.07135481627260025 * {x} * {x}))"
    return _times(dy, f"({s} * (1 + (1 - {s}) * {x} * (1.5957691216057308 + 0.21406444881780073 * {x} * {x})))")


def _swapped(row: Callable[..., str]) -> Callable[..., str]:
    return lambda a, b: row(b, a)


_ROWS: dict[Any, Callable[..., str]] = {
    **dict.fromkeys([aten.add.Tensor, aten.add.Scalar], _add),
    **dict.fromkeys([aten.sub.Tensor, aten.sub.Scalar], _subtract),
    **dict.fromkeys([aten.mul.Tensor, aten.mul.Scalar], _times),
    **dict.fromkeys([aten.div.Tensor, aten.div.Scalar], _divide),
    **dict.fromkeys([aten.maximum.default, aten.clamp_min.default], _function("max")),
    **dict.fromkeys([aten.minimum.default, aten.clamp_max.default], _function("min")),
    # Expressions keep full precision throughout, as Inductor's kernels do. Dropout leaves a copy in eval mode.
    **dict.fromkeys([*CASTS, aten.clone.default], _same),
    aten.where.self: _function("where"),
    aten.neg.default: lambda a: f"(-{a})",
    aten.abs.default: lambda a: f"max({a}, -{a})",
    aten.reciprocal.default: lambda a: f"(1 / {a})",
    aten.pow.Tensor_Scalar: _power,
    aten.relu.default: _function("relu"),
    aten.exp.default: _function("exp"),
    aten.sigmoid.default: _function("sigmoid"),
    aten.silu.default: _function("silu"),
    aten.tanh.default: _function("tanh"),
    aten.gelu.default: lambda a, approximate="none": f"{'gelu' if approximate == 'none' else 'gelu_tanh'}({a})",
    aten.gelu_backward.default: _gelu_backward,
    aten.silu_backward.default: lambda dy, x: _times(dy, f"(sigmoid({x}) * (1 + {x} * (1 - sigmoid({x}))))"),
}
# Booleans are 0 and 1. Arithmetic whose result is boolean means something else, and has no row here.
_BOOLEAN_ROWS: dict[Any, Callable[..., str]] = {
    **dict.fromkeys([aten.lt.Tensor, aten.lt.Scalar], _function("less")),
    **dict.fromkeys([aten.le.Tensor, aten.le.Scalar], _function("less_equal")),
    **dict.fromkeys([aten.gt.Tensor, aten.gt.Scalar], _swapped(_function("less"))),
    **dict.fromkeys([aten.ge.Tensor, aten.ge.Scalar], _swapped(_function("less_equal"))),
    aten.bitwise_and.Tensor: _function("min"),
    aten.bitwise_or.Tensor: _function("max"),
    aten.bitwise_not.default: lambda a: _subtract(1, a),
}


def _argument(node: Node, text_of: Callable[[Node], str]) -> Any:
    number = constant(node)
    return text_of(node) if number is None else number


def translate(node: Node, text_of: Callable[[Node], str]) -> str | None:
    """The node as an expression over its inputs' texts, or None if the language cannot say it."""
    if not all(isinstance(n.meta.get("val"), torch.Tensor) for n in (node, *node.all_input_nodes)):
        return None
    row = (_BOOLEAN_ROWS if node.meta["val"].dtype is torch.bool else _ROWS).get(node.target)
    if not row:
        return None
    try:
        text = row(*torch.fx.map_arg(node.args, lambda n: _argument(n, text_of)), **node.kwargs)
    except _Untranslatable:
        return None
    depth = deepest = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        deepest = max(deepest, depth)
    return text if len(text) <= _LONGEST and deepest + text.count("-") <= _DEEPEST else None
