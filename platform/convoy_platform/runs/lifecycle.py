"""Submitting, stopping, resuming and deleting runs. Every interface ends up here."""

import secrets
import time
from collections.abc import Callable, Sequence

from convoy_platform import environment
from convoy_platform.cluster.launch import check_launch, driver_log, launch_driver
from convoy_platform.recipes.layers import Layer, overlay
from convoy_platform.runs import registry
from convoy_platform.runs.records import AttemptRecord, RunRecord, check_data_unchanged, read_spec, run_folder
from convoy_platform.runs.states import ACTIVE, Status
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import ClusterJob, JobSpec, PackSpec, TrainSpec, differences, parse
from convoy_platform.tracking import mlflow_record
from convoy_workers.data.order import steps_per_epoch
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import Outcome, RunFolder
from convoy_workers.storage import locate
from convoy_workers.training.checkpoints import list_checkpoints
from convoy_workers.training.schedule import total_steps

POLL_SECONDS = 0.2

# These decide which batches a run sees or what its weights mean, so a resume cannot change them.
FIXED_FOR_A_RUN = ("kind", "recipe", "preset", "seed", "model.", "init.", "augment.", "optim.batch_size")
FREE_IN_ANY_JOB = ("workers", "resources.", "threads")


def submit(spec: JobSpec, detach: bool = True) -> str:
    """Check a job, queue it and return its run id. Unless detached, the run stops when this process ends."""
    if isinstance(spec, PackSpec):
        spec, data, inputs, notices = _check_packing(spec), None, [], []
    else:
        check_launch()
        from convoy_platform.runs import preflight  # imports torch

        checked = preflight.check_training(spec) if isinstance(spec, TrainSpec) else preflight.check_evaluation(spec)
        spec, data, inputs, notices = checked.spec, checked.data, checked.inputs, checked.notices

    run_id = f"{spec.model.name if isinstance(spec, TrainSpec) else spec.kind}-{secrets.token_hex(4)}"
    run, table = run_folder(run_id), run_table()
    record = RunRecord(id=run_id, kind=spec.kind, created=time.time(), data=data, inputs=[m.record for m in inputs])
    try:
        for position, model in enumerate(inputs):
            model.file.copy_to(run.input_weights(position))
        _write_attempt(run, 1, spec, notices)
    except OSError as error:
        run.location.delete()
        raise ConvoyError(f"Cannot write to {run.location}: {error}. Check CONVOY_STORAGE.") from error
    # The row comes before run.json, or a listing in between would adopt the folder as a lost run.
    now = time.time()
    table.add(Row(run_id, spec.kind, record.created, Status.QUEUED, 1, None, _cluster_of(spec), 0.0, now, now))
    run.record.write(record.model_dump_json(indent=1))
    _launch(run_id, 1, spec, detach)
    return run_id


def resume(run_id: str, changes: Layer, detach: bool = True) -> None:
    run = run_folder(run_id)
    row = registry.current(run_id)
    if row.status in ACTIVE and run.attempt(row.attempt).stop_request.exists():
        row = wait(run_id)
    if row.status in ACTIVE:
        raise ConvoyError(f"{run_id} is {row.status} already. `convoy stop` it first to change its settings.")

    before = read_spec(run.attempts()[-1])
    spec = parse(type(before), overlay(before.model_dump(), changes))
    _check_resume(run, row, before, spec)
    if isinstance(spec, TrainSpec):
        spec = spec.model_copy(update={"data": str(locate(spec.data))})
    if not run_table().requeue(row, _cluster_of(spec)):
        raise ConvoyError(f"{run_id} has just been resumed or deleted by someone else.")
    notices = [f"Changed {key} from {old} to {new}." for key, (old, new) in differences(before, spec).items()]
    _write_attempt(run, row.attempt + 1, spec, notices)
    _launch(run_id, row.attempt + 1, spec, detach)


def request_stop(run_id: str, force: bool = False) -> None:
    """Training checkpoints at its next step. By force, the run ends at once, at its last checkpoint."""
    row = registry.current(run_id)
    if row.status in ACTIVE:
        run_folder(run_id).attempt(row.attempt).stop_request.write(b"")
        if force:
            registry.end_attempt(run_id, row.attempt, Outcome(status="stopped", reason="Stopped by force."))


def wait(run_id: str, on_poll: Callable[[Row], None] = lambda row: None) -> Row:
    while True:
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
    if not run_table().remove(row):
        raise ConvoyError(f"{run_id} has just been resumed or deleted by someone else.")
    run.record.delete()
    run.location.delete()
    driver_log(run_id).unlink(missing_ok=True)


def _check_packing(spec: PackSpec) -> PackSpec:
    from convoy_workers.data.packing.pack import check_pack

    check_pack(spec)
    paths = {key: getattr(spec, key) for key in ("source", "dest", "classes", "labels")}
    return spec.model_copy(update={key: str(locate(path)) for key, path in paths.items() if path})


def _check_resume(run: RunFolder, row: Row, before: JobSpec, spec: JobSpec) -> None:
    changed = differences(before, spec)
    if isinstance(spec, TrainSpec):
        refused = [key for key in changed if key.startswith(FIXED_FOR_A_RUN)]
    else:
        refused = [key for key in changed if not key.startswith(FREE_IN_ANY_JOB)]
    if refused:
        raise ConvoyError(
            f"A resume cannot change {', '.join(refused)}. Submit a new run; "
            f"--set init.warm_start={row.id} starts it from these weights."
        )
    if isinstance(spec, PackSpec):
        _check_packing(spec)
        return
    check_launch()
    from convoy_platform.runs import preflight

    if not isinstance(spec, TrainSpec):
        if row.status == Status.FINISHED:
            raise ConvoyError(f"{row.id} has finished.")
        preflight.check_room(spec)
        return
    dataset = preflight.check_training_can_run(spec)
    check_data_unchanged(run, dataset)
    epoch_steps = steps_per_epoch(dataset.describe_split("train").samples, spec.optim.batch_size)
    last_step = total_steps(spec.schedule, epoch_steps)
    reached = max((checkpoint.step for checkpoint in list_checkpoints(run)[-1:]), default=0)
    if reached > last_step or (reached == last_step and row.status == Status.FINISHED):
        limit = "max_steps" if spec.schedule.max_steps == last_step else "epochs"
        raise ConvoyError(
            f"{row.id} is at step {reached}, and its schedule ends at {last_step}. "
            f"To train on, raise it with --set schedule.{limit}=N."
        )


def _cluster_of(spec: JobSpec) -> str | None:
    return environment.cluster_name() if isinstance(spec, ClusterJob) else None


def _write_attempt(run: RunFolder, number: int, spec: JobSpec, notices: Sequence[str]) -> None:
    attempt = run.attempt(number)
    attempt.record.write(AttemptRecord(spec=spec, created=time.time()).model_dump_json(indent=1))
    for notice in notices:
        attempt.log(notice)


def _launch(run_id: str, number: int, spec: JobSpec, detach: bool) -> None:
    try:
        owner = launch_driver(run_id, number, isinstance(spec, ClusterJob), detach)
    except (ConvoyError, OSError) as error:
        registry.end_attempt(run_id, number, Outcome(status="failed", reason=str(error)))
        raise
    run_table().renew(run_id, number, **owner)
