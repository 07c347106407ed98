"""A Convoy VGG as a state dict for torchvision's."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from convoy_workers.errors import ConvoyError
from convoy_workers.exchange.vgg_layouts import ARCHITECTURES, STANDARD_STD, TORCHVISION_HEAD, layer_names
from convoy_workers.models.config import ModelCard
from convoy_workers.models.weights import CARD_KEY


def save_torchvision(net: nn.Module, card: ModelCard, path: Path) -> dict[str, Any]:
    """Returns how to build the net and feed it.

    The first layer is rescaled to take the standard std. Another mean cannot be moved into its bias: the padding is
    zero after centring, so the bias would be wrong along the border.
    """
    model = card.model
    if model.name not in ARCHITECTURES or model.width != 1 or model.crop // 32 != 7:
        raise ConvoyError(
            f"torchvision's VGG holds {', '.join(ARCHITECTURES)} at width 1 and crop 224, and this is {model.name} at "
            f"width {model.width:g} and crop {model.crop}. Export it as onnx or safetensors."
        )
    ours, layers = net.state_dict(), layer_names(model.name, TORCHVISION_HEAD)
    state = OrderedDict(
        (f"{theirs}.{kind}", ours[f"{layer}.{kind}"]) for layer, theirs in layers.items() for kind in ("weight", "bias")
    )
    std = tuple(255 * value for value in STANDARD_STD)
    gains = torch.tensor(std) / torch.tensor(card.pixel_std)
    state["features.0.weight"] = state["features.0.weight"] * gains.view(3, 1, 1)
    # As an attribute, since a strict load refuses further keys.
    setattr(state, CARD_KEY, card.model_copy(update={"pixel_std": std}).model_dump_json())
    with path.open("wb") as file:
        torch.save(state, file)
    return {
        "architecture": ARCHITECTURES[model.name],
        "mean": [round(value / 255, 8) for value in card.pixel_mean],
        "std": list(STANDARD_STD),
    }
