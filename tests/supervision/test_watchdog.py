import json
from types import SimpleNamespace

import pytest

from convoy_platform import environment
from convoy_platform.runs import notices, watchdog
from convoy_platform.runs.queue import start_running
from convoy_platform.runs.watchdog import Watchdog
from convoy_workers.progress import Progress
from convoy_workers.training.stuck import StuckRank
from tests.supervision.by_hand import attempt_of, row_of, submit


@pytest.fixture
def run(tiny_data, launches):
    return submit(tiny_data)


@pytest.fixture
def look_after(run, monkeypatch):
    """What the watchdog makes of the run, so many minutes later."""
    now = [0]
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: now[0]))
    watching = Watchdog(row_of(run), attempt_of(run))

    def look_after(minutes, is_excused=False):
        now[0] += 60 * minutes
        return watching.excuse() if is_excused else watching.look()

    look_after.watchdog, look_after.now = watching, now
    return look_after


def begin(run):
    start_running(row_of(run), 1)
    attempt_of(run).versions.write(json.dumps({"hosts": ["node-a", "node-b"]}))


def report_step(run, step):
    attempt_of(run).progress.write(Progress(phase="training", done=step, total=9, changed=step).model_dump_json())


def report_stuck(run, rank, waits_for):
    report = StuckRank(rank=rank, host=f"node-{'ab'[rank]}", step=2, waits_for=waits_for, stack=f"frame of {rank}")
    (attempt_of(run).stuck_ranks / f"{rank}.json").write(report.model_dump_json())


def posted():
    return [(notice.event, notice.message) for notice in notices.pending(environment.EMBEDDED)]


def test_only_ten_minutes_without_progress_end_an_attempt(run, look_after):
    assert look_after(5000) is None  # in the queue
    begin(run)
    assert look_after(29) is None
    for step in (1, 2):
        report_step(run, step)
        assert [look_after(0), look_after(9)] == [None, None]
    look_after(60, is_excused=True)
    assert look_after(9) is None and posted() == []

    report_stuck(run, 0, "compute")
    outcome = look_after(2)
    assert outcome.status == "lost" and posted() == [("stalled", outcome.reason)]
    assert outcome.reason.startswith("No progress for 11.0 minutes. Worker 1 on node-b is frozen")


def test_the_rank_that_waits_for_data_is_blamed_and_not_those_that_wait_for_it(run, look_after):
    begin(run)
    report_step(run, 2)
    look_after(0)
    report_stuck(run, 0, "compute")
    report_stuck(run, 1, "data")
    assert "Worker 1 on node-b waits for data" in look_after(11).reason
    assert run.logs()[-1] == "frame of 1"


def test_workers_that_never_meet_are_given_up_on(run, look_after):
    start_running(row_of(run), 1)
    assert "never started or never met" in look_after(31).reason


def test_storage_that_blocks_the_watchdog_itself_ends_the_attempt(run, look_after):
    begin(run)
    look_after(20, is_excused=True)
    look_after(0)
    look_after.now[0] += 9 * 60
    assert look_after.watchdog.check_sight() is None
    look_after.now[0] += 2 * 60
    outcome = look_after.watchdog.check_sight()
    assert outcome.status == "lost" and posted() == [("stalled", outcome.reason)]


def test_an_alert_is_shown_and_passed_on_once_and_ends_nothing(run, look_after):
    begin(run)
    attempt_of(run).alert(alert := "The loss was no better than chance.")
    assert [look_after(1), look_after(1), Watchdog(row_of(run), attempt_of(run)).look()] == [None] * 3
    assert posted() == [("stalled", alert)] and run.show()["warnings"] == [alert]
