"""Every algorithm that cuBLASLt offers for an int8 or fp8 product. PyTorch only ever takes the first."""

import ctypes
import functools
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import torch

from .case import Binder, Inputs

DATA_TYPES = {
    torch.float32: 0,
    torch.int8: 3,
    torch.int32: 10,
    torch.bfloat16: 14,
    torch.float8_e4m3fn: 28,
    torch.float8_e5m2: 29,
}
COMPUTE_F32, COMPUTE_I32 = 68, 72
DESCRIPTION_TRANSPOSE_A, TRANSPOSED = 3, 1
PREFERENCE_MAX_WORKSPACE, WORKSPACE_BYTES = 1, 128 << 20


class Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("status", c_int),
        ("waves", ctypes.c_float),
        ("reserved", c_int * 4),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(f"libcublasLt.so.{str(torch.version.cuda).partition('.')[0]}")  # the one PyTorch has loaded


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{function}")(*arguments):
        raise RuntimeError(f"cublasLt{function} returned {status}")


def _create(kind: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", byref(handle), *arguments)
    return handle


def _set(kind: str, handle: c_void_p, attribute: int, value: c_int | c_uint64) -> None:
    _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


def _column_major(dtype: torch.dtype, rows: int, columns: int) -> c_void_p:
    return _create("MatrixLayout", DATA_TYPES[dtype], c_uint64(rows), c_uint64(columns), c_int64(rows))


def algorithms(dtype: torch.dtype, m: int, n: int, k: int, most: int) -> dict[str, Binder]:
    """For the layout nt. cuBLASLt is column-major, so it computes the transpose, with b as its first operand."""
    is_integer = dtype == torch.int8
    out_dtype, scale_dtype = (torch.int32, torch.int32) if is_integer else (torch.bfloat16, torch.float32)
    one, zero = ((c_int if is_integer else ctypes.c_float)(value) for value in (1, 0))
    handle, preference = _create(""), _create("MatmulPreference")
    description = _create("MatmulDesc", COMPUTE_I32 if is_integer else COMPUTE_F32, DATA_TYPES[scale_dtype])
    _set("MatmulDesc", description, DESCRIPTION_TRANSPOSE_A, c_int(TRANSPOSED))
    _set("MatmulPreference", preference, PREFERENCE_MAX_WORKSPACE, c_uint64(WORKSPACE_BYTES))
    b_layout, a_layout = _column_major(dtype, k, n), _column_major(dtype, k, m)
    out_layout = _column_major(out_dtype, n, m)
    found, count = (Heuristic * most)(), c_int()
    layouts = b_layout, a_layout, out_layout, out_layout
    _call("MatmulAlgoGetHeuristic", handle, description, *layouts, preference, most, found, byref(count))
    workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.int8, device="cuda")

    def multiply(heuristic: Heuristic, inputs: Inputs) -> torch.Tensor:
        result = torch.empty((m, n), dtype=out_dtype, device="cuda")
        a, b, out, scratch = (c_void_p(tensor.data_ptr()) for tensor in (*inputs, result, workspace))
        product = byref(one), b, b_layout, a, a_layout, byref(zero), out, out_layout, out, out_layout
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("Matmul", handle, description, *product, byref(heuristic), scratch, c_size_t(WORKSPACE_BYTES), stream)
        return result

    def binder(heuristic: Heuristic) -> Binder:
        return lambda inputs: functools.partial(multiply, heuristic, inputs)

    return {f"cuBLASLt #{index}": binder(found[index]) for index in range(count.value) if found[index].status == 0}
