"""What every kind of storage can do."""

import hashlib
import posixpath
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self
from urllib.parse import unquote

# Addresses are recorded in specs, logs and MLflow.
CREDENTIALS_REFUSED = "Keep credentials out of storage addresses: set them in the environment instead."
COPY_BYTES = 16 << 20


@dataclass(frozen=True)
class Location(ABC):
    """A file or folder. `locate(str(location))` gives it back on any machine that can reach it."""

    uri: str

    def __str__(self) -> str:
        return self.uri

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    def name(self) -> str:
        return posixpath.basename(self._around_options()[0].rstrip("/"))

    @property
    def parent(self) -> Self:
        base, mark, options = self._around_options()
        return type(self)(posixpath.dirname(base) + mark + options)

    def _around_options(self) -> tuple[str, str, str]:
        return self.uri.partition("?")

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies in it, judged by the addresses alone."""
        (base, _, options), (path, _, their_options) = self._around_options(), other._around_options()
        # Servers differ in what they take for a separator, and in how often they undo escapes.
        is_plain = ".." not in re.split(r"[/\\;]", unquote(path)) and "#" not in path and "%25" not in path
        # The options name the server, so they must be the same.
        return is_plain and options == their_options and f"{path}/".startswith(f"{base.rstrip('/')}/")

    @abstractmethod
    def open(self) -> BinaryIO:
        """A seekable reader. Raises FileNotFoundError."""

    @abstractmethod
    def staged(self) -> AbstractContextManager[Path]:
        """A local path to write to. The file then appears here whole, or not at all if the process dies."""

    @abstractmethod
    def size(self) -> int | None:
        """Bytes in the file, or None if there is no such file."""

    @abstractmethod
    def names(self) -> list[str]:
        """The sorted entries of the folder; none if it does not exist."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the file or the whole folder, if it exists."""

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        with self.staged() as path, path.open("wb", buffering=1 << 20) as file:
            yield file

    def exists(self) -> bool:
        return self.size() is not None

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(offset)
            return file.read() if size is None else file.read(size)

    def read_range(self, offset: int, size: int) -> bytes:
        """As `read`, in one request, for a file that is read again and again and should not change."""
        return self.read(offset, size)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while chunk := file.read(COPY_BYTES):  # hashlib.file_digest would make a request for each 256 kB
                digest.update(chunk)
        return digest.hexdigest()

    def write(self, content: bytes | str) -> None:
        with self.create() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.create() as copy:
            shutil.copyfileobj(source, copy, COPY_BYTES)
