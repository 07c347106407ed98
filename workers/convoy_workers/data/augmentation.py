"""The papers' training augmentation: a random region, flip and change of colour for each visit to an image."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from convoy_workers.data.config import AugmentConfig
from convoy_workers.data.decoding import Region, decode_region
from convoy_workers.data.manifest import Manifest

Filter = Image.Resampling
RANDOM_FILTERS = (Filter.BILINEAR, Filter.BOX, Filter.NEAREST, Filter.BICUBIC)
TORCH_FILTERS: dict[int, str] = {Filter.BILINEAR: "bilinear", Filter.BICUBIC: "bicubic"}
AREA_TRIES = 10
# What brightness, colour and contrast each move the pixels away from: black, their own grey, and the mean grey.
DISTORTION_ORIGINS = np.array([(0, 0), (1, 0), (0, 1)])


@dataclass(frozen=True)
class Draws:
    """The random choices for one global batch."""

    regions: np.ndarray
    """[images, 4]: top, left, height and width of the source pixels that become the crop."""
    flips: np.ndarray
    color_shifts: np.ndarray
    distortions: np.ndarray
    """As `net_input.distort` takes them."""
    filters: np.ndarray


class Augmentation:
    def __init__(self, config: AugmentConfig, crop: int, manifest: Manifest) -> None:
        self.config = config
        self.crop = crop
        variances, axes = np.linalg.eigh(np.array(manifest.pixel_covariance))
        # The symmetric root does not depend on the signs that LAPACK gives the axes.
        self._color_deviation = axes * np.sqrt(variances.clip(0)) @ axes.T

    def draw(self, heights: np.ndarray, widths: np.ndarray, random: np.random.Generator) -> Draws:
        count, config = len(heights), self.config
        regions = self._draw_regions(np.stack([heights, widths]).astype(np.int64), random)
        flips = (random.random(count) < 0.5) & config.flip
        shifts = random.normal(0, config.color_shift, (count, 3)) @ self._color_deviation
        filters = random.choice(RANDOM_FILTERS if config.random_filter else [Filter.BILINEAR], count)
        return Draws(regions, flips, shifts.astype(np.float32), self._draw_distortions(count, random), filters)

    def _draw_regions(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Heights and widths are the two rows of `images`, and of the arrays here."""
        if self.config.region == "area":
            sizes = self._draw_by_area(images, random)
        else:
            scales = random.integers(*self.config.scale, size=images.shape[1], endpoint=True)
            # Cutting this square first and resizing it gives the crop that resizing the whole image to S would.
            sizes = np.tile(np.rint(images.min(0) * self.crop / scales).astype(np.int64).clip(1), (2, 1))
        within = images.min(0) if self.config.region == "central-square" else images
        corners = (images - within) // 2 + random.integers(0, within - sizes, endpoint=True)
        return np.concatenate([corners, sizes]).T

    def _draw_by_area(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        tries, aspect = (AREA_TRIES, images.shape[1]), self.config.max_aspect
        areas = images.prod(0) * random.uniform(self.config.min_area, 1, tries)
        ratios = np.exp(random.uniform(-math.log(aspect), math.log(aspect), tries))
        sizes = np.rint(np.sqrt([areas / ratios, areas * ratios])).astype(np.int64).clip(1)
        fits = (sizes <= images[:, None]).all(0)
        first_to_fit = sizes[:, fits.argmax(0), np.arange(images.shape[1])]
        largest = np.minimum(images, (images[::-1] * aspect).astype(np.int64))
        return np.where(fits.any(0), first_to_fit, largest)

    def _draw_distortions(self, count: int, random: np.random.Generator) -> np.ndarray:
        reach = self.config.photometric
        order = random.random((count, 3 if reach else 0)).argsort(1)
        factors = random.uniform(1 - reach, 1 + reach, (*order.shape, 1))
        return np.concatenate([factors, (1 - factors) * DISTORTION_ORIGINS[order]], axis=2).astype(np.float32)

    def cut(
        self, encoded: bytes, region: Region, resize_filter: int = Filter.BILINEAR, side: int | None = None
    ) -> np.ndarray:
        """The region, resized to `side` or else to the net's crop."""
        side = side or self.crop
        pixels = np.ascontiguousarray(decode_region(encoded, region, side))
        if resize_filter not in TORCH_FILTERS:
            return np.asarray(Image.fromarray(pixels).resize((side, side), resize_filter))
        # On uint8 in channels-last order, torch has a vectorised antialiased resize that releases the GIL.
        image = torch.from_numpy(pixels).view(1, *pixels.shape).permute(0, 3, 1, 2)
        resized = F.interpolate(image, (side, side), mode=TORCH_FILTERS[resize_filter], antialias=True)
        return resized.numpy()[0].transpose(1, 2, 0)
