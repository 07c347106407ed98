"""Long reads from shards, made ahead of need."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

from convoy_workers.data.manifest import PackedSplit
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import patiently

T = TypeVar("T")


Block = dict[int, bytes]
"""Encoded images by index row. Each is popped when it is decoded, so a block shrinks as it is used."""


def read_block(split: PackedSplit, first_row: int, last_row: int) -> Block:
    entries = split.index[first_row : last_row + 1]
    shard, offset = split.shards[entries["shard"][0]], int(entries["offset"][0])
    starts = entries["offset"] - offset
    spans = list(zip(starts.tolist(), (starts + entries["size"]).tolist(), strict=True))
    size = spans[-1][1]

    def read_whole() -> bytes:
        if len(content := shard.read(offset, size)) < size:
            raise OSError(f"it ends before byte {offset + size:,}")
        return content

    try:
        content = patiently(read_whole)
    except OSError as error:
        raise ConvoyError(
            f"Cannot read the shard {shard}: {error}. `convoy data verify` checks the whole set."
        ) from error
    return {row: content[start:end] for row, (start, end) in enumerate(spans, first_row)}


def undecodable(split: PackedSplit, row: int, error: Exception) -> ConvoyError:
    shard = split.shards[split.index[row]["shard"]]
    return ConvoyError(
        f"Sample {row} of the {split.name} split, in {shard}, no longer decodes ({error}). "
        "`convoy data verify` checks the whole set."
    )


def ahead(items: Iterable[T], distance: int) -> Iterator[T]:
    """The same items, each drawn `distance` turns early so that the work it starts is under way."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > distance:
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
