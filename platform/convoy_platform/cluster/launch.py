"""Starting an attempt's driver: as a child process, or as a Ray job when RAY_ADDRESS is a Jobs API address."""

import json
import os
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from convoy_platform import environment, processes
from convoy_platform.cluster.ray_http import submit_job
from convoy_platform.runs.table import Row
from convoy_workers.errors import ConvoyError, Outage

DRIVER = "convoy_platform.runs.driver"
SHARED_STATE = ("CONVOY_STORAGE", "DATABASE_URL", "MLFLOW_TRACKING_URI")


def jobs_address() -> str | None:
    address = environment.ray_address()
    return address if address and address.startswith(("http://", "https://")) else None


def _is_this_machine(address: str) -> bool:
    return urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")


def check_launch() -> None:
    if environment.cluster_name() != environment.EMBEDDED and not environment.ray_address():
        raise ConvoyError(
            "CONVOY_CLUSTER names a cluster, but RAY_ADDRESS does not say where it is. Set both or neither."
        )
    address = jobs_address()
    missing = [name for name in SHARED_STATE if not os.environ.get(name)]
    if address and missing and not _is_this_machine(address):
        raise ConvoyError(
            f"RAY_ADDRESS is another machine, which cannot see this one's runs. Set {', '.join(missing)} to "
            "places that both reach, or run the command there with `ray job submit -- convoy ...`."
        )


def driver_log(run_id: str) -> Path:
    return environment.home() / "driver-logs" / f"{run_id}.log"


def launch_driver(row: Row) -> dict[str, Any]:
    """Returns the columns that say where the driver is. `row.ray_job` is None for a child process."""
    arguments = [row.id, str(row.attempt)]
    if row.ray_job is not None and (address := jobs_address()):
        _submit_ray_job(address, job_id := f"{row.id}-{row.attempt}", arguments, json.loads(row.runtime_env or "{}"))
        return {"process": None, "ray_job": job_id}
    if (process := processes.start_apart(DRIVER, arguments, driver_log(row.id))) is None:
        raise Outage(f"The driver did not start. See {driver_log(row.id)}.")
    return {"process": process}


def _submit_ray_job(address: str, job_id: str, arguments: list[str], runtime_env: dict[str, Any]) -> None:
    shared = {name: os.environ[name] for name in SHARED_STATE if os.environ.get(name)}
    shared["CONVOY_CLUSTER"] = environment.cluster_name()
    if _is_this_machine(address):
        shared["CONVOY_HOME"] = str(environment.home())
    # Without the wait, `ray job stop` would kill the driver 3 s into the last checkpoint.
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": "300"} | runtime_env.get("env_vars", {}) | shared
    job = {
        "entrypoint": shlex.join(["exec", "python", "-m", DRIVER, *arguments]),
        "submission_id": job_id,
        "runtime_env": runtime_env | {"env_vars": variables},
    }
    try:
        submit_job(address, job)
    except Outage as error:
        raise Outage(f"Ray at {address} did not take the job. {error}") from error
