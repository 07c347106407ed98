"""Watching a run from the terminal until it ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from convoy_platform.cli import output
from convoy_platform.cli.describe import describe_run
from convoy_platform.cli.status_line import StatusLine
from convoy_platform.cluster.own_job import JobKeepers
from convoy_platform.runs import lifecycle, registry
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.states import ACTIVE, Status
from convoy_platform.runs.summary import LogReader, in_full, summarize
from convoy_platform.runs.table import Row
from convoy_workers.progress import Progress, read_progress


def attend(run_id: str, as_json: bool, detach: bool) -> None:
    """Report on a run that has just been submitted, following it first unless it is detached."""
    if detach:
        for line in LogReader(run_id, registry.current(run_id).attempt).new_lines():
            output.note(line)
        report(summarize(registry.current(run_id)), as_json)
    else:
        run = follow(run_id)
        end_unless_finished(run, as_json)
        report(run, as_json)


def report(run: dict[str, Any], as_json: bool) -> None:
    output.emit(in_full(run), as_json, describe_run(run))


def end_unless_finished(run: dict[str, Any], as_json: bool) -> None:
    if run["status"] == Status.STOPPED:
        report(run, as_json)
        output.note(f"To carry on: convoy resume {run['run']}")
        raise typer.Exit(130)
    if run["status"] != Status.FINISHED:
        report(run | {"error": run["reason"]}, as_json)
        raise typer.Exit(1)


def follow(run_id: str) -> dict[str, Any]:
    log = LogReader(run_id, registry.current(run_id).attempt)
    output.note(f"Run {run_id}")
    stop_sent, job_keepers = False, JobKeepers()
    latest: dict[int, Progress] = {}

    def on_poll(row: Row) -> None:
        nonlocal stop_sent
        if interrupts and not stop_sent:
            if job_keepers.are_shutting_down():
                raise typer.Abort  # the run is resubmitted
            lifecycle.request_stop(run_id)
            stop_sent = True
            output.note("Stopping, and saving the work so far. Press Ctrl-C again to let that go on in the background.")
        for line in log.new_lines():
            output.note(line)
        attempt = run_folder(run_id).attempt(row.attempt)
        if progress := read_progress(attempt):
            latest[row.attempt] = progress
        if row.status in ACTIVE and not attempt.outcome.exists():
            status_line.show(latest.get(row.attempt) or row.reason or "Starting.")
        elif row.status == Status.LOST and (obstacle := (row.reason or "").partition("\n")[2]):
            status_line.show(obstacle)

    with _interrupts() as interrupts, StatusLine() as status_line:
        return summarize(lifecycle.wait(run_id, on_poll))


@contextmanager
def _interrupts() -> Iterator[list[int]]:
    """Notes the first Ctrl-C or SIGTERM. The second ends this process, and the run still stops cleanly."""
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if received:
            raise typer.Abort
        received.append(number)

    earlier = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
