"""Photographs are taken the way up that viewers show them, which their EXIF orientation says.

ImageNet's own files are taken as stored, since that is how their boxes were drawn and published errors were measured.
"""

import io
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from convoy_workers.data.jpeg.header import EXIF_MARK, plain_scan

IMAGENET_FILE = re.compile(r"(^|/)(n\d{8}_\d+|ILSVRC\d{4}_(train|val|test)_\d{8})(\.\w+)?$", re.IGNORECASE)


class Turn(NamedTuple):
    """What sets stored pixels upright, in this order."""

    swaps_sides: bool = False
    mirrors_across: bool = False
    mirrors_down: bool = False

    def pixels(self, stored: np.ndarray) -> np.ndarray:
        if self == NO_TURN:
            return stored
        swapped = stored.swapaxes(0, 1) if self.swaps_sides else stored
        return swapped[:: -1 if self.mirrors_down else 1, :: -1 if self.mirrors_across else 1].copy()

    def sides[T](self, down: T, across: T) -> tuple[T, T]:
        """Of the upright image from the stored one's, or the other way round."""
        return (across, down) if self.swaps_sides else (down, across)

    def corners(self, stored: np.ndarray, height: float, width: float) -> np.ndarray:
        """Of boxes [count, 4] on a stored image of this size."""
        (down, across), (height, width) = self.sides(stored[:, 1::2], stored[:, ::2]), self.sides(height, width)
        across = width - across[:, ::-1] if self.mirrors_across else across
        down = height - down[:, ::-1] if self.mirrors_down else down
        return np.stack([across, down], 2).reshape(-1, 4)


NO_TURN = Turn()
_TURNS = {tag: Turn(tag >= 5, tag in (2, 3, 6, 7), tag in (3, 4, 7, 8)) for tag in range(2, 9)}


def turn_in(exif: bytes | None) -> Turn:
    if exif:
        with suppress(Exception):  # Pillow raises many kinds on a broken block, which viewers pass over
            (tags := Image.Exif()).load(exif)
            return _TURNS[tags[ExifTags.Base.Orientation]]
    return NO_TURN


def turn_of(encoded: bytes) -> Turn:
    if scan := plain_scan(encoded):
        return turn_in(scan.exif)
    with suppress(Exception), Image.open(io.BytesIO(encoded)) as image:  # decoding names any damage
        if isinstance(image, TiffImageFile):  # which Pillow turns itself, by a tag of its own
            return _TURNS[image.tag_v2[ExifTags.Base.Orientation]]
        return turn_in(image.info.get("exif"))
    return NO_TURN


def without_exif(encoded: bytes) -> bytes:
    return encoded.replace(EXIF_MARK, bytes(len(EXIF_MARK)))


def to_decode(name: str, encoded: bytes) -> bytes:
    """The file's contents, without a turn if it is one of ImageNet's own."""
    return without_exif(encoded) if IMAGENET_FILE.search(name) and turn_of(encoded) != NO_TURN else encoded
