"""How well batches are mixed from shards in class order, on a made-up index of ImageNet's proportions.

python -m benchmarks.mixing
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convoy_workers.data.manifest import INDEX_ROW
from convoy_workers.data.order import EMPTY, order_epoch

IMAGES, SHARDS, CLASSES, IMAGE_BYTES, BATCH = 1_281_167, 1024, 1000, 110_000, 256


class Mixing(NamedTuple):
    in_a_batch: float
    """Distinct classes."""
    in_ten_batches: float
    shared_with_the_next: float
    """The share of a batch's classes that the next has too."""


def mixing(labels):
    """Of [steps, batch] labels."""
    classes = [set(batch) for batch in labels.tolist()]
    return Mixing(
        float(np.mean([len(batch) for batch in classes])),
        float(np.mean([len(set().union(*classes[step : step + 10])) for step in range(0, len(classes) - 9, 10)])),
        float(np.mean([len(batch & following) / len(batch) for batch, following in pairwise(classes)])),
    )


def shuffled_labels(labels, batch_size):
    return (
        np.random.default_rng(0).permutation(labels)[: len(labels) // batch_size * batch_size].reshape(-1, batch_size)
    )


def images_held(order):
    """On average over the steps: read, and not yet used."""
    steps, lanes = np.nonzero(order.reads != EMPTY)
    reads = order.reads[steps, lanes]
    first_steps = steps[np.unique(reads, return_index=True)[1]]
    return (steps - first_steps[reads]).sum() / len(order.reads)


def main():
    index, rows = np.zeros(IMAGES, INDEX_ROW), np.arange(IMAGES)
    index["shard"], index["size"], in_order = rows * SHARDS // IMAGES, IMAGE_BYTES, rows * CLASSES // IMAGES
    print(f"a true shuffle: {mixing(shuffled_labels(in_order, BATCH))}")
    at_random = np.random.default_rng(1).permutation(in_order)
    for name, seen, labels in (
        ("shards shuffled when packed", at_random, at_random),
        ("shards in class order", in_order, in_order),
        ("the same with one block at a time", 0, in_order),  # the order is not shown the labels
    ):
        index["label"] = seen
        order = order_epoch(index, BATCH, 0, 0)
        megabytes = IMAGE_BYTES * (np.diff(order.read_rows) + 1).mean() / 1e6
        print(
            f"{name}: {mixing(labels[order.samples[:-1]])}, {len(order.read_rows):,} reads of {megabytes:.2f} MB, "
            f"{IMAGE_BYTES * images_held(order) / 1e9:.2f} GB held"
        )


if __name__ == "__main__":
    main()
