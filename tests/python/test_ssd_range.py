"""SSD on values that are not finite, and on inputs of any scale."""

import math

import pytest
import torch

import tilewave
from support import Target, wide
from test_ssd import inputs, recurrence

BOUNDS = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 2**-17}  # docs/ssd.md
BF16, F16, F32 = BOUNDS


def kernels(*cases):
    """Each case is a device, an instance and a type. Those that an H100 can run also run on a GPU."""
    on_gpu = [("cuda", *case[1:]) for case in cases if case[0].startswith(("sim:sm8", "sim:sm9"))]
    return pytest.mark.parametrize(("device", "instance", "dtype"), [*cases, *on_gpu], ids=str)


def check(device, instance, tensors, **keywords):
    """Where the recurrence is finite, so is each head's result, and within the bound. Elsewhere it is not finite."""
    home = Target.open(device).home
    moved = {name: value.to(home) for name, value in keywords.items()}
    with tilewave.plan_options(instance=instance):
        results = tilewave.ssd(*(tensor.to(home) for tensor in tensors), **moved, device=device)
    for result, expected, axis in zip(map(wide, results), recurrence(*tensors, **keywords), (2, 1), strict=True):
        is_finite = expected.isfinite()
        assert torch.equal(result.isfinite(), is_finite)
        errors, sizes = (
            tensor.where(is_finite, 0).movedim(axis, 0).flatten(1).norm(dim=1)
            for tensor in (result - expected, expected)
        )
        assert (errors <= BOUNDS[tensors[0].dtype] * sizes).all(), errors / sizes


@kernels(
    ("cpu", None, F32),
    ("sim:sm90", "fused_2x64", F16),
    ("sim:sm90", "fused_1x128", BF16),
    ("sim:sm80", "portable_64", F16),
    ("sim:sm100", "tensor_64", F16),
    ("sim:sm80", "recurrent", F16),
    ("sim:gfx942", "portable_64", BF16),
)
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_reaches_only_what_depends_on_it(device, instance, dtype, value):
    x, dt, A, B, C = inputs("cpu", batch=6, length=70, heads=2, head_dim=24, groups=1, dtype=dtype)
    z, first = torch.randn_like(x), torch.randn(6, 2, 24, 16)
    x[0, 41, 1, 17] = dt[1, 67, 0] = B[2, 5, 0, 3] = C[3, 30, 0, 9] = z[4, 8, 1, 2] = first[5, 0, 20, 1] = value
    check(device, instance, (x, dt, A, B, C), z=z, initial_states=first)


@kernels(("sim:sm90:2", "fused_1x64_split", F16), ("sim:sm80:1", "portable_64_split", F16))
def test_a_split_sequence_keeps_a_nan_from_earlier_tokens(device, instance, dtype):
    x, dt, A, B, C = inputs("cpu", batch=1, length=1540, heads=1, head_dim=8, groups=1, state=8, dtype=dtype)
    x[0, 700, 0, 3] = math.nan
    check(device, instance, (x / 64, dt / 64, A / 64, B, C), initial_states=torch.randn(1, 1, 8, 8) / 4096)


@kernels(
    ("cpu", None, F16),
    ("sim:sm90", "fused_2x64", F16),
    ("sim:sm90", "fused_1x128", F16),
    ("sim:sm80", "portable_64", F16),
    ("sim:sm100", "tensor_64", F16),
    ("sim:gfx90a", "portable_64", F16),
)
@pytest.mark.parametrize(
    "scales",
    [  # x, the steps, B, C, z, the initial state; the outputs fit f16
        (1e-2, 1e-2, 1e-2, 1e2, 1, 0),
        (1e4, 1e-8, 1e2, 1, 1, 0),
        (1e-6, 1, 1e4, 1, 1, 0),
        (1, 1, 1e-6, 1e4, 1, 1e-7),
        (1e4, 1, 1e-3, 1e-4, 1, 0),
        (1e-2, 1e-3, 1, 1e-3, 1e4, 0),
        (1e3, 1e3, 1, 1e-5, 1, 0),
        (1e-4, 1, 1e3, 1e3, 1, 0),
        (1, 1, 1, 1e-4, 1, 1e6),
        (0, 1, 1, 1e-4, 1, 1e6),
    ],
    ids=str,
)
def test_f16_inputs_of_any_scale(device, instance, dtype, scales):
    x, dt, A, B, C = inputs("cpu", batch=1, length=70, heads=2, head_dim=24, groups=1)
    z, first = torch.randn_like(x), torch.randn(1, 2, 24, 16)
    x, dt, B, C, z, first = (tensor * scale for tensor, scale in zip((x, dt, B, C, z, first), scales, strict=True))
    tensors = x.to(dtype), dt, A / scales[1] / 4, B.to(dtype), C.to(dtype)
    check(device, instance, tensors, z=z.to(dtype), initial_states=first)


@kernels(
    ("cpu", None, F32),
    ("sim:sm80", "portable_32", F32),
    ("sim:sm80", "recurrent", F32),
    ("sim:sm90", "fused_2x64", F16),
    ("sim:sm100", "tensor_64", F16),
)
def test_small_steps_after_large_ones_and_tiny_steps(device, instance, dtype):
    x, dt, A, B, C = inputs("cpu", batch=1, length=128, heads=2, head_dim=24, groups=1, dtype=dtype)
    dt = torch.where(torch.rand(dt.shape) < 0.5, 10, 0.01)
    dt[:, -1] = 0.01
    x[dt == 10] = 0
    check(device, instance, (x, dt, torch.full_like(A, -16), B, C))
    if dtype == F32:
        check(device, instance, (x * 1e25, dt * 1e-25, A * 1e24, B, C))


@kernels(("cpu", None, F32), ("sim:sm80", "portable_32", F32), ("sim:sm80", "recurrent", F32))
def test_roundings_do_not_add_up_in_a_long_memory(device, instance, dtype):
    """Equal terms round the same way every time."""
    home, length = Target.open(device).home, 4000 if device.startswith("sim") else 200_000
    x, dt = torch.full((1, length, 1, 1), 0.7, dtype=dtype), torch.full((1, length, 1), 0.01)
    for rate in 1e-4, 1e-7:
        A = torch.tensor([-rate])
        with tilewave.plan_options(instance=instance):
            y, _ = tilewave.ssd(*(tensor.to(home) for tensor in (x, dt, A, x, x)), device=device)
        decays = (wide(A) * wide(dt[0, 0]) * torch.arange(length)).exp()
        expected = decays.cumsum(0) * wide(dt[0, 0]) * wide(x[0, 0, 0]) ** 3
        torch.testing.assert_close(wide(y).flatten(), expected, rtol=BOUNDS[dtype], atol=0)
