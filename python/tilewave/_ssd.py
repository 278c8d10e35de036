"""Mamba-2's state-space duality operator."""

import math
from typing import Any

from ._dispatch import Array, Operator, Request
from ._gradients import Gradients

_TOKEN_RANKS = {"x": 4, "dt": 3, "b": 4, "c": 4, "z": 4, "out": 4}  # the arrays whose axis 1 is the token


def _settings(dt_softplus: bool, dt_limit: tuple[float, float]) -> dict[str, Any]:
    if not isinstance(dt_limit, tuple) or len(dt_limit) != 2:
        raise ValueError(f"dt_limit is {dt_limit!r}, but must be a (low, high) pair")
    return {"softplus": dt_softplus, "has_dt_limit": True, "dt_min": dt_limit[0], "dt_max": dt_limit[1]}


def _describe(request: Request, is_step: bool, dt_softplus: bool, dt_limit: tuple[float, float]) -> dict[str, Any]:
    x = request["x"]
    for name, layout in request.arrays.items():
        if name in _TOKEN_RANKS and layout.rank != _TOKEN_RANKS[name] - is_step:
            raise ValueError(f"{name} has shape {layout.shape}, but needs {_TOKEN_RANKS[name] - is_step} axes")

    arrays = request.arrays | {"out": request.output("out", x.shape, x.dtype)}
    if is_step:
        arrays |= {name: arrays[name].with_unit_axis(1) for name in _TOKEN_RANKS.keys() & arrays}
    if "final_states" not in arrays and (is_step or "write_slots" in arrays):
        raise TypeError("states is None, but must be the array that holds the slots to write")
    return request.complete(arrays | _settings(dt_softplus, dt_limit), "final_states")


_GRADIENTS = Gradients(
    z="z", x="x", dt="dt", A="a", B="b", C="c", D="d", dt_bias="dt_bias", initial_states="initial_states"
)


def _describe_backward(request: Request, dt_softplus: bool, dt_limit: tuple[float, float]) -> dict[str, Any]:
    return _GRADIENTS.describe(request) | _settings(dt_softplus, dt_limit)


_SSD = Operator("ssd", _describe)
_BACKWARD = Operator("ssd_backward", _describe_backward)


def ssd(
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    *,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    initial_states: Array | None = None,
    cu_seqlens: Array | None = None,
    states: Array | None = None,
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Runs the recurrence over `x` (batch, length, heads, head_dim), and returns `y` and the final states.

    `dt` is (batch, length, heads), `A` (heads), and `B` and `C` (batch, length, groups, state). `cu_seqlens` packs
    sequences into one batch row. The final states are new and float32, unless `states` gives a pool: sequence i then
    starts from `states[read_slots[i]]` and ends in `states[write_slots[i]]`, and slots default to i.
    `initial_states`, if given, is read instead of the pool.
    """
    initial = states if initial_states is None else initial_states
    arrays = (x, dt, A, B, C, out, D, z, dt_bias, cu_seqlens, initial, states, read_slots, write_slots)
    y, final_states = _SSD(arrays, None, device, (False, dt_softplus, dt_limit))
    return y, final_states


def ssd_step(
    states: Array,
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    *,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """Advances `states` in place by one token, and returns `y`. It is `ssd` without the length axis."""
    arrays = (x, dt, A, B, C, out, D, z, dt_bias, None, states, states, read_slots, write_slots)
    y: Array = _SSD(arrays, None, device, (True, dt_softplus, dt_limit))[0]
    return y


def ssd_backward(
    dy: Array,
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    *,
    d_final_states: Array | None = None,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    initial_states: Array | None = None,
    cu_seqlens: Array | None = None,
    read_slots: Array | None = None,
    write_slots: Array | None = None,
    out: dict[str, Array] | None = None,
    device: str | None = None,
) -> dict[str, Array]:
    """The gradient of each floating input of `ssd`, by the input's name, from those of `y` and of the final states.

    `out` may hold arrays for some of them. With `read_slots`, that of `initial_states` has a state for each sequence,
    which the caller adds to its slot's.
    """
    dz, *others = _GRADIENTS.given(out)
    inputs = (x, dt, A, B, C, dz, D, z, dt_bias, cu_seqlens, initial_states, d_final_states, read_slots, write_slots)
    return _GRADIENTS.named(_BACKWARD((*inputs, dy, *others), None, device, (dt_softplus, dt_limit)))
