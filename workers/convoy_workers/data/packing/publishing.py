"""Turning finished shards into the data set in DEST, without ever harming the one that is there.

Files are named after their contents, so a new one can replace an old one only if the two are equal.
"""

import hashlib
import io
import json
import re
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from convoy_workers.data.ilsvrc import with_ilsvrc_words
from convoy_workers.data.manifest import (
    MANIFEST_FILE,
    MOST_BOX_FAULTS_NAMED,
    BoxFault,
    BoxFaults,
    Manifest,
    Shard,
    SkippedImage,
    Split,
    StoredFile,
    open_dataset,
)
from convoy_workers.data.packing.colour import colour_statistics
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.naming import some_of
from convoy_workers.data.packing.progress import Pool
from convoy_workers.data.packing.receipts import Receipt, Shards
from convoy_workers.data.packing.workspace import INDEX_SUFFIX, Workspace
from convoy_workers.errors import ConvoyError

_OWN_INDEX = re.compile(rf"([\w-]+-[0-9a-f]{{12}}){re.escape(INDEX_SUFFIX)}")


def publish(
    shards: Shards, left_out: list[SkippedImage], config: PackConfig, workspace: Workspace, pool: Pool
) -> Manifest:
    dest = workspace.dest
    skipped = list(left_out)
    splits: dict[str, Split] = {}
    contents: dict[str, bytes] = {}
    moves: dict[Path, str] = {}
    for name in sorted(shards.splits, key=lambda name: (name != "train", name != "val", name)):
        damaged = sorted(entry for receipt in shards.splits[name] for entry in receipt.skipped)
        skipped += [SkippedImage(split=name, name=image, reason=reason) for image, reason in damaged]
        receipts = [receipt for receipt in shards.splits[name] if len(receipt.rows)]
        if not receipts:
            examples = some_of([f"{image} ({reason})" for image, reason in damaged])
            raise ConvoyError(f"No image of the {name} split can be read: {examples}. Copy the source again.")
        index = np.concatenate([receipt.rows for receipt in receipts])
        index["shard"] = np.repeat(np.arange(len(receipts)), [len(receipt.rows) for receipt in receipts])
        if not splits:
            paths = [receipt.path for receipt in receipts]
            mean, covariance = colour_statistics(paths, index, config.seed, pool)
        splits[name] = _describe(name, receipts, index, shards.in_place, dest.path, contents)
        if not shards.in_place:
            moves |= {receipt.path: shard.path for receipt, shard in zip(receipts, splits[name].shards, strict=True)}
    manifest = Manifest(
        classes=list(shards.classes),
        class_names=list(with_ilsvrc_words(shards.classes).values()),
        labelling=shards.labelling,
        box_origin=shards.box_origin,
        splits=splits,
        skipped=skipped,
        box_faults=_box_faults({name: shards.splits[name] for name in splits}),
        short_side=config.short_side,
        quality=config.quality if "train" in splits else None,
        pixel_mean=mean.tolist(),
        pixel_covariance=covariance.tolist(),
    )

    # Noted first, so that the next pack can tidy up if this one dies between here and the end.
    placed = _owned_files(manifest)
    with suppress(ConvoyError):
        placed |= _owned_files(open_dataset(str(dest)).manifest)
    if workspace.placed_files.exists():
        placed |= set(json.loads(workspace.placed_files.read()))
    workspace.placed_files.write(json.dumps(sorted(placed)))

    for path, name in moves.items():
        path.replace(dest.path / name)
    for name, content in contents.items():
        (dest / name).write(content)
    (dest / MANIFEST_FILE).write(manifest.model_dump_json(indent=1))
    in_use = {shard.path for split in splits.values() for shard in split.shards} | set(contents)
    for name in placed - in_use:
        (dest.path / name).unlink(missing_ok=True)
    workspace.remove()
    return manifest


def _box_faults(splits: dict[str, list[Receipt]]) -> BoxFaults:
    examples = (
        BoxFault(split=name, name=image, reason=reason)
        for name, receipts in splits.items()
        for image, reason in sorted(fault for receipt in receipts for fault in receipt.box_faults)
    )
    total = sum(receipt.box_fault_count for receipts in splits.values() for receipt in receipts)
    return BoxFaults(total=total, examples=list(islice(examples, MOST_BOX_FAULTS_NAMED)))


def _saved(table: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, table, allow_pickle=False)
    return file.getvalue()


def _first_rows(receipts: list[Receipt]) -> list[int]:
    return [*accumulate((len(receipt.rows) for receipt in receipts[:-1]), initial=0)]


def _box_tables(receipts: list[Receipt], index: np.ndarray) -> tuple[bytes, bytes]:
    """The saved boxes and source sizes. Each is empty if the split needs none."""
    boxes = np.concatenate([receipt.boxes for receipt in receipts])
    if not len(boxes):
        return b"", b""
    boxes["row"] += np.repeat(np.array(_first_rows(receipts), np.uint32), [len(receipt.boxes) for receipt in receipts])
    sizes = np.concatenate([receipt.source_sizes for receipt in receipts])
    were_shrunk = len(sizes) and np.any(sizes != index[["height", "width"]])
    return _saved(boxes), _saved(sizes) if were_shrunk else b""


def _describe(
    name: str,
    receipts: list[Receipt],
    index: np.ndarray,
    in_place: bool,
    dest: Path,
    contents: dict[str, bytes],
) -> Split:
    """Adds the split's tables to `contents`."""
    saved_index, (boxes, source_sizes) = _saved(index), _box_tables(receipts, index)
    names = json.dumps([image for receipt in receipts for image in receipt.names]).encode()
    digest = hashlib.sha256(repr((in_place, [receipt.sha256 for receipt in receipts])).encode())
    for content in (names, saved_index, boxes, source_sizes):
        digest.update(content)
    stem = f"{name}-{digest.hexdigest()[:12]}"

    def store(suffix: str, content: bytes) -> StoredFile:
        contents[stem + suffix] = content
        return StoredFile(path=stem + suffix, size=len(content), sha256=hashlib.sha256(content).hexdigest())

    def place(number: int, path: Path) -> str:
        if in_place:
            return str(path.relative_to(dest) if path.is_relative_to(dest) else path)
        return f"{stem}-{number:05d}.tar"

    return Split(
        samples=len(index),
        shards=[
            Shard(
                path=place(n, receipt.path),
                size=receipt.size,
                sha256=receipt.sha256,
                samples=len(receipt.rows),
            )
            for n, receipt in enumerate(receipts)
        ],
        index=store(INDEX_SUFFIX, saved_index),
        names=store(".names.json", names),
        boxes=store(".boxes.npy", boxes) if boxes else None,
        source_sizes=store(".sizes.npy", source_sizes) if source_sizes else None,
        as_stored=[
            first + row for first, each in zip(_first_rows(receipts), receipts, strict=True) for row in each.as_stored
        ],
    )


def _owned_files(manifest: Manifest) -> set[str]:
    """The files that were written for the manifest. They share a stem, which shards indexed in place lack."""
    return {
        file.path
        for split in manifest.splits.values()
        if (own := _OWN_INDEX.fullmatch(split.index.path))
        for file in (*split.tables, *split.shards)
        if file.path.startswith(own[1]) and "/" not in file.path
    }
