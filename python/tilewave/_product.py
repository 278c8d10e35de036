"""What GEMM and the convolutions share: expressions, precision and the result's type."""

from typing import Any, Literal, TypeAlias

from ._dispatch import Request

Precision: TypeAlias = Literal["tf32"] | None
Prologue: TypeAlias = str | dict[str, str] | None

_WIDENED = {"f8e4m3": "bf16", "f8e5m2": "bf16", "f8e4m3fnuz": "bf16", "i8": "i32"}


def product_dtype(dtype: str) -> str:
    return _WIDENED.get(dtype, dtype)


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
