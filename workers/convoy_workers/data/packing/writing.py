"""Dealing a catalogue's samples into shards, and writing them."""

import tarfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convoy_workers.data.packing.boxes import read_annotation
from convoy_workers.data.packing.catalogue import Catalogue, Sample
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.images import DamagedImageError, Size, checked_size, shrink
from convoy_workers.data.packing.progress import Advance, Pool, usable_cores
from convoy_workers.data.packing.receipts import Receipt, ReceiptDraft, Shards
from convoy_workers.data.packing.tars import ABSENT, Extent
from convoy_workers.data.packing.workspace import Workspace
from convoy_workers.data.reading import ahead
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath

_MEGABYTES_PER_TASK = 1
_MOST_TASKS_AHEAD = 8


class _Image(NamedTuple):
    encoded: bytes
    size: Size
    source_size: Size


@dataclass(frozen=True)
class _ShardPlan:
    split: str
    first_number: int
    samples: list[Sample]
    tar: LocalPath
    receipt: LocalPath


def write_shards(
    catalogue: Catalogue, config: PackConfig, source_stamp: str, workspace: Workspace, pool: Pool
) -> Shards:
    labels = {name: label for label, name in enumerate(catalogue.classes)}
    # The order then owes nothing to how the source was laid out.
    splits = {
        name: sorted(samples, key=lambda sample: (sample.class_id, sample.image.name))
        for name, samples in catalogue.splits.items()
    }
    if config.val_fraction:
        splits |= _cut_val(splits, config.val_fraction, config.seed)
    if config.quality and "train" not in splits:
        raise ConvoyError(f"--quality is for training images, and the source has {' and '.join(splits)}. Leave it out.")
    settings = config.model_dump(include={"short_side", "quality", "val_fraction", "seed", "shard_megabytes"})
    plans = []
    for split, samples in splits.items():
        shuffled = [samples[n] for n in np.random.default_rng(config.seed).permutation(len(samples))]
        for start, stop in _equal_parts(shuffled, config.shard_megabytes):
            inputs = (source_stamp, settings, labels, split, start)
            files = (workspace.file_for(*inputs, suffix=suffix) for suffix in (".tar", ".json"))
            plans.append(_ShardPlan(split, start, shuffled[start:stop], *files))
    workspace.drop_stale_work()

    threads = pool.threads or usable_cores()
    preparers = ThreadPoolExecutor(threads, "preparing")

    def finish(plan: _ShardPlan, advance: Advance) -> Receipt:
        if receipt := Receipt.load(plan.receipt, plan.tar.path):
            advance(len(plan.samples))
            return receipt
        prepare = partial(_prepare, config.short_side, config.quality if plan.split == "train" else None)
        # All shards share the preparers, so that a few large ones keep every core busy too.
        runs = (plan.samples[start:stop] for start, stop in _equal_parts(plan.samples, _MEGABYTES_PER_TASK))
        tasks = ahead((preparers.submit(prepare, run) for run in runs), min(threads, _MOST_TASKS_AHEAD))
        return _write(plan, (image for task in tasks for image in task.result()), labels, advance)

    try:
        finished = pool.map("packing", finish, plans, sum(map(len, splits.values())))
    finally:
        preparers.shutdown(cancel_futures=True)
    receipts = defaultdict(list)
    for plan, receipt in zip(plans, finished, strict=True):
        receipts[plan.split].append(receipt)
    return Shards(catalogue.classes, receipts, in_place=False)


def _cut_val(splits: dict[str, list[Sample]], fraction: float, seed: int) -> dict[str, list[Sample]]:
    if "val" in splits or "train" not in splits:
        raise ConvoyError(
            f"--val-fraction cuts a val split from train, but the source has {' and '.join(splits)}. "
            "Leave it out, or give only the training images."
        )
    by_class = defaultdict(list)
    for sample in splits["train"]:
        by_class[sample.class_id].append(sample)
    random = np.random.default_rng([seed, 1])
    cut: dict[str, list[Sample]] = {"train": [], "val": []}
    for samples in by_class.values():
        count = min(max(round(fraction * len(samples)), 1), len(samples) - 1)
        for sample, rank in zip(samples, random.permutation(len(samples)), strict=True):
            cut["val" if rank < count else "train"].append(sample)
    if not cut["val"]:
        raise ConvoyError("No class has a second image to spare for val. Add images, or leave --val-fraction out.")
    return cut


def _equal_parts(samples: list[Sample], megabytes: float) -> list[tuple[int, int]]:
    """Starts and stops of parts of about equal size, so that the last is no stub."""
    ends = np.cumsum([sample.image.size + 1 for sample in samples])
    count = min(int(np.ceil(ends[-1] / (megabytes * 1e6))), len(samples))
    stops = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:]) + 1).tolist()
    return list(zip([0, *stops], stops, strict=False))


def _prepare(short_side: int | None, quality: int | None, samples: list[Sample]) -> list[_Image | DamagedImageError]:
    images: list[_Image | DamagedImageError] = []
    for sample in samples:
        encoded = sample.image.read()
        try:
            size = checked_size(encoded)
        except DamagedImageError as damage:
            images.append(damage)
        else:
            images.append(_Image(*shrink(encoded, size, short_side, quality), size))
    return images


def _write(
    plan: _ShardPlan, images: Iterable[_Image | DamagedImageError], labels: dict[str, int], advance: Advance
) -> Receipt:
    from webdataset import TarWriter  # imports torch, which takes seconds

    draft = ReceiptDraft()
    with plan.tar.create() as file, TarWriter(file, encoder=False, mtime=0) as writer:
        writer.tarstream.copybufsize = 1 << 20  # each of its small copies would hold up the other threads
        for number, (sample, image) in enumerate(zip(plan.samples, images, strict=True), plan.first_number):
            advance(1)
            if isinstance(image, DamagedImageError):
                draft.skip(sample.name, image)
                continue
            annotation = read_annotation(sample.boxes)
            # Numbered keys, because WebDataset would cut names at a dot and merge repeated ones.
            key, label, boxes = f"{plan.split}-{number:08d}", labels[sample.class_id], ABSENT
            _append(writer, key, "cls", str(label).encode())
            extent = _append(writer, key, "jpg", image.encoded)
            if annotation.boxes:
                boxes = _append(writer, key, "json", annotation.to_json(image.source_size, image.size))
            draft.add(sample.name, image.encoded, extent, label, image.size, boxes)
    return draft.save(plan.receipt, plan.tar.path, advance)


def _append(writer: Any, key: str, extension: str, content: bytes) -> Extent:
    writer.write({"__key__": key, extension: content})
    padding = -len(content) % tarfile.BLOCKSIZE
    return Extent(writer.tarstream.offset - padding - len(content), len(content))
