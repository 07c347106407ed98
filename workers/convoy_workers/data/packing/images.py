"""Checking and shrinking encoded images."""

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from convoy_workers.data.decoding import decode
from convoy_workers.data.jpeg.cutting import cut_jpeg
from convoy_workers.data.jpeg.header import plain_scan
from convoy_workers.data.orientation import turn_in

Size = tuple[int, int]
"""Height and width."""

_JPEG_QUALITY = 95
# Pillow passes over these in silence, and fills the rest of the picture with grey or noise.
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code")


class DamagedImageError(Exception):
    """The message says what is wrong."""


def checked_size(encoded: bytes) -> Size:
    """The upright size of an image that training and evaluation are sure to decode."""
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
    scan = plain_scan(encoded)
    # Cutting the last pixel out checks every Huffman code on the way there, and leaves the decoder the header.
    rest = cut_jpeg(encoded, scan, scan.height - 1, scan.width - 1, scan.height, scan.width).jpeg if scan else encoded
    try:
        # An eighth of the size skips most of the arithmetic and none of the bytes.
        simplejpeg.decode_jpeg(rest, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if any(sign in str(error) for sign in _LOST_PIXELS):
            raise
    else:
        if scan:  # the loader leaves the others to Pillow
            return turn_in(scan.exif).sides(scan.height, scan.width)
    height, width, _ = decode(encoded).shape
    return height, width


def shrink(encoded: bytes, size: Size, short_side: int | None, quality: int | None) -> tuple[bytes, Size]:
    """An image that neither gets smaller nor takes fewer bytes is left as it is."""
    factor = min(1, (short_side or min(size)) / min(size))
    if factor == 1 and quality is None:
        return encoded, size
    height, width = (round(side * factor) for side in size)
    pixels = np.asarray(Image.fromarray(decode(encoded)).resize((width, height), Image.Resampling.LANCZOS))
    if quality is None:
        return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colorsubsampling="444"), (height, width)
    lighter = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420")
    return (lighter if factor < 1 or len(lighter) < len(encoded) else encoded), (height, width)
