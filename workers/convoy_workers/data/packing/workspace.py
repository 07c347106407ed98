"""The hidden folder in DEST that keeps a pack's unfinished work, and the lock on it."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from convoy_workers.errors import ConvoyError
from convoy_workers.storage import LocalPath

INDEX_SUFFIX = ".index.npy"
_FOLDER = ".packing"
_LOCK = ".packing.lock"


def is_pack_folder(path: Path) -> bool:
    """Whether a pack, finished or not, has written here."""
    return (path / _FOLDER).exists() or (path / _LOCK).exists() or any(path.glob(f"*{INDEX_SUFFIX}"))


class Workspace:
    def __init__(self, dest: Path) -> None:
        self.dest = LocalPath(str(dest))
        self._folder = self.dest / _FOLDER
        self.placed_files = self._folder / "placed.json"
        self._wanted = {self.placed_files.path}

    def file_for(self, *inputs: object, suffix: str) -> LocalPath:
        """The place of a result, named after all that it depends on, so that a stale one is never found."""
        file = self._folder / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:32] + suffix)
        self._wanted.add(file.path)
        return file

    def drop_stale_work(self) -> None:
        """Remove what earlier packs left and this one has not asked for."""
        for path in set(self._folder.path.glob("*")) - self._wanted:
            path.unlink()

    def remove(self) -> None:
        shutil.rmtree(self._folder.path)


@contextmanager
def claim(dest: Path) -> Iterator[Workspace]:
    dest.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(dest / _LOCK).acquire(blocking=False)
    except Timeout:
        raise ConvoyError(f"Another pack is writing to {dest}. Wait for it to end, or stop it.") from None
    with held:
        yield Workspace(dest)
