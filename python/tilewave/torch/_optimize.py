"""Switches a model to Tilewave in place, and back."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ._callers import calls_only_directly, functions_called
from ._library import PLAIN_TYPES
from ._mixers import is_mixer, restore_mixer, switch_mixer
from ._policy import unfit
from ._report import Entry, Report
from ._switch import SLOT, Switch, remove_switch, switch_of

_LAYERS = (nn.Linear, nn.modules.conv._ConvNd)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_STRIDES = "_tilewave_strides"  # of a module's tensors, before channels_last


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        if not nn.parameter.is_lazy(tensor) and tensor.layout is torch.strided:
            yield name, tensor


def _to_channels_last(model: nn.Module) -> None:
    for module in model.modules():
        if strides := {name: tensor.stride() for name, tensor in _own_tensors(module) if tensor.ndim in _FORMATS}:
            vars(module).setdefault(_STRIDES, strides)

    def convert(tensor: Tensor) -> Tensor:
        is_image = not nn.parameter.is_lazy(tensor) and tensor.ndim in _FORMATS
        return tensor.to(memory_format=_FORMATS[tensor.ndim]) if is_image else tensor

    model._apply(convert)


def _restore_strides(module: nn.Module) -> None:
    strides = vars(module).pop(_STRIDES, {})
    for name, tensor in _own_tensors(module):
        if len(strides.get(name, ())) == tensor.ndim > 0:
            order = sorted(range(tensor.ndim), key=lambda axis: (-strides[name][axis], tensor.shape[axis] == 1))
            for part in filter(torch.is_tensor, (tensor, tensor.grad)):
                assert part is not None
                part.data = torch.empty_permuted(part.shape, order, dtype=part.dtype, device=part.device).copy_(
                    part.data
                )


def _called_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _called_children(child)
        else:
            yield child


def _foreseen_refusal(module: nn.Module, switch: Switch | None) -> str | None:
    """What can be told before any call."""
    if not functions_called(module):
        return "its forward calls no function that Tilewave has"
    if switch is None:
        return "it is compiled" if vars(module).get(SLOT) else "it has been restored"
    if "forward" in vars(module):
        return "its forward has been replaced"
    weights = [module._parameters.get(name) for name in ("weight", "bias")] if isinstance(module, _LAYERS) else [None]
    if weights[0] is None:
        return None
    if nn.parameter.is_lazy(weights[0]):
        return "it is lazy, and has not run yet"
    return unfit(*weights) if type(weights[0]) in PLAIN_TYPES else f"its weight is a {type(weights[0]).__name__}"


def _entries(model: nn.Module, mixers: dict[nn.Module, str | None]) -> Iterator[Entry]:
    switches = {module: switch_of(module) for module in model.modules()}
    root = switches[model]
    compiled = root.backend.entries if root and root.backend else {}
    in_graphs = {entry.module for entry in compiled}
    yield from compiled
    has_run = bool(compiled) or any(switch and (switch.calls_taken or switch.refusal) for switch in switches.values())
    lenders: set[object] = {module.out_proj for module in switches if isinstance(module, nn.MultiheadAttention)}
    lenders |= {mixer._modules.get("out_proj") for mixer, refusal in mixers.items() if not refusal and has_run}
    in_mixers = {mixer.conv1d for mixer, refusal in mixers.items() if not refusal}
    for name, module in model.named_modules():
        switch = switches[module]
        if module in mixers:
            yield Entry(name, "SSD and its causal convolution", refusal=mixers[module] or "")
        elif (
            module not in in_mixers
            and name not in in_graphs
            and (isinstance(module, _LAYERS) or (switch and switch.takes))
        ):
            what = type(module).__name__ if isinstance(module, _LAYERS) else ", ".join(functions_called(module))
            if switch and (switch.calls_taken or switch.refusal):
                refusal = "" if switch.calls_taken else switch.refusal
            elif compiled and not isinstance(module, _LAYERS):  # a graph has only the pointwise work that it comes to
                continue
            elif module in lenders:
                refusal = "its parent uses its weights, and never calls it"
            else:
                refusal = _foreseen_refusal(module, switch) or ("no call has reached it" if has_run else "")
            yield Entry(name, what, refusal=refusal)


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")


def optimize(model: nn.Module, *, fuse: bool = False, channels_last: bool = False) -> Report:
    """Runs the model's products, norms, pooling and Mamba-2 mixers on Tilewave, and changes nothing but its speed.

    `fuse` also compiles the model in place, with the backend "tilewave". `channels_last` stores its 4-D and 5-D tensors
    so, as `model.to(memory_format=...)` does.
    """
    _check(model)
    if channels_last:
        _to_channels_last(model)
    free = [module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)]
    for module in free:
        remove_switch(module)
    free = [module for module in free if not vars(module).get(SLOT)]
    mixers = {module: switch_mixer(module) for module in free if is_mixer(module)}
    takers = {module for module in free if module not in mixers and functions_called(module)}
    shielded = {child for module in takers if not calls_only_directly(module) for child in _called_children(module)}
    for module in free:
        if module in takers or module in shielded or (fuse and module is model):
            Switch(module, takes=module in takers, fuses=fuse and module is model)
    return Report(functools.partial(_entries, model, mixers))


def restore(model: nn.Module) -> None:
    """Undoes `optimize`, whatever its options were."""
    _check(model)
    for module in model.modules():
        remove_switch(module)
        restore_mixer(module)
        _restore_strides(module)


# Models that release 0.1 pickled name these two. They open as stock modules.


def _conv_forward(conv: Any, *args: Any, **kwargs: Any) -> Any:
    return type(conv)._conv_forward(conv, *args, **kwargs)


def _transpose_forward(conv: Any, *args: Any, **kwargs: Any) -> Any:
    return type(conv).forward(conv, *args, **kwargs)
