"""Loaders over small sets, and ways to damage a shard."""

import io
import tarfile
from pathlib import Path

import numpy as np

from convoy_workers.data.augmentation import Augmentation
from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.loader import TrainLoader
from convoy_workers.data.manifest import open_dataset
from convoy_workers.data.order import lanes_of_rank
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack
from convoy_workers.storage import locate
from tests.helpers import encode, smooth_image

FIELDS = ("rows", "crops", "labels", "flips", "color_shifts")


def loader(data, rank=0, ranks=1, threads=1, batch_size=8):
    dataset = open_dataset(str(data))
    augmentation = Augmentation(AugmentConfig(scale=(36, 48)), 32, dataset.manifest)
    lanes = lanes_of_rank(batch_size, rank, ranks)
    return TrainLoader(dataset.open_split("train"), augmentation, batch_size, 0, lanes, threads)


def global_batches(data, ranks=1, threads=1, start=0, stop=26):
    return batches_of([loader(data, rank, ranks, threads) for rank in range(ranks)], start, stop)


def batches_of(loaders, start=0, stop=26):
    shares = [list(share.batches(start, stop)) for share in loaders]
    return [
        [np.concatenate([getattr(part, field) for part in parts]).tobytes() for field in FIELDS]
        for parts in zip(*shares, strict=True)
    ]


def upload(folder, address):
    for file in Path(folder).iterdir():
        (locate(address) / file.name).write(file.read_bytes())


def set_in_class_order(folder, images, classes, shards, image_bytes=110_000):
    """Shards indexed in place. The images are tiny, and padded after their end to the size of photographs."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    picture = encode(smooth_image(48, 48))
    for shard, numbers in enumerate(np.array_split(np.arange(images), shards)):
        with tarfile.open(folder / f"train-{shard:04d}.tar", "w") as tar:
            for number in numbers:
                parts = {
                    "cls": b"%d" % (number * classes // images),
                    "jpg": picture + random.bytes(image_bytes - len(picture)),
                }
                for extension, content in parts.items():
                    member = tarfile.TarInfo(f"{number:08d}.{extension}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    pack(PackConfig(source=str(folder), dest=str(folder)))
    return folder


def cut_within_a_sample(shard, entry):
    return shard[: entry["offset"] + entry["size"] // 2]


def cut_between_samples(shard, entry):
    """What is left is a tar that reads without an error."""
    return shard[: -(-int(entry["offset"] + entry["size"]) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE]


def swap_two_bytes(shard, entry):
    """In the JPEG's header, so that it has its size and would still decode."""
    at = int(entry["offset"]) + 14
    return shard[:at] + shard[at : at + 2][::-1] + shard[at + 2 :]
