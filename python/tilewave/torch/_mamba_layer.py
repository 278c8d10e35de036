"""A drop-in replacement for mamba-ssm's whole layer after the input projection: convolution, scan, norm, projection.

As there, training keeps only the projection and the scan's result. The backward pass works out the rest again, and each
kernel writes its slice of the projection's gradient in place.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tilewave

from ._causal_conv import convolve, is_silu
from ._gated_norm import gradients_into, normalize, rmsnorm_fn
from ._library import autocast, define_without_backward, readable
from ._mamba import scan
from ._sequences import Packing, check_seq_idx


class _Layer(NamedTuple):
    """The arguments of the backward operator, after the gradients and the scan's result."""

    zxbcdt: Tensor
    conv_weight: Tensor
    conv_bias: Tensor | None
    dt_bias: Tensor | None
    A: Tensor
    D: Tensor
    initial_states: Tensor | None
    norm_weight: Any
    seq_idx: Tensor | None
    head_dim: int
    groups: int
    silu: bool
    dt_min: float
    dt_max: float
    eps: float
    norm_before_gate: bool


_WITH_GRADIENTS, _TENSORS = 8, 9


def _split_projection(it: _Layer, zxbcdt: Tensor) -> tuple[Tensor, ...]:
    heads = it.A.shape[0]
    return torch.split(zxbcdt, [heads * it.head_dim, it.conv_weight.shape[0], heads], -1)


