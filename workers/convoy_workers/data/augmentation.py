"""The papers' training augmentation: a random scale, crop, flip and colour shift for each visit to an image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.decoding import Encoded, Region, decode_region
from convoy_workers.data.manifest import Manifest


@dataclass(frozen=True)
class Draws:
    """The random choices for one global batch."""

    regions: np.ndarray
    """[images, 4]: top, left, height and width of the source pixels that become the crop."""
    flips: np.ndarray
    color_shifts: np.ndarray


class Augmentation:
    def __init__(self, config: AugmentConfig, crop: int, manifest: Manifest) -> None:
        self.config = config
        self.crop = crop
        variances, axes = np.linalg.eigh(np.array(manifest.pixel_covariance))
        # The symmetric root does not depend on the signs that LAPACK gives the axes.
        self._color_deviation = axes * np.sqrt(variances.clip(0)) @ axes.T

    def draw(self, heights: np.ndarray, widths: np.ndarray, random: np.random.Generator) -> Draws:
        count = len(heights)
        heights, widths = heights.astype(np.int64), widths.astype(np.int64)
        scales = random.integers(*self.config.scale, size=count, endpoint=True)
        # Cutting this square first and resizing it gives the crop that resizing the whole image to S would.
        sides = np.rint(np.minimum(heights, widths) * self.crop / scales).astype(np.int64).clip(1)
        tops = random.integers(0, heights - sides, endpoint=True)
        lefts = random.integers(0, widths - sides, endpoint=True)
        flips = (random.random(count) < 0.5) & self.config.flip
        shifts = random.normal(0, self.config.color_shift, (count, 3)) @ self._color_deviation
        return Draws(np.stack([tops, lefts, sides, sides], axis=1), flips, shifts.astype(np.float32))

    def cut(self, encoded: Encoded, height: int, width: int, region: Region) -> np.ndarray:
        pixels = np.ascontiguousarray(decode_region(encoded, height, width, region, self.crop))
        # On uint8 in channels-last order, torch has a vectorised antialiased resize that releases the GIL.
        image = torch.from_numpy(pixels).view(1, *pixels.shape).permute(0, 3, 1, 2)
        resized = F.interpolate(image, (self.crop, self.crop), mode="bilinear", antialias=True)
        return resized.numpy()[0].transpose(1, 2, 0)
