"""MLflow's server and UI. Convoy's own listens on a private socket, and is reached through the dashboard's login."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import httpx

from convoy_platform import environment
from convoy_platform.services.tether import Service
from convoy_platform.tracking.mlflow_record import connect, tracking_uri
from convoy_workers.errors import ConvoyError

SOCKET_VARIABLE = "CONVOY_MLFLOW_SOCKET"
PREFIX = "/mlflow"
QUIET_MLFLOW = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def outside_address() -> str | None:
    """Of a server that someone else runs."""
    return uri if (uri := tracking_uri()).startswith(("http://", "https://")) else None


@contextmanager
def mlflow_service() -> Iterator[tuple[Service | None, dict[str, str]]]:
    """With the environment that `own_server` needs. The server may take some seconds more to answer."""
    if outside_address():
        yield None, {}
        return
    connect(tracking_uri())  # makes the tables, which the server and a run must not both try to
    # A socket's path may have only about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="convoy-", dir="/tmp") as folder:
        command = [
            *(sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1", "--static-prefix", PREFIX),
            *("--uvicorn-opts", f"--uds {shlex.quote(f'{folder}/mlflow')} --no-access-log"),
            *("--no-serve-artifacts", "--default-artifact-root", str(environment.home() / "mlflow-artifacts")),
        ]
        store = {"MLFLOW_BACKEND_STORE_URI": tracking_uri()}  # not an argument, where all could read its password
        with Service("MLflow", command, os.environ | QUIET_MLFLOW | store) as service:
            yield service, {SOCKET_VARIABLE: f"{folder}/mlflow"}


@cache
def own_server() -> httpx.Client | None:
    """The one that the dashboard relays: that of `convoy up`, or the chart's, which is behind a token."""
    if (address := outside_address()) and os.environ.get("CONVOY_MLFLOW_URL") == PREFIX:
        headers = {"Authorization": f"Bearer {token}"} if (token := os.environ.get("MLFLOW_TRACKING_TOKEN")) else {}
        return httpx.Client(base_url=address.removesuffix(PREFIX), headers=headers, timeout=60, trust_env=False)
    if not (socket := os.environ.get(SOCKET_VARIABLE)):
        return None
    return httpx.Client(base_url="http://localhost", transport=httpx.HTTPTransport(uds=socket), timeout=60)


def check_mlflow() -> None:
    try:
        if client := own_server():
            client.get(f"{PREFIX}/health", timeout=3).raise_for_status()
        elif address := outside_address():
            httpx.get(f"{address.rstrip('/')}/health", timeout=3).raise_for_status()
    except httpx.HTTPError as error:
        raise ConvoyError("It does not answer.") from error
