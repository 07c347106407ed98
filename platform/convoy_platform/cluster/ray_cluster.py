"""Connecting to a running Ray cluster, and what it has."""

import os
import socket
from urllib.parse import urlsplit

import ray
from ray._private.state import state as cluster_state

from convoy_platform.cluster.capacity import Capacity, NodeGroup, Placement
from convoy_workers.errors import ConvoyError

UNBOUNDED_NODES = 100_000


def connect() -> None:
    address = os.environ["RAY_ADDRESS"]
    if address.startswith("ray://"):
        raise ConvoyError("A run would end with its Ray Client connection. Set RAY_ADDRESS to http://HEAD:8265.")
    try:
        if (head := urlsplit(f"//{address}")).port:
            # Ray would keep trying for minutes.
            socket.create_connection((head.hostname, head.port), timeout=10).close()
        ray.init(address)
    except (OSError, ValueError) as error:
        raise ConvoyError(f"Cannot reach Ray at RAY_ADDRESS={address}: {error}") from error


def capacity() -> Capacity:
    return Capacity(
        _autoscaled_groups()
        or [
            NodeGroup(int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)))
            for node in ray.nodes()
            if node["Alive"]
        ]
    )


def shortage(placement: Placement) -> str | None:
    """Why the job cannot start while others use the cluster. An autoscaler adds nodes only once it has."""
    name, each = ("GPU", 1.0) if placement.use_gpu else ("CPU", placement.cpus_per_worker)
    needed, free = each * placement.workers, ray.available_resources().get(name, 0)
    if free + 1e-6 >= needed or _autoscaled_groups():
        return None
    return f"Waiting for {needed:g} {name}(s) of the Ray cluster, of which {free:g} are free."


def _autoscaled_groups() -> list[NodeGroup]:
    config = cluster_state.get_cluster_config()
    return [
        NodeGroup(
            group.resources.get("CPU", 0),
            group.resources.get("GPU", 0),
            group.max_count if group.max_count >= 0 else UNBOUNDED_NODES,
        )
        for group in (config.node_group_configs if config else [])
        if group.resources
    ]
