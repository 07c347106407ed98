"""How a job's workers fit on a cluster, or why they never could."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from convoy_platform import environment
from convoy_platform.specs import ClusterJob
from convoy_workers.errors import ConvoyError

BYTES_PER_WORKER = 600 << 20
"""About what an idle process takes once it has loaded torch and Ray."""


@dataclass(frozen=True)
class NodeGroup:
    cpus: int
    gpus: int
    count: int = 1
    """The most nodes that there can be, with autoscaling."""


@dataclass(frozen=True)
class Capacity:
    groups: list[NodeGroup]
    workers_in_memory: int | None = None
    """Set for the embedded cluster, where CPU workers may outnumber the cores for as long as memory lasts."""


@dataclass(frozen=True)
class Placement:
    workers: int
    use_gpu: bool
    cpus_per_worker: float
    share: float
    """Of the whole cluster."""

    @property
    def bundle(self) -> dict[str, float]:
        """What one worker takes."""
        return {"CPU": self.cpus_per_worker, "GPU": int(self.use_gpu)}

    @property
    def cores(self) -> int:
        return max(1, int(self.cpus_per_worker))


def declared_groups() -> list[NodeGroup]:
    """The nodes that an autoscaler may add. Ray does not tell its drivers."""
    text = os.environ.get("CONVOY_NODE_GROUPS", "").strip()
    found = [
        re.fullmatch(r"(\d+)x(\d+)cpus?(?:\+(\d+)gpus?)?", part)
        for part in text.lower().replace(" ", "").split(",")
        if part
    ]
    if not all(found):
        raise ConvoyError(
            f"CONVOY_NODE_GROUPS is '{text}'. Give each group's most nodes and their size, as in 4x96cpu+8gpu,2x16cpu."
        )
    return [NodeGroup(int(group[2]), int(group[3] or 0), int(group[1])) for group in found if group]


def local_capacity() -> Capacity:
    import joblib  # unlike os.cpu_count, it heeds a container's quota
    import psutil
    import torch

    machine = NodeGroup(joblib.cpu_count(), torch.cuda.device_count())
    return Capacity([machine], max(1, psutil.virtual_memory().total // BYTES_PER_WORKER))


def placements(job: ClusterJob, capacity: Capacity) -> Iterator[Placement]:
    """Each that the cluster could ever hold, with the most workers first. Refuses a job that has none."""
    fewest = place(job, capacity, job.fewest_workers)
    for workers in range(job.workers, job.fewest_workers, -1):
        with suppress(ConvoyError):
            yield place(job, capacity, workers)
    yield fewest


def place(job: ClusterJob, capacity: Capacity, workers: int | None = None) -> Placement:
    job = job.model_copy(update={"workers": workers or job.workers})
    gpu_groups = [group for group in capacity.groups if group.gpus and group.count]
    if job.resources.device == "gpu" or (job.resources.device == "auto" and gpu_groups):
        return _place_on_gpus(job, gpu_groups)
    return _place_on_cpus(job, capacity)


def _place_on_gpus(job: ClusterJob, groups: list[NodeGroup]) -> Placement:
    cpus = job.resources.cpus_per_worker or min((group.cpus // group.gpus for group in groups), default=0)
    room = sum(group.count * min(group.gpus, group.cpus // cpus if cpus else group.gpus) for group in groups)
    if job.workers > room:
        need = f"a GPU and {cpus} CPU(s)" if job.resources.cpus_per_worker else "a GPU"
        raise _too_many(job, room, f"each needs {need}")
    return Placement(job.workers, True, cpus, job.workers / room)


def _place_on_cpus(job: ClusterJob, capacity: Capacity) -> Placement:
    def room(cpus: int) -> int:
        return sum(group.count * (group.cpus // cpus) for group in capacity.groups)

    asked, total = job.resources.cpus_per_worker, room(1)
    largest = max((group.cpus for group in capacity.groups), default=0)
    for cpus in [asked] if asked else range(largest, 0, -1):
        if job.workers <= room(cpus):
            return Placement(job.workers, False, cpus, job.workers * cpus / total)
    if asked or capacity.workers_in_memory is None:
        raise _too_many(job, room(asked or 1), f"each needs {asked or 1} CPU(s)")
    if job.workers > capacity.workers_in_memory:
        raise _too_many(job, capacity.workers_in_memory, "this machine has memory for no more")
    return Placement(job.workers, False, math.floor(1000 * total / job.workers) / 1000, 1.0)


def _too_many(job: ClusterJob, room: int, why: str) -> ConvoyError:
    mend = "Lower --workers" if room else "Change resources.device or resources.cpus_per_worker"
    is_own = environment.cluster_name() != environment.EMBEDDED and not declared_groups()
    return ConvoyError(
        f"The job asks for {job.workers} worker(s), but the cluster can never hold more than {room}: {why}. "
        f"{mend}, or use a larger cluster.{' If this one autoscales, say how far in CONVOY_NODE_GROUPS.' * is_own}"
    )
