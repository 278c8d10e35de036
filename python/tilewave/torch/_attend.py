"""torch.ops.tilewave.attention and its gradient, on tensors of (batch, length, heads, head_dim)."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import tilewave
from tilewave._dispatch import settings

from . import _library
from ._launch import SIGNATURES_KEPT, Launcher, signature
from ._library import PLAIN_TYPES, define_without_backward, is_eager, needs_gradient, readable
from ._operators import inputs_of, tensor_arguments

NONE, BOTTOM_RIGHT, TOP_LEFT = range(3)

_BACKWARD_INPUTS = inputs_of("attention_backward")
_FORWARD_INPUTS = [name for name in _BACKWARD_INPUTS if name in inputs_of("attention")] + ["page_table"]
_SETTINGS = "float? scale, int causal, int left, int right, float softcap, float dropout"
_ABSENT_OR_PLAIN = frozenset((type(None), *PLAIN_TYPES))

_launchers: dict[tuple[Any, ...], Launcher] = {}
os.register_at_fork(after_in_child=_launchers.clear)


def _keywords(
    scale: float | None, causal: int, left: int, right: int, softcap: float, dropout: float
) -> dict[str, Any]:
    alignment = (False, True, "top_left")[causal]
    return {"scale": scale, "causal": alignment, "window": (left, right), "softcap": softcap, "dropout": dropout}


def _launch(
    function: Callable[..., Any],
    names: Sequence[str],
    arguments: Sequence[Any],
    new_results: Callable[..., dict[str, Tensor]],
    flags: dict[str, bool],
) -> Sequence[Tensor]:
    """`arguments` are the tensors of these names, and then the settings. A flag asks for one more result."""
    tensors, values = [readable(tensor) for tensor in arguments[: len(names)]], arguments[len(names) :]
    key = function, *values, *flags.values(), settings.get(), signature(*tensors)
    if launcher := _launchers.get(key):
        return launcher(*tensors)

    given = {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}
    new = new_results(given["q"], given["k"], given["v"])
    keywords = given | new | _keywords(*values) | {f"return_{name}": flag for name, flag in flags.items()}
    found = function(**keywords)
    results = found if isinstance(found, tuple) else (found,)
    if len(_launchers) >= SIGNATURES_KEPT:
        _launchers.clear()
    written = [*new, *filter(flags.get, flags)]
    _launchers[key] = Launcher(function, (), keywords, results, [*given, *written]).finish()
    return results


# ---- Forward ----


def _new_output(q: Tensor, k: Tensor, v: Tensor) -> dict[str, Tensor]:
    return {"out": torch.empty_like(q) if q.shape[-1:] == v.shape[-1:] else q.new_empty(*q.shape[:-1], v.shape[-1])}


def _run_forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    out, lse = _launch(tilewave.attention, _FORWARD_INPUTS, arguments, _new_output, {"lse": True})
    return out, lse


def _fake_forward(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty(q.shape[:3], dtype=torch.float32).transpose(1, 2)
    is_packed = others[_FORWARD_INPUTS.index("cu_seqlens_q") - 3] is not None
    return _new_output(q, k, v)["out"], lse if is_packed else lse.new_empty(lse.shape)


_forward = _library._define(
    f"attention({tensor_arguments('attention', _FORWARD_INPUTS)}, {_SETTINGS}) -> (Tensor, Tensor)",
    _run_forward,
    _fake_forward,
)


# ---- Backward. A gradient that is not asked for is empty ----


def _new_gradients(q: Tensor, k: Tensor, v: Tensor) -> dict[str, Tensor]:
    return {"dq": torch.empty_like(q), "dk": torch.empty_like(k), "dv": torch.empty_like(v)}


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    flags = {"dmask": arguments[-2], "dsinks": arguments[-1]}
    dq, dk, dv, *rest = _launch(tilewave.attention_backward, _BACKWARD_INPUTS, arguments[:-2], _new_gradients, flags)
    return dq, dk, dv, *(rest.pop(0) if flag else dq.new_empty(0, dtype=torch.float32) for flag in flags.values())


def _fake_backward(q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, *others: Any) -> Any:
    dmask = lse.new_empty((*lse.shape, k.shape[1]) if others[-2] else 0)
    return *_new_gradients(q, k, v).values(), dmask, lse.new_empty(q.shape[2] if others[-1] else 0)


_backward = define_without_backward(
    f"attention_backward({tensor_arguments('attention_backward', _BACKWARD_INPUTS)}, {_SETTINGS},"
    " bool dmask, bool dsinks) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _fake_backward,
)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[: len(_FORWARD_INPUTS)])
    ctx.settings = inputs[len(_FORWARD_INPUTS) :]
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, dout: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    out, lse, *tensors, page_table = ctx.saved_tensors
    mask, _, sinks = tensors[3:6]
    needs_dmask, needs_dslopes, needs_dsinks = ctx.needs_input_grad[3:6]
    if page_table is not None or needs_dslopes:
        raise NotImplementedError(f"attention has no gradient for {'alibi_slopes' if needs_dslopes else 'paged keys'}")
    if dout.stride(-1) != 1:  # as that of a sum, which kernels would read element by element
        dout = dout.contiguous()
    is_shift = needs_dmask and sinks is None and mask.shape[-1:] in ((), (1,))  # of whole rows, which softmax ignores
    wanted = needs_dmask and not is_shift, needs_dsinks
    dq, dk, dv, dmask, dsinks = _backward(*tensors[:3], out, lse, dout, *tensors[3:], *ctx.settings, *wanted)
    if needs_dmask:
        dmask = torch.zeros_like(mask) if is_shift else dmask.sum_to_size(mask.shape).to(mask.dtype)
    found = dq, dk, dv, dmask if needs_dmask else None, None, dsinks.to(sinks.dtype) if needs_dsinks else None
    return *found, *[None] * (len(ctx.needs_input_grad) - len(found))


torch.library.register_autograd("tilewave::attention", _gradients, setup_context=_remember, lib=_library._library)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    causal: int = NONE,
    window: Sequence[int] = (-1, -1),
    mask: Tensor | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    dropout: float = 0.0,
    return_lse: bool = False,
) -> Sequence[Tensor]:
    """`tilewave.attention` under autograd and torch.compile: the output, and the log-sum-exp at least if asked for."""
    seed = torch.randint(2**62, (1,), device=q.device) if dropout else None
    tensors = q, k, v, mask, alibi_slopes, sinks, seed, cu_seqlens_q, cu_seqlens_k, kv_lengths, page_table
    arguments = *tensors, scale, causal, *window, softcap, dropout
    if is_eager() and _ABSENT_OR_PLAIN.issuperset(map(type, tensors)) and not (q.is_meta or needs_gradient(*tensors)):
        return _launch(tilewave.attention, _FORWARD_INPUTS, arguments, _new_output, {"lse": return_lse})
    results: tuple[Tensor, Tensor] = _forward(*arguments)
    return results
