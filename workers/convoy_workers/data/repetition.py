"""A large split made of a small one, for timing."""

import numpy as np

from convoy_workers.data.manifest import PackedSplit


def repeated(split: PackedSplit, least_samples: int) -> PackedSplit:
    """The split with its shards listed again and again. Every listing is read and decoded anew."""
    if (copies := -(-least_samples // len(split))) <= 1:
        return split
    index = np.tile(split.index, copies)
    index["shard"] += np.repeat(np.arange(copies, dtype=np.uint32) * len(split.shards), len(split))
    return PackedSplit(split.name, split.shards * copies, index)
