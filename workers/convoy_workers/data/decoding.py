"""Encoded bytes to RGB pixels.

One policy holds for packing, training and evaluation: pixels are taken as stored. EXIF orientation and colour
profiles are ignored, as they were when ImageNet's boxes were drawn and the papers' nets were trained.
"""

import io
from dataclasses import dataclass

import numpy as np
import simplejpeg
from PIL import Image

Encoded = bytes | bytearray | memoryview

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN = 0xDA


@dataclass(frozen=True, slots=True)
class Region:
    top: int
    left: int
    height: int
    width: int


def decode(encoded: Encoded) -> np.ndarray:
    """The whole image, exactly, as uint8 [height, width, 3]."""
    if _plain_jpeg_height_field(encoded) is not None:
        try:
            return simplejpeg.decode_jpeg(encoded)
        except ValueError:
            pass  # Pillow reads rare samplings and harmless stray bytes, and raises on real damage
    with Image.open(io.BytesIO(encoded)) as image:
        if image.mode.startswith("I;16"):  # Pillow would clip these to white
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.array(image.convert("RGB"))


def decode_region(encoded: Encoded, height: int, width: int, region: Region, needed_side: int) -> np.ndarray:
    """A region of a `height` x `width` image, shrunk by up to 8 while both its sides keep `needed_side`."""
    field = _plain_jpeg_height_field(encoded)
    if field is not None:
        shrink = next((n for n in (8, 4, 2) if min(region.height, region.width) >= n * needed_side), 1)
        # Entropy decoding is most of the cost and runs top to bottom. Declaring the image to end just
        # below the region makes the decoder stop there.
        rows = min(height, region.top + region.height + 2 * shrink)
        shortened = bytearray(encoded)
        shortened[field : field + 2] = rows.to_bytes(2, "big")
        try:
            pixels = simplejpeg.decode_jpeg(
                shortened, min_height=-(-rows // shrink), min_width=-(-width // shrink), strict=False
            )
            if pixels.shape[1] == -(-width // shrink):
                return _cut(pixels, region, shrink)
        except ValueError:
            pass
    return _cut(decode(encoded), region, 1)


def _cut(pixels: np.ndarray, region: Region, shrink: int) -> np.ndarray:
    top, left = region.top // shrink, region.left // shrink
    return pixels[top : top + region.height // shrink, left : left + region.width // shrink]


def _plain_jpeg_height_field(encoded: Encoded) -> int | None:
    """Where a grey or colour JPEG with a single scan stores its height. None for any other image."""
    if encoded[:2] != b"\xff\xd8":
        return None
    position, field = 2, None
    while position + 10 < len(encoded) and encoded[position] == 0xFF:
        marker = encoded[position + 1]
        if marker in _SEQUENTIAL_FRAMES:
            field = position + 5
        elif marker == _START_OF_SCAN:
            channels_in_scan = encoded[position + 4]
            is_plain = field is not None and channels_in_scan == encoded[field + 4] and channels_in_scan in (1, 3)
            return field if is_plain else None
        position += 2 + (encoded[position + 2] << 8 | encoded[position + 3])
    return None
