"""The process that owns one attempt: it waits its turn, has the work done, and records how it ended."""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from convoy_platform import environment
from convoy_platform.runs import registry, work
from convoy_platform.runs.queue import wait_for_turn
from convoy_platform.runs.records import read_spec, run_folder
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import PackSpec
from convoy_platform.tracking.mlflow_record import sync_periodically
from convoy_workers.allocator import keep_freed_memory
from convoy_workers.errors import ConvoyError
from convoy_workers.progress import Interrupted
from convoy_workers.run_folder import AttemptFolder, Outcome

POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 3


def drive(run_id: str, number: int, attached_to: int | None) -> None:
    signalled = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: signalled.set())

    table, attempt = run_table(), run_folder(run_id).attempt(number)
    owner = {"host": environment.host(), "pid": os.getpid()}
    if not table.renew(run_id, number, **owner) or (row := table.get(run_id)) is None:
        raise ConvoyError(f"Attempt {number} of {run_id} is not in the queue that this process sees.")

    keep_freed_memory()  # before there is a thread, for work that is done in this process
    # The work has a thread of its own so that this one can always renew the lease and answer a stop.
    outcome: Future[Outcome] = Future()
    worker = threading.Thread(
        target=lambda: outcome.set_result(work.outcome_of(lambda: _perform(row, attempt), attempt)),
        daemon=True,
    )
    worker.start()
    tracker = threading.Thread(target=sync_periodically, args=[attempt.run], daemon=True)

    has_begun, renewed_at = False, time.monotonic()
    while not wait([outcome], POLL_SECONDS).done:
        with suppress(OSError, DBAPIError):  # an outage here is no reason to end the work
            if time.monotonic() - renewed_at > HEARTBEAT_SECONDS:
                renewed_at = time.monotonic()
                if not table.renew(run_id, number) or attempt.outcome.exists():
                    return
                attempt.heartbeat.write(f"{time.time():.0f}")
            abandoned = attached_to is not None and os.getppid() != attached_to
            if (signalled.is_set() or abandoned) and not attempt.stop_request.exists():
                attempt.stop_request.write(b"")
            if not has_begun and attempt.has_begun():
                has_begun = True
                tracker.start()
            if not has_begun and attempt.stop_request.exists():
                registry.end_attempt(run_id, number, Outcome(status="stopped", reason="On request, before it began."))
                return
        if not worker.is_alive() and not outcome.done():
            return  # even the failure could not be written down; the run will show as lost

    registry.end_attempt(run_id, number, outcome.result())
    if row.kind == "eval" and outcome.result().status == "finished":
        attempt.run.inputs.delete()


def _perform(row: Row, attempt: AttemptFolder) -> Outcome:
    spec = read_spec(attempt)

    def take_turn(share: float, other_obstacle: Callable[[], str | None] = lambda: None) -> None:
        if not wait_for_turn(row, share, other_obstacle):
            raise Interrupted

    if isinstance(spec, PackSpec):
        take_turn(0)
        return work.pack_data(spec, attempt)
    from convoy_platform.cluster.execution import run_on_cluster

    return run_on_cluster(spec, attempt, take_turn)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("run_id")
    parser.add_argument("attempt", type=int)
    parser.add_argument("--attached-to", type=int)
    arguments = parser.parse_args()
    drive(arguments.run_id, arguments.attempt, arguments.attached_to)
    # Work that was cut short still has threads. Ray ends this driver's workers when it goes.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
