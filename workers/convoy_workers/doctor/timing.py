"""Timing work that all the ranks must do equally often."""

import time
from collections.abc import Callable

import torch

from convoy_workers.world import World

SECONDS = 5.0
"""About the longest that each rate is measured for."""
WARM_UP_STEPS = 2
"""These compile the net, choose its kernels and reach the peak of its memory."""
ENDLESS = 10**9


def seconds_each(work: Callable[[], object], world: World, most_times: int) -> float:
    """On this rank."""
    slowest = max(world.gather(mean_seconds(work, world, 1)))
    return mean_seconds(work, world, times_that_fit(slowest, most_times))


def times_that_fit(seconds: float, most_times: int) -> int:
    return max(1, min(most_times, int(SECONDS / seconds)))


def mean_seconds(work: Callable[[], object], world: World, times: int) -> float:
    _wait_for_device(world)
    world.on_any_rank(False)  # so that no rank's time includes waiting for another to arrive
    began = time.perf_counter()
    for _ in range(times):
        work()
    _wait_for_device(world)
    return (time.perf_counter() - began) / times


def _wait_for_device(world: World) -> None:
    if world.on_gpu:
        torch.cuda.synchronize(world.device)
