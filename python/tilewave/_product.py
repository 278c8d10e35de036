"""What GEMM and the convolutions share: expressions, precision and the result's type."""

import functools
import itertools
import re
from typing import Any, Literal, TypeAlias

from ._dispatch import Request
from ._layout import Layout

Precision: TypeAlias = Literal["tf32"] | None
Prologue: TypeAlias = str | dict[str, str] | None

_WIDENED = {"f8e4m3": "bf16", "f8e5m2": "bf16", "f8e4m3fnuz": "bf16", "i8": "i32"}


@functools.lru_cache
def _assigned_in(epilogue: str) -> frozenset[str]:
    return frozenset(re.findall(r"(\w+)\s*=", epilogue))


def side_results(epilogue: object) -> frozenset[str]:
    """The operands that an epilogue writes."""
    return _assigned_in(epilogue if isinstance(epilogue, str) else "")


def product_dtype(dtype: str) -> str:
    return _WIDENED.get(dtype, dtype)


def product_shape(a: Layout, b: Layout) -> tuple[int, ...]:
    for name, layout in ("a", a), ("b", b):
        if layout.rank == 0:
            raise ValueError(f"{name} has no axes, but a matrix product needs at least one")
    batch = []
    for a_extent, b_extent in itertools.zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1):
        if a_extent != b_extent and 1 not in (a_extent, b_extent):
            raise ValueError(f"the batch axes of a {a.shape} and b {b.shape} do not broadcast")
        batch.append(b_extent if a_extent == 1 else a_extent)
    return (*reversed(batch), *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))


def product_fields(
    request: Request, inputs: tuple[str, str], prologue: Any, epilogue: str | None, precision: Precision
) -> dict[str, Any]:
    prologues = dict(prologue) if isinstance(prologue, tuple) else {inputs[0]: prologue}
    if not prologues.keys() <= set(inputs):
        raise ValueError(f"prologue has the keys {list(prologues)}, but the inputs are {' and '.join(inputs)}")
    return {
        "operands": request.operands,
        "epilogue": epilogue,
        "precision": precision,
        **{f"prologue_{name}": expression for name, expression in prologues.items()},
    }
