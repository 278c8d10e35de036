"""Which calls stay with PyTorch: those that we cannot run, and those that docs/performance.md shows we lose."""

import contextvars
import enum
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import tilewave

from ._calls import Call, Window, hint, precision

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FITTED = ("cpu", "sm90")  # where the rules below were measured; any other card races each problem

insists = contextvars.ContextVar("tilewave.torch.insists", default=False)  # the caller named a function of ours


class Use(enum.Enum):
    """How a call is made, which decides what it must gain."""

    FUSED = enum.auto()  # in a graph, where it also saves a pointwise kernel
    COMPILED = enum.auto()  # in a graph
    PLAIN = enum.auto()  # eager, without gradients
    RECORDED = enum.auto()  # eager, with Python in the backward pass too


class _Problem(NamedTuple):
    function: str
    use: Use
    dtype: torch.dtype
    is_exact_f32: bool
    a: tuple[int, ...]
    b: tuple[int, ...]
    out: tuple[int, ...]
    products: int
    groups: int

    @property
    def filter(self) -> tuple[int, ...]:
        """(K, C / groups, *taps)"""
        return self.out if self.function == "conv_filter_gradient" else self.b

    @property
    def channels(self) -> int:
        """Of a group, on its narrower side."""
        return min(self.filter[0] // self.groups, self.filter[1])

    @property
    def rows(self) -> int:
        return math.prod(self.a[:-1])

    @property
    def is_large(self) -> bool:
        return self.rows > 128 and min(self.b[-2:]) >= 512

    @property
    def is_regular(self) -> bool:
        """Aligned, and no stream of weights through few rows. An eager model would not feel our gain on those."""
        return self.is_aligned and (self.rows > 32 or self.use is not Use.COMPILED)

    @property
    def is_aligned(self) -> bool:
        return all(extent * self.dtype.itemsize % 16 == 0 for extent in self.b[-2:])

    @property
    def microseconds(self) -> float:
        """The floor on an H100: 300e12 products or 2.5e12 bytes a second, in 16 bits."""
        elements = sum(map(math.prod, (self.a, self.b, self.out)))
        return max(self.products / 300e6, elements * 2 / 2.5e6) * self.dtype.itemsize / 2


_CONVS = ("conv", "conv_transpose")
_FILTER = ("conv_filter_gradient",)
_GEMM = ("gemm",)
_ALL = _CONVS + _FILTER + _GEMM
_Rules = list[tuple[tuple[str, ...], str, Callable[[_Problem], bool]]]

_GPU_LOSSES: _Rules = [
    (_ALL, "float64", lambda p: p.dtype is torch.float64),
    (_CONVS + _FILTER, "float32 without TF32", lambda p: p.is_exact_f32),
    (_CONVS, "a short layer in eager training", lambda p: p.use is Use.RECORDED and p.microseconds < 20),
    (_GEMM, "a short product in eager training", lambda p: p.use is Use.RECORDED and p.microseconds < 150),
    (_GEMM, "a short product in an eager model", lambda p: p.use is Use.PLAIN and p.is_aligned and p.microseconds < 60),
    (_GEMM, "a small product", lambda p: p.use is not Use.FUSED and p.microseconds < (30 if p.is_regular else 2)),
]
_CPU_LOSSES: _Rules = [
    (_ALL, "bfloat16 on a CPU with AMX", lambda p: p.dtype is torch.bfloat16 and torch.cpu._is_amx_tile_supported()),
    (_FILTER, "a filter gradient with narrow groups", lambda p: p.groups > 1 and p.channels < 16),
    (_GEMM, "a small product", lambda p: p.use is not Use.FUSED and p.products < 2**19),
    (_GEMM, "one row of float32 or float64", lambda p: p.dtype.itemsize >= 4 and p.rows == 1 and p.products >= 2**19),
    (_GEMM, "a large product of float32 or float64", lambda p: p.dtype.itemsize >= 4 and p.is_large),
]


@functools.cache
def _arch(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    try:
        return tilewave.device(f"{'hip' if torch.version.hip else 'cuda'}:{device.index or 0}").arch
    except (RuntimeError, ValueError):  # planning will say why
        return "unknown"


def must_race(device: torch.device) -> bool:
    return _arch(device) not in FITTED


def unfit(*tensors: Tensor | None) -> str | None:
    """Why no kernel can take these tensors as one product's, or None."""
    first, *_ = given = [tensor for tensor in tensors if tensor is not None]
    for tensor in given:
        if tensor.device.type not in ("cpu", "cuda") or tensor.device != first.device:
            return f"a tensor is on {tensor.device}"
        if tensor.layout is not torch.strided or tensor.is_nested:
            return "a tensor is not strided"
        if tensor.dtype not in DTYPES or tensor.dtype != first.dtype:
            return f"a tensor has {tensor.dtype}"
        if not all(map(hint, tensor.shape)):
            return "a tensor is empty, or its size depends on data"
    return None


def unfit_layer(*tensors: Tensor | None) -> str | None:
    """As `unfit`, for a norm or a pooling, whose tensors may differ in type."""
    first, *_ = given = [tensor for tensor in tensors if tensor is not None]
    for tensor in given:
        if reason := unfit(tensor) or (tensor.device != first.device and f"a tensor is on {tensor.device}"):
            return reason
        if tensor.dtype is torch.float64:
            return "a tensor has torch.float64"
    return None


def unfit_window(window: Window) -> str | None:
    if any(extra >= step for extra, step in zip(window.output_padding, window.stride, strict=True)):
        return "its output padding is a whole stride"
    return None


def loss(call: Call, use: Use) -> str | None:
    """Why PyTorch is known to be faster, or None."""
    a, b = call.inputs
    shapes = [tuple(map(hint, shape)) for shape in (a.shape, b.shape, call.shape)]
    problem = _Problem(
        call.function,
        use,
        a.dtype,
        a.dtype is torch.float32 and not precision(call.function, a),
        shapes[0],
        shapes[1],
        shapes[2],
        math.prod(shapes[2]) * hint(call.depth),
        call.keywords.get("groups", 1),
    )
    for functions, what, applies in _GPU_LOSSES if a.is_cuda else _CPU_LOSSES:
        if call.function in functions and applies(problem):
            return f"PyTorch is faster for {what}"
    return _unraced(a.device)


def gate_loss(a: Tensor, b: Tensor) -> str | None:
    """Why two products of this form are faster apart than as one gated product, or None."""
    if not a.is_cuda or a.dtype.itemsize != 2 or must_race(a.device):
        return "the gated kernel is for 16 bits on Hopper"
    if any(hint(extent) % 8 for extent in b.shape):
        return "it is unaligned"
    tiles = math.ceil(math.prod(map(hint, a.shape[:-1])) / 128) * hint(b.shape[-1]) / 64
    return "it has too few tiles, and cannot be split" if tiles < 128 else None


def side_result_loss(out: Tensor) -> str | None:
    """Why pointwise work whose input is stored anyway is faster after a product than in it, or None."""
    return "it has not been measured on this card" if out.is_cuda and must_race(out.device) else None


def moments_loss(out: Tensor, w: Tensor, groups: int) -> str | None:
    """Why a batch norm had better read a convolution's result twice, or None."""
    if not out.is_cuda or out.dtype.itemsize != 2 or must_race(out.device):
        return "sums of squares are for 16 bits, on Hopper"
    if groups > 1 or out.stride(1) != 1 or hint(w.shape[0]) % 8 or math.prod(map(hint, w.shape[1:])) < 64:
        return "its kernel leaves them to reductions"
    return "the cache holds it" if math.prod(map(hint, out.shape)) * 2 < 40e6 else None


def layer_loss(what: str, x: Tensor, use: Use) -> str | None:
    """As `loss`, for a norm or a pooling."""
    microseconds = 2 * math.prod(map(hint, x.shape)) * x.dtype.itemsize / 2.5e6
    if insists.get():
        return None
    if not x.is_cuda:
        return "PyTorch is faster on the CPU"
    if use is Use.FUSED and must_race(x.device):
        return "Inductor's kernels cannot be raced on this card"
    if use is Use.RECORDED and microseconds < (25 if what in ("layer norm", "rms norm") else 8):
        return "PyTorch is faster for a short layer in eager training"
    if what in ("layer norm", "rms norm") and microseconds < 3:
        return "PyTorch is faster for a small norm"
    return _unraced(x.device)


def _varies_along(tensor: Tensor, axis: int) -> bool:
    return hint(tensor.shape[axis]) > 1 and hint(tensor.stride(axis)) != 0


def attention_loss(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, use: Use, has_gradients: bool) -> str | None:
    """As `loss`, for tensors of (batch, heads, length, head_dim)."""
    (batch, heads, length, width), keys = map(hint, q.shape), hint(k.shape[2])
    microseconds = max(batch * heads * length * keys * width / 175e6, math.prod(map(hint, k.shape)) * 4 / 3e6)
    if max(width, hint(v.shape[3])) > 256:
        return "a head is wider than 256"
    if not q.is_cuda:
        is_won = q.dtype is torch.float32 and length >= 64 and microseconds > 0.02
        return None if is_won else "PyTorch is faster on the CPU for few queries, and other types than float32"
    if use is Use.FUSED and must_race(q.device):
        return "a graph's attention cannot be raced on this card"
    losses = {
        "attention in float32 or float64": q.dtype.itemsize > 2,
        "narrow heads": width < (64 if has_gradients else 40),
        "the gradient of wide heads": has_gradients and max(width, hint(v.shape[3])) > 128,
        "a mask for each head": mask is not None and mask.ndim > 2 and _varies_along(mask, -3),
        "short attention in an eager model": use is not Use.FUSED and microseconds < 80,
    }
    return next((f"PyTorch is faster for {what}" for what, applies in losses.items() if applies), _unraced(q.device))


def _unraced(device: torch.device) -> str | None:
    if must_race(device) and torch.are_deterministic_algorithms_enabled():
        return "this card needs a race, which deterministic algorithms rule out"
    return None


def race(device: torch.device, ours: Callable[[], object], theirs: Callable[[], object]) -> str | None:
    """Times both on the GPU, in turns. Returns why ours lost, or None."""

    def milliseconds(run: Callable[[], object]) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(4):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    with torch.cuda.device(device):
        rounds = [(milliseconds(ours), milliseconds(theirs)) for _ in range(3)]
    our_best, their_best = map(min, zip(*rounds, strict=True))
    return None if our_best < their_best else "PyTorch won the race on this card"
