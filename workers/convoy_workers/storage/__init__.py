"""Files on a local disk, an object store or a web server, behind the few operations that they share."""

import os
from pathlib import Path

from convoy_workers.errors import ConvoyError
from convoy_workers.storage.faults import Unreachable, WrongAnswer, explained, patiently
from convoy_workers.storage.gcs import GcsPath
from convoy_workers.storage.local import LocalPath
from convoy_workers.storage.location import CREDENTIALS_REFUSED, Location
from convoy_workers.storage.s3 import S3Path
from convoy_workers.storage.web import WebPath

__all__ = ["LocalPath", "Location", "Unreachable", "WebPath", "WrongAnswer", "explained", "locate", "patiently"]


def locate(place: str | os.PathLike[str]) -> Location:
    text = os.fspath(place)
    scheme, separator, rest = text.partition("://")
    if not separator or scheme == "file":
        return LocalPath(str(Path(rest if separator else text).expanduser().resolve()))
    if "@" in rest.partition("/")[0]:
        raise ConvoyError(CREDENTIALS_REFUSED)
    if scheme in ("s3", "gs"):
        return (S3Path if scheme == "s3" else GcsPath).checked(text)
    if scheme in ("http", "https"):
        return WebPath.checked(text)
    raise ConvoyError(f"Cannot use {scheme}:// addresses: give a local path, or an s3://, gs:// or https:// address.")
