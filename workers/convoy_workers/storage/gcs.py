"""Files on Google Cloud Storage.

By Google's library. pyarrow's lists no folder that lacks a marker, and starts a whole download for any part of a file.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http import HTTPStatus
from typing import Any, BinaryIO
from urllib.parse import parse_qsl

from convoy_workers.storage import faults
from convoy_workers.storage.objects import ObjectPath
from convoy_workers.storage.ranges import KEPT_CONNECTIONS, open_by_ranges

UPLOAD_PART_BYTES = 32 << 20


class GcsPath(ObjectPath):
    OPTIONS = ("endpoint_override", "scheme", "anonymous")

    @property
    def _key(self) -> str:
        return self._path.partition("/")[2]

    @contextmanager
    def _store(self) -> Iterator[Any]:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption
        from urllib3.exceptions import HTTPError

        try:
            yield _connect(self._query).bucket(self._bucket)
        except GoogleAPICallError as error:
            raise faults.of_status(error.code or HTTPStatus.INTERNAL_SERVER_ERROR) from error
        except (TransportError, DataCorruption, HTTPError) as error:
            raise ConnectionError(str(error)) from error
        except GoogleAuthError as error:
            raise (ConnectionError if error.retryable else PermissionError)(str(error)) from error

    def open(self) -> BinaryIO:
        return open_by_ranges(self)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        span = {"start": offset, "end": offset + size - 1} if size else {"start": offset or None}
        with suppress(faults.PastTheEnd), self._store() as store:
            return store.blob(self._key).download_as_bytes(**span, **_one_try())
        return b""

    def _upload(self, content: memoryview) -> None:
        from pyarrow import BufferReader

        with self._store() as store:
            blob = store.blob(self._key, UPLOAD_PART_BYTES)
            blob.upload_from_file(BufferReader(content), size=len(content), **_one_try())

    def size(self) -> int | None:
        with self._store() as store:
            blob = store.get_blob(self._key, **_one_try()) if self._key else None
        return blob.size if blob else None

    def names(self) -> list[str]:
        with suppress(FileNotFoundError), self._store() as store:
            listing = store.list_blobs(prefix=self._prefix, delimiter="/", **_one_try())
            keys = {blob.name for blob in listing} | listing.prefixes  # known once the pages have been read
            return sorted(posixpath.basename(key.rstrip("/")) for key in keys - {self._prefix})
        return []

    def delete(self) -> None:
        with self._store() as store:
            blobs = [store.blob(self._key)] if self.exists() else store.list_blobs(prefix=self._prefix, **_one_try())
            store.delete_blobs(list(blobs), on_error=lambda already_gone: None, **_one_try())

    @property
    def _prefix(self) -> str:
        return posixpath.join(self._key, "")


def _one_try() -> dict[str, Any]:
    """Callers decide how long to wait, with `patiently`."""
    return {"timeout": faults.STALL_SECONDS, "retry": None}


@cache
def _connect(query: str) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client
    from requests.adapters import HTTPAdapter

    options = dict(parse_qsl(query))
    scheme, host = options.get("scheme", "https"), options.get("endpoint_override")
    client = Client(
        project=None,
        credentials=AnonymousCredentials() if options.get("anonymous") == "true" else None,
        client_options={"api_endpoint": f"{scheme}://{host}"} if host else None,
    )
    client._http.mount(f"{scheme}://", HTTPAdapter(pool_maxsize=KEPT_CONNECTIONS))
    return client
