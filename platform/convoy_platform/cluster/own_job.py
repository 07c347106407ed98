"""The Ray job that this process is a part of, if it is one."""

import json
import os
import time
from contextlib import suppress

import psutil

from convoy_platform import environment, processes

ENDED_WITH_THE_HEAD = ("working_dir", "py_modules", "excludes")
SHUTDOWN_SHOWS_SECONDS = 0.5


def lasting_environment() -> str | None:
    """The job's runtime environment as JSON, less what was uploaded."""
    given = json.loads(os.environ.get(environment.RAY_JOB_VARIABLE) or "{}").get("runtime_env") or {}
    kept = {key: value for key, value in given.items() if value and key not in ENDED_WITH_THE_HEAD and key[0] != "_"}
    return json.dumps(kept) if kept else None


class JobKeepers:
    """Tells a shutdown's SIGTERM from that of `ray job stop`.

    Beside each job, Ray keeps a shell that cleans up after it. A shutdown signals that too, and it ends at once,
    whereas Ray's own services take seconds.
    """

    def __init__(self) -> None:
        self._processes: list[str | None] = []
        with suppress(psutil.Error):
            line = [psutil.Process(), *psutil.Process().parents()] if environment.is_in_ray_job() else []
            for keeper in (ancestor for ancestor in line if ancestor.name().startswith("ray::JobSup")):
                self._processes = [processes.identity(each.pid) for each in keeper.children() if each not in line]

    def are_shutting_down(self) -> bool:
        """To be asked just after the signal."""
        deadline = time.monotonic() + SHUTDOWN_SHOWS_SECONDS
        while all(map(processes.is_alive, self._processes)):
            if not self._processes or time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True
