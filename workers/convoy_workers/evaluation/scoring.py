"""Scoring each image of a split exactly once, on any number of ranks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from convoy_workers.data.decoding import decode
from convoy_workers.data.loader import NO_LABEL, center
from convoy_workers.data.manifest import PackedSplit
from convoy_workers.data.reading import Block, ahead, read_block, undecodable
from convoy_workers.evaluation.protocols import Protocol
from convoy_workers.evaluation.results import Tally
from convoy_workers.evaluation.views import make_views
from convoy_workers.models.config import ModelCard
from convoy_workers.models.net import Net
from convoy_workers.settings import Precision
from convoy_workers.world import World

Member = tuple[Net, ModelCard]

IMAGES_PER_BLOCK = 64
PIXELS_PER_PASS = {"cpu": 16 * 224 * 224, "cuda": 64 * 224 * 224}


def count_errors(log_posteriors: Tensor, labels: Tensor) -> Tensor:
    """The fields of a Tally. A class that ties with the true one, or a NaN, counts against it."""
    counted = labels != NO_LABEL
    of_truth = log_posteriors.gather(1, labels.clamp(min=0)[:, None])
    place = (~(log_posteriors < of_truth)).sum(1)
    per_image = [counted, -of_truth[:, 0], place > 1, place > 5]
    return torch.stack([values.double() for values in per_image]).where(counted, 0).sum(1)


@torch.no_grad()
def score_split(
    members: Sequence[Member],
    split: PackedSplit,
    protocol: Protocol,
    world: World,
    precision: Precision,
    on_progress: Callable[[int], None] = lambda images_on_this_rank: None,
) -> Tally:
    """The errors of the nets' mean posterior. Whole blocks go to the ranks, so batches never depend on them."""
    totals = torch.zeros(4, dtype=torch.float64, device=world.device)
    blocks = _cut_into_blocks(split)[world.rank :: world.size]
    done = 0
    with world.autocast(precision):
        for rows, views in _load_views(split, blocks, protocol, members[0][1].model.crop, world.decode_threads):
            by_view = torch.cat([_log_posteriors(member, views, protocol, world) for member in members], dim=1)
            mean = by_view.logsumexp(1) - math.log(by_view.shape[1])
            labels = torch.from_numpy(split.index["label"][rows.start : rows.stop].astype(np.int64))
            totals += count_errors(mean, labels.to(world.device))
            on_progress(done := done + len(rows))
    return Tally.from_totals(world.sum(totals))


def _cut_into_blocks(split: PackedSplit) -> list[range]:
    shard_starts = [0, *(np.flatnonzero(np.diff(split.index["shard"])) + 1).tolist()]
    return [
        range(first, min(first + IMAGES_PER_BLOCK, end))
        for start, end in zip(shard_starts, [*shard_starts[1:], len(split)], strict=True)
        for first in range(start, end, IMAGES_PER_BLOCK)
    ]


def _load_views(
    split: PackedSplit, blocks: list[range], protocol: Protocol, crop: int, threads: int
) -> Iterator[tuple[range, list[list[np.ndarray]]]]:
    def views_of(row: int, block: Future[Block]) -> list[np.ndarray]:
        encoded = block.result().pop(row)
        try:
            return make_views(decode(encoded), protocol, crop)
        except (OSError, ValueError) as error:
            raise undecodable(split, row, error) from error

    with (
        ThreadPoolExecutor(2, "convoy-read") as readers,
        ThreadPoolExecutor(threads, "convoy-decode") as decoders,
    ):
        reads = ((rows, readers.submit(read_block, split, rows[0], rows[-1])) for rows in blocks)
        decoding = ((rows, [decoders.submit(views_of, row, block) for row in rows]) for rows, block in ahead(reads, 2))
        for rows, tasks in ahead(decoding, 1):
            yield rows, [task.result() for task in tasks]


def _log_posteriors(member: Member, views: list[list[np.ndarray]], protocol: Protocol, world: World) -> Tensor:
    """[images, views, classes]. Views of one shape pass through the net together."""
    net, card = member
    net.eval()
    flat = [view for of_image in views for view in of_image]
    by_shape = defaultdict(list)
    for position, view in enumerate(flat):
        by_shape[view.shape].append(position)

    pixel_mean = torch.tensor(card.pixel_mean, device=world.device)
    scores = torch.empty(len(flat), len(card.classes), device=world.device)
    for (height, width, _), positions in by_shape.items():
        at_once = max(1, PIXELS_PER_PASS[world.device.type] // (height * width))
        for first in range(0, len(positions), at_once):
            chosen = positions[first : first + at_once]
            images = center(torch.from_numpy(np.stack([flat[p] for p in chosen])).to(world.device), pixel_mean)
            scores[chosen] = net.score_map(images).mean((1, 2)) if protocol.method == "dense" else net(images)
    return scores.log_softmax(1).view(len(views), -1, len(card.classes))
