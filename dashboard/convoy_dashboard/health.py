"""Whether Ray, MLflow and a supervisor are there. Threads ask, so that no page waits for a service that hangs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convoy_platform import environment
from convoy_platform.cluster.launch import jobs_address
from convoy_platform.cluster.ray_http import Node, live_nodes
from convoy_platform.runs.supervisors import is_supervised
from convoy_platform.services.mlflow_server import check_mlflow, outside_address
from convoy_workers.errors import ConvoyError

STARTING_SECONDS = 60


class ServiceDown(ConvoyError):
    pass


@dataclass
class Service:
    name: str
    while_down: str
    ask: Callable[[], Any]
    answer: Any = None
    fault: str | None = None
    has_answered: bool = False
    watched_since: float = 0

    def check(self) -> None:
        self.watched_since = self.watched_since or time.monotonic()
        try:
            self.answer, self.fault, self.has_answered = self.ask(), None, True
        except ConvoyError as error:
            self.answer, self.fault = None, str(error)

    @property
    def state(self) -> str:
        if self.fault is None and self.has_answered:
            return "up"
        starts_with_this = self is SUPERVISOR or (self is MLFLOW and outside_address() is None)
        is_early = starts_with_this and time.monotonic() - self.watched_since < STARTING_SECONDS
        return "starting" if not self.has_answered and (is_early or self.fault is None) else "down"

    def require(self) -> None:
        if self.state == "down":
            raise ServiceDown(f"{self.name} is down. {self.fault} Nothing was changed; try again when it is back.")


def _nodes() -> list[Node]:
    if (address := jobs_address()) is None:
        raise ConvoyError("RAY_ADDRESS is not the address of its Jobs API.")
    return live_nodes(address)


def _check_supervisor() -> None:
    if not is_supervised(environment.cluster_name()):
        raise ConvoyError("None has signed in for this cluster lately.")


RAY = Service("Ray", "Jobs cannot be submitted or resumed. Results and curves are still here.", _nodes)
MLFLOW = Service(
    "MLflow", "Runs carry on and these pages stay current. Only MLflow's own pages are away.", check_mlflow
)
SUPERVISOR = Service(
    "Supervisor", "Until one does, lost runs are not resubmitted and the webhook is not called.", _check_supervisor
)
SERVICES = (RAY, MLFLOW, SUPERVISOR)
