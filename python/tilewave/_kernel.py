"""A user's kernel. The classes mirror the structs of tilewave/kernel.h, which says what each member means."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from . import _native
from ._dispatch import PLAN_CACHE_SIZE, Operator, Request, Settings
from ._layout import Layout, parse_dtype
from ._schema import Schema

PRECISIONS = {None: 0, "tf32": 1}


@dataclasses.dataclass(frozen=True)
class Size:
    """A length that may change from call to call without a compile. The kernel reads it as `args->name`."""

    name: str
    min: int
    max: int


@dataclasses.dataclass(frozen=True)
class Tensor:
    """An array that each call supplies. `sizes` names the size that is an axis's extent: `{-2: "tokens"}`."""

    name: str
    _: dataclasses.KW_ONLY
    is_output: bool = False
    sizes: Mapping[int, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Crew:
    """Waves that run the same code."""

    name: str
    waves: int
    _: dataclasses.KW_ONLY
    copies: int = 1
    registers: int | None = None
    alternates: bool = False
    takes_turns: bool = False
    within: str | None = None


@dataclasses.dataclass(frozen=True)
class Ring:
    """Stages in shared memory, which pass along a route of crews: "LOAD MATH"."""

    name: str
    route: str
    _: dataclasses.KW_ONLY
    stages: int | None = None
    in_lockstep: bool = False


@dataclasses.dataclass(frozen=True)
class Tile:
    """A tile in shared memory or, with `sums`, the way from those to a tensor."""

    name: str
    rows: int | None = None
    columns: int | None = None
    _: dataclasses.KW_ONLY
    tensor: str | None = None
    ring: str | None = None
    dtype: object = None
    count: int = 1
    sums: str | None = None
    reuses: str | None = None
    adds: bool = False
    is_sent: bool = False
    is_clipped: bool = False
    is_direct: bool = False
    strip_rows: int | None = None


@dataclasses.dataclass(frozen=True)
class Sums:
    """A tile of sums, spread over the threads of a crew."""

    name: str
    crew: str
    rows: int
    columns: int
    _: dataclasses.KW_ONLY
    joins_rows: bool = False
    joins_columns: bool = False


@dataclasses.dataclass(frozen=True)
class Product:
    """sums += a * b^T."""

    name: str
    sums: str
    a: str
    b: str


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A persistent schedule over the tiles of an output."""

    out: str
    product: str | None = None
    _: dataclasses.KW_ONLY
    row_blocks: int | None = None
    column_blocks: int | None = None
    parts: int | None = None
    stagger: int | None = None
    deferred: int | None = None


_PARTS = {
    "tensors": Tensor,
    "arguments": str,
    "scalars": str,
    "sizes": Size,
    "crews": Crew,
    "rings": Ring,
    "tiles": Tile,
    "sums": Sums,
    "products": Product,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """C source, or its `Path`, and the names that it uses. The first call with arrays of a new kind compiles it."""

    source: str | Path = dataclasses.field(repr=False)
    tensors: Sequence[Tensor]
    _: dataclasses.KW_ONLY
    file: str | None = None
    constants: Mapping[str, int] = dataclasses.field(default_factory=dict)  # macros
    arguments: Sequence[str] = ()  # integers that each call supplies
    scalars: Sequence[str] = ()  # reals that each call supplies
    sizes: Sequence[Size] = ()
    crews: Sequence[Crew] = ()
    rings: Sequence[Ring] = ()
    tiles: Sequence[Tile] = ()
    sums: Sequence[Sums] = ()
    products: Sequence[Product] = ()
    precision: Literal["tf32"] | None = None
    schedule: Schedule | None = None
    waves: int | None = None
    shared_bytes: int = 0
    workspace_bytes: int = 0
    _operator: "_KernelOperator" = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name, kind in _PARTS.items():
            parts = getattr(self, name)
            if not isinstance(parts, list | tuple) or not all(isinstance(part, kind) for part in parts):
                raise TypeError(f"{name} is {parts!r}, but must be a list of {kind.__name__}")
            object.__setattr__(self, name, tuple(parts))
        if not isinstance(self.schedule, Schedule | None):
            raise TypeError(f"schedule is {self.schedule!r}, but must be a Schedule")
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision is {self.precision!r}, but must be 'tf32' or None")
        if not self.tensors:
            raise ValueError("a kernel needs a tensor, which tells where it runs")
        object.__setattr__(self, "_operator", _KernelOperator(self))

    def __call__(self, *args: Any, blocks: int | None = None, device: str | None = None, **kwargs: Any) -> None:
        """Takes the tensors in order or by name; and by name the arguments, the scalars and sizes of no axis."""
        own = self._operator
        given = own.signature.bind(*args, **kwargs).arguments
        if blocks is not None and _integer("blocks", blocks) < 1:
            raise ValueError(f"blocks is {blocks}, but must be positive")
        integers = tuple(_integer(name, given[name]) for name in own.integers)
        arrays, scalars = tuple(given[name] for name in own.names), {name: given[name] for name in self.scalars}
        own(arrays, scalars, device, (operator.index(blocks or 0), *integers))


def _integer(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    return operator.index(value)


class _PlannedTensor(NamedTuple):
    name: str
    tensor: Layout
    is_output: bool
    sizes: tuple[str | None, ...]


class _Number(NamedTuple):
    name: str
    value: int
    is_constant: bool


def _name_axes(tensor: Tensor, layout: Layout) -> _PlannedTensor:
    names: list[str | None] = [None] * layout.rank
    for axis, name in tensor.sizes.items():
        if not -layout.rank <= axis < layout.rank:
            raise ValueError(f"axis {axis} of {tensor.name} is the size {name}, but it has shape {layout.shape}")
        names[axis] = name
    return _PlannedTensor(tensor.name, layout, tensor.is_output, tuple(names))


def _room(layout: Layout, axis: int, most: int) -> int:
    """How far the axis could grow with these strides. That of an axis with one element tells nothing."""
    extent, step = layout.shape[axis], abs(layout.strides[axis])
    outer = [
        abs(stride) // step
        for other, stride in enumerate(layout.strides)
        if other != axis and layout.shape[other] > 1 and 0 < step <= abs(stride)
    ]
    return extent if extent <= 1 else max(extent, min([most, *outer]))


def _measure(size: Size, tensors: Sequence[_PlannedTensor], given: Mapping[str, int]) -> tuple[int, Size]:
    """The size's value in this call, and the widest range that a plan for the arrays' strides can have."""
    axes = [(it, axis) for it in tensors for axis, name in enumerate(it.sizes) if name == size.name]
    value = axes[0][0].tensor.shape[axes[0][1]] if axes else given[size.name]
    for it, axis in axes:
        if it.tensor.shape[axis] != value:
            raise ValueError(f"{size.name} is {value} in {axes[0][0].name}, but {it.tensor.shape[axis]} in {it.name}")
    if not size.min <= value <= size.max:
        raise ValueError(f"{size.name} is {value}, but its range is {size.min} to {size.max}")
    most = min((_room(it.tensor, axis, size.max) for it, axis in axes), default=size.max)
    return value, Size(size.name, size.min, most)


def _at_largest(it: _PlannedTensor, sizes: Sequence[Size]) -> _PlannedTensor:
    largest: dict[str | None, int] = {size.name: size.max for size in sizes}
    shape = tuple(largest.get(name, extent) for name, extent in zip(it.sizes, it.tensor.shape, strict=True))
    return it._replace(tensor=it.tensor._replace(shape=shape))


class _KernelOperator(Operator):
    """Takes a kernel down the path of every call. Its options are the grid, and then the values of `integers`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        rows = [(it.name, None, "", False, it.is_output, False, False) for it in kernel.tensors]
        super().__init__(Schema("kernel", "", None, rows, ()), self._describe)
        measured = {name for tensor in kernel.tensors for name in tensor.sizes.values()}
        self.integers = (*kernel.arguments, *(size.name for size in kernel.sizes if size.name not in measured))
        keywords = (*self.integers, *kernel.scalars)
        for name in {"blocks", "device"}.intersection((*self.names, *keywords)):
            raise ValueError(f"the name {name!r} is taken by a keyword of every call")
        self.signature = inspect.Signature(
            [inspect.Parameter(it.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for it in kernel.tensors]
            + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in keywords]
        )
        self.constants = tuple(_Number(name, _integer(name, value), True) for name, value in kernel.constants.items())
        self.fields = vars(kernel) | {
            "precision": PRECISIONS[kernel.precision],
            "tiles": tuple(
                it if it.dtype is None else dataclasses.replace(it, dtype=parse_dtype(it.dtype)) for it in kernel.tiles
            ),
        }
        if isinstance(kernel.source, Path):
            self.fields |= {"source": kernel.source.read_text("utf-8-sig"), "file": kernel.file or kernel.source.name}

    def _describe(self, request: Request, blocks: int, *integers: int) -> dict[str, Any]:
        for name, layout in request.operands.items():
            if layout:
                raise TypeError(f"{name} is an array, but must be a number")
        given = dict(zip(self.integers, integers, strict=True))
        tensors = [_name_axes(tensor, request[tensor.name]) for tensor in self.kernel.tensors]
        measured = [_measure(size, tensors, given) for size in self.kernel.sizes]
        sizes = tuple(size for _, size in measured)
        return {
            "tensors": tuple(_at_largest(tensor, sizes) for tensor in tensors),
            "numbers": (*self.constants, *(_Number(name, given[name], False) for name in self.kernel.arguments)),
            "sizes": sizes,
            "run": (blocks, *(value for value, _ in measured)),
        }

    def plan(
        self, device: str, problem: dict[str, Any], plan_settings: Settings
    ) -> tuple[_native.Plan, tuple[int, ...]]:
        return _plan(self, device, plan_settings, problem["tensors"], problem["numbers"], problem["sizes"]), problem[
            "run"
        ]


@functools.lru_cache(maxsize=PLAN_CACHE_SIZE)
def _plan(
    own: _KernelOperator,
    device: str,
    settings: Settings,
    tensors: tuple[_PlannedTensor, ...],
    numbers: tuple[_Number, ...],
    sizes: tuple[Size, ...],
) -> _native.Plan:
    description = SimpleNamespace(**own.fields | {"tensors": tensors, "numbers": numbers, "sizes": sizes})
    return _native.make_kernel_plan(device, description, settings)
