"""Letting a run that has fewer workers than it asked for take more, once the cluster has room."""

import time
from contextlib import suppress

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from sqlalchemy.exc import DBAPIError

from convoy_platform.cluster.capacity import Placement
from convoy_platform.runs.queue import has_waiting_runs
from convoy_platform.runs.table import Row, run_table
from convoy_workers.progress import read_progress
from convoy_workers.run_folder import AttemptFolder, StopRequest

POLL_SECONDS = 2
GATHERING_SECONDS = 60
"""A restart costs about this much, so nodes that come back one by one are given time to gather."""


def watch_for_room(row: Row, attempt: AttemptFolder, placement: Placement, missing: int) -> None:
    """Asks Ray for each missing worker's resources. That also tells an autoscaler, and ends with this process."""
    requests: list[PlacementGroup] = []
    first_granted: float | None = None
    while True:
        time.sleep(POLL_SECONDS)
        with suppress(OSError, DBAPIError):
            if read_progress(attempt) is None or has_waiting_runs((run_table().get(row.id) or row).cluster):
                while requests:
                    remove_placement_group(requests.pop())
                first_granted = None
                continue
            bundle = {name: amount for name, amount in placement.bundle.items() if amount}
            requests = requests or [placement_group([bundle]) for _ in range(missing)]
            granted = sum(ray.util.placement_group_table(request)["state"] == "CREATED" for request in requests)
            first_granted = (first_granted or time.monotonic()) if granted else None
            has_gathered = first_granted is not None and time.monotonic() - first_granted > GATHERING_SECONDS
            if (granted == missing or has_gathered) and not attempt.stop_request.exists():
                attempt.request_stop(StopRequest(why=f"Restarting with {granted} more worker(s)", resume="at once"))
                while requests:
                    remove_placement_group(requests.pop())
                return
