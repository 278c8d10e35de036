"""The operators that memory bounds: reduce and permute."""

import operator
import typing
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ._dispatch import Array, Operator, Request

ReduceOp: TypeAlias = Literal["sum", "mean", "prod", "min", "max", "absmax", "norm1", "norm2", "argmin", "argmax"]


def _distinct_axes(axes: Any, rank: int) -> list[int]:
    """Counts from the front, as the axes may count from the end."""
    try:
        numbers = [operator.index(axis) for axis in (axes if isinstance(axes, tuple | range) else [axes])]
    except TypeError:
        raise TypeError(f"axes is {axes!r}, but takes integers") from None
    if not all(-rank <= axis < rank for axis in numbers):
        raise ValueError(f"axes is {axes}, but x has {rank} axes")
    if len({axis % rank for axis in numbers}) < len(numbers):
        raise ValueError(f"axes is {axes}, which names an axis twice")
    return [axis % rank for axis in numbers]


def _describe_reduce(request: Request, op: ReduceOp, axes: Any, keepdims: bool) -> dict[str, Any]:
    if str(op) == "amax":
        raise ValueError("op 'amax' is ambiguous: write 'max' for NumPy's amax, or 'absmax' for the greatest magnitude")
    if op not in typing.get_args(ReduceOp):
        raise ValueError(f"op is {op!r}, but must be one of {', '.join(map(repr, typing.get_args(ReduceOp)))}")
    x = request["x"]
    reduced = _distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    problem = {"x": x, "op": "amax" if op == "absmax" else op, "axes": tuple(reduced)}
    kept = request.schema.complete(problem, ["out"])["out"].layout
    shape = [extent for axis, extent in enumerate(kept.shape) if keepdims or axis not in reduced]
    out = request.output("out", shape, kept.dtype)
    for axis in () if keepdims else sorted(reduced):
        out = out.with_unit_axis(axis)
    return problem | {"out": out}


def _describe_permute(request: Request, axes: Any, out_dtype: object) -> dict[str, Any]:
    x = request["x"]
    order = _distinct_axes(axes, x.rank)
    if len(order) != x.rank:
        raise ValueError(f"axes is {axes}, but x has {x.rank} axes")
    x = x._replace(shape=tuple(x.shape[axis] for axis in order), strides=tuple(x.strides[axis] for axis in order))
    return {"x": x, "out": request.output("out", x.shape, x.dtype, out_dtype)}


_REDUCE = Operator("reduce", _describe_reduce)
_PERMUTE = Operator("permute", _describe_permute)


def reduce(
    x: Array,
    op: ReduceOp,
    axes: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Reduces `x` over `axes`, by default all. "absmax" is the greatest magnitude.

    Floats keep their dtype, and integers widen as in NumPy; `out` may have any other. "argmin" and "argmax" give a
    position in row-major order of the reduced axes.
    """
    result: Array = _REDUCE((x, out), None, device, (op, axes, keepdims))[0]
    return result


def permute(
    x: Array, axes: Sequence[int], *, out: Array | None = None, out_dtype: object = None, device: str | None = None
) -> Array:
    """Copies `x` so that axis i of the contiguous result is axis `axes[i]` of `x`, with a cast if the dtypes differ."""
    result: Array = _PERMUTE((x, out), None, device, (axes, out_dtype))[0]
    return result
