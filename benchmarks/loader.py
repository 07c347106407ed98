"""Images per CPU-second: Convoy's loader beside WebDataset + Pillow + torchvision, on the same shards.

python -m benchmarks.loader DEST [--split train]
"""

import argparse
import random
import statistics
import time

import numpy as np
import torch
import webdataset
from torchvision import transforms

from benchmarks.repetition import repeated
from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.loader import TrainLoader
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.net_input import Normalizer, mirror
from convoy_workers.data.order import EMPTY
from convoy_workers.world import enter_world

BATCH, CROP, SCALE, ROUNDS = 16, 224, (256, 512), 7
LEAST_IMAGES = 1500
"""A smaller split is listed several times, so that starting an epoch is not what gets timed."""


def convoy_epoch(dataset, split, as_floats):
    augmentation = Augmentation(AugmentConfig(scale=SCALE), CROP, dataset.manifest)
    loader = TrainLoader(split, augmentation, BATCH, random.randrange(1 << 30), slice(None), threads=1)
    normalize = Normalizer(dataset.manifest.pixel_mean)
    for batch in loader.batches(0, loader.steps_per_epoch):
        crops = mirror(batch.crops, batch.flips)  # a GPU's work in training, but counted here
        if as_floats:
            normalize(crops, batch.color_shifts)
        yield int((batch.rows != EMPTY).sum())


def peer_epoch(dataset, split, as_floats):
    mean, covariance = np.array(dataset.manifest.pixel_mean), np.array(dataset.manifest.pixel_covariance)
    color_deviation = 0.1 * np.linalg.cholesky(covariance)
    steps = [
        lambda image: transforms.functional.resize(image, random.randint(*SCALE)),
        transforms.RandomCrop(CROP),
        transforms.RandomHorizontalFlip(),
        transforms.PILToTensor(),
    ]
    if as_floats:
        steps.append(
            lambda crop: crop - torch.tensor(mean - color_deviation @ np.random.randn(3)).float().view(3, 1, 1)
        )
    shards = [str(shard) for shard in split.shards]
    samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(100).decode("pil").to_tuple("jpg", "cls")
    for _, labels in samples.map_tuple(transforms.Compose(steps)).batched(BATCH):
        yield len(labels)


def images_per_cpu_second(epoch):
    began = time.process_time()
    return sum(epoch) / (time.process_time() - began)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--split", default="train")
    arguments = parser.parse_args()
    dataset = open_dataset(arguments.data)
    split = repeated(dataset.open_split(arguments.split), LEAST_IMAGES)
    enter_world(torch.device("cpu"), cores=1)  # as in a worker; the peer gets the tuned allocator too

    print(f"{len(split)} images of {split.index['size'].mean() / 1000:.0f} kB, median of {ROUNDS} alternating epochs")
    for as_floats, output in ((False, "flipped uint8 crops"), (True, "centred, colour-shifted floats")):
        rounds = [
            [images_per_cpu_second(epoch(dataset, split, as_floats)) for epoch in (convoy_epoch, peer_epoch)]
            for _ in range(ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{output}: Convoy {ours:.0f}, peer {theirs:.0f} images per CPU-second, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
