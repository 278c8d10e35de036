"""The path of every call: open the arrays, find the plan for their signature, run it."""

import contextvars
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from . import _native, _ranges
from ._frameworks import ABSENT, DLPACK_DEVICES, FRAMEWORKS, SCALAR, Allocator, Framework
from ._layout import DTYPES_BY_CODE, Layout, parse_dtype
from ._schema import SCHEMAS, Schema

PLAN_CACHE_SIZE = 2048
WORKSPACE_ALIGNMENT = 256

Array = TypeVar("Array")


@dataclasses.dataclass
class Request:
    """A call's arrays, as an operator sees them while it describes its problem."""

    schema: Schema
    arrays: dict[str, Layout]  # those that were given
    operands: dict[str, Layout | None]  # None is a scalar
    framework: Framework
    home: str  # the device that the arrays are on
    new_arrays: dict[str, Layout] = dataclasses.field(default_factory=dict)
    zeroed: set[str] = dataclasses.field(default_factory=set)  # the new arrays that must start as zeros

    def __getitem__(self, name: str) -> Layout:
        if name not in self.arrays:
            raise TypeError(f"{name} is None, but must be an array")
        return self.arrays[name]

    def output(
        self,
        name: str,
        shape: Sequence[int],
        default_dtype: str,
        dtype: object = None,
        order: Sequence[int] | None = None,
        is_partly_written: bool = False,
    ) -> Layout:
        """The caller's array for this output, or else a new one: axes in `order`, and zeros where no kernel writes."""
        given = self.arrays.get(name)
        wanted_dtype = None if dtype is None else parse_dtype(dtype)
        if given is None:
            order = order if self.framework.has_strides else None
            self.new_arrays[name] = Layout.packed(wanted_dtype or default_dtype, shape, order)
            if is_partly_written:
                self.zeroed.add(name)
            return self.new_arrays[name]
        if given.shape != tuple(shape):
            raise ValueError(f"{name} has shape {given.shape}, but the result has {tuple(shape)}")
        if wanted_dtype not in (None, given.dtype):
            raise ValueError(f"{name} has dtype {given.dtype}, but out_dtype is {wanted_dtype}")
        return given

    def complete(self, problem: dict[str, Any], *results: str) -> dict[str, Any]:
        """The problem with each of these results: the caller's, or else a new one as the schema describes it."""
        new = [name for name in results if name not in problem]
        for name, (layout, _) in self.schema.complete(problem, new).items() if new else ():
            if name in new:
                has_strides = self.framework.has_strides
                self.new_arrays[name] = layout if has_strides else Layout.packed(layout.dtype, layout.shape)
        self.zeroed.update(name for name in new if self.schema.tensors[name].has_holes)
        return problem | {name: self.new_arrays[name] for name in new}


class Operator:
    """One of the C API's operators. `describe(request, *options)` returns the fields of its problem."""

    def __init__(self, schema: str | Schema, describe: Callable[..., dict[str, Any]]) -> None:
        self.schema, self.describe = SCHEMAS[schema] if isinstance(schema, str) else schema, describe
        self.names = tuple(self.schema.tensors)
        self.written = sum(tensor.is_output << place for place, tensor in enumerate(self.schema.tensors.values()))

    def __call__(
        self,
        arrays: tuple[Any, ...],
        operands: dict[str, Any] | None,
        device: str | None,
        options: tuple[Any, ...],
        assigned: frozenset[str] = frozenset(),
    ) -> tuple[Any, ...]:
        """Takes an array or None for each of the schema's tensors, and returns those that are outputs."""
        call = _native.open_call(self.names, self.written, arrays, operands, assigned)
        try:
            hash(options)
        except TypeError:
            options = _freeze(options)
        key = (self, call.signature, tuple(operands) if operands else (), device, settings.get(), options)
        if intercept := interceptor.get():
            key = intercept(key)
        return call.run(*prepare(*key))

    def plan(
        self, device: str, problem: dict[str, Any], plan_settings: "Settings"
    ) -> tuple[_native.Plan, tuple[int | None, ...]]:
        """A plan that serves the problem, and the sizes to run it with."""
        shared = _ranges.find_plan(self.schema, device, problem) if plan_settings == _DEFAULT_SETTINGS else None
        return shared or (_native.make_plan(self.schema.name, device, problem, plan_settings), ())


def _freeze(value: Any) -> Any:
    """Makes options such as `stride=[2, 2]` hashable. A dict becomes its items."""
    if isinstance(value, dict):
        value = tuple(value.items())
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


class Settings(NamedTuple):
    instance: str | None = None
    max_sms: int | None = None
    max_workspace: int | None = None
    no_compile: bool | None = None
    batch_invariant: bool | None = None


