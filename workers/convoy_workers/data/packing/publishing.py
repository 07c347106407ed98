"""Turning finished shards into the data set in DEST, without ever harming the one that is there.

Files are named after their contents, so a new one can replace an old one only if the two are equal.
"""

import hashlib
import io
import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from convoy_workers.data.ilsvrc import with_ilsvrc_words
from convoy_workers.data.manifest import (
    MANIFEST_FILE,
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
        splits=splits,
        skipped=skipped,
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


def _describe(
    name: str,
    receipts: list[Receipt],
    index: np.ndarray,
    in_place: bool,
    dest: Path,
    contents: dict[str, bytes],
) -> Split:
    """Adds the split's index and names to `contents`."""
    saved_index = io.BytesIO()
    np.save(saved_index, index, allow_pickle=False)
    names = json.dumps([image for receipt in receipts for image in receipt.names]).encode()
    digest = hashlib.sha256(repr((in_place, [receipt.sha256 for receipt in receipts])).encode())
    digest.update(names)
    digest.update(saved_index.getbuffer())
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
        index=store(INDEX_SUFFIX, saved_index.getvalue()),
        names=store(".names.json", names),
    )


def _owned_files(manifest: Manifest) -> set[str]:
    """The files that were written for the manifest. They share a stem, which shards indexed in place lack."""
    return {
        file.path
        for split in manifest.splits.values()
        if (own := _OWN_INDEX.fullmatch(split.index.path))
        for file in (split.index, split.names, *split.shards)
        if file.path.startswith(own[1]) and "/" not in file.path
    }
