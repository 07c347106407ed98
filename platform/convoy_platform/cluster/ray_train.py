"""Running an attempt's ranks with Ray Train."""

import os
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from convoy_platform.cluster.capacity import Placement
from convoy_platform.runs.work import compute_on_rank, outcome_of_error
from convoy_workers.allocator import ONE_ARENA
from convoy_workers.errors import ConvoyError
from convoy_workers.progress import Interrupted
from convoy_workers.run_folder import AttemptFolder, Outcome, read_record
from convoy_workers.world import enter_world

START_TRIES = 30
"""Each waits a minute for workers, which leaves an autoscaler half an hour."""


def fit(attempt: AttemptFolder, placement: Placement) -> Outcome:
    # Ray's own checkpoints and retries are left unused: the run's folder is the one record, and a new attempt
    # the one way to carry on.
    scratch = tempfile.mkdtemp(prefix="convoy-", dir=ray.get_runtime_context().get_temp_dir())  # goes with the cluster
    on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
    backend = "nccl" if placement.use_gpu else "gloo"
    trainer = TorchTrainer(
        _run_rank,
        train_loop_config={"attempt": attempt, "cores": placement.cores},
        torch_config=_FileRendezvous(backend, file=f"{scratch}/ranks") if on_loopback else TorchConfig(backend),
        scaling_config=ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.use_gpu,
            resources_per_worker={"CPU": placement.cpus_per_worker, "GPU": int(placement.use_gpu)},
        ),
        run_config=RunConfig(
            name="ray-train",
            worker_runtime_env={"env_vars": {} if placement.use_gpu else ONE_ARENA},
            storage_path=scratch if on_loopback else str(attempt.location),
            failure_config=FailureConfig(
                max_failures=0, max_preemption_failures=0, controller_failure_limit=START_TRIES
            ),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        # The other ranks fail too when one does, and Ray may report any of them.
        return read_record(attempt.work_outcome, Outcome) or _explain(error, attempt)
    return Outcome.model_validate_json(attempt.work_outcome.read())


def _run_rank(config: dict[str, Any]) -> None:
    attempt: AttemptFolder = config["attempt"]
    if user_home := os.environ.get("CONVOY_USER_HOME"):  # the embedded cluster's services have a home of their own
        os.environ["HOME"] = user_home
    device = get_device()
    world = enter_world(device, config["cores"])
    try:
        outcome = compute_on_rank(attempt, world)
    except (ConvoyError, Interrupted, torch.OutOfMemoryError) as error:
        attempt.work_outcome.write(outcome_of_error(error, attempt).model_dump_json())
        raise
    if world.is_leader:
        attempt.work_outcome.write(outcome.model_dump_json())


def _explain(error: Exception, attempt: AttemptFolder) -> Outcome:
    causes: dict[int, Exception] = getattr(error, "worker_failures", {})
    outcome = outcome_of_error(next((c for c in causes.values() if isinstance(c, ConvoyError)), error), attempt)
    if dead := [str(rank) for rank, cause in causes.items() if isinstance(cause, WorkerHealthCheckFailedError)]:
        outcome.reason = (
            f"Worker {', '.join(dead)} died: it was killed, ran out of memory or lost its node. "
            "`convoy resume` carries on from the last checkpoint."
        )
    return outcome


@dataclass
class _FileRendezvous(TorchConfig):  # type: ignore[misc]
    """On one machine the ranks meet through a file. torch's TCP store would listen on every interface."""

    file: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileRendezvousBackend


class _FileRendezvousBackend(_TorchBackend):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: _FileRendezvous) -> None:
        worker_group.execute(_join_ranks, backend_config)


def _join_ranks(config: _FileRendezvous) -> None:
    context = ray.train.get_context()
    if context.get_world_size() > 1:
        torch.distributed.init_process_group(
            config.backend,
            init_method=f"file://{config.file}",
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
            timeout=timedelta(seconds=config.timeout_s),
        )
