"""Files on a local disk or an object store, behind the few operations that both can do."""

import hashlib
import os
import posixpath
import shutil
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar
from urllib.parse import urlsplit

from convoy_workers.errors import ConvoyError

T = TypeVar("T")

OBJECT_STORE_SCHEMES = ("s3", "gs")
RETRY_WAITS: tuple[float, ...] = (0.1, 0.5, 2, 5, 10, 20, 30, 60)
_COPY_BYTES = 8 << 20
_UNFINISHED = ".unfinished"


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
        """In a local path, a question mark is part of the name."""
        return self.uri.partition("?") if "://" in self.uri else (self.uri, "", "")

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
        with self.staged() as path, path.open("wb") as file:
            yield file

    def exists(self) -> bool:
        return self.size() is not None

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        with self.open() as file:
            file.seek(offset)
            return file.read() if size is None else file.read(size)

    def sha256(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def write(self, content: bytes | str) -> None:
        with self.create() as file:
            file.write(content.encode() if isinstance(content, str) else content)

    def copy_to(self, target: "Location") -> None:
        with self.open() as source, target.create() as copy:
            shutil.copyfileobj(source, copy, _COPY_BYTES)


class LocalPath(Location):
    @property
    def path(self) -> Path:
        return Path(self.uri)

    def __truediv__(self, name: str) -> Self:
        return type(self)(str(self.path / name))

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    @contextmanager
    def staged(self) -> Iterator[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_name(f".{uuid.uuid4().hex}{_UNFINISHED}")
        try:
            unfinished.touch()
            usual_mode = unfinished.stat().st_mode
            yield unfinished
            unfinished.chmod(usual_mode)  # safetensors makes its files private, which shared storage cannot use
            with unfinished.open("rb") as file:
                os.fsync(file.fileno())
            unfinished.replace(self.path)
        finally:
            unfinished.unlink(missing_ok=True)

    def size(self) -> int | None:
        try:
            return self.path.stat().st_size if self.path.is_file() else None
        except FileNotFoundError:
            return None

    def names(self) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path.iterdir() if entry.suffix != _UNFINISHED)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def delete(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)


class ObjectPath(Location):
    """`s3://bucket/key?option=value`, with the options of `pyarrow.fs.FileSystem.from_uri`."""

    def __truediv__(self, name: str) -> Self:
        base, mark, options = self.uri.partition("?")
        return type(self)(posixpath.join(base, name) + mark + options)

    @property
    def _key(self) -> str:
        return self.uri.partition("://")[2].partition("?")[0].rstrip("/")

    @property
    def _store(self) -> Any:
        parts = urlsplit(self.uri)
        return _connect(f"{parts.scheme}://{parts.netloc}?{parts.query}")

    def open(self) -> BinaryIO:
        return self._store.open_input_file(self._key)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="convoy-") as folder:
            yield (path := Path(folder, "upload"))
            with path.open("rb") as file, self._store.open_output_stream(self._key, compression=None) as upload:
                shutil.copyfileobj(file, upload, _COPY_BYTES)

    def size(self) -> int | None:
        return self._store.get_file_info(self._key).size

    def names(self) -> list[str]:
        from pyarrow.fs import FileSelector

        entries = self._store.get_file_info(FileSelector(self._key, allow_not_found=True))
        return sorted(entry.base_name for entry in entries)

    def delete(self) -> None:
        if self.exists():
            self._store.delete_file(self._key)
        elif self.names():
            self._store.delete_dir(self._key)


@cache
def _connect(bucket_uri: str) -> Any:
    from pyarrow.fs import FileSystem  # only object stores need pyarrow, so a bare GPU box can do without it

    if "endpoint_override=" in bucket_uri:  # not AWS, so there is no reason to ask AWS's metadata address for keys
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    return FileSystem.from_uri(bucket_uri)[0]


def patiently(operation: Callable[[], T]) -> T:
    """Rides out a passing fault of the storage."""
    for wait in RETRY_WAITS:
        with suppress(OSError):
            return operation()
        time.sleep(wait)
    return operation()


def locate(place: str | os.PathLike[str]) -> Location:
    text = os.fspath(place)
    scheme, separator, rest = text.partition("://")
    if not separator or scheme == "file":
        return LocalPath(str(Path(rest if separator else text).expanduser().resolve()))
    if scheme not in OBJECT_STORE_SCHEMES:
        raise ConvoyError(f"Cannot use {text}: give a local path, or an s3:// or gs:// address.")
    if "@" in urlsplit(text).netloc:
        # Addresses are recorded in specs, logs and MLflow.
        raise ConvoyError("Keep credentials out of storage addresses: set them in the environment instead.")
    return ObjectPath(text)
