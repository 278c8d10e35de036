"""Mamba-2's state-space duality operator."""

import math
from typing import Any

from ._dispatch import Array, Operator, Request

_TOKEN_RANKS = {"x": 4, "dt": 3, "b": 4, "c": 4, "z": 4, "out": 4}  # the arrays whose axis 1 is the token


def _describe(request: Request, is_step: bool, dt_softplus: bool, dt_limit: tuple[float, float]) -> dict[str, Any]:
    x = request["x"]
    for name, layout in request.arrays.items():
        if name in _TOKEN_RANKS and layout.rank != _TOKEN_RANKS[name] - is_step:
            raise ValueError(f"{name} has shape {layout.shape}, but needs {_TOKEN_RANKS[name] - is_step} axes")
    if not isinstance(dt_limit, tuple) or len(dt_limit) != 2:
        raise ValueError(f"dt_limit is {dt_limit!r}, but must be a (low, high) pair")

    arrays = request.arrays | {"out": request.output("out", x.shape, x.dtype)}
    if is_step:
        arrays |= {name: arrays[name].with_unit_axis(1) for name in _TOKEN_RANKS.keys() & arrays}
    if "final_states" not in arrays and (is_step or "write_slots" in arrays):
        raise TypeError("states is None, but must be the array that holds the slots to write")
    problem = arrays | {"softplus": dt_softplus, "has_dt_limit": True, "dt_min": dt_limit[0], "dt_max": dt_limit[1]}
    return request.complete(problem, "final_states")


_SSD = Operator("ssd", _describe)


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
