"""The runs that `convoy up` has started on the embedded Ray. They stop with it, and carry on with the next."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from convoy_platform import environment
from convoy_platform.runs import lifecycle, registry
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.states import UNSETTLED, Status
from convoy_platform.runs.table import Row, run_table
from convoy_workers.errors import ConvoyError
from convoy_workers.run_folder import StopRequest

MARK = {"CONVOY_STARTED_BY_UP": "1"}
"""In the environment of the drivers that it, or its supervisor, has started."""
PAUSE = StopRequest(why="Until `convoy up` is started again", resume="with convoy up")
STOP_SECONDS = 120


def stop_all(note: Callable[[str], None]) -> None:
    rows = [row for row in run_table().unsettled(environment.EMBEDDED) if _is_own(row)]
    requests = {}
    for row in reversed(rows):  # or the next in line would start
        with _noting_faults(note, f"Cannot stop {row.id}"):
            request = _request_for(row)
            note(f"Stopping {row.id}." + " The next `convoy up` carries on with it." * (request == PAUSE))
            lifecycle.request_stop(row.id, request=request)
            requests[row.id] = request
    deadline = time.monotonic() + STOP_SECONDS
    for run_id, request in requests.items():
        with _noting_faults(note, f"Cannot stop {run_id}"):
            while registry.current(run_id).status in UNSETTLED:
                if time.monotonic() > deadline:
                    lifecycle.request_stop(run_id, force=True, request=request)
                    break
                time.sleep(lifecycle.POLL_SECONDS)


def resume_all(note: Callable[[str], None]) -> None:
    stopped = [row for row in run_table().all() if row.status == Status.STOPPED and PAUSE.why in (row.reason or "")]
    os.environ.update(MARK)
    for row in sorted(stopped, key=lambda row: row.queued_at):
        with _noting_faults(note, f"Cannot carry on with {row.id}"):
            if run_folder(row.id).attempt(row.attempt).read_stop_request() == PAUSE:
                lifecycle.resume(row.id, {})
                note(f"Carrying on with {row.id}.")
    for name in MARK:
        del os.environ[name]


@contextmanager
def _noting_faults(note: Callable[[str], None], failure: str) -> Iterator[None]:
    """One run's trouble must not keep the others from their turn."""
    try:
        yield
    except (ConvoyError, OSError, ValueError) as error:
        note(f"{failure}: {error}")


def _request_for(row: Row) -> StopRequest:
    earlier = run_folder(row.id).attempt(row.attempt).read_stop_request()
    return earlier if earlier and earlier.resume == "by hand" else PAUSE


def _is_own(row: Row) -> bool:
    """Runs from the command line keep the cluster up for themselves."""
    if row.follower:
        return False
    if row.status == Status.LOST or row.ray_job is not None:
        return True
    with suppress(psutil.Error):
        return bool(row.pid and psutil.Process(row.pid).environ().keys() & {*MARK, "CONVOY_USER_HOME"})
    return False
