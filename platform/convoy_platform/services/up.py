"""Ray, MLflow, the supervisor and the dashboard, started, kept up and stopped together."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from convoy_platform import environment
from convoy_platform.cluster.capacity import local_capacity
from convoy_platform.cluster.embedded import embedded_cluster, find_or_start, wait_for_end
from convoy_platform.cluster.launch import check_launch, jobs_address
from convoy_platform.services import own_runs
from convoy_platform.services.mlflow_server import mlflow_service
from convoy_platform.services.tether import Service
from convoy_workers.errors import ConvoyError
from convoy_workers.storage import locate

DASHBOARD = [sys.executable, "-P", "-m", "convoy_dashboard"]
SUPERVISOR = [sys.executable, "-P", "-m", "convoy_platform", "supervisor"]
CHECK_SECONDS = 1

Note = Callable[[str], None]


@dataclass(frozen=True)
class Site:
    url: str
    """Logs the owner in, once."""
    address: str


class AlreadyUp(ConvoyError):
    pass


@contextmanager
def running_services(host: str, port: int, data_roots: Sequence[str], note: Note) -> Iterator[Site]:
    if environment.ray_address() and not jobs_address():
        raise ConvoyError("The dashboard submits through Ray's Jobs API. Set RAY_ADDRESS to http://HEAD:8265.")
    check_launch()
    environment.webhook_url()
    variables = dict(os.environ)
    variables["CONVOY_DATA_ROOTS"] = ",".join(map(str, [*environment.data_roots(), *map(_existing, data_roots)]))
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(environment.home() / "up.lock", timeout=0))
        except Timeout as error:
            raise AlreadyUp("The dashboard of this CONVOY_HOME is up already. `convoy login` prints a link.") from error
        note("Starting Ray, MLflow, the supervisor and the dashboard.")
        mlflow, mlflow_variables = stack.enter_context(mlflow_service())
        variables |= mlflow_variables
        machine = None if environment.ray_address() else local_capacity().groups[0]
        if machine:
            variables.pop("RAY_AUTH_TOKEN", None)  # another cluster's
            stack.callback(wait_for_end, 30)
            variables |= _as_jobs_client(stack.enter_context(embedded_cluster(machine.cpus, machine.gpus)))
        supervisor = stack.enter_context(Service("supervisor", SUPERVISOR, variables | own_runs.MARK))
        if machine:
            stack.callback(own_runs.stop_all, note)

        ready = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ready.json")
        serve = [*DASHBOARD, "serve", "--host", host]
        dashboard = stack.enter_context(
            Service("dashboard", [*serve, f"--port={port}", f"--ready-file={ready}"], variables)
        )
        while not ready.exists():
            if dashboard.has_ended:
                raise ConvoyError(f"The dashboard did not start: {dashboard.last_words()}")
            time.sleep(0.05)
        served = json.loads(ready.read_text())
        dashboard.command = [*serve, f"--port={served['port']}"]
        if machine:
            own_runs.resume_all(note)

        def mend() -> None:
            for service in filter(None, (mlflow, supervisor, dashboard)):  # first, as Ray may fail to start
                if service.has_ended and service.may_restart:
                    note(f"Restarting {service.name}, which has ended: {service.last_words()}")
                    service.restart()
            if machine:
                ray = _as_jobs_client(find_or_start(machine.cpus, machine.gpus))
                if not ray.items() <= variables.items():
                    note("Ray had ended, and was started again.")
                    variables.update(ray)
                    dashboard.restart()

        stack.enter_context(_repeating(mend, note))
        yield Site(served["url"], served["address"])


def login_link(name: str | None, role: str | None) -> str:
    options = [f"--{option}={value}" for option, value in (("name", name), ("role", role)) if value]
    done = subprocess.run([*DASHBOARD, "link", *options], capture_output=True, text=True)
    if done.returncode:
        raise ConvoyError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout.strip()


def _as_jobs_client(ray: dict[str, str]) -> dict[str, str]:
    return ray | {"RAY_ADDRESS": ray["RAY_API_SERVER_ADDRESS"], "CONVOY_CLUSTER": environment.EMBEDDED}


def _existing(root: str) -> object:
    location = locate(root)
    if "," in location.uri or ("://" not in location.uri and not Path(location.uri).is_dir()):
        raise ConvoyError(f"--data-root {root} should be a folder that exists, without a comma in its path.")
    return location


@contextmanager
def _repeating(chore: Callable[[], None], note: Note) -> Iterator[None]:
    ending = threading.Event()

    def repeat() -> None:
        while not ending.wait(CHECK_SECONDS):
            try:
                chore()
            except (ConvoyError, OSError) as error:
                note(str(error))
                ending.wait(10)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()
