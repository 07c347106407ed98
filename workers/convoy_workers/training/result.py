"""The net that is scored and handed out: the trained one, with batch norm folded away and its weights averaged."""

import copy

import torch
from torch import Tensor, nn

from convoy_workers.models.batch_norm import Folding
from convoy_workers.training.config import OptimConfig
from convoy_workers.world import World


class Result:
    def __init__(self, trained: nn.Module, optim: OptimConfig, epoch_steps: int, saved: dict[str, Tensor]) -> None:
        self._trained = trained
        self._folding = Folding(trained) if optim.batch_norm else None
        self._current = self._net = self._folding.net if self._folding else trained
        self._averaged_steps = max(1.0, optim.average_epochs * epoch_steps) if optim.average_epochs else None
        if self._averaged_steps:
            self._net = copy.deepcopy(self._current)
            if saved:
                self._net.load_state_dict(saved)
        self._pairs = [[weight.detach() for weight in each.parameters()] for each in (self._net, self._current)]

    @property
    def is_the_trained_net(self) -> bool:
        return self._net is self._trained

    def follow(self, step: int) -> None:
        """Polyak averaging, as a moving average."""
        if self._averaged_steps:
            if self._folding:
                self._folding.refresh()
            # Early on it covers the latest quarter of the steps, so that the random first weights fade quickly.
            share = max(1 / self._averaged_steps, 4 / (step + 4))
            torch._foreach_lerp_(*self._pairs, share)  # type: ignore[call-overload]

    def agree_with_leader(self, world: World) -> None:
        """Each rank has batch-norm statistics of its own, and a checkpoint holds the leader's."""
        world.copy_from_leader(self._trained.buffers())
        if self._folding and self._averaged_steps:
            convolutions = (layer for layer in self._net.modules() if isinstance(layer, nn.Conv2d))
            world.copy_from_leader(weight for layer in convolutions for weight in layer.parameters())

    @property
    def net(self) -> nn.Module:
        if self._averaged_steps:
            for averaged, current in zip(self._net.buffers(), self._current.buffers(), strict=True):
                averaged.copy_(current)
        elif self._folding:
            self._folding.refresh()
        return self._net
