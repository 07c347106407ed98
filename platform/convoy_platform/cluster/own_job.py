"""The Ray job that this process is a part of, if it is one."""

import json
import os
import time
from contextlib import suppress

import psutil

from convoy_platform import environment, processes

ENDED_WITH_THE_HEAD = ("working_dir", "py_modules", "excludes")
AGENTS = ("ray::DashboardAgent", "ray::RuntimeEnvAgent")
SHUTDOWN_SHOWS_SECONDS = 1
"""By default, `ray job stop` kills after 3."""


def lasting_environment() -> str | None:
    """The job's runtime environment as JSON, less what was uploaded."""
    given = json.loads(os.environ.get(environment.RAY_JOB_VARIABLE) or "{}").get("runtime_env") or {}
    kept = {key: value for key, value in given.items() if value and key not in ENDED_WITH_THE_HEAD and key[0] != "_"}
    return json.dumps(kept) if kept else None


class JobKeepers:
    """The raylet above this process, and its agents. A shutdown's SIGTERM ends the agents at once. A job's does not."""

    def __init__(self) -> None:
        self._processes: list[str | None] = []
        with suppress(psutil.Error):
            ancestors = psutil.Process().parents() if environment.is_in_ray_job() else []
            for raylet in (ancestor for ancestor in ancestors if ancestor.name() == "raylet"):
                self._processes = [
                    processes.identity(each.pid) for each in (raylet, *filter(_is_agent, raylet.children()))
                ]

    def are_shutting_down(self) -> bool:
        """To be asked just after the signal."""
        deadline = time.monotonic() + SHUTDOWN_SHOWS_SECONDS
        while all(map(processes.is_alive, self._processes)):
            if not self._processes or time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True


def _is_agent(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "".join(process.cmdline()).strip() in AGENTS
    return False
