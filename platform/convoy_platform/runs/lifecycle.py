"""Submitting, stopping, resuming and deleting runs. Every interface ends up here."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from convoy_platform import environment
from convoy_platform.cluster.launch import driver_log, launch_driver
from convoy_platform.recipes.layers import Layer, overlay
from convoy_platform.runs import registry
from convoy_platform.runs.curves import forget_history
from convoy_platform.runs.preflight.jobs import check_job, check_resume
from convoy_platform.runs.records import (
    AttemptRecord,
    RunRecord,
    new_run_id,
    posterior_cache,
    read_spec,
    recorded_attempts,
    run_folder,
)
from convoy_platform.runs.states import ACTIVE, Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import ClusterJob, EvalSpec, JobSpec, TrainSpec, parse
from convoy_platform.tracking import mlflow_record
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import Outcome, RunFolder
from convoy_workers.storage import locate

POLL_SECONDS = 0.2


def submit(spec: JobSpec, detach: bool = True, pack_on_cluster: bool = False) -> str:
    """Check a job, queue it and return its run id. Unless detached, the run stops when this process ends."""
    checked = check_job(spec)
    spec, inputs = checked.spec, checked.inputs
    if isinstance(spec, EvalSpec):
        posterior_cache().trim(environment.cache_bytes())
    run_id = new_run_id(spec.model.name if isinstance(spec, TrainSpec) else spec.kind)
    run, table = run_folder(run_id), run_table()
    record = RunRecord(
        id=run_id, kind=spec.kind, created=time.time(), data=checked.data, inputs=[m.record for m in inputs]
    )
    try:
        for position, model in enumerate(inputs):
            model.file.copy_to(run.input_weights(position))
        if checked.blacklisted_rows:
            run.blacklisted_rows.write(json.dumps(checked.blacklisted_rows))
        _write_attempt(run, 1, spec, checked.notices)
    except OSError as error:
        with suppress(OSError):
            run.location.delete()
        raise ConvoyError(f"Cannot write to {run.location}: {error}. Check CONVOY_STORAGE.") from error
    now = time.time()
    table.add(Row(run_id, spec.kind, record.created, Status.QUEUED, 1, None, _cluster_of(spec), 0.0, now, now))
    with _failing_on_error(run_id, 1):
        run.record.write(record.model_dump_json(indent=1))
        _launch(run_id, 1, pack_on_cluster or isinstance(spec, ClusterJob), detach)
    return run_id


def resume(run_id: str, changes: Layer, detach: bool = True, pack_on_cluster: bool = False) -> None:
    run = run_folder(run_id)
    row = registry.current(run_id)
    if row.status in ACTIVE and run.attempt(row.attempt).stop_request.exists():
        row = wait(run_id)
    if row.status in ACTIVE:
        raise ConvoyError(f"{run_id} is {row.status} already. `convoy stop` it first to change its settings.")

    before = read_spec(recorded_attempts(run)[-1])
    spec = parse(type(before), overlay(before.model_dump(), changes))
    if isinstance(spec, TrainSpec):
        spec = spec.model_copy(update={"data": str(locate(spec.data))})
    notices = check_resume(row, before, spec)
    if not run_table().requeue(row, _cluster_of(spec)):
        raise ConvoyError(f"{run_id} has just been resumed or deleted by someone else.")
    with _failing_on_error(run_id, row.attempt + 1):
        _write_attempt(run, row.attempt + 1, spec, notices)
        _launch(run_id, row.attempt + 1, pack_on_cluster or isinstance(spec, ClusterJob), detach)


def request_stop(run_id: str, force: bool = False) -> None:
    """Training checkpoints at its next step. By force, the run ends at once, at its last checkpoint."""
    row = registry.current(run_id)
    if row.status in ACTIVE:
        run_folder(run_id).attempt(row.attempt).stop_request.write(b"")
        if force:
            registry.end_attempt(run_id, row.attempt, Outcome(status="stopped", reason="By force."))


def move_to_front(run_id: str) -> None:
    row = registry.current(run_id)
    if row.status != Status.QUEUED or row.cluster is None:
        raise ConvoyError(f"{run_id} is not waiting in the queue.")
    run_table().renew(run_id, row.attempt, queued_at=run_table().active(row.cluster)[0].queued_at - 1)


def wait(run_id: str, on_poll: Callable[[Row], None] = lambda row: None) -> Row:
    while True:
        with suppress(OSError, DBAPIError):  # to give up on an outage would stop a run that is attached
            row = registry.current(run_id)
            on_poll(row)
            if row.status not in ACTIVE:
                return row
        time.sleep(POLL_SECONDS)


def delete(run_id: str) -> None:
    row, run = registry.current(run_id), run_folder(run_id)
    if row.status in ACTIVE:
        raise ConvoyError(f"{run_id} is {row.status}. `convoy stop` it first.")
    mlflow_record.delete(run_id)
    if not run_table().remove(run_id):
        raise ConvoyError(f"{run_id} has just been resumed or deleted by someone else.")
    run.record.delete()
    run.location.delete()
    driver_log(run_id).unlink(missing_ok=True)
    forget_history(run_id)


def _cluster_of(spec: JobSpec) -> str | None:
    return environment.cluster_name() if isinstance(spec, ClusterJob) else None


def _write_attempt(run: RunFolder, number: int, spec: JobSpec, notices: Sequence[str]) -> None:
    attempt = run.attempt(number)
    attempt.record.write(AttemptRecord(spec=spec, created=time.time()).model_dump_json(indent=1))
    for notice in notices:
        attempt.log(notice)


def _launch(run_id: str, number: int, on_cluster: bool, detach: bool) -> None:
    run_table().renew(run_id, number, **launch_driver(run_id, number, on_cluster, detach))


@contextmanager
def _failing_on_error(run_id: str, number: int) -> Iterator[None]:
    """An attempt that got no driver must not stay in the queue."""
    try:
        yield
    except BaseException as error:
        registry.end_attempt(run_id, number, Outcome(status="failed", reason=str(error) or "Interrupted."))
        raise
