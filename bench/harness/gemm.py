"""GEMM against cuBLAS and cuBLASLt, or against OpenBLAS, oneDNN and PyTorch's own BLAS."""

import functools
from pathlib import Path

import numpy as np
import torch

import tilewave

from . import blas, cublaslt
from .case import Binder, Call, Case, Inputs


def _openblas(inputs: Inputs) -> Call:
    return functools.partial(np.matmul, *(tensor.numpy() for tensor in inputs))


def _onednn(inputs: Inputs) -> Call:
    a, b = inputs
    return functools.partial(torch.ops.mkldnn._linear_pointwise, a, b.mT, None, "none", [], "")


def _scaled_mm(inputs: Inputs) -> Call:
    one = torch.ones((), device=inputs[0].device)
    return functools.partial(torch._scaled_mm, inputs[0], inputs[1], one, one, out_dtype=torch.bfloat16)


class Gemm(Case):
    columns = frozenset({"name", "dtype", "layout", "batch", "m", "n", "k"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.batch, self.m, self.n, self.k = (int(row[column]) for column in ("batch", "m", "n", "k"))
        self.layout = row["layout"]
        if self.layout not in ("nn", "nt", "tn", "tt"):
            raise ValueError(f"layout is {self.layout!r}, but must be nn, nt, tn or tt")

    def _matrix(self, letter: str, rows: int, columns: int) -> torch.Tensor:
        batch = () if self.batch == 1 else (self.batch,)
        return self.random(*batch, rows, columns) if letter == "n" else self.random(*batch, columns, rows).mT

    def make_inputs(self) -> Inputs:
        return self._matrix(self.layout[0], self.m, self.k), self._matrix(self.layout[1], self.k, self.n)

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.gemm(inputs[0], inputs[1], precision=self.precision, device=self.our_device)

    def peers(self) -> dict[str, Binder]:
        if self.dtype == torch.int8:
            peers: dict[str, Binder] = {"torch._int_mm": lambda inputs: functools.partial(torch._int_mm, *inputs)}
        elif self.dtype.itemsize == 1:
            peers = {"torch._scaled_mm": _scaled_mm}
        else:
            name = "cuBLAS" if self.device == "cuda" else "torch.matmul"
            peers = {name: lambda inputs: functools.partial(torch.matmul, *inputs)}

        if self.device == "cuda" and self.dtype.itemsize == 1 and (self.layout, self.batch) == ("nt", 1):
            peers |= cublaslt.algorithms(self.dtype, self.m, self.n, self.k, most=2 if self.is_quick else 32)
        if self.device == "cpu" and self.dtype.itemsize >= 4:
            peers["OpenBLAS"] = _openblas
        if self.device == "cpu" and self.dtype == torch.float32 and self.batch == 1:
            peers["oneDNN"] = _onednn
        if self.device == "cpu" and self.batch == 1:
            peers |= blas.installed(self.dtype)
        return peers

    def reference(self, inputs: Inputs) -> torch.Tensor:
        a, b = (tensor.to(self.wide_dtype) for tensor in inputs)
        if self.dtype != torch.float64:
            return a @ b
        # There is no wider type, so split off 16 bits of fraction: those multiply and sum without any rounding.
        a_high, b_high = ((tensor * 2**16).round() / 2**16 for tensor in (a, b))
        return a_high @ b_high + (a_high @ (b - b_high) + (a - a_high) @ b)
