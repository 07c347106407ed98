"""Ray, MLflow and the dashboard, started and stopped together."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from convoy_platform import environment
from convoy_platform.cluster.capacity import local_capacity
from convoy_platform.cluster.embedded import embedded_cluster, wait_for_end
from convoy_platform.cluster.launch import check_launch, is_ray_job, jobs_address
from convoy_platform.runs import lifecycle, registry
from convoy_platform.runs.states import ACTIVE
from convoy_platform.runs.table import run_table
from convoy_platform.services.mlflow_server import serving_mlflow
from convoy_platform.services.tether import tethered
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

DASHBOARD = [sys.executable, "-P", "-m", "convoy_dashboard"]
STOP_SECONDS = 120


@dataclass(frozen=True)
class Services:
    url: str
    """Logs the owner in, once."""
    address: str
    dashboard: "subprocess.Popen[bytes]"

    def wait(self, should_end: Callable[[], bool]) -> None:
        while not should_end():
            if self.dashboard.poll() is not None:
                raise _dashboard_fault("has ended")
            time.sleep(0.2)


class AlreadyUp(ConvoyError):
    pass


@contextmanager
def running_services(
    host: str, port: int, data_roots: Sequence[str], note: Callable[[str], None]
) -> Iterator[Services]:
    if environment.ray_address() and not jobs_address():
        raise ConvoyError("The dashboard submits through Ray's Jobs API. Set RAY_ADDRESS to http://HEAD:8265.")
    check_launch()
    variables = dict(os.environ)
    variables["CONVOY_DATA_ROOTS"] = ",".join(map(str, [*environment.data_roots(), *map(_existing, data_roots)]))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(environment.home() / "up.lock", timeout=0))
        except Timeout as error:
            raise AlreadyUp("The dashboard of this CONVOY_HOME is up already. `convoy login` prints a link.") from error
        note("Starting Ray, MLflow and the dashboard.")
        variables |= stack.enter_context(serving_mlflow())
        if not environment.ray_address():
            (machine,) = local_capacity().groups
            variables.pop("RAY_AUTH_TOKEN", None)  # another cluster's
            stack.callback(wait_for_end, 30)
            variables |= stack.enter_context(embedded_cluster(machine.cpus, machine.gpus))
            variables |= {"RAY_ADDRESS": variables["RAY_API_SERVER_ADDRESS"], "CONVOY_CLUSTER": environment.EMBEDDED}
            stack.callback(_stop_ray_jobs, note)

        ready = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ready.json")
        command = [*DASHBOARD, "serve", "--host", host, "--port", str(port), "--ready-file", str(ready)]
        dashboard = stack.enter_context(tethered(command, variables, environment.service_log("dashboard")))
        while not ready.exists():
            if dashboard.poll() is not None:
                raise _dashboard_fault("did not start")
            time.sleep(0.05)
        yield Services(dashboard=dashboard, **json.loads(ready.read_text()))


def login_link(name: str | None, role: str | None) -> str:
    options = [f"--{option}={value}" for option, value in (("name", name), ("role", role)) if value]
    done = subprocess.run([*DASHBOARD, "link", *options], capture_output=True, text=True)
    if done.returncode:
        raise ConvoyError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout.strip()


def _existing(root: str) -> object:
    location = locate(root)
    if "," in location.uri or ("://" not in location.uri and not Path(location.uri).is_dir()):
        raise ConvoyError(f"--data-root {root} should be a folder that exists, without a comma in its path.")
    return location


def _dashboard_fault(what: str) -> ConvoyError:
    log = environment.service_log("dashboard")
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return ConvoyError(f"The dashboard {what}: {last_line} Its log is {log}.")


def _stop_ray_jobs(note: Callable[[str], None]) -> None:
    """They would die with the embedded cluster. Runs from the command line keep it up for themselves."""
    runs = [row.id for row in run_table().all() if row.status in ACTIVE and is_ray_job(row)]
    for run_id in runs:
        note(f"Stopping {run_id}. It can be resumed.")
        lifecycle.request_stop(run_id)
    deadline = time.monotonic() + STOP_SECONDS
    for run_id in runs:
        while registry.current(run_id).status in ACTIVE and time.monotonic() < deadline:
            time.sleep(lifecycle.POLL_SECONDS)
        lifecycle.request_stop(run_id, force=True)
