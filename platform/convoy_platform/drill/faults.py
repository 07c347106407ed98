"""Each fault, done to real processes and files.

Afterwards, a fault does what the machines' owner or Kubernetes would, such as starting a server again, and never
anything to the run.
"""

import random
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from convoy_platform.drill.plan import STEPS_NEEDED, Kind
from convoy_platform.drill.sandbox import send
from convoy_platform.drill.servers import Problem, Server
from convoy_platform.drill.toy import ToyRun, set_pause
from convoy_workers.data.manifest import open_dataset
from convoy_workers.storage import LocalPath, Location
from convoy_workers.training.checkpoints import RECORD_FILE, list_checkpoints

SLOW_STEP_SECONDS = 1
GRACE_SECONDS = 5
STILL_SECONDS = 4
"""A run that has reported no step for so long is held up."""
LONGEST_CUT_SECONDS = 60
"""A shard that stays wrong for two minutes ends the run as failed, as it should."""


@dataclass
class Stage:
    run: ToyRun
    head: Server
    nodes: list[Server]
    supervisor: Server
    mlflow: Server
    s3: Server | None
    data: Location
    disk: Path
    outage_seconds: float
    chance: random.Random
    lasting: ExitStack = field(default_factory=ExitStack)
    """What is undone once training goes on after a fault."""

    def workers(self) -> list[psutil.Process]:
        return [process for node in self.nodes for process in node.processes() if _is_worker(process)]

    def driver(self) -> psutil.Process:
        if (pid := self.run.row.pid) is None:
            raise Problem("The run has no driver.")
        return psutil.Process(pid)


def kill_worker(stage: Stage) -> None:
    stage.chance.choice(stage.workers()).kill()


def kill_driver(stage: Stage) -> None:
    stage.driver().kill()


def kill_head(stage: Stage) -> None:
    """With the driver, the jobs and their uploaded code. The nodes train on until they are replaced too."""
    stage.head.kill()
    _replace_cluster(stage)


