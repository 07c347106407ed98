"""Results that were computed before. An entry is named after everything that went into it, so none goes stale."""

import hashlib
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
import simplejpeg
import torch
from torch import Tensor, nn

import convoy_workers
from convoy_workers.data.net_input import Normalizer
from convoy_workers.evaluation.cache_folder import CacheFolder, bytes_of_posteriors
from convoy_workers.evaluation.posteriors import Member, Task, tasks_of
from convoy_workers.models.catalog import BUILDERS, own_nets
from convoy_workers.models.config import ModelCard


class CachedPosteriors:
    """Those of some nets on one split."""

    def __init__(self, cache: CacheFolder, weights_sha256: Mapping[Member, str], circumstances: list[str]) -> None:
        self._cache = cache
        self.stored = 0
        """Pairs of an image and a view that had to be computed."""
        origins = {member: origin_of(member.net, member.card, digest) for member, digest in weights_sha256.items()}
        self._entries = {
            (member, view): digest_of([origins[member], view, circumstances])
            for member, view in tasks_of([*weights_sha256])
        }

    def mark_used(self, images: int) -> None:
        with suppress(OSError):
            for (member, _), entry in self._entries.items():
                self._cache.mark_used(entry, bytes_of_posteriors(images, len(member.card.classes)))

    def load(self, block_digest: str) -> dict[Task, Tensor]:
        found = {task: self._cache.read_block(entry, block_digest) for task, entry in self._entries.items()}
        return {task: torch.from_numpy(values) for task, values in found.items() if values is not None}

    def store(self, block_digest: str, posteriors: Mapping[Task, Tensor]) -> None:
        for task, values in posteriors.items():
            self.stored += len(values)
            self._cache.write_block(self._entries[task], block_digest, values.cpu().numpy())


def origin_of(net: nn.Module, card: ModelCard, weights_sha256: str) -> str:
    """A digest of all that decides what a net makes of an image, besides the view and the device."""
    libraries = [library.__version__ for library in (torch, np, PIL, simplejpeg)]
    return digest_of([weights_sha256, _code_digest(net, card), _behaviour(net, card), libraries])


def digest_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


@torch.no_grad()
def _behaviour(net: nn.Module, card: ModelCard) -> list[list[float]] | None:
    """A user's net may call code from anywhere, so it is also known by what it answers to fixed noise."""
    if card.model.name in BUILDERS:
        return None
    crop, device = card.model.crop, next(net.parameters()).device
    noise = torch.randint(256, (2, crop, crop, 3), generator=torch.Generator().manual_seed(0)).to(device)
    return net.eval()(Normalizer(card.pixel_mean, card.pixel_std, device)(noise)).tolist()


def _code_digest(net: nn.Module, card: ModelCard) -> str:
    """Of Convoy's workers, the package that offers the net if it is a user's, and the files that define its layers."""
    packages = [convoy_workers]
    if entry := own_nets().get(card.model.name):
        packages.append(sys.modules[entry.module.partition(".")[0]])
    modules = {*packages, *(sys.modules.get(type(layer).__module__) for layer in net.modules())}
    files = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
    files.update(
        file for package in packages for root in getattr(package, "__path__", []) for file in Path(root).rglob("*.py")
    )
    return digest_of([sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files), repr(net)])
