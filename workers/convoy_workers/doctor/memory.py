"""Whether the job fits, judged after it has taken real steps."""

import os
import resource
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from convoy_workers.doctor.findings import Finding, in_bytes
from convoy_workers.world import World

FULL = 0.95
"""The share of a node's memory at which Ray kills workers. On a GPU, what is left is lost to fragmentation."""
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
LESS_ON_A_DEVICE = "Lower optim.micro_batch, which leaves the update as it is, or use more workers."
LESS_ON_A_NODE = "Give the node more memory or fewer workers. On CPUs, lower optim.micro_batch."


class Use(NamedTuple):
    host: str
    peak: int
    limit: int

    @property
    def share(self) -> float:
        return self.peak / self.limit


def check_memory(world: World, images: int, passes: int, checkpoint_bytes: int) -> Finding:
    host = socket.gethostname()
    # No checkpoint has been touched yet. A save or a resume holds all of one, and one of its files twice.
    own_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 3 * checkpoint_bytes // 2
    ranks = world.gather(Use(host, own_peak, node_memory()))
    nodes = (use._replace(peak=sum(each.peak for each in ranks if each.host == use.host)) for use in ranks)
    node = max(nodes, key=lambda use: use.share)
    found = Finding(
        text=f"A worker takes {images} images in {passes} pass(es). With checkpoints, the workers on {node.host} "
        f"need {in_bytes(node.peak)} of its {in_bytes(node.limit)}.",
        figures={"node_peak_bytes": node.peak, "node_bytes": node.limit},
    )
    if world.on_gpu:
        limit = torch.cuda.get_device_properties(world.device).total_memory
        gpu = max(world.gather(Use(host, torch.cuda.max_memory_allocated(world.device), limit)), key=lambda u: u.share)
        found.text += f" The fullest GPU, on {gpu.host}, holds {in_bytes(gpu.peak)} of {in_bytes(gpu.limit)}."
        found.figures |= {"gpu_peak_bytes": gpu.peak, "gpu_bytes": gpu.limit}
        if gpu.share > FULL:
            found = found.warning(LESS_ON_A_DEVICE)
    return found.failure(LESS_ON_A_NODE) if node.share > FULL else found


def node_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such controller, or "max"
            limits.append(int(Path(file).read_text()))
    return min(limits)
