"""Operators with an epilogue: against cuBLASLt's fused form where it has one, and else against our own bare one."""

import functools

import torch

import tilewave

from .case import Binder, Inputs
from .conv import Conv
from .gemm import Gemm


class GemmBiasGelu(Gemm):
    """cuBLASLt's GELU is the tanh form."""

    suffix = "-bias-gelu"

    def make_inputs(self) -> Inputs:
        return (*super().make_inputs(), self.random(self.n))

    def ours(self, inputs: Inputs) -> torch.Tensor:
        a, b, bias = inputs
        return tilewave.gemm(a, b, epilogue="gelu_tanh(acc + bias)", operands={"bias": bias}, device=self.our_device)

    def peers(self) -> dict[str, Binder]:
        fused = functools.partial(torch._addmm_activation, use_gelu=True)
        return {"cuBLASLt fused": lambda inputs: functools.partial(fused, inputs[2], inputs[0], inputs[1])}

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return torch.nn.functional.gelu(super().reference(inputs[:2]) + inputs[2], approximate="tanh")


class GemmResidual(Gemm):
    """The peer leaves the epilogue out, so the speed shown is what fusing costs."""

    suffix = "-bias-residual"
    peer_computes_result = False
    epilogue = "acc + bias + other"

    def make_inputs(self) -> Inputs:
        return (
            *super().make_inputs(),
            self.random(self.n),
            self.random(*[self.batch] * (self.batch > 1), self.m, self.n),
        )

    def ours(self, inputs: Inputs) -> torch.Tensor:
        a, b, bias, other = inputs
        operands = {"bias": bias, "other": other}
        return tilewave.gemm(a, b, epilogue=self.epilogue, operands=operands, device=self.our_device)

    def peers(self) -> dict[str, Binder]:
        return {"ours, bare": lambda inputs: functools.partial(Gemm.ours, self, inputs)}

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return super().reference(inputs[:2]) + inputs[2] + inputs[3]


class GemmKeptGelu(GemmResidual):
    """As in training, which keeps GELU's input."""

    suffix = "-kept-gelu"
    epilogue = "other = acc + bias; gelu(other)"

    def reference(self, inputs: Inputs) -> torch.Tensor:
        return torch.nn.functional.gelu(Gemm.reference(self, inputs[:2]) + inputs[2])


class GemmGeluGradient(GemmResidual):
    suffix = "-gelu-gradient"
    epilogue = "acc * gelu_slope(other)"

    def reference(self, inputs: Inputs) -> torch.Tensor:
        product = Gemm.reference(self, inputs[:2])
        gradient: torch.Tensor = torch.ops.aten.gelu_backward(product, inputs[3].to(product.dtype))
        return gradient


class ConvResidual(Conv):
    """The peer leaves the epilogue out, so the speed shown is what fusing costs."""

    suffix = "-bias-residual-relu"
    peer_computes_result = False

    def make_inputs(self) -> Inputs:
        return *super().make_inputs(), self.random(self.k), self.random_result()

    def ours(self, inputs: Inputs) -> torch.Tensor:
        x, w, bias, residual = inputs
        operands = {"bias": bias, "residual": residual}
        return tilewave.conv(x, w, epilogue="relu(acc + bias + residual)", operands=operands, **self.keywords)

    def peers(self) -> dict[str, Binder]:
        return {"ours, bare": lambda inputs: functools.partial(Conv.ours, self, inputs)}

    def reference(self, inputs: Inputs) -> torch.Tensor:
        bias, residual = inputs[2].view(-1, *(1 for _ in self.size)), inputs[3]
        return torch.relu(super().reference(inputs[:2]).reshape(residual.shape) + bias + residual)


class ConvMoments(Conv):
    """Against our bare convolution too."""

    suffix = "-moments"

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.conv(*inputs, moments=inputs[0].new_empty(2, self.k, dtype=torch.float32), **self.keywords)

    def peers(self) -> dict[str, Binder]:
        return {"ours, bare": lambda inputs: functools.partial(Conv.ours, self, inputs)}
