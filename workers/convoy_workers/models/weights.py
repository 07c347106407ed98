"""Weight files: safetensors, with the model's card in the header."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard
from convoy_workers.storage import Location

# A single key, because safetensors writes several in an order that differs from one process to the next.
_CARD_KEY = "convoy"


def save_weights(tensors: Mapping[str, Tensor], card: ModelCard, path: Path) -> None:
    safetensors.torch.save_file(dict(tensors), path, {_CARD_KEY: card.model_dump_json()})


def read_card(file: Location) -> ModelCard:
    """Reads the header alone, and refuses a file whose length or tensors do not match it."""
    size = file.size()
    if size is None:
        raise ConvoyError(f"There is no weights file at {file}.")
    try:
        header_size = min(int.from_bytes(file.read(0, 8), "little"), size, 100_000_000)
        header = json.loads(file.read(8, header_size))
        card = ModelCard.model_validate_json(header.pop("__metadata__")[_CARD_KEY])
        expected_size = 8 + header_size + max(tensor["data_offsets"][1] for tensor in header.values())
        shapes = {name: tuple(tensor["shape"]) for name, tensor in header.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConvoyError(f"{file} is not a safetensors file written by Convoy.") from error
    if size != expected_size:
        raise ConvoyError(f"{file} has {size:,} of its {expected_size:,} bytes. Copy it again.")
    net = outline(card.model, len(card.classes))
    if shapes != {name: tensor.shape for name, tensor in net.state_dict().items()}:
        raise ConvoyError(f"The tensors in {file} are not those of the {card.model.name} that it describes.")
    return card


def load_net(file: Location) -> tuple[nn.Module, ModelCard]:
    card = read_card(file)
    try:
        tensors = safetensors.torch.load(file.read())
    except SafetensorError as error:
        raise ConvoyError(f"{file} is damaged: {error}") from error
    net = outline(card.model, len(card.classes))
    kinds = {name: tensor.dtype for name, tensor in net.state_dict().items()}
    net.load_state_dict({name: tensor.to(kinds[name]) for name, tensor in tensors.items()}, assign=True)
    return net.eval(), card
