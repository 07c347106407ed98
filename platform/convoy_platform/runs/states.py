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

# The states from which each one can be entered. Entering QUEUED begins a new attempt.
ENTERED_FROM: dict[Status, frozenset[Status]] = {
    Status.QUEUED: ENDED,
    Status.RUNNING: frozenset({Status.QUEUED}),
    Status.FINISHED: frozenset({Status.RUNNING}),
    Status.DIVERGED: frozenset({Status.RUNNING}),
    Status.STOPPED: ACTIVE,
    Status.FAILED: ACTIVE,
    Status.LOST: ACTIVE,
}
