import numpy as np

from convoy_workers.data.manifest import PackedSplit


def repeated(split, least_samples):
    """The split with its shards listed again and again. Every listing is read and decoded anew."""
    copies = -(-least_samples // len(split))
    index = np.tile(split.index, copies)
    index["shard"] += np.repeat(np.arange(copies, dtype=np.uint32) * len(split.shards), len(split))
    return PackedSplit(split.name, split.shards * copies, index)
