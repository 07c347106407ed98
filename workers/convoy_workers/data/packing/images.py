"""Checking and shrinking encoded images."""

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from convoy_workers.data.decoding import Region, decode, decode_region

Size = tuple[int, int]
"""Height and width."""

_JPEG_QUALITY = 95
# Pillow passes over these in silence, and fills the rest of the picture with grey or noise.
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code")


class DamagedImageError(Exception):
    """The message says what is wrong."""


def checked_size(encoded: bytes) -> Size:
    """The size of an image that training and evaluation are sure to decode."""
    if not encoded:
        raise DamagedImageError("the file is empty or missing")
    try:
        return _decoded_size(encoded)
    except UnidentifiedImageError as error:
        raise DamagedImageError("not an image, or its header is damaged") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds on damaged files
        raise DamagedImageError(str(error) or type(error).__name__) from error


def _decoded_size(encoded: bytes) -> Size:
    try:
        # An eighth of the size skips most of the arithmetic and none of the bytes.
        simplejpeg.decode_jpeg(encoded, "GRAY", min_height=1, min_width=1, strict=True)
        height, width, *_ = simplejpeg.decode_jpeg_header(encoded)
    except ValueError as error:
        if any(sign in str(error) for sign in _LOST_PIXELS):
            raise
        height, width, _ = decode(encoded).shape
    else:
        # Next to free for a plain JPEG. Any other kind is decoded in full, the way the loader will.
        decode_region(encoded, height, width, Region(0, 0, 1, 1), 1)
    return height, width


def shrink(encoded: bytes, size: Size, short_side: int | None) -> tuple[bytes, Size]:
    if short_side is None or min(size) <= short_side:
        return encoded, size
    height, width = (round(side * short_side / min(size)) for side in size)
    pixels = np.asarray(Image.fromarray(decode(encoded)).resize((width, height), Image.Resampling.LANCZOS))
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="444"), (height, width)
