"""The gradients of SSD and of the causal convolution, against float64 autograd of the plain definitions."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import tilewave
from support import Target, wide
from test_ssd import inputs

ERRORS = {torch.float32: 2**-17, torch.float16: 2**-10, torch.bfloat16: 2**-7}  # relative, in norm


def assert_gradients(found, expected, dtype=torch.float32):
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        assert (wide(found[name]) - gradient).norm() <= ERRORS[dtype] * gradient.norm(), name


def autograd(function, tensors, cotangents):
    leaves = {name: tensor.detach().cpu().double().requires_grad_() for name, tensor in tensors.items()}
    gradients = torch.autograd.grad(function(**leaves), list(leaves.values()), list(map(wide, cotangents)))
    return dict(zip(leaves, gradients, strict=True))


def packed(function, offsets, of_tokens):
    """Runs it on each sequence, from that one's initial state."""

    def run(initial_states, **tensors):
        parts = [
            function(
                **{name: t[:, start:end] if name in of_tokens else t for name, t in tensors.items()},
                initial_states=initial_states[i : i + 1],
            )
            for i, (start, end) in enumerate(itertools.pairwise(offsets))
        ]
        return torch.cat([y for y, _ in parts], 1), torch.cat([state for _, state in parts])

    return run


def scan(x, dt, A, B, C, D, dt_bias, initial_states, z=None, dt_limit=(0, math.inf)):
    state, ys, steps = initial_states, [x[:, :0]], F.softplus(dt + dt_bias).clamp(*dt_limit)[..., None, None]
    B, C = (tensor.repeat_interleave(x.shape[2] // tensor.shape[2], 2)[..., None, :] for tensor in (B, C))
    for step, x_now, b, c in zip(*(tensor.unbind(1) for tensor in (steps, x, B, C)), strict=True):
        state = (step * A[:, None, None]).exp() * state + step * x_now[..., None] * b
        ys.append((state * c).sum(-1)[:, None])
    y = torch.cat(ys, 1) + D.reshape(len(D), -1) * x
    return y if z is None else y * F.silu(z), state


def scan_inputs(home, dtype, sequences, **sizes):
    tensors = dict(zip(("x", "dt", "A", "B", "C"), inputs(home, dtype=dtype, **sizes), strict=True))
    x, states = tensors["x"], torch.randn(2, sequences, *tensors["x"].shape[2:], tensors["B"].shape[3]).to(home)
    tensors |= {"D": torch.randn(x.shape[2]).to(home), "dt_bias": torch.randn(x.shape[2]).to(home) / 8 - 3}
    return tensors | {"initial_states": states[0]}, (torch.randn(x.shape).to(x), states[1])


def ours(tensors, cotangents, **keywords):
    return tilewave.ssd_backward(cotangents[0], **tensors, d_final_states=cotangents[1], **keywords)


def test_packed_gradients_are_the_recurrences_and_padding_stays_out(target):
    dtype, offsets = target.dtypes[-1], (0, 70, 70, 71, 140)
    settings = {"dt_softplus": True, "dt_limit": (0.05, 0.06)}
    tensors, cotangents = scan_inputs(target.home, dtype, 4, batch=1, length=140)
    function = packed(lambda **given: scan(**given, dt_limit=settings["dt_limit"]), offsets, {"x", "dt", "B", "C"})
    expected = autograd(function, tensors, cotangents)

    def padded(tensor, value):
        return F.pad(tensor.movedim(1, -1), (0, 3), value=value).movedim(-1, 1).contiguous()

    for name in "x", "dt", "B", "C":
        tensors[name], expected[name] = padded(tensors[name], math.nan), padded(expected[name], 0)
    keywords = settings | {"cu_seqlens": torch.tensor(offsets).to(target.home), "device": target.device}
    found, again = (ours(tensors, (padded(cotangents[0], math.nan), cotangents[1]), **keywords) for _ in range(2))
    assert_gradients(found, expected, dtype)
    assert all(found[name].equal(again[name]) for name in found)


@pytest.mark.parametrize("scale", [1, 1e4], ids=["usual", "large decays"])
def test_gradients_in_f32(hardware, scale):
    tensors, cotangents = scan_inputs(hardware.home, torch.float32, 2, length=100, heads=6, groups=1)
    tensors |= {"z": torch.randn(tensors["x"].shape).to(hardware.home), "D": torch.randn(6, 16).to(hardware.home)}
    tensors["dt"][:, 5::7] *= scale
    expected = autograd(scan, tensors, cotangents)
    found = ours(tensors, cotangents, dt_softplus=True)
    if scale > 1:  # the large terms that begin at those tokens are rounded beside the small ones
        torch.testing.assert_close(wide(found.pop("A")), expected.pop("A"), rtol=1e-3, atol=0)
    assert_gradients(found, expected, torch.float32 if scale == 1 else torch.float16)


@pytest.mark.parametrize("device", ["cpu", "sim:sm90", "sim:gfx90a", "cuda"])
@pytest.mark.parametrize(
    "scales",
    [  # x, the steps, B, C, dy, the initial state, the final one's gradient; the gradients fit their types
        (1, 1, 1, 1, 1, 1, 1),
        (1e3, 1, 1e3, 1e-3, 1e-3, 0, 0),
        (1e-3, 1, 1e-3, 1e3, 1e3, 0, 0),
        (1e-3, 1e-3, 1, 1, 1e3, 0, 0),
        (1e3, 1, 1e-3, 1e-3, 1e3, 0, 0),
        (1e-3, 1, 1e3, 1e3, 1e-3, 0, 0),
        (1e2, 1, 1e3, 1e-3, 1e-3, 1e6, 1e-6),
        (0, 1, 1, 0, 0, 1e6, 1e5 / 2**8),
    ],
    ids=str,
)
def test_f16_inputs_of_any_scale(device, scales):
    """The states, their gradients, and the pairs of a chunk each leave f16's range, above and below."""
    home = Target.open(device).home
    tensors, (dy, d_final) = scan_inputs("cpu", torch.float16, 2, length=140, heads=4, groups=2)
    step, dy, d_final = scales[1], dy * scales[4], d_final * scales[6]
    for name, scale in zip(("x", "B", "C", "initial_states"), (scales[0], *scales[2:4], scales[5]), strict=True):
        tensors[name] = tensors[name] * scale
    tensors |= {"dt": tensors["dt"].float(), "dt_bias": tensors["dt_bias"] + math.log(step), "A": tensors["A"] / step}
    tensors["D"] *= 0
    expected = autograd(scan, tensors, (dy, d_final))
    tensors = {name: tensor.to(home) for name, tensor in tensors.items()}
    found = ours(tensors, (dy.to(home), d_final.to(home)), dt_softplus=True, device=device)
    assert_gradients(found, expected, torch.float16)


@pytest.mark.parametrize("device", ["cpu", "sim:sm90", "sim:sm100", "sim:gfx90a", "cuda"])
@pytest.mark.parametrize(
    ("x", "bc", "z", "dout"),
    [(1, 1, 0, 1), (1e3, 1e2, -4, 1e-3), (1e3, 1, -14, 1), (1e-3, 1e-2, 100, 1e3)],
    ids=["usual", "y overflows", "dy underflows", "y underflows and dy overflows"],
)
def test_a_gate_in_f16_of_any_scale(device, x, bc, z, dout):
    home = Target.open(device).home
    tensors, (dy, d_final) = scan_inputs("cpu", torch.float16, 2, length=140, heads=4, groups=2)
    for name, scale in {"x": x, "B": bc, "C": bc, "D": bc * bc, "initial_states": x * bc}.items():
        tensors[name] = tensors[name] * scale
    tensors |= {"z": torch.randn(dy.shape).half() + z, "dt": tensors["dt"].float()}
    dy, d_final = dy * dout, d_final * (z == 0)
    expected = autograd(scan, tensors, (dy, d_final))
    tensors = {name: tensor.to(home) for name, tensor in tensors.items()}
    found = ours(tensors, (dy.to(home), d_final.to(home)), dt_softplus=True, device=device)
    assert_gradients(found, expected, torch.float16)


def test_f16_states_may_grow(target):
    tensors, (dy, d_final) = scan_inputs(target.home, torch.float16, 2, length=140)
    tensors["A"], cotangents = torch.full_like(tensors["A"], 0.8), (dy / 16, d_final / 16)  # 12 times in a chunk
    found = ours(tensors, cotangents, dt_softplus=True, device=target.device)
    assert_gradients(found, autograd(scan, tensors, cotangents), torch.float16)


def test_gradients_go_where_they_are_asked_to():
    tensors, cotangents = scan_inputs("cpu", torch.float32, 2)
    slices = torch.zeros(2, 9, 2, 32).split(16, -1)
    found = ours(tensors, cotangents, out=dict(zip("BC", slices, strict=True)))
    assert found["B"] is slices[0]
    assert slices[1].equal(ours(tensors, cotangents)["C"])
    with pytest.raises(ValueError, match="out has the keys"):
        ours(tensors, cotangents, out={"db": slices[0]})


def convolution(x, weight, bias=None, initial_states=None, silu=True):
    kept = weight.shape[1] - 1 if initial_states is None else initial_states.shape[2]
    line = F.pad(x.mT, (kept, 0)) if initial_states is None else torch.cat([initial_states, x.mT], 2)
    y = F.conv1d(F.pad(line, (1, 0)), weight[:, None], bias, groups=len(weight))[..., kept + 2 - weight.shape[1] :].mT
    return F.silu(y) if silu else y, line[..., line.shape[2] - kept :]


def test_the_causal_convolution_and_its_gradients(target):
    torch.manual_seed(0)
    offsets, shapes = (
        (0, 45, 45, 47, 90),
        {"x": (1, 90, 8), "weight": (8, 4), "bias": (8,), "initial_states": (4, 8, 5)},
    )
    tensors = {name: torch.randn(shape).to(target.home) for name, shape in shapes.items()}
    keywords = {"silu": True, "cu_seqlens": torch.tensor(offsets).to(target.home), "device": target.device}
    function = packed(convolution, offsets, {"x"})
    results = tilewave.causal_conv(**tensors, return_final_states=True, **keywords)
    torch.testing.assert_close(
        tuple(map(wide, results)), function(**{n: wide(t) for n, t in tensors.items()}), rtol=1e-5, atol=1e-5
    )
    dy, d_final_states = map(torch.randn_like, results)
    found = tilewave.causal_conv_backward(dy, **tensors, d_final_states=d_final_states, **keywords)
    assert_gradients(found, autograd(function, tensors, (dy, d_final_states)))


def test_steps_of_the_convolution_continue_a_prompt_in_a_pool(hardware):
    x, weight, pool = (torch.randn(shape).to(hardware.home) for shape in ((2, 7, 8), (8, 4), (5, 8, 3)))
    slots, before = torch.tensor([3, 0]).to(hardware.home), pool.clone()
    ys = [tilewave.causal_conv(x[:, :2], weight, silu=True, states=pool, read_slots=slots * 0 - 1, write_slots=slots)]
    for token in x[:, 2:].unbind(1):
        ys.append(
            tilewave.causal_conv_step(pool, token, weight, silu=True, read_slots=slots, write_slots=slots)[:, None]
        )
    y, before[slots] = convolution(x, weight)
    torch.testing.assert_close((torch.cat(ys, 1), pool), (y, before), rtol=1e-3, atol=1e-3)
