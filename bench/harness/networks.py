"""The convolutional networks that models.py times, with random weights."""

import itertools

import torch
from torch import Tensor, nn


def _layer(axes: int, inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Sequential:
    conv_type, norm_type = (nn.Conv2d, nn.BatchNorm2d) if axes == 2 else (nn.Conv3d, nn.BatchNorm3d)
    conv, norm = conv_type(inputs, outputs, taps, stride, taps // 2, bias=False), norm_type(outputs)
    nn.init.kaiming_normal_(conv.weight)
    nn.init.uniform_(norm.weight, 0.5, 1)  # below 1, so that the residual sums stay within f16
    nn.init.normal_(norm.bias, std=0.1)
    return nn.Sequential(conv, norm)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == 4 * width else _layer(2, inputs, 4 * width, 1, stride)
        self.relu = nn.ReLU(inplace=True)
        self.body = _layer(2, inputs, width, 1).append(self.relu) + _layer(2, width, width, 3, stride).append(self.relu)
        self.body += _layer(2, width, 4 * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        y += self.shortcut(x)
        result: Tensor = self.relu(y)
        return result


def resnet50() -> nn.Module:
    network, channels = _layer(2, 3, 64, 7, 2) + nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)), 64
    for width, blocks, stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            network.append(Bottleneck(channels, width, 1 if block else stride))
            channels = 4 * width
    return network + nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def _double_layer(inputs: int, outputs: int) -> nn.Sequential:
    relu = nn.ReLU(inplace=True)
    return _layer(3, inputs, outputs, 3).append(relu) + _layer(3, outputs, outputs, 3).append(relu)


class UNet3d(nn.Module):
    """Four levels of two 3x3x3 convolutions, with pooling on the way down and transposed convolutions on the way up."""

    def __init__(self, inputs: int = 4, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 4) -> None:
        super().__init__()
        self.first, self.pool = _double_layer(inputs, widths[0]), nn.MaxPool3d(2)
        self.downs = nn.ModuleList(_double_layer(narrow, wide) for narrow, wide in itertools.pairwise(widths))
        rising = list(itertools.pairwise(reversed(widths)))
        self.ups = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.merges = nn.ModuleList(_double_layer(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for down in self.downs:
            skips.append(x)
            x = down(self.pool(x))
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        result: Tensor = self.head(x)
        return result


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """What a careful user of plain PyTorch does before inference."""
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (conv, norm) in enumerate(list(itertools.pairwise(layers))):
            if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                layers[index], layers[index + 1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network
