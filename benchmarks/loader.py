"""Images per CPU-second from JPEG bytes to uint8 crops, with S from 256 to 512.

Flips are left to the device by all, and all have the allocator settings of Convoy's workers.

python -m benchmarks.loader DEST [--split train]
"""

import argparse
import importlib.util
import random
import time
from functools import partial

import torch

from benchmarks.harness import CONVOY, report, take_turns
from benchmarks.peers import loaders
from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.loader import TrainLoader
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.order import EMPTY
from convoy_workers.data.repetition import repeated
from convoy_workers.world import enter_world

BATCH, CROPS = 64, loaders.Crops(224, (256, 512), flip_odds=0)
LEAST_IMAGES = 1500
"""A smaller split is listed several times, so that starting an epoch is not what gets timed."""


def images_per_cpu_second(batch_sizes):
    enter_world(torch.device("cpu"), cores=1)
    began = time.process_time()
    return sum(batch_sizes) / (time.process_time() - began)


def convoy(manifest, split):
    augmentation = Augmentation(AugmentConfig(scale=CROPS.scale), CROPS.side, manifest)
    loader = TrainLoader(split, augmentation, BATCH, random.randrange(1 << 30), slice(None), threads=1)
    batches = loader.batches(0, loader.steps_per_epoch)
    return images_per_cpu_second((batch.rows != EMPTY).sum() for batch in batches)


def webdataset_with(cut, shards):
    return images_per_cpu_second(len(labels) for _, labels in loaders.webdataset_batches(shards, cut, BATCH))


def dali(shards):
    return images_per_cpu_second(len(labels) for _, labels in loaders.dali_batches(shards, CROPS, BATCH))


def compare_loaders(data, split_name="train", rounds=5):
    dataset = open_dataset(data)
    split = repeated(dataset.open_split(split_name), LEAST_IMAGES)
    shards = [str(shard) for shard in split.shards]
    contenders = {
        CONVOY: partial(convoy, dataset.manifest, split),
        "WebDataset + torchvision v2": partial(webdataset_with, CROPS.by_torchvision, shards),
        "WebDataset + Pillow": partial(webdataset_with, CROPS.by_pillow, shards),
    }
    for package, name, measure in (
        ("torchcodec", "WebDataset + torchcodec", partial(webdataset_with, CROPS.by_torchcodec, shards)),
        ("nvidia.dali", "DALI on the CPU", partial(dali, shards)),
    ):
        if importlib.util.find_spec(package.partition(".")[0]) and importlib.util.find_spec(package):
            contenders[name] = measure
        else:
            print(f"{name} is left out. `pip install '.[peers]'` installs it.")
    title = f"Loader: {len(split):,} images of {split.index['size'].mean() / 1000:.0f} kB, medians of {rounds} epochs"
    report(title, take_turns(contenders, rounds), "images per CPU-second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--split", default="train")
    arguments = parser.parse_args()
    compare_loaders(arguments.data, arguments.split)
