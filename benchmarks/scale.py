"""What a larger data set costs: time to open it and to resume in it, and the peak memory of training on it.

The sets are made by listing the shards of DEST's train split again and again, so they take no room on disk.

python -m benchmarks.scale DEST
"""

import argparse
import hashlib
import io
import multiprocessing
import resource
import statistics
import tempfile
import time

import joblib
import numpy as np
import torch

from benchmarks.repetition import repeated
from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.loader import TrainLoader
from convoy_workers.data.manifest import MANIFEST_FILE, StoredFile, open_dataset
from convoy_workers.data.order import order_epoch
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.loop import train
from convoy_workers.world import enter_world

IMAGENET = 1_281_167


def enlarge(data, samples, folder):
    dataset = open_dataset(data)
    split, rows = dataset.describe_split("train"), repeated(dataset.open_split("train"), samples).index
    copies = len(rows) // split.samples
    np.save(content := io.BytesIO(), rows)
    (locate(folder) / "index.npy").write(content.getvalue())
    stored = StoredFile(path="index.npy", size=content.tell(), sha256=hashlib.sha256(content.getvalue()).hexdigest())
    shards = [shard.model_copy(update={"path": str(dataset.folder / shard.path)}) for shard in split.shards] * copies
    enlarged = split.model_copy(update={"samples": len(rows), "shards": shards, "index": stored})
    manifest = dataset.manifest.model_copy(update={"splits": {"train": enlarged}})
    (locate(folder) / MANIFEST_FILE).write(manifest.model_dump_json())
    return folder


def peak_megabytes_of_training(data, batch_size):
    """A tiny net, so that the data's part is as plain as it can be."""
    config = TrainConfig(
        data=data,
        model={"name": "vgg-a", "width": 1 / 16, "crop": 32},
        augment={"scale": 36},
        optim={"batch_size": batch_size, "lr": 1e-4},
        schedule={"max_steps": 60},
    )
    with tempfile.TemporaryDirectory() as run:
        train(config, RunFolder(locate(run)).attempt(1), enter_world(torch.device("cpu"), joblib.cpu_count()))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def seconds_to_first_batch(data, steps, rounds=7):
    """For each step, the median from opening the set to holding that step's batch."""

    def once(step):
        began = time.perf_counter()
        dataset = open_dataset(data)
        augmentation = Augmentation(AugmentConfig(), 224, dataset.manifest)
        list(TrainLoader(dataset.open_split("train"), augmentation, 256, 0, slice(None), 2).batches(step, step + 1))
        return time.perf_counter() - began

    return map(statistics.median, zip(*([once(step) for step in steps] for _ in range(rounds)), strict=True))


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        for batch_size in (64, 256):
            for samples in (IMAGENET // 100, IMAGENET // 10, IMAGENET):
                peak = in_new_process(peak_megabytes_of_training, enlarge(data, samples, folder), batch_size)
                print(f"batch {batch_size}, {samples:,} samples: peak memory {peak:.0f} MB")

        began = time.perf_counter()
        split = open_dataset(folder).open_split("train")
        opened = time.perf_counter()
        order_epoch(split.index, 256, 0, 0)
        print(
            f"{len(split):,} samples in {len(split.shards):,} shards: opened in {opened - began:.2f} s, "
            f"an epoch ordered in {time.perf_counter() - opened:.2f} s"
        )
        early, late = seconds_to_first_batch(folder, (10, 370_000))
        print(f"the first batch of a resume: {early:.2f} s at step 10, {late:.2f} s at step 370,000")


if __name__ == "__main__":
    main()
