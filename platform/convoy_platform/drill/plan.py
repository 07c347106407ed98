"""What a drill is asked to do, and what it found."""

import random
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, computed_field

from convoy_workers.settings import CommaSeparated, Settings

Kind = Literal[
    "kill-worker",
    "kill-driver",
    "kill-head",
    "kill-supervisor",
    "kill-node",
    "drain-node",
    "freeze-worker",
    "freeze-driver",
    "kill-in-save",
    "truncate-checkpoint",
    "garble-checkpoint",
    "fill-disk",
    "mlflow-refuses",
    "mlflow-hangs",
    "s3-refuses",
    "s3-hangs",
    "cut-shard",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

FIRST_STEP = 25
"""By then there is a checkpoint to damage, and one to fall back on."""
LAST_STEPS_SPARED = 100
"""Shards are read ahead, so a fault of the storage takes some steps to be felt."""


class DrillSettings(Settings):
    faults: int = Field(34, ge=1, le=10_000)
    only: Annotated[tuple[Kind, ...], CommaSeparated] = Field(KINDS, min_length=1)
    seed: int = Field(0, ge=0)
    epochs: int = Field(74, ge=1, le=100_000)
    storage: Literal["disk", "s3"] = "disk"
    outage_seconds: float = Field(20, gt=0, le=86_400)


class Fault(BaseModel):
    kind: Kind
    step: int
    """At which it is due, and later that at which it struck."""
    seconds_to_resume: float | None = None
    """From the fault's end, with all servers back, to the next step. None if training never paused."""


class Report(BaseModel):
    settings: DrillSettings
    skipped: dict[Kind, str] = {}
    """Kinds that this machine cannot stage, and why."""
    faults: list[Fault] = []
    steps: int = 0
    attempts: int = 0
    comparisons: dict[str, bool] = {}
    problem: str | None = None
    seconds: float = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.problem is None and bool(self.comparisons) and all(self.comparisons.values())


def plan_faults(count: int, kinds: Sequence[Kind], steps: int, seed: int) -> list[Fault]:
    """Every kind has its turn before any has another. Each falls at a random step of its own stretch of the run."""
    chance, order = random.Random(seed), list[Kind]()
    while len(order) < count:
        order += chance.sample(kinds, len(kinds))
    stretch = (steps - FIRST_STEP - LAST_STEPS_SPARED) / count
    return [
        Fault(kind=kind, step=FIRST_STEP + int(stretch * (turn + chance.random())))
        for turn, kind in enumerate(order[:count])
    ]
