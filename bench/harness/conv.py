"""Convolution against autotuned cuDNN, or oneDNN, in whichever memory format is faster."""

import functools
from pathlib import Path
from typing import Any

import torch

import tilewave

from .case import Binder, Call, Case, Inputs


class Conv(Case):
    columns = frozenset({"name", "dtype", "n", "groups", "c", "k", "size", "filter", "stride", "pad", "dilation"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.n, self.groups, self.c, self.k = (int(row[column]) for column in ("n", "groups", "c", "k"))
        self.size, self.filter = self.integers("size"), self.integers("filter")
        self.stride, self.pad, self.dilation = self.integers("stride"), self.integers("pad"), self.integers("dilation")
        self.keywords: dict[str, Any] = {"stride": self.stride, "padding": self.pad, "dilation": self.dilation}
        self.keywords |= {"groups": self.groups, "precision": self.precision, "device": self.our_device}

    def _travels(self) -> list[int]:
        """How many places the filter has along each axis, at stride one."""
        axes = zip(self.size, self.pad, self.dilation, self.filter, strict=True)
        return [size + 2 * pad - dilation * (taps - 1) for size, pad, dilation, taps in axes]

    def random_result(self) -> torch.Tensor:
        positions = [(travel - 1) // stride + 1 for travel, stride in zip(self._travels(), self.stride, strict=True)]
        return self.random(self.n, *positions, self.k).movedim(-1, 1)

    def make_inputs(self) -> Inputs:
        x, w = self.random(self.n, *self.size, self.c), self.random(self.k, *self.filter, self.c // self.groups)
        return x.movedim(-1, 1), w.movedim(-1, 1)

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.conv(inputs[0], inputs[1], **self.keywords)

    def _torch(self, inputs: Inputs, channels_last: bool) -> Call:
        stride, pad, dilation = self.stride, self.pad, self.dilation
        if len(self.size) == 1:  # PyTorch keeps channels last only from two dimensions up
            inputs = tuple(tensor.unsqueeze(2) for tensor in inputs)
            stride, pad, dilation = (1, *stride), (0, *pad), (1, *dilation)
        last = torch.channels_last if len(stride) == 2 else torch.channels_last_3d
        arranged = [tensor.clone(memory_format=last if channels_last else torch.contiguous_format) for tensor in inputs]
        return functools.partial(self._aten, arranged, (stride, pad, dilation, False, (0,) * len(stride), self.groups))

    def _aten(self, inputs: list[torch.Tensor], settings: tuple[Any, ...]) -> Any:
        return torch.convolution(inputs[0], inputs[1], None, *settings)

    def peers(self) -> dict[str, Binder]:
        library = "cuDNN" if self.device == "cuda" else "oneDNN"
        peers: dict[str, Binder] = {f"{library} channels-last": functools.partial(self._torch, channels_last=True)}
        if not self.is_quick:
            peers[f"{library} channels-first"] = functools.partial(self._torch, channels_last=False)
        return peers

    def reference(self, inputs: Inputs) -> torch.Tensor:
        result: torch.Tensor = self._torch(
            tuple(tensor.to(self.wide_dtype) for tensor in inputs), channels_last=False
        )()
        return result
