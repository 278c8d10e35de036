"""Operators with an epilogue: GEMM against cuBLASLt's fused form, convolution against our own bare one."""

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
