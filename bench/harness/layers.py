"""Norms, softmax and pooling, forward and backward, against ATen and torch.compile."""

import abc
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn import functional

import tilewave

from .case import Binder, Call, Case, Inputs, Outputs


class Layer(Case):
    """A function of x and its parameters. Images are channels-last."""

    shape: tuple[int, ...]

    def image(self, shape: tuple[int, ...]) -> Tensor:
        return self.random(*shape) if len(shape) < 4 else self.random(shape[0], *shape[2:], shape[1]).movedim(-1, 1)

    @abc.abstractmethod
    def aten(self, *inputs: Tensor) -> Tensor: ...

    def functions(self) -> dict[str, Callable[..., Tensor]]:
        if self.device == "cpu":
            return {"ATen": self.aten}
        torch.compiler.reset()  # or later rows would pass the limit on recompiles, and run eagerly
        return {"ATen": self.aten, "Inductor": torch.compile(self.aten, dynamic=False, fullgraph=True)}

    def peers(self) -> dict[str, Binder]:
        def binder(function: Callable[..., Tensor]) -> Binder:
            return lambda inputs: functools.partial(function, *inputs)

        return {name: binder(function) for name, function in self.functions().items()}

    def reference(self, inputs: Inputs) -> Outputs:
        return self.aten(*(tensor.to(self.wide_dtype) for tensor in inputs))


