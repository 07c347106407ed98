"""The state machine of every run."""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    FAILED = "failed"
    DIVERGED = "diverged"
    LOST = "lost"


ACTIVE = frozenset({Status.QUEUED, Status.RUNNING})
ENDED = frozenset(Status) - ACTIVE
UNSETTLED = ACTIVE | {Status.LOST}
"""A lost run waits for a supervisor to resubmit it."""

# The states from which each one can be entered. Entering QUEUED begins a new attempt.
ENTERED_FROM: dict[Status, frozenset[Status]] = {
    Status.QUEUED: ENDED,
    Status.RUNNING: frozenset({Status.QUEUED}),
    Status.FINISHED: frozenset({Status.RUNNING, Status.LOST}),
    Status.DIVERGED: frozenset({Status.RUNNING, Status.LOST}),
    Status.STOPPED: UNSETTLED,
    Status.FAILED: UNSETTLED,
    Status.LOST: ACTIVE,
}
