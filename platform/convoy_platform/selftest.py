"""A few steps of training through every service that the environment names. It is what `helm test` runs."""

import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convoy_platform import environment
from convoy_platform.demo import write_digits
from convoy_platform.recipes.library import build_spec
from convoy_platform.runs import lifecycle
from convoy_platform.runs.states import Status
from convoy_platform.tracking.mlflow_record import metric_history
from convoy_workers.data.copying import copy_dataset
from convoy_workers.data.packing.config import PackConfig
from convoy_workers.data.packing.pack import pack
from convoy_workers.errors import ConvoyError

IMAGES, STEPS = 200, 5


def run_selftest(follow: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Only a run that went wrong is kept, with its images."""
    data = environment.storage() / f"selftest-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        write_digits(images, IMAGES)
        pack(PackConfig(source=str(images), dest=f"{scratch}/packed", val_fraction=0.2))
        copy_dataset(f"{scratch}/packed", str(data))
    settings = {
        "data": str(data),
        "name": "selftest",
        "preset": "small",
        "optim.batch_size": 16,
        "schedule.max_steps": STEPS,
    }
    run = follow(lifecycle.submit(build_spec("vgg-a", [settings | {"recovery.retries": 1}]), detach=False))
    if run["status"] != Status.FINISHED:
        raise ConvoyError(f"{run['run']} is {run['status']}: {run['reason']}")
    if not metric_history(run["run"], "top1_error"):
        raise ConvoyError(f"{run['run']} has finished, but MLflow lacks its metrics. See `convoy logs {run['run']}`.")
    lifecycle.delete(run["run"])
    data.delete()
    return {"ok": True, "step": run["step"]}
