"""What pages and the REST API do to runs."""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

from convoy_dashboard import health
from convoy_dashboard.confinement import confine, confine_data
from convoy_dashboard.index.runs import refresh
from convoy_dashboard.models import Run, Submission, User
from convoy_platform.recipes.layers import overlay
from convoy_platform.runs import lifecycle
from convoy_platform.services.mlflow_server import outside_address
from convoy_platform.specs import JobSpec, TrainSpec, parse
from convoy_workers.errors import ConvoyError

TWIN_SECONDS = 60


def submit(spec: JobSpec, user: User, request_key: str) -> Run:
    """However often one user sends the same spec with the same key, it makes one run."""
    spec = confine(spec)
    key = hashlib.sha256(f"{user.pk} {request_key} {spec.model_dump_json()}".encode()).hexdigest()
    deadline = time.monotonic() + TWIN_SECONDS
    while not (claim := Submission.objects.get_or_create(key=key, defaults={"user": user}))[1]:
        if claim[0].run_id:
            return _refreshed(claim[0].run_id)
        if time.monotonic() > deadline:
            raise ConvoyError("This job is still being submitted. Look for it among the runs.")
        time.sleep(0.1)
    submission = claim[0]
    try:
        health.RAY.require()
        submission.run_id = lifecycle.submit(spec, pack_on_cluster=True)
    except BaseException:
        submission.delete()
        raise
    submission.save()
    return _refreshed(submission.run_id)


def stop(run: Run, force: bool = False) -> Run:
    lifecycle.request_stop(run.id, force)
    return _refreshed(run.id)


def resume(run: Run, changes: Mapping[str, Any]) -> Run:
    health.RAY.require()
    if run.kind == "train":  # the other kinds refuse any change of a path
        changed = parse(TrainSpec, overlay(run.summary["spec"], changes))
        if changed.data != run.data:
            changes = {**changes, "data": confine_data(changed.data)}
    lifecycle.resume(run.id, changes, pack_on_cluster=True)
    return _refreshed(run.id)


def move_to_front(run: Run) -> Run:
    lifecycle.move_to_front(run.id)
    return _refreshed(run.id)


def delete(run: Run) -> None:
    if outside_address():
        health.MLFLOW.require()
    lifecycle.delete(run.id)
    refresh(run.id)


def _refreshed(run_id: str) -> Run:
    if (run := refresh(run_id)) is None:
        raise ConvoyError(f"{run_id} has been deleted.")
    return run
