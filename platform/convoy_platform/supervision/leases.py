"""Noticing drivers that have fallen silent, by this process's own clock."""

import time
from contextlib import suppress

from convoy_platform import processes
from convoy_platform.cluster.launch import jobs_address
from convoy_platform.cluster.ray_http import job_has_ended
from convoy_platform.runs import registry
from convoy_platform.runs.records import run_folder
from convoy_platform.runs.table import Row
from convoy_workers.errors import Outage
from convoy_workers.run_folder import Outcome

LEASE_SECONDS = 30
ASK_RAY_SECONDS = 6
"""Two heartbeats missed."""


class Leases:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[tuple[int, float], float]] = {}

    def note(self, rows: list[Row]) -> None:
        now, seen = time.monotonic(), self._seen
        self._seen = {
            row.id: earlier if (earlier := seen.get(row.id)) and earlier[0] == _beat(row) else (_beat(row), now)
            for row in rows
        }

    def forget(self) -> None:
        """While the database is away, no driver can renew."""
        self._seen = {}

    def silence(self, row: Row) -> float:
        beat, since = self._seen.get(row.id, (None, 0))
        return time.monotonic() - since if beat == _beat(row) else 0

    def is_suspect(self, row: Row) -> bool:
        return processes.is_alive(row.process) is False or self.silence(row) > ASK_RAY_SECONDS

    def check(self, row: Row) -> None:
        silence = self.silence(row)
        if registry.settle(row) != row:
            return None
        if row.ray_job and (address := jobs_address()):
            with suppress(Outage):
                if job_has_ended(address, row.ray_job):
                    return registry.end_attempt(row, Outcome(status="lost", reason="Its Ray job has gone."))
        if silence > (LEASE_SECONDS if row.process else registry.LAUNCH_SECONDS) and not _beats_on_storage(row):
            reason = f"Its driver was silent for {silence:.0f} s: it is frozen or cut off, or its machine has gone."
            registry.end_attempt(row, Outcome(status="lost", reason=reason))
        return None


def _beat(row: Row) -> tuple[int, float]:
    return row.attempt, row.heartbeat


def _beats_on_storage(row: Row) -> bool:
    """A driver that has only lost the database still trains. Both times are from its own clock."""
    heartbeat = run_folder(row.id).attempt(row.attempt).heartbeat
    with suppress(OSError):
        before = heartbeat.read()
        if float(before) > row.heartbeat + LEASE_SECONDS / 2:
            time.sleep(ASK_RAY_SECONDS)
            return heartbeat.read() != before
    return False
