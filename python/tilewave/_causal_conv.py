"""The short causal convolution of Mamba and its relatives."""

from typing import Any

from ._dispatch import Array, Operator, Request
from ._gradients import Gradients

_GRADIENTS = Gradients(x="x", weight="weight", bias="bias", initial_states="initial_states")


def _describe(request: Request, silu: bool, is_step: bool, returns_states: bool) -> dict[str, Any]:
    problem: dict[str, Any] = request.arrays | {"silu": silu}
    if "final_states" not in problem and (is_step or "write_slots" in problem):
        raise TypeError("states is None, but must be the array that holds the slots to write")
    if not is_step:
        return request.complete(problem, "out", *["final_states"] * returns_states)
    x = request["x"]
    if x.rank != 2:
        raise ValueError(f"x has shape {x.shape}, but needs 2 axes")
    return problem | {"x": x.with_unit_axis(1), "out": request.output("out", x.shape, x.dtype).with_unit_axis(1)}


_CONV = Operator("causal_conv", _describe)
_BACKWARD = Operator("causal_conv_backward", lambda request, silu: _GRADIENTS.describe(request) | {"silu": silu})


def causal_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    silu: bool = False,
    initial_states: Array | None = None,
    cu_seqlens: Array | None = None,
    states: Array | None = None,
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    return_final_states: bool = False,
    out: Array | None = None,
    device: str | None = None,
) -> Any:
    """Convolves each channel of `x` (batch, length, channels) with its row of `weight` (channels, width).

    A state is (channels, kept): the last inputs, oldest first. Sequences, pools and slots are as in `ssd`. Returns `y`,
    or with `return_final_states` also those.
    """
    initial = states if initial_states is None else initial_states
    arrays = (x, weight, out, bias, cu_seqlens, initial, states, read_slots, write_slots)
    results = _CONV(arrays, None, device, (silu, False, return_final_states))
    return results if return_final_states else results[0]


def causal_conv_step(
    states: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    silu: bool = False,
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Advances `states` in place by one token, and returns `y`. It is `causal_conv` without the length axis."""
    arrays = (x, weight, out, bias, None, states, states, read_slots, write_slots)
    y: Array = _CONV(arrays, None, device, (silu, True, False))[0]
    return y


def causal_conv_backward(
    dy: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    d_final_states: Array | None = None,
    silu: bool = False,
    initial_states: Array | None = None,
    cu_seqlens: Array | None = None,
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    out: dict[str, Array] | None = None,
    device: str | None = None,
) -> dict[str, Array]:
    """The gradient of each floating input of `causal_conv`, as `ssd_backward` gives those of `ssd`."""
    inputs = (x, weight, dy, bias, cu_seqlens, initial_states, d_final_states, read_slots, write_slots)
    return _GRADIENTS.named(_BACKWARD((*inputs, *_GRADIENTS.given(out)), None, device, (silu,)))
