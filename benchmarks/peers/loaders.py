"""Loaders of WebDataset shards. All cut the crop out before they resize it, with antialiasing, and yield uint8."""

import io
import math
import random
import warnings
from dataclasses import dataclass

import numpy as np
import torch
import webdataset
from PIL import Image
from torchvision.io import decode_jpeg
from torchvision.transforms import v2


@dataclass(frozen=True)
class Crops:
    side: int
    scale: tuple[int, int]
    by_area: bool = False
    flip_odds: float = 0.5

    def draw(self, height, width):
        """Top, left, height and width."""
        if self.by_area:
            drawn = v2.RandomResizedCrop(self.side).make_params([torch.empty(0, height, width)])
            return drawn["top"], drawn["left"], drawn["height"], drawn["width"]
        side = round(min(height, width) * self.side / random.randint(*self.scale))
        return random.randint(0, height - side), random.randint(0, width - side), side, side

    def of_tensor(self, image):
        crop = v2.functional.resized_crop(image, *self.draw(*image.shape[1:]), [self.side] * 2, antialias=True)
        return (crop.flip(2) if random.random() < self.flip_odds else crop).permute(1, 2, 0)

    def by_torchvision(self, encoded):
        warnings.simplefilter("ignore")  # of read-only bytes, and that the decoder is deprecated
        return self.of_tensor(decode_jpeg(torch.frombuffer(encoded, dtype=torch.uint8), "RGB"))

    def by_torchcodec(self, encoded):
        from torchcodec import decoders

        return self.of_tensor(decoders.decode_jpeg(encoded))

    def by_pillow(self, encoded):
        image = Image.open(io.BytesIO(encoded))
        full_width = image.width
        top, left, height, width = self.draw(image.height, image.width)
        image.draft("RGB", [math.ceil(side * self.side / min(height, width)) for side in image.size])
        box = [edge * image.width // full_width for edge in (left, top, left + width, top + height)]
        crop = image.crop(box).convert("RGB").resize((self.side, self.side), Image.Resampling.BILINEAR)
        return torch.from_numpy(
            np.array(crop.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < self.flip_odds else crop)
        )


def webdataset_batches(shards, cut, batch_size, shuffle=100, partial=True):
    samples = webdataset.WebDataset(shards, shardshuffle=len(shards), workersplitter=None).shuffle(shuffle)
    return samples.to_tuple("jpg", "cls").map_tuple(cut, int).batched(batch_size, partial=partial)


def dali_batches(shards, crops, batch_size):
    from nvidia.dali import fn, math, pipeline_def, types

    @pipeline_def(batch_size=batch_size, num_threads=1, device_id=None)
    def pipeline():
        encoded, labels = fn.readers.webdataset(
            paths=shards, ext=["jpg", "cls"], random_shuffle=True, initial_fill=100, name="shards"
        )
        size = fn.peek_image_shape(encoded, dtype=types.FLOAT, adjust_orientation=False)[:2]
        side = math.min(size[0], size[1]) * crops.side / fn.random.uniform(range=crops.scale)
        corner = (size - side) * fn.random.uniform(range=(0, 1), shape=[2])
        region = fn.decoders.image_slice(
            encoded, start=fn.cast(math.floor(corner), dtype=types.INT32), axis_names="HW", device="cpu",
            shape=fn.cast(math.floor(fn.stack(side, side)), dtype=types.INT32), adjust_orientation=False,
        )  # fmt: skip
        return fn.resize(region, size=[crops.side] * 2, antialias=True), labels

    loader = pipeline()
    loader.build()  # indexes the shards, which is not timed
    return (loader.run() for _ in range(loader.epoch_size("shards") // batch_size))
