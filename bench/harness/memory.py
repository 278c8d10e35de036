"""Sums and permutations against ATen."""

import functools
from pathlib import Path

import torch

import tilewave

from .case import Binder, Case, Inputs


class Memory(Case):
    columns = frozenset({"name", "op", "dtype", "shape", "axes"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.shape, self.axes, self.is_sum = self.integers("shape"), self.integers("axes"), row["op"] == "sum"
        if row["op"] not in ("sum", "permute"):
            raise ValueError(f"op is {row['op']!r}, but only sum and permute have a peer here")
        if not self.is_sum:
            self.error_bound = 0.0

    def make_inputs(self) -> Inputs:
        return (self.random(*self.shape),)

    def ours(self, inputs: Inputs) -> torch.Tensor:
        if self.is_sum:
            return tilewave.reduce(inputs[0], "sum", self.axes, device=self.our_device)
        return tilewave.permute(inputs[0], self.axes, device=self.our_device)

    def _aten(self, x: torch.Tensor) -> torch.Tensor:
        return x.sum(self.axes) if self.is_sum else x.permute(self.axes).clone(memory_format=torch.contiguous_format)

    def peers(self) -> dict[str, Binder]:
        return {"ATen": lambda inputs: functools.partial(self._aten, *inputs)}

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return self._aten(inputs[0].to(self.wide_dtype))
