"""A JPEG of just the blocks that a region needs.

Most of a decoder's time goes into Huffman codes, and it must decode each to find the next. Skimming them for
their lengths alone is over twice as fast. The blocks are copied bit for bit, so the pixels stay the same.
"""

import struct
import warnings
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from convoy_workers.data.jpeg.header import Scan

LEAST_BYTES = 24_000
"""In a smaller scan, building the tables would cost what the skimming saves."""
LARGEST_SHARE = 0.6
"""Of the image. For a larger part, skimming and copying cost more than the decoder saves."""

_DC_SIZES = 12
_FOUR_BIT_CODES = bytes([0, 0, 0, _DC_SIZES, *[0] * 12, *range(_DC_SIZES)])
_DC_TABLES = b"".join(bytes([number]) + _FOUR_BIT_CODES for number in range(4))
_NO_RESTARTS = b"\xff\xdd\x00\x04\x00\x00"
_OVERRIDES = b"\xff\xc4" + struct.pack(">H", 2 + len(_DC_TABLES)) + _DC_TABLES + _NO_RESTARTS
_END_OF_IMAGE = b"\xff\xd9"


class Part(NamedTuple):
    jpeg: bytes | memoryview
    top: int
    left: int
    height: int
    width: int


@cache
def _compiled_bitstream() -> ModuleType | None:
    """The workers also run on machines that have little besides torch. No fault of Numba's may pass for an image's."""
    try:
        from convoy_workers.data.jpeg import bitstream

        file, output = np.frombuffer(b"empty", np.uint8), np.empty(0, np.uint8)
        bitstream.copy_units(file, 0, np.zeros((0, 3), int), (0, 1), 0, (0, 0, 0, 0), output, 0)
    except Exception as error:
        warnings.warn(f"JPEGs are decoded whole, which is slower, because Numba fails: {error}", stacklevel=1)
        return None
    return bitstream


def cut_jpeg(encoded: bytes, scan: Scan, top: int, left: int, bottom: int, right: int) -> Part:
    """The part that covers these pixels. It is the whole file if that is small, or departs from the standard."""
    whole = Part(encoded, 0, 0, scan.height, scan.width)
    rows, columns = -(-scan.height // scan.unit_height), -(-scan.width // scan.unit_width)
    first_row, end_row = max(0, top // scan.unit_height), min(rows, -(-bottom // scan.unit_height))
    first_column, end_column = max(0, left // scan.unit_width), min(columns, -(-right // scan.unit_width))
    share = (end_row - first_row) * (end_column - first_column) / (rows * columns)
    repays = len(encoded) - scan.data_at >= LEAST_BYTES and 0 < share < LARGEST_SHARE
    if not repays or (bitstream := _compiled_bitstream()) is None:
        return whole

    top, left = first_row * scan.unit_height, first_column * scan.unit_width
    height = min(scan.height, end_row * scan.unit_height) - top
    width = min(scan.width, end_column * scan.unit_width) - left
    header = bytearray(encoded[: scan.header_at]) + _OVERRIDES + encoded[scan.header_at : scan.data_at]
    struct.pack_into(">HH", header, scan.size_at, height, width)
    # The new DC codes may be longer than the old, and escaping can double the bytes.
    output = np.empty(len(header) + 4 * (len(encoded) + bitstream.PADDING), np.uint8)
    units, file = (first_row, first_column, end_row, end_column), np.frombuffer(encoded, np.uint8)
    restarts = (scan.restart_interval, -(-rows * columns // (scan.restart_interval or rows * columns)))
    end = bitstream.copy_units(file, scan.data_at, np.array(scan.blocks), restarts, columns, units, output, len(header))
    if end == bitstream.DAMAGED:
        return whole
    jpeg = output.data[: end + len(_END_OF_IMAGE)]
    jpeg[: len(header)], jpeg[end:] = header, _END_OF_IMAGE
    return Part(jpeg, top, left, height, width)
