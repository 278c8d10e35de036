import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import tilewave
from support import assert_exact, wide

shapes = st.lists(st.sampled_from([3, 1, 2, 17]), max_size=4)

REDUCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "absmax": lambda x, axis: np.abs(x).max(axis),
    "norm1": lambda x, axis: np.abs(x).sum(axis),
    "norm2": lambda x, axis: np.sqrt((x * x).sum(axis)),
    "argmin": np.argmin,
    "argmax": np.argmax,
}


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_each_reduction_is_numpys(op, dtype):
    x = np.array([[3, -7, 2, 2], [-1, 5, 5, -1]], dtype)
    result, expected = tilewave.reduce(x, op, -1), REDUCTIONS[op](x, -1)
    np.testing.assert_allclose(result, expected, rtol=2**-23)
    assert result.dtype == (np.int64 if (op, dtype) == ("absmax", np.int32) else expected.dtype)


def test_sums_over_any_axes(target):
    @target.check
    def _(draw):
        x = target.strided(draw, draw(shapes), draw(st.sampled_from(target.dtypes)))
        axes = draw(st.none() | st.just(tuple(axis for axis in range(x.ndim) if draw(st.booleans()))))
        keepdims = draw(st.booleans())
        result = tilewave.reduce(x, "sum", axes, keepdims=keepdims, device=target.device)
        assert_exact(result, torch.as_tensor(wide(x).numpy().sum(axes, keepdims=keepdims)))


def test_permutes_and_casts(target):
    @target.check
    def _(draw):
        dtype, out_dtype = draw(st.sampled_from(target.dtypes)), draw(st.sampled_from([None, torch.float32]))
        x = target.strided(draw, draw(shapes), dtype)
        axes = draw(st.permutations(range(-x.ndim, 0)))
        result = tilewave.permute(x, axes, out_dtype=out_dtype, device=target.device)
        assert result.is_contiguous()
        assert result.dtype == (out_dtype or dtype)
        assert_exact(result, wide(x).permute(axes))


@pytest.mark.parametrize(
    ("operator", "arguments", "error", "message"),
    [
        (tilewave.reduce, ("median",), ValueError, "op is 'median'"),
        (tilewave.reduce, ("amax",), ValueError, "'max' for NumPy's amax, or 'absmax'"),
        (tilewave.reduce, ("sum", 2), ValueError, "x has 2 axes"),
        (tilewave.reduce, ("sum", (1, -1)), ValueError, "twice"),
        (tilewave.reduce, ("sum", "rows"), TypeError, "takes integers"),
        (tilewave.reduce, ("max", 1), ValueError, "max"),
        (tilewave.permute, ((0,),), ValueError, "x has 2 axes"),
        (tilewave.permute, ((0, 0),), ValueError, "twice"),
    ],
)
def test_bad_input_names_its_cause(operator, arguments, error, message):
    with pytest.raises(error, match=message):
        operator(np.ones((2, 0), np.float32), *arguments)


@pytest.mark.parametrize(("dtype", "last_place"), [(torch.float32, 2**37), (torch.bfloat16, 2**53)])
def test_a_large_int64_is_rounded_once(target, dtype, last_place):
    """Each lies a little past a tie, which a float64 on the way would take it back to."""
    x = target.integers(2, 1, dtype=torch.int64)
    x[0], x[1] = 2**60 + last_place // 2 + 1, -(2**60 + 3 * last_place // 2 - 1)
    expected = [2**60 + last_place, -(2**60 + last_place)]
    assert tilewave.permute(x, (1, 0), out_dtype=dtype, device=target.device).tolist() == [expected]
    assert tilewave.reduce(x, "sum", 1, out=x.new_empty(2, dtype=dtype), device=target.device).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_cast_to_fp8_rounds_to_even_and_saturates(hardware, dtype):
    """Of every bf16, and of the f32 on either side."""
    x = ((torch.arange(2**16, dtype=torch.int32) << 16)[:, None] + torch.arange(-1, 2)).int().view(torch.float32)
    expected = x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype).view(torch.uint8)
    result = tilewave.permute(x.to(hardware.home), (0, 1), out_dtype=dtype).cpu()
    assert torch.equal(result.float().isnan(), x.isnan())
    assert torch.equal(result.view(torch.uint8)[~x.isnan()], expected[~x.isnan()])
