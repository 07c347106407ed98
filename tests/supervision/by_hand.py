"""A driver's and a supervisor's moves, one at a time and without Ray."""

import torch

from convoy_platform import api
from convoy_platform.runs import registry
from convoy_platform.runs.queue import start_running
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.table import run_table
from convoy_platform.supervision.resubmission import BACK_OFF_SECONDS, resubmit
from convoy_workers.job import run_rank
from convoy_workers.run_folder import Outcome
from tests.helpers import TINY


def submit(data, settings=None):
    return api.train("vgg-a", data, settings=TINY | (settings or {}), detach=True)


def row_of(run):
    return run_table().get(run.id)


def attempt_of(run):
    return run_folder(run.id).attempt(row_of(run).attempt)


def compute(run, is_preempted=False):
    """The rank's outcome. Preempted, it takes one step and saves a checkpoint."""
    start_running(row := row_of(run), 1)
    folder = str(run_folder(run.id).location)
    return Outcome.model_validate_json(
        run_rank(folder, row.attempt, "cpu", torch.get_num_threads(), lambda: is_preempted)[0]
    )


def work(run, is_preempted=False):
    outcome = compute(run, is_preempted)
    registry.end_attempt(row_of(run), outcome)
    return run.show()


def lose(run, reason="Worker 0 died."):
    registry.end_attempt(row_of(run), Outcome(status="lost", reason=reason))


def let_time_pass(run, seconds):
    run_table().note(row := row_of(run), ended_at=row.ended_at - seconds)


def resubmit_when_due(run):
    let_time_pass(run, BACK_OFF_SECONDS[-1])
    resubmit(row_of(run))
