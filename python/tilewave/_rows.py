"""An operator along the last axis takes the other axes as one where it can, so that any of them may be the length."""

import itertools
import math
from typing import Any

from ._layout import Layout


def _joined(layout: Layout, leading: tuple[int, ...]) -> Layout | None:
    if layout.rank <= 1:
        return layout
    axes = [(extent, stride) for extent, stride in zip(layout.shape, layout.strides[:-1], strict=False) if extent != 1]
    if axes and (1,) * (len(leading) + 1 - layout.rank) + layout.shape[:-1] != leading:
        return None
    if any(outer != extent * inner for (_, outer), (extent, inner) in itertools.pairwise(axes)):
        return None
    shape = math.prod(layout.shape[:-1]), layout.shape[-1]
    return layout._replace(shape=shape, strides=(axes[-1][1] if axes else 0, layout.strides[-1]))


def as_rows(problem: dict[str, Any]) -> dict[str, Any]:
    """The same problem with tensors of two axes, if it is along the last and their strides allow."""
    shape = problem["out"].shape
    along = "axes" if "axes" in problem else "axis"
    is_last = problem.get(along) in (-1, (-1,), len(shape) - 1) and problem.get("op") in (None, "layer", "rms")
    if len(shape) <= 2 or not is_last:
        return problem
    tensors, operands = (
        {name: _joined(each, shape[:-1]) for name, each in fields.items() if isinstance(each, Layout)}
        for fields in (problem, problem["operands"] or {})
    )
    if None in (*tensors.values(), *operands.values()):
        return problem
    return problem | tensors | {along: -1, "operands": problem["operands"] and problem["operands"] | operands}
