"""Connecting to a running Ray cluster, and what it has."""

import json
import os
import threading
import time
from collections.abc import Callable, Sequence

import ray
from ray._private.state import available_resources_per_node
from ray._private.state import state as cluster_state

from convoy_platform import environment
from convoy_platform.cluster.capacity import Capacity, NodeGroup, Placement, declared_groups
from convoy_platform.cluster.ray_http import check_head
from convoy_platform.runs.queue import NoRoom
from convoy_workers.errors import ConvoyError, Outage
from convoy_workers.run_folder import Outcome

HEAD_AWAY_SECONDS = 10


def connect(end: Callable[[Outcome], None], runtime_env: str | None) -> None:
    """`end` is called if the head goes away."""
    address = os.environ["RAY_ADDRESS"]
    if address.startswith("ray://"):
        raise ConvoyError("A run would end with its Ray Client connection. Set RAY_ADDRESS to http://HEAD:8265.")
    check_head(address)  # Ray would keep trying for minutes
    try:
        # A driver that is a Ray job was submitted with that environment, and passes it on by itself.
        context = ray.init(
            address, runtime_env=None if environment.is_in_ray_job() else json.loads(runtime_env or "null")
        )
    except (OSError, ValueError) as error:
        raise Outage(f"Cannot reach Ray at RAY_ADDRESS={address}: {error}") from error
    threading.Thread(target=_watch_head, args=[context.address_info["gcs_address"], end], daemon=True).start()


def _watch_head(address: str, end: Callable[[Outcome], None]) -> None:
    """Ray itself would take a minute, and then end this process without a word."""
    answered = time.monotonic()
    while time.monotonic() - answered < HEAD_AWAY_SECONDS:
        time.sleep(2)
        try:
            check_head(address)
            answered = time.monotonic()
        except Outage:
            continue
    end(Outcome(status="lost", reason="The head of the Ray cluster has gone."))


def head_ip() -> str | None:
    heads = (node for node in ray.nodes() if node["Alive"] and "node:__internal_head__" in node["Resources"])
    return next((node["NodeManagerAddress"] for node in heads), None)


def capacity() -> Capacity:
    if autoscales():
        return Capacity(declared_groups())
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return Capacity([NodeGroup(int(has.get("CPU", 0)), int(has.get("GPU", 0))) for has in nodes])


def autoscales() -> bool:
    return environment.cluster_name() != environment.EMBEDDED and bool(declared_groups())


def choose(placements: Sequence[Placement]) -> Placement:
    """The first that fits in what is free now. An autoscaler adds nodes only once a job has started."""
    draining = cluster_state.get_draining_nodes()
    nodes = [free for node, free in available_resources_per_node().items() if node not in draining]
    for placement in placements:
        needs = [(name, each) for name, each in placement.bundle.items() if each]
        room = sum(min(int(free.get(name, 0) / each + 1e-6) for name, each in needs) for free in nodes)
        if room >= placement.workers:
            return placement
    if autoscales():
        return placement
    raise NoRoom(f"Waiting for room for {placement.workers} worker(s) on the Ray cluster, which has it for {room}.")
