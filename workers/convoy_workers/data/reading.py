"""Long reads from shards, made ahead of need."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from convoy_workers.data.manifest import PackedSplit
from convoy_workers.errors import ConvoyError

T = TypeVar("T")

RETRY_WAITS = (0.1, 0.5, 2.0)


@dataclass(frozen=True)
class Block:
    """The bytes of neighbouring samples in one shard."""

    content: bytes
    offset: int

    def image(self, offset: int, size: int) -> memoryview:
        return memoryview(self.content)[offset - self.offset : offset - self.offset + size]


def read_block(split: PackedSplit, first_row: int, last_row: int) -> Block:
    first, last = split.index[first_row], split.index[last_row]
    shard, offset = split.shards[first["shard"]], int(first["offset"])
    size = int(last["offset"]) + int(last["size"]) - offset
    for wait in (0, *RETRY_WAITS):
        if wait:
            time.sleep(wait)
        try:
            content = shard.read(offset, size)
        except OSError as error:
            fault = str(error)
            continue
        if len(content) == size:
            return Block(content, offset)
        fault = f"it ends before byte {offset + size:,}"
    raise ConvoyError(f"Cannot read the shard {shard}: {fault}. `convoy data verify` checks the whole set.")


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
