"""A net's random first weights."""

import math

import torch
from torch import nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import InitConfig
from convoy_workers.models.net import Net, weight_layers

PIXEL_DEVIATION = 58.0
"""About the standard deviation of photographs' 0-255 pixels."""


def initialize(net: nn.Module, init: InitConfig, seed: int, pixel_std: float = 1) -> None:
    """Covers convolutions and fully connected layers. Any others keep what their builder gave them."""
    if init.scheme == "own":
        return
    generator = torch.Generator().manual_seed(seed)
    layers = {name: layer for name, layer in weight_layers(net).items() if isinstance(layer, nn.Conv2d | nn.Linear)}
    depth = net.depth if isinstance(net, Net) else len(layers)
    for name, layer in layers.items():
        match init.scheme:
            case "xavier":
                nn.init.xavier_uniform_(layer.weight, generator=generator)
            case "normal":
                nn.init.normal_(layer.weight, std=0.01, generator=generator)
            case "he":
                # He's rule keeps the input's scale, and most of these nets do not divide it by its deviation.
                # Each layer takes an equal part of that division, so that the scores start near 1.
                damping = (PIXEL_DEVIATION / pixel_std) ** (-1 / depth)
                deviation = damping * math.sqrt(2 / layer.weight[0].numel())
                nn.init.normal_(layer.weight, std=deviation, generator=generator)
        if layer.bias is not None:
            is_raised = name in init.bias_layers if init.bias_layers else not name.endswith("fc8")
            nn.init.constant_(layer.bias, init.bias if is_raised else 0)


def check_init(net: nn.Module, name: str, init: InitConfig) -> None:
    if init.scheme == "own" and any(weight.is_meta for weight in net.parameters()):
        raise ConvoyError(f"init.scheme=own is for nets of your own. For {name}, choose xavier, he or normal.")
    layers = weight_layers(net)
    for key in ("bias_layers", "keep_fresh"):
        if unknown := [layer for layer in getattr(init, key) if layer not in layers]:
            raise ConvoyError(f"init.{key} names {', '.join(unknown)}, but {name} has only: {', '.join(layers)}.")
