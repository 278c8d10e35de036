"""Drop-in replacements for PyTorch's scaled_dot_product_attention, and for flash_attn's three main functions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._attend import BOTTOM_RIGHT, NONE, TOP_LEFT, attend
from ._library import autocast, is_transformed

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_WIDEST = 256

# ---- PyTorch's ----


def _heads(tensor: Tensor) -> int:
    return tensor.shape[-3] if tensor.dim() > 2 else 1


def _leading_axes(q: Tensor, k: Tensor, v: Tensor) -> Sequence[int] | None:
    """Those before the heads, broadcast. None if they do not."""
    if q.shape[:-3] == k.shape[:-3] == v.shape[:-3]:
        return q.shape[:-3]
    rank = max(q.dim(), k.dim(), v.dim())
    axes = []
    for extents in zip(*((1,) * (rank - each.dim()) + tuple(each.shape) for each in (q, k, v)), strict=True):
        axes.append([extent for extent in extents if extent != 1] or [1])
    axes = axes[:-3]
    return None if any(extent != axis[0] for axis in axes for extent in axis) else [axis[0] for axis in axes]


def refusal(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, is_causal: bool, enable_gqa: bool
) -> str | None:
    """Why a call of scaled_dot_product_attention, after autocast, is PyTorch's to run or to refuse."""
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    if is_transformed():
        return "PyTorch is tracing or transforming it"
    for tensor in tensors:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_nested or tensor.layout != torch.strided:
            return "a tensor is of a subclass, or not strided"
        if tensor.dim() < 2 or tensor.numel() == 0 or tensor.device != q.device:
            return "a tensor is empty, has too few axes, or is on another device"
    if q.dtype not in _DTYPES or not q.dtype == k.dtype == v.dtype or not (q.is_cuda or q.is_cpu):
        return "the tensors are not all f16, bf16 or f32, on a CPU or a GPU"
    if q.shape[-1] > _WIDEST or v.shape[-1] > _WIDEST or not 0 <= dropout < 1:
        return f"a head is wider than {_WIDEST}, or dropout is not below 1"
    leading, heads, kv_heads = _leading_axes(q, k, v), _heads(q), _heads(k)
    heads_fit = heads % kv_heads == 0 if enable_gqa else heads == kv_heads or kv_heads == 1
    if (
        leading is None
        or not heads_fit
        or kv_heads != _heads(v)
        or (q.shape[-1], v.shape[-2]) != (k.shape[-1], k.shape[-2])
    ):
        return "the shapes of q, k and v do not fit"
    if mask is None:
        return None
    scores = (*leading, heads, q.shape[-2], k.shape[-2])
    broadcasts = all(own == 1 or own == whole for own, whole in zip(mask.shape[::-1], scores[::-1], strict=False))
    if is_causal or mask.dtype not in (torch.bool, torch.float32, q.dtype):
        return "the mask is of another type, or comes with is_causal"
    return None if broadcasts and mask.dim() <= max(q.dim(), k.dim()) else "the mask does not broadcast to the scores"


def _with_four_axes(tensor: Tensor, leading: Sequence[int]) -> Tensor:
    tail = (1, *tensor.shape) if tensor.dim() == 2 else tensor.shape[-3:]
    return tensor.expand(*leading, *tail).reshape(math.prod(leading), *tail)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As torch.nn.functional's function of this name."""
    q, k, v, mask = query, key, value, attn_mask
    if torch._C._is_any_autocast_enabled():
        q, k, v, mask = autocast(q), autocast(k), autocast(v), autocast(mask)
    if refusal(q, k, v, mask, dropout_p, is_causal, enable_gqa):
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )

    leading = _leading_axes(q, k, v) or ()
    is_usual = q.dim() == k.dim() == v.dim() == 4 and q.shape[0] == k.shape[0] == v.shape[0]
    if not is_usual:
        q, k, v = _with_four_axes(q, leading), _with_four_axes(k, leading), _with_four_axes(v, leading)
    if mask is not None and len(leading) > 1 and mask.dim() > 3:
        mask = _with_four_axes(mask, leading)
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    out = attend(q, k, v, scale=scale, causal=TOP_LEFT if is_causal else NONE, mask=mask, dropout=dropout_p)[0]
    out = out.transpose(1, 2)
    if is_usual:
        return out
    return out[0, 0] if query.dim() == key.dim() == value.dim() == 2 else out.reshape(*leading, *out.shape[1:])


# ---- flash_attn's ----


