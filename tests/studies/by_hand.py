"""A study's or sweep's driver, one move at a time and without Ray. Its runs really train, in this process."""

from convoy_platform import api
from convoy_platform.runs import registry
from convoy_platform.runs.queue import start_running
from convoy_platform.runs.records import read_spec
from convoy_platform.studies.study import StudyConductor
from convoy_platform.studies.sweep import SweepConductor
from tests.helpers import TINY
from tests.supervision.by_hand import attempt_of, row_of, work

BRIEF = {key: value for key, value in TINY.items() if key != "augment.scale"} | {"schedule.max_steps": 2}


def begin(run):
    start_running(row := row_of(run), 0)
    kind = StudyConductor if row.kind == "study" else SweepConductor
    (conductor := kind(read_spec(attempt_of(run)), row, attempt_of(run))).begin()
    return conductor


def start_all(conductor):
    """Gives the runs under way."""
    conductor.look_now()
    while conductor.advance():
        pass
    return [api.Run(trial.run) for trial in conductor.trials.values() if trial.is_active]


def finish(conductor):
    while waiting := start_all(conductor):
        for run in waiting:
            work(run)
    assert conductor.is_complete
    registry.end_attempt(conductor.row, conductor.end())
    return api.Run(conductor.row.id).show()


def trained():
    return sorted(run.show()["name"] or "" for run in api.runs())
