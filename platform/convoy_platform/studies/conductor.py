"""What studies and sweeps have in common: they submit runs, keep the ledger, and take the runs along when they stop."""

import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from convoy_platform.runs import lifecycle, registry
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row
from convoy_platform.specs import EvalSpec, StudySpec, SweepSpec, TrainSpec
from convoy_platform.studies.ledger import OUTRUN, Trial, is_paused, ledger_text, read_trials, runs_to_stop_with
from convoy_platform.studies.observing import observe
from convoy_workers.data.manifest import open_dataset
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.journal import JournalWriter
from convoy_workers.progress import Progress, poll_seconds, read_progress
from convoy_workers.run_folder import AttemptFolder, Outcome, StopRequest
from convoy_workers.versions import check_data_unchanged, installed_versions

LOOK_SECONDS = 0.5


class Conductor(ABC):
    total: int
    rungs: Sequence[int] = ()
    """The epochs at which ASHA may stop a trial."""

    def __init__(self, spec: StudySpec | SweepSpec, row: Row, attempt: AttemptFolder) -> None:
        self.spec, self.row, self.attempt = spec, row, attempt
        self.trials = read_trials(attempt.run)
        self.unwatched: list[int] = []
        """Trials that have a run, and need Ray Tune to take them up."""
        self.stop_request: StopRequest | None = None
        self._began, self._looked_at = time.monotonic(), -float("inf")

    @abstractmethod
    def start_next(self) -> bool:
        """Records one more trial. False if none can be started now."""

    @abstractmethod
    def label(self, number: int) -> str: ...

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """For MLflow's parent run."""

    def begin(self) -> None:
        self.attempt.versions.write(json.dumps(installed_versions(), indent=1))
        is_by_hand = not self.row.setbacks
        for number, earlier in sorted(self.trials.items()):
            self.trials[number] = trial = earlier if earlier.is_done else observe(earlier)
            if trial.run is None and (is_by_hand or trial.status == "skipped"):
                del self.trials[number]
            elif not trial.is_done and self._resume(trial, even_if_ended_by_itself=is_by_hand):
                self.trials[number] = observe(trial)
        self.unwatched = [
            n for n, trial in sorted(self.trials.items()) if trial.is_active or (self.rungs and trial.run)
        ]
        self._save()

    @property
    def is_complete(self) -> bool:
        return len(self.trials) == self.total and not any(trial.is_active for trial in self.trials.values())

    def look(self) -> None:
        """May be called at any rate."""
        if time.monotonic() - self._looked_at > poll_seconds(self.attempt.location, self._began, LOOK_SECONDS):
            self.look_now()

    def look_now(self) -> None:
        self._looked_at = time.monotonic()
        with suppress(OSError, Outage, DBAPIError):  # the runs carry on meanwhile
            self.stop_request = self.attempt.read_stop_request()
            for number, before in [*self.trials.items()]:
                trial = observe(before) if before.is_active else before
                # Another study may have stopped it, just as this one took it up.
                if trial != before and (self.stop_request or not self._resume(trial)):
                    self.record(number, trial)
            self._report_progress()

    def outrun(self, number: int) -> None:
        if (trial := self.trials[number]).run and trial.is_active:
            self.record(number, trial.model_copy(update={"is_outrun": True}))
            lifecycle.request_stop(trial.run, request=OUTRUN)

    def end(self) -> Outcome:
        if request := self.stop_request:
            if request.resume != "at once":
                self._stop_runs(request)
            return request.outcome()
        journal = JournalWriter(self.attempt, -1)
        journal.add(0, self.metrics())
        journal.cut()()
        if all(trial.status in (Status.FAILED, "skipped") for trial in self.trials.values()):
            return Outcome(status="failed", reason=f"Every run failed. The first: {self.trials[0].reason}")
        gaps = Counter(str(trial.status) for trial in self.trials.values() if not trial.is_done)
        counts = ", ".join(f"{count} {status}" for status, count in gaps.items())
        return Outcome(status="finished", reason=f"Of its {self.total} runs: {counts}." if gaps else None)

    def may_submit(self) -> bool:
        self.stop_request = self.attempt.read_stop_request()
        check_data_unchanged(self.attempt.run, open_dataset(self.spec.data))
        return not self.stop_request and not self.attempt.is_superseded()

    def submit(self, spec: TrainSpec | EvalSpec) -> Trial:
        try:
            return Trial(run=lifecycle.submit(spec, parent=self.row.id), status=Status.QUEUED)
        except Outage:
            raise
        except ConvoyError as error:
            return Trial(status=Status.FAILED, reason=str(error))

    def take_up(self, row: Row) -> Trial:
        trial = observe(Trial(run=row.id, status=row.status, is_reused=registry.parent_of(row.id) != self.row.id))
        return observe(trial) if self._resume(trial) else trial

    def record(self, number: int, trial: Trial) -> None:
        before, self.trials[number] = self.trials.get(number), trial
        if before is None and trial.is_active:
            self.unwatched.append(number)
        self._save()
        if before is None or not trial.is_active:
            self.attempt.log(f"{self.label(number)}: {_describe(trial)}")

    def _save(self) -> None:
        if not self.attempt.is_superseded():
            self.attempt.trials.write(ledger_text(self.trials))

    def _resume(self, trial: Trial, even_if_ended_by_itself: bool = False) -> bool:
        if trial.run is None or trial.status not in (Status.STOPPED, Status.FAILED):
            return False
        if not even_if_ended_by_itself and not is_paused(registry.current(trial.run)):
            return False
        placement = self.spec.model_dump(include={"workers", "min_workers", "resources", "recovery"})
        try:
            lifecycle.resume(trial.run, placement)
        except ConvoyError as error:
            self.attempt.log(f"{trial.run} was not resumed: {error}")
        return observe(trial).is_active

    def _stop_runs(self, request: StopRequest) -> None:
        lifecycle.stop_runs_of(self.row.id, request)
        while runs_to_stop_with(self.row.id):
            self.look()
            time.sleep(0.2)
        self.look_now()

    def _report_progress(self) -> None:
        running = [registry.current(t.run) for t in self.trials.values() if t.run and t.status == Status.RUNNING]
        figures = {}
        if len(running) == 1:
            progress = read_progress(run_folder(running[0].id).attempt(running[0].attempt))
            figures = progress.figures if progress else {}
        done = sum(not trial.is_active for trial in self.trials.values())
        self.attempt.progress.write(
            Progress(phase="runs", done=done, total=self.total, figures=figures).model_dump_json()
        )


def _describe(trial: Trial) -> str:
    if trial.is_active:
        return f"{'waiting for' if trial.is_reused else 'started as'} {trial.run}."
    words = [f"{'reused ' * trial.is_reused}{trial.run}" if trial.run else "", trial.status]
    if trial.score and trial.status == Status.FINISHED:
        words.append(f"top-1 error {trial.score.top1_error:.2f}%")
    return f"{', '.join(filter(None, words))}. {trial.reason or ''}".strip()
