"""Placing a job on the cluster that the environment names, once its turn has come."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from convoy_platform import environment
from convoy_platform.cluster.capacity import Capacity, local_capacity, place
from convoy_platform.cluster.embedded import embedded_cluster
from convoy_platform.runs.work import compute_on_rank
from convoy_platform.specs import ClusterJob, TrainSpec
from convoy_workers.run_folder import AttemptFolder, Outcome


class TakeTurn(Protocol):
    def __call__(self, share: float, other_obstacle: Callable[[], str | None] = ...) -> None: ...


def run_on_cluster(job: ClusterJob, attempt: AttemptFolder, take_turn: TakeTurn) -> Outcome:
    local = place(job, local_capacity()) if environment.cluster_name() == environment.EMBEDDED else None
    if local and not isinstance(job, TrainSpec) and local.workers == 1 and not local.use_gpu:
        # No ranks to join and no GPU to be assigned: Ray Train would only add a quarter of a minute.
        import torch

        from convoy_workers.world import enter_world

        take_turn(local.share)
        return compute_on_rank(attempt, enter_world(torch.device("cpu"), local.cores))
    if environment.ray_address() is None:
        return _run_embedded(job, attempt, take_turn, local_capacity())
    from convoy_platform.cluster import ray_cluster, ray_train

    ray_cluster.connect()
    placement = local or place(job, ray_cluster.capacity())
    take_turn(placement.share, lambda: ray_cluster.shortage(placement))
    return ray_train.fit(attempt, placement)


def _run_embedded(job: ClusterJob, attempt: AttemptFolder, take_turn: TakeTurn, capacity: Capacity) -> Outcome:
    placement, (machine,) = place(job, capacity), capacity.groups
    take_turn(placement.share)
    with embedded_cluster(machine.cpus, machine.gpus) as client_environment:
        os.environ.pop("RAY_AUTH_TOKEN", None)  # another cluster's
        os.environ.update(client_environment)
        from convoy_platform.cluster import (  # Ray reads the environment as it is imported
            ray_cluster,
            ray_train,
        )

        ray_cluster.connect()
        # Another command may have started the cluster, with other cores or GPUs visible to it.
        return ray_train.fit(attempt, place(job, replace(capacity, groups=ray_cluster.capacity().groups)))
