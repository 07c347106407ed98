"""Which samples make each global batch.

A split is cut into blocks of neighbouring samples. Each epoch shuffles the blocks, lays them end to end and cuts
that line into one lane for each place in the global batch. Step n takes the nth sample of every lane. A rank
owns a range of lanes, so it reads only its own bytes, a block at a time, and the batches never depend on how
many ranks there are.

If the shards are in class order, a lane would show one class for a whole block, and each batch would have nearly
the classes of the one before. A lane then draws from several blocks at once.
"""

from dataclasses import dataclass

import numpy as np

EMPTY = -1
"""Fills the places of an epoch's last batch that no sample is left for."""

BLOCK_BYTES = 2 << 20
BYTES_IN_ALL_LANES = 512 << 20
"""Every lane holds half a block in memory, on average, so very large batches get smaller blocks."""
BLOCKS_MIXED_IN_CLASS_ORDER = 8


@dataclass(frozen=True)
class EpochOrder:
    samples: np.ndarray
    """[steps, lanes] of index rows, or EMPTY."""
    reads: np.ndarray
    """[steps, lanes]: the read that brings each sample. A read is a block, or the part of one in a lane."""
    read_rows: np.ndarray
    """[reads, 2]: the first and last index row of each read."""
    last_steps: np.ndarray
    """[reads]: the last step that needs each read."""


def steps_per_epoch(samples: int, batch_size: int) -> int:
    return -(-samples // batch_size)


def lanes_of_rank(batch_size: int, rank: int, ranks: int) -> slice:
    return slice(batch_size * rank // ranks, batch_size * (rank + 1) // ranks)


def order_epoch(index: np.ndarray, batch_size: int, seed: int, epoch: int) -> EpochOrder:
    random = np.random.default_rng([seed, epoch])
    count, steps = len(index), steps_per_epoch(len(index), batch_size)

    block_bytes = min(BLOCK_BYTES, BYTES_IN_ALL_LANES // batch_size)
    # Several blocks to a lane, so that a small set too is dealt anew in each epoch.
    block_length = max(1, min(int(block_bytes / index["size"].mean()), steps // 4))
    block_starts = (np.arange(count) % block_length == 0) | _changes(index["shard"])
    block_of_row = np.cumsum(block_starts) - 1
    line = np.argsort(random.permutation(block_of_row[-1] + 1)[block_of_row], kind="stable")

    lane_lengths = count // batch_size + (np.arange(batch_size) < count % batch_size)
    lane = np.repeat(np.arange(batch_size), lane_lengths)
    step = np.arange(count) - (np.cumsum(lane_lengths) - lane_lengths)[lane]

    read_starts = _changes(lane) | block_starts[line]
    read = np.cumsum(read_starts) - 1
    read_rows = np.stack([line[read_starts], line[np.roll(read_starts, -1)]], axis=1)
    chance = random.integers(1 << 32, size=count)
    pool = read
    if _is_in_class_order(index["label"]):
        # The lanes are staggered, or all would fetch their next blocks at the same step.
        stagger = random.integers(BLOCKS_MIXED_IN_CLASS_ORDER, size=batch_size)[lane]
        pool = np.cumsum(_changes(lane) | _changes((read + stagger) // BLOCKS_MIXED_IN_CLASS_ORDER))
    shuffled = np.argsort(pool << 32 | chance, kind="stable")

    samples, reads = np.full((2, steps, batch_size), EMPTY, dtype=np.int32)
    samples[step, lane], reads[step, lane] = line[shuffled], read[shuffled]
    last_steps = np.zeros(len(read_rows), step.dtype)
    np.maximum.at(last_steps, read[shuffled], step)
    return EpochOrder(samples, reads, read_rows, last_steps)


def _is_in_class_order(labels: np.ndarray) -> bool:
    """Whether neighbours share their class far more often than they would by chance."""
    by_chance = np.square(np.bincount(labels) / len(labels)).sum()
    return bool(1 - _changes(labels).mean() > by_chance + 0.25)


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])
