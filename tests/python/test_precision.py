"""Narrow inputs lose what their rounding loses, and no more: errors must not pile up along a sum, or through layers."""

import pytest
import torch

import tilewave
from support import wide


def relative_error(result, expected):
    return ((wide(result) - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("rows", [16, 512, 4096])
def test_long_sums_of_positive_fp8_terms_are_as_exact_as_cublaslt(cuda, rows):
    a, b = (torch.rand(n, 8192, device="cuda").to(torch.float8_e4m3fn) for n in (rows, 512))
    expected, one = wide(a.double() @ b.double().T), torch.ones((), device="cuda")
    ours = relative_error(tilewave.gemm(a, b.T, out_dtype=torch.float32), expected)
    peer = relative_error(torch._scaled_mm(a, b.T, one, one, out_dtype=torch.float32), expected)
    assert ours <= 1.05 * peer


@pytest.mark.parametrize(
    ("device", "instance"), [("sim:sm80", None), ("cuda", None), ("cuda", "128x128_gather"), ("cuda:0:sm80", None)]
)
def test_a_tf32_layer_keeps_its_gain(device, instance):
    if "cuda" in device and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    x, w = torch.randn(2, 128, 128, generator=torch.Generator().manual_seed(0)).to(
        "cuda" if "cuda" in device else "cpu"
    )
    with tilewave.plan_options(instance=instance):
        y = wide(tilewave.gemm(x, w.T, precision="tf32", device=device))
    expected = wide(x) @ wide(w).T
    gain = ((y * expected).sum() / expected.square().sum()).item()
    assert abs(gain - 1) < 2e-5  # truncation would lose 7e-4
