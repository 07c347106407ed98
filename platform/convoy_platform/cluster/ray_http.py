"""Talking to a Ray cluster over its HTTP API, with a time limit. Ray's own clients have none."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from convoy_workers.errors import ConvoyError, Outage

SECONDS = 3
SUBMIT_SECONDS = 60


@dataclass(frozen=True)
class Node:
    name: str
    is_head: bool
    cpus: float
    free_cpus: float | None
    gpus: float
    free_gpus: float | None
    memory_gb: float


def token_file() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()


def live_nodes(address: str) -> list[Node]:
    report = (_get(address, "/api/cluster_status")["data"]["clusterStatus"] or {}).get("loadMetricsReport") or {}
    usage = {key.lower(): used for key, used in (report.get("usageByNode") or {}).items()}  # Ray changes keys' case

    def describe(node: dict[str, Any]) -> Node:
        totals, used = node["resources_total"], usage.get(node["node_id"])
        cpus, gpus = (totals.get(name, 0) for name in ("CPU", "GPU"))
        free_cpus, free_gpus = (used and totals.get(name, 0) - used.get(name, [0])[0] for name in ("CPU", "GPU"))
        return Node(
            node["node_name"], node["is_head_node"], cpus, free_cpus, gpus, free_gpus, totals.get("memory", 0) / 1e9
        )

    return [describe(node) for node in _live_nodes(address)]


def check_head(address: str) -> None:
    """Of the Jobs API or of the head itself. `auto` names no place to ask."""
    try:
        if "://" in address:
            _get(address, "/api/version")
        elif (head := urlsplit(f"//{address}")).port:
            socket.create_connection((head.hostname, head.port), timeout=SECONDS).close()
    except (OSError, ValueError, ConvoyError) as error:
        raise Outage(f"Cannot reach Ray at {address}: {error}") from error


def head_ip(address: str) -> str | None:
    return next((node["node_ip"] for node in _live_nodes(address) if node["is_head_node"]), None)


def submit_job(address: str, job: dict[str, Any]) -> None:
    _ask(address, "POST", "/api/jobs/", json=job, timeout=SUBMIT_SECONDS)


def job_has_ended(address: str, job_id: str) -> bool:
    """A head that was restarted knows no earlier job."""
    try:
        return _get(address, f"/api/jobs/{job_id}")["status"] in ("STOPPED", "SUCCEEDED", "FAILED")
    except _Unknown:
        return True


class _Unknown(Outage):
    pass


def _live_nodes(address: str) -> list[dict[str, Any]]:
    alive = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE", "limit": "10000"}
    return _get(address, "/api/v0/nodes", alive)["data"]["result"]["result"]


def _get(address: str, path: str, query: dict[str, str] | None = None) -> Any:
    return _ask(address, "GET", path, params=query, timeout=SECONDS)


def _ask(address: str, method: str, path: str, **options: Any) -> Any:
    import httpx  # takes a tenth of a second, which most commands need not

    token = os.environ.get("RAY_AUTH_TOKEN") or (token_file().read_text().strip() if token_file().is_file() else None)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with httpx.Client(trust_env=False, verify=address.startswith("https"), headers=headers) as client:
            return client.request(method, address.rstrip("/") + path, **options).raise_for_status().json()
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        message = "It refuses the token." if status in (401, 403) else f"It answers {status}."
        raise (_Unknown if status == 404 else Outage)(message) from error
    except (httpx.HTTPError, ValueError) as error:
        raise Outage("It does not answer.") from error
