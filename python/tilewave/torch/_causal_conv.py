"""Drop-in replacements for the two functions of causal-conv1d. They have the channels before the tokens."""

from typing import Any

import torch
from torch import Tensor

import tilewave

from ._library import define_without_backward, readable
from ._sequences import Packing, check_seq_idx, define_with_states


def is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation is {activation!r}, but must be None, 'silu' or 'swish'")
    return activation is not None


def _new_like(x: Tensor, seq_idx: Tensor | None = None) -> Tensor:
    """Of (batch, length, channels). With `seq_idx`, its rows must lie end to end."""
    return x.new_empty(x.shape) if x.stride(2) == 1 or seq_idx is not None else x.new_empty(x.mT.shape).mT


def _fake(x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _, _, seq_idx, _, returns_states = others
    return _new_like(x, seq_idx), x.new_empty(x.shape[0] if returns_states else 0, weight.shape[1] - 1, x.shape[2]).mT


def _run(x: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    bias, initial_states, seq_idx, silu, returns_states = others
    packing = Packing(initial_states, seq_idx, None)
    y, states = _fake(x, weight, *others)
    keywords = packing.forward(states) if returns_states else packing.keywords
    tilewave.causal_conv(
        packing.tokens(x), readable(weight), readable(bias), silu=silu, out=packing.tokens(y), **keywords
    )
    return y, states


def _run_backward(dy: Tensor, d_final_states: Tensor | None, x: Tensor, weight: Tensor, *others: Any) -> list[Tensor]:
    bias, initial_states, seq_idx, silu, returns_states = others
    packing, dx = Packing(initial_states, seq_idx, None), _new_like(x, seq_idx)
    keywords = packing.backward(d_final_states if returns_states else None)
    tensors = packing.tokens(dy), packing.tokens(x), readable(weight), readable(bias)
    gradients = tilewave.causal_conv_backward(*tensors, silu=silu, out={"x": packing.tokens(dx)}, **keywords)
    if initial_states is not None:
        gradients["initial_states"] = packing.by_slot(gradients["initial_states"])
    return list((gradients | {"x": dx}).values())


convolve = define_with_states(
    "causal_conv",
    "Tensor x, Tensor weight, Tensor? bias, Tensor? initial_states, Tensor? seq_idx, bool silu, bool returns_states",
    _run,
    _fake,
    _run_backward,
    lambda *arguments: _fake(*arguments)[0],
)


def _run_step(
    states: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, slots: Tensor | None
) -> Tensor:
    keywords = {"silu": silu, "states": states, "read_slots": slots, "write_slots": slots, "out": _new_like(x)}
    y: Tensor = tilewave.causal_conv(x, readable(weight), readable(bias), **keywords)  # type: ignore[arg-type]
    return y if slots is None else y.masked_fill_((slots < 0)[:, None, None], 0)


_step = define_without_backward(
    "causal_conv_step(Tensor(a!) states, Tensor x, Tensor weight, Tensor? bias, bool silu, Tensor? slots) -> Tensor",
    _run_step,
    lambda states, x, *others: _new_like(x),
)


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """As causal-conv1d's function: `x` is (batch, channels, length), and a state (batch, channels, width - 1)."""
    if x.ndim != 3 or weight.ndim != 2:
        raise ValueError(f"x and weight have shapes {tuple(x.shape)} and {tuple(weight.shape)}, but need 3 and 2 axes")
    check_seq_idx(seq_idx, (x.shape[0], x.shape[2]))
    y, states = convolve(x.mT, weight, bias, initial_states, seq_idx, is_silu(activation), return_final_states)
    if not return_final_states:
        return y.mT
    return y.mT, states if final_states_out is None else final_states_out.copy_(states)


def _step_in_circle(
    states: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, slots: Tensor | None, seen: Tensor
) -> Tensor:
    """Token t of a sequence lies at t % kept. The states are unrolled, advanced, and rolled up again."""
    kept = states.shape[2]
    rows = torch.arange(len(x), device=x.device) if slots is None else slots
    is_used = rows >= 0
    rows, x_used, seen = rows[is_used], x[is_used], seen[is_used]
    places = (seen[:, None, None] + torch.arange(kept, device=x.device)).expand(-1, states.shape[1], -1)
    unrolled = states[rows].gather(2, places % kept)
    y = torch.zeros_like(x)
    y[is_used] = _step(unrolled, x_used, weight, bias, silu, None)
    states[rows] = torch.empty_like(unrolled).scatter_(2, (places + x.shape[1]) % kept, unrolled)
    return y


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """As causal-conv1d's function: advances `conv_state` in place by `x`, of (batch, channels[, length]).

    `cache_seqlens` waits for the device.
    """
    arguments = conv_state, x[:, None] if x.ndim == 2 else x.mT, weight, bias, is_silu(activation), conv_state_indices
    y: Tensor = _step(*arguments) if cache_seqlens is None else _step_in_circle(*arguments, cache_seqlens)
    return y[:, 0] if x.ndim == 2 else y.mT
