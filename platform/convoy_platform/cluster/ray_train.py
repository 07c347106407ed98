"""Running an attempt's ranks with Ray Train."""

import os
import tempfile
from ipaddress import ip_address

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer

from convoy_platform.cluster import rank, ray_cluster
from convoy_platform.cluster.capacity import Placement
from convoy_workers.allocator import ONE_ARENA
from convoy_workers.outcomes import OUT_OF_TOUCH
from convoy_workers.run_folder import AttemptFolder, Outcome

AUTOSCALER_TRIES = 30
"""Each waits a minute for workers."""

RAY_TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S": "1",
    "RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S": "86400",  # the driver's watchdog can say more about a silent worker
}


def fit(attempt: AttemptFolder, placement: Placement, code: bytes) -> Outcome:
    # Ray's own checkpoints and retries are left unused: the run's folder is the one record, and a new attempt
    # the one way to carry on.
    os.environ.update(RAY_TRAIN_SETTINGS | os.environ)
    scratch = tempfile.mkdtemp(prefix="convoy-", dir=ray.get_runtime_context().get_temp_dir())  # goes with the cluster
    on_loopback = ip_address(ray.util.get_node_ip_address()).is_loopback
    order = {"folder": str(attempt.run.location), "attempt": attempt.number, "cores": placement.cores, "code": code}
    trainer = TorchTrainer(
        rank.run_rank,
        train_loop_config=order,
        torch_config=rank.RankSetup(
            "nccl" if placement.use_gpu else "gloo", meeting_file=f"{scratch}/ranks" if on_loopback else None
        ),
        scaling_config=ScalingConfig(
            num_workers=placement.workers, use_gpu=placement.use_gpu, resources_per_worker=placement.bundle
        ),
        run_config=RunConfig(
            name="ray-train",
            worker_runtime_env={"env_vars": {} if placement.use_gpu else ONE_ARENA},
            storage_path=scratch,  # only Ray's own checkpoints would need the nodes to share it
            failure_config=FailureConfig(
                max_failures=0,
                max_preemption_failures=0,
                controller_failure_limit=AUTOSCALER_TRIES if ray_cluster.autoscales() else 0,
            ),
        ),
    )
    try:
        return Outcome.model_validate_json(trainer.fit().return_value)
    except TrainingFailedError as error:
        return _explain(error, attempt)


def _explain(error: Exception, attempt: AttemptFolder) -> Outcome:
    """The other ranks fail too when one does, and Ray reports all that it has seen."""
    causes: dict[int, Exception] = getattr(error, "worker_failures", {})
    said = [Outcome.model_validate_json(str(cause)) for cause in causes.values() if isinstance(cause, rank.RankEnded)]
    if telling := [outcome for outcome in said if outcome != OUT_OF_TOUCH]:
        return min(telling, key=lambda outcome: outcome.status == "lost")
    if dead := [str(number) for number, cause in causes.items() if _is_rays(cause)]:
        reason = f"Worker {', '.join(dead)} died: it was killed, ran out of memory or lost its node."
        return Outcome(status="lost", reason=reason)
    if said:
        return OUT_OF_TOUCH
    attempt.log(str(error).strip())
    last_line = str(error).strip().rpartition("\n")[2]
    is_in_code = any(isinstance(cause, ImportError | SyntaxError) for cause in causes.values())
    return Outcome(status="failed" if is_in_code else "lost", reason=f"Ray could not run the workers: {last_line}")


def _is_rays(cause: Exception) -> bool:
    return type(cause).__module__.startswith("ray.")
