"""The current state of runs: the table's for the attempts that it holds a lease on, and else the folder's."""

import time
from contextlib import suppress

import psutil

from convoy_platform import environment
from convoy_platform.runs.records import RUN_ID, AttemptRecord, RunRecord, no_such_run, recorded_attempts, run_folder
from convoy_platform.runs.states import ACTIVE, Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.tracking.mlflow_record import sync_within
from convoy_workers.run_folder import AttemptFolder, Outcome, read_record

LEASE_SECONDS = 90
LAUNCH_SECONDS = 600
"""A Ray job may be pending for a while before its driver takes the lease."""

LOST = Outcome(
    status="lost", reason="Its driver process has gone. `convoy resume` carries on from the last checkpoint."
)


def current(run_id: str) -> Row:
    if (row := _reconcile(run_id, run_table().get(run_id))) is None:
        raise no_such_run(run_id)
    return row


def all_current() -> list[Row]:
    rows = {row.id: row for row in run_table().all()}
    stored = filter(RUN_ID.fullmatch, environment.runs_location().names())
    found = filter(None, (_reconcile(run_id, rows.get(run_id)) for run_id in stored))
    return sorted(found, key=lambda row: row.created)


def end_attempt(run_id: str, number: int, outcome: Outcome) -> None:
    """The folder first, then MLflow, then the table: whoever sees the status can rely on the other two."""
    run = run_folder(run_id)
    attempt = run.attempt(number)
    with suppress(OSError):  # with the storage full or away, the queue must still move on
        if earlier := read_record(attempt.outcome, Outcome):
            outcome = earlier
        else:
            attempt.outcome.write(outcome.model_dump_json(indent=1))
            attempt.log(f"{outcome.status.capitalize()}{f': {outcome.reason}' if outcome.reason else '.'}")
        if fault := sync_within(run, seconds=30):
            attempt.log(f"MLflow is behind ({fault}). Nothing is lost: `convoy sync {run_id}` catches it up.")
    run_table().move(run_id, number, Status(outcome.status), outcome.reason)


def settle(row: Row) -> Row:
    """End the attempt of a driver that has died."""
    if row.status not in ACTIVE or _driver_lives(row):
        return row
    table = run_table()
    if run_folder(row.id).record.exists():
        end_attempt(row.id, row.attempt, LOST)
    else:
        table.move(row.id, row.attempt, Status.LOST, LOST.reason)
    return table.get(row.id) or row


def _driver_lives(row: Row) -> bool:
    if row.pid is not None and row.host == environment.host():
        # Sure and at once, and a laptop that slept has lost nothing.
        try:
            if command := psutil.Process(row.pid).cmdline():  # empty for an instant as a process starts
                return row.id in command
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            pass
    return time.time() - row.heartbeat < (LAUNCH_SECONDS if row.pid is None else LEASE_SECONDS)


def _reconcile(run_id: str, row: Row | None) -> Row | None:
    run = run_folder(run_id)
    record = read_record(run.record, RunRecord)
    if record is None:
        return None
    attempt = recorded_attempts(run)[-1]
    if row is not None and (row := settle(row)).attempt >= attempt.number:
        return row
    # The database was lost, or a machine with another one made this attempt.
    outcome = read_record(attempt.outcome, Outcome) or (None if _shows_life(attempt) else LOST)
    if outcome is None:
        status = Status.RUNNING if attempt.has_begun() else Status.QUEUED
        return Row(run_id, record.kind, record.created, status, attempt.number)
    return Row(run_id, record.kind, record.created, Status(outcome.status), attempt.number, outcome.reason)


def _shows_life(attempt: AttemptFolder) -> bool:
    if attempt.heartbeat.exists():
        return time.time() - float(attempt.heartbeat.read()) < LEASE_SECONDS
    return time.time() - AttemptRecord.model_validate_json(attempt.record.read()).created < LAUNCH_SECONDS
