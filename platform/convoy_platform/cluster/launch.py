"""Starting an attempt's driver: as a child process, or as a Ray job when RAY_ADDRESS is a Jobs API address."""

import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from convoy_platform import environment
from convoy_platform.runs.table import Row
from convoy_workers.errors import ConvoyError

DRIVER = "convoy_platform.runs.driver"
SHARED_STATE = ("CONVOY_STORAGE", "DATABASE_URL", "MLFLOW_TRACKING_URI")


def jobs_address() -> str | None:
    address = environment.ray_address()
    return address if address and address.startswith(("http://", "https://")) else None


def _is_this_machine(address: str) -> bool:
    return urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")


def check_launch() -> None:
    address = jobs_address()
    missing = [name for name in SHARED_STATE if not os.environ.get(name)]
    if address and missing and not _is_this_machine(address):
        raise ConvoyError(
            f"RAY_ADDRESS is another machine, which cannot see this one's runs. Set {', '.join(missing)} to "
            "places that both reach, or run the command there with `ray job submit -- convoy ...`."
        )


def driver_log(run_id: str) -> Path:
    return environment.home() / "driver-logs" / f"{run_id}.log"


def launch_driver(run_id: str, attempt: int, needs_cluster: bool, detach: bool) -> dict[str, Any]:
    """Returns the driver's host and process id, where they are known."""
    arguments = ["-m", DRIVER, run_id, str(attempt)]
    if needs_cluster and (address := jobs_address()):
        _submit_ray_job(address, f"{run_id}-{attempt}", arguments)
        return {}

    log = driver_log(run_id)
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as output:
        # Its own session keeps Ctrl-C from reaching the driver, or Ray, before the checkpoint is written.
        driver = subprocess.Popen(
            [sys.executable, "-P", *arguments, *([] if detach else ["--attached-to", str(os.getpid())])],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    threading.Thread(target=driver.wait, daemon=True).start()
    return {"host": environment.host(), "pid": driver.pid}


def is_ray_job(row: Row) -> bool:
    """Whether an active run's driver is, or is about to be, a job on this machine's embedded cluster."""
    if row.pid is None:
        return row.cluster in (None, environment.EMBEDDED)
    try:
        return row.host == environment.host() and "CONVOY_USER_HOME" in psutil.Process(row.pid).environ()
    except psutil.Error:
        return False


def _submit_ray_job(address: str, job_id: str, arguments: list[str]) -> None:
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    shared = {name: os.environ[name] for name in SHARED_STATE if os.environ.get(name)}
    if _is_this_machine(address):
        shared["CONVOY_HOME"] = str(environment.home())
    try:
        JobSubmissionClient(address).submit_job(
            entrypoint=shlex.join(["python", *arguments]),
            submission_id=job_id,
            # Without the wait, `ray job stop` would kill the driver 3 s into the last checkpoint.
            runtime_env={"env_vars": shared | {"RAY_JOB_STOP_WAIT_TIME_S": "300"}},
        )
    except (OSError, RuntimeError, AuthenticationError) as error:
        raise ConvoyError(f"Ray at {address} did not take the job: {error}") from error
