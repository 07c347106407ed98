"""What a larger data set costs: time to open it, and the peak memory of training on it.

The sets are made by listing the shards of DEST's train split again and again, so they take no room on disk.

python -m benchmarks.scale DEST
"""

import argparse
import resource
import tempfile
import time

import joblib
import torch

from benchmarks.harness import in_new_process
from benchmarks.repetition import enlarge
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.order import order_epoch
from convoy_workers.run_folder import RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.config import TrainConfig
from convoy_workers.training.loop import train
from convoy_workers.world import enter_world

IMAGENET = 1_281_167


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


if __name__ == "__main__":
    main()
