"""What an attempt computes with: its libraries, and its data set."""

import importlib.metadata
import json
import platform
from contextlib import suppress

from convoy_workers.data.manifest import Dataset
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import RunFolder

LIBRARIES = ("torch", "ray", "mlflow", "numpy", "pillow", "simplejpeg")


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def check_data_unchanged(run: RunFolder, dataset: Dataset) -> None:
    if (json.loads(run.record.read())["data"] or {}).get("fingerprint") != dataset.fingerprint:
        raise ConvoyError(
            f"{dataset.folder} is not the data set that {run.location.name} was submitted with. "
            "Restore that one, or submit a new run."
        )
