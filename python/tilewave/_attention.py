"""Attention and its gradient. docs/attention.md has the details."""

import importlib
import numbers
import random
import sys
from typing import Any, Literal, TypeAlias

from ._dispatch import Operator, Request
from ._frameworks import is_instance

Causal: TypeAlias = bool | Literal["bottom_right", "top_left"]
Window: TypeAlias = tuple[int | None, int | None]

_ALIGNMENTS = {False: "none", True: "causal", "bottom_right": "causal", "top_left": "top_left"}
_ZERO_SCALE = sys.float_info.min  # zero in float32, where the C API takes a true zero for the default


def _reach(side: int | None) -> int | None:
    return None if side == -1 else side


def _describe(
    request: Request,
    results: tuple[str, ...],
    scale: float | None,
    causal: Causal,
    window: Window | None,
    softcap: float | None,
    dropout: float,
) -> dict[str, Any]:
    if causal not in _ALIGNMENTS:
        raise ValueError(f"causal is {causal!r}, but must be True, False, 'bottom_right' or 'top_left'")
    if window is not None and (not isinstance(window, tuple) or len(window) != 2):
        raise ValueError(f"window is {window!r}, but must be a (left, right) pair")
    left, right = map(_reach, window or (None, None))
    problem: dict[str, Any] = request.arrays | {
        "scale": _ZERO_SCALE if scale == 0 else scale,
        "causal": _ALIGNMENTS[causal],
        "window_left": left,
        "window_right": right,
        "softcap": softcap,
        "dropout": dropout,
    }
    if "lse" in results and "cu_seqlens_q" in problem and request["q"].rank == 4:
        batch, tokens, heads, _ = request["q"].shape  # tokens outermost, so that strides do not depend on their count
        problem["lse"] = request.output("lse", (batch, heads, tokens), "f32", order=(0, 2, 1))
    return request.complete(problem, *results)


_FORWARD, _BACKWARD = Operator("attention", _describe), Operator("attention_backward", _describe)


def _library_of(array: Any) -> Any:
    for name, array_type in ("torch", "Tensor"), ("cupy", "ndarray"):
        if is_instance(array, name, array_type):
            return sys.modules[name]
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else importlib.import_module("numpy")


def _as_bytes(mask: Any) -> Any:
    """The C API's booleans are int8."""
    return mask.view(_library_of(mask).int8) if str(getattr(mask, "dtype", "")).endswith("bool") else mask


def _as_array(seed: Any, q: Any) -> Any:
    """Kernels read the seed from memory, so that a graph's replays can each have their own."""
    if not isinstance(seed, numbers.Integral):
        return seed
    library, signed = _library_of(q), (int(seed) + 2**63) % 2**64 - 2**63
    if library.__name__ == "cupy":
        with q.device:
            return library.full((1,), signed, dtype=library.int64)
    place = {} if library.__name__ == "numpy" else {"device": q.device}
    return library.full((1,), signed, dtype=library.int64, **place)


def _options(q: Any, mask: Any, alibi_slopes: Any, sinks: Any, seed: Any, *tables: Any) -> tuple[Any, ...]:
    """The optional arrays that both passes take, in their schemas' order."""
    mask, seed = None if mask is None else _as_bytes(mask), None if seed is None else _as_array(seed, q)
    return mask, alibi_slopes, sinks, seed, *tables


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: Window | None = None,
    mask: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    kv_lengths: Any = None,
    page_table: Any = None,
    k_scales: Any = None,
    v_scales: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    return_lse: bool = False,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """softmax(scale * q @ k.T) @ v for each head, where tensors are (batch, length, heads, head_dim).

    `causal=True` lines the last query up with the last key, and "top_left" the first with the first. `window` is how
    many keys a query sees (before, after) that diagonal, with None or -1 for all. `mask` broadcasts to (batch, heads,
    q_length, kv_length): booleans keep where true, and floats are added. `seed` is an integer or an int64 array of one
    element; without it, dropout differs on every call. `return_lse` adds the log-sum-exp, (batch, heads, q_length).
    """
    if seed is None and dropout:
        seed = random.getrandbits(63)
    options = _options(q, mask, alibi_slopes, sinks, seed, cu_seqlens_q, cu_seqlens_k, kv_lengths)
    arrays = q, k, v, out, None, page_table, *options, k_scales, v_scales
    names = ("out", "lse") if return_lse else ("out",)
    results = _FORWARD(arrays, None, device, (names, scale, causal, window, softcap, dropout))
    return results if return_lse else results[0]


def attention_backward(
    dout: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    scale: float | None = None,
    causal: Causal = False,
    window: Window | None = None,
    mask: Any = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    kv_lengths: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    return_dmask: bool = False,
    return_dsinks: bool = False,
    dq: Any = None,
    dk: Any = None,
    dv: Any = None,
    device: str | None = None,
) -> tuple[Any, ...]:
    """Returns dq, dk and dv, given the keywords that `attention` had. The arguments of those names take them in place.

    If asked for, the float32 gradients of `mask` and of `sinks` follow. The first is (batch, heads, q_length,
    kv_length): sum it over the axes along which the mask broadcasts.
    """
    options = _options(q, mask, alibi_slopes, sinks, seed, cu_seqlens_q, cu_seqlens_k, kv_lengths)
    arrays = q, k, v, out, lse, dout, dq, dk, dv, *options, None, None
    names = ("dq", "dk", "dv") + ("dmask",) * bool(return_dmask) + ("dsinks",) * bool(return_dsinks)
    results = _BACKWARD(arrays, None, device, (names, scale, causal, window, softcap, dropout))
    return tuple(result for result in results if result is not None)
