"""The driver's eye on its ranks: it ends an attempt that has stalled, and passes their alerts on."""

import json
import time

from convoy_platform.runs import notices
from convoy_platform.runs.records import read_spec
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import CONDUCTING_KINDS, ClusterJob
from convoy_workers.progress import read_progress
from convoy_workers.run_folder import AttemptFolder, Outcome
from convoy_workers.training.stuck import diagnose

SLOW_START = 3
"""Times the limit, before the first step: nodes may have to be added, and the net compiled."""
LEAST_START_SECONDS = 300


class Watchdog:
    def __init__(self, row: Row, attempt: AttemptFolder) -> None:
        self._row, self._attempt = row, attempt
        self._began = self._last_change = self._last_look = time.monotonic()
        self._seen: float | None = None
        self._limit: float | None = None
        self._passed_on: set[str] = set()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def excuse(self) -> None:
        """The ranks cannot report while the storage is away."""
        self._last_change = self._last_look = time.monotonic()

    def check_sight(self) -> Outcome | None:
        """For another thread to ask. A mount that hangs raises no error, so `look` would never return."""
        blind = time.monotonic() - self._last_look
        if blind < max(self._limit or 0, LEAST_START_SECONDS):
            return None
        return self._stall(f"The run's storage has not answered its driver for {blind / 60:.1f} minutes.")

    def look(self) -> Outcome | None:
        self._last_look = time.monotonic()
        if self._limit is None:
            spec = read_spec(self._attempt)
            self._limit = 60 * spec.recovery.stall_minutes if isinstance(spec, ClusterJob) else float("inf")
        if self._seen is None and (run_table().get(self._row.id) or self._row).status == Status.QUEUED:
            self.excuse()
            return None
        self.pass_on_alerts()
        if (progress := read_progress(self._attempt)) and progress.changed != self._seen:
            self._seen, self._last_change = progress.changed, time.monotonic()
        idle = time.monotonic() - self._last_change
        if idle < (self._limit if self._seen else max(SLOW_START * self._limit, LEAST_START_SECONDS)):
            return None
        return self._stall(f"No progress for {idle / 60:.1f} minutes. {self._cause()}")

    def _stall(self, reason: str) -> Outcome:
        notices.post(self._row, "stalled", reason)
        return Outcome(status="lost", reason=reason)

    def pass_on_alerts(self) -> None:
        for name in set(self._attempt.alerts.names()) - self._passed_on:
            notices.post(self._row, "stalled", (self._attempt.alerts / name).read().decode(), name.partition(".")[0])
            self._passed_on.add(name)

    def _cause(self) -> str:
        if self._row.kind in CONDUCTING_KINDS:
            return "Ray Tune or the storage has hung. The runs carry on."
        if not self._attempt.has_begun():
            return "The workers never started or never met: check the nodes, and the network between them."
        if self._row.kind != "train" or self._seen is None:
            return "A worker, its device or the storage has hung."
        cause, stack = diagnose(self._attempt, json.loads(self._attempt.versions.read())["hosts"])
        if stack:
            self._attempt.log(f"The stuck worker is at:\n{stack.rstrip()}")
        return cause
