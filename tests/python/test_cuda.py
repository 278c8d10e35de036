"""Streams, graphs, and GPU arrays of other libraries."""

import numpy as np
import pytest
import torch

import tilewave
from support import assert_exact, wide


def test_runs_on_the_current_stream(cuda):
    a, b = cuda.integers(64, 64), cuda.integers(64, 64)
    tilewave.gemm(a, b)
    late = torch.zeros_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        result = tilewave.gemm(late.copy_(a), b)
    torch.cuda.synchronize()
    assert_exact(result, wide(a) @ wide(b))


def test_a_first_call_can_be_captured_and_outlives_its_plan(cuda):
    a, b, graph = cuda.integers(16, 4096), cuda.integers(4096, 72), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tilewave.gemm(a, b)
    tilewave._dispatch.prepare.cache_clear()
    for _ in range(2):
        a.neg_()
        graph.replay()
        assert_exact(result, wide(a) @ wide(b))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_other_than_the_current_one(cuda):
    a = cuda.integers(64, 64).to("cuda:1")
    result = tilewave.gemm(a, a)
    assert (result.device, torch.cuda.current_device()) == (a.device, 0)
    assert_exact(result, wide(a) @ wide(a))


def test_arrays_on_two_devices_are_refused(cuda):
    with pytest.raises(ValueError, match="b is on cpu, but a is on cuda:0"):
        tilewave.gemm(cuda.integers(8, 8), cuda.integers(8, 8).cpu())


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_gpu_libraries(cuda, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    host = cuda.integers(64, 64).cpu().numpy()
    a = module.asarray(host)
    result = tilewave.gemm(a, a)
    assert type(result) is type(a)
    np.testing.assert_array_equal(result.tolist(), host @ host)
