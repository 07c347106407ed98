"""Files on a web server, read by range requests.

httpx is imported late, so that a bare GPU box can do without it.
"""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, Self
from urllib.parse import quote, unquote

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import faults
from convoy_workers.storage.faults import WrongAnswer
from convoy_workers.storage.location import CREDENTIALS_REFUSED, Location

if TYPE_CHECKING:
    import httpx

BUFFER_BYTES = 1 << 20
_ADDRESS = re.compile(r"https?://([\w-]+(\.[\w-]+)*|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^?#\x00-\x1f\x7f]*)?")
_PAST_THE_END = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE


class WebPath(Location):
    """`https://host/path`, read-only."""

    @classmethod
    def checked(cls, address: str) -> Self:
        if not _ADDRESS.fullmatch(address):
            raise ConvoyError(f"Give a web address as https://HOST[:PORT]/PATH, without ? or #. {CREDENTIALS_REFUSED}")
        return cls(address)

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri.rstrip('/')}/{quote(name.lstrip('/'))}")

    @property
    def name(self) -> str:
        return unquote(super().name)

    def open(self) -> BinaryIO:
        if (size := self.size()) is None:
            raise FileNotFoundError(f"there is no {self}")
        return io.BufferedReader(_RangeReader(self, size), BUFFER_BYTES)

    def size(self) -> int | None:
        try:
            with self._request("HEAD") as response:
                length = response.headers.get("Content-Length", "")
        except FileNotFoundError:
            return None
        if not length.isdecimal():
            raise WrongAnswer("the server does not give the file's size")
        return int(length)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        if offset == 0 and size is None:
            with self._request("GET") as response:
                return response.read()
        with self._request("GET", Range=f"bytes={offset}-{'' if size is None else offset + size - 1}") as response:
            if response.status_code == _PAST_THE_END:
                return b""
            is_the_range = response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            is_all_and_no_more = offset == 0 and size and int(response.headers.get("Content-Length", size + 1)) <= size
            if not (is_the_range or is_all_and_no_more):
                raise WrongAnswer(
                    "the server ignores Range requests; use one that serves parts of files, as nginx does"
                )
            return response.read()[:size]

    def staged(self) -> NoReturn:
        self._refuse("write to")

    def names(self) -> NoReturn:
        self._refuse("list")

    def delete(self) -> NoReturn:
        self._refuse("delete")

    def _refuse(self, action: str) -> NoReturn:
        raise ConvoyError(
            f"Cannot {action} {self}: a web address can only be read. Give a local path, or an s3:// or gs:// address."
        )

    @contextmanager
    def _request(self, method: str, **headers: str) -> Iterator["httpx.Response"]:
        import httpx

        try:
            with _client(os.environ.get("NETRC")).stream(method, self.uri, headers=headers) as response:
                if not response.is_success and response.status_code != _PAST_THE_END:
                    raise _fault_of(response.status_code)
                yield response
        except httpx.InvalidURL as error:
            raise ConvoyError(f"Cannot use {self}: {error}.") from error
        except httpx.HTTPError as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from error


class _RangeReader(io.RawIOBase):
    def __init__(self, file: WebPath, size: int) -> None:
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


def _fault_of(status: int) -> OSError:
    answer = f"the server answers {status}"
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return FileNotFoundError(answer)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return PermissionError(answer)
    if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        return ConnectionError(answer)
    # A redirect could lead the dashboard out of its data roots.
    return WrongAnswer(answer if status >= 400 else f"{answer}, and redirects are not followed; give the final address")


@cache
def _client(netrc_file: str | None) -> "httpx.Client":
    from netrc import NetrcParseError

    import httpx

    try:
        login = httpx.NetRCAuth(netrc_file) if netrc_file else None
    except (OSError, NetrcParseError):  # whose message may quote a password
        raise ConvoyError(f"NETRC names {netrc_file}, which is not a readable netrc file.") from None
    logging.getLogger("httpx").setLevel(logging.WARNING)  # or a line for every block
    return httpx.Client(
        auth=login,
        headers={"Accept-Encoding": "identity"},  # offsets are those of the stored bytes
        timeout=faults.STALL_SECONDS,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
    )
