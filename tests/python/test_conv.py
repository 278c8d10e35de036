import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import tilewave
from support import assert_exact, wide

CONVS = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}


def reference(x, w, *, stride, padding, dilation, groups, padding_mode="zeros"):
    amounts = [amount for pair in reversed(padding) for amount in pair]
    padded = F.pad(x, amounts, "constant" if padding_mode == "zeros" else padding_mode)
    return CONVS[x.ndim](padded, w, stride=stride, dilation=dilation, groups=groups)


def draw_problem(draw, target):
    axes, groups = draw(st.sampled_from([2, 1, 3])), draw(st.sampled_from([1, 2, 5]))
    channels = st.sampled_from([8, 1, 3, 16])

    def per_axis(values):
        return [draw(values) for _ in range(axes)]

    taps, stride, dilation = (per_axis(st.sampled_from(values)) for values in ([3, 1, 2], [1, 2, 3], [1, 2]))
    padding = per_axis(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    least = [max((t - 1) * d + 1 - sum(p), 1) for t, d, p in zip(taps, dilation, padding, strict=True)]
    size = [extent + draw(st.integers(0, 6)) for extent in least]
    c, k, dtype = draw(channels), draw(channels), draw(st.sampled_from(target.dtypes))
    x = target.strided(draw, (draw(st.integers(1, 3)), groups * c, *size), dtype)
    w = target.strided(draw, (groups * k, c, *taps), dtype)
    return x, w, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


def test_matches_torch_for_any_geometry_and_strides(target):
    @target.check
    def _(draw):
        x, w, geometry = draw_problem(draw, target)
        assert_exact(tilewave.conv(x, w, **geometry, device=target.device), reference(wide(x), wide(w), **geometry))


def test_transpose_and_filter_gradient_are_the_gradients(target):
    @target.check
    def _(draw):
        x, w, geometry = draw_problem(draw, target)
        leaves = wide(x).requires_grad_(), wide(w).requires_grad_()
        y = reference(*leaves, **geometry)
        dy = target.strided(draw, y.shape, x.dtype)
        dx, dw = torch.autograd.grad(y, leaves, wide(dy))
        axes = zip(x.shape[2:], w.shape[2:], geometry["stride"], geometry["padding"], geometry["dilation"], strict=True)
        unused = [(size + sum(pad) - (taps - 1) * step - 1) % stride for size, taps, stride, pad, step in axes]
        assert_exact(tilewave.conv_transpose(dy, w, output_padding=unused, **geometry, device=target.device), dx)
        assert_exact(tilewave.conv_filter_gradient(x, dy, w.shape[2:], **geometry, device=target.device), dw)


@pytest.mark.parametrize(
    ("instance", "groups", "c", "k"),
    [
        ("patch_gradient_64x64", 1, 80, 72),
        ("patch_gradient_16x32", 10, 40, 80),
        ("depthwise_gradient_2x2x2", 12, 12, 24),
        ("64x64_gather_split", 1, 8, 24),  # a reduction follows this one
    ],
)
def test_a_filter_gradient_also_gives_the_bias_gradient(target, instance, groups, c, k):
    x, dy = (target.integers(2, 3, 9, 11, channels).movedim(-1, 1) for channels in (c, k))
    bias_gradient = torch.empty(2 * k, device=x.device)[::2]
    keywords = {"padding": 1, "groups": groups, "bias_gradient": bias_gradient, "device": target.device}
    with tilewave.plan_options(instance=None if target.device == "cpu" else instance):
        dw = tilewave.conv_filter_gradient(x, dy, 3, **keywords)
    assert_exact(dw, torch.nn.grad.conv3d_weight(wide(x), dw.shape, wide(dy), padding=1, groups=groups))
    assert_exact(bias_gradient, wide(dy).sum((0, 2, 3, 4)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bias_gradient": torch.empty(5)}, "bias_gradient has shape"),
        ({"bias_gradient": torch.empty(4), "prologue": {"w": "2 * w"}}, "cannot be had with prologue_w"),
    ],
)
def test_a_bias_gradient_that_cannot_be_had_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        tilewave.conv_filter_gradient(torch.ones(1, 2, 6), torch.ones(1, 4, 4), 3, **keywords)


@pytest.mark.parametrize(
    ("instance", "groups"),
    [
        (None, 1),
        (None, 72),
        ("128x128_pingpong", 1),
        ("128x256_2x1", 1),
        ("patch_128x128_pingpong", 1),
        ("128x128_join", 1),
    ],
)
def test_a_convolution_also_gives_its_channels_moments(target, instance, groups):
    x, bias = target.integers(2, 13, 11, 72).movedim(-1, 1), target.integers(72)
    w, moments = target.integers(72, 3, 3, 72 // groups).movedim(-1, 1), torch.empty(72, 2, device=x.device).T
    keywords = {"padding": 1, "groups": groups, "epilogue": "acc + bias", "operands": {"bias": bias}}
    with tilewave.plan_options(instance=None if target.device == "cpu" else instance):
        y = wide(tilewave.conv(x, w, **keywords, moments=moments, device=target.device))
    assert_exact(y, F.conv2d(wide(x), wide(w), wide(bias), padding=1, groups=groups).to(x.dtype).double())
    torch.testing.assert_close(wide(moments), torch.stack([y, y * y]).sum((1, 3, 4)), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("instance", "groups"), [(None, 1), (None, 72), ("patch_128x128_pingpong", 1), ("plain_32x32_w2", 1)]
)
def test_an_epilogue_stores_a_side_result(target, instance, groups):
    x, w = (target.integers(*shape).movedim(-1, 1) for shape in ((2, 13, 11, 72), (72, 3, 3, 72 // groups)))
    before = torch.empty_like(x)
    keywords = {"padding": 1, "groups": groups, "epilogue": "before = acc - 1; relu(before)", "device": target.device}
    with tilewave.plan_options(instance=None if target.device == "cpu" else instance):
        y = tilewave.conv(x, w, **keywords, operands={"before": before})
    expected = F.conv2d(wide(x), wide(w), padding=1, groups=groups) - 1
    assert_exact(before, expected)
    assert_exact(y, expected.relu())


@pytest.mark.parametrize("mode", ["replicate", "reflect", "circular"])
def test_padding_modes(hardware, mode):
    x, w = hardware.integers(2, 8, 6, 5), hardware.integers(8, 8, 3, 3)
    geometry = {"stride": 1, "padding": [(2, 1), (0, 3)], "dilation": 1, "groups": 1, "padding_mode": mode}
    assert_exact(tilewave.conv(x, w, **geometry), reference(wide(x), wide(w), **geometry))


def test_zeros_pad_the_result_of_a_prologue(target):
    x, w, shift = target.integers(2, 8, 6, 5), target.integers(8, 8, 3, 3), target.integers(8)
    result = tilewave.conv(x, w, padding=1, prologue="relu(x + shift)", operands={"shift": shift}, device=target.device)
    assert_exact(result, F.conv2d(wide(x + shift[:, None, None]).relu(), wide(w), padding=1))


@pytest.mark.parametrize("taps", [1, 4])
def test_same_padding_makes_a_transpose_multiply_the_size(taps):
    assert tilewave.conv_transpose(torch.ones(1, 2, 5), torch.ones(2, 3, taps), stride=3, padding="same").shape == (
        1,
        3,
        15,
    )


def test_a_vector_operand_is_per_channel_even_when_the_width_matches(target):
    x, w = target.integers(2, 6, 8, 16).movedim(-1, 1), target.integers(8, 3, 3, 16).movedim(-1, 1)
    operands = {"bias": target.integers(8), "residual": target.integers(2, 8, 6, 8)}
    result = tilewave.conv(
        x, w, padding=1, epilogue="relu(acc + bias) + residual", operands=operands, device=target.device
    )
    assert_exact(
        result, F.conv2d(wide(x), wide(w), wide(operands["bias"]), padding=1).relu() + wide(operands["residual"])
    )


def test_writes_a_channel_slice_beside_its_input(hardware):
    both = hardware.integers(2, 9, 9, 32).movedim(-1, 1)
    x, out, w = both[:, :16], both[:, 16:], hardware.integers(16, 16, 3, 3)
    expected = torch.cat([wide(x), F.conv2d(wide(x), wide(w), padding=1)], 1)
    tilewave.conv(x, w, padding=1, out=out)
    assert_exact(both, expected)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 2, (1, 2), [np.int64(1)]], ids=str)
def test_padding_forms_mean_what_they_do_in_torch(padding):
    x, w = torch.randint(-2, 3, (1, 2, 9, 8)).float(), torch.randint(-2, 3, (3, 2, 4, 3)).float()
    expected = F.conv2d(wide(x), wide(w), padding=padding, dilation=(1, 2))
    assert_exact(tilewave.conv(x, w, padding=padding, dilation=(1, 2)), expected)


def test_same_padding_with_a_stride_rounds_the_size_up():
    result = tilewave.conv(torch.ones(1, 1, 7, 8), torch.ones(1, 1, 3, 3), stride=2, padding="same")
    assert result[0, 0].tolist() == [[6, 6, 6, 4], [9, 9, 9, 6], [9, 9, 9, 6], [6, 6, 6, 4]]


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_output_follows_the_memory_format(channels, memory_format):
    x = torch.empty(2, channels, 5, 5, memory_format=memory_format).fill_(1)
    assert tilewave.conv(x, torch.ones(6, channels, 3, 3)).is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize(
    ("x", "w", "keywords", "error", "message"),
    [
        ((4, 8), (4, 4), {}, ValueError, "one to three spatial"),
        ((1, 4, 8, 8), (4, 4, 3), {}, ValueError, "one to three spatial"),
        ((1, 4, 8, 8), (4, 3, 3, 3), {}, ValueError, "c/groups = 4"),
        ((1, 4, 8, 8), (3, 1, 3, 3), {"groups": 3}, ValueError, "groups"),
        ((1, 4, 2, 2), (4, 4, 3, 3), {}, ValueError, "filter"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"groups": 0}, ValueError, "groups is 0"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"stride": 0}, ValueError, "stride is 0"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"stride": 1.5}, TypeError, "stride has 1.5"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"stride": 2**64}, ValueError, "stride .* overflows"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"dilation": (1, 1, 1)}, ValueError, "2 spatial axes"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"padding": -1}, ValueError, "padding is -1"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"padding_mode": "wrap"}, ValueError, "padding_mode is 'wrap'"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"prologue": {"a": "a"}}, ValueError, "the inputs are x and w"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"padding": "full"}, ValueError, "padding is 'full'"),
        ((1, 4, 8, 8), (4, 4, 3, 3), {"padding": [(1, 2, 3), 1]}, ValueError, r"\(low, high\)"),
    ],
)
def test_bad_input_names_its_cause(x, w, keywords, error, message):
    with pytest.raises(error, match=message):
        tilewave.conv(torch.ones(x), torch.ones(w), **keywords)
