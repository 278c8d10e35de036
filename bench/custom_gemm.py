#!/usr/bin/env python3
"""Races examples/kernels/gemm.c against cuBLAS on an H100, in bf16 at 4096 cubed, by compare.py's method."""

import ctypes
import functools
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))

import torch

from harness.measure import relative_error
from harness.timing import CudaClock

SIZE = 4096


def main() -> None:
    example = ctypes.CDLL(str(Path(__file__).resolve().parents[1] / "build" / "bench" / "libcustom_gemm.so"))
    example.plan_on_gpu.restype = ctypes.c_void_p
    clock = CudaClock()
    plan = ctypes.c_void_p(example.plan_on_gpu(SIZE))

    def ours(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        pointers = a.data_ptr(), b.data_ptr(), out.data_ptr(), torch.cuda.current_stream().cuda_stream
        example.run_on_gpu(plan, *map(ctypes.c_void_p, pointers))
        return out

    sets = [
        torch.randn(3, SIZE, SIZE, dtype=torch.bfloat16, device="cuda") for _ in range(clock.set_count(4 * SIZE**2))
    ]
    rivals = [
        [functools.partial(ours, a, b, out) for a, b, out in sets],
        [functools.partial(torch.matmul, a, b.mT) for a, b, _ in sets],
    ]
    timings = clock.race(rivals, [clock.estimate(rival) for rival in rivals])
    reference = sets[-1][0].float() @ sets[-1][1].float().mT
    for name, timing in zip(("custom kernel", "cuBLAS"), timings, strict=True):
        speed, error = timings[1].seconds / timing.seconds, relative_error(timing.last_result, reference)
        print(f"{name:14}{1e6 * timing.seconds:8.1f} µs {speed:6.3f}x  error {error:.1e}")


if __name__ == "__main__":
    main()