class _Prepared(NamedTuple):
    plan: _native.Plan
    allocators: tuple[Allocator | None, ...]  # for each array, then the workspace
    find_stream: Callable[[], int] | None
    sizes: tuple[int | None, ...]  # for each of the schema's ranges, if the plan has any


class _Argument(NamedTuple):
    framework: int
    device: str = ""
    layout: Layout | None = None


_DEFAULT_SETTINGS = Settings()
settings = contextvars.ContextVar("tilewave.settings", default=_DEFAULT_SETTINGS)

# While set, it sees each call before it is planned: it takes the arguments of `prepare`, and returns those to run with.
Interceptor: TypeAlias = Callable[[tuple[Any, ...]], tuple[Any, ...]]
interceptor = contextvars.ContextVar[Interceptor | None]("tilewave.interceptor", default=None)


def _decode(signature: bytes) -> Iterator[_Argument]:
    words = iter(memoryview(signature).cast("q"))
    for framework in words:
        if framework in (ABSENT, SCALAR):
            yield _Argument(framework)
            continue
        device_type, ordinal, dtype, alignment, rank = itertools.islice(words, 5)
        shape, strides = tuple(itertools.islice(words, rank)), tuple(itertools.islice(words, rank))
        kind = DLPACK_DEVICES[device_type]
        device = kind if kind == "cpu" else f"{kind}:{ordinal}"
        yield _Argument(framework, device, Layout(DTYPES_BY_CODE[dtype], shape, strides, alignment))


def _check_arguments(arrays: dict[str, _Argument], operands: dict[str, _Argument]) -> _Argument:
    """Returns the first array, whose framework and device the call follows."""
    first_name, first = next(iter(arrays.items()))
    for name, argument in arrays.items():
        if argument.framework == SCALAR or first.framework == ABSENT:
            raise TypeError(f"{name} is {'None' if first.framework == ABSENT else 'a number'}, but must be an array")
    for name, argument in operands.items():
        if argument.framework == ABSENT:
            raise TypeError(f"operand {name} is None, but must be an array or a number")
    for name, argument in (*arrays.items(), *operands.items()):
        if argument.layout and argument.device != first.device:
            raise ValueError(f"{name} is on {argument.device}, but {first_name} is on {first.device}")
        if argument.layout and argument.framework != first.framework and first.device != "cpu":
            raise TypeError(f"{name} and {first_name} are GPU arrays of two libraries, whose streams may differ")
    return first


def _choose_device(wanted: str | None, home: str) -> str:
    if wanted is None or (wanted := str(wanted)) in ("auto", home, home.partition(":")[0]):
        return home
    if wanted.startswith(("sim:", "offline:") if home == "cpu" else f"{home}:"):
        return wanted
    if wanted.partition(":")[0] not in (*DLPACK_DEVICES.values(), "sim"):
        raise ValueError(f"device is {wanted!r}, but must be cpu, cuda[:N], hip[:N], sim:ARCH or offline:ARCH")
    raise ValueError(f"device is {wanted!r}, but the arrays are on {home}, and they are never copied")


def _describe(
    operator: Operator, signature: bytes, operand_names: tuple[str, ...], options: tuple[Any, ...]
) -> tuple[Request, dict[str, Any]]:
    arguments = _decode(signature)
    arrays = dict(zip(operator.names, arguments, strict=False))
    operands = dict(zip(operand_names, arguments, strict=True))
    first = _check_arguments(arrays, operands)
    request = Request(
        operator.schema,
        {name: argument.layout for name, argument in arrays.items() if argument.layout},
        {name: argument.layout for name, argument in operands.items()},
        FRAMEWORKS[first.framework],
        first.device,
    )
    return request, operator.describe(request, *options)


@functools.lru_cache(maxsize=PLAN_CACHE_SIZE)
def prepare(
    operator: Operator,
    signature: bytes,
    operand_names: tuple[str, ...],
    device: str | None,
    plan_settings: Settings,
    options: tuple[Any, ...],
) -> _Prepared:
    request, problem = _describe(operator, signature, operand_names, options)
    plan, sizes = operator.plan(_choose_device(device, request.home), problem, plan_settings)
    workspace = Layout.packed("i8", [plan.workspace_size + WORKSPACE_ALIGNMENT - 1]) if plan.workspace_size else None
    new_arrays = [
        *((request.new_arrays.get(name), name in request.zeroed) for name in operator.names),
        (workspace, False),
    ]
    return _Prepared(
        plan,
        tuple(
            request.framework.allocator(layout, request.home, zeroed) if layout else None
            for layout, zeroed in new_arrays
        ),
        None if request.home == "cpu" else request.framework.stream_finder(request.home),
        sizes,
    )
