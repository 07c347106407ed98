"""What is known about a finished shard. It is saved, so that a rerun need not look at the images again."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from convoy_workers.data.box_table import BOX_ROW
from convoy_workers.data.manifest import INDEX_ROW, MOST_BOX_FAULTS_NAMED, SIZE_ROW, BoxOrigin, Labelling
from convoy_workers.data.packing.box_fitting import FittedBoxes
from convoy_workers.data.packing.images import Size
from convoy_workers.data.packing.progress import Advance
from convoy_workers.data.packing.tars import Extent
from convoy_workers.storage import LocalPath

_READ_BYTES = 4 << 20
_TABLES = {"rows": INDEX_ROW, "boxes": BOX_ROW, "source_sizes": SIZE_ROW}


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
    boxes: np.ndarray
    """BOX_ROW, with rows counted within the shard."""
    source_sizes: np.ndarray
    """SIZE_ROW. Empty unless images may have been shrunk."""
    box_faults: list[list[str]]
    """Names and reasons, of the first few."""
    box_fault_count: int
    as_stored: list[int]
    """Rows within the shard."""

    @classmethod
    def load(cls, file: LocalPath, shard: Path) -> Self | None:
        """None unless the shard is still as it was when the receipt was saved."""
        if not (file.exists() and shard.exists()):
            return None
        saved = json.loads(file.read())
        if saved.pop("stamp") != stamp_of(shard) or saved.keys() != {"sha256", *vars(ReceiptDraft())}:
            return None
        return cls.of(shard, saved)

    @classmethod
    def of(cls, shard: Path, saved: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {
            name: np.array(list(map(tuple, saved[name])), columns) for name, columns in _TABLES.items()
        }
        return cls(shard, shard.stat().st_size, **saved | tables)


def stamp_of(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@dataclass
class ReceiptDraft:
    rows: list[tuple[int, ...]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    skipped: list[list[str]] = field(default_factory=list)
    boxes: list[tuple[object, ...]] = field(default_factory=list)
    source_sizes: list[Size] = field(default_factory=list)
    box_faults: list[list[str]] = field(default_factory=list)
    box_fault_count: int = 0
    as_stored: list[int] = field(default_factory=list)

    def add(
        self,
        name: str,
        encoded: bytes,
        image: Extent,
        label: int,
        size: Size,
        details: Extent,
        boxes: FittedBoxes,
        as_stored: bool,
    ) -> None:
        if as_stored:
            self.as_stored.append(len(self.rows))
        for box in boxes.kept:
            self.boxes.append((len(self.rows), *box))
        for fault in boxes.faults:
            self.box_fault_count += 1
            if self.box_fault_count <= MOST_BOX_FAULTS_NAMED:
                self.box_faults.append([name, fault])
        self.rows.append((0, *image, label, *size, *details, zlib.crc32(encoded)))
        self.names.append(name)

    def skip(self, name: str, reason: Exception | str) -> None:
        self.skipped.append([name, str(reason)])

    def save(self, file: LocalPath, shard: Path, advance: Advance) -> Receipt:
        with shard.open("rb") as tar:
            saved = vars(self) | {"sha256": checksum(tar, advance)}
        file.write(json.dumps(saved | {"stamp": stamp_of(shard)}))
        return Receipt.of(shard, saved)


@dataclass(frozen=True)
class Shards:
    """A data set that lacks only its manifest."""

    classes: dict[str, str]
    """What each class is called, in label order."""
    splits: dict[str, list[Receipt]]
    in_place: bool
    labelling: Labelling
    box_origin: BoxOrigin
