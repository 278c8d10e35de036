"""Drop-in replacements for mamba-ssm's gated RMS norm."""

from typing import Any

import torch
from torch import Tensor, nn

import tilewave

from . import _library
from ._eager.drop_ins import rms_norm
from ._library import readable
from ._operators import OPERATORS

_ARGUMENTS = "Tensor x, Tensor z, Tensor weight, float eps, int group_size, bool norm_before_gate"


def _lines(tensor: Tensor, group_size: int) -> Tensor:
    return readable(tensor).reshape(tensor.shape[:-1].numel(), tensor.shape[-1] // group_size, group_size)  # type: ignore[no-any-return]


def _run(x: Tensor, z: Tensor, weight: Tensor, eps: float, group_size: int, norm_before_gate: bool) -> Tensor:
    out, weight = x.new_empty(x.shape), _lines(weight, group_size)[0]
    is_grouped = len(weight) > 1  # the norm's own weight is the same for every line
    factors = ["acc", *["w"] * is_grouped, *["silu(z)"] * norm_before_gate]
    tilewave.rms_norm(
        _lines(x, group_size),
        None if is_grouped else weight[0],
        eps=eps,
        prologue=None if norm_before_gate else "x * silu(z)",
        epilogue=" * ".join(factors) if len(factors) > 1 else None,
        operands={"z": _lines(z, group_size)} | ({"w": weight} if is_grouped else {}),
        out=_lines(out, group_size),
    )
    return out


def gradients_into(results: dict[str, Tensor], dout: Tensor, *arguments: Any) -> Tensor:
    """Writes `dx`, `dz` and perhaps `out`, whose rows must be evenly spaced, and returns the weight's gradient."""
    x, z, weight, eps, group_size, norm_before_gate = arguments
    dweight: Tensor = weight.new_empty(weight.shape)
    tilewave.gated_norm_backward(
        *(_lines(tensor, group_size) for tensor in (dout, x, z)),
        _lines(weight, group_size)[0],
        dweight=_lines(dweight, group_size)[0],
        eps=eps,
        norm_before_gate=norm_before_gate,
        **{name: _lines(result, group_size) for name, result in results.items()},
    )
    return dweight


def _gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    (x, z, weight), (eps, group_size, norm_before_gate) = ctx.saved_tensors, ctx.settings
    lines = [tensor.reshape(-1, len(weight) // group_size, group_size) for tensor in (dout, x, z, weight)]
    found = OPERATORS["gated_norm_backward"](*lines[:3], lines[3][0], eps=eps, norm_before_gate=norm_before_gate)
    return *(each.reshape(like.shape) for each, like in zip(found, (x, z, weight), strict=True)), None, None, None


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.settings = inputs[3:]


normalize = _library._define(f"gated_norm({_ARGUMENTS}) -> Tensor", _run, lambda x, *others: x.new_empty(x.shape))
torch.library.register_autograd("tilewave::gated_norm", _gradients, setup_context=_remember, lib=_library._library)


def rmsnorm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    """As the function in mamba-ssm's `layernorm_gated`: norm(x) * silu(z), or without the flag norm(x * silu(z))."""
    channels = x.shape[-1]
    size = channels if group_size is None else group_size
    if size <= 0 or channels % size or weight.shape != (channels,):
        raise ValueError(f"x has {channels} channels, for a weight of {tuple(weight.shape)} and groups of {size}")
    if z is not None and z.shape != x.shape:
        raise ValueError(f"z has shape {tuple(z.shape)}, but x has {tuple(x.shape)}")
    if z is None:
        out = rms_norm(x.unflatten(-1, (-1, size)).float(), (size,), eps=eps).flatten(-2) * weight
    else:
        out = normalize(x, z, weight, eps, size, norm_before_gate)
    if bias is not None:
        out = out + (bias * nn.functional.silu(z) if z is not None and norm_before_gate else bias)
    result: Tensor = out.to(x.dtype)
    return result


class RMSNormGated(nn.Module):
    """As `RMSNorm` in mamba-ssm's `layernorm_gated`, which its Mamba2 imports under this name."""

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        return rmsnorm_fn(x, self.weight, None, z, self.eps, self.group_size, self.norm_before_gate)
