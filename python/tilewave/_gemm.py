"""Matrix products."""

import re
from typing import Any

from ._dispatch import Array, Operator, Request
from ._layout import Layout
from ._linear import Block, linear
from ._product import Precision, Prologue, product_dtype, product_fields, product_shape, side_results
from ._quantised import PackedWeights


def _promote_vectors(problem: dict[str, Any]) -> dict[str, Any]:
    """A vector becomes a matrix. The output, and each operand, gains the unit axes of what it lines up with."""
    a_is_vector, b_is_vector = problem["a"].rank == 1, problem["b"].rank == 1

    def beside_b(layout: Layout) -> Layout:
        return layout.with_unit_axis(layout.rank) if b_is_vector else layout

    def beside_out(layout: Layout) -> Layout:
        layout = beside_b(layout)
        return layout.with_unit_axis(layout.rank - 1) if a_is_vector and layout.rank else layout

    def promote_operand(name: str, layout: Layout | None) -> Layout | None:
        if layout is None or layout.rank == 0:
            return layout
        forms = {"prologue_a": layout, "prologue_b": beside_b(layout), "epilogue": beside_out(layout)}
        used = {form for field, form in forms.items() if name in re.findall(r"\w+", str(problem.get(field)))}
        if len(used) > 1:
            raise ValueError(f"operand {name} is in two expressions of a product with a vector: give it two names")
        return used.pop() if used else forms["epilogue"]

    return problem | {
        "a": problem["a"].with_unit_axis(0) if a_is_vector else problem["a"],
        "b": beside_b(problem["b"]),
        "out": beside_out(problem["out"]),
        "operands": {name: promote_operand(name, layout) for name, layout in problem["operands"].items()},
    }


def _describe(request: Request, out_dtype: object, *expressions: Any) -> dict[str, Any]:
    a, b = request["a"], request["b"]
    is_grouped = "group_offsets" in request.arrays
    if is_grouped and (a.rank, b.rank) != (2, 3):
        raise ValueError(f"a has shape {a.shape} and b {b.shape}, but with group_offsets they are (M, K) and (G, K, N)")
    shape = (a.shape[0], b.shape[2]) if is_grouped else product_shape(a, b)
    out = request.output("out", shape, product_dtype(a.dtype), out_dtype, is_partly_written=is_grouped)
    return _promote_vectors(request.arrays | {"out": out} | product_fields(request, ("a", "b"), *expressions))


_GEMM = Operator("gemm", _describe)


def gemm(
    a: Array,
    b: Array | PackedWeights,
    *,
    a_scales: Array | None = None,
    b_scales: Array | None = None,
    a_block: Block = None,
    b_block: Block = None,
    gate: Array | PackedWeights | None = None,
    gate_scales: Array | None = None,
    a_rows: Array | None = None,
    prologue: Prologue = None,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    precision: Precision = None,
    group_offsets: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    device: str | None = None,
) -> Array:
    """Computes `epilogue(a @ b)`, with the vectors and batch broadcasting of `@`.

    `epilogue` is an expression over `acc` and the names in `operands`, such as "gelu(acc * scale + bias)". An operand
    is a number, or an array that is broadcast against the result. `prologue` is such an expression over `a`, or a dict
    of them by input. The result has `a`'s dtype (bfloat16 for float8, int32 for int8) unless `out` or `out_dtype` says
    otherwise. `device="sim:ARCH"` runs host arrays on the simulator.

    With `group_offsets`, rows `group_offsets[g]` to `group_offsets[g + 1] - 1` of `a` are multiplied by `b[g]`. Rows of
    no group are zeros in a new result, and are left as they are in `out`.

    `a_scales` and `b_scales` are for float8. Each has its operand's rank, and a value to a block, whose extents follow
    from the shapes unless `a_block` or `b_block` gives them. `b` may also come from `pack_weights`. `gate` is second
    weights like `b`: the epilogue has their product as `gate`, and is by default "silu(gate) * acc". With `a_rows`, row
    i of the result is made from `a[a_rows[i]]`. None of these goes with a prologue or with `precision`.
    """
    result: Array
    has_scales = a_scales is not None or b_scales is not None or gate_scales is not None
    if (a_block and a_scales is None) or (b_block and b_scales is None):
        raise ValueError("a_block and b_block describe a_scales and b_scales, and one of those is None")
    if not has_scales and gate is None and a_rows is None and not isinstance(b, PackedWeights):
        options = out_dtype, prologue, epilogue, precision
        result = _GEMM((a, b, out, group_offsets), operands, device, options, side_results(epilogue))[0]
        return result
    if prologue or precision:
        raise ValueError("prologue and precision do not go with scales, packed weights, a gate or a_rows")
    result = linear(
        a,
        b,
        gate,
        (a_scales, b_scales, gate_scales),
        (a_block, b_block),
        group_offsets=group_offsets,
        a_rows=a_rows,
        epilogue=epilogue,
        operands=operands,
        out=out,
        out_dtype=out_dtype,
        device=device,
    )
    return result
