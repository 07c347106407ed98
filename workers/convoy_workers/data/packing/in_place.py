"""Indexing existing WebDataset shards where they lie."""

import json
import tarfile
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from convoy_workers.data.manifest import Manifest, open_dataset
from convoy_workers.data.orientation import to_decode
from convoy_workers.data.packing.box_fitting import boxes_in_json
from convoy_workers.data.packing.classes import ClassList, leading_wnid
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.images import DamagedImageError, checked_size
from convoy_workers.data.packing.layout import rename_only_split
from convoy_workers.data.packing.naming import is_junk, printable, some_of, split_mentioned, split_named
from convoy_workers.data.packing.progress import Advance, Pool
from convoy_workers.data.packing.receipts import Receipt, ReceiptDraft, Shards, stamp_of
from convoy_workers.data.packing.tars import ABSENT, TarSample, tar_members, tar_samples
from convoy_workers.data.packing.workspace import Workspace
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath

_INFO_FILE = "_info.json"
_MOST_CLASSES = 1_000_000


def find_shards(source: Path) -> list[Path]:
    """The WebDataset shards that the source consists of. None if it is a source of another kind."""
    tars = [source]
    if source.is_dir():
        folders = [source, *(child for child in source.iterdir() if split_named(child.name))]
        tars = sorted(tar for folder in folders for tar in folder.glob("*.tar") if not is_junk(tar.name))
    return tars if any(map(_has_labels, tars[:3] + tars[-3:])) else []


def _has_labels(path: Path) -> bool:
    with suppress(tarfile.TarError), path.open("rb") as file:
        return any(member.name.lower().endswith(".cls") for member in islice(tar_members(file), 16))
    return False


def index_shards(
    paths: list[Path], listed: ClassList | None, config: PackConfig, workspace: Workspace, pool: Pool
) -> Shards:
    named = {path: split_mentioned(path.stem) or split_named(path.parent.name) for path in paths}
    if "train" in named.values() and (unnamed := [path.name for path, split in named.items() if not split]):
        raise ConvoyError(f"Cannot tell the split of {some_of(unnamed)}. Put train, val or test in each shard's name.")
    promised = _promised_counts(paths)
    files = {path: workspace.file_for(str(path), stamp_of(path), suffix=".json") for path in paths}
    workspace.drop_stale_work()

    def finish(path: Path, advance: Advance) -> Receipt:
        receipt = Receipt.load(files[path], path) or _index(path, files[path], advance)
        found = len(receipt.rows) + len(receipt.skipped)
        if promised.get(path, found) != found:
            raise ConvoyError(
                f"{path} holds {found:,} samples, but {_INFO_FILE} says {promised[path]:,}. Download it again."
            )
        advance(1)
        return receipt

    receipts = pool.map("indexing", finish, paths, len(paths))
    splits = defaultdict(list)
    for receipt in receipts:
        splits[named[receipt.path] or "train"].append(receipt)
    packed = _manifest_of(paths[0].parent, receipts)
    if packed and not listed:
        listed = ClassList(dict(zip(packed.classes, packed.class_names, strict=True)))
    labelling = config.labelling or (packed.labelling if packed else "class")
    if labelling != "class" and not any(len(receipt.boxes) for receipt in receipts):
        raise ConvoyError(f"No sample of the shards has boxes in its json. Leave --labelling {labelling} out.")
    classes, origin = _name_classes(receipts, listed), packed.box_origin if packed else 0
    return Shards(classes, rename_only_split(splits, config.split), True, labelling, origin)


def _promised_counts(paths: list[Path]) -> dict[Path, int]:
    """The samples that timm's description gives each shard. A split may be absent, but not incomplete."""
    file = paths[0].with_name(_INFO_FILE)
    counts: dict[Path, int] = {}
    if not file.exists():
        return counts
    try:
        for split in json.loads(file.read_bytes()).get("splits", {}).values():
            shards = [file.parent / name for name in split.get("filenames", [])]
            missing = [shard.name for shard in shards if not shard.exists()]
            if missing and not set(shards).isdisjoint(paths):
                raise ConvoyError(f"{file} lists shards that are missing: {some_of(missing)}. Download them.")
            counts |= zip(shards, map(int, split.get("shard_lengths", [])), strict=False)
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise ConvoyError(f"Cannot read {file} ({error}). Download it again, or remove it.") from error
    return counts


def _index(path: Path, receipt_file: LocalPath, advance: Advance) -> Receipt:
    draft = ReceiptDraft()
    try:
        with path.open("rb") as file:
            for sample in tar_samples(file):
                advance(0)
                details = _details(sample, file)
                name = printable(str(details.get("filename", sample.key)))
                original = sample.image.read(file)
                try:
                    size = checked_size(encoded := to_decode(name, original))
                except DamagedImageError as damage:
                    draft.skip(name, damage)
                    continue
                boxes = boxes_in_json(details.get("boxes") or [], size, _MOST_CLASSES)
                extent = sample.json if "boxes" in details else ABSENT
                label = _label(sample, file, path)
                draft.add(name, original, sample.image, label, size, extent, boxes, as_stored=encoded != original)
    except tarfile.TarError as error:
        raise ConvoyError(f"{path} is cut short or damaged ({error}). Download or copy it again.") from error
    return draft.save(receipt_file, path, advance)


def _details(sample: TarSample, file: BinaryIO) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(details := json.loads(sample.json.read(file)), dict):
            return details
    return {}


def _label(sample: TarSample, file: BinaryIO, path: Path) -> int:
    text = sample.label.read(file).strip()
    if not (text.isdigit() and int(text[:20]) < _MOST_CLASSES):
        raise ConvoyError(
            f"The sample {printable(sample.key)} in {path} has no class index in its .cls file. "
            "It must lie next to the image in the tar. Move unlabelled shards out of the folder."
        )
    return int(text)


def _manifest_of(folder: Path, receipts: list[Receipt]) -> Manifest | None:
    """The one that the shards were packed with, if it still lies beside them."""
    with suppress(ConvoyError):
        manifest = open_dataset(str(folder)).manifest
        described = {shard.sha256 for split in manifest.splits.values() for shard in split.shards}
        if all(receipt.sha256 in described for receipt in receipts):
            return manifest
    return None


def _name_classes(receipts: list[Receipt], listed: ClassList | None) -> dict[str, str]:
    """The shards hold only numbers, but the names of ImageNet's training images give their wnids away."""
    wnids: dict[int, set[str]] = defaultdict(set)
    for receipt in receipts:
        for label, name in zip(receipt.rows["label"].tolist(), receipt.names, strict=True):
            wnids[label].update(filter(None, [leading_wnid(name)]))
    count = max([*wnids, *(int(receipt.boxes["label"].max(initial=0)) for receipt in receipts)]) + 1
    evident = {label: next(iter(found)) for label, found in wnids.items() if len(found) == 1}
    if listed is None:
        is_complete = len(set(evident.values())) == count
        names = [evident[label] if is_complete else str(label) for label in range(count)]
        return dict(zip(names, names, strict=True))
    names = listed.by_index
    if count > len(names):
        raise ConvoyError(
            f"The shards have labels up to {count - 1}, but --classes lists only {len(names)} classes. "
            "Give the list that the shards were made with."
        )
    for label, wnid in evident.items():
        if wnid != names[label] and leading_wnid(names[label]):
            raise ConvoyError(
                f"The shards give {wnid} the label {label}, which --classes gives to {names[label]}. "
                "Give the list that the shards were made with."
            )
    return {name: listed.words[name] for name in names}
