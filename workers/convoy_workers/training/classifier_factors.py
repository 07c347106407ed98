"""The fully connected layers' gradients, from their factors.

A layer's weight gradient is the product of its inputs and its outputs' gradients, which have a row for each image.
For VGG at batch 256 those are 24 MB, and the product is 494 MB. So the ranks gather the factors, while the
convolutions' backward pass runs, and each takes the product for itself.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F

from convoy_workers.models.net import Net
from convoy_workers.world import World


def factor_types(net: Net, arithmetic: torch.dtype) -> dict[nn.Linear, torch.dtype]:
    return {layer: arithmetic for layer in net.hidden if isinstance(layer, nn.Linear)} | {net.fc8: torch.float32}


def factor_bytes_per_image(net: Net, arithmetic: torch.dtype) -> int:
    return sum(sum(layer.weight.shape) * kind.itemsize for layer, kind in factor_types(net, arithmetic).items())


class FactoredClassifier:
    def __init__(self, net: Net, world: World, batch_size: int, arithmetic: torch.dtype) -> None:
        self._net = net
        self.factors = {
            layer: _Factors(layer, kind, world, -(-batch_size // world.size))
            for layer, kind in factor_types(net, arithmetic).items()
        }

    def __call__(self, maps: Tensor, is_last_pass: bool) -> Tensor:
        values = maps.flatten(1)
        for layer in self._net.hidden:
            values = self.factors[layer](values, is_last_pass) if isinstance(layer, nn.Linear) else layer(values)
        with torch.autocast(maps.device.type, enabled=False):
            return self.factors[self._net.fc8](values.float(), is_last_pass)

    def write_gradients(self) -> None:
        for factors in reversed(self.factors.values()):
            factors.multiply()


class _Factors:
    def __init__(self, layer: nn.Linear, kind: torch.dtype, world: World, most_images: int) -> None:
        self._layer, self._ranks = layer, world.size
        self._sizes = [layer.in_features, layer.out_features]
        self._own = torch.zeros(most_images, sum(self._sizes), dtype=kind, device=world.device)
        self._all = self._own.repeat(world.size, 1)
        self._filled = 0
        self._gathering: dist.Work | None = None

    def __call__(self, inputs: Tensor, is_last_pass: bool) -> Tensor:
        outputs = F.linear(inputs, self._layer.weight.detach(), self._layer.bias.detach())
        outputs.register_hook(partial(self._keep, inputs.detach(), is_last_pass))
        return outputs

    def _keep(self, inputs: Tensor, is_last_pass: bool, gradients: Tensor) -> None:
        rows = self._own[self._filled : self._filled + len(inputs)]
        for part, values in zip(rows.split(self._sizes, 1), (inputs, gradients), strict=True):
            part.copy_(values)
        self._filled += len(inputs)
        if is_last_pass:
            self._own[self._filled :] = 0
            self._gathering = dist.all_gather([*self._all.chunk(self._ranks)], self._own, async_op=True)

    def multiply(self) -> None:
        """The mean over the ranks, as DDP takes it. If nothing was gathered, this rank's own part of that."""
        if self._gathering is not None:
            self._gathering.wait()  # on a GPU, only the stream waits
        rows = self._own[: self._filled] if self._gathering is None else self._all
        inputs, gradients = rows.split(self._sizes, 1)
        product = torch.addmm(rows.new_zeros(()), gradients.T, inputs, beta=0, alpha=1 / self._ranks)
        self._layer.weight.grad = product.float()
        self._layer.bias.grad = gradients.sum(0, dtype=torch.float32) / self._ranks
        self._filled, self._gathering = 0, None
