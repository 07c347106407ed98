"""Public data sets, for users who have no ImageNet."""

import gzip
import hashlib
import io
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.request import urlopen

from convoy_workers.data.packing.progress import OnProgress, ignore_progress
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath

PUBLIC_SETS = {"imagenette": "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2.tgz"}

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60


class _Recorder(io.RawIOBase):
    """Reads a response, and keeps a copy of what was read."""

    def __init__(self, response: BinaryIO, copy: BinaryIO) -> None:
        self._response, self._copy = response, copy

    def read(self, size: int = -1) -> bytes:
        chunk = self._response.read(size)
        self._copy.write(chunk)
        return chunk


def download(name: str, folder: Path, url: str | None = None, on_progress: OnProgress = ignore_progress) -> Path:
    """The set's archive in `folder`, which `pack` accepts. One that is there already is not fetched again."""
    if name not in PUBLIC_SETS:
        raise ConvoyError(f"There is no public set called '{name}'. Choose from: {', '.join(PUBLIC_SETS)}.")
    url = url or PUBLIC_SETS[name]
    if not url.lower().startswith(("http://", "https://")):
        raise ConvoyError(f"{url} is not an http or https address. Pack a local file with `convoy data pack`.")
    archive = LocalPath(str(folder / f"{name}-{hashlib.sha256(url.encode()).hexdigest()[:8]}.tgz"))
    if archive.exists():
        return archive.path
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, archive.create() as file:
            total = response.length
            # gzip's own length and CRC expose a cut or garbled download, even if the server gave no length.
            with gzip.GzipFile(fileobj=_Recorder(response, file), mode="rb") as content:
                while content.read(_CHUNK_BYTES):
                    on_progress("downloading", file.tell(), total)
            if not file.tell():
                raise EOFError
    except EOFError as error:
        raise ConvoyError(f"The download of {url} was cut short. Try again.") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ConvoyError(f"{url} did not give a whole .tgz archive ({error}). Check the address.") from error
    except (OSError, HTTPException, ValueError) as error:
        raise ConvoyError(f"Cannot download {url}: {error}. Try again, or give a mirror with --url.") from error
    return archive.path
