"""The queue and the leases. Every change names the attempt that makes it, so a superseded one changes nothing."""

import time
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from convoy_platform import processes
from convoy_platform.runs.database import RUNS, Database, database
from convoy_platform.runs.states import ACTIVE, ENDED, ENTERED_FROM, UNSETTLED, Status


@dataclass(frozen=True)
class Row:
    id: str
    kind: str
    created: float
    status: Status
    attempt: int
    reason: str | None = None
    """Why the run waits, or why it ended."""
    cluster: str | None = None
    """Whose queue it is in, and whose supervisor looks after it."""
    share: float = 0.0
    """Of the cluster, while running."""
    queued_at: float = 0.0
    heartbeat: float = 0.0
    process: str | None = None
    """Holds the lease: first whoever launches the driver, then the driver. None while a Ray job is pending."""
    ray_job: str | None = None
    """Empty until it has been submitted. None for a driver that is a child process."""
    follower: str | None = None
    """The command that the run stops with."""
    setbacks: int = 0
    """Attempts lost since the run last gained a checkpoint. 0 unless a supervisor made this attempt."""
    resumed_step: int = 0
    has_left_queue: bool = False
    """In this attempt."""
    head: str | None = None
    """The IP address of the cluster's head, as the driver found it. `cluster` is as the user spelt it."""
    needs_gpus: bool = False
    """It was given GPUs, so a resubmission waits for them rather than take the CPUs that are back first."""
    runtime_env: str | None = field(default=None, repr=False)
    """Of the Ray job that submitted it, for later attempts. It may hold keys, and is dropped when the run ends."""
    ended_at: float | None = None
    """Of the latest attempt that has."""
    is_untracked: bool = False
    """MLflow has yet to hear how that attempt ended."""

    @property
    def pid(self) -> int | None:
        return processes.pid_here(self.process)


class RunTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, row: Row) -> bool:
        return self._database.change(RUNS.insert().values(vars(row)))

    def remove(self, run_id: str) -> bool:
        """False if the run is active."""
        self._database.change(RUNS.delete().where(RUNS.c.id == run_id, RUNS.c.status.not_in(ACTIVE)))
        return self.get(run_id) is None

    def get(self, run_id: str) -> Row | None:
        return next(iter(self._select(RUNS.c.id == run_id)), None)

    def all(self) -> list[Row]:
        return self._select()

    def unsettled(self, cluster: str | None = None) -> list[Row]:
        """In queue order. By default, of all clusters."""
        rows = self._select(RUNS.c.status.in_(UNSETTLED), RUNS.c.cluster == cluster if cluster else sql.true())
        return sorted(rows, key=lambda row: (row.queued_at, row.id))

    def untracked(self, cluster: str) -> list[Row]:
        return self._select(RUNS.c.cluster == cluster, RUNS.c.is_untracked, RUNS.c.status.in_(ENDED))

    def move(self, run_id: str, attempt: int, status: Status, reason: str | None = None, **columns: Any) -> bool:
        """False if the state machine does not allow it, or if `attempt` is no longer the run's."""
        marks: dict[str, Any] = {"ended_at": time.time(), "share": 0.0} if status in ENDED else {"has_left_queue": True}
        if status not in UNSETTLED:
            marks["runtime_env"] = None
        allowed = RUNS.c.status.in_(ENTERED_FROM[status])
        return self._update(run_id, attempt, allowed, {"status": status, "reason": reason, **marks, **columns})

    def requeue(self, row: Row, **columns: Any) -> bool:
        """Begins the attempt after `row`'s, with this process as its launcher. False if `row` is out of date."""
        fresh = {"attempt": row.attempt + 1, "share": 0.0, "process": processes.identity(), "ray_job": None}
        queued = {"status": Status.QUEUED, "reason": None, "has_left_queue": False}
        values = fresh | queued | {"heartbeat": time.time(), **columns}
        self.add(row)  # for a run that is known from its folder alone
        is_behind = RUNS.c.status.in_(ENDED) & (RUNS.c.attempt < row.attempt)
        is_as_seen = (RUNS.c.attempt == row.attempt) & (RUNS.c.status == row.status)
        update = RUNS.update().where(RUNS.c.id == row.id, is_behind | is_as_seen).values(values)
        return row.status in ENTERED_FROM[Status.QUEUED] and self._database.change(update)

    def renew(self, run_id: str, attempt: int, **columns: Any) -> bool:
        """Keep the lease. False once it is gone."""
        return self._update(run_id, attempt, RUNS.c.status.in_(ACTIVE), {"heartbeat": time.time(), **columns})

    def hand_over(self, run_id: str, attempt: int, **columns: Any) -> None:
        """From the launcher to the driver, unless that has already taken the lease."""
        self._update(run_id, attempt, RUNS.c.process == processes.identity(), {"heartbeat": time.time(), **columns})

    def note(self, row: Row, **columns: Any) -> bool:
        """Changes a row that is still in the state that it was seen in, and leaves its lease alone."""
        return self._update(row.id, row.attempt, RUNS.c.status == row.status, columns)

    def _update(self, run_id: str, attempt: int, allowed: sql.ColumnElement[bool], values: dict[str, Any]) -> bool:
        mine = (RUNS.c.id == run_id) & (RUNS.c.attempt == attempt)
        return self._database.change(RUNS.update().where(mine, allowed).values(values))

    def _select(self, *conditions: sql.ColumnElement[bool]) -> list[Row]:
        found = self._database.select(RUNS.select().where(*conditions).order_by(RUNS.c.created))
        return [Row(**{**values, "status": Status(values["status"])}) for values in found]


def run_table() -> RunTable:
    return RunTable(database())
