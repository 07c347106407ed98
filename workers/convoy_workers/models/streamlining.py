"""The same arithmetic in fewer passes over memory. A streamlined net shares its weights with the plain one."""

import copy
from collections import OrderedDict
from typing import Any

from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional as F

from convoy_workers.models.geometry import Geometry
from convoy_workers.models.googlenet import GoogLeNet
from convoy_workers.models.layers import ResponseNorm
from convoy_workers.models.net import Net


def streamlined(net: Net, crop: int, compiled: bool) -> Net:
    """For training one of the papers' nets. It takes smaller crops too, whose maps it stretches for the classifiers."""
    twin = copy.copy(net)
    twin._modules = dict(net._modules)
    layers: list[tuple[str, nn.Module]] = []
    sides = {}
    for number, (name, layer) in enumerate(net.features.named_children(), 1):
        if isinstance(layer, nn.MaxPool2d) and isinstance(layers[-1][1], nn.ReLU):
            layers.insert(-1, (name, layer))  # they commute, and the pool leaves a quarter of the cells
        elif isinstance(layer, nn.AvgPool2d):
            layers.append((name, nn.AdaptiveAvgPool2d(1)))
        else:
            # A compiler fuses the plain normalisation by itself.
            layers.append((name, _LeanNorm(layer) if isinstance(layer, ResponseNorm) and not compiled else layer))
        sides[name] = Geometry.of(net.features[:number]).cells(crop)
    twin.features = _Trunk(OrderedDict([*layers, ("stretch", _Stretch(net.window))]))
    if isinstance(net, GoogLeNet):
        heads = {name: nn.Sequential(_Stretch(sides[name]), head) for name, head in net.auxiliary.items()}
        twin.auxiliary = nn.ModuleDict(heads)
    return twin


class _Trunk(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        """Directly under DDP, torch.compile would pass over Sequential's own method."""
        for layer in self:
            maps = layer(maps)
        return maps


class _Stretch(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self._side = side

    def forward(self, maps: Tensor) -> Tensor:
        return maps if maps.shape[2] == self._side else F.adaptive_avg_pool2d(maps, self._side)


class _LeanNorm(nn.Module):
    def __init__(self, plain: ResponseNorm) -> None:
        super().__init__()
        self._k = plain.k

    def forward(self, maps: Tensor) -> Tensor:
        return _Normalize.apply(maps.permute(0, 2, 3, 1), self._k).permute(0, 3, 1, 2)


class _Normalize(Function):
    """y = x * (k + alpha * sum of x^2) ^ -0.75, with a derivative that takes half the operations of autograd's."""

    @staticmethod
    def forward(context: Any, cells: Tensor, k: float) -> Tensor:
        neighbours = ResponseNorm.neighbours(cells.shape[-1], cells)
        root = F.linear(cells * cells, neighbours).mul_(ResponseNorm.ALPHA).add_(k).rsqrt_()
        scale = root.sqrt().mul_(root)
        context.save_for_backward(cells, root, scale, neighbours)
        return cells * scale

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        cells, root, scale, neighbours = context.saved_tensors
        direct = gradient * scale
        through_sums = F.linear((direct * cells).mul_(root).mul_(root), neighbours)
        return direct.addcmul_(cells, through_sums, value=-1.5 * ResponseNorm.ALPHA), None
