"""Weight files: safetensors, with the model's card in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn

from convoy_workers.errors import ConvoyError
from convoy_workers.models.catalog import outline
from convoy_workers.models.config import ModelCard
from convoy_workers.settings import refuse_newer_format
from convoy_workers.storage import LocalPath, Location

# A single key, because safetensors writes several in an order that differs from one process to the next.
CARD_KEY = "convoy"
_BAD_HEADER = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


def save_weights(tensors: Mapping[str, Tensor], card: ModelCard, path: Path) -> None:
    safetensors.torch.save_file(dict(tensors), path, {CARD_KEY: card.model_dump_json()})


def has_card(file: Location) -> bool:
    try:
        return CARD_KEY in _read_header(file)[0]["__metadata__"]
    except _BAD_HEADER:
        return False


def parse_card(text: str, file: Location) -> ModelCard:
    try:
        return ModelCard.model_validate_json(text)
    except ValidationError as error:
        refuse_newer_format(error, file)
        raise


def read_card(file: Location) -> ModelCard:
    """Reads the header alone, and refuses a file whose length or tensors do not match it."""
    size = file.size()
    if size is None:
        raise ConvoyError(f"There is no weights file at {file}.")
    try:
        header, header_size = _read_header(file)
        card = parse_card(header.pop("__metadata__")[CARD_KEY], file)
        expected_size = 8 + header_size + max(tensor["data_offsets"][1] for tensor in header.values())
        shapes = {name: tuple(tensor["shape"]) for name, tensor in header.items()}
    except _BAD_HEADER as error:
        raise ConvoyError(f"{file} is not a safetensors file written by Convoy.") from error
    if size != expected_size:
        raise ConvoyError(f"{file} has {size:,} of its {expected_size:,} bytes. Copy it again.")
    net = outline(card.model, len(card.classes))
    if shapes != {name: tensor.shape for name, tensor in net.state_dict().items()}:
        raise ConvoyError(f"The tensors in {file} are not those of the {card.model.name} that it describes.")
    return card


def read_tensors(file: Location) -> dict[str, Tensor]:
    """A local file is mapped, so its bytes are neither copied nor read before they are used."""
    try:
        if isinstance(file, LocalPath):
            return safetensors.torch.load_file(file.path)
        return safetensors.torch.load(file.read())
    except SafetensorError as error:
        raise ConvoyError(f"{file} is damaged or cut short ({error}). Copy it again.") from error


def load_net(file: Location) -> tuple[nn.Module, ModelCard]:
    card, tensors = read_card(file), read_tensors(file)
    net = outline(card.model, len(card.classes))
    kinds = {name: tensor.dtype for name, tensor in net.state_dict().items()}
    net.load_state_dict({name: tensor.to(kinds[name]) for name, tensor in tensors.items()}, assign=True)
    return net.eval(), card


def _read_header(file: Location) -> tuple[Any, int]:
    size = int.from_bytes(file.read(0, 8), "little")
    if size > 100_000_000:  # the format's own limit
        raise ValueError("not a safetensors header")
    return json.loads(file.read(8, size)), size
