"""The other forms of a convolution's row: PyTorch's default layout, and the two gradients."""

import functools

import torch

import tilewave

from .case import Binder, Call, Case, Inputs
from .conv import Conv


class ChannelsFirst(Conv):
    """Both sides take and give contiguous (N, C, *size) tensors."""

    family = "conv-channels-first"

    def make_inputs(self) -> Inputs:
        return tuple(tensor.contiguous() for tensor in super().make_inputs())

    def peers(self) -> dict[str, Binder]:
        return {"channels-first": functools.partial(self._torch, channels_last=False)}


class _Gradient(Conv):
    """The inputs are x, w and the gradient of the result."""

    wanted: int  # of x or of w

    def make_inputs(self) -> Inputs:
        positions = [(travel - 1) // stride + 1 for travel, stride in zip(self._travels(), self.stride, strict=True)]
        return *super().make_inputs(), self.random(self.n, *positions, self.k).movedim(-1, 1)

    def _travels(self) -> list[int]:
        """How many places the filter has along each axis, at stride one."""
        axes = zip(self.size, self.pad, self.dilation, self.filter, strict=True)
        return [size + 2 * pad - dilation * (taps - 1) for size, pad, dilation, taps in axes]

    def _torch(self, inputs: Inputs, channels_last: bool) -> Call:
        stride, pad, dilation = self.stride, self.pad, self.dilation
        if len(self.size) == 1:
            inputs = tuple(tensor.unsqueeze(2) for tensor in inputs)
            stride, pad, dilation = (1, *stride), (0, *pad), (1, *dilation)
        last = torch.channels_last if len(stride) == 2 else torch.channels_last_3d
        x, w, dy = (tensor.clone(memory_format=last if channels_last else torch.contiguous_format) for tensor in inputs)
        settings = stride, pad, dilation, False, (0,) * len(stride), self.groups, [i == self.wanted for i in range(3)]
        return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *settings)[self.wanted]


class DataGradient(_Gradient):
    family = "conv-data-gradient"
    wanted = 0

    def ours(self, inputs: Inputs) -> torch.Tensor:
        unreached = [(travel - 1) % stride for travel, stride in zip(self._travels(), self.stride, strict=True)]
        return tilewave.conv_transpose(
            inputs[2],
            inputs[1],
            output_padding=tuple(unreached),
            stride=self.stride,
            padding=self.pad,
            dilation=self.dilation,
            groups=self.groups,
        )


class FilterGradient(_Gradient):
    family = "conv-filter-gradient"
    wanted = 1

    def ours(self, inputs: Inputs) -> torch.Tensor:
        return tilewave.conv_filter_gradient(
            inputs[0],
            inputs[2],
            self.filter,
            stride=self.stride,
            padding=self.pad,
            dilation=self.dilation,
            groups=self.groups,
        )


FORMS: dict[str, type[Conv]] = {
    "forward": Conv,
    "channels-first": ChannelsFirst,
    "data-gradient": DataGradient,
    "filter-gradient": FilterGradient,
}


def in_forms(cases: list[Case], forms: list[str]) -> list[Case]:
    convolutions = [FORMS[form](case.row, case.device) for form in forms for case in cases if isinstance(case, Conv)]
    return [*(case for case in cases if not isinstance(case, Conv)), *convolutions]
