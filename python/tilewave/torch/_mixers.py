"""Switches the Mamba-2 mixers of transformers and mamba-ssm. Each keeps its own code, with our functions in it."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ._causal_conv import causal_conv1d_fn, causal_conv1d_update
from ._library import PLAIN_TYPES, is_eager, is_transformed
from ._mamba import mamba_chunk_scan_combined, selective_state_update
from ._mamba_layer import mamba_split_conv1d_scan_combined

_SCANS = frozenset(("mamba2_chunk_scan", "mamba_chunk_scan_combined"))
_LAYER = "mamba2_split_conv1d_scan_combined"  # transformers goes on without it, if it returns None
_KERNELS: dict[str, Callable[..., Any]] = {
    "mamba2_chunk_scan": mamba_chunk_scan_combined,
    "mamba_chunk_scan_combined": mamba_chunk_scan_combined,
    "mamba2_selective_state_update": selective_state_update,
    "selective_state_update": selective_state_update,
    _LAYER: mamba_split_conv1d_scan_combined,
    "mamba_split_conv1d_scan_combined": mamba_split_conv1d_scan_combined,
    "causal_conv1d_fn": causal_conv1d_fn,
    "causal_conv1d_update": causal_conv1d_update,
}
_METHODS = "forward", "step"
_WHOLE_LAYERS = "ours", "theirs", "none"  # whose function for the whole layer a mixer calls


def _or_theirs(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """A mixer hands its kernels all the model's keywords. What we refuse, such as float64, goes to its own."""
    known = frozenset(inspect.signature(ours).parameters)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        is_plain = all(type(tensor) in PLAIN_TYPES and tensor.dtype is not torch.float64 for tensor in tensors)
        if is_plain and kwargs.get("dilation", 1) == 1 and kwargs.get("activation") in (None, "silu", "swish"):
            try:
                return ours(*args, **{name: kwargs[name] for name in kwargs if name in known})
            except (TypeError, ValueError):  # raised before anything is written
                pass
        return theirs(*args, **kwargs)

    return kernel


def _plain(value: Any) -> Any:
    """Where the `kernels` package is installed, transformers wraps its functions in modules."""
    if isinstance(value, nn.Module):
        return inspect.getclosurevars(type(value).forward).nonlocals.get("func", value)
    return value


def _calls_scan(function: Any, callers: frozenset[Any] = frozenset()) -> bool:
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType) or function in callers:
        return False
    names, scope = function.__code__.co_names, function.__globals__
    named = [_plain(scope.get(name)) for name in names]
    helpers = [value for value in named if getattr(value, "__module__", None) == function.__module__]
    return not _SCANS.isdisjoint(names) or any(_calls_scan(helper, callers | {function}) for helper in helpers)


def _moved(function: Any, home: dict[str, Any], scope: dict[str, Any]) -> Any:
    """A copy of the function, inside copies of its decorators, that has `scope` for its globals in place of `home`."""
    if not isinstance(function, types.FunctionType):
        return function
    closure = function.__closure__
    if closure and (wrapped := getattr(function, "__wrapped__", None)):
        inner = types.CellType(_moved(wrapped, home, scope))
        closure = tuple(inner if cell == types.CellType(wrapped) else cell for cell in closure)
    own_scope = scope if function.__globals__ is home else function.__globals__
    copy = types.FunctionType(function.__code__, own_scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _unfused(*args: Any, **kwargs: Any) -> None:
    return None


def _rebind(method: Callable[..., Any], layer: str) -> Any:
    """The method, in a private copy of its module in which the kernels are ours. `layer` is one of _WHOLE_LAYERS."""
    home = inspect.unwrap(method).__globals__
    scope = dict(home)
    scope |= {name: _moved(_plain(value), home, scope) for name, value in home.items()}
    scope |= {name: _or_theirs(ours, home[name] or ours) for name, ours in _KERNELS.items() if name in home}
    if layer != "ours":
        scope[_LAYER] = home.get(_LAYER) if layer == "theirs" else _unfused
    del scope["__name__"]  # or torch.compile would look the globals up in the original
    return _moved(method, home, scope)


_methods: dict[type, dict[str, dict[str, Callable[..., Any]]]] = {}


def _rebind_methods(kind: type) -> None:
    if kind not in _methods:
        methods = {name: getattr(kind, name) for name in _METHODS if hasattr(kind, name)}
        _methods[kind] = {name: {layer: _rebind(it, layer) for layer in _WHOLE_LAYERS} for name, it in methods.items()}


def _whole_layer(mixer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """That function uses the children's weights and never calls them, masks no padding, and normalises each group.

    Some mixers' own norm spans all groups. Which they get depends on the installed packages, so that stays theirs."""
    norm, groups = getattr(mixer, "norm", None), getattr(mixer, "n_groups", 1)
    if groups > 1 and norm is not None and not (getattr(norm, "group_size", None) or getattr(norm, "n_groups", 1) > 1):
        return "theirs"
    children = [child for child in (mixer.conv1d, norm, getattr(mixer, "out_proj", None)) if child is not None]
    may_fuse = (
        type(children[-1]) is nn.Linear
        and type(mixer.conv1d) is nn.Conv1d
        and not any(it._forward_hooks or it._forward_pre_hooks or it._backward_hooks for it in children)
        and not any("forward" in vars(it) for it in children)
        and not getattr(norm, "norm_before_gate", False)
        and len(args) < 3
        and kwargs.get("attention_mask") is None
    )
    return "ours" if may_fuse else "none"


def _call(name: str, mixer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kind = type(mixer)
    # What cu_seqlens means to transformers is up to the packages that are installed.
    is_unclear = kwargs.get("cu_seqlens") is not None and not hasattr(kind, "step")
    if is_unclear or is_transformed() or not (torch.compiler.is_compiling() or is_eager()):
        return getattr(kind, name)(mixer, *args, **kwargs)
    _rebind_methods(kind)  # if the mixer was unpickled
    return _methods[kind][name][_whole_layer(mixer, args, kwargs)](mixer, *args, **kwargs)


def _owner(mixer: nn.Module) -> nn.Module:
    """DataParallel and copy.copy clone a module by its __dict__, with our functions in it."""
    caller = sys._getframe(2).f_locals.get("self")
    is_clone = isinstance(caller, nn.Module) and getattr(vars(caller).get("forward"), "args", ()) == (mixer,)
    return caller if is_clone and caller is not None else mixer


def _forward(mixer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return _call("forward", mixer if torch.compiler.is_compiling() else _owner(mixer), args, kwargs)


def _step(mixer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return _call("step", mixer if torch.compiler.is_compiling() else _owner(mixer), args, kwargs)


def is_mixer(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("A_log", "dt_bias", "D", "conv1d"))


def switch_mixer(mixer: nn.Module) -> str | None:
    """Returns why it cannot, or None."""
    kind = type(mixer)
    if not _calls_scan(kind.forward):
        return f"its forward does not call {' or '.join(sorted(_SCANS))}; use the drop-ins there"
    if getattr(vars(mixer).get("forward"), "func", _forward) is not _forward:
        return "its forward has been replaced"
    _rebind_methods(kind)
    vars(mixer)["forward"] = functools.partial(_forward, mixer)
    if hasattr(kind, "step"):
        vars(mixer).setdefault("step", functools.partial(_step, mixer))
    return None


def restore_mixer(module: nn.Module) -> None:
    for name in _METHODS:
        if getattr(vars(module).get(name), "func", None) in (_forward, _step):
            delattr(module, name)
