"""Switches the Mamba-2 mixers of transformers. A mixer keeps its own code; only the functions it names are ours."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tilewave

from ._library import may_skip_dispatcher
from ._mamba import mamba_chunk_scan_combined, selective_state_update

_SCAN = "mamba2_chunk_scan"


def _known_keywords_only(function: Callable[..., Any]) -> Callable[..., Any]:
    """A mixer hands its kernels all the model's keywords."""
    known = frozenset(inspect.signature(function).parameters)
    return lambda *args, **kwargs: function(*args, **{name: kwargs[name] for name in kwargs if name in known})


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
    scope[_SCAN] = _known_keywords_only(mamba_chunk_scan_combined)
    scope["mamba2_selective_state_update"] = _known_keywords_only(selective_state_update)
    scope["causal_conv1d_fn"] = functools.partial(_causal_conv, home.get("causal_conv1d_fn"))
    del scope["__name__"]  # or torch.compile would look the globals up in the original
    return _moved(forward, home, scope)


_forwards: dict[type, Callable[..., Any]] = {}


def _forward(mixer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    kind = type(mixer)
    if torch.is_grad_enabled():  # SSD has no backward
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
