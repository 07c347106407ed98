"""The posterior cache on storage: a folder for each entry, holding a file for each block of images."""

import time
from contextlib import suppress
from dataclasses import dataclass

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

    def mark_used(self, entry: str, size: int) -> None:
        (self.location / entry / USE_FILE).write(Use(time=time.time(), size=size).model_dump_json())

    def entries(self) -> dict[str, Use]:
        found = dict.fromkeys(self.location.names(), Use())
        for entry in found:
            with suppress(OSError, ValidationError):
                found[entry] = Use.model_validate_json((self.location / entry / USE_FILE).read())
        return found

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
