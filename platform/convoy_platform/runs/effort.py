"""How large a net is, and what training it took."""

import json
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from convoy_platform.runs.curves import history_of
from convoy_platform.runs.records import read_spec, recorded_attempts, run_folder
from convoy_workers.errors import ConvoyError
from convoy_workers.models.config import ModelConfig


@dataclass(frozen=True)
class Effort:
    device_hours: float | None = None
    """Hours of training times workers, without a warm start's."""
    on_gpu: bool = False
    images_per_worker_second: float | None = None
    """In the last attempt, with validation and checkpoints counted in the time."""


@dataclass(frozen=True)
class NetSize:
    depth: int
    parameters: int
    """Without auxiliary heads."""
    multiply_adds: int
    """For one crop."""


def effort_of(run_id: str, up_to_step: int | None = None) -> Effort:
    history, effort, before = history_of(run_id), Effort(), np.zeros(2)
    attempts = history.columns["attempt"][history.columns["step"] <= (up_to_step or np.inf)]
    for attempt in recorded_attempts(run_folder(run_id)):
        if len(points := np.flatnonzero(attempts == attempt.number)):
            end = np.array([history.columns[name][points[-1]] for name in ("step", "seconds")])
            (steps, seconds), before, spec = (end - before).tolist(), end, read_spec(attempt)
            machines = json.loads(attempt.versions.read())
            worker_seconds = max(seconds, 1e-3) * len(machines.get("hosts", [None]))
            effort = Effort(
                device_hours=(effort.device_hours or 0) + worker_seconds / 3600,
                on_gpu=machines.get("device_type") == "cuda",
                images_per_worker_second=steps * spec.optim.batch_size / worker_seconds
                if spec.kind == "train"
                else None,
            )
    return effort


@lru_cache(1000)
def measured(config: ModelConfig) -> NetSize:
    from convoy_workers.models.catalog import outline  # imports torch
    from convoy_workers.models.measuring import measure

    return NetSize(*measure(outline(config, config.classes or 1000), config.crop))


def size_of(config: ModelConfig) -> NetSize | None:
    """None for a net that cannot be built here."""
    try:
        return measured(config)
    except ConvoyError:
        return None
