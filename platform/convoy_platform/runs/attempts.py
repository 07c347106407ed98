"""Beginning an attempt that has its place in the table."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from convoy_platform.cluster.launch import launch_driver
from convoy_platform.runs import registry
from convoy_platform.runs.records import AttemptRecord
from convoy_platform.runs.table import Row, run_table
from convoy_platform.specs import JobSpec
from convoy_workers.errors import Outage
from convoy_workers.run_folder import AttemptFolder, Outcome


def write_attempt(attempt: AttemptFolder, spec: JobSpec, messages: Sequence[str], code: bytes | None = None) -> None:
    if code:
        attempt.code.write(code)
    attempt.record.write(AttemptRecord(spec=spec, created=time.time(), has_code=bool(code)).model_dump_json(indent=1))
    for message in messages:
        attempt.log(message)


def launch(row: Row) -> None:
    run_table().hand_over(row.id, row.attempt, **launch_driver(row))


@contextmanager
def ending_on_error(row: Row) -> Iterator[None]:
    """An attempt that got no driver must not stay in the queue. Only a supervisor's is tried again."""
    try:
        yield
    except BaseException as error:
        is_passing = row.setbacks > 0 and isinstance(error, OSError | Outage)
        registry.end_attempt(
            row, Outcome(status="lost" if is_passing else "failed", reason=str(error) or "Interrupted.")
        )
        raise
