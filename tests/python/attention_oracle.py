"""Attention in PyTorch's float64, written apart from the library's reference. Autograd gives its gradients."""

import math

import torch

TOLERANCES = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2.5e-2}


def attention(
    q, k, v, *, scale=None, causal=False, window=(None, None), mask=None, softcap=None, alibi_slopes=None, sinks=None
):
    """Returns the output and the log-sum-exp."""
    q, k, v = (tensor.cpu().double().transpose(1, 2) for tensor in (q, k, v))
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    logits = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    offsets = torch.arange(keys) - torch.arange(queries)[:, None] - (0 if causal == "top_left" else keys - queries)
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    if alibi_slopes is not None:
        logits = logits - alibi_slopes.cpu()[..., None, None] * offsets.abs()
    if mask is not None:
        logits = logits.where(mask.cpu(), -math.inf) if mask.dtype == torch.bool else logits + mask.cpu()
    left, right = (math.inf if side is None else side for side in window)
    logits = logits.where((offsets >= -left) & (offsets <= (0 if causal else right)), -math.inf)

    sink = torch.full((1,), -math.inf) if sinks is None else sinks.cpu()
    logits = torch.cat((logits, sink[:, None, None].expand(*logits.shape[:3], 1)), -1)
    is_empty = (logits == -math.inf).all(-1, keepdim=True)
    weights = logits.where(~is_empty, 0).softmax(-1).where(~is_empty, 0)
    return (weights[..., :-1] @ v).transpose(1, 2), logits.detach().logsumexp(-1)


def assert_near(result, expected, dtype):
    """Element by element, within `dtype`'s share of the largest value."""
    expected = expected.detach().cpu().double()
    largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        result.detach().cpu().double(), expected, rtol=0, atol=TOLERANCES[dtype] * max(largest, 0.1)
    )
