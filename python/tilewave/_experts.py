"""A mixture of experts."""

from typing import Any

from . import _functions
from ._dispatch import Array
from ._linear import linear
from ._quantised import quantize

_sort_choices, _combine = _functions.function("sort_choices"), _functions.function("combine")


def _quantized(x: Any, weights: Any, scales: Any, device: str | None) -> tuple[Any, Any]:
    return (x, None) if scales is None else quantize(x, (1, 128), out_dtype=weights.dtype, device=device)


def experts(
    x: Array,
    choices: Array,
    weights: Array | None,
    up: Any,
    down: Any,
    *,
    gate: Any = None,
    activation: str | None = None,
    operands: dict[str, Any] | None = None,
    down_bias: Array | None = None,
    up_scales: Array | None = None,
    gate_scales: Array | None = None,
    down_scales: Array | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """For each token t: the sum over j of `weights[t, j] * (activation(x[t] @ up[e]) @ down[e])`, e = `choices[t, j]`.

    `x` is (tokens, K), `up` and `gate` are (experts, K, N), and `down` is (experts, N, K). They may be packed, or
    float8 with their scales; activations are then quantised in blocks of 1x128. `activation` is an epilogue over `acc`,
    `gate` and `operands`, by default "silu(gate) * acc" or "silu(acc)". Biases are (experts, 1, columns). A choice that
    names no expert adds nothing. Nothing is read on the host, so a graph can capture the call.
    """
    if len(up.shape) != 3 or len(down.shape) != 3 or tuple(down.shape[:2]) != (up.shape[0], up.shape[2]):
        shapes = f"{tuple(up.shape)} and {tuple(down.shape)}"
        raise ValueError(f"up and down have shapes {shapes}, but must be (experts, K, N) and (experts, N, K)")
    given: tuple[Any, Any] = x, choices
    if len(given[0].shape) != 2 or given[0].shape[:1] != given[1].shape[:1]:
        shapes = " and ".join(str(tuple(each.shape)) for each in given)
        raise ValueError(f"x and choices have shapes {shapes}, but must be (tokens, K) and (tokens, top_k)")
    offsets, rows, places = _sort_choices(choices, up.shape[0], device=device)
    shared: dict[str, Any] = {"group_offsets": offsets, "out_dtype": given[0].dtype, "zeroes": False, "device": device}
    activation = activation or ("silu(acc)" if gate is None else None)
    a, scales = _quantized(x, up, up_scales, device)
    a = linear(
        a, up, gate, (scales, up_scales, gate_scales), a_rows=rows, epilogue=activation, operands=operands, **shared
    )
    a, scales = _quantized(a, down, down_scales, device)
    if down_bias is not None:
        shared |= {"epilogue": "acc + bias", "operands": {"bias": down_bias}}
    result: Array = _combine(
        linear(a, down, None, (scales, down_scales, None), **shared), places, weights, out=out, device=device
    )
    return result
