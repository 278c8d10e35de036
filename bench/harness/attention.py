"""Attention, forward and backward, against the back ends of PyTorch's scaled_dot_product_attention."""

import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import tilewave

from .case import Binder, Call, Case, Inputs, Outputs

MOST_SCORES = 1 << 27  # that the reference holds at once


class Attention(Case):
    """Tensors are (batch, length, heads, head_dim) in memory on both sides, as a projection leaves them."""

    columns = frozenset({"name", "dtype", "batch", "heads", "kv_heads", "q_length", "kv_length", "head_dim", "mask"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        if row["mask"] not in ("none", "causal"):
            raise ValueError(f"mask is {row['mask']!r}, but must be none or causal")
        self.is_causal = row["mask"] == "causal"
        self.batch, self.heads, self.kv_heads, self.q_length, self.kv_length, self.head_dim = (
            int(row[column]) for column in ("batch", "heads", "kv_heads", "q_length", "kv_length", "head_dim")
        )

    def make_inputs(self) -> Inputs:
        k, v = (self.random(self.batch, self.kv_length, self.kv_heads, self.head_dim) for _ in range(2))
        return self.random(self.batch, self.q_length, self.heads, self.head_dim), k, v

    def ours(self, inputs: Inputs) -> Any:
        return tilewave.attention(*inputs, causal=self.is_causal, device=self.our_device)

    @functools.cached_property
    def lower_right(self) -> Tensor:
        """Only a GPU's flash back end knows this alignment. The others take it as a mask, which is made ahead."""
        hidden = torch.full((self.q_length, self.kv_length), -math.inf, dtype=self.dtype, device=self.device)
        return hidden.triu(self.kv_length - self.q_length + 1)

    def sdpa(self, backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        is_square = self.is_causal and self.q_length == self.kv_length
        mask = None
        if self.is_causal and not is_square and self.q_length > 1:
            is_flash = backend == SDPBackend.FLASH_ATTENTION and self.device == "cuda"
            mask = causal_lower_right(self.q_length, self.kv_length) if is_flash else self.lower_right
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        with sdpa_kernel(backend):
            out = functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=is_square, enable_gqa=self.heads != self.kv_heads
            )
        return out.transpose(1, 2)

    def bind(self, backend: SDPBackend, inputs: Inputs) -> Call:
        call = functools.partial(self.sdpa, backend, *inputs)
        call()  # so that the mask is there before a graph is captured
        return call

    def peers(self) -> dict[str, Binder]:
        backends = {"flash": SDPBackend.FLASH_ATTENTION}
        if self.device == "cuda":
            backends["cuDNN"] = SDPBackend.CUDNN_ATTENTION
            if self.dtype == torch.float32:
                backends = {"efficient": SDPBackend.EFFICIENT_ATTENTION}
        return {name: functools.partial(self.bind, backend) for name, backend in backends.items()}

    def pieces(self, q: Tensor, k: Tensor, v: Tensor) -> Iterator[tuple[Any, Any, Tensor, Tensor, Tensor, Tensor]]:
        """For some queries of each key head: their index, their keys', q, k, v and the weights, in a wider type."""
        group = self.heads // self.kv_heads
        rows = max(MOST_SCORES // (group * self.kv_length), 1)
        keys = torch.arange(self.kv_length, device=self.device)
        diagonal = torch.arange(self.q_length, device=self.device) + self.kv_length - self.q_length
        for row, head, first in itertools.product(
            *map(range, (self.batch, self.kv_heads)), range(0, self.q_length, rows)
        ):
            of_q, of_k = (
                (row, slice(first, first + rows), slice(head * group, (head + 1) * group)),
                (row, slice(None), head),
            )
            q_now, k_now, v_now = (tensor.to(self.wide_dtype) for tensor in (q[of_q], k[of_k], v[of_k]))
            scores = q_now @ k_now.T / math.sqrt(self.head_dim)  # (queries, group, keys)
            if self.is_causal:
                scores.masked_fill_(keys > diagonal[first : first + rows, None, None], -math.inf)
            yield of_q, of_k, q_now, k_now, v_now, scores.softmax(-1)

    def reference(self, inputs: Inputs) -> Outputs:
        out = torch.empty_like(inputs[0], dtype=self.wide_dtype)
        for of_q, _, _, _, v, weights in self.pieces(*inputs):
            out[of_q] = weights @ v
        return out


class AttentionBackward(Attention):
    """Inputs are dout, q, k, v, and our out and lse. No forward pass is timed."""

    suffix = "-backward"

    def make_inputs(self) -> Inputs:
        q, k, v = super().make_inputs()
        saved = tilewave.attention(q, k, v, causal=self.is_causal, return_lse=True, device=self.our_device)
        return torch.randn_like(q), q, k, v, *saved

    def ours(self, inputs: Inputs) -> Any:
        return tilewave.attention_backward(*inputs, causal=self.is_causal, device=self.our_device)

    def bind(self, backend: SDPBackend, inputs: Inputs) -> Call:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs[1:4]]
        with torch.enable_grad():
            out = self.sdpa(backend, *leaves)
        return functools.partial(torch.autograd.grad, out, leaves, inputs[0], retain_graph=True)

    def reference(self, inputs: Inputs) -> Outputs:
        dq, dk, dv = (torch.zeros_like(tensor, dtype=self.wide_dtype) for tensor in inputs[1:4])
        for of_q, of_k, q, k, v, weights in self.pieces(*inputs[1:4]):
            dout = inputs[0][of_q].to(self.wide_dtype)
            pull = dout @ v.T
            dscores = weights * (pull - (weights * pull).sum(-1, keepdim=True)) / math.sqrt(self.head_dim)
            dq[of_q] = dscores @ k
            dk[of_k] += dscores.flatten(0, 1).T @ q.flatten(0, 1)
            dv[of_k] += weights.flatten(0, 1).T @ dout.flatten(0, 1)
        return dq, dk, dv
