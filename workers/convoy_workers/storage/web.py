"""Files on a web server, read by range requests.

httpx is imported late, so that a bare GPU box can do without it.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, BinaryIO, NoReturn, Self
from urllib.parse import quote, unquote

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import faults
from convoy_workers.storage.faults import WrongAnswer
from convoy_workers.storage.location import CREDENTIALS_REFUSED, Location
from convoy_workers.storage.ranges import KEPT_CONNECTIONS, open_by_ranges

if TYPE_CHECKING:
    import httpx

_ADDRESS = re.compile(r"https?://([\w-]+(\.[\w-]+)*|\[[0-9a-fA-F:]+\])(:(?P<port>\d{1,5}))?(/[^?#\x00-\x1f\x7f]*)?")


class WebPath(Location):
    """`https://host/path`, read-only."""

    @classmethod
    def checked(cls, address: str) -> Self:
        if not (parts := _ADDRESS.fullmatch(address)) or int(parts["port"] or 0) > 65535:
            raise ConvoyError(f"Give a web address as https://HOST[:PORT]/PATH, without ? or #. {CREDENTIALS_REFUSED}")
        return cls(address)

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.uri.rstrip('/')}/{quote(name.lstrip('/'))}")

    @property
    def name(self) -> str:
        return unquote(super().name)

    def open(self) -> BinaryIO:
        return open_by_ranges(self)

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
        span = f"bytes={offset}-{'' if size is None else offset + size - 1}"
        with suppress(faults.PastTheEnd), self._request("GET", Range=span) as response:
            is_the_range = response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            is_all_and_no_more = offset == 0 and size and int(response.headers.get("Content-Length", size + 1)) <= size
            if not (is_the_range or is_all_and_no_more):
                raise WrongAnswer(
                    "the server ignores Range requests; use one that serves parts of files, as nginx does"
                )
            return response.read()[:size]
        return b""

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
                if not response.is_success:
                    raise faults.of_status(response.status_code)
                yield response
        except httpx.InvalidURL as error:
            raise ConvoyError(f"Cannot use {self}: {error}.") from error
        except httpx.HTTPError as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from error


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
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=KEPT_CONNECTIONS),
    )
