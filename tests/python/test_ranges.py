"""A size that keeps changing shares plans, and every size still gives its own result."""

import pytest
import torch

import tilewave
from support import assert_exact, wide
from tilewave import _ranges

LENGTHS = range(20, 20 + _ranges.EXACT_PLANS + 20)


def distinct_plans(function, calls):
    plans = [tilewave.plan(function, *arguments, **keywords) for arguments, keywords in calls]
    return len(set(map(id, plans)))


def test_new_rows_of_a_gemm_plan_only_once_a_bucket(target):
    b = target.integers(16, 24)
    calls = [
        ((target.integers(m, 16), b), {"epilogue": "acc + c", "operands": {"c": target.integers(m, 24)}})
        for m in LENGTHS
    ]
    calls = [(arguments, keywords | {"device": target.device}) for arguments, keywords in calls]
    assert distinct_plans(tilewave.gemm, calls) == _ranges.EXACT_PLANS + 2  # up to 32 rows, and up to 48
    for (a, _), keywords in calls[_ranges.EXACT_PLANS :: 3]:
        assert_exact(tilewave.gemm(a, b, **keywords), wide(a) @ wide(b) + wide(keywords["operands"]["c"]))


def test_an_operand_that_only_happens_to_be_as_long_stays_whole():
    b, bias = torch.ones(5, 40), torch.arange(40.0)
    for m in LENGTHS:
        result = tilewave.gemm(torch.ones(m, 5), b, epilogue="acc + bias", operands={"bias": bias})
        assert_exact(result, (bias + 5).expand(m, 40))


def test_strides_that_follow_the_size_get_plans_of_their_own():
    for m in LENGTHS:
        a, b = torch.arange(3.0 * m).view(3, m).T, torch.ones(3, 7)
        assert_exact(tilewave.gemm(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("batch", [1, 2])
def test_new_lengths_of_ssd(batch):
    shapes = (2, 8), (2,), (1, 4), (1, 4)
    x, dt, B, C = (torch.rand(batch, max(LENGTHS), *shape) for shape in shapes)
    A = -torch.rand(2)
    calls = [((x[:, :n], dt[:, :n], A, B[:, :n], C[:, :n]), {}) for n in LENGTHS]
    whole = tilewave.ssd(*calls[-1][0])[0]
    for (arguments, _), n in zip(calls, LENGTHS, strict=True):
        torch.testing.assert_close(tilewave.ssd(*arguments)[0], whole[:, :n])
    if batch == 1:  # else the stride of a new result follows the length
        assert distinct_plans(tilewave.ssd, calls) <= _ranges.EXACT_PLANS + 2
