"""What is known about a finished shard. It is saved, so that a rerun need not look at the images again."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from convoy_workers.data.manifest import INDEX_ROW
from convoy_workers.data.packing.images import Size
from convoy_workers.data.packing.progress import Advance
from convoy_workers.data.packing.tars import Extent
from convoy_workers.storage import LocalPath

_READ_BYTES = 4 << 20


def checksum(file: BinaryIO, advance: Advance) -> str:
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(_READ_BYTES):
        digest.update(chunk)
        advance(0)
    return digest.hexdigest()


@dataclass(frozen=True)
class Receipt:
    path: Path
    size: int
    sha256: str
    rows: np.ndarray
    """INDEX_ROW, with the shard's number left at 0."""
    names: list[str]
    skipped: list[list[str]]
    """Names and reasons."""

    @classmethod
    def load(cls, file: LocalPath, shard: Path) -> Self | None:
        """None unless the shard is still as it was when the receipt was saved."""
        if not (file.exists() and shard.exists()):
            return None
        saved = json.loads(file.read())
        if saved.pop("stamp") != stamp_of(shard):
            return None
        rows = np.array(list(map(tuple, saved.pop("rows"))), INDEX_ROW)
        return cls(shard, shard.stat().st_size, rows=rows, **saved)


def stamp_of(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass
class ReceiptDraft:
    rows: list[tuple[int, ...]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    skipped: list[list[str]] = field(default_factory=list)

    def add(self, name: str, encoded: bytes, image: Extent, label: int, size: Size, boxes: Extent) -> None:
        self.rows.append((0, *image, label, *size, *boxes, zlib.crc32(encoded)))
        self.names.append(name)

    def skip(self, name: str, reason: Exception) -> None:
        self.skipped.append([name, str(reason)])

    def save(self, file: LocalPath, shard: Path, advance: Advance) -> Receipt:
        with shard.open("rb") as tar:
            sha256 = checksum(tar, advance)
        file.write(json.dumps(vars(self) | {"sha256": sha256, "stamp": stamp_of(shard)}))
        rows = np.array(self.rows, INDEX_ROW)
        return Receipt(shard, shard.stat().st_size, sha256, rows, self.names, self.skipped)


@dataclass(frozen=True)
class Shards:
    """A data set that lacks only its manifest."""

    classes: dict[str, str]
    """What each class is called, in label order."""
    splits: dict[str, list[Receipt]]
    in_place: bool
