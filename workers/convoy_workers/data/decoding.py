"""Encoded bytes to upright RGB pixels. Colour profiles are ignored, as they were when the papers' nets were trained."""

import io
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import simplejpeg
from PIL import Image

from convoy_workers.data.jpeg.cutting import cut_jpeg
from convoy_workers.data.jpeg.header import Scan, plain_scan
from convoy_workers.data.orientation import Turn, turn_in

DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True, slots=True)
class Region:
    top: int
    left: int
    height: int
    width: int


def decode(encoded: bytes) -> np.ndarray:
    """The whole image, exactly, as uint8 [height, width, 3]."""
    if scan := plain_scan(encoded):
        try:
            return turn_in(scan.exif).pixels(simplejpeg.decode_jpeg(encoded))
        except ValueError:
            pass  # Pillow reads rare samplings and harmless stray bytes, and raises on real damage
    with Image.open(io.BytesIO(encoded)) as image:
        return pixels_of(image)


def pixels_of(image: Image.Image) -> np.ndarray:
    turn = turn_in(image.info.get("exif"))
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which have no fixed range")
    if image.mode.startswith("I"):  # 16 bits of grey, which Pillow would clip to white
        return turn.pixels(np.repeat((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2))
    return turn.pixels(np.array(image.convert("RGB")))


def decode_region(encoded: bytes, region: Region, needed_side: int) -> np.ndarray:
    """A region of an image, shrunk by up to 8 while both its sides keep `needed_side`."""
    if scan := plain_scan(encoded):
        turn = turn_in(scan.exif)
        stored = _as_stored(region, turn, scan)
        shrink = next((n for n in (8, 4, 2) if min(region.height, region.width) >= n * needed_side), 1)
        # Subsampled colour is interpolated from the neighbouring pixels.
        margin = 4 * shrink if scan.unit_height * scan.unit_width > 64 else 0
        bottom, right = stored.top + stored.height + margin, stored.left + stored.width + margin
        part = cut_jpeg(encoded, scan, stored.top - margin, stored.left - margin, bottom, right)
        height, width = -(-part.height // shrink), -(-part.width // shrink)
        with suppress(ValueError):
            pixels = simplejpeg.decode_jpeg(part.jpeg, min_height=height, min_width=width, strict=False)
            if pixels.shape[:2] == (height, width):
                top, left = (stored.top - part.top) // shrink, (stored.left - part.left) // shrink
                return turn.pixels(pixels[top : top + stored.height // shrink, left : left + stored.width // shrink])
    return decode(encoded)[region.top : region.top + region.height, region.left : region.left + region.width]


def _as_stored(upright: Region, turn: Turn, scan: Scan) -> Region:
    height, width = turn.sides(scan.height, scan.width)
    top = height - upright.top - upright.height if turn.mirrors_down else upright.top
    left = width - upright.left - upright.width if turn.mirrors_across else upright.left
    return Region(*turn.sides(top, left), *turn.sides(upright.height, upright.width))


def decode_smaller(encoded: bytes, needed_side: int) -> np.ndarray:
    """The whole image, shrunk as `decode_region` does."""
    if scan := plain_scan(encoded):
        return decode_region(encoded, Region(0, 0, *turn_in(scan.exif).sides(scan.height, scan.width)), needed_side)
    return decode(encoded)
