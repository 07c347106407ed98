"""First come, first served, with as many runs at once as the cluster holds."""

import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from convoy_platform.runs.registry import settle
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import CONDUCTING_KINDS
from convoy_workers.errors import Outage

UNQUEUED_KINDS = ("pack", *CONDUCTING_KINDS)
POLL_SECONDS, LONGEST_POLL_SECONDS = 0.5, 15
"""Those far back in the line look less often, or a long queue would take cores from training."""
PLACE_HELD_SECONDS = 300
"""A lost run keeps its place for so long, or a 12-day run could come back to find another in it."""


class NoRoom(Exception):
    """Says what the run waits for. Without a message, that is other runs."""


def in_line(cluster: str | None) -> list[Row]:
    """The runs that use the cluster or wait for it, in order."""
    rows = [row for row in run_table().unsettled(cluster) if row.kind not in UNQUEUED_KINDS]
    return [row for row in rows if row.status != Status.LOST or time.time() - (row.ended_at or 0) < PLACE_HELD_SECONDS]


def wait_for_front[T](row: Row, claim: Callable[[float], T]) -> T:
    """Only the first in line calls `claim`, with the share that is free, so two never take the same room."""
    table, said, place = run_table(), None, 0
    while True:
        with suppress(OSError, DBAPIError):
            latest = table.get(row.id)
            if latest is None or (latest.attempt, latest.status) != (row.attempt, Status.QUEUED):
                raise Outage(f"Attempt {row.attempt} is no longer in the queue.")
            line = in_line(latest.cluster)
            waiting = [other for other in line if other.status == Status.QUEUED]
            place = next((place for place, other in enumerate(waiting) if other.id == row.id), 0)
            running = [other for other in line if other.status == Status.RUNNING]
            # Each looks after the one just ahead, and the first after those that run.
            for other in [waiting[place - 1]] if place else running:
                settle(other)
            try:
                if (first := next((other for other in line if other.status != Status.RUNNING), row)).id != row.id:
                    raise NoRoom(f"Waiting behind {first.id}.")
                return claim(1 + 1e-9 - sum(other.share for other in running))
            except NoRoom as wait:
                reason = str(wait) or f"Waiting for the cluster, in use by {', '.join(other.id for other in running)}."
            if reason != said and table.note(latest, reason=reason):
                said = reason
        time.sleep(min(POLL_SECONDS * (1 + place // 4), LONGEST_POLL_SECONDS))


def start_running(row: Row, share: float, on_gpus: bool = False) -> None:
    if not run_table().move(row.id, row.attempt, Status.RUNNING, share=share, needs_gpus=on_gpus):
        raise Outage(f"Attempt {row.attempt} is no longer in the queue.")


def has_waiting_runs(cluster: str | None) -> bool:
    return any(row.status != Status.RUNNING for row in in_line(cluster))
