"""Problems that differ only in sizes that a run may choose are a family. One that keeps growing shares plans."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _native
from ._layout import Layout
from ._schema import Described, Schema

EXACT_PLANS = 8  # of a family. A plan for one size may choose a faster instance than one for a range
CACHE_SIZE = 1024

Fields: TypeAlias = tuple[tuple[str, Any], ...]
Sizes: TypeAlias = tuple[int | None, ...]


def _bucket(size: int) -> tuple[int, int]:
    """The least and the greatest size for which the planner makes one choice. There are two buckets an octave."""
    width = 1 << max((size - 1).bit_length() - 2, 0)
    top = -(-size // width) * width
    return top - width + 1, top


def _resize(layout: Layout, extents: Sequence[int | None]) -> Layout:
    shape = tuple(old if new is None else new for old, new in zip(layout.shape, extents, strict=True))
    strides = tuple(stride if extent > 1 else 0 for stride, extent in zip(layout.strides, layout.shape, strict=True))
    return layout._replace(shape=shape, strides=strides)


def _with_sizes(
    schema: Schema, problem: dict[str, Any], tensors: dict[str, Described], sizes: dict[str, int]
) -> dict[str, Any]:
    """The problem with other extents on these axes, and with the same strides."""
    extents = {
        name: [sizes[axis] + plus if axis in sizes and index == 0 else None for axis, index, plus in tensor.axes]
        for name, tensor in tensors.items()
    }
    subjects = [each.subject for each in schema.parameters if each.subject and problem.get(each.name)]

    def operand_extent(layout: Layout, axis: int) -> int | None:
        """`axis` counts from the end, where an operand lines up with its expression's subject."""
        for subject in subjects:
            shape = problem[subject].shape
            if layout.rank > 1 and -axis <= len(shape) and shape[axis] == layout.shape[axis]:
                return extents[subject][axis]
        return None

    resized = {name: _resize(problem[name], extents[name]) for name in tensors}
    operands = tuple(
        (name, layout and _resize(layout, [operand_extent(layout, axis) for axis in range(-layout.rank, 0)]))
        for name, layout in (problem.get("operands") or {}).items()
    )
    return problem | resized | {"operands": operands or None}


@functools.lru_cache(maxsize=CACHE_SIZE)
def _sizes_seen(operator: str, device: str, family: Fields) -> list[Sizes]:
    return []


@functools.lru_cache(maxsize=CACHE_SIZE)
def _plan_range(operator: str, device: str, fields: Fields) -> _native.Plan | None:
    problem = dict(fields)
    try:
        operands = problem["operands"] and dict(problem["operands"])
        return _native.make_plan(operator, device, problem | {"operands": operands}, (None, None, None, False))
    except ValueError:  # the strides leave no room for the bucket's largest size, or no instance serves a range
        return None


def find_plan(schema: Schema, device: str, problem: dict[str, Any]) -> tuple[_native.Plan, Sizes] | None:
    """A plan for the buckets of the sizes that have varied in the problem's family, and this problem's sizes."""
    if not schema.ranges:
        return None
    sizes = tuple(size if size and size > 1 else None for size in _native.ranges(schema.name, device, problem))
    tensors = schema.complete(problem)
    family = _with_sizes(
        schema, problem, tensors, {axis.name: 0 for axis, size in zip(schema.ranges, sizes, strict=True) if size}
    )
    seen = _sizes_seen(schema.name, device, tuple(family.items()))
    if len(seen) < EXACT_PLANS and sizes not in seen:
        seen.append(sizes)
    if sizes in seen:
        return None
    buckets = {
        axis: _bucket(size)
        for axis, size, *earlier in zip(schema.ranges, sizes, *seen, strict=True)
        if size and set(earlier) != {size}
    }
    widest = _with_sizes(schema, problem, tensors, {axis.name: top for axis, (_, top) in buckets.items()})
    least = {f"min_{axis.range}": bottom for axis, (bottom, _) in buckets.items()}
    plan = _plan_range(schema.name, device, tuple((widest | least).items()))
    return (plan, sizes) if plan else None
