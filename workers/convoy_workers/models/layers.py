"""The parts that the papers' nets share, and a way to list them as the papers' tables do."""

import itertools
from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import ModelConfig
from convoy_workers.models.geometry import Geometry
from convoy_workers.models.net import Net


class ResponseNorm(nn.Module):
    """AlexNet's normalisation across 5 channels, with beta 0.75 and alpha 0.0001 divided by the 5, as in Caffe."""

    ALPHA = 1e-4 / 5

    def __init__(self, k: float) -> None:
        super().__init__()
        self.k = k

    @staticmethod
    def neighbours(count: int, like: Tensor) -> Tensor:
        channels = torch.arange(count, device=like.device)
        return ((channels[:, None] - channels).abs() <= 2).to(like.dtype)

    def forward(self, maps: Tensor) -> Tensor:
        # As a matrix product over channels. torch's own layer pools in 3-D, which takes several times as long.
        sums = F.linear((maps * maps).permute(0, 2, 3, 1), self.neighbours(maps.shape[1], maps)).permute(0, 3, 1, 2)
        root = (sums * self.ALPHA + self.k).rsqrt()
        return maps * (root * root.sqrt())


class Stack:
    def __init__(self, config: ModelConfig, groups: int = 1) -> None:
        self.config = config
        self.channels = 3
        self.layers: OrderedDict[str, nn.Module] = OrderedDict()
        self._groups = groups

    def widened(self, size: int) -> int:
        return self._groups * max(1, round(size * self.config.width / self._groups))

    def conv(self, name: str, filters: int, kernel: int, stride: int = 1, pad: int = 0, groups: int = 1) -> None:
        inputs, self.channels = self.channels, self.widened(filters)
        self.layers[f"conv{name}"] = nn.Conv2d(inputs, self.channels, kernel, stride, pad, groups=groups)
        self.layers[f"relu{name}"] = nn.ReLU(inplace=True)

    def pool(self, name: str, kernel: int, stride: int, round_up: bool = False) -> None:
        self.layers[f"pool{name}"] = nn.MaxPool2d(kernel, stride, ceil_mode=round_up)

    def norm(self, name: str, k: float = 2) -> None:
        self.layers[f"norm{name}"] = ResponseNorm(k)

    def map_side(self) -> int:
        """Of the layers so far, on a crop."""
        return Geometry.of(self.layers.values()).cells(self.config.crop)

    def check_crop(self) -> None:
        if not self.map_side():
            least = next(filter(Geometry.of(self.layers.values()).cells, itertools.count(1)))
            raise ConvoyError(
                f"model.crop is {self.config.crop}, but {self.config.name} needs at least {least} pixels."
            )

    def classifier(self, hidden_units: Mapping[str, int], classes: int) -> Net:
        self.check_crop()
        window = self.map_side()
        inputs = self.channels * window**2
        hidden: OrderedDict[str, nn.Module] = OrderedDict()
        for name, units in hidden_units.items():
            hidden[f"fc{name}"] = nn.Linear(inputs, inputs := self.widened(units))
            hidden[f"relu{name}"] = nn.ReLU(inplace=True)
            hidden[f"drop{name}"] = nn.Dropout(self.config.dropout)
        return Net(nn.Sequential(self.layers), nn.Sequential(hidden), nn.Linear(inputs, classes), window)
