"""Undoes a trial call: puts back the arrays, modules and optimizers that it could reach."""

import collections
import contextlib
import functools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ._frameworks import is_instance

Undo: TypeAlias = Callable[[], object]

_CONTAINERS = (dict, list, set, collections.deque)
# Their objects mirror state that lives in C++ or in other processes, so half of it must not be put back.
_OPAQUE = ("torch.distributed.", "torch.nn.parallel.", "torch.jit.", "torch._", "tilewave.")


def _is_array(value: object) -> bool:
    return any(is_instance(value, *kind) for kind in (("torch", "Tensor"), ("numpy", "ndarray"), ("cupy", "ndarray")))


def _is_object(value: object) -> bool:
    """Whether it is an instance whose attributes may be a model's state, which a logger's or a thread's are not."""
    home = type(value).__module__ or ""
    is_foreign = home.partition(".")[0] in sys.stdlib_module_names or home.startswith(_OPAQUE)
    return isinstance(value, types.SimpleNamespace) or (
        hasattr(value, "__dict__") and not (is_foreign or isinstance(value, type | types.ModuleType))
    )


def _named_by(function: types.FunctionType) -> Iterator[object]:
    """A function's defaults, closure and globals. Of other modules' functions it names none."""
    yield function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for value in map(function.__globals__.get, code.co_names):
            if not isinstance(value, types.FunctionType) or value.__globals__ is function.__globals__:
                yield value


def _parts(value: Any, is_owned: bool) -> tuple[Iterable[object], bool]:
    """What a value refers to, and whether an object owns it. A list that only a function names is a log, and stays."""
    if _is_array(value):
        return (), is_owned
    if isinstance(value, (*_CONTAINERS, tuple)):
        return list(value.values() if isinstance(value, dict) else value), is_owned
    if isinstance(value, functools.partial):
        return (value.func, value.args, value.keywords), False
    if isinstance(value, types.MethodType):
        return (value.__self__, value.__func__), False
    if isinstance(value, types.FunctionType):
        return () if is_owned or (value.__module__ or "").startswith("tilewave.") else _named_by(value), False
    if _is_object(value):
        return [vars(value)], True
    if is_instance(value, "torch.nn", "Module"):
        is_sharded = type(value).__module__.startswith("torch.distributed.")  # it swaps its children's parameters
        return [*value.parameters(), *value.buffers(), *(() if is_sharded else value.children())], True
    return (), True


def _reach(root: object, is_owned: bool = False) -> Iterator[tuple[Any, bool]]:
    seen, pending = {}, [(root, is_owned)]
    while pending:
        value, is_owned = pending.pop()
        if (id(value), is_owned) not in seen:
            seen[id(value), is_owned] = value  # kept, so that its id is not reused
            yield value, is_owned
            parts, owns_parts = _parts(value, is_owned)
            pending += [(part, owns_parts) for part in parts]


def _save_tensor(tensor: Any) -> Undo:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
        return lambda: None
    data, grad = tensor.data, tensor.grad if tensor.is_leaf else None
    is_plain = type(data) is torch.Tensor
    free, total = torch.cuda.mem_get_info(data.device) if data.is_cuda else (1, 1)
    copy = data.cpu() if is_plain and free - data.nbytes < total / 2 and data.is_cuda else data.clone()
    undo_grad = None if grad is None else _save_tensor(grad)

    def undo() -> None:
        with torch.inference_mode(data.is_inference()), torch.no_grad():
            if is_plain and not tensor.is_set_to(data):
                tensor.data = data
            old = copy.to(data.device)
            if not (data.equal(old) or ((data == old) | (data != data) & (old != old)).all()):  # it may be read-only
                data.copy_(old)
        if tensor.is_leaf and tensor.grad is not grad:
            tensor.grad = grad
        if undo_grad:
            undo_grad()

    return undo


def _save_array(array: Any) -> Undo:
    if is_instance(array, "torch", "Tensor"):
        return _save_tensor(array)
    if not getattr(array.flags, "writeable", True):
        return lambda: None
    return functools.partial(array.__setitem__, ..., array.copy())


def _save_container(container: Any) -> Undo:
    def contents() -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else list(container)

    before, items = contents(), dict(container) if isinstance(container, dict) else list(container)

    def undo() -> None:
        if list(map(id, contents())) != list(map(id, before)):
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(items)

    return undo


def _holds_state(value: object) -> bool:
    return any(_is_array(part) or is_instance(part, "torch.nn", "Module") for part, _ in _reach(value, True))


def _own_containers(value: object) -> Iterator[object]:
    """An object's attributes, and the containers among them, down to the next object."""
    pending: list[Any] = [vars(value)]
    seen = set()
    for item in pending:
        if isinstance(item, (*_CONTAINERS, tuple)) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
            if not isinstance(item, tuple):
                yield item


def _save_object(value: Any) -> Undo:
    if is_instance(value, "torch.nn.modules.lazy", "LazyModuleMixin"):  # its first call changes its class for good
        return lambda: None
    undos = [_save_container(container) for container in _own_containers(value)]
    return lambda: _holds_state(value) and [undo() for undo in undos]


def _save_generators() -> Iterator[Undo]:
    yield functools.partial(random.setstate, random.getstate())
    if numpy_random := sys.modules.get("numpy.random"):
        yield functools.partial(numpy_random.set_state, numpy_random.get_state())
    if torch := sys.modules.get("torch"):
        yield functools.partial(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            yield functools.partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())


@contextlib.contextmanager
def preserved(*roots: object) -> Iterator[None]:
    """On leaving, the random generators, and what the roots refer to, are as they were on entering."""
    with contextlib.ExitStack() as stack:
        for undo in _save_generators():
            stack.callback(undo)
        for value in {id(value): value for value, _ in _reach(roots)}.values():
            if _is_array(value):
                stack.callback(_save_array(value))
            elif is_instance(value, "torch", "Generator"):
                stack.callback(value.set_state, value.get_state())
            elif _is_object(value):
                stack.callback(_save_object(value))
        yield