def _split_convolved(it: _Layer, xbc: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    heads = it.A.shape[0]
    state = (xbc.shape[-1] - heads * it.head_dim) // (2 * it.groups)
    x, B, C = xbc.split([heads * it.head_dim, it.groups * state, it.groups * state], -1)
    return (
        x.unflatten(-1, (heads, it.head_dim)),
        B.unflatten(-1, (it.groups, state)),
        C.unflatten(-1, (it.groups, state)),
    )


def _norm_arguments(it: _Layer, y: Tensor) -> tuple[Any, ...]:
    z = _split_projection(it, it.zxbcdt)[0]
    return y, z, it.norm_weight, it.eps, z.shape[-1] // it.groups, it.norm_before_gate


def _convolve_and_scan(it: _Layer) -> tuple[Tensor, Tensor]:
    """Without a norm, the scan applies the gate."""
    z, xbc, dt = _split_projection(it, it.zxbcdt)
    x, B, C = _split_convolved(it, convolve(xbc, it.conv_weight, it.conv_bias, None, it.seq_idx, it.silu, False)[0])
    gate = z.unflatten(-1, x.shape[2:]) if it.norm_weight is None else None
    limits = it.dt_min, it.dt_max
    y, states = scan(x, dt, it.A, B, C, it.D, gate, it.dt_bias, True, *limits, it.initial_states, it.seq_idx, None)
    return y.flatten(2), states


def _fake_backward(dout: Tensor, d_final_states: Tensor | None, y: Tensor, again: bool, *layer: Any) -> list[Tensor]:
    gradients = [tensor.new_empty(tensor.shape) for tensor in layer[:_WITH_GRADIENTS] if tensor is not None]
    return [y.new_empty(y.shape if again else 0), *gradients]


def _run_backward(dout: Tensor, d_final_states: Tensor | None, y: Tensor, again: bool, *layer: Any) -> list[Tensor]:
    """Returns the norm's result if it is wanted `again`, and then the gradients."""
    it = _Layer(*map(readable, layer))
    packing = Packing(it.initial_states, it.seq_idx, None)
    dzxbcdt, dy, out = it.zxbcdt.new_empty(it.zxbcdt.shape), y.new_empty(y.shape), y.new_empty(y.shape if again else 0)
    _, xbc, dt = _split_projection(it, packing.tokens(it.zxbcdt))
    dz, dxbc, ddt = _split_projection(it, packing.tokens(dzxbcdt))
    dnorm = gradients_into({"dx": dy, "dz": dz} | ({"out": out} if again else {}), dout, *_norm_arguments(it, y))

    conv = xbc, it.conv_weight, it.conv_bias
    of_conv: dict[str, Any] = {"silu": it.silu, "cu_seqlens": packing.keywords["cu_seqlens"]}
    dconvolved = xbc.new_empty(xbc.shape)
    x, B, C = _split_convolved(it, tilewave.causal_conv(*conv, out=torch.empty_like(dconvolved), **of_conv))
    of_scan = tilewave.ssd_backward(
        packing.tokens(dy).view(x.shape), x, dt, it.A, B, C,
        D=it.D, dt_bias=it.dt_bias, dt_softplus=True, dt_limit=(it.dt_min, it.dt_max),
        out=dict(zip("xBC", _split_convolved(it, dconvolved), strict=True)) | {"dt": ddt},
        **packing.backward(d_final_states),
    )  # fmt: skip
    filters = tilewave.causal_conv_backward(dconvolved, *conv, out={"x": dxbc}, **of_conv)
    dinitial = None if it.initial_states is None else packing.by_slot(of_scan["initial_states"])
    gradients = filters["weight"], filters.get("bias"), of_scan.get("dt_bias"), of_scan["A"], of_scan["D"], dinitial
    return [out, dzxbcdt, *(gradient for gradient in gradients if gradient is not None), dnorm]


_backward = define_without_backward(
    "mamba_layer_backward(Tensor dout, Tensor? d_final_states, Tensor y, bool again, Tensor zxbcdt, Tensor conv_weight,"
    " Tensor? conv_bias, Tensor? dt_bias, Tensor A, Tensor D, Tensor? initial_states, Tensor norm_weight,"
    " Tensor? seq_idx, SymInt head_dim, SymInt groups, bool silu, float dt_min, float dt_max, float eps,"
    " bool norm_before_gate) -> Tensor[]",
    _run_backward,
    _fake_backward,
)


class _NormedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, returns_states: bool, weight: Tensor | None, bias: Tensor | None, *layer: Any) -> Any:
        it = _Layer(*layer)
        y, states = _convolve_and_scan(it)
        out = normalize(*_norm_arguments(it, y))
        ctx.save_for_backward(y, weight, *layer[:_TENSORS])
        ctx.settings = layer[_TENSORS:]
        out = out if weight is None else functional.linear(out.to(weight.dtype), weight, bias)
        return (out, states) if returns_states else out

    @staticmethod
    def backward(ctx: Any, dout: Tensor, d_final_states: Tensor | None = None) -> tuple[Tensor | None, ...]:
        y, weight, *tensors = ctx.saved_tensors
        _, needs_weight, needs_bias, *_ = ctx.needs_input_grad
        dnormed = dout if weight is None else dout @ weight
        normed, *found = _backward(dnormed, d_final_states, y, needs_weight, *tensors, *ctx.settings)
        dweight = dout.flatten(0, 1).T @ normed.flatten(0, 1).to(dout.dtype) if needs_weight else None
        rest = iter(found)
        gradients = [None if tensor is None else next(rest) for tensor in tensors[:_WITH_GRADIENTS]]
        others = [None] * (len(_Layer._fields) - _WITH_GRADIENTS)
        return None, dweight, dout.sum((0, 1)) if needs_bias else None, *gradients, *others


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor | None,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
) -> Any:
    """As mamba-ssm's function. `zxbcdt` has z, x, B, C and dt, perhaps after the two halves of a gated MLP."""
    head_dim = D.shape[1] if D.ndim == 2 else headdim
    if head_dim is None:
        raise ValueError("headdim is None, but D has only one value for each head")
    heads, channels = A.shape[0], conv1d_weight.shape[0]
    of_mlp, of_b_and_c = zxbcdt.shape[-1] - (heads * head_dim + channels + heads), channels - heads * head_dim
    if zxbcdt.ndim != 3 or of_mlp < 0 or of_mlp % 2 or of_b_and_c <= 0 or of_b_and_c % (2 * ngroups):
        raise ValueError(
            f"zxbcdt has shape {tuple(zxbcdt.shape)}, which does not split for {heads} heads of {head_dim},"
            f" {ngroups} groups and a convolution of {channels} channels"
        )
    check_seq_idx(seq_idx, zxbcdt.shape[:2])
    it = _Layer(
        zxbcdt[..., of_mlp:] if of_mlp else zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, initial_states,
        rmsnorm_weight, seq_idx, head_dim, ngroups, is_silu(activation), *dt_limit, rmsnorm_eps, norm_before_gate,
    )  # fmt: skip
    if rmsnorm_weight is not None and not of_mlp:
        return _NormedLayer.apply(return_final_states, autocast(outproj_weight), autocast(outproj_bias), *it)

    out, states = _convolve_and_scan(it)
    if rmsnorm_weight is not None:
        y, z, *settings = _norm_arguments(it, out)
        out = rmsnorm_fn(y, settings[0], None, z, *settings[1:])
    if of_mlp:
        gate, values = zxbcdt[..., :of_mlp].chunk(2, -1)
        out = torch.cat([functional.silu(gate) * values, out], -1)
    if outproj_weight is not None:
        out = functional.linear(out, outproj_weight, outproj_bias)
    return (out, states) if return_final_states else out
