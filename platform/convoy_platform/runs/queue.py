"""First come, first served, with as many runs at once as the cluster holds."""

import time
from collections.abc import Callable

from convoy_platform.runs.registry import settle
from convoy_platform.runs.states import Status
from convoy_platform.runs.table import Row, run_table

POLL_SECONDS = 0.5


def obstacle(run_id: str, share: float, active: list[Row]) -> str | None:
    """Why this run cannot start yet. Only the first in line ever can, so two never take the same room."""
    first_in_line = next((row for row in active if row.status == Status.QUEUED), None)
    if first_in_line is not None and first_in_line.id != run_id:
        return f"Waiting behind {first_in_line.id}."
    running = [row for row in active if row.status == Status.RUNNING]
    if share + sum(row.share for row in running) > 1 + 1e-9:
        return f"Waiting for the cluster, in use by {', '.join(row.id for row in running)}."
    return None


def wait_for_turn(row: Row, share: float, other_obstacle: Callable[[], str | None] = lambda: None) -> bool:
    """Blocks until the run is running. False if its attempt has ended meanwhile."""
    table = run_table()
    while row.cluster is not None:
        for other in table.active(row.cluster):
            settle(other)
        reason = obstacle(row.id, share, table.active(row.cluster)) or other_obstacle()
        if reason is None:
            break
        if not table.renew(row.id, row.attempt, reason=reason):
            return False
        time.sleep(POLL_SECONDS)
    return table.move(row.id, row.attempt, Status.RUNNING, share=share)
