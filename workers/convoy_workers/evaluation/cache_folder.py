"""The cache of posteriors and descriptors: a folder for each entry, holding a file for each block of images."""

import io
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ValidationError

from convoy_workers.storage import Location

USE_FILE = "used.json"


class Use(BaseModel):
    time: float = 0
    size: int = 0
    """Bytes, once every block is there."""


@dataclass(frozen=True)
class CacheFolder:
    location: Location

    def block(self, entry: str, block_digest: str) -> Location:
        return self.location / entry / f"{block_digest}.npz"

    def read_block(self, entry: str, block_digest: str) -> np.ndarray | None:
        """The cache only saves time, so a fault in it is a miss."""
        with suppress(OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
            content = self.block(entry, block_digest).read()
            checked = zipfile.ZipFile(io.BytesIO(content)).read("arr_0.npy")  # against the archive's CRC
            return np.load(io.BytesIO(checked))
        return None

    def write_block(self, entry: str, block_digest: str, values: np.ndarray) -> None:
        with suppress(OSError), self.block(entry, block_digest).create() as file:
            np.savez(file, values)

    def mark_used(self, entry: str, size: int) -> None:
        (self.location / entry / USE_FILE).write(Use(time=time.time(), size=size).model_dump_json())

    def use_of(self, entry: str) -> Use:
        with suppress(OSError, ValidationError):
            return Use.model_validate_json((self.location / entry / USE_FILE).read())
        return Use()

    def entries(self) -> dict[str, Use]:
        return {entry: self.use_of(entry) for entry in self.location.names()}

    def trim(self, most_bytes: float) -> None:
        """Drop the entries that were used longest ago."""
        total = 0
        for entry, use in sorted(self.entries().items(), key=lambda item: -item[1].time):
            total += use.size
            if total > most_bytes or not use.size:
                with suppress(OSError):  # an evaluation may be writing to it
                    (self.location / entry).delete()


def posterior_cache_beside(runs: Location) -> CacheFolder:
    return CacheFolder(runs.parent / "posteriors")


def bytes_of_posteriors(images: int, classes: int) -> int:
    return images * classes * np.float32().nbytes
