"""Whether what the ranks exchange arrives unchanged, and how fast."""

import socket

import torch
from torch import distributed as dist

from convoy_workers.doctor.findings import Finding, a_few, in_bytes
from convoy_workers.doctor.timing import seconds_each
from convoy_workers.world import World

NUMBERS_CHECKED = 1 << 20
MOST_BYTES_TIMED = 128 << 20
"""Large enough that the time grows with the size alone."""
ALONE = Finding(status="skipped", text="A single worker exchanges nothing.")


def check_collectives(world: World) -> Finding:
    if world.size == 1:
        return ALONE
    # Small whole numbers, whose sums are exact in any order, and which differ by rank and by place.
    places = torch.arange(NUMBERS_CHECKED, device=world.device).remainder(251).float()
    total, shared = world.add_up(places + world.rank), places + world.rank
    dist.broadcast(shared, src=0)
    is_right = torch.equal(total, places * world.size + sum(range(world.size))) and torch.equal(shared, places)
    verdicts = world.gather((is_right, f"worker {world.rank} on {socket.gethostname()}"))
    if wrong := [worker for was_right, worker in verdicts if not was_right]:
        return Finding(text=f"{dist.get_backend()} gave wrong numbers to {a_few(wrong)}.").failure(
            "A device, a network card or a driver corrupts data. Take the node out, or try NCCL_P2P_DISABLE=1 "
            "and NCCL_IB_DISABLE=1 to find the faulty route."
        )
    size = in_bytes(places.nbytes)
    return Finding(text=f"A sum and a broadcast of {size} over {dist.get_backend()} were exact on all workers.")


def time_exchange(world: World, gradient_bytes: int) -> float:
    """Seconds that summing a step's gradients takes, with nothing else going on."""
    numbers = torch.zeros(min(gradient_bytes, MOST_BYTES_TIMED) // 4, device=world.device)
    dist.all_reduce(numbers)  # the first makes the connections
    return (
        max(world.gather(seconds_each(lambda: dist.all_reduce(numbers), world, 20))) * gradient_bytes / numbers.nbytes
    )
