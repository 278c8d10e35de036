"""Times one Mamba-2 mixer, forward and backward, against the same one under torch.compile around Triton's scan."""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import tilewave.torch

HIDDEN, HEADS, HEAD_DIM, STATE, WIDTH, CHUNK = 2560, 80, 64, 128, 4, 256  # Mamba-2 2.7B
INNER = HEADS * HEAD_DIM
CONVOLVED = INNER + 2 * STATE


def ours(u: Tensor, into: Tensor, filters: Tensor, bias: Tensor, norm: Tensor, out: Tensor, *of_heads: Tensor) -> Any:
    dt_bias, a_log, d = of_heads
    return tilewave.torch.mamba_split_conv1d_scan_combined(
        functional.linear(u, into), filters, bias, dt_bias, -a_log.exp(), d, CHUNK,
        rmsnorm_weight=norm, outproj_weight=out, headdim=HEAD_DIM, norm_before_gate=False,
    )  # fmt: skip


def around(scan: Callable[..., Any]) -> Callable[..., Tensor]:
    """The convolution is written as shifted products, which Inductor fuses."""

    def mixer(
        u: Tensor, into: Tensor, filters: Tensor, bias: Tensor, norm: Tensor, out: Tensor, *of_heads: Tensor
    ) -> Tensor:
        dt_bias, a_log, d = of_heads
        z, xbc, dt = functional.linear(u, into).split([INNER, CONVOLVED, HEADS], -1)
        padded = functional.pad(xbc, (0, 0, WIDTH - 1, 0)).float()
        sums = sum((padded[:, k : k + u.shape[1]] * filters[:, k] for k in range(WIDTH)), bias)
        x, b, c = functional.silu(sums).to(u.dtype).split([INNER, STATE, STATE], -1)
        tensors = x.unflatten(-1, (HEADS, HEAD_DIM)), dt, -a_log.exp(), b[:, :, None], c[:, :, None]
        y = scan(*tensors, CHUNK, D=d, dt_bias=dt_bias, dt_softplus=True).flatten(2)
        normed = functional.rms_norm(y.float() * functional.silu(z.float()), (INNER,), eps=1e-6) * norm
        return functional.linear(normed.to(u.dtype), out)

    return torch.compile(mixer)


def microseconds(step: Callable[[], object], calls: int = 10) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    step()
    start.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--our-scan", action="store_true", help="give the peer our scan, to time only the rest")
    options = parser.parse_args()
    scan = tilewave.torch.mamba_chunk_scan_combined
    if not options.our_scan:
        from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

        scan = torch.compiler.disable(mamba_chunk_scan_combined)

    torch.set_default_device("cuda")
    u, dy = torch.randn(2, 1, options.tokens, HIDDEN, dtype=torch.bfloat16)
    shapes = (INNER + CONVOLVED + HEADS, HIDDEN), (CONVOLVED, WIDTH), (CONVOLVED,), (INNER,), (HIDDEN, INNER)
    weights = [torch.randn(shape, dtype=u.dtype) * (shape[-1] ** -0.5 if shape[1:] else 1) for shape in shapes]
    of_heads = [torch.empty(HEADS).uniform_(*limits) for limits in ((-7, -2), (0, 2.7), (0, 2))]
    leaves = [tensor.detach().requires_grad_() for tensor in (u, *weights, *of_heads)]
    steps = [lambda it=it: torch.autograd.grad(it(*leaves), leaves, dy) for it in (ours, around(scan))]
    difference = max(
        float((a - b).float().norm() / b.float().norm()) for a, b in zip(steps[0](), steps[1](), strict=True)
    )
    rounds = [[microseconds(step) for step in steps] for _ in range(5)]
    our_time, peer_time = map(statistics.median, zip(*rounds, strict=True))
    print(f"ours {our_time:.0f} us, peer {peer_time:.0f} us, {peer_time / our_time:.2f}x; difference {difference:.1e}")


if __name__ == "__main__":
    main()
