"""A seekable file, for storage whose `read` is a range request."""

import io
from typing import Any, BinaryIO

from convoy_workers.storage.location import Location

BUFFER_BYTES = 1 << 20
KEPT_CONNECTIONS = 32
"""To a server: more than a rank has reading threads."""


def open_by_ranges(file: Location) -> BinaryIO:
    if (size := file.size()) is None:
        raise FileNotFoundError(f"there is no {file}")
    return io.BufferedReader(_RangeReader(file, size), BUFFER_BYTES)


class _RangeReader(io.RawIOBase):
    def __init__(self, file: Location, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, most: int) -> bytes:
        content = self._file.read(self._position, max(0, min(most, self._size - self._position)))
        self._position += len(content)
        return content
