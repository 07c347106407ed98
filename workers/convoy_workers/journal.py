"""A run's metrics, as numbered, immutable segments under each attempt."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

from pydantic import BaseModel

from convoy_workers.run_folder import AttemptFolder, RunFolder, read_record
from convoy_workers.storage import Location

SEGMENT_SECONDS = 30


class Point(BaseModel):
    step: int
    time: float
    metrics: dict[str, float]


class Segment(BaseModel):
    format: int = 1
    resumed_from: int
    """The step that the attempt began at. It supersedes what earlier attempts recorded after that step."""
    points: list[Point]


def _segment_file(attempt: AttemptFolder, number: int) -> Location:
    return attempt.journal / f"{number:07}.json"


class JournalWriter:
    def __init__(self, attempt: AttemptFolder, resumed_from: int) -> None:
        self._attempt = attempt
        self._resumed_from = resumed_from
        self._points: list[Point] = []
        self._numbers = itertools.count()
        self._last_cut = time.monotonic()

    def add(self, step: int, metrics: dict[str, float]) -> None:
        self._points.append(Point(step=step, time=time.time(), metrics=metrics))

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_cut > SEGMENT_SECONDS

    def cut(self) -> Callable[[], None]:
        """Closes the segment, and gives the call that writes it, for whichever thread should."""
        segment = Segment(resumed_from=self._resumed_from, points=self._points)
        self._points, self._last_cut = [], time.monotonic()
        return partial(_segment_file(self._attempt, next(self._numbers)).write, segment.model_dump_json())


def read_segments(attempt: AttemptFolder, first: int = 0) -> Iterator[Segment]:
    for number in itertools.count(first):
        if (segment := read_record(_segment_file(attempt, number), Segment)) is None:
            return
        yield segment


def read_curves(run: RunFolder) -> dict[str, dict[int, float]]:
    """Each metric's value by step, one value a step however often the run was resumed."""
    points: list[Point] = []
    for attempt in run.attempts():
        for number, segment in enumerate(read_segments(attempt)):
            if number == 0:
                points = [point for point in points if point.step <= segment.resumed_from]
            points += segment.points
    curves: dict[str, dict[int, float]] = {}
    for point in points:
        for name, value in point.metrics.items():
            curves.setdefault(name, {})[point.step] = value
    return curves
