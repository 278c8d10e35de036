"""Arrays without their data: a dtype, a shape and strides."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from . import _native

# Tilewave's name for each dtype, and the name that NumPy, ml_dtypes and PyTorch share.
COMMON_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
}
DTYPES_BY_CODE = {_native.dtype_code(name): name for name in COMMON_NAMES}
_IN_NUMPY = {"i8": "int64", "f16": "float128"}  # NumPy's codes count bytes, and ours bits


def parse_dtype(dtype: object) -> str:
    """Tilewave's name for a framework's dtype, scalar type or dtype name."""
    text = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if text in _IN_NUMPY:
        raise ValueError(
            f"dtype {text!r} is {_IN_NUMPY[text]} in NumPy, but {COMMON_NAMES[text]} in Tilewave's C API: "
            f"write the full name, such as {COMMON_NAMES[text]!r}"
        )
    for name, common_name in COMMON_NAMES.items():
        if text in (name, common_name):
            return name
    raise TypeError(f"dtype {dtype!r} is none of {', '.join(COMMON_NAMES.values())}")


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    alignment: int = 16  # in bytes; every framework's allocator gives this much

    @classmethod
    def packed(cls, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> Self:
        """A dense layout whose axes lie in `order`, outermost first."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= max(shape[axis], 1)
        return cls(dtype, tuple(shape), tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_unit_axis(self, position: int) -> Self:
        """The same elements, with an axis of extent 1 at `position`."""
        return self._replace(
            shape=(*self.shape[:position], 1, *self.shape[position:]),
            strides=(*self.strides[:position], 0, *self.strides[position:]),
        )

    def memory_format(self) -> tuple[int, ...]:
        """The order of the axes (N, C, *size) in memory: channels last or channels first."""
        pixel_strides = [abs(self.strides[axis]) for axis in range(2, self.rank) if self.shape[axis] > 1]
        if pixel_strides and 0 < abs(self.strides[1]) <= min(pixel_strides):
            return (0, *range(2, self.rank), 1)
        return tuple(range(self.rank))
