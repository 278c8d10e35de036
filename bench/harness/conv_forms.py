"""The other forms of a convolution's row: PyTorch's default layouts, and the two gradients."""

import functools
from typing import Any

import torch

import tilewave

from .case import Binder, Call, Inputs
from .conv import Conv


class ChannelsFirst(Conv):
    """Both sides take and give contiguous (N, C, *size) tensors."""

    suffix = "-channels-first"

    def make_inputs(self) -> Inputs:
        return tuple(tensor.contiguous() for tensor in super().make_inputs())

    def peers(self) -> dict[str, Binder]:
        return {"channels-first": functools.partial(self._torch, channels_last=False)}


class StoredWeights(Conv):
    """Channels-last x with a contiguous (K, C, *filter) w. The speed shown is what that layout of w costs us."""

    suffix = "-stored-weights"
    peer_computes_result = False

    def make_inputs(self) -> Inputs:
        x, w = super().make_inputs()
        return x, w.contiguous()

    def peers(self) -> dict[str, Binder]:
        def bind(inputs: Inputs) -> Call:
            return functools.partial(self.ours, (inputs[0], inputs[1].movedim(1, -1).contiguous().movedim(-1, 1)))

        return {"ours, channels-last": bind}


class _Gradient(Conv):
    """The inputs are x, w and the gradient of the result."""

    wanted: int  # of x or of w

    def make_inputs(self) -> Inputs:
        return *super().make_inputs(), self.random_result()

    def _aten(self, inputs: list[torch.Tensor], settings: tuple[Any, ...]) -> Any:
        x, w, dy = inputs
        mask = [index == self.wanted for index in range(3)]
        return torch.ops.aten.convolution_backward(dy, x, w, None, *settings, mask)[self.wanted]


class DataGradient(_Gradient):
    suffix = "-data-gradient"
    wanted = 0

    def ours(self, inputs: Inputs) -> torch.Tensor:
        unreached = [(travel - 1) % stride for travel, stride in zip(self._travels(), self.stride, strict=True)]
        return tilewave.conv_transpose(inputs[2], inputs[1], output_padding=tuple(unreached), **self.keywords)


class FilterGradient(_Gradient):
    suffix = "-filter-gradient"
    wanted = 1

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.conv_filter_gradient(inputs[0], inputs[2], self.filter, **self.keywords)