class Norm(Layer):
    columns = frozenset({"name", "op", "dtype", "shape", "groups"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.op, self.shape, self.groups = row["op"], self.integers("shape"), int(row["groups"])
        if self.op not in ("rms", "layer", "softmax", "group", "batch"):
            raise ValueError(f"op is {self.op!r}, but must be rms, layer, softmax, group or batch")
        self.leading = (self.groups,) * (self.op == "group")  # our arguments between x and the rest

    def make_inputs(self) -> Inputs:
        features = self.shape[1 if self.op in ("group", "batch") else -1]
        return self.image(self.shape), *(self.random(features) for _ in range({"softmax": 0, "rms": 1}.get(self.op, 2)))

    def forward(self, x: Tensor, *parameters: Tensor, **options: Any) -> Any:
        function = getattr(tilewave, self.op if self.op == "softmax" else f"{self.op}_norm")
        return function(x, *self.leading, *parameters, device=self.our_device, **options)

    def ours(self, inputs: Inputs) -> Any:
        return self.forward(*inputs)

    def aten(self, *inputs: Tensor) -> Tensor:
        x, weight, bias = (*inputs, None, None)[:3]
        assert x is not None
        if self.op == "softmax":
            return x.softmax(-1)
        if self.op == "rms":
            return functional.rms_norm(x, list(x.shape[-1:]), weight, 1e-6)
        if self.op == "layer":
            return functional.layer_norm(x, x.shape[-1:], weight, bias)
        if self.op == "group":
            return functional.group_norm(x, self.groups, weight, bias)
        return functional.batch_norm(x, None, None, weight, bias, training=True)


class Pool(Layer):
    columns = frozenset({"name", "op", "dtype", "n", "c", "size", "filter", "stride", "pad"})

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        if row["op"] not in ("max", "average"):
            raise ValueError(f"op is {row['op']!r}, but must be max or average")
        self.is_max, self.window = row["op"] == "max", self.integers("filter")
        self.shape = (int(row["n"]), int(row["c"]), *self.integers("size"))
        self.steps: dict[str, Any] = {"stride": self.integers("stride"), "padding": self.integers("pad")}

    def make_inputs(self) -> Inputs:
        return (self.image(self.shape),)

    def ours(self, inputs: Inputs) -> Any:
        function = tilewave.max_pool if self.is_max else tilewave.average_pool
        return function(inputs[0], self.window, device=self.our_device, **self.steps)

    def aten(self, *inputs: Tensor) -> Tensor:
        function = getattr(functional, f"{'max' if self.is_max else 'avg'}_pool{len(self.window)}d")
        result: Tensor = function(inputs[0], self.window, **self.steps)
        return result


class Backward(Layer):
    """Inputs are dy, the forward pass's `count` inputs, and what ours saved. No forward pass is timed."""

    suffix = "-backward"
    count: int

    def graph(self, function: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> Call:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs[: self.count]]
        with torch.enable_grad():
            result = function(*leaves)
        return functools.partial(torch.autograd.grad, result, leaves, dy, retain_graph=True)

    def peers(self) -> dict[str, Binder]:
        torch._functorch.config.donated_buffer = False  # a graph runs backward many times

        def binder(function: Callable[..., Tensor]) -> Binder:
            return lambda inputs: self.graph(function, *inputs)

        return {name: binder(function) for name, function in self.functions().items()}

    def reference(self, inputs: Inputs) -> Outputs:
        # On a GPU, ATen's channels-last gradient of a padded average is shifted by the padding.
        wide = (tensor.to(self.wide_dtype).contiguous() for tensor in inputs[: 1 + self.count])
        return tuple(self.graph(self.aten, *wide)())


class NormBackward(Backward, Norm):
    def make_inputs(self) -> Inputs:
        inputs = Norm.make_inputs(self)
        self.count = len(inputs)
        saved = (self.forward(*inputs),) if self.op == "softmax" else self.forward(*inputs, return_statistics=True)[1:]
        return self.image(self.shape), *inputs, *saved

    def ours(self, inputs: Inputs) -> Any:
        dy, x, *rest = inputs
        if self.op == "softmax":
            return (tilewave.softmax_backward(dy, rest[0], device=self.our_device),)
        function = getattr(tilewave, f"{self.op}_norm_backward")
        return function(dy, x, *self.leading, *rest[self.count - 1 :], rest[0], device=self.our_device)


class PoolBackward(Backward, Pool):
    """Our indices are int32."""

    count = 1

    def make_inputs(self) -> Inputs:
        (x,) = Pool.make_inputs(self)
        if not self.is_max:
            return torch.randn_like(Pool.ours(self, (x,))), x
        y, indices = tilewave.max_pool(
            x, self.window, return_indices=True, index_dtype="int32", device=self.our_device, **self.steps
        )
        return torch.randn_like(y), x, indices

    def ours(self, inputs: Inputs) -> Any:
        function: Any = tilewave.max_pool_backward if self.is_max else tilewave.average_pool_backward
        return (function(inputs[0], *inputs[2:], self.shape[2:], self.window, device=self.our_device, **self.steps),)


class FusedNorm(Norm):
    """The peer is our bare norm, so the speed shown is what fusing costs. Rows add a residual and keep the sum; group
    norm ends in SiLU; batch norm ends in a residual and ReLU."""

    suffix = "-fused"
    peer_computes_result = False
    ops: tuple[str, ...] = ("rms", "layer", "group", "batch")

    @classmethod
    def has_row(cls, row: dict[str, str]) -> bool:
        return row["op"] in cls.ops

    def make_inputs(self) -> Inputs:
        return *super().make_inputs(), self.image(self.shape)

    def ours(self, inputs: Inputs) -> Any:
        *bare, residual = inputs
        if self.op in ("group", "batch"):
            epilogue = "silu(acc)" if self.op == "group" else "relu(acc + residual)"
            return self.forward(*bare, epilogue=epilogue, operands={"residual": residual})
        return self.forward(*bare, prologue="x + residual", operands={"residual": residual}, return_kept=True)[0]

    def peers(self) -> dict[str, Binder]:
        return {"ours, bare": lambda inputs: functools.partial(self.forward, *inputs[:-1])}

    def reference(self, inputs: Inputs) -> Outputs:
        x, *parameters, residual = inputs
        result = super().reference((x + residual if self.op in ("rms", "layer") else x, *parameters))
        assert isinstance(result, Tensor)
        return {"group": functional.silu(result), "batch": torch.relu(result + residual)}.get(self.op, result)


class GatedNorm(FusedNorm):
    """Mamba-2's."""

    suffix, ops = "-gated", ("rms",)

    def ours(self, inputs: Inputs) -> Any:
        return self.forward(*inputs[:-1], prologue="x * silu(z)", operands={"z": inputs[-1]})

    def reference(self, inputs: Inputs) -> Outputs:
        x, weight, z = inputs
        return Norm.reference(self, (x * functional.silu(z.to(self.wide_dtype)), weight))


class Fp8Norm(FusedNorm):
    """To e4m3, with a scale for each row."""

    suffix, ops = "-fp8", ("rms", "layer")

    def ours(self, inputs: Inputs) -> Any:
        return self.forward(*inputs[:-1], out_dtype=torch.float8_e4m3fn, return_scales=True)

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        super().__init__(path, row, device)
        self.error_bound = 2**-8  # a few results round the other way

    def peers(self) -> dict[str, Binder]:
        def bare(inputs: Inputs) -> tuple[Tensor, Tensor]:
            return (result := self.forward(*inputs[:-1])), result[..., :1]

        return {"ours, bare": lambda inputs: functools.partial(bare, inputs)}

    def reference(self, inputs: Inputs) -> Outputs:
        result = Norm.reference(self, inputs[:-1])
        assert isinstance(result, Tensor)
        scales = result.abs().amax(-1, keepdim=True) / 448
        return (result / scales).to(torch.float8_e4m3fn).to(result.dtype), scales
