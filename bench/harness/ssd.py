"""SSD against mamba-ssm's Triton kernels, or on the CPU against the PyTorch code that transformers falls back on."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path

import torch

import tilewave

from .case import Binder, Call, Case, Inputs, Outputs


def chunked_ssd(inputs: Inputs, chunk: int, dtype: torch.dtype) -> Outputs:
    """Letters: batch, tokens i and j of a chunk, group, head of the group, head_dim p, state n."""
    x, dt, a, b, c, d, dt_bias = inputs
    by_group = b.shape[2], -1
    steps = torch.nn.functional.softplus(dt.to(dtype) + dt_bias)
    state = x.new_zeros((len(x), *x.shape[2:], b.shape[3]), dtype=dtype).unflatten(1, by_group)
    y = x * d.to(dtype)[:, None]
    is_future = torch.ones(chunk, chunk, dtype=torch.bool, device=x.device).triu(1)
    for start in range(0, x.shape[1], chunk):
        x_now, step, b_now, c_now, y_now = (
            tensor[:, start : start + chunk].to(dtype) for tensor in (x, steps, b, c, y)
        )
        length = step.shape[1]
        x_now = (x_now * step[..., None]).unflatten(2, by_group)
        decay = (step * a).cumsum(1).unflatten(2, by_group).movedim(1, -1)  # its logarithm, (b, g, h, i)
        between = (decay[..., None] - decay[..., None, :]).masked_fill(is_future[:length, :length], -math.inf).exp()
        scores = torch.einsum("bign,bjgn->bgij", c_now, b_now)[:, :, None] * between
        carried = torch.einsum("bign,bghpn->bighp", c_now, state) * decay.exp().movedim(-1, 1)[..., None]
        y_now += (torch.einsum("bghij,bjghp->bighp", scores, x_now) + carried).flatten(2, 3)
        added = torch.einsum("bjghp,bjgn->bghpn", x_now * between[..., -1, :].movedim(-1, 1)[..., None], b_now)
        state = state * decay[..., -1, None, None].exp() + added
    return y, state.flatten(1, 2)


def _chunk_scan(function: Callable[..., Outputs], inputs: Inputs, chunk: int) -> Call:
    x, dt, a, b, c, d, dt_bias = inputs
    keywords = {"D": d, "dt_bias": dt_bias, "dt_softplus": True, "return_final_states": True}
    return functools.partial(function, x, dt, a, b, c, chunk, **keywords)


def _triton(inputs: Inputs, chunk: int) -> Call:
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    return _chunk_scan(mamba_chunk_scan_combined, inputs, chunk)


def _transformers(inputs: Inputs, chunk: int) -> Call:
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

    return _chunk_scan(inspect.unwrap(mamba2_chunk_scan), inputs, chunk)  # the wrapper prefers mamba_ssm's kernels


def _einsum(inputs: Inputs, chunk: int) -> Call:
    return functools.partial(chunked_ssd, inputs, chunk, torch.float32)


class Ssd(Case):
    columns = frozenset({"name", "dtype", "batch", "length", "heads", "head_dim", "groups", "state"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.tokens = int(row["batch"]), int(row["length"])
        self.heads, self.head_dim, self.groups, self.state = (
            int(row[column]) for column in ("heads", "head_dim", "groups", "state")
        )

    def make_inputs(self) -> Inputs:
        """A and dt_bias are drawn as Mamba-2 initialises them."""
        x, dt = self.random(*self.tokens, self.heads, self.head_dim), self.random(*self.tokens, self.heads)
        b, c = (self.random(*self.tokens, self.groups, self.state) for _ in range(2))
        a, d, dt_bias = (
            torch.empty(self.heads, device=self.device).uniform_(*limits) for limits in ((-16, -1), (0, 2), (-7, -2))
        )
        return x, dt, a, b, c, d, dt_bias

    def ours(self, inputs: Inputs) -> Outputs:
        x, dt, a, b, c, d, dt_bias = inputs
        return tilewave.ssd(x, dt, a, b, c, D=d, dt_bias=dt_bias, dt_softplus=True, device=self.our_device)

    def at_chunks(self, name: str, bind: Callable[..., Call], *chunks: int) -> dict[str, Binder]:
        return {
            f"{name}, chunk {size}": functools.partial(bind, chunk=size) for size in chunks[: 1 if self.is_quick else 2]
        }

    def peers(self) -> dict[str, Binder]:
        if self.device == "cuda":
            return self.at_chunks("Triton", _triton, 128, 256)
        return self.at_chunks("transformers", _transformers, 64)  # faster than 32 or 128

    def reference(self, inputs: Inputs) -> Outputs:
        return chunked_ssd(inputs, 128, self.wide_dtype)


class SsdBackward(Ssd):
    """The first input is dy. No forward pass is timed."""

    suffix = "-backward"

    def make_inputs(self) -> Inputs:
        inputs = super().make_inputs()
        return torch.randn_like(inputs[0]), *inputs

    def ours(self, inputs: Inputs) -> Outputs:
        dy, x, dt, a, b, c, d, dt_bias = inputs
        found = tilewave.ssd_backward(
            dy, x, dt, a, b, c, D=d, dt_bias=dt_bias, dt_softplus=True, device=self.our_device
        )
        return tuple(found.values())

    @staticmethod
    def differentiate(bind: Binder, inputs: Inputs) -> Call:
        leaves = tuple(tensor.detach().requires_grad_() for tensor in inputs[1:])
        with torch.enable_grad():
            y = bind(leaves)()[0]
        return functools.partial(torch.autograd.grad, y, leaves, inputs[0].to(y.dtype), retain_graph=True)

    def peers(self) -> dict[str, Binder]:
        return {name: functools.partial(self.differentiate, bind) for name, bind in super().peers().items()}

    def reference(self, inputs: Inputs) -> Outputs:
        wide = tuple(tensor.to(self.wide_dtype) for tensor in inputs)
        gradients: Outputs = self.differentiate(lambda it: lambda: chunked_ssd(it, 128, self.wide_dtype), wide)()
        return gradients


class SsdEinsum(Ssd):
    """Against the chunked algorithm as matrix products, which is the best that we could write in PyTorch."""

    suffix = "-einsum"

    def peers(self) -> dict[str, Binder]:
        return self.at_chunks("einsum", _einsum, 64, 128)
