"""Drop-in replacements for mamba-ssm's two SSD functions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilewave

from ._library import define_without_backward, readable
from ._sequences import Packing, check_seq_idx, define_with_states

_TENSORS = "Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? dt_bias, bool dt_softplus"


def _fake_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    cu_seqlens = others[-1]
    sequences = x.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    return x.new_empty(x.shape), x.new_empty((sequences, *x.shape[2:], B.shape[3]), dtype=torch.float32)


def _keywords(arguments: Sequence[Any]) -> tuple[dict[str, Any], Packing]:
    x, dt, A, B, C, D, z, dt_bias, dt_softplus, dt_min, dt_max, *sequences = arguments
    packing = Packing(*sequences)
    keywords = dict(zip(("x", "dt", "B", "C", "z"), map(packing.tokens, (x, dt, B, C, z)), strict=True))
    keywords |= {"A": readable(A), "D": readable(D), "dt_bias": readable(dt_bias)}
    return keywords | {"dt_softplus": dt_softplus, "dt_limit": (dt_min, dt_max)}, packing


def _run_scan(*arguments: Any) -> tuple[Tensor, Tensor]:
    keywords, packing = _keywords(arguments)
    if not packing.joins_rows:
        return tilewave.ssd(**keywords, **packing.keywords)
    y, states = _fake_scan(*arguments)
    tilewave.ssd(**keywords, **packing.forward(states), out=packing.tokens(y))
    return y, states


def _run_backward(dy: Tensor, d_final_states: Tensor | None, *arguments: Any) -> list[Tensor]:
    keywords, packing = _keywords(arguments)
    dy = packing.tokens(dy if dy.stride(-1) == 1 else dy.contiguous())
    gradients = tilewave.ssd_backward(dy, **keywords, **packing.backward(d_final_states))
    inputs = zip(("x", "dt", "A", "B", "C", "D", "z", "dt_bias"), arguments, strict=False)
    found = [gradients[name].view(value.shape) for name, value in inputs if value is not None]
    return [*found, packing.by_slot(gradients["initial_states"])] if "initial_states" in gradients else found


scan = define_with_states(
    "ssd",
    f"{_TENSORS}, float dt_min, float dt_max, Tensor? initial_states, Tensor? seq_idx, Tensor? cu_seqlens",
    _run_scan,
    _fake_scan,
    _run_backward,
)


def _run_step(states: Tensor, *arguments: Any) -> Tensor:
    x, dt, A, B, C, D, z, dt_bias, dt_softplus, slots = arguments
    keywords = {
        "D": D,
        "z": z,
        "dt_bias": dt_bias,
        "dt_softplus": dt_softplus,
        "read_slots": slots,
        "write_slots": slots,
    }
    y: Tensor = tilewave.ssd_step(states, x, dt, A, B, C, dt_limit=(-math.inf, math.inf), **keywords)
    return y if slots is None else y.masked_fill_((slots < 0)[:, None, None], 0)


_step = define_without_backward(
    f"ssd_step(Tensor(a!) states, {_TENSORS}, Tensor? slots) -> Tensor",
    _run_step,
    lambda states, x, *others: x.new_empty(x.shape),
)


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """As mamba-ssm's function. `chunk_size` affects only rounding there, and nothing here.

    `seq_idx` without `return_varlen_states` waits for the device, to count the sequences. `cu_seqlens` alone
    also keeps sequences apart.
    """
    check_seq_idx(seq_idx, x.shape[:2])
    if return_varlen_states and (seq_idx is None or cu_seqlens is None):
        raise ValueError("return_varlen_states needs seq_idx and cu_seqlens, which must describe the same sequences")
    offsets = cu_seqlens if return_varlen_states or seq_idx is None else None
    y, states = scan(x, dt, A, B, C, D, z, dt_bias, dt_softplus, *dt_limit, initial_states, seq_idx, offsets)
    if not return_varlen_states:
        return (y, states if offsets is None else states[-1:]) if return_final_states else y
    varlen_states = states.to(state_dtype or C.dtype)
    return (y, states[-1:], varlen_states) if return_final_states else (y, varlen_states)


def _per_head(name: str, tensor: Tensor, broadcast_axes: int) -> Tensor:
    for _ in range(broadcast_axes):
        if tensor.shape[-1] > 1 and tensor.stride(-1) != 0:
            raise ValueError(f"{name} must be one value for each head, expanded without a copy, as Mamba-2 has it")
        tensor = tensor[..., 0]
    return tensor


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    """As mamba-ssm's function, for Mamba-2: `dt`, `A` and `dt_bias` are expanded from one value for each head."""
    has_heads = state.ndim == 4
    if not has_heads:
        state, x, dt, A = state[:, None], x[:, None], dt[:, None], A[None]
        D, z = None if D is None else D[None], None if z is None else z[:, None]
        dt_bias = None if dt_bias is None else dt_bias[None]
    if B.ndim == 2:
        B, C = B[:, None], C[:, None]
    dt, A = _per_head("dt", dt, 1), _per_head("A", A, 2)
    dt_bias = None if dt_bias is None else _per_head("dt_bias", dt_bias, 1)
    y: Tensor = _step(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, state_batch_indices)
    return y if has_heads else y[:, 0]
