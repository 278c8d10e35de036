"""Turns a module's forward into a graph, but only where the graph provably does all that the forward does.

torch.fx records what happens to tensors, and silently drops or freezes everything else. So each Python function that
a trace enters is read first and must be plain data flow, and the attributes that it could read are watched afterwards.
"""

import builtins
import concurrent.futures
import dis
import gc
import inspect
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn

_TRUSTED_PACKAGES = {"torch", "tilewave", *sys.stdlib_module_names}
_PURE_GLOBALS = (torch, nn, nn.functional, enumerate, len, list, range, reversed, super, tuple, zip, ValueError)
_EFFECTS = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_", "IS_OP")
_GLOBAL_STATE = ("is_", "get_", "set_", "backends")  # as in torch.is_autocast_enabled
_CONSTANTS = (bool, int, float, str, type(None), types.FunctionType, torch.dtype)
_CONTAINERS = (list, dict, set)


class UnprovenError(Exception):
    """Says why a graph could differ from the forward."""


def _is_watchable(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, (*_CONSTANTS, nn.Module)) for item in value)
    if isinstance(value, types.BuiltinFunctionType):  # no frame will show what it does
        return str(value.__module__).startswith("torch")
    return isinstance(value, _CONSTANTS)


class _CodeChecker:
    """A profile function: it sees each frame before the frame runs."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self.modules = modules
        self.attributes_read: set[str] = set()

    def __call__(self, frame: types.FrameType, event: str, _: object) -> None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if event != "call" or package in _TRUSTED_PACKAGES or package.startswith("namedtuple_"):
            return
        code = frame.f_code
        if code.co_exceptiontable:
            raise UnprovenError(f"{code.co_qualname} has a with or try block")
        for name in code.co_freevars:
            if name != "__class__" and not isinstance(frame.f_locals.get(name), nn.Module | fx.Proxy):
                raise UnprovenError(f"{code.co_qualname} uses {name}, from an outer function")
        for instruction in dis.get_instructions(code):
            if fault := self._fault(instruction.opname, instruction.argval, frame.f_globals):
                raise UnprovenError(f"{code.co_qualname} {fault}")

    def _fault(self, operation: str, name: Any, scope: dict[str, Any]) -> str | None:
        if operation.startswith(_EFFECTS):
            return f"does more than compute ({operation})"
        if operation == "LOAD_GLOBAL":
            value = scope.get(name, getattr(builtins, name, None))
            return None if any(value is pure for pure in _PURE_GLOBALS) else f"uses the global {name}"
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and name not in self.attributes_read:
            self.attributes_read.add(name)
            own = [vars(module).get(name) for module in self.modules]
            shared = [getattr(type(module), name, None) for module in self.modules]  # these are not watched
            is_fixed = all(isinstance(value, (*_CONSTANTS, property)) for value in shared)
            if name.startswith(_GLOBAL_STATE) or not is_fixed or not all(map(_is_watchable, own)):
                return f"uses .{name}, which could change unseen"
        return None


class _Proxy(fx.Proxy):
    """fx would record `a += b` as `a = a + b`, which is not the same where a has an alias."""


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


for _function in operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow:
    setattr(_Proxy, f"__{_function.__name__}__", _in_place(_function))


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, is_leaf: Callable[[nn.Module], bool]) -> None:
        super().__init__(autowrap_modules=())
        self.is_leaf, self.entered = is_leaf, list[nn.Module]()

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if not self.is_leaf(m):
            self.entered.append(m)
        return self.is_leaf(m)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


class _Root(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.argument_count = module, argument_count(module)

    def forward(self, inputs: Any) -> Any:
        return type(self.module).forward(self.module, *(inputs[i] for i in range(self.argument_count)))


def argument_count(module: nn.Module) -> int:
    """How many arguments the forward requires. A graph serves only calls that give those, and nothing else."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


class Watch:
    """Notices any change to the modules' mode, hooks, children or other attributes. Their tensors may change."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self.live = [vars(module) for module in dict.fromkeys(modules)]
        self.saved = [{name: self._copy(name, value) for name, value in live.items()} for live in self.live]

    @staticmethod
    def _copy(name: str, value: Any) -> Any:
        return value.copy() if isinstance(value, _CONTAINERS) and name not in ("_parameters", "_buffers") else value

    def is_unchanged(self) -> bool:
        try:
            return self.live == self.saved
        except (RuntimeError, ValueError, fx.proxy.TraceError):  # an attribute is now an array, which == cannot judge
            return False

    def restore(self) -> None:
        for live, saved in zip(self.live, self.saved, strict=True):
            for name, value in saved.items():
                if isinstance(value, list):
                    live[name][:] = value


def trace(module: nn.Module, is_leaf: Callable[[nn.Module], bool]) -> tuple[fx.Graph, list[nn.Module]]:
    """Returns a graph of `forward(inputs)` whose paths start at "module", and the modules that it depends on."""
    root, tracer, checker = _Root(module), _Tracer(is_leaf), _CodeChecker(list(module.modules()))
    watch, random_state = Watch([root, *module.modules()]), torch.get_rng_state()

    def checked_trace() -> fx.Graph:  # in a thread of its own, so that it displaces no profiler
        with torch.no_grad():
            sys.setprofile(checker)
            graph = tracer.trace(root)
        if sys.getprofile() is not checker:  # Python removes a profile function that has raised
            raise UnprovenError("it ran code that could not be checked")
        return graph

    was_collecting = gc.isenabled()
    gc.disable()  # or a stranger's finaliser would be taken for part of the forward
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            graph = pool.submit(checked_trace).result()
        if not watch.is_unchanged() or not torch.equal(random_state, torch.get_rng_state()):
            raise UnprovenError("its forward keeps state, makes tensors of its own or draws random numbers")
    except Exception as error:  # whatever stops a trace, the module is simply not fused
        watch.restore()
        torch.set_rng_state(random_state)
        raise UnprovenError(str(error).partition("\n")[0]) from error
    finally:
        if was_collecting:
            gc.enable()
    were_read = [inner for inner in module.modules() if checker.attributes_read & vars(inner).keys()]
    return graph, [module, *tracer.entered, *were_read]
