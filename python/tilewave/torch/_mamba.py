"""Drop-in replacements for mamba-ssm's two SSD functions."""

import math
from typing import Any

import torch
from torch import Tensor

import tilewave

from ._library import define_without_backward

_TENSORS = "Tensor x, Tensor dt, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, Tensor? dt_bias, bool dt_softplus"


def _split_rows(seq_idx: Tensor) -> dict[str, Tensor]:
    """Lays the batch rows end to end. A row's state enters its sequence 0, and leaves its last one."""
    batch, length = seq_idx.shape
    is_start = torch.nn.functional.pad(seq_idx[:, 1:] != seq_idx[:, :-1], (1, 0), value=True)
    rows, tokens = is_start.nonzero(as_tuple=True)
    offsets = torch.nn.functional.pad(rows * length + tokens, (0, 1), value=batch * length)
    return {
        "cu_seqlens": offsets,
        "read_slots": torch.where((tokens == 0) & (seq_idx[rows, tokens] == 0), rows, -1),
        "write_slots": torch.where(offsets[1:] % length == 0, rows, -1),
    }


def _fake_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    cu_seqlens = others[-1]
    sequences = x.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    return x.new_empty(x.shape), x.new_empty((sequences, *x.shape[2:], B.shape[3]), dtype=torch.float32)


def _run_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_softplus: bool,
    dt_min: float,
    dt_max: float,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    cu_seqlens: Tensor | None,
) -> tuple[Tensor, Tensor]:
    keywords: dict[str, Any] = {"D": D, "dt_bias": dt_bias, "dt_softplus": dt_softplus, "dt_limit": (dt_min, dt_max)}
    keywords["initial_states"] = initial_states
    if cu_seqlens is not None and initial_states is not None:  # a sequence past the last state starts at zero
        keywords["read_slots"] = torch.arange(len(cu_seqlens) - 1, device=x.device)
    if cu_seqlens is not None or seq_idx is None or seq_idx.numel() == 0:
        return tilewave.ssd(x, dt, A, B, C, z=z, cu_seqlens=cu_seqlens, **keywords)

    def one_row(tensor: Tensor) -> Tensor:
        return tensor.flatten(0, 1)[None]

    y, states = _fake_scan(x, dt, A, B, None)
    keywords |= _split_rows(seq_idx) | {"z": None if z is None else one_row(z), "states": states, "out": one_row(y)}
    keywords["initial_states"] = states.zero_().clone() if initial_states is None else initial_states
    tilewave.ssd(one_row(x), one_row(dt), A, one_row(B), one_row(C), **keywords)
    return y, states


_scan = define_without_backward(
    f"ssd({_TENSORS}, float dt_min, float dt_max, Tensor? initial_states, Tensor? seq_idx, Tensor? cu_seqlens)"
    " -> (Tensor, Tensor)",
    _run_scan,
    _fake_scan,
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
    """As mamba-ssm's function, without a backward. `chunk_size` affects only rounding there, and nothing here.

    `seq_idx` without `return_varlen_states` waits for the device, to count the sequences. `cu_seqlens` alone
    also keeps sequences apart.
    """
    if seq_idx is not None and seq_idx.shape != x.shape[:2]:
        raise ValueError(f"seq_idx has shape {tuple(seq_idx.shape)}, but x has {tuple(x.shape[:2])} tokens")
    if return_varlen_states and (seq_idx is None or cu_seqlens is None):
        raise ValueError("return_varlen_states needs seq_idx and cu_seqlens, which must describe the same sequences")
    offsets = cu_seqlens if return_varlen_states or seq_idx is None else None
    y, states = _scan(x, dt, A, B, C, D, z, dt_bias, dt_softplus, *dt_limit, initial_states, seq_idx, offsets)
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
