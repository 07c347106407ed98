"""The code that a run computes with, kept in its folder: `convoy_workers`, and any net of the user's own."""

import importlib.metadata
import importlib.util
import io
import json
import site
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import convoy_workers
from convoy_platform.runs.records import read_attempt_record, recorded_attempts
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import AttemptFolder

MAX_BYTES = 100_000_000
ORIGIN = "origin.json"


def archive_code(model_names: Iterable[str]) -> bytes:
    files = dict(_files_at(Path(convoy_workers.__file__).parent))
    texts = {ORIGIN: json.dumps(_origin())}
    if entries := _own_nets(set(model_names)):
        for entry in entries:
            for place in _modules_of(entry):
                files |= _files_at(place)
        # As an installed package of its own, which comes first on a rank's path.
        lines = "".join(f"{entry.name} = {entry.value}\n" for entry in entries)
        texts["convoy_kept_nets-0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: convoy-kept-nets\nVersion: 0\n"
        texts["convoy_kept_nets-0.dist-info/entry_points.txt"] = f"[{entries[0].group}]\n{lines}"
    if sum(file.stat().st_size for file in files.values()) > MAX_BYTES:
        largest = max(files.values(), key=lambda file: file.stat().st_size)
        raise ConvoyError(
            f"A run keeps a copy of its net's package, which may have {MAX_BYTES // 10**6} MB. "
            f"Move large files out of it, such as {largest}."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in sorted(files.items()):
            archive.write(file, name)
        for name, text in texts.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def has_the_installed_nets(attempt: AttemptFolder, model_names: Sequence[str]) -> bool:
    """Whether the run's copy of any net of the user's own is as that net is now."""

    def own_files(code: bytes) -> set[tuple[str, int]]:
        files = zipfile.ZipFile(io.BytesIO(code)).infolist()
        return {(file.filename, file.CRC) for file in files if not file.filename.startswith(("convoy_", ORIGIN))}

    return not _own_nets(set(model_names)) or own_files(read_code(attempt)) == own_files(archive_code(model_names))


def attempt_with_code(attempt: AttemptFolder) -> AttemptFolder:
    """This one, or the latest before it that took a copy."""
    for earlier in reversed([each for each in recorded_attempts(attempt.run) if each.number <= attempt.number]):
        if earlier.code.exists():
            return earlier
        if read_attempt_record(earlier).has_code:
            break
    raise _unusable(attempt, "gone")


def read_code(attempt: AttemptFolder) -> bytes:
    """Checked here, because a rank that cannot unpack it looks like a fault of its machine."""
    code = attempt_with_code(attempt).code.read()
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        if zipfile.ZipFile(io.BytesIO(code)).testzip() is None:
            return code
    raise _unusable(attempt, "damaged")


def _unusable(attempt: AttemptFolder, how: str) -> ConvoyError:
    run_id = attempt.run.location.name
    return ConvoyError(f"The run's copy of its code is {how}. `convoy resume {run_id} --current-code` takes a new one.")


def read_versions(attempt: AttemptFolder) -> dict[str, Any]:
    """Of the code, libraries and machines that did the attempt's work."""
    if not attempt.has_begun():
        return {}
    versions = json.loads(attempt.versions.read())
    return versions | (_origin_of(attempt) if "hosts" in versions else _origin())


@lru_cache(100)
def _origin_of(attempt: AttemptFolder) -> dict[str, str]:
    with suppress(ConvoyError):
        return json.loads(zipfile.ZipFile(io.BytesIO(read_code(attempt))).read(ORIGIN))
    return {}


@cache
def _origin() -> dict[str, str]:
    origin, checkout = {}, Path(convoy_workers.__file__).parents[2]
    with suppress(importlib.metadata.PackageNotFoundError):  # code sent as a working directory is not installed
        origin["convoy-imagenet"] = importlib.metadata.version("convoy-imagenet")
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
            origin["commit"] = subprocess.check_output(describe, text=True, stderr=subprocess.DEVNULL).strip()
    return origin


def _own_nets(names: set[str]) -> list[importlib.metadata.EntryPoint]:
    from convoy_workers.models.catalog import BUILDERS, own_nets  # imports torch

    entries = own_nets() if (names := names - BUILDERS.keys()) else {}
    if missing := names - entries.keys():
        raise ConvoyError(f"The package of {', '.join(missing)} is not installed here, so its code cannot be kept.")
    return [entries[name] for name in sorted(names)]


def _modules_of(entry: importlib.metadata.EntryPoint) -> set[Path]:
    """The top-level modules of the net's distribution, and those beside it that it has imported."""
    entry.load()
    own = _places(entry.module.partition(".")[0])
    listed = {file.parts[0].partition(".")[0] for file in (entry.dist and entry.dist.files) or []}
    imported = {name for name in sys.modules if "." not in name}
    is_among_libraries = any(str(place.parent) in [*site.getsitepackages(), site.USER_SITE] for place in own)
    names = listed if is_among_libraries else listed | imported
    beside = (_places(name) for name in names if name.isidentifier() and not name.startswith(("__", "convoy_")))
    folders = {place.parent for place in own}
    return own | {place for places in beside for place in places if place.parent in folders}


def _places(module: str) -> set[Path]:
    try:
        spec = importlib.util.find_spec(module)
    except ValueError:  # a module that was made at run time
        return set()
    if spec is None:
        return set()
    return set(
        map(Path, spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))
    )


def _files_at(place: Path) -> Iterator[tuple[str, Path]]:
    for file in [place, *place.rglob("*")]:
        name = file.relative_to(place.parent)
        if file.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in name.parts):
            yield name.as_posix(), file
