"""The description that lies beside a data set's shards: `manifest.json`, and an index for each split."""

import hashlib
import io
import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from convoy_workers.data.box_table import BOX_ROW, BoxTable
from convoy_workers.data.shard_cache import ShardCache
from convoy_workers.errors import ConvoyError
from convoy_workers.settings import refuse_newer_format
from convoy_workers.storage import LocalPath, Location, explained, locate

MANIFEST_FILE = "manifest.json"
_MEND = "Restore it, or pack the data set again."

# One row a sample, in the order of the shards and of the samples within each. Offsets point at file contents.
INDEX_ROW = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u4"),
        ("label", "<i4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("json_offset", "<u8"),
        ("json_size", "<u4"),
        ("crc32", "<u4"),
    ]
)

SIZE_ROW = np.dtype([("height", "<u4"), ("width", "<u4")])
MOST_BOX_FAULTS_NAMED = 100

Rgb = tuple[float, float, float]
Labelling = Literal["class", "objects", "actions"]
BoxOrigin = Literal[0, 1]


class StoredFile(BaseModel):
    path: str
    """Relative to the manifest's folder, or absolute for shards that were indexed in place elsewhere."""
    size: int
    sha256: str


class Shard(StoredFile):
    samples: int


class Split(BaseModel):
    samples: int
    shards: list[Shard]
    index: StoredFile
    """A `.npy` file of INDEX_ROW."""
    names: StoredFile
    """A JSON list of the samples' original names, in index order."""
    boxes: StoredFile | None = None
    """A `.npy` file of BOX_ROW, if any image has a box."""
    source_sizes: StoredFile | None = None
    """A `.npy` file of SIZE_ROW, if there are boxes and any image was shrunk."""
    as_stored: list[int] | None = None
    """The rows of ImageNet's own images whose EXIF orientation is not to be obeyed. Without a list, no image's is."""

    @property
    def tables(self) -> list[StoredFile]:
        """All its files but the shards."""
        return [file for file in (self.index, self.names, self.boxes, self.source_sizes) if file]


class SkippedImage(BaseModel):
    split: str
    name: str
    reason: str


class BoxFault(BaseModel):
    split: str
    name: str
    """The image's."""
    reason: str


class BoxFaults(BaseModel):
    """Boxes that were dropped or clipped."""

    total: int = 0
    examples: list[BoxFault] = []
    """At most MOST_BOX_FAULTS_NAMED."""


class Manifest(BaseModel):
    format: Literal[1] = 1
    classes: list[str]
    """A label is a position in this list. ImageNet's classes are its wnids, sorted."""
    class_names: list[str]
    """Words for each class; the class itself where the source has none."""
    labelling: Labelling = "class"
    """An image has one class; or the classes of its boxes; or people, each with a box for each of their actions."""
    box_origin: BoxOrigin = 0
    """The number of the first pixel in the source's annotations. Stored corners do not depend on it."""
    splits: dict[str, Split]
    skipped: list[SkippedImage] = []
    box_faults: BoxFaults = BoxFaults()
    short_side: int | None = None
    """Larger images were shrunk to this short side when packed. None: the source's bytes are kept."""
    quality: int | None = None
    """The JPEG quality at which the training images were encoded again."""
    pixel_mean: Rgb
    pixel_covariance: tuple[Rgb, Rgb, Rgb]
    """Both are of 0-255 RGB pixels, from the train split if there is one."""


@dataclass(frozen=True)
class PackedSplit:
    name: str
    shards: list[Location]
    index: np.ndarray
    cache: ShardCache | None = None
    boxes: BoxTable | None = None
    cut_from: tuple[str, np.ndarray] | None = None
    """For a part of a stored split: that one's name, and its own rows in it."""
    as_stored: Collection[int] = ()
    """Source rows."""

    @property
    def source(self) -> str:
        return self.cut_from[0] if self.cut_from else self.name

    @cached_property
    def source_rows(self) -> np.ndarray:
        return self.cut_from[1] if self.cut_from else np.arange(len(self))

    @property
    def contents(self) -> np.ndarray:
        """A number for each image, which its byte-for-byte copies share."""
        return self.index["size"].astype(np.uint64) << np.uint64(32) | self.index["crc32"]

    def __len__(self) -> int:
        return len(self.index)

    def part(self, rows: np.ndarray) -> "PackedSplit":
        rows = np.sort(rows)
        boxes = self.boxes and self.boxes.part(rows)
        return replace(self, index=self.index[rows], boxes=boxes, cut_from=(self.source, self.source_rows[rows]))

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.shards[0], LocalPath)


