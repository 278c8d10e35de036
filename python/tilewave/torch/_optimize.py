"""Switches a model to Tilewave in place. Its classes, parameters and state dict stay as they are."""

import dataclasses
import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import _functional
from ._fusion import CONVS, FusedForward, is_fusable
from ._library import is_plain
from ._mixers import is_mixer, switch_mixer
from ._tracing import UnprovenError

_TRANSPOSES = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclasses.dataclass
class Report:
    """What `optimize` did, by module name."""

    switched: dict[str, str] = dataclasses.field(default_factory=dict)  # what now runs on Tilewave
    fused: dict[str, str] = dataclasses.field(default_factory=dict)  # what joins a convolution in inference
    left: dict[str, str] = dataclasses.field(default_factory=dict)  # why not switched, or why not fused across

    def __str__(self) -> str:
        lines = [f"{len(self.switched)} modules switched, {len(self.fused)} of them fused; {len(self.left)} left"]
        for name, what in self.switched.items():
            lines.append(f"  {name or 'the model'}: {what}" + (f" + {self.fused[name]}" if name in self.fused else ""))
        return "\n".join(lines + [f"  {name or 'the model'} is left: {why}" for name, why in self.left.items()])


def _conv_forward(conv: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padding = conv.padding
    if conv.padding_mode != "zeros":
        input, padding = F.pad(input, conv._reversed_padding_repeated_twice, mode=conv.padding_mode), 0
    return _functional.CONVS[len(conv.stride) - 1](
        input, weight, bias, conv.stride, padding, conv.dilation, conv.groups
    )


def _transpose_forward(conv: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
    axes = len(conv.stride)
    extra = conv._output_padding(input, output_size, conv.stride, conv.padding, conv.kernel_size, axes, conv.dilation)
    transpose = _functional.TRANSPOSES[axes - 1]
    return transpose(input, conv.weight, conv.bias, conv.stride, conv.padding, extra, conv.groups, conv.dilation)


def _calls_base(conv: nn.Module) -> bool:
    """Whether every forward in the class's ancestry goes on to the next one, or straight to `_conv_forward`."""
    for kind in type(conv).__mro__:
        names = getattr(getattr(vars(kind).get("forward"), "__code__", None), "co_names", ("forward",))
        if "_conv_forward" in names or "forward" not in names:
            return "_conv_forward" in names
    return False


def _switch_conv(conv: Any, channels_last: bool) -> str | None:
    """Returns why it cannot, or None."""
    if nn.parameter.is_lazy(conv.weight):
        return "it is lazy, and has not run yet"
    if conv.weight.dtype not in _DTYPES or not is_plain(conv.weight):
        return f"its weight is a {type(conv.weight).__name__} of {conv.weight.dtype}"
    name, ours, bases = (
        ("forward", _transpose_forward, _TRANSPOSES) if conv.transposed else ("_conv_forward", _conv_forward, CONVS)
    )
    is_overridden = getattr(type(conv), name) not in [getattr(base, name) for base in bases]
    if is_overridden or (name in vars(conv) and getattr(vars(conv)[name], "func", None) is not ours):
        return f"it has its own {name}"
    if not conv.transposed and not _calls_base(conv):
        return "its forward does not call that of torch.nn"
    setattr(conv, name, functools.partial(ours, conv))
    if channels_last and isinstance(conv.weight, nn.Parameter) and not _functional.is_channels_last(conv.weight):
        conv.weight.data = _functional.to_channels_last(conv.weight.data)
    return None


def _fuse(module: nn.Module, names: dict[nn.Module, str], report: Report) -> None:
    """Fuses across the largest modules that can be traced."""
    if not any(is_fusable(inner) for inner in module.modules() if inner is not module):
        return
    chains = []
    try:
        if "forward" in vars(module):
            raise UnprovenError("its forward has been replaced")
        if type(module).forward is not nn.Module.forward:
            chains = FusedForward(module).install()
    except UnprovenError as error:
        report.left[names[module]] = f"nothing is fused across its parts, as {error}"
    for chain in chains:
        report.fused[names[chain.conv]] = " + ".join(chain.steps)
    if not chains:
        for child in module.children():
            _fuse(child, names, report)


def optimize(model: nn.Module, *, fuse: bool = True, channels_last: bool = True) -> Report:
    """Switches the model's convolutions and Mamba-2 mixers to Tilewave, in place, and reports on each.

    With `fuse`, a convolution takes in the batch norm, residual and activation after it, whenever the model runs in
    eval mode without gradients. With `channels_last`, weights are stored so, and activations then are too.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    report, names = Report(), {module: name for name, module in model.named_modules()}
    in_mixers = {module.conv1d for module in names if is_mixer(module)}
    for module, name in names.items():
        if isinstance(vars(module).get("forward"), FusedForward):
            del module.forward
        if is_mixer(module):
            refusal, what = switch_mixer(module), "SSD and its causal convolution, without gradients"
        elif isinstance(module, CONVS + _TRANSPOSES) and module not in in_mixers:
            refusal, what = _switch_conv(module, channels_last), type(module).__name__
        else:
            continue
        (report.left if refusal else report.switched)[name] = refusal or what
    if fuse:
        _fuse(model, names, report)
    return report
