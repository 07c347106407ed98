"""What a JPEG's header says about its one scan."""

import struct
from dataclasses import dataclass

EXIF_MARK = b"Exif\0\0"
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_HUFFMAN_TABLES, _START_OF_SCAN, _RESTART_INTERVAL, _APPLICATION_1 = 0xC4, 0xDA, 0xDD, 0xE1
_MOST_BLOCKS_IN_A_UNIT = 10


@dataclass(frozen=True, slots=True)
class Scan:
    """Its blocks of 8 x 8 values come in units that cover the same pixels in every channel, row after row."""

    height: int
    width: int
    unit_height: int
    unit_width: int
    blocks: list[tuple[int, int, int]]
    """For each block of a unit: its channel, and where its DC and AC tables are in the file."""
    restart_interval: int
    size_at: int
    """Where the height and width are in the file."""
    header_at: int
    data_at: int
    exif: bytes


def plain_scan(encoded: bytes) -> Scan | None:
    """None for anything but an 8-bit grey or colour JPEG with a single scan and tables of its own."""
    try:
        return _find_scan(encoded) if encoded[:2] == b"\xff\xd8" else None
    except (LookupError, ValueError, struct.error):
        return None


def _find_scan(encoded: bytes) -> Scan | None:
    position, frame, restart_interval, tables, exif = 2, 0, 0, {}, b""
    while encoded[position] == 0xFF:
        marker, length = struct.unpack_from(">BH", encoded, position + 1)
        body, end = position + 4, position + 2 + length
        if marker in _SEQUENTIAL_FRAMES:
            frame = body
        elif marker == _RESTART_INTERVAL:
            (restart_interval,) = struct.unpack_from(">H", encoded, body)
        elif marker == _APPLICATION_1 and not exif and encoded.startswith(EXIF_MARK, body):
            exif = encoded[body:end]
        elif marker == _HUFFMAN_TABLES:
            while body < end:
                tables[encoded[body]] = body + 1
                body += 17 + sum(encoded[body + 1 : body + 17])
            if body > end:
                return None
        elif marker == _START_OF_SCAN and frame and end < len(encoded):
            return _describe(encoded, frame, position, end, tables, restart_interval, exif)
        position = end
    return None


def _describe(
    encoded: bytes, frame: int, header: int, data: int, tables: dict[int, int], restart_interval: int, exif: bytes
) -> Scan | None:
    bits, height, width, channels = struct.unpack_from(">BHHB", encoded, frame)
    if bits != 8 or channels not in (1, 3) or encoded[header + 4] != channels or not height or not width:
        return None
    blocks, samplings = [], []
    for channel in range(channels):
        name, sampling = struct.unpack_from("BB", encoded, frame + 6 + 3 * channel)
        scanned, choice = struct.unpack_from("BB", encoded, header + 5 + 2 * channel)
        across, down = divmod(sampling, 16) if channels > 1 else (1, 1)
        if scanned != name or not across * down:
            return None
        samplings.append((down, across))
        blocks += [(channel, tables[choice >> 4], tables[16 + choice % 16])] * (across * down)
    if len(blocks) > _MOST_BLOCKS_IN_A_UNIT:
        return None
    unit_height, unit_width = (8 * max(factors) for factors in zip(*samplings, strict=True))
    return Scan(height, width, unit_height, unit_width, blocks, restart_interval, frame + 1, header, data, exif)