@dataclass(frozen=True)
class Dataset:
    folder: Location
    manifest: Manifest

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any image, label, box, class or colour statistic, and not when the folder moves."""
        manifest = self.manifest
        checksums = {
            name: [split.index.sha256, *(shard.sha256 for shard in split.shards)]
            for name, split in manifest.splits.items()
        }
        contents = [manifest.classes, checksums, manifest.pixel_mean, manifest.pixel_covariance]
        if manifest.labelling != "class":
            contents.append(manifest.labelling)
        return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()

    def describe_split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            raise ConvoyError(
                f"The data set {self.folder} has no '{name}' split, only: {', '.join(self.manifest.splits)}. "
                "A source with one split can be packed under another name with --split."
            )
        return self.manifest.splits[name]

    def open_split(self, name: str, with_boxes: bool = False) -> PackedSplit:
        split = self.describe_split(name)
        index, boxes, cache = self._read_table(split.index, INDEX_ROW), None, None
        if with_boxes:
            if split.boxes is None:
                raise ConvoyError(
                    f"The {name} split of {self.folder} has no boxes. Pack the images together with their annotations."
                )
            boxes = BoxTable(self._read_table(split.boxes, BOX_ROW), len(index))
        if not isinstance(self.folder, LocalPath):
            cache = ShardCache.from_environment(split.index.sha256, [shard.size for shard in split.shards])
        shards = [self.folder / shard.path for shard in split.shards]
        as_stored = range(len(index)) if split.as_stored is None else frozenset(split.as_stored)
        return PackedSplit(name, shards, index, cache, boxes, as_stored=as_stored)

    def sample_names(self, split: str) -> list[str]:
        return json.loads(self._read_checked(self.describe_split(split).names))

    def source_sizes(self, split: str) -> np.ndarray:
        """[images, 2]: each image's height and width before packing shrank it. Kept only for splits with boxes."""
        described = self.describe_split(split)
        if file := described.source_sizes:
            table = self._read_table(file, SIZE_ROW)
        elif self.manifest.short_side and not described.boxes:
            raise ConvoyError(
                f"The {split} split of {self.folder} was shrunk and has no boxes, so its images' first sizes were "
                "not kept. Pack it without --short-side."
            )
        else:
            table = self._read_table(described.index, INDEX_ROW)
        return np.stack([table["height"], table["width"]], axis=1).astype(np.int64)

    def check_files(self, name: str) -> None:
        """Refuse a split with a missing or resized file, or whose server cannot give parts of one. Quick."""
        split = self.describe_split(name)
        with ThreadPoolExecutor(16) as pool:  # map cancels what is left after an outage
            files = filter(None, [split.index, split.boxes, split.source_sizes, *split.shards])
            faults = [fault for fault in pool.map(self.size_fault, files) if fault]
        if faults:
            more = f" ({len(faults) - 1} more files have faults too)" if len(faults) > 1 else ""
            raise ConvoyError(f"{faults[0]}{more}. {_MEND}")
        self.check_ranges()

    def check_ranges(self) -> None:
        """Refuse a server that gives only whole files."""
        with explained(f"Cannot read {self.folder}"):
            (self.folder / MANIFEST_FILE).read(1, 1)

    def size_fault(self, file: StoredFile) -> str | None:
        location = self.folder / file.path
        with explained(f"Cannot read {location}"):
            size = location.size()
        if size is None:
            return f"{location} is missing"
        return None if size == file.size else f"{location} has {size:,} bytes, not {file.size:,}"

    def _read_table(self, file: StoredFile, columns: np.dtype) -> np.ndarray:
        table = np.load(io.BytesIO(self._read_checked(file)), allow_pickle=False)
        if table.dtype != columns:
            raise ConvoyError(f"{self.folder / file.path} has other columns than it should. {_MEND}")
        return table

    def _read_checked(self, file: StoredFile) -> bytes:
        location = self.folder / file.path
        with explained(f"Cannot read {location}"):
            content = location.read() if location.exists() else b""
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise ConvoyError(f"{location} is missing or damaged. {_MEND}")
        return content


def open_dataset(place: str) -> Dataset:
    folder = locate(place)
    file = folder / MANIFEST_FILE
    with explained(f"Cannot read {file}"):
        content = file.read() if file.exists() else None
    if content is None:
        raise ConvoyError(
            f"{folder} is not a packed data set: it has no {MANIFEST_FILE}. "
            "Make one with `convoy data pack SOURCE DEST`."
        )
    try:
        return Dataset(folder, Manifest.model_validate_json(content))
    except ValidationError as error:
        refuse_newer_format(error, file)
        problem = error.errors()[0]
        raise ConvoyError(f"{file} is damaged ({problem['msg']}). Pack the data set again.") from error
