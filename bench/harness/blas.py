"""OpenBLAS and oneDNN as shared libraries of their own, which can be faster than the copies in NumPy and PyTorch."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

from .case import Binder, Call, Inputs

ROW_MAJOR, NOT_TRANSPOSED = 101, 111  # as CBLAS numbers them

# Each library's type for a size, its leading arguments, and its code for whether a matrix is transposed.
_CBLAS = ctypes.c_int, (ROW_MAJOR,), lambda is_transposed: NOT_TRANSPOSED + is_transposed
_DNNL = ctypes.c_int64, (), lambda is_transposed: ctypes.c_char(b"T" if is_transposed else b"N")
_ROUTINES: dict[torch.dtype, list[tuple[str, str, tuple[Any, ...]]]] = {
    torch.float32: [("libopenblas.so.0", "cblas_sgemm", _CBLAS), ("libdnnl.so.3", "dnnl_sgemm", _DNNL)],
    torch.float64: [("libopenblas.so.0", "cblas_dgemm", _CBLAS)],
}


def _bind(routine: Callable[..., Any], convention: tuple[Any, ...], inputs: Inputs) -> Call:
    size, leading, code_of = convention
    a, b = inputs
    (m, k), n = a.shape, b.shape[1]
    real = ctypes.c_float if a.dtype == torch.float32 else ctypes.c_double
    arguments = [
        *leading,
        *(code_of(not matrix.is_contiguous()) for matrix in inputs),
        size(m),
        size(n),
        size(k),
        real(1),
    ]
    for matrix in inputs:
        arguments += [ctypes.c_void_p(matrix.data_ptr()), size(matrix.shape[matrix.is_contiguous()])]
    zero, pitch = real(0), size(n)

    def call() -> torch.Tensor:
        out = a.new_empty(m, n)
        routine(*arguments, zero, ctypes.c_void_p(out.data_ptr()), pitch)
        return out

    return call


def installed(dtype: torch.dtype) -> dict[str, Binder]:
    """Those that the dynamic loader finds."""
    peers: dict[str, Binder] = {}
    for library, name, convention in _ROUTINES.get(dtype, []):
        with contextlib.suppress(OSError):
            peers[name] = functools.partial(_bind, getattr(ctypes.CDLL(library), name), convention)
    return peers
