"""Batch normalisation as scaffolding: it follows each convolution in training, and is folded into it for the result."""

import copy

import torch
from torch import Tensor, nn


class NormalizedConv(nn.Conv2d):
    def __init__(self, plain: nn.Conv2d) -> None:
        shape = (plain.in_channels, plain.out_channels, plain.kernel_size, plain.stride, plain.padding)
        super().__init__(*shape, groups=plain.groups, bias=False, device="meta")  # type: ignore[arg-type]
        self.weight = plain.weight
        self.norm = nn.BatchNorm2d(plain.out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(super().forward(maps))

    def plain(self) -> nn.Conv2d:
        """With room for the folded weights."""
        shape = (self.in_channels, self.out_channels, self.kernel_size, self.stride, self.padding)
        layer = nn.Conv2d(*shape, groups=self.groups, device="meta")  # type: ignore[arg-type]
        layer.weight, layer.bias = (nn.Parameter(torch.zeros_like(each)) for each in (self.weight, self.norm.bias))
        return layer


def add_batch_norm(net: nn.Module) -> None:
    for path, layer in [*net.named_modules()]:
        if isinstance(layer, nn.Conv2d):
            net.set_submodule(path, NormalizedConv(layer))


class Folding:
    """The paper's net that computes what `source` does outside training. They share their fully connected layers."""

    def __init__(self, source: nn.Module) -> None:
        sources = [layer for layer in source.modules() if isinstance(layer, NormalizedConv)]
        self._pairs = [(layer.plain(), layer) for layer in sources]
        stand_ins: dict[int, object] = {id(weight): weight for weight in source.parameters()}
        self.net = copy.deepcopy(source, stand_ins | {id(layer): plain for plain, layer in self._pairs})

    @torch.no_grad()
    def refresh(self) -> None:
        for plain, layer in self._pairs:
            norm = layer.norm
            assert norm.running_mean is not None and norm.running_var is not None and plain.bias is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            torch.mul(layer.weight, scale.view(-1, 1, 1, 1), out=plain.weight)
            torch.addcmul(norm.bias, norm.running_mean, scale, value=-1, out=plain.bias)
