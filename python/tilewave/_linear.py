"""The products of `gemm` that are linear layers: with block scales, packed weights, a gate or gathered rows."""

from typing import Any

from ._dispatch import Operator, Request
from ._layout import COMMON_NAMES, Layout
from ._product import product_dtype, product_shape
from ._quantised import PackedWeights

Block = tuple[int, int] | None
_Packing = tuple[str, int, int, int, str | None]


def _check_packed(a: Layout, packing: _Packing) -> None:
    _, _, k, n, dtype = packing
    if a.shape[-1:] != (k,):
        raise ValueError(f"a has shape {a.shape}, but the packed weights are K = {k} by N = {n}")
    if dtype not in (None, a.dtype):
        raise ValueError(
            f"a is {COMMON_NAMES[a.dtype]}, but b was packed for {COMMON_NAMES[str(dtype)]}: see its dtype="
        )


def _describe(
    request: Request, packing: _Packing | None, out_dtype: object, zeroes: bool, epilogue: str | None, *blocks: Block
) -> dict[str, Any]:
    a, b = request["a"], request["b"]
    problem: dict[str, Any] = request.arrays | {"operands": request.operands, "epilogue": epilogue}
    problem["a_block"], problem["b_block"] = blocks
    if packing:
        _check_packed(a, packing)
        problem["format"], problem["group_size"] = packing[:2]
        b = b._replace(shape=(*b.shape[:-2], *packing[2:4]))
    if b.rank < 2:
        raise ValueError(f"b has shape {b.shape}, but these weights are (K, N)")
    shape, is_grouped = product_shape(a, b), "group_offsets" in request.arrays
    if is_grouped or "a_rows" in request.arrays:
        shape = (*request.arrays.get("a_rows", a).shape[:1], b.shape[-1])
    problem["out"] = request.output("out", shape, product_dtype(a.dtype), out_dtype, None, is_grouped and zeroes)
    for name, layout in problem.items():
        if name.endswith("scales") and layout.shape in ((), (1,)):
            problem[name] = layout._replace(shape=(1, 1), strides=(0, 0))
        elif a.rank == 1 and name in ("a", "a_scales", "out"):
            problem[name] = layout.with_unit_axis(layout.rank - 1)
    return problem


_LINEAR = Operator("linear", _describe)


def _form_of(weights: Any) -> tuple[_Packing, int | None] | None:
    if not isinstance(weights, PackedWeights):
        return None
    return (weights.format, weights.group_size, weights.k, weights.n, weights.dtype), weights.order_hash


def linear(
    a: Any,
    b: Any,
    gate: Any = None,
    scales: tuple[Any, Any, Any] = (None, None, None),
    blocks: tuple[Block, Block] = (None, None),
    *,
    group_offsets: Any = None,
    a_rows: Any = None,
    epilogue: str | None = None,
    operands: dict[str, Any] | None = None,
    out: Any = None,
    out_dtype: object = None,
    zeroes: bool = True,
    device: str | None = None,
) -> Any:
    """As `gemm`. `scales` are a's, b's and the gate's. Without `zeroes`, rows of no group may hold anything."""
    form, order = _form_of(b), None
    if gate is not None and _form_of(gate) != form:
        raise ValueError("gate must be packed as b is: with its format, group size, shape, dtype and act-order")
    if form:
        b, gate, order = b.data, gate and gate.data, b.order
    arrays = a, b, gate, *scales, out, group_offsets, a_rows, order
    return _LINEAR(arrays, operands, device, (form and form[0], out_dtype, zeroes, epilogue, *blocks))[0]
