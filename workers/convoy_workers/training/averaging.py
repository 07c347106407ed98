"""Polyak averaging, as a moving average. The averaged net is the one that is scored and handed out."""

import copy

import torch
from torch import nn


class WeightAverage:
    def __init__(self, net: nn.Module, steps: float) -> None:
        self._source = net
        self._steps = max(1.0, steps)
        self._net = copy.deepcopy(net)
        self._pairs = [[weight.detach() for weight in each.parameters()] for each in (self._net, net)]

    def add(self, step: int) -> None:
        # Early on it covers the latest quarter of the steps, so that the random first weights fade quickly.
        torch._foreach_lerp_(*self._pairs, max(1 / self._steps, 4 / (step + 4)))  # type: ignore[call-overload]

    @property
    def net(self) -> nn.Module:
        for averaged, current in zip(self._net.buffers(), self._source.buffers(), strict=True):
            averaged.copy_(current)
        return self._net
