"""torchvision's and timm's VGGs as Convoy's."""

import itertools
import math

from pydantic import ValidationError
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_weights

from convoy_workers.data.packing.naming import some_of
from convoy_workers.errors import ConvoyError
from convoy_workers.exchange.state_dicts import read_state_dict
from convoy_workers.exchange.timm_config import TimmConfig
from convoy_workers.exchange.vgg_layouts import ARCHITECTURES, TIMM_HEAD, TORCHVISION_HEAD, convolutions, layer_names
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard, ModelConfig
from convoy_workers.models.weights import parse_card
from convoy_workers.storage import Location

REVISION = 1
"""Raise it when the same file would be converted differently, so that kept conversions are made anew."""
IMPORTED = "Convoy reads its own weights files, and torchvision's and timm's VGG-11, 13, 16 and 19"

_KINDS = ("weight", "bias")
_NORM_KINDS = ("running_mean", "running_var", "weight", "bias")
_NORM_EPSILON = 1e-5

Tensors = dict[str, Tensor]


def import_vgg(file: Location, config: TimmConfig) -> tuple[Tensors, ModelCard]:
    theirs, own_card = read_state_dict(file)
    theirs = {key: value.detach().float() for key, value in theirs.items() if not key.endswith("num_batches_tracked")}
    if (found := _recognize(theirs)) is None:
        raise ConvoyError(f"{file} holds another net, with the tensors {some_of([*theirs]) or 'missing'}. {IMPORTED}.")
    name, layers, norms = found
    tensors = {f"{ours}.{kind}": theirs[f"{layer}.{kind}"] for ours, layer in layers.items() for kind in _KINDS}
    misfit = f"{file} has the layers of {ARCHITECTURES[name]}, but not the sizes that go with them. {IMPORTED}."
    try:
        for ours, norm in norms.items():
            mean, variance, gain, shift = (theirs[f"{norm}.{kind}"] for kind in _NORM_KINDS)
            weight, bias = f"{ours}.weight", f"{ours}.bias"
            fused = fuse_conv_bn_weights(tensors[weight], tensors[bias], mean, variance, _NORM_EPSILON, gain, shift)
            tensors[weight], tensors[bias] = fused
        for ours in TIMM_HEAD:  # timm's are convolutions
            tensors[f"{ours}.weight"] = tensors[f"{ours}.weight"].flatten(1)
        card = parse_card(own_card, file) if own_card else _card(name, tensors, config)
    except (RuntimeError, IndexError, ZeroDivisionError, ValidationError) as error:
        raise ConvoyError(misfit) from error
    needed = outline(card.model, len(card.classes)).state_dict()
    if {key: value.shape for key, value in tensors.items()} != {key: value.shape for key, value in needed.items()}:
        raise ConvoyError(misfit)
    if broken := [key for key, value in tensors.items() if not value.sum().isfinite()]:
        raise ConvoyError(f"{file} has numbers that are not finite, in {some_of(broken)}. Use other weights.")
    # Copies, because safetensors refuses tensors that share their memory.
    return {key: value.contiguous().clone() for key, value in tensors.items()}, card


def _recognize(theirs: Tensors) -> tuple[str, dict[str, str], dict[str, str]] | None:
    """The net's name, what the file calls each of its layers, and the batch norm that follows each convolution."""
    for name, head, batch_norm in itertools.product(ARCHITECTURES, (TORCHVISION_HEAD, TIMM_HEAD), (False, True)):
        layers = layer_names(name, head, batch_norm)
        norms = {ours: f"features.{place + 1}" for ours, place in convolutions(name, batch_norm) if batch_norm}
        keys = [*itertools.product(layers.values(), _KINDS), *itertools.product(norms.values(), _NORM_KINDS)]
        if theirs.keys() == set(map(".".join, keys)):
            return name, layers, norms
    return None


def _card(name: str, tensors: Tensors, config: TimmConfig) -> ModelCard:
    units, inputs = tensors["hidden.fc6.weight"].shape
    window = math.isqrt(inputs // tensors["features.conv5_1.bias"].numel())
    size, classes = config.pretrained_cfg.input_size, tensors["fc8.bias"].numel()
    model = ModelConfig(name=name, width=units / 4096, crop=size[-1] if size else 32 * window, classes=classes)
    return config.card(model, classes)
