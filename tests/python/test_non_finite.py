"""An infinity or NaN reaches the outputs whose sums contain it, as in PyTorch's float64 results, and no others."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F

import tilewave
from support import wide

SPOILERS = (math.inf, math.nan, -math.inf)


def image(*shape, spoilt=()):
    """Positive and channels-last, so that an infinity stays one."""
    tensor = torch.randint(1, 3, (shape[0], *shape[2:], shape[1]), generator=torch.Generator().manual_seed(1))
    tensor = tensor.half().movedim(-1, 1)
    for index, value in zip(spoilt, SPOILERS, strict=False):
        tensor[index] = value
    return tensor


def check(device, instance, operator, tensors, expected, **keywords):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    tensors = [tensor.to("cuda" if device == "cuda" else "cpu") for tensor in tensors]
    assert 0 < expected.isfinite().sum() < expected.numel()
    with tilewave.plan_options(instance=instance):
        result = operator(*tensors, **keywords, device=device)
    torch.testing.assert_close(result.cpu(), expected.to(result.dtype), rtol=0, atol=0, equal_nan=True)


HOPPER = ["sim:sm90", "cuda"]


@pytest.mark.parametrize("device", HOPPER)
@pytest.mark.parametrize(("instance", "width"), [("patch_128x64_g16_pingpong_stay", 1), ("256x64_g32", 4)])
def test_merged_groups_stay_apart_under_an_epilogue(device, instance, width):
    x = image(2, 96, 9, 10, spoilt=[(0, 1, 6, 6), (1, 70, 0, 9), (1, 95, 8, 0)])
    w = image(96, width, 3, 3)
    expected = F.conv2d(wide(x), wide(w), padding=1, groups=96 // width)
    keywords = {"padding": 1, "groups": 96 // width, "epilogue": "relu(60 - acc)"}
    check(device, instance, tilewave.conv, (x, w), (60 - expected).relu(), **keywords)


@pytest.mark.parametrize(
    ("device", "instance", "groups", "stride"),
    [(device, *case) for device in HOPPER for case in [("256x64_g16", 16, 1), ("64x64_d256_swap_join", 1, 1)]]
    + [("sim:sm80", None, 1, 2), ("sim:gfx942", None, 1, 1), ("sim:sm90", "depthwise_2x4x4", 64, 1)]
    + [("cpu", None, groups, stride) for groups in (1, 16, 64) for stride in (1, 2)],
)
def test_the_border_of_a_transposed_convolution_meets_no_tap(device, instance, groups, stride):
    x = image(1, 64, 5, 9, spoilt=[(0, 40, 2, 3)])
    w = image(64, 64 // groups, 2 + stride, 2 + stride, spoilt=[(3, 0, 0, 0), (9, -1, 2, 1), (63, -1, 1, 2)])
    if "swap" in str(instance):
        w = w.movedim(0, -1).contiguous().movedim(-1, 0)
    geometry = {"stride": stride, "padding": 1, "groups": groups}
    expected = F.conv_transpose2d(wide(x), wide(w), **geometry)
    for layout in (torch.channels_last, torch.contiguous_format)[: 2 if device == "cpu" else 1]:
        check(device, instance, tilewave.conv_transpose, (x.to(memory_format=layout), w), expected, **geometry)


@pytest.mark.parametrize("device", HOPPER)
@pytest.mark.parametrize("instance", ["depthwise_gradient_2x4x4", "patch_gradient_16x16"])
def test_a_tile_past_the_edge_adds_nothing_to_a_filter_gradient(device, instance):
    x, dy = image(2, 8, 7, 7, spoilt=[(0, 1, 6, 6), (1, 3, 2, 6), (1, 7, 6, 0)]), image(2, 8, 5, 5)
    expected = torch.nn.grad.conv2d_weight(wide(x), (8, 1, 3, 3), wide(dy), groups=8)
    gradient = functools.partial(tilewave.conv_filter_gradient, filter_size=(3, 3), groups=8)
    check(device, instance, gradient, (x, dy), expected)
