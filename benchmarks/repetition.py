import hashlib
import io
import os

import numpy as np

from convoy_workers.data.manifest import MANIFEST_FILE, PackedSplit, StoredFile, open_dataset
from convoy_workers.storage import locate


def repeated(split, least_samples):
    """The split with its shards listed again and again. Every listing is read and decoded anew."""
    copies = -(-least_samples // len(split))
    index = np.tile(split.index, copies)
    index["shard"] += np.repeat(np.arange(copies, dtype=np.uint32) * len(split.shards), len(split))
    return PackedSplit(split.name, split.shards * copies, index)


def enlarge(data, samples, folder):
    """Writes to `folder` the manifest and index of such a set."""
    dataset = open_dataset(data)
    split, rows = dataset.describe_split("train"), repeated(dataset.open_split("train"), samples).index
    copies = len(rows) // split.samples
    np.save(content := io.BytesIO(), rows)
    (locate(folder) / "index.npy").write(content.getvalue())
    stored = StoredFile(path="index.npy", size=content.tell(), sha256=hashlib.sha256(content.getvalue()).hexdigest())
    paths = (os.path.relpath(str(dataset.folder / shard.path), str(locate(folder))) for shard in split.shards)
    shards = [shard.model_copy(update={"path": path}) for shard, path in zip(split.shards, paths, strict=True)] * copies
    enlarged = split.model_copy(update={"samples": len(rows), "shards": shards, "index": stored})
    manifest = dataset.manifest.model_copy(update={"splits": {"train": enlarged}})
    (locate(folder) / MANIFEST_FILE).write(manifest.model_dump_json())
    return folder
