import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import tilewave
from support import wide

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}  # four roundings of the type


def recurrence(x, dt, A, B, C, D=None, z=None, dt_bias=0, dt_softplus=False, dt_limit=(0, math.inf), initial_states=0):
    x, dt, A, B, C = map(wide, (x, dt, A, B, C))
    steps = dt + wide(torch.as_tensor(dt_bias))
    steps = (F.softplus(steps) if dt_softplus else steps).clamp(*dt_limit)
    B, C = (tensor.repeat_interleave(x.shape[2] // tensor.shape[2], 2) for tensor in (B, C))
    state = torch.zeros(len(x), *x.shape[2:], B.shape[3]) + wide(torch.as_tensor(initial_states))
    y = torch.zeros_like(x)
    for t in range(x.shape[1]):
        step = steps[:, t, :, None, None]
        state = (step * A[:, None, None]).exp() * state + step * x[:, t, :, :, None] * B[:, t, :, None]
        y[:, t] = (state * C[:, t, :, None]).sum(-1)
    if D is not None:
        y += x * wide(D).reshape(len(D), -1)
    return y if z is None else y * F.silu(wide(z)), state


def inputs(home, batch=2, length=9, heads=4, head_dim=16, groups=2, state=16, dtype=torch.float32):
    torch.manual_seed(0)
    x, B, C = (torch.randn(batch, length, *tail) for tail in [(heads, head_dim)] + 2 * [(groups, state)])
    dt, A = torch.rand(batch, length, heads) / 4, -torch.rand(heads) * 4
    return x.to(home, dtype), dt.to(home, dtype), A.to(home), B.to(home, dtype), C.to(home, dtype)


def assert_near(results, expectations, dtype=torch.float32):
    for result, expected in zip(results, expectations, strict=True):
        scale = expected.abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(wide(result), wide(expected), rtol=0, atol=TOLERANCES[dtype] * scale)


def test_matches_the_recurrence(target):
    @target.check
    def _(draw):
        dtype = draw(st.sampled_from([dtype for dtype in target.dtypes if dtype in TOLERANCES]))
        batch, length, groups = draw(st.integers(1, 2)), draw(st.sampled_from([70, 0, 1, 131])), draw(st.integers(1, 2))
        head_dim, state = draw(st.sampled_from([(64, 64), (16, 32), (5, 3)]))
        heads = groups * draw(st.integers(1, 3))
        tensors = inputs(target.home, batch, length, heads, head_dim, groups, state, dtype)
        optional = {
            "D": torch.randn(draw(st.sampled_from([(heads,), (heads, head_dim)]))).to(target.home),
            "z": torch.randn_like(tensors[0]),
            "dt_bias": torch.randn(heads).to(target.home) / 8,
            "dt_softplus": True,
            "dt_limit": [0.05, 0.2],
            "initial_states": torch.randn(batch, heads, head_dim, state).to(target.home),
        }
        keywords = {name: value for name, value in optional.items() if draw(st.booleans())}
        y, final_states = tilewave.ssd(*tensors, **keywords, device=target.device)
        assert (y.dtype, final_states.dtype) == (dtype, torch.float32)
        assert_near((y, final_states), recurrence(*tensors, **keywords), dtype)


def test_packed_sequences_use_their_slots_of_a_pool(hardware):
    x, dt, A, B, C = inputs(hardware.home, batch=1, dtype=torch.float16)
    pool = torch.randn(4, 4, 16, 16, device=hardware.home)
    before = pool.clone()
    offsets, reads, writes = (torch.tensor(values, device=hardware.home) for values in ([0, 2, 9], [3, -1], [0, 2]))
    y, states = tilewave.ssd(x, dt, A, B, C, cu_seqlens=offsets, states=pool, read_slots=reads, write_slots=writes)
    assert states is pool
    assert torch.equal(pool[[1, 3]], before[[1, 3]])
    for tokens, initial, slot in (slice(0, 2), before[3], 0), (slice(2, 9), 0, 2):
        expected = recurrence(x[:, tokens], dt[:, tokens], A, B[:, tokens], C[:, tokens], initial_states=initial)
        assert_near((y[:, tokens], pool[slot][None]), expected, torch.float16)


def test_steps_continue_a_prefill(hardware):
    x, dt, A, B, C = inputs(hardware.home, dtype=torch.float16)
    _, states = tilewave.ssd(x[:, :6], dt[:, :6], A, B[:, :6], C[:, :6], z=x[:, :6])
    steps = [tilewave.ssd_step(states, x[:, t], dt[:, t], A, B[:, t], C[:, t], z=x[:, t]) for t in range(6, 9)]
    y, final_states = recurrence(x, dt, A, B, C, z=x)
    assert_near((torch.stack(steps, 1), states), (y[:, 6:], final_states), torch.float16)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"x": torch.ones(2, 9, 64)}, ValueError, "x has shape .* needs 4 axes"),
        ({"dt": torch.ones(2, 8, 4)}, ValueError, "dt"),
        ({"dt_limit": 1.0}, ValueError, "dt_limit is 1.0"),
        ({"write_slots": torch.arange(2)}, TypeError, "states is None"),
        ({"initial_states": torch.ones(2, 4, 16, 8)}, ValueError, "initial_states"),
    ],
)
def test_bad_input_names_its_cause(keywords, error, message):
    with pytest.raises(error, match=message):
        tilewave.ssd(**dict(zip(["x", "dt", "A", "B", "C"], inputs("cpu"), strict=True)) | keywords)
