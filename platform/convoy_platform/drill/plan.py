"""What a drill is asked to do, and what it found."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, computed_field

from convoy_workers.errors import ConvoyError
from convoy_workers.settings import CommaSeparated, Settings

Kind = Literal[
    "kill-worker",
    "kill-driver",
    "kill-head",
    "shut-down-head",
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
STEPS_NEEDED: dict[Kind, int] = dict.fromkeys(KINDS, 35) | {"s3-refuses": 100, "s3-hangs": 100, "cut-shard": 100}
"""Shards are read ahead, so a fault of their storage takes longer to be felt."""
STEPS_IN_AN_EPOCH = 26


class DrillSettings(Settings):
    faults: int = Field(2 * len(KINDS), ge=1, le=10_000)
    only: Annotated[tuple[Kind, ...], CommaSeparated] = Field(KINDS, min_length=1)
    seed: int = Field(0, ge=0)
    epochs: int = Field(74, ge=1, le=100_000)
    storage: Literal["disk", "s3"] = "disk"
    outage_seconds: float = Field(20, gt=0, le=86_400)

    @property
    def steps(self) -> int:
        return self.epochs * STEPS_IN_AN_EPOCH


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
    attempts: int = 0
    comparisons: dict[str, bool] = {}
    problem: str | None = None
    seconds: float = 0

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in dict.fromkeys(self.settings.only) if kind not in self.skipped]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.problem is None and bool(self.comparisons) and all(self.comparisons.values())


def plan_faults(settings: DrillSettings, kinds: Sequence[Kind]) -> list[Fault]:
    """Every kind has its turn before any has another. The steps that no fault needs are dealt out between them."""
    chance, order = random.Random(settings.seed), list[Kind]()
    while len(order) < settings.faults:
        order += chance.sample(kinds, len(kinds))
    del order[settings.faults :]
    *earliest, needed = accumulate((STEPS_NEEDED[kind] for kind in order), initial=FIRST_STEP)
    if needed > settings.steps:
        raise ConvoyError(f"{settings.faults} fault(s) need --epochs {-(-needed // STEPS_IN_AN_EPOCH)} or more.")
    delays = sorted(chance.randint(0, settings.steps - needed) for _ in order)
    return [Fault(kind=kind, step=step + delay) for kind, step, delay in zip(order, earliest, delays, strict=True)]
