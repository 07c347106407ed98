"""Remote shards' bytes on the local disk, shared by all of a node's ranks and runs.

A cached shard is a sparse file of the shard's size, filled in as its blocks are read. Nothing records which parts
are filled: readers check every sample's checksum, so a hole, a torn write and a rotten byte are all just a miss.

Room is reserved for whole shards, and taken only from splits that no process has open. A split larger than the
cache thus keeps a fixed part of itself, where least-recently-used would drop each block before its next epoch.
"""

import fcntl
import os
import re
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from filelock import FileLock

from convoy_workers.errors import ConvoyError

DEFAULT_BYTES = 50e9
DEFAULT_SHARE_OF_ROOM = 0.25
LARGEST_SHARE_OF_ROOM = 0.9
"""Room is the disk's free space and what the cache has taken of it."""
REVIEW_SECONDS = 60.0
LOCK_SECONDS = 1.0
_DISK_BLOCK = 4096
_KEY = "[0-9a-f]" * 64


class ShardCache:
    """One split's part of the cache. A fault of the disk is a miss, and never an error."""

    def __init__(self, folder: Path, most_bytes: float | None, key: str, shard_sizes: list[int]) -> None:
        self._folder, self._most_bytes, self._key = folder, most_bytes, key
        self._sizes = [-(-size // _DISK_BLOCK) * _DISK_BLOCK for size in shard_sizes]
        self._claim: BinaryIO | None = None
        self._reviewing, self._next_review = threading.Lock(), 0.0

    @classmethod
    def from_environment(cls, key: str, shard_sizes: list[int]) -> Self | None:
        """`key` is a SHA-256 that changes with the split's contents."""
        from platformdirs import user_cache_path

        gigabytes = os.environ.get("CONVOY_SHARD_CACHE_GB", "").strip()
        if gigabytes and not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", gigabytes):
            raise ConvoyError(f"CONVOY_SHARD_CACHE_GB is '{gigabytes}'. Give a number of gigabytes, or 0 for no cache.")
        most_bytes = float(gigabytes) * 1e9 if gigabytes else None
        usual = Path(os.environ.get("CONVOY_HOME") or user_cache_path("convoy"), "shard-cache")
        folder = Path(os.environ.get("CONVOY_SHARD_CACHE") or usual).expanduser()
        return None if most_bytes == 0 else cls(folder, most_bytes, key, shard_sizes)

    def __del__(self) -> None:
        if self._claim:
            self._claim.close()

    def read(self, shard: int, offset: int, size: int) -> bytes:
        """Whatever lies there, for the caller to check."""
        self._review_when_due()
        with suppress(OSError), self._file(shard).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)
        return b""

    def write(self, shard: int, offset: int, content: bytes) -> None:
        with suppress(OSError), self._file(shard).open("r+b", buffering=0) as file:
            if offset + len(content) <= os.fstat(file.fileno()).st_size:
                os.pwrite(file.fileno(), content, offset)

    def _file(self, shard: int) -> Path:
        return self._folder / f"{self._key}.{shard}.shard"

    def _review_when_due(self) -> None:
        """Again and again, because other runs end and disks fill."""
        with self._reviewing:
            if time.monotonic() >= self._next_review:
                with suppress(OSError):
                    self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    with FileLock(self._folder / "review.lock").acquire(LOCK_SECONDS, poll_interval=0.005):
                        self._renew_claim()
                        self._reserve()
                self._next_review = time.monotonic() + REVIEW_SECONDS

    def _renew_claim(self) -> None:
        """The lock says that the split is in use, until its process dies. The file's time says when it last was."""
        (path := self._folder / f"{self._key}.claim").touch()
        earlier, self._claim = self._claim, path.open("rb")
        if earlier:
            earlier.close()
        fcntl.flock(self._claim, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _reserve(self) -> None:
        found = {file: file.stat() for file in sorted(self._folder.glob(f"{_KEY}.*.shard"))}
        reserved = {file: status.st_size for file, status in found.items()}
        spare = self._bound(512 * sum(status.st_blocks for status in found.values())) - sum(reserved.values())
        idle_claims = self._idle_claims()
        in_use = {claim.stem for claim in self._folder.glob(f"{_KEY}.claim") if claim not in idle_claims}
        last_used = {claim.stem: claim.stat().st_mtime for claim in idle_claims}
        # The last is the first to go.
        kept = sorted(reserved, key=lambda file: (_key_of(file) not in in_use, -last_used.get(_key_of(file), 0)))
        idle_bytes = sum(size for file, size in reserved.items() if _key_of(file) not in in_use)

        admitted = {}
        for shard, size in enumerate(self._sizes):
            if not reserved.get(self._file(shard)) and size <= spare + idle_bytes:
                admitted[self._file(shard)] = size
                spare -= size
        while spare < 0 and kept:  # this reaches splits in use only if the bound has shrunk
            (victim := kept.pop()).unlink()
            spare += reserved[victim]
        for file, size in admitted.items():
            file.touch(mode=0o600)
            os.truncate(file, size)
        for key in last_used.keys() - set(map(_key_of, kept)):
            (self._folder / f"{key}.claim").unlink()

    def _bound(self, taken: int) -> float:
        room = shutil.disk_usage(self._folder).free + taken
        if self._most_bytes is None:
            return min(DEFAULT_BYTES, DEFAULT_SHARE_OF_ROOM * room)
        return min(self._most_bytes, LARGEST_SHARE_OF_ROOM * room)

    def _idle_claims(self) -> set[Path]:
        idle = set()
        for claim in self._folder.glob(f"{_KEY}.claim"):
            with suppress(BlockingIOError), claim.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                idle.add(claim)
        return idle


def _key_of(file: Path) -> str:
    return file.name.partition(".")[0]
