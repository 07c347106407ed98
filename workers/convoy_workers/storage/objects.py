"""What object stores have in common: their addresses, and files that arrive in one upload.

Their libraries are imported late, so that a bare GPU box can do without them.
"""

import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import parse_qsl

from convoy_workers.errors import ConvoyError
from convoy_workers.storage.location import CREDENTIALS_REFUSED, Location

_CHOICES = {"scheme": ("https", "http"), "anonymous": ("true", "false")}


class ObjectPath(Location):
    """`scheme://bucket/key?option=value`."""

    OPTIONS: ClassVar[tuple[str, ...]]

    @classmethod
    def checked(cls, address: str) -> Self:
        location = cls(address)
        options = dict(parse_qsl(location._query, keep_blank_values=True))
        if ":" in location._bucket or "@" in options.get("endpoint_override", ""):
            raise ConvoyError(CREDENTIALS_REFUSED)
        if "" in location._path.split("/") or not options.keys() <= set(cls.OPTIONS):
            raise ConvoyError(
                f"Give {address.partition(':')[0]}://BUCKET/PREFIX, with single slashes and no options but "
                f"{', '.join(cls.OPTIONS)}. {CREDENTIALS_REFUSED}"
            )
        for name, choices in _CHOICES.items():
            if options.get(name, choices[0]) not in choices:
                raise ConvoyError(f"In a storage address, {name} is {' or '.join(choices)}.")
        return location

    def __truediv__(self, name: str) -> Self:
        base, mark, options = self._around_options()
        return type(self)(f"{base.rstrip('/')}/{name.lstrip('/')}{mark}{options}")

    @property
    def _path(self) -> str:
        """`bucket/key`."""
        return self._around_options()[0].partition("://")[2].rstrip("/")

    @property
    def _bucket(self) -> str:
        return self._path.partition("/")[0]

    @property
    def _query(self) -> str:
        return self._around_options()[2]

    def write(self, content: bytes | str) -> None:
        self._upload(memoryview(content.encode() if isinstance(content, str) else content))

    @contextmanager
    def staged(self) -> Iterator[Path]:
        from pyarrow import memory_map

        # The file loses its name before the upload, so a process that is killed in one leaves no copy behind.
        with tempfile.TemporaryDirectory(prefix="convoy-", ignore_cleanup_errors=True) as folder:
            yield (path := Path(folder, "upload"))
            file = memory_map(str(path))
        with file:
            self._upload(memoryview(file.read_buffer()))

    @abstractmethod
    def _upload(self, content: memoryview) -> None:
        """All of it, or nothing."""
