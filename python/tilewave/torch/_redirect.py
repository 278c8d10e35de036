"""Copies a module's forward, with a view of its globals in which torch.nn.functional is ours.

That does what a function mode does, for just those calls; a mode costs microseconds on every call of PyTorch's.
"""

import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._C import _is_torch_function_mode_enabled

from ._callers import TABLE, can_be_copied
from ._eager import FUNCTIONS


class _Functional:
    def __init__(self, switch: Any) -> None:
        self._switch = weakref.proxy(switch)

    def __getattr__(self, name: str) -> Any:
        theirs, switch = getattr(F, name), self._switch
        if not (callable(theirs) and theirs in FUNCTIONS):
            return theirs

        def function(*args: Any, **kwargs: Any) -> Any:
            now = getattr(F, name)
            is_ours = now is theirs and not _is_torch_function_mode_enabled()
            if is_ours and switch.note(outcome := FUNCTIONS[theirs](*args, **kwargs)):
                return outcome
            return now(*args, **kwargs)

        setattr(self, name, function)
        return function


class _Package:
    """A package, but for some members."""

    def __init__(self, package: types.ModuleType, **members: Any) -> None:
        vars(self).update(members, _package=package)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._package, name)


class _Table:
    """transformers' attention functions, which come out as copies too."""

    def __init__(self, table: Any, functional: _Functional) -> None:
        nn = _Package(torch.nn, functional=functional)
        self._table, self._stand_ins = table, {id(F): functional, id(torch.nn): nn, id(torch): _Package(torch, nn=nn)}
        self._copies: dict[Any, Any] = {}

    def _copy_of(self, function: Any) -> Any:
        if not isinstance(function, types.FunctionType):
            return function
        if function not in self._copies:
            self._copies[function] = _copy(function, self._stand_ins) if can_be_copied(function) else function
        return self._copies[function]

    def get_interface(self, *args: Any, **kwargs: Any) -> Any:
        return self._copy_of(self._table.get_interface(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)


class _Scope(dict[str, Any]):
    """A live view of a function's globals."""

    def __init__(self, home: dict[str, Any], stand_ins: dict[int, Any]) -> None:
        super().__init__({name: value for name, value in home.items() if name.startswith("__")})
        self.home, self.stand_ins = home, stand_ins

    def __missing__(self, name: str) -> Any:
        value = self.home[name]
        return self.stand_ins.get(id(value), value)


def _copy(function: Any, stand_ins: dict[int, Any]) -> Callable[..., Any]:
    """A decorator's wrapper keeps its globals, and calls a copy."""
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        cells = tuple(
            types.CellType(_copy(inner, stand_ins)) if cell.cell_contents is inner else cell for cell in cells
        )
    else:
        scope = _Scope(scope, stand_ins)
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def redirected(forward: Any, switch: Any) -> Callable[..., Any]:
    """The switch notes what becomes of each call."""
    functional, table = _Functional(switch), inspect.unwrap(forward).__globals__.get(TABLE)
    return _copy(forward, {id(F): functional} | ({} if table is None else {id(table): _Table(table, functional)}))
