"""Long reads from shards, made ahead of need."""

import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np

from convoy_workers.data.manifest import PackedSplit
from convoy_workers.data.orientation import without_exif
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import WrongAnswer, explained, patiently

LOCAL_READ_THREADS = 8
REMOTE_READ_THREADS = 24
"""pyarrow keeps 25 connections to a bucket, and the run's own files need one."""
LONGEST_GAP_READ = 1 << 20

Block = dict[int, bytes]
"""Encoded images by index row. Each is popped when it is decoded, so a block shrinks as it is used."""


@contextmanager
def reader_threads(split: PackedSplit) -> Iterator[tuple[ThreadPoolExecutor, threading.Event]]:
    """Threads for `read_block`, and the event that calls their retries off. Leaving waits for none of them."""
    threads = ThreadPoolExecutor(REMOTE_READ_THREADS if split.is_remote else LOCAL_READ_THREADS, "convoy-read")
    called_off = threading.Event()
    try:
        yield threads, called_off
    finally:
        called_off.set()
        threads.shutdown(wait=False, cancel_futures=True)


def read_block(split: PackedSplit, first_row: int, last_row: int, called_off: threading.Event | None = None) -> Block:
    """The images, ready to decode. Those of a subset may lie far apart, and are then read apart."""
    entries = split.index[first_row : last_row + 1]
    is_far = entries["offset"][1:] > entries["offset"][:-1] + entries["size"][:-1] + LONGEST_GAP_READ
    starts = [first_row, *(first_row + 1 + np.flatnonzero(is_far)).tolist(), last_row + 1]
    block: Block = {}
    for start, end in pairwise(starts):
        block |= _read_stretch(split, start, end - 1, called_off)
    return block


def _read_stretch(split: PackedSplit, first_row: int, last_row: int, called_off: threading.Event | None) -> Block:
    """From the cache, or else from the shard."""
    number, offset, size = _extent(split, first_row, last_row)
    shard = split.shards[number]
    if split.cache:
        with suppress(WrongAnswer):
            return _checked_images(split, first_row, last_row, split.cache.read(number, offset, size))

    def fetch() -> Block:
        content = shard.read_range(offset, size)
        block = _checked_images(split, first_row, last_row, content)
        if split.cache:
            split.cache.write(number, offset, content)
        return block

    with explained(f"Cannot read the shard {shard}", "`convoy data verify` checks the whole set."):
        return patiently(fetch, called_off)


def read_image(split: PackedSplit, row: int) -> bytes:
    """For someone who is waiting: one try, and no claim on the cache."""
    number, offset, size = _extent(split, row, row)
    with explained(f"Cannot read the shard {split.shards[number]}"):
        return _checked_images(split, row, row, split.shards[number].read_range(offset, size))[row]


def _extent(split: PackedSplit, first_row: int, last_row: int) -> tuple[int, int, int]:
    """The rows' shard, and their offset and size in it."""
    first, last = split.index[first_row], split.index[last_row]
    return int(first["shard"]), int(first["offset"]), int(last["offset"] + last["size"] - first["offset"])


def _checked_images(split: PackedSplit, first_row: int, last_row: int, content: bytes) -> Block:
    entries = split.index[first_row : last_row + 1][["offset", "size", "crc32"]].tolist()
    start, block = entries[0][0], {}
    for row, (offset, size, crc32) in enumerate(entries, first_row):
        block[row] = image = content[offset - start : offset - start + size]
        if len(image) < size:
            raise WrongAnswer(f"it ends before byte {offset + size:,}")
        if zlib.crc32(image) != crc32:
            raise WrongAnswer(f"the image at byte {offset:,} has changed since it was packed")
        if split.as_stored and int(split.source_rows[row]) in split.as_stored:
            block[row] = without_exif(image)
    return block


def undecodable(split: PackedSplit, row: int, error: Exception) -> ConvoyError:
    shard = split.shards[split.index[row]["shard"]]
    return ConvoyError(
        f"Sample {row} of the {split.name} split, in {shard}, no longer decodes ({error}). "
        "`convoy data verify` checks the whole set."
    )


def ahead[T](items: Iterable[T], distance: int) -> Iterator[T]:
    """The same items, each drawn `distance` turns early so that the work it starts is under way."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > distance:
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
