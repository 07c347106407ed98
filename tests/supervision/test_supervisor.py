"""Real supervisors and drivers. The job is to pack, which needs no Ray."""

import psutil
import pytest

from convoy_platform import api, processes
from convoy_platform.environment import EMBEDDED
from convoy_platform.runs.database import SUPERVISORS, database
from convoy_platform.runs.supervisors import ensure_supervisor, is_supervised
from tests.command import start, wait_until
from tests.helpers import write_images
from tests.supervision.by_hand import lose, row_of


def signed_in(is_stand_in):
    found = database().select(SUPERVISORS.select().where(SUPERVISORS.c.is_stand_in == is_stand_in))
    return [row["process"] for row in found]


def has_ended(process):
    return processes.is_alive(process) is False


@pytest.fixture
def frozen(tmp_path):
    """A run, and its first driver, which is frozen before it has done anything."""
    write_images(tmp_path / "images", {"train": 14})
    run = api.pack(tmp_path / "images", tmp_path / "data", detach=True)
    (driver := psutil.Process(row_of(run).pid)).suspend()
    yield run, driver
    if driver.is_running():
        driver.kill()


def test_a_stand_in_starts_where_there_is_no_supervisor_sees_the_run_through_and_leaves(receiver, frozen):
    run, driver = frozen
    driver.kill()
    receiver.answers = [503]
    shown = run.wait().show()
    assert (shown["status"], shown["attempt"], shown["splits"]) == ("finished", 2, {"train": 14})
    assert any("Lost: Its driver process has gone." in line for line in run.logs())
    wait_until(lambda: not is_supervised(EMBEDDED))
    assert [payload["id"] for payload in receiver.payloads] == [f"{run}/2/finished"] * 2


def test_two_supervisors_relieve_a_stand_in_and_replace_a_driver_once_though_it_wakes(receiver, frozen):
    run, driver = frozen
    assert ensure_supervisor(EMBEDDED) and not ensure_supervisor("another cluster")
    (stand_in,) = signed_in(is_stand_in=True)
    with start("supervisor") as first, start("supervisor") as second:
        try:
            wait_until(lambda: len(signed_in(is_stand_in=False)) == 2 and has_ended(stand_in))
            old_driver = row_of(run).process
            lose(run, "Its driver was silent.")
            shown, log = run.wait().show(), run.logs()
            driver.resume()
            wait_until(lambda: has_ended(old_driver) and receiver.requests)
        finally:
            first.terminate()
            second.terminate()
    assert (shown["status"], shown["attempt"], len(receiver.requests)) == ("finished", 2, 1)
    assert (run.show(), run.logs()) == (shown, log) and sum("Resubmitted" in line for line in log) == 1
    assert (first.returncode, second.returncode, signed_in(False), signed_in(True)) == (0, 0, [], [])
