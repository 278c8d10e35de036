"""Quantised weights against cuBLASLt, cuBLAS and ATen's int4 kernel, and experts against torch._grouped_mm."""

import dataclasses
import functools
from pathlib import Path

import torch

import tilewave

from .case import Binder, Call, Case, Inputs

BLOCK = 128  # of scales, in every format


def _scaled_mm(inputs: Inputs) -> Call:
    """cuBLASLt wants a's scales contiguous along M, and b's along K in fours."""
    a, b, a_scales, b_scales = inputs
    kinds = torch.nn.functional.ScalingType
    b_scales = torch.nn.functional.pad(b_scales.mT, (0, -len(b_scales) % 4)).contiguous().mT
    scales = a_scales.mT.contiguous().mT, kinds.BlockWise1x128, b_scales, kinds.BlockWise128x128
    return functools.partial(torch.nn.functional.scaled_mm, a, b, *scales, output_dtype=torch.bfloat16)


def _spread(scales: torch.Tensor, block: tuple[int, int], shape: torch.Size) -> torch.Tensor:
    return scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: shape[0], : shape[1]]


class Quantised(Case):
    columns = frozenset({"name", "format", "experts", "m", "n", "k"})

    def __new__(cls, path: Path, row: dict[str, str], device: str) -> "Quantised":
        formats: dict[str, type[Quantised]] = {"f8_block": BlockScaled, "i4_group": WeightOnly, "bf16": Experts}
        if row["format"] not in formats:
            raise ValueError(f"format is {row['format']!r}, but must be one of {', '.join(formats)}")
        return super().__new__(formats[row["format"]])

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row | {"dtype": "bf16"}, device)
        self.experts, self.m, self.n, self.k = (int(row[column]) for column in ("experts", "m", "n", "k"))
        if self.experts != 1 and row["format"] != "bf16":
            raise ValueError(f"experts is {self.experts}, but {row['format']} has peers only for 1")


class BlockScaled(Quantised):
    def make_inputs(self) -> Inputs:
        a, a_scales = tilewave.quantize(self.random(self.m, self.k), (1, BLOCK))
        b, b_scales = tilewave.quantize(self.random(self.n, self.k), (BLOCK, BLOCK))
        return a, b.mT, a_scales, b_scales.mT

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.gemm(inputs[0], inputs[1], a_scales=inputs[2], b_scales=inputs[3], device=self.our_device)

    def _widened(self, inputs: Inputs) -> Inputs:
        a, b, a_scales, b_scales = inputs
        return a.float() * _spread(a_scales, (1, BLOCK), a.shape), b.float() * _spread(
            b_scales, (BLOCK, BLOCK), b.shape
        )

    def peers(self) -> dict[str, Binder]:
        if self.device == "cuda":
            return {"cuBLASLt": _scaled_mm}
        return {"torch.matmul f32": lambda inputs: functools.partial(torch.matmul, *self._widened(inputs))}

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return torch.matmul(*self._widened(inputs))


class WeightOnly(Quantised):
    """Every set has a copy of the same weights, which are packed ahead."""

    def _checkpoint(self) -> Inputs:
        """Symmetric GPTQ: (K / 8, N) words and (K / 128, N) scales."""
        generator = torch.Generator(self.device).manual_seed(0)
        words = torch.randint(-(2**31), 2**31, (self.k // 8, self.n), generator=generator, device=self.device)
        scales = torch.rand(-(-self.k // BLOCK), self.n, generator=generator, device=self.device)
        return words.int(), ((scales + 1) / 256).bfloat16()

    @functools.cached_property
    def packed(self) -> tilewave.PackedWeights:
        return tilewave.pack_weights("gptq", *self._checkpoint(), group_size=BLOCK)

    def _codes(self) -> Inputs:
        """As (N, K) bytes, and their scales."""
        words, scales = self._checkpoint()
        pairs = words.mT.contiguous().view(torch.uint8)
        return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1), scales

    def _widened(self) -> torch.Tensor:
        codes, scales = self._codes()
        return ((codes.float() - 8) * _spread(scales.mT, (1, BLOCK), codes.shape)).mT

    def make_inputs(self) -> Inputs:
        return self.random(self.m, self.k), self.packed.data.clone()

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.gemm(inputs[0], dataclasses.replace(self.packed, data=inputs[1]), device=self.our_device)

    def _aten(self, inputs: Inputs) -> Call:
        codes, scales = self._codes()
        scales = torch.stack([scales, torch.zeros_like(scales)], -1)
        if self.device == "cpu":
            packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
            return functools.partial(torch._weight_int4pack_mm_for_cpu, inputs[0], packed, BLOCK, scales)
        packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        return functools.partial(torch._weight_int4pack_mm, inputs[0], packed, BLOCK, scales)

    def peers(self) -> dict[str, Binder]:
        return {
            "ATen int4": self._aten,
            "bf16": lambda inputs: functools.partial(torch.matmul, inputs[0], self._widened().bfloat16()),
        }

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return inputs[0].float() @ self._widened()


class Experts(Quantised):
    """Neither side clears its result first."""

    def make_inputs(self) -> Inputs:
        dealt = torch.randint(self.experts, (self.m,), generator=torch.Generator().manual_seed(0))
        offsets = torch.nn.functional.pad(dealt.bincount(minlength=self.experts).cumsum(0), (1, 0))
        return self.random(self.m, self.k), self.random(self.experts, self.n, self.k).mT, offsets.int().to(self.device)

    def ours(self, inputs: Inputs) -> torch.Tensor:
        a, b, offsets = inputs
        return tilewave.gemm(a, b, group_offsets=offsets, out=a.new_empty(self.m, self.n), device=self.our_device)

    def peers(self) -> dict[str, Binder]:
        return {
            "ATen": lambda inputs: functools.partial(torch._grouped_mm, inputs[0], inputs[1], inputs[2][1:].clone())
        }

    def reference(self, inputs: Inputs) -> torch.Tensor:
        a, b, offsets = inputs
        return torch.cat(
            [rows.float() @ own.float() for rows, own in zip(a.split(offsets.diff().tolist()), b, strict=True)]
        )
