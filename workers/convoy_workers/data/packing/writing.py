"""Dealing a catalogue's samples into shards, and writing them."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count

from convoy_workers.data.manifest import Labelling
from convoy_workers.data.orientation import NO_TURN, Turn, to_decode, turn_of
from convoy_workers.data.packing.box_fitting import BoxFitter
from convoy_workers.data.packing.boxes import read_annotation
from convoy_workers.data.packing.catalogue import Catalogue, Sample
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.cuts import cut_val
from convoy_workers.data.packing.images import DamagedImageError, Size, checked_size, shrink
from convoy_workers.data.packing.progress import Advance, Pool
from convoy_workers.data.packing.receipts import Receipt, ReceiptDraft, Shards
from convoy_workers.data.packing.tars import ABSENT, Extent
from convoy_workers.data.packing.workspace import Workspace
from convoy_workers.data.reading import ahead
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath

_MEGABYTES_PER_TASK = 1
_MOST_TASKS_AHEAD = 8
_SETTINGS_THAT_SHAPE_SHARDS = PackConfig.model_fields.keys() - {
    "source",
    "dest",
    "classes",
    "labels",
    "overwrite",
    "threads",
}


class _Image(NamedTuple):
    encoded: bytes
    size: Size
    source_size: Size
    turn: Turn
    as_stored: bool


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
    if config.val_fraction or config.per_class:
        splits |= cut_val(splits, config)
    if config.quality and "train" not in splits:
        raise ConvoyError(f"--quality is for training images, and the source has {' and '.join(splits)}. Leave it out.")
    settings = config.model_dump(include=_SETTINGS_THAT_SHAPE_SHARDS)
    fitter = BoxFitter(list(labels), catalogue.box_origin)
    plans = []
    for split, samples in splits.items():
        shuffled = [samples[n] for n in np.random.default_rng(config.seed).permutation(len(samples))]
        for start, stop in _equal_parts(shuffled, config.shard_megabytes):
            inputs = (source_stamp, settings, labels, split, start)
            files = (workspace.file_for(*inputs, suffix=suffix) for suffix in (".tar", ".json"))
            plans.append(_ShardPlan(split, start, shuffled[start:stop], *files))
    workspace.drop_stale_work()

    threads = pool.threads or cpu_count()
    preparers = ThreadPoolExecutor(threads, "preparing")

    def finish(plan: _ShardPlan, advance: Advance) -> Receipt:
        if receipt := Receipt.load(plan.receipt, plan.tar.path):
            advance(len(plan.samples))
            return receipt
        prepare = partial(_prepare, config.short_side, config.quality if plan.split == "train" else None)
        # All shards share the preparers, so that a few large ones keep every core busy too.
        runs = (plan.samples[start:stop] for start, stop in _equal_parts(plan.samples, _MEGABYTES_PER_TASK))
        tasks = ahead((preparers.submit(prepare, run) for run in runs), min(threads, _MOST_TASKS_AHEAD))
        images = (image for task in tasks for image in task.result())
        return _write(plan, images, labels, fitter, catalogue.labelling, bool(config.short_side), advance)

    try:
        finished = pool.map("packing", finish, plans, sum(map(len, splits.values())))
    finally:
        preparers.shutdown(cancel_futures=True)
    receipts = defaultdict(list)
    for plan, receipt in zip(plans, finished, strict=True):
        receipts[plan.split].append(receipt)
    return Shards(catalogue.classes, receipts, False, catalogue.labelling, catalogue.box_origin)


def _equal_parts(samples: list[Sample], megabytes: float) -> list[tuple[int, int]]:
    """Starts and stops of parts of about equal size, so that the last is no stub."""
    ends = np.cumsum([sample.image.size + 1 for sample in samples])
    count = min(int(np.ceil(ends[-1] / (megabytes * 1e6))), len(samples))
    stops = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:]) + 1).tolist()
    return list(zip([0, *stops], stops, strict=False))


def _prepare(short_side: int | None, quality: int | None, samples: list[Sample]) -> list[_Image | DamagedImageError]:
    images: list[_Image | DamagedImageError] = []
    for sample in samples:
        original = sample.image.read()
        try:
            size = checked_size(encoded := to_decode(sample.name, original))
        except DamagedImageError as damage:
            images.append(damage)
        else:
            shrunk, shrunk_size = shrink(encoded, size, short_side, quality)
            turn = turn_of(encoded) if sample.boxes else NO_TURN
            # An image that was encoded again has no tag left to disregard.
            as_stored = encoded != original and shrunk == encoded
            images.append(_Image(original if as_stored else shrunk, shrunk_size, size, turn, as_stored))
    return images


def _write(
    plan: _ShardPlan,
    images: Iterable[_Image | DamagedImageError],
    labels: dict[str, int],
    fitter: BoxFitter,
    labelling: Labelling,
    may_shrink: bool,
    advance: Advance,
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
            annotation = read_annotation(sample.boxes, actions=labelling == "actions")
            boxes = fitter.fit(annotation, image.source_size, image.size, image.turn)
            if boxes.doubt and labelling != "class":  # or its objects would pass for background
                draft.skip(sample.name, f"a box {boxes.doubt}")
                continue
            label = labels[sample.class_id] if labelling == "class" else boxes.main_label
            # Numbered keys, because WebDataset would cut names at a dot and merge repeated ones.
            key = f"{plan.split}-{number:08d}"
            _append(writer, key, "cls", str(label).encode())
            extent = _append(writer, key, "jpg", image.encoded)
            facts: dict[str, Any] = {"boxes": fitter.for_json(boxes.kept)}
            if image.as_stored:  # so that it is known again if these shards are indexed
                facts["filename"] = sample.name
            details = _append(writer, key, "json", json.dumps(facts).encode()) if any(facts.values()) else ABSENT
            draft.add(sample.name, image.encoded, extent, label, image.size, details, boxes, image.as_stored)
            if may_shrink:
                draft.source_sizes.append(image.source_size)
    return draft.save(plan.receipt, plan.tar.path, advance)


def _append(writer: Any, key: str, extension: str, content: bytes) -> Extent:
    writer.write({"__key__": key, extension: content})
    padding = -len(content) % tarfile.BLOCKSIZE
    return Extent(writer.tarstream.offset - padding - len(content), len(content))
