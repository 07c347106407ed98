import hashlib
import io
import os

import numpy as np

from convoy_workers.data.manifest import MANIFEST_FILE, StoredFile, open_dataset
from convoy_workers.data.repetition import repeated
from convoy_workers.storage import locate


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
