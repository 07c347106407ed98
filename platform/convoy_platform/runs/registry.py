"""The current state of runs: the table's rows, corrected by what the folders and processes show."""

import socket
import time

import psutil

from convoy_platform import environment
from convoy_platform.runs.records import RUN_ID, RunRecord, no_such_run, run_folder
from convoy_platform.runs.states import ACTIVE, Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.tracking.mlflow_record import sync_within
from convoy_workers.run_folder import Outcome, read_record

LEASE_SECONDS = 90
LOST = Outcome(
    status="lost", reason="Its driver process has gone. `convoy resume` carries on from the last checkpoint."
)


def current(run_id: str) -> Row:
    run = run_folder(run_id)
    row = run_table().get(run_id) or _adopt(run_id)
    if row is None or (row.status not in ACTIVE and not run.record.exists()):
        raise no_such_run(run_id)
    return settle(row)


def all_current() -> list[Row]:
    rows = {row.id: row for row in run_table().all()}
    stored = filter(RUN_ID.fullmatch, environment.runs_location().names())
    found = filter(None, (rows.get(run_id) or _adopt(run_id) for run_id in stored))
    return sorted(map(settle, found), key=lambda row: row.created)


def end_attempt(run_id: str, number: int, outcome: Outcome) -> None:
    """The folder first, then MLflow, then the table: whoever sees the status can rely on the other two."""
    run = run_folder(run_id)
    attempt = run.attempt(number)
    if earlier := read_record(attempt.outcome, Outcome):
        outcome = earlier
    else:
        attempt.outcome.write(outcome.model_dump_json(indent=1))
        attempt.log(f"{outcome.status.capitalize()}. {outcome.reason or ''}".strip())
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
    if row.pid is not None and row.host == socket.gethostname():
        # Sure and at once, and a laptop that slept has lost nothing.
        try:
            return row.id in psutil.Process(row.pid).cmdline()
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            pass
    return time.time() - row.heartbeat < LEASE_SECONDS


def _adopt(run_id: str) -> Row | None:
    """Rebuild the row of a run that the table does not know, as after losing the database."""
    run = run_folder(run_id)
    record = read_record(run.record, RunRecord)
    if record is None:
        return None
    attempt = run.attempts()[-1]
    outcome = read_record(attempt.outcome, Outcome) or LOST
    run_table().add(Row(run_id, record.kind, record.created, Status(outcome.status), attempt.number, outcome.reason))
    return run_table().get(run_id)
