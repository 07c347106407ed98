"""What a Ray cluster has and does, asked over its HTTP API with a time limit. Ray's own clients have none."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from convoy_workers.errors import ConvoyError

SECONDS = 3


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
    alive = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE", "limit": "10000"}
    nodes = _get(address, "/api/v0/nodes", alive)["data"]["result"]["result"]
    report = (_get(address, "/api/cluster_status")["data"]["clusterStatus"] or {}).get("loadMetricsReport") or {}
    usage = {key.lower(): used for key, used in (report.get("usageByNode") or {}).items()}  # Ray changes keys' case

    def describe(node: dict[str, Any]) -> Node:
        totals, used = node["resources_total"], usage.get(node["node_id"])
        cpus, gpus = (totals.get(name, 0) for name in ("CPU", "GPU"))
        free_cpus, free_gpus = (used and totals.get(name, 0) - used.get(name, [0])[0] for name in ("CPU", "GPU"))
        return Node(
            node["node_name"], node["is_head_node"], cpus, free_cpus, gpus, free_gpus, totals.get("memory", 0) / 1e9
        )

    return [describe(node) for node in nodes]


def _get(address: str, path: str, query: dict[str, str] | None = None) -> Any:
    token = os.environ.get("RAY_AUTH_TOKEN") or (token_file().read_text().strip() if token_file().is_file() else None)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with httpx.Client(timeout=SECONDS, trust_env=False, verify=address.startswith("https")) as client:
            return client.get(address.rstrip("/") + path, params=query, headers=headers).raise_for_status().json()
    except httpx.HTTPStatusError as error:
        refused = error.response.status_code in (401, 403)
        raise ConvoyError(
            "It refuses the token." if refused else f"It answers {error.response.status_code}."
        ) from error
    except (httpx.HTTPError, ValueError) as error:
        raise ConvoyError("It does not answer.") from error
