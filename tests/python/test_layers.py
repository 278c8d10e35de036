"""Norms, softmax and pooling against PyTorch. tests/c/test_operators.c covers their layouts and instances."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilewave
from support import wide

INFINITY = math.inf


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(target, *shape, dtype=torch.float32):
    return torch.randn(shape).to(target.home, dtype)


def assert_close(result, expected, tolerance=2e-5):
    torch.testing.assert_close(wide(result), wide(expected), rtol=tolerance, atol=tolerance, equal_nan=True)


def with_gradients(function, dy, *inputs):
    leaves = [wide(tensor).requires_grad_() for tensor in inputs]
    result = function(*leaves)
    return result, torch.autograd.grad(result, leaves, wide(dy))


NORMS = {
    "layer": ((3, 5, 6, 8), (), {"axes": (-2, 3)}, (6, 8), lambda x, w, b: functional.layer_norm(x, (6, 8), w, b)),
    "layer_channels": (
        (2, 12, 5, 8),
        (),
        {"axes": 1},
        (12,),
        lambda x, w, b: functional.layer_norm(x.movedim(1, -1), (12,), w, b).movedim(-1, 1),
    ),
    "rms": ((70, 40), (), {}, (40,), lambda x, w: functional.rms_norm(x, (40,), w, 1e-6)),
    "group": ((3, 12, 4, 5), (4,), {}, (12,), lambda x, w, b: functional.group_norm(x, 4, w, b)),
    "group_instance": ((2, 8, 33), (8,), {}, (8,), lambda x, w, b: functional.instance_norm(x, weight=w, bias=b)),
    "batch": ((5, 8, 3, 4), (), {}, (8,), lambda x, w, b: functional.batch_norm(x, None, None, w, b, True)),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_and_their_gradients(target, name):
    shape, groups, keywords, features, theirs = NORMS[name]
    kind = name.partition("_")[0]
    x, dy = random(target, *shape), random(target, *shape)
    if name in ("group", "batch"):
        x = x.contiguous(memory_format=torch.channels_last)
    parameters = [random(target, *features) for _ in range(1 if kind == "rms" else 2)]
    keywords = keywords | {"device": target.device}
    y, *saved = getattr(tilewave, f"{kind}_norm")(x, *groups, *parameters, return_statistics=True, **keywords)
    gradients = getattr(tilewave, f"{kind}_norm_backward")(dy, x, *groups, *saved, parameters[0], **keywords)
    expected, expected_gradients = with_gradients(theirs, dy, x, *parameters)
    assert y.stride() == x.stride()
    for pair in zip((y, *gradients), (expected, *expected_gradients), strict=True):
        assert_close(*pair)


def test_batch_norm_keeps_and_takes_running_statistics(target):
    x, dy, weight = random(target, 6, 4, 5), random(target, 6, 4, 5), random(target, 4)
    ours = random(target, 4), random(target, 4).abs()
    mean, variance = map(wide, ours)
    tilewave.batch_norm(x, running_mean=ours[0], running_variance=ours[1], momentum=0.3, device=target.device)
    functional.batch_norm(wide(x), mean, variance, training=True, momentum=0.3)
    assert_close(ours[0], mean)
    assert_close(ours[1], variance)

    y, (dx, dweight) = with_gradients(lambda x, w: functional.batch_norm(x, mean, variance, w), dy, x, weight)
    assert_close(tilewave.batch_norm(x, weight, mean=ours[0], variance=ours[1], device=target.device), y)
    found = tilewave.batch_norm_backward(dy, x, ours[0], None, weight, variance=ours[1], device=target.device)
    assert_close(found[0], dx)
    assert_close(found[1], dweight)


def test_a_variance_does_not_cancel(target):
    x = torch.tensor([[40000.0, 40001, 40002, 40003], [40000.1] * 4], device=target.home)
    expected = torch.tensor([[-3, -1, 1, 3], [0] * 4]) / math.sqrt(5)
    assert_close(tilewave.layer_norm(x, device=target.device), expected)
    assert_close(tilewave.group_norm(x[..., None], 1, device=target.device)[..., 0], expected)
    assert not tilewave.layer_norm(x[1, :1].repeat(5003), device=target.device).any()


def test_a_residual_is_added_and_kept_in_place(target):
    x, residual = (random(target, 9, 64, dtype=torch.bfloat16) for _ in range(2))
    weight, total = random(target, 64), x + residual
    tilewave.rms_norm(x, weight, prologue="x + r", operands={"r": residual}, out=x, kept=residual, device=target.device)
    assert torch.equal(residual, total)
    assert_close(x, functional.rms_norm(wide(total), (64,), wide(weight), 1e-6), 2**-8)


def test_mambas_gated_norm_has_a_weight_for_each_group(hardware):
    x, z, weight = random(hardware, 5, 2, 32), random(hardware, 5, 2, 32), random(hardware, 2, 32)
    found = tilewave.rms_norm(x, prologue="x * silu(z)", epilogue="acc * w", operands={"z": z, "w": weight})
    assert_close(found, functional.rms_norm(x * functional.silu(z), (32,), eps=1e-6) * weight)


@pytest.mark.parametrize("block", [0, 32])
def test_fp8_results_have_scales(target, block):
    x = random(target, 5, 96, dtype=torch.bfloat16)
    x[2] = 0
    y, scales = tilewave.rms_norm(
        x, out_dtype=torch.float8_e4m3fn, return_scales=True, scale_block=block, device=target.device
    )
    expected = functional.rms_norm(wide(x), (96,), eps=1e-6).unflatten(1, (-1, block or 96))
    assert_close(scales, expected.abs().amax(-1) / 448)
    assert_close(wide(y).view_as(expected) * wide(scales)[..., None], expected, 2**-4)


@pytest.mark.parametrize(("axis", "log"), [(-1, False), (1, True)])
def test_softmax_and_its_gradient(target, axis, log):
    x, dy = random(target, 3, 37, 12) * 5, random(target, 3, 37, 12)
    expected, (dx,) = with_gradients(lambda x: (torch.log_softmax if log else torch.softmax)(x, axis), dy, x)
    y = tilewave.softmax(x, axis, log=log, device=target.device)
    assert_close(y, expected)
    assert_close(tilewave.softmax_backward(dy, y, axis, log=log, device=target.device), dx)


def test_a_gradient_that_is_broadcast_counts_once_for_each_element(target):
    y, dy = random(target, 3, 1100).log_softmax(-1), torch.ones(1, device=target.home).expand(3, 1100)
    assert_close(tilewave.softmax_backward(dy, y, log=True, device=target.device), 1 - 1100 * wide(y).exp())


@pytest.mark.parametrize("log", [False, True])
def test_softmax_of_infinities(target, log):
    x = torch.full((4, 4096), -INFINITY, device=target.home)
    x[0, -2:], x[2, 7], x[3, 9] = 0, INFINITY, math.nan
    assert_close(tilewave.softmax(x, log=log, device=target.device), (x.log_softmax if log else x.softmax)(-1))


WINDOWS = [
    ((2, 8, 9, 10), 3, {"stride": 2, "padding": 1, "ceil_mode": True}),
    ((2, 3, 23), (4,), {"stride": (3,), "padding": 2}),
    ((1, 4, 5, 6, 7), (2, 3, 2), {}),
]


@pytest.mark.parametrize(("shape", "window", "steps"), WINDOWS)
def test_max_pooling_and_its_gradient(target, shape, window, steps):
    x = random(target, *shape).round()  # with ties
    x[0, 0], x[0, 1, 1:3] = -INFINITY, math.nan
    steps = steps | {"dilation": 2 if len(shape) == 3 else 1}
    theirs = getattr(functional, f"max_pool{len(shape) - 2}d")
    y, indices = tilewave.max_pool(x, window, return_indices=True, device=target.device, **steps)
    expected, expected_indices = theirs(x.cpu(), window, return_indices=True, **steps)
    assert_close(y, expected, 0)
    assert torch.equal(indices.cpu(), expected_indices)
    dy = torch.randn_like(y)
    _, (dx,) = with_gradients(lambda x: theirs(x, window, **steps), dy, x)
    assert_close(tilewave.max_pool_backward(dy, indices, shape[2:], window, device=target.device, **steps), dx)


@pytest.mark.parametrize(("shape", "window", "steps"), WINDOWS)
def test_average_pooling_and_its_gradient(target, shape, window, steps):
    x, steps = random(target, *shape), steps | {"count_include_pad": len(shape) != 3}
    y = tilewave.average_pool(x, window, device=target.device, **steps)
    dy, theirs = torch.randn_like(y), getattr(functional, f"avg_pool{len(shape) - 2}d")
    expected, (dx,) = with_gradients(lambda x: theirs(x, window, **steps), dy, x)
    assert_close(y, expected)
    assert_close(tilewave.average_pool_backward(dy, shape[2:], window, device=target.device, **steps), dx)


def test_a_window_that_overhangs_counts_only_what_is_there():
    x = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 5)
    assert tilewave.average_pool(x, 2, ceil_mode=True).ravel().tolist() == [1.5, 3.5, 5]
    dx = tilewave.average_pool_backward(np.ones((1, 1, 3), np.float32), (5,), 2, ceil_mode=True)
    assert dx.ravel().tolist() == [0.5, 0.5, 0.5, 0.5, 1]


def test_empty_tensors(target):
    x, running = random(target, 0, 4, 6), torch.ones(4, device=target.home)
    for function in tilewave.softmax, tilewave.layer_norm, lambda x, device: tilewave.max_pool(x, 1, device=device):
        assert function(x, device=target.device).shape == x.shape
    _, *saved = tilewave.batch_norm(x, running_mean=running, return_statistics=True, device=target.device)
    assert running.tolist() == [1] * 4
    assert not torch.cat(tilewave.batch_norm_backward(x, x, *saved, device=target.device)[1:]).any()


def test_new_lengths_share_plans(target):
    weight, bias = random(target, 24), random(target, 1, 1, 24)
    keywords = {"prologue": "x + r", "epilogue": "acc + b", "return_statistics": True, "device": target.device}
    plans = []
    for length in range(25, 48):
        x, r = random(target, 2, length, 24), random(target, 2, length, 24)
        plans.append(tilewave.plan(tilewave.rms_norm, x, weight, operands={"r": r, "b": bias}, **keywords))
        y, rstd = tilewave.rms_norm(x, weight, operands={"r": r, "b": bias}, **keywords)
        assert_close(y, functional.rms_norm(x + r, (24,), weight, 1e-6) + bias)
        assert_close(rstd, (x + r).square().mean(-1, keepdim=True).rsqrt())
    assert len(set(map(id, plans))) <= 10


def test_rows_that_are_not_evenly_spaced():
    x, mask = torch.randn(3, 5, 8), torch.randn(5, 8)
    assert_close(tilewave.softmax(x[:, :4]), x[:, :4].softmax(-1))
    assert_close(tilewave.layer_norm(x, prologue="x + m", operands={"m": mask}), functional.layer_norm(x + mask, (8,)))


IMAGE, ONES = np.ones((2, 6, 5), np.float32), np.ones(6, np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tilewave.softmax(IMAGE, 3), "axis is 3, but x has 3 axes"),
        (lambda: tilewave.softmax(IMAGE.astype(float)), "x has dtype f64, but must be f16, bf16 or f32"),
        (lambda: tilewave.layer_norm(IMAGE, ONES), r"weight has shape \(6\), but must be \(\*features = \(5\)\)"),
        (lambda: tilewave.layer_norm(IMAGE, axes=(2, -1)), "axes is .*each once"),
        (lambda: tilewave.layer_norm(IMAGE, axes=()), "must name some axes"),
        (lambda: tilewave.rms_norm(IMAGE, eps=-1), "eps is -1"),
        (lambda: tilewave.rms_norm(IMAGE, return_scales=True), "out is not fp8"),
        (lambda: tilewave.group_norm(IMAGE, 4), "6 channels, which is not divisible by groups = 4"),
        (lambda: tilewave.group_norm(IMAGE, 0), "groups is 0"),
        (lambda: tilewave.batch_norm(IMAGE, mean=ONES), "mean and variance go together"),
        (lambda: tilewave.batch_norm(IMAGE[:1, :, :1], running_variance=ONES.copy()), "needs several values"),
        (lambda: tilewave.max_pool(IMAGE, 6), "the window spans 6"),
        (lambda: tilewave.max_pool(IMAGE, (2, 2)), "filter has 2 entries, but size has 1 axes"),
        (lambda: tilewave.max_pool(IMAGE, 2, stride=0), "stride is 0"),
        (lambda: tilewave.average_pool(IMAGE, 3, padding=2), "at most half"),
        (lambda: tilewave.average_pool_backward(IMAGE, (20,), 2), r"dy has shape \(2, 6, 5\), but must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
