"""What `convoy up` does with runs as it ends and starts. tests/test_up.py has the real thing."""

import os

import pytest

from convoy_platform.runs.records import run_folder
from convoy_platform.runs.table import run_table
from convoy_platform.services import own_runs
from convoy_workers.run_folder import StopRequest
from tests.supervision.by_hand import attempt_of, row_of, submit


@pytest.fixture
def submit_from_the_dashboard(tiny_data, launches, monkeypatch):
    monkeypatch.setattr(own_runs, "STOP_SECONDS", 0)

    def submit_as_a_ray_job():
        run_table().note(row_of(run := submit(tiny_data)), ray_job="job")
        return run

    return submit_as_a_ray_job


def test_its_runs_carry_on_in_order_unless_someone_stopped_them(submit_from_the_dashboard, tiny_data, launches):
    first, stopping, stopped_meanwhile, last = (submit_from_the_dashboard() for _ in range(4))
    from_a_terminal, notes = submit(tiny_data), []
    attempt_of(stopping).request_stop(StopRequest())
    own_runs.stop_all(notes.append)
    assert [row.id for row in run_table().unsettled()] == [from_a_terminal.id]
    assert f"Stopping {stopping}." in notes and f"Stopping {last}. The next `convoy up` carries on with it." in notes

    stopped_meanwhile.stop()
    launches.clear()
    own_runs.resume_all(notes.append)
    assert launches == [(first.id, 2), (last.id, 2)] and not own_runs.MARK.keys() & os.environ.keys()


def test_one_runs_trouble_holds_up_no_other(submit_from_the_dashboard):
    no_code, sound, no_folder = (submit_from_the_dashboard() for _ in range(3))
    attempt_of(no_code).code.delete()
    run_folder(no_folder.id).location.delete()
    notes = []
    own_runs.stop_all(notes.append)
    own_runs.resume_all(notes.append)
    assert [(row_of(run).status, row_of(run).attempt) for run in (no_code, sound)] == [("stopped", 1), ("queued", 2)]
    faults = [note.partition(":")[0] for note in notes if note.startswith("Cannot")]
    assert faults == [f"Cannot stop {no_folder}", f"Cannot carry on with {no_code}"]
