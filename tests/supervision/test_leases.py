import time

import pytest

from convoy_platform.runs.table import run_table
from convoy_platform.supervision import leases
from convoy_platform.supervision.leases import Leases
from tests.supervision.by_hand import attempt_of, row_of, submit


class Clock:
    def __init__(self):
        self.now, self.on_sleep = 0, lambda: None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.on_sleep()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(leases, "time", clock := Clock())
    return clock


@pytest.fixture
def run(tiny_data, launches):
    """Its driver is on another machine, whose clock is an hour ahead."""
    run = submit(tiny_data)
    run_table().renew(run.id, 1, process="elsewhere 1 1", heartbeat=time.time() + 3600)
    return run


def status_after(seconds, watching, run, clock):
    watching.note([row_of(run)])
    clock.now += seconds
    if watching.is_suspect(row := row_of(run)):
        watching.check(row)
    return row_of(run).status


def test_a_driver_is_lost_after_30_silent_seconds_by_the_supervisors_clock(run, clock):
    watching = Leases()
    assert status_after(29, watching, run, clock) == "queued"
    run_table().renew(run.id, 1)
    assert status_after(29, watching, run, clock) == "queued"
    watching.forget()
    assert [status_after(seconds, watching, run, clock) for seconds in (29, 2)] == ["queued", "lost"]
    assert "silent for 31 s" in row_of(run).reason and attempt_of(run).is_superseded()


def test_a_driver_that_has_only_lost_the_database_keeps_its_lease(run, clock):
    watching, heartbeat = Leases(), attempt_of(run).heartbeat
    heartbeat.write(str(row_of(run).heartbeat + 30))
    clock.on_sleep = lambda: heartbeat.write(str(float(heartbeat.read()) + 3))
    assert status_after(60, watching, run, clock) == "queued"
    clock.on_sleep = lambda: None
    assert status_after(1, watching, run, clock) == "lost"
