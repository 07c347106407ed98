"""A net's first weights: random, or copied by layer name from a trained net."""

import math
from collections.abc import Collection
from typing import Literal

import torch
from torch import nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard
from convoy_workers.models.net import Net
from convoy_workers.models.vgg import LAYERS_FROM_A

PIXEL_DEVIATION = 58.0
"""About the standard deviation of photographs' 0-255 pixels."""


def initialize(net: Net, scheme: Literal["xavier", "he", "normal"], seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    layers = [layer for _, layer in net.weight_layers()]
    for layer in layers:
        match scheme:
            case "xavier":
                nn.init.xavier_uniform_(layer.weight, generator=generator)
            case "normal":
                nn.init.normal_(layer.weight, std=0.01, generator=generator)
            case "he":
                # He's rule keeps the input's scale, and these inputs are not divided by their deviation.
                # Each layer takes an equal part of that division, so that the scores start near 1.
                damping = PIXEL_DEVIATION ** (-1 / len(layers))
                deviation = damping * math.sqrt(2 / layer.weight[0].numel())
                nn.init.normal_(layer.weight, std=deviation, generator=generator)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def layers_to_copy(source: ModelCard, target: ModelCard, keep_fresh: Collection[str]) -> list[str]:
    """Every layer from the same net; the paper's choice from another. A layer that does not fit is refused."""
    source_layers, target_layers = (
        dict(outline(card.model, len(card.classes)).weight_layers()) for card in (source, target)
    )
    if unknown := [name for name in keep_fresh if name not in target_layers]:
        raise ConvoyError(
            f"init.keep_fresh names {', '.join(unknown)}, but {target.model.name} has only: {', '.join(target_layers)}."
        )
    if source.model.width != target.model.width:
        raise ConvoyError(
            f"The warm start has model.width {source.model.width:g}, and this run {target.model.width:g}. "
            "Give both the same width and preset."
        )
    wanted = target_layers if source.model.name == target.model.name else LAYERS_FROM_A
    names = [name for name in wanted if name not in keep_fresh]

    misfits = {}
    if "fc6" in names and source_layers["fc6"].weight.shape != target_layers["fc6"].weight.shape:
        misfits["fc6"] = f"its crop is {source.model.crop} pixels, not {target.model.crop}"
    if "fc8" in names and source.classes != target.classes:
        misfits["fc8"] = f"its {len(source.classes)} classes are not the data set's {len(target.classes)}"
    if misfits:
        raise ConvoyError(
            f"The warm start does not fit: {' and '.join(misfits.values())}. "
            f"To copy the other layers, set init.keep_fresh={','.join([*keep_fresh, *misfits])}."
        )
    return names


def copy_layers(source: Net, target: Net, names: Collection[str]) -> None:
    source_layers = dict(source.weight_layers())
    for name, layer in target.weight_layers():
        if name in names:
            layer.load_state_dict(source_layers[name].state_dict())
