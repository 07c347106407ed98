from collections.abc import Callable

import torch

from convoy_workers.errors import ConvoyError
from convoy_workers.models import vgg
from convoy_workers.models.config import ModelConfig
from convoy_workers.models.net import Net

BUILDERS: dict[str, Callable[[ModelConfig, int], Net]] = dict.fromkeys(vgg.KERNELS, vgg.build_vgg)


def outline(config: ModelConfig, classes: int) -> Net:
    """The net with shapes but no storage: instant at any size. `to_empty` gives it memory."""
    if config.name not in BUILDERS:
        raise ConvoyError(f"There is no model '{config.name}'. Choose from: {', '.join(BUILDERS)}.")
    with torch.device("meta"):
        return BUILDERS[config.name](config, classes)


def count_parameters(net: Net) -> int:
    return sum(parameter.numel() for parameter in net.parameters())
