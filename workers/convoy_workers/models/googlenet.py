"""Szegedy et al., "Going Deeper with Convolutions", table 1. Paddings and normalisation follow Caffe's replica."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from convoy_workers.models.config import ModelConfig
from convoy_workers.models.layers import Stack
from convoy_workers.models.net import Net, in_fp32

# 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5, pool projection.
MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
POOLED_AFTER = ("3b", "4e")
AUXILIARY_AFTER = ("4a", "4d")
AUXILIARY_DROPOUT = 0.7


class Inception(nn.Module):
    kernel_size, padding = 5, 2
    """As a whole, a module reaches as far as its widest branch."""

    def __init__(self, inputs: int, sizes: list[int]) -> None:
        super().__init__()
        one, three_reduced, three, five_reduced, five, projected = sizes
        self.conv1x1 = nn.Conv2d(inputs, one, 1)
        self.reduce3x3 = nn.Conv2d(inputs, three_reduced, 1)
        self.conv3x3 = nn.Conv2d(three_reduced, three, 3, padding=1)
        self.reduce5x5 = nn.Conv2d(inputs, five_reduced, 1)
        self.conv5x5 = nn.Conv2d(five_reduced, five, 5, padding=2)
        self.project = nn.Conv2d(inputs, projected, 1)
        self.channels = one + three + five + projected

    def forward(self, maps: Tensor) -> Tensor:
        branches = [
            self.conv1x1(maps),
            self.conv3x3(self.reduce3x3(maps).relu_()),
            self.conv5x5(self.reduce5x5(maps).relu_()),
            self.project(F.max_pool2d(maps, 3, 1, 1)),
        ]
        return torch.cat(branches, 1).relu_()


class AuxiliaryHead(nn.Module):
    def __init__(self, stack: Stack, classes: int) -> None:
        super().__init__()
        side = stack.map_side()
        kernel = min(5, side)  # small crops give maps below the paper's 5 x 5 pool
        self.pool = nn.AvgPool2d(kernel, 3)
        self.conv = nn.Conv2d(stack.channels, stack.widened(128), 1)
        self.fc = nn.Linear(stack.widened(128) * ((side - kernel) // 3 + 1) ** 2, stack.widened(1024))
        self.drop = nn.Dropout(AUXILIARY_DROPOUT if stack.config.dropout else 0)
        self.fc8 = nn.Linear(stack.widened(1024), classes)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.fc(self.conv(self.pool(maps)).relu_().flatten(1)).relu_()
        return in_fp32(self.fc8, self.drop(hidden))


class GoogLeNet(Net):
    def __init__(self, stack: Stack, auxiliary: dict[str, AuxiliaryHead], classes: int) -> None:
        dropout = nn.Sequential(OrderedDict(drop=nn.Dropout(stack.config.dropout)))
        super().__init__(nn.Sequential(stack.layers), dropout, nn.Linear(stack.channels, classes), window=1)
        self.auxiliary = nn.ModuleDict(auxiliary)

    @property
    def depth(self) -> int:
        return 3 + 2 * len(MODULES) + 1

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:  # type: ignore[override]
        """In training, the auxiliary heads' scores follow the main head's."""
        if not self.training:
            return super().forward(images)
        maps, auxiliary_scores = images, []
        for name, layer in self.features.named_children():
            maps = layer(maps)
            if name in self.auxiliary:
                auxiliary_scores.append(self.auxiliary[name](maps))
        return in_fp32(self.fc8, self.hidden(maps.flatten(1))), *auxiliary_scores


def build_googlenet(config: ModelConfig, classes: int) -> Net:
    stack, auxiliary = Stack(config), {}
    stack.conv("1", 64, 7, stride=2, pad=3)
    stack.pool("1", 3, 2, round_up=True)
    stack.norm("1", k=1)
    stack.conv("2_reduce", 64, 1)
    stack.conv("2", 192, 3, pad=1)
    stack.norm("2", k=1)
    stack.pool("2", 3, 2, round_up=True)
    for name, sizes in MODULES.items():
        stack.layers[f"inception{name}"] = module = Inception(stack.channels, [*map(stack.widened, sizes)])
        stack.channels = module.channels
        if name in AUXILIARY_AFTER:
            auxiliary[f"inception{name}"] = AuxiliaryHead(stack, classes)
        if name in POOLED_AFTER:
            stack.pool(name[0], 3, 2, round_up=True)
    stack.check_crop()
    stack.layers["pool5"] = nn.AvgPool2d(stack.map_side(), stride=1)
    return GoogLeNet(stack, auxiliary, classes)
