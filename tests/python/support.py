"""Devices to test on, and strategies for arrays of small integers, on which every operator is exact."""

import dataclasses
import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st


@dataclasses.dataclass(frozen=True)
class Target:
    device: str  # Tilewave's name
    home: str  # where PyTorch keeps its tensors
    dtypes: tuple[torch.dtype, ...]
    examples: int  # few where each one compiles a kernel

    @staticmethod
    def open(device):
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("PyTorch finds no GPU")
        halves = (torch.float16, torch.bfloat16)
        scale = 20 if os.environ.get("TILEWAVE_TEST_FULL") else 1
        if device == "cpu":
            return Target(device, "cpu", (torch.float32, torch.float64, *halves), 100 * scale)
        return Target(device, "cuda" if device == "cuda" else "cpu", halves, 3 * scale)

    def check(self, test):
        """Runs `test(draw)` as a property."""
        settings(max_examples=self.examples)(given(st.data())(lambda data: test(data.draw)))()

    def integers(self, *shape, dtype=torch.float16):
        return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(hash(shape) % 2**32)).to(
            self.home, dtype
        )

    def strided(self, draw, shape, dtype):
        """A tensor whose axes lie in any order, with gaps, at any element's address."""
        order = draw(st.permutations(range(len(shape))))
        gap, offset = draw(st.sampled_from([0, 0, 1, 8])), draw(st.sampled_from([0, 0, 1]))
        strides, span = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis] = span
            span = span * max(shape[axis], 1) + gap
        return self.integers(offset + span, dtype=dtype).as_strided(shape, strides, offset)


def wide(tensor):
    return tensor.detach().cpu().double()


def assert_exact(result, expected):
    """`expected` is exact and in float64, so the result must be its correct rounding."""
    torch.testing.assert_close(result.cpu(), expected.to(result.dtype), rtol=0, atol=0)
