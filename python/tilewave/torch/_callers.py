"""Finds the modules worth watching: those whose code names a function that we take. A wrong guess costs only speed."""

import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ._eager import FUNCTIONS
from ._eager.spelled import spells_rms_norm

_LIBRARIES = {"torch", "tilewave", *sys.stdlib_module_names}
_NAMES = {id(function): function.__name__ for function in FUNCTIONS}
TABLE = "ALL_ATTENTION_FUNCTIONS"  # of transformers
_IN_TABLE = {"scaled_dot_product_attention", "softmax"}


def _methods(kind: type, name: str) -> list[Any]:
    return [vars(base)[name] for base in kind.__mro__ if name in vars(base) and base is not nn.Module]


def _named(kind: type, function: types.FunctionType, code: types.CodeType) -> Iterator[Any]:
    """The globals and the members of packages that the code loads, and the class's methods that it may."""
    value: Any = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            value = F.scaled_dot_product_attention if step.argval == TABLE else function.__globals__.get(step.argval)
        elif step.opname == "LOAD_DEREF" and function.__closure__:
            value = inspect.getclosurevars(function).nonlocals.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            value = vars(value).get(step.argval) if isinstance(value, types.ModuleType) else None
            yield from () if value is not None else _methods(kind, step.argval)
        else:
            value = None
            yield from _named(kind, function, step.argval) if isinstance(step.argval, types.CodeType) else ()
        is_helper = isinstance(value, types.FunctionType) and str(value.__module__).partition(".")[0] not in _LIBRARIES
        if is_helper or id(value) in _NAMES:
            yield value


def functions_called(module: object) -> list[str]:
    """Those of FUNCTIONS that a module's forward names, itself or through its methods and helpers, or spells out."""
    kind: type = type(module)
    return _functions_called(kind)


@functools.cache
def _functions_called(kind: type) -> list[str]:
    if spells_rms_norm(getattr(kind, "forward", None)):
        return ["rms_norm"]
    found, pending, seen = set(), _methods(kind, "forward")[:1], set()
    for value in pending:
        if id(value) in _NAMES:
            found.add(_NAMES[id(value)])
        elif isinstance(value, types.FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(value)  # type: ignore[arg-type]
            if isinstance(function, types.FunctionType) and function not in seen:
                seen.add(function)
                pending += _named(kind, function, function.__code__)
    return sorted(found)


def _steps(function: Any) -> list[tuple[Any, dis.Instruction]]:
    """Each global that the code loads, and the instruction after it."""
    pairs = itertools.pairwise(dis.get_instructions(function))
    return [(function.__globals__.get(step.argval), after) for step, after in pairs if step.opname == "LOAD_GLOBAL"]


def can_be_copied(function: Any) -> bool:
    """Whether it means the same with a view of its globals, in which stand-ins give the members of packages."""
    if not isinstance(function, types.FunctionType):
        return False
    if inner := getattr(function, "__wrapped__", None):  # other decorators may compile what they wrap
        is_known = str(function.__globals__.get("__name__")).partition(".")[0] in ("transformers", "kernels")
        return (
            is_known
            and any(cell.cell_contents is inner for cell in function.__closure__ or ())
            and can_be_copied(inner)
        )
    for step in dis.get_instructions(function):
        if isinstance(step.argval, types.CodeType) or step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            return False
    stood_for = torch, nn, F, function.__globals__.get(TABLE, torch)
    uses = {after.opname for value, after in _steps(function) if any(value is each for each in stood_for)}
    return "globals" not in function.__code__.co_names and uses <= {"LOAD_ATTR", "LOAD_METHOD"}


def calls_only_directly(module: object) -> bool:
    """Whether its forward itself names them all: as members of torch.F, or through the TABLE."""
    kind: type = type(module)
    return _calls_only_directly(kind)


@functools.cache
def _calls_only_directly(kind: type) -> bool:
    forward = inspect.getattr_static(kind, "forward")
    if not can_be_copied(forward):
        return False
    forward = inspect.unwrap(forward)
    direct = {after.argval for value, after in _steps(forward) if value is F}
    return (direct | (_IN_TABLE if TABLE in forward.__code__.co_names else set())).issuperset(_functions_called(kind))
