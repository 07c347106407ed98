"""Which of a run's points MLflow may have. It cannot take any back, so it gets those that a resume will not redo."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from convoy_workers.journal import last_valid_steps, read_segments
from convoy_workers.run_folder import AttemptFolder, Outcome
from convoy_workers.training.checkpoints import list_checkpoints

METRICS_IN_A_BATCH = 900

Metric = tuple[str, float, int, int]
"""Its name, value, time in milliseconds and step."""


class Cursor(NamedTuple):
    """The place in the journal that follows the last point sent, and that point's step."""

    attempt: int = 0
    segment: int = 0
    point: int = 0
    step: int = 0


def is_superseded(attempts: list[AttemptFolder], sent: Cursor) -> bool:
    """After a resume from before the newest checkpoint, or from before a divergence."""
    since = [attempt for attempt in attempts if attempt.number >= sent.attempt]
    return sent.step > last_valid_steps(since).get(sent.attempt, math.inf)


def lasting_metrics(
    attempts: list[AttemptFolder], outcome: Outcome | None, sent: Cursor
) -> Iterator[tuple[list[Metric], Cursor]]:
    """In batches, each with the cursor that follows it."""
    is_over = outcome is not None and outcome.status in ("finished", "diverged")
    saved = math.inf if is_over else max((each.step for each in list_checkpoints(attempts[0].run)), default=-1)
    batch: list[Metric] = []
    for metrics, cursor in _points_after(sent, [each for each in attempts if each.number >= sent.attempt], saved):
        batch += metrics
        if len(batch) >= METRICS_IN_A_BATCH:
            yield batch, cursor
            batch = []
    if batch:
        yield batch, cursor


def _points_after(sent: Cursor, attempts: list[AttemptFolder], saved: float) -> Iterator[tuple[list[Metric], Cursor]]:
    limits = last_valid_steps(attempts)
    for attempt in attempts:
        first = (sent.segment, sent.point) if attempt.number == sent.attempt else (0, 0)
        points = (
            (number, place, point)
            for number, segment in enumerate(read_segments(attempt, first[0]), first[0])
            for place, point in enumerate(segment.points)
            if (number, place) >= first
        )
        for number, place, point in points:
            if point.step > limits[attempt.number]:
                break
            if point.step > saved:
                return
            metrics = [(name, value, int(point.time * 1000), point.step) for name, value in point.metrics.items()]
            yield metrics, Cursor(attempt.number, number, place + 1, point.step)
