"""Switches the Mamba-2 mixers of transformers. A mixer keeps its own code; only the functions it names are ours."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tilewave

from ._library import PLAIN_TYPES, is_eager, is_transformed, may_skip_dispatcher
from ._mamba import mamba_chunk_scan_combined, selective_state_update

_SCAN = "mamba2_chunk_scan"


def _or_theirs(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """A mixer hands its kernels all the model's keywords. What we refuse, such as float64, goes to its own."""
    known = frozenset(inspect.signature(ours).parameters)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if all(type(tensor) in PLAIN_TYPES and tensor.dtype is not torch.float64 for tensor in tensors):
            try:
                return ours(*args, **{name: kwargs[name] for name in kwargs if name in known})
            except (TypeError, ValueError):  # raised before anything is written
                pass
        return theirs(*args, **kwargs)

    return kernel


def _causal_conv(
    theirs: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None = None, **keywords: Any
) -> Tensor:
    """One kernel in place of a transposition, the depthwise convolution and its activation."""
    is_ordinary = keywords.get("activation") in ("silu", "swish") and keywords.get("dilation", 1) == 1
    is_packed = keywords.get("seq_idx") is not None
    if not is_ordinary or is_packed or x.dtype != weight.dtype or not may_skip_dispatcher(x, weight, bias):
        return theirs(x, weight, bias, **keywords)
    batch, channels, length = x.shape
    return tilewave.conv(
        x,
        weight[:, None],
        padding=((weight.shape[1] - 1, 0),),
        groups=channels,
        epilogue="silu(acc)" if bias is None else "silu(acc + bias)",
        operands=None if bias is None else {"bias": bias},
        out=x.new_empty(batch, length, channels).mT,
    )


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
    return _SCAN in names or any(_calls_scan(helper, callers | {function}) for helper in helpers)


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


def _rebind(forward: Callable[..., Any]) -> Any:
    """The forward, in a private copy of its module in which the kernels are ours."""
    home = inspect.unwrap(forward).__globals__
    scope = dict(home)
    scope |= {name: _moved(_plain(value), home, scope) for name, value in home.items()}
    for name, ours in (_SCAN, mamba_chunk_scan_combined), ("mamba2_selective_state_update", selective_state_update):
        scope[name] = _or_theirs(ours, home.get(name, ours))
    scope["causal_conv1d_fn"] = functools.partial(_causal_conv, home.get("causal_conv1d_fn"))
    del scope["__name__"]  # or torch.compile would look the globals up in the original
    return _moved(forward, home, scope)


_forwards: dict[type, Callable[..., Any]] = {}


def _forward(mixer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    is_compiling = torch.compiler.is_compiling()
    if not is_compiling:  # DataParallel and copy.copy clone a module by its __dict__, with this function in it
        caller = sys._getframe(1).f_locals.get("self")
        if isinstance(caller, nn.Module) and getattr(vars(caller).get("forward"), "args", ()) == (mixer,):
            mixer = caller
    kind = type(mixer)
    is_packed = kwargs.get("cu_seqlens") is not None  # what that means is up to the packages that are installed
    if torch.is_grad_enabled() or is_packed or is_transformed() or not (is_compiling or is_eager()):
        return kind.forward(mixer, *args, **kwargs)
    if kind not in _forwards:  # the mixer was unpickled
        _forwards[kind] = _rebind(kind.forward)
    return _forwards[kind](mixer, *args, **kwargs)


def is_mixer(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("A_log", "dt_bias", "D", "conv1d"))


def switch_mixer(mixer: nn.Module) -> str | None:
    """Returns why it cannot, or None."""
    kind = type(mixer)
    if not _calls_scan(kind.forward):
        return f"its forward does not call transformers' {_SCAN}; use tilewave.torch.mamba_chunk_scan_combined there"
    if getattr(vars(mixer).get("forward"), "func", _forward) is not _forward:
        return "its forward has been replaced"
    _forwards[kind] = _forwards.get(kind) or _rebind(kind.forward)
    mixer.forward = functools.partial(_forward, mixer)
    return None


def restore_mixer(module: nn.Module) -> None:
    if getattr(vars(module).get("forward"), "func", None) is _forward:
        del module.forward
