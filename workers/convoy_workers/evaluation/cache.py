"""Posteriors that were computed before. An entry is named after everything that went into it, so none goes stale."""

import hashlib
import io
import json
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL
import simplejpeg
import torch
from torch import Tensor

import convoy_workers
from convoy_workers.data.net_input import Normalizer
from convoy_workers.evaluation.cache_folder import CacheFolder
from convoy_workers.evaluation.posteriors import Member, Task, tasks_of
from convoy_workers.models.catalog import BUILDERS, own_nets


class CachedPosteriors:
    """Those of some nets on one split. The cache only saves time, so a fault in it is a miss."""

    def __init__(self, cache: CacheFolder, weights_sha256: Mapping[Member, str], circumstances: list[str]) -> None:
        self._cache = cache
        self.stored = 0
        """Pairs of an image and a view that had to be computed."""
        libraries = [library.__version__ for library in (torch, np, PIL, simplejpeg)]
        origins = {
            member: [digest, _code_digest(member), _behaviour(member)] for member, digest in weights_sha256.items()
        }
        self._entries = {
            (member, view): _digest([*origins[member], view, circumstances, libraries])
            for member, view in tasks_of([*weights_sha256])
        }

    def mark_used(self, images: int) -> None:
        with suppress(OSError):
            for (member, _), entry in self._entries.items():
                self._cache.mark_used(entry, images * len(member.card.classes) * 4)

    def load(self, block_digest: str) -> dict[Task, Tensor]:
        known = {}
        for task, entry in self._entries.items():
            with suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
                content = self._cache.block(entry, block_digest).read()
                checked = zipfile.ZipFile(io.BytesIO(content)).read("arr_0.npy")  # against the archive's CRC
                known[task] = torch.from_numpy(np.load(io.BytesIO(checked)))
        return known

    def store(self, block_digest: str, posteriors: Mapping[Task, Tensor]) -> None:
        for task, values in posteriors.items():
            self.stored += len(values)
            with suppress(OSError), self._cache.block(self._entries[task], block_digest).create() as file:
                np.savez(file, values.cpu().numpy())


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


@torch.no_grad()
def _behaviour(member: Member) -> list[list[float]] | None:
    """A user's net may call code from anywhere, so it is also known by what it answers to fixed noise."""
    if member.card.model.name in BUILDERS:
        return None
    crop, device = member.card.model.crop, next(member.net.parameters()).device
    noise = torch.randint(256, (2, crop, crop, 3), generator=torch.Generator().manual_seed(0)).to(device)
    return member.net.eval()(Normalizer(member.card.pixel_mean, member.card.pixel_std, device)(noise)).tolist()


def _code_digest(member: Member) -> str:
    """Of Convoy's workers, the package that offers the net if it is a user's, and the files that define its layers."""
    packages = [convoy_workers]
    if entry := own_nets().get(member.card.model.name):
        packages.append(sys.modules[entry.module.partition(".")[0]])
    modules = {*packages, *(sys.modules.get(type(layer).__module__) for layer in member.net.modules())}
    files = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
    files.update(
        file for package in packages for root in getattr(package, "__path__", []) for file in Path(root).rglob("*.py")
    )
    return _digest([sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files), repr(member.net)])
