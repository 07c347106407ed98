"""A run's metrics, as numbered, immutable segments under each attempt."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from pydantic import BaseModel

from convoy_workers.run_folder import AttemptFolder, read_record
from convoy_workers.storage import Location

SEGMENT_SECONDS = 30


class Point(BaseModel):
    step: int
    time: float
    metrics: dict[str, float]


class Segment(BaseModel):
    format: Literal[1] = 1
    resumed_from: int
    """The step that the attempt began at. It supersedes what earlier attempts recorded after that step."""
    began: float
    """When the attempt did."""
    points: list[Point]


def _segment_file(attempt: AttemptFolder, number: int) -> Location:
    return attempt.journal / f"{number:07}.json"


class JournalWriter:
    def __init__(self, attempt: AttemptFolder, resumed_from: int) -> None:
        self._attempt = attempt
        self._resumed_from = resumed_from
        self._points: list[Point] = []
        self._numbers = itertools.count()
        self._began = time.time()
        self._first_cut = self._last_cut = time.monotonic()

    def add(self, step: int, metrics: dict[str, float]) -> None:
        self._points.append(Point(step=step, time=time.time(), metrics=metrics))

    @property
    def is_due(self) -> bool:
        # Often at first, when someone is likely to be watching the curves.
        interval = min(SEGMENT_SECONDS, 1 + (self._last_cut - self._first_cut) / 20)
        return time.monotonic() - self._last_cut > interval

    def cut(self) -> Callable[[], None]:
        """Closes the segment, and gives the call that writes it, for whichever thread should."""
        segment = Segment(resumed_from=self._resumed_from, began=self._began, points=self._points)
        self._points, self._last_cut = [], time.monotonic()
        return partial(_segment_file(self._attempt, next(self._numbers)).write, segment.model_dump_json())


def read_segments(attempt: AttemptFolder, first: int = 0) -> Iterator[Segment]:
    for number in itertools.count(first):
        if (segment := read_record(_segment_file(attempt, number), Segment)) is None:
            return
        yield segment


def last_valid_steps(attempts: Sequence[AttemptFolder]) -> dict[int, float]:
    """By attempt. What one wrote of later steps belongs to a past that another has gone back from."""
    limits, limit = {}, math.inf
    for attempt in reversed(attempts):
        limits[attempt.number] = limit
        if attempt != attempts[0] and (first := next(read_segments(attempt), None)):
            limit = min(limit, first.resumed_from)
    return limits
