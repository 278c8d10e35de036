"""Matrix products."""

import itertools
from typing import Any, Literal, TypeAlias, TypeVar

from ._dispatch import Operator, Request
from ._layout import Layout

Array = TypeVar("Array")
Precision: TypeAlias = Literal["tf32"] | None

_PRECISIONS = {None: 0, "tf32": 1}
_WIDENED = {"f8e4m3": "bf16", "f8e5m2": "bf16", "f8e4m3fnuz": "bf16", "i8": "i32"}


def product_dtype(dtype: str) -> str:
    return _WIDENED.get(dtype, dtype)


def precision_code(precision: Precision) -> int:
    if precision not in _PRECISIONS:
        raise ValueError(f"precision is {precision!r}, but must be None or 'tf32'")
    return _PRECISIONS[precision]


def _product_shape(a: Layout, b: Layout) -> tuple[int, ...]:
    for name, layout in ("a", a), ("b", b):
        if layout.rank == 0:
            raise ValueError(f"{name} has no axes, but a matrix product needs at least one")
    batch = []
    for a_extent, b_extent in itertools.zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1):
        if a_extent != b_extent and 1 not in (a_extent, b_extent):
            raise ValueError(f"the batch axes of a {a.shape} and b {b.shape} do not broadcast")
        batch.append(b_extent if a_extent == 1 else a_extent)
    return (*reversed(batch), *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))


def _describe(request: Request, epilogue: str | None, precision: Precision, out_dtype: object) -> dict[str, Any]:
    a, b = request["a"], request["b"]
    out = request.output("out", _product_shape(a, b), product_dtype(a.dtype), out_dtype)

    # A vector becomes a matrix. The output, and each operand that lines up with it, gains the same unit axis.
    def widen(layout: Layout) -> Layout:
        if b.rank == 1:
            layout = layout.with_unit_axis(layout.rank)
        return layout.with_unit_axis(layout.rank - 1) if a.rank == 1 and layout.rank else layout

    return {
        "a": a.with_unit_axis(0) if a.rank == 1 else a,
        "b": b.with_unit_axis(1) if b.rank == 1 else b,
        "out": widen(out),
        "operands": {name: widen(layout) if layout else None for name, layout in request.operands.items()},
        "epilogue": epilogue,
        "precision": precision_code(precision),
    }


_GEMM = Operator("gemm", ["a", "b"], ["out"], _describe)


def gemm(
    a: Array,
    b: Array,
    *,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    out: Array | None = None,
    out_dtype: object = None,
    device: str | None = None,
) -> Array:
    """Computes `epilogue(a @ b)`, with the vectors and batch broadcasting of `@`.

    `epilogue` is an expression over `acc` and the names in `operands`, such as "gelu(acc * scale + bias)". An operand
    is a number, or an array that is broadcast against the result. The result has `a`'s dtype (bfloat16 for float8,
    int32 for int8) unless `out` or `out_dtype` says otherwise. `device="sim:ARCH"` runs host arrays on the simulator.
    """
    result: Array = _GEMM((a, b, out), operands, device, (epilogue, precision, out_dtype))[0]
    return result