def shut_down_head(stage: Stage) -> None:
    """SIGTERM to every process, as at a reboot. To the run's own, it looks much like `ray job stop`."""
    send(processes := stage.head.processes(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    send(processes, signal.SIGKILL)
    _replace_cluster(stage)


def kill_supervisor(stage: Stage) -> None:
    """At the worst time: in the middle of a resubmission."""
    attempt, processes = stage.run.row.attempt, stage.supervisor.processes()
    kill_driver(stage)
    stage.run.wait_for("a resubmission", lambda: stage.run.row.attempt > attempt, poll_seconds=0.001)
    send(processes, signal.SIGKILL)
    _restart(stage.supervisor)


def kill_node(stage: Stage) -> None:
    (node := stage.chance.choice(stage.nodes)).kill()
    _restart(node)


def drain_node(stage: Stage) -> None:
    """SIGTERM, as at a preemption."""
    attempt = stage.run.attempt
    (node := stage.chance.choice(stage.nodes)).processes()[0].terminate()
    stage.run.wait_for("the node to end", lambda: node.has_ended)
    if max(checkpoint.step for checkpoint in list_checkpoints(stage.run.folder)) < stage.run.step(attempt):
        raise Problem("The drained node's last step was not saved.")
    _restart(node)


def freeze_worker(stage: Stage) -> None:
    """For good."""
    stage.chance.choice(stage.workers()).suspend()


def freeze_driver(stage: Stage) -> None:
    """It comes back to life once the next attempt is training."""
    set_pause(SLOW_STEP_SECONDS)  # its workers go on meanwhile
    stage.lasting.enter_context(_frozen([stage.driver()]))


def kill_in_save(stage: Stage) -> None:
    workers, checkpoints = stage.workers(), stage.run.attempt.checkpoints

    def catch() -> bool:
        with _frozen(workers):
            if is_saving := any(not (checkpoints / name / RECORD_FILE).exists() for name in checkpoints.names()[-1:]):
                send(workers, signal.SIGKILL)
        return is_saving

    stage.run.wait_for("a save", catch, poll_seconds=0.002)


def truncate_checkpoint(stage: Stage) -> None:
    _damage_checkpoint(stage, lambda content, at: content[:at])


def garble_checkpoint(stage: Stage) -> None:
    """One bit, which only the checksum can show."""
    _damage_checkpoint(stage, lambda content, at: content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])


def fill_disk(stage: Stage) -> None:
    """That of the queue's database and the logs, and of the run's folder unless that is on S3."""
    ballast, end = stage.disk / "ballast", time.monotonic() + stage.outage_seconds
    # A run on S3 is not held up, and must not use up the steps of the faults to come.
    is_held_up = isinstance(stage.run.folder.location, LocalPath)
    set_pause(SLOW_STEP_SECONDS / 4 if is_held_up else stage.outage_seconds / (STEPS_NEEDED["fill-disk"] - 10))
    with ballast.open("wb", buffering=0) as file:
        while time.monotonic() < end:  # whatever is freed is taken too
            with suppress(OSError):
                file.write(bytes(max(shutil.disk_usage(stage.disk).free, 1)))
            time.sleep(0.01)
    ballast.unlink()


def s3_refuses(stage: Stage) -> None:
    assert stage.s3
    with _down(stage.s3):
        _sit_out(stage, stage.outage_seconds, isinstance(stage.run.folder.location, LocalPath))


def s3_hangs(stage: Stage) -> None:
    assert stage.s3
    with _frozen(stage.s3.processes()):
        _sit_out(stage, stage.outage_seconds, isinstance(stage.run.folder.location, LocalPath))


def cut_shard(stage: Stage) -> None:
    """As by a copy that is still under way."""
    shard = stage.chance.choice(open_dataset(str(stage.data)).open_split("train").shards)
    content = shard.read()
    shard.write(content[: stage.chance.randrange(len(content) // 2)])
    _sit_out(stage, min(stage.outage_seconds, LONGEST_CUT_SECONDS))
    shard.write(content)


def _damage_checkpoint(stage: Stage, damage: Callable[[bytes, int], bytes]) -> None:
    with _frozen(workers := stage.workers()):
        newest = list_checkpoints(stage.run.folder)[-1]
        file = newest.folder / stage.chance.choice(newest.record.files).path
        content = file.read()
        file.write(damage(content, stage.chance.randrange(len(content))))
        send(workers, signal.SIGKILL)


def _sit_out(stage: Stage, seconds: float, is_watchable: bool = True) -> None:
    """Until the run has used up what it had read ahead, and for `seconds` at the least."""
    end, step = time.monotonic() + seconds, None
    while is_watchable and step != (step := stage.run.step()):
        time.sleep(STILL_SECONDS)
    time.sleep(max(0, end - time.monotonic()))


def _replace_cluster(stage: Stage) -> None:
    _restart(stage.head)
    for node in stage.nodes:
        node.kill()
    _restart(*stage.nodes)


def _restart(*servers: Server) -> None:
    for server in servers:
        server.restart()
    for server in servers:
        server.wait_until_ready()


@contextmanager
def _down(server: Server) -> Iterator[None]:
    server.kill()
    yield
    _restart(server)


@contextmanager
def _frozen(processes: list[psutil.Process]) -> Iterator[None]:
    send(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        send(processes, signal.SIGCONT)


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "".join(process.cmdline()).startswith("ray::RayTrainWorker")
    return False


ENDING_THE_ATTEMPT: dict[Kind, Callable[[Stage], None]] = {
    "kill-worker": kill_worker,
    "kill-driver": kill_driver,
    "kill-head": kill_head,
    "shut-down-head": shut_down_head,
    "kill-supervisor": kill_supervisor,
    "kill-node": kill_node,
    "drain-node": drain_node,
    "freeze-worker": freeze_worker,
    "freeze-driver": freeze_driver,
    "kill-in-save": kill_in_save,
    "truncate-checkpoint": truncate_checkpoint,
    "garble-checkpoint": garble_checkpoint,
}
OUTAGES: dict[Kind, Callable[[Stage], None]] = {
    "fill-disk": fill_disk,
    "s3-refuses": s3_refuses,
    "s3-hangs": s3_hangs,
    "cut-shard": cut_shard,
}
LASTING: dict[Kind, Callable[[Stage], AbstractContextManager[None]]] = {
    "mlflow-refuses": lambda stage: _down(stage.mlflow),
    "mlflow-hangs": lambda stage: _frozen(stage.mlflow.processes()),
}
"""Training must not notice these. Each lasts through the next fault, or else beyond the run's end."""