def _flash(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: Sequence[int], **keywords: Any) -> Sequence[Tensor]:
    left, right = window
    return attend(q, k, v, causal=BOTTOM_RIGHT if causal else NONE, window=(max(left, -1), max(right, -1)), **keywords)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
) -> Any:
    """As flash_attn's. It is always deterministic, and `return_attn_probs` gives (out, lse, None)."""
    results = _flash(
        q, k, v, causal, window_size, scale=softmax_scale, softcap=softcap, alibi_slopes=alibi_slopes,
        sinks=learnable_sink, dropout=dropout_p, return_lse=return_attn_probs,
    )  # fmt: skip
    return (results[0], results[1], None) if return_attn_probs else results[0]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    learnable_sink: Tensor | None = None,
) -> Any:
    """As `flash_attn_func`, on packed tensors of (tokens, heads, head_dim). The greatest lengths are not needed."""
    if block_table is None:
        k, v, keys = k[None], v[None], {"cu_seqlens_k": cu_seqlens_k}
    else:
        keys = {"kv_lengths": cu_seqlens_k.diff(), "page_table": block_table}
    results = _flash(
        q[None], k, v, causal, window_size, scale=softmax_scale, softcap=softcap, alibi_slopes=alibi_slopes,
        sinks=learnable_sink, dropout=dropout_p, return_lse=return_attn_probs, cu_seqlens_q=cu_seqlens_q, **keys,
    )  # fmt: skip
    return (results[0].squeeze(0), results[1].squeeze(0), None) if return_attn_probs else results[0].squeeze(0)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, is_interleaved: bool) -> Tensor:
    """Turns pairs of the first channels by the angles of `positions`, which is (batch, length)."""
    half = cos.shape[-1]
    cos, sin = cos[positions][:, :, None].float(), sin[positions][:, :, None].float()
    axis = -1 if is_interleaved else -2
    real, imaginary = x[..., : 2 * half].unflatten(-1, (half, 2) if is_interleaved else (2, half)).unbind(axis)
    turned = torch.stack((real * cos - imaginary * sin, real * sin + imaginary * cos), axis)
    return torch.cat((turned.flatten(-2).to(x.dtype), x[..., 2 * half :]), -1)


def _rows_as_pages(cache: Tensor, rows: Tensor, leftpad: Tensor | None) -> tuple[int, Tensor]:
    """A page size, and the table by which pages of the flattened cache give these rows, from after their padding."""
    size = math.gcd(cache.shape[1], 256) if leftpad is None else 1
    count = cache.shape[1] // size
    first = rows * count if leftpad is None else rows * count + leftpad
    return size, first[:, None] + torch.arange(count, device=cache.device)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    learnable_sink: Tensor | None = None,
) -> Any:
    """As flash_attn's: appends `k` and `v` to the caches in place, and attends to those. `num_splits` is ignored."""
    batch, device = q.shape[0], q.device
    lengths = torch.full((batch,), cache_seqlens, device=device) if isinstance(cache_seqlens, int) else cache_seqlens
    is_indirect = cache_batch_idx is not None or cache_leftpad is not None
    if block_table is not None and is_indirect:
        raise ValueError("block_table cannot be given with cache_batch_idx or cache_leftpad")
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("k and v come together, as do rotary_cos and rotary_sin")
    if k is None and rotary_cos is not None:
        raise ValueError("rotary_cos needs k and v, the keys to rotate")
    if lengths is None and (k is not None or cache_leftpad is not None):
        raise ValueError("k, v and cache_leftpad need cache_seqlens")

    def rows() -> Tensor:
        return torch.arange(batch, device=device) if cache_batch_idx is None else cache_batch_idx.long()

    if k is not None and v is not None and lengths is not None:
        positions = lengths[:, None] + torch.arange(k.shape[1], device=device)
        if rotary_cos is not None and rotary_sin is not None:
            advances = causal or max(window_size) >= 0
            of_queries = lengths[:, None] + torch.arange(q.shape[1] if advances else 1, device=device)
            q = _rotate(q, rotary_cos, rotary_sin, of_queries, rotary_interleaved)
            k = _rotate(k, rotary_cos, rotary_sin, positions, rotary_interleaved)
        size = k_cache.shape[1]
        place = (
            (rows()[:, None], positions)
            if block_table is None
            else (block_table.gather(1, positions // size), positions % size)
        )
        k_cache[place], v_cache[place] = k, v
        lengths = lengths + k.shape[1]

    if is_indirect:
        size, block_table = _rows_as_pages(k_cache, rows(), cache_leftpad)
        k_cache, v_cache = k_cache.reshape(-1, size, *k_cache.shape[2:]), v_cache.reshape(-1, size, *v_cache.shape[2:])
        lengths = lengths if lengths is None or cache_leftpad is None else lengths - cache_leftpad
    elif block_table is None and k_cache.shape[0] > batch:
        k_cache, v_cache = k_cache[:batch], v_cache[:batch]
    results = _flash(
        q, k_cache, v_cache, causal, window_size, scale=softmax_scale, softcap=softcap, alibi_slopes=alibi_slopes,
        sinks=learnable_sink, kv_lengths=lengths, page_table=block_table, return_lse=return_softmax_lse,
    )  # fmt: skip
    return (results[0], results[1]) if return_softmax_lse else results[0]
