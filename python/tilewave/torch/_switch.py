"""Takes over a module's calls through the slot that `Module.compile` uses.

The module's class, methods, hooks and parameters are untouched, so whatever reads it sees a stock module.
"""

import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._C import (
    _is_torch_function_mode_enabled,
    _is_tracing,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch._C._dynamo.eval_frame import (
    _FrameAction,
    _FrameExecStrategy,
    get_eval_frame_callback,
    set_code_exec_strategy,
)
from torch.compiler import is_compiling
from torch.nn.modules import module as _hooks
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ._backend import Backend
from ._callers import calls_only_directly
from ._eager import FUNCTIONS, spelled
from ._eager.core import Outcome, take
from ._eager.products import Convolution
from ._library import is_eager
from ._redirect import redirected

SLOT = "_compiled_call_impl"
_KEPT = "_tilewave_switch"  # copies and pickles drop the slot, but keep this attribute, which fills it again
_LASTING = ("PyTorch is faster", "it has dropout")  # how the refusals start that hold for every call of a kind


def _conv(axes: int, name: str) -> Callable[[Any, Tensor], Outcome | None]:
    def conv(module: Any, x: Tensor) -> Outcome | None:
        if (
            module.padding_mode != "zeros"
            or not _is_stock(module._conv_forward, module)
            or getattr(F, name) not in FUNCTIONS
        ):
            return None
        window = module.stride, module.padding, module.dilation, False, 0, module.groups
        return None if list in map(type, window) else take(Convolution, (x, module.weight, module.bias), axes, *window)

    return conv


# A mode costs microseconds a call, so stock convolutions go straight to their row. None means "through the mode".
_SHORTCUTS: dict[type, Callable[[Any, Tensor], Outcome | None]] = {
    nn.Conv1d: _conv(1, "conv1d"),
    nn.Conv2d: _conv(2, "conv2d"),
    nn.Conv3d: _conv(3, "conv3d"),
}
_STOCK_SCOPES = {id(vars(sys.modules[kind.__module__])) for kind in (*_SHORTCUTS, nn.Linear)}


def _is_bound(method: Any, module: nn.Module) -> bool:
    return type(method) is types.MethodType and method.__self__ is module


def _is_stock(method: Any, module: nn.Module) -> bool:
    return _is_bound(method, module) and id(getattr(method, "__globals__", None)) in _STOCK_SCOPES


def _linear(module: nn.Linear, x: Tensor) -> Tensor:
    """Its forward, without `Module.__getattr__`. That saves about what the switch costs."""
    parameters: Any = module._parameters
    return (
        F.linear(x, parameters["weight"], parameters["bias"])
        if "bias" in parameters and "weight" in parameters
        else module.forward(x)
    )


def _kind_of(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.dtype, x.is_cuda, torch.is_grad_enabled()


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _hooks._global_forward_hooks
        or _hooks._global_forward_pre_hooks
        or _hooks._global_backward_hooks
        or _hooks._global_backward_pre_hooks
    )


class _Mode(TorchFunctionMode):
    def __init__(self, switch: "Switch") -> None:
        self.switch = weakref.proxy(switch)

    def __torch_function__(self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_compiling() or function not in FUNCTIONS:
            return function(*args, **kwargs)
        if all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()):
            outcome = FUNCTIONS[function](*args, **kwargs)
        else:
            outcome = "another mode of PyTorch's is watching it"
        return outcome if self.switch.note(outcome) else function(*args, **kwargs)


def _own_call() -> Callable[..., Any]:
    """Dynamo keeps only a few graphs for a code object, so each model gets its own."""

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return module._call_impl(*args, **kwargs)

    return types.FunctionType(call.__code__.replace(), globals())


class Switch:
    """Stands in for a module's `__call__`.

    With `takes`, the functions that the module calls go to Tilewave. Without, it shields the module from the cost of a
    parent's mode. With `fuses`, the whole call is compiled.
    """

    def __init__(self, module: nn.Module, takes: bool, fuses: bool = False) -> None:
        self.module, self.takes, self.fuses = weakref.ref(module), takes, fuses
        self.mode = _Mode(self) if takes else None
        self.forward = type(module).forward
        self.redirected = redirected(self.forward, self) if takes and calls_only_directly(module) else None
        self.is_linear = type(module) is nn.Linear and _is_stock(module.forward, module)
        self.is_spelled_norm = spelled.spells_rms_norm(self.forward)
        self.backend = Backend() if fuses else None
        self.compiled: Callable[..., Any] | None = None
        self.calls_taken, self.refusal = 0, ""
        self.lost: tuple[Any, ...] = ()  # the latest input for which PyTorch is faster
        vars(module).update({SLOT: self, _KEPT: self})

    def __reduce__(self) -> tuple[Any, ...]:
        module = self.module()
        return (type(None), ()) if module is None else (Switch, (module, self.takes, self.fuses))

    def note(self, outcome: Outcome) -> bool:
        if isinstance(outcome, str):
            self.refusal = outcome
            return False
        self.calls_taken += 1
        return True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self.module()._call_impl(*args, **kwargs)  # type: ignore[union-attr]
        # DataParallel and others clone a module by its __dict__, so only the caller knows which module this is.
        module = sys._getframe(1).f_locals["self"]
        if get_eval_frame_callback():  # a graph break in a compiled model
            return module._call_impl(*args, **kwargs)
        if self.backend and is_eager():
            self.compiled = self.compiled or torch.compile(_own_call(), backend=self.backend)
            return self.compiled(module, *args, **kwargs)
        if not _is_torch_function_mode_enabled():
            return self.run(module, args, kwargs)
        if not isinstance(_get_current_function_mode(), _Mode):
            return self.watch(module, args, kwargs)
        outer = _pop_torch_function_stack()
        try:
            return (self.watch if _is_torch_function_mode_enabled() else self.run)(module, args, kwargs)
        finally:
            _push_on_torch_function_stack(outer)

    def run(self, module: Any, args: Any, kwargs: Any) -> Any:
        """With no mode at work. A module that lost all its calls for this input, or made none, is not watched again."""
        x = args[0] if args else kwargs.get("hidden_states")
        if not self.takes or type(x) is not Tensor or x.is_nested:
            return self.watch(module, args, kwargs)
        is_bare, forward, taken = not (_has_hooks(module) or _is_tracing()), module.forward, self.calls_taken
        is_unpatched = is_bare and _is_bound(forward, module) and forward.__func__ is self.forward
        takes_only_x = len(args) == 1 and not kwargs
        if self.lost and self.lost == _kind_of(x):
            if self.is_linear and is_unpatched and takes_only_x:
                return _linear(module, x)
            return (forward if is_bare else module._call_impl)(*args, **kwargs)
        if self.redirected and is_unpatched:
            outcome = self.redirected(module, *args, **kwargs)
        elif is_bare and takes_only_x and (outcome := self.shortcut(module, forward, x, is_unpatched)) is not None:
            outcome = outcome if self.note(outcome) else forward(x)
        else:
            outcome = self.watch(module, args, kwargs)
        if self.calls_taken == taken and (self.refusal.startswith(_LASTING) or not (taken or self.refusal)):
            self.lost = _kind_of(x)
        return outcome

    def shortcut(self, module: nn.Module, forward: Any, x: Tensor, is_unpatched: bool) -> Outcome | None:
        if self.is_spelled_norm and is_unpatched:
            return spelled.rms_norm(module, x)
        row = _SHORTCUTS.get(type(module))
        return row(module, x) if row and _is_stock(forward, module) else None

    def watch(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if not self.mode:
            return module._call_impl(*args, **kwargs)
        _push_on_torch_function_stack(self.mode)
        try:
            return module._call_impl(*args, **kwargs)
        finally:
            _pop_torch_function_stack()


def switch_of(module: nn.Module) -> Switch | None:
    switch = vars(module).get(SLOT)
    return switch if isinstance(switch, Switch) else None


def remove_switch(module: nn.Module) -> None:
    vars(module).pop(_KEPT, None)
    if switch_of(module):
        del vars(module)[SLOT]


# Where a compiled model runs these after a graph break, Dynamo must not compile them as frames of their own.
for _function in Switch.__call__, _Mode.__torch_function__:
    _inside = _FrameAction.DEFAULT if _function is Switch.__call__ else _FrameAction.SKIP
    set_code_exec_strategy(_function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _inside))
