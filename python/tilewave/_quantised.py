"""Quantised weights and activations."""

import dataclasses
import importlib
import zlib
from typing import Any, Literal, Self

from . import _native
from ._dispatch import Array, Operator, Request
from ._frameworks import is_instance
from ._layout import parse_dtype

_CHECKPOINTS = ("gptq", "gptq_v2", "awq", "mxfp4")
_FORMATS = ("plain", "i4", "i8", "mxfp4")
_PANEL = 64


@dataclasses.dataclass(frozen=True, eq=False)
class PackedWeights:
    """What `pack_weights` gives. It stands in for a `b` of shape (K, N), or of (experts, K, N), on any device."""

    data: Any
    format: str
    group_size: int
    k: int
    n: int
    dtype: str | None  # of the activations; MXFP4 serves both
    order: Any = None  # of the activations' columns, for act-order
    order_hash: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.data.shape[:-2], self.k, self.n)

    def to(self, device: Any) -> Self:
        """The same weights, on another of PyTorch's devices."""
        move = importlib.import_module("torch").as_tensor
        order = None if self.order is None else move(self.order, device=device)
        return dataclasses.replace(self, data=move(self.data, device=device), order=order)

    def halves(self) -> tuple[Self, Self]:
        """Views of the first N / 2 columns and of the rest: the gate and the `b` of a fused projection."""
        if self.n % (2 * _PANEL):
            raise ValueError(f"N is {self.n}, so its halves are no multiples of {_PANEL}: pack each by itself")
        n, panels = self.n // 2, self.n // 2 // _PANEL
        return (
            dataclasses.replace(self, data=self.data[..., :panels, :], n=n),
            dataclasses.replace(self, data=self.data[..., panels:, :], n=n),
        )


def _on_host(array: Any) -> Any:
    """Unsigned words and bytes are seen as signed ones."""
    if is_instance(array, "torch", "Tensor"):
        array, module = array.detach().cpu(), importlib.import_module("torch")
    elif is_instance(array, "cupy", "ndarray") or is_instance(array, "numpy", "ndarray"):
        array, module = array.get() if hasattr(array, "get") else array, importlib.import_module("numpy")
    else:
        return array
    signed = {"uint8": "int8", "float8_e8m0fnu": "int8", "float4_e2m1fn_x2": "int8", "uint32": "int32"}
    name = signed.get(str(array.dtype).removeprefix("torch."))
    return array.view(getattr(module, name)) if name else array


def _beside(model: Any, array: Any) -> Any:
    if is_instance(model, "torch", "Tensor"):
        return importlib.import_module("torch").from_numpy(array).to(model.device)
    if is_instance(model, "cupy", "ndarray"):
        with model.device:
            return importlib.import_module("cupy").asarray(array)
    return array


def pack_weights(
    format: Literal["gptq", "gptq_v2", "awq", "mxfp4"],
    codes: Any,
    scales: Any,
    zeros: Any = None,
    groups: Any = None,
    *,
    bits: int = 4,
    group_size: int | None = None,
    dtype: object = None,
) -> PackedWeights:
    """Packs a layer's `qweight`, `scales`, `qzeros` and `g_idx`, or MXFP4's blocks and scales, as they are stored.

    `dtype` is the activations', and by default the scales'. Without `zeros` the weights are symmetric. `group_size` is
    needed only where the last group is short. The work is done on the host, and the result lies beside `codes`.
    """
    if format not in _CHECKPOINTS:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(map(repr, _CHECKPOINTS))}")
    given = tuple(map(_on_host, (codes, scales, zeros, groups)))
    name = None if format == "mxfp4" else parse_dtype(getattr(scales, "dtype", "float16") if dtype is None else dtype)
    form = _CHECKPOINTS.index(format), bits, _native.dtype_code(name or "f16"), group_size or 0
    shape, packed_format, group, k, n, is_reordered = _native.pack_weights(*form, (*given, None, None))
    numpy = importlib.import_module("numpy")
    data, order = numpy.empty(shape, "int32"), numpy.empty(tuple(groups.shape), "int32") if is_reordered else None
    _native.pack_weights(*form, (*given, data, order))
    ordering = () if order is None else (_beside(codes, order), zlib.crc32(order))
    return PackedWeights(_beside(codes, data), _FORMATS[packed_format], group, k, n, name, *ordering)


def _describe(request: Request, block: tuple[int | None, ...], dtype: object, power_of_two: bool) -> dict[str, Any]:
    if not isinstance(block, tuple) or len(block) != 2:
        raise ValueError(f"block is {block!r}, but must be (rows, columns)")
    problem: dict[str, Any] = request.arrays | {
        "block": tuple(extent or 0 for extent in block),
        "out_dtype": None if dtype is None else parse_dtype(dtype),
        "power_of_two": power_of_two,
    }
    return request.complete(problem, "out", "scales")


_QUANTIZE = Operator("quantize", _describe)


def quantize(
    x: Array,
    block: tuple[int | None, int | None] = (1, 128),
    *,
    out_dtype: object = None,
    power_of_two: bool = False,
    out: Array | None = None,
    scales: Array | None = None,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Casts `x` to float8 (e4m3 by default), and returns that with a float32 scale for each block of the last two axes.

    None in `block` is a whole axis: (1, None) scales each row, and (None, None) each matrix.
    """
    result: tuple[Array, Array] = _QUANTIZE((x, out, scales), None, device, (block, out_dtype, power_of_two))
    return result
